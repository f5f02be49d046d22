//! What holds the memory: a tree of holders with the selected one in full, or the live objects by type.

use alloctop_core::analysis::holders::Holdings;
use alloctop_core::format::{bytes, count, marked, safe};
use alloctop_core::model::Holder;
use alloctop_core::report::Answer;
use alloctop_core::wording::holders as words;
use alloctop_core::wording::units::speed;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Span;

use super::parts::{draw_lines, draw_row, draw_scrolled, explain, paragraph, titled, weighed, window};
use crate::tui::look::{BLUE, ORANGE, RED};
use crate::tui::state::State;

pub fn draw(frame: &mut Frame, area: Rect, state: &mut State) {
    let Some(answers) = state.analysis.holders.clone().filter(|answers| !answers.is_empty()) else {
        let area = titled(frame, area, format!("Holders in {}", state.scope_title()).bold());
        return explain(frame, area, words::NONE_YET);
    };
    let (answer, holdings) = (&answers[0], &answers[0].holdings);
    let more = if answers.len() > 1 { " w shows other processes." } else { "" };
    let mut head = paragraph(&(words::heading(&state.summary, answer) + more), area.width);
    let unreachable = words::unreachable(holdings).into_iter().flat_map(|text| paragraph(&text, area.width));
    head.extend(unreachable.map(|line| line.fg(ORANGE)));
    let detail = if area.height >= 24 { 8 } else { 4 };
    let heights = [Length((head.len() as u16).min(area.height / 3)), Fill(1), Length(detail)];
    let [top, list, bottom] = Layout::vertical(heights).areas(area);
    draw_lines(frame, top, head);
    if state.outline.shows_types {
        return draw_types(frame, list.union(bottom), state, holdings);
    }
    let filter = &state.outline.filter;
    let title = if filter.is_empty() { String::new() } else { format!(" that match \"{}\"", safe(filter)) };
    let list = titled(frame, list, vec!["Holders".bold(), format!("{title}, by what would be freed with each").into()]);
    let (rows, cursor) = state.outline.rows(holdings);
    let Some(selected) = rows.get(cursor) else { return explain(frame, list, "There are none.") };
    for (index, place) in window(cursor, rows.len(), list.height).zip(list.rows()) {
        let (row, holder) = (rows[index], &holdings.graph.holders[rows[index].holder]);
        let size = marked(bytes(holder.bytes), !holdings.graph.is_sampled && !holder.is_estimate);
        let mut line = weighed(size, holder.bytes, holdings.graph.bytes, area.width);
        line.extend(rate(&holdings.holder_rates, row.holder));
        line.push_span("│ ".repeat(row.depth.min(8)).dim());
        line.push_span(row.is_unfolded.map_or("  ".into(), |it| if it { "▾ ".dim() } else { "▸ ".fg(BLUE).bold() }));
        // The end of a long path is what tells it from the one around it.
        let outer = holder.parent.filter(|_| holder.path.len() > usize::from(area.width / 3));
        let rest = outer.and_then(|it| holder.path.strip_prefix(&holdings.graph.holders[it].path));
        let path = rest.map_or_else(|| holder.path.clone(), |rest| format!("…{rest}"));
        line.extend([words::path(&path).bold(), format!("  {}", words::what(holder)).into()]);
        line.extend(
            (holder.shared_bytes > holder.bytes / 10)
                .then(|| format!("  +{} shared", bytes(holder.shared_bytes)).dim()),
        );
        draw_row(frame, place, line, index == cursor);
    }
    draw_detail(frame, bottom, answer, &holdings.graph.holders[selected.holder]);
}

/// A cell of a column that is there only if something grows.
fn rate(rates: &[Option<f64>], index: usize) -> Option<Span<'static>> {
    let growing = |rate: &Option<f64>| rate.filter(|&rate| rate > 0.0);
    let text = growing(&rates[index]).map(|rate| format!("+{}", speed(rate))).unwrap_or_default();
    rates.iter().any(|rate| growing(rate).is_some()).then(|| format!("{text:>13} ").fg(RED))
}

fn draw_detail(frame: &mut Frame, area: Rect, answer: &Answer, holder: &Holder) {
    let area = titled(frame, area, words::path(&holder.path).bold());
    draw_lines(frame, area, paragraph(&words::details(answer, holder), area.width));
}

fn draw_types(frame: &mut Frame, area: Rect, state: &mut State, holdings: &Holdings) {
    let (graph, filter) = (&holdings.graph, state.outline.filter.to_lowercase());
    let types = graph.types.iter().enumerate().filter(|(_, it)| it.name.to_lowercase().contains(&filter));
    let lines = types.map(|(index, it)| {
        let mut line = weighed(marked(bytes(it.bytes), !graph.is_sampled), it.bytes, graph.bytes, area.width);
        line.extend(rate(&holdings.type_rates, index));
        line.push_span(format!("{:>7} × {}", marked(count(it.count), !graph.is_sampled), safe(&it.name)));
        line
    });
    draw_scrolled(frame, area, "Live objects by type".bold().into(), lines.collect(), &mut state.scroll);
}
