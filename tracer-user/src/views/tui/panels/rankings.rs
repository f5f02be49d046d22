//! The selected process's top stacks, by live bytes and by count, or by the two kinds of page fault.

use ratatui::Frame;
use ratatui::layout::Constraint::Fill;
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::stack::frame_style;
use super::{cursor_style, explain, titled, window};
use crate::snapshot::query::{Grouping, Place};
use crate::snapshot::{FrameKind, Metric, SiteKind};
use crate::views::format::{bytes, count, marked, safe};
use crate::views::labels;
use crate::views::tui::stacks::{Ranking, TopStacks};
use crate::views::tui::state::{Focus, State};

/// More neighbours of the leading frame than the widest row has room for.
const MOST_NEIGHBOURS: usize = 12;

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    let [lists, note] = Layout::vertical([Fill(1), 1.into()]).areas(area);
    let widths = if state.focus == Focus::Ranking(1) { [Fill(2), Fill(3)] } else { [Fill(3), Fill(2)] };
    let areas: [Rect; 2] = Layout::horizontal(widths).spacing(1).areas(lists);
    for (index, (ranking, area)) in state.stacks.rankings.iter().zip(areas).enumerate() {
        draw_ranking(frame, area, state, ranking, state.focus == Focus::Ranking(index));
    }
    frame.render_widget(Line::from(settings(&state.stacks)).dim(), note);
}

fn draw_ranking(frame: &mut Frame, area: Rect, state: &State, ranking: &Ranking, focused: bool) {
    let (name, nothing) = match ranking.metric {
        Metric::Count => ("Top by count", "No stack has been taken yet."),
        Metric::Faults => ("Top by first touch", "No page fault has been sampled. p ranks allocations."),
        Metric::Cow => ("Top by copy-on-write", "No copied page has been sampled."),
        _ => ("Top by live bytes", "No block with a stack is live. b shows memory older than the trace."),
    };
    let title =
        vec![name.bold(), format!(" {}/{}", ranking.places.len().min(ranking.cursor + 1), ranking.places.len()).into()];
    let area = titled(frame, area, title);
    if ranking.places.is_empty() {
        return explain(
            frame,
            area,
            if state.stacks.imports { "None from imports; i shows the rest." } else { nothing },
        );
    }
    for (index, row) in window(ranking.cursor, ranking.places.len(), area.height).zip(area.rows()) {
        frame.render_widget(entry(state, &ranking.places[index], ranking.metric), row);
        frame.buffer_mut().set_style(row, cursor_style(focused && index == ranking.cursor, true));
    }
}

/// The figure, the user's line, and then what that line calls or, failing that, what calls it.
fn entry(state: &State, place: &Place, metric: Metric) -> Line<'static> {
    let stack = state.snapshot().stacks.show(place.site.stack, state.stacks.folding);
    let figure = weight(metric, place.weight(metric), place.figures.exact && !state.stacks.is_merging());
    let width = if metric == Metric::Count { 6 } else { 9 };
    let mut line = Line::from(format!("{figure:>width$} "));
    line.push_span(Span::styled(labels::short_frame(stack.lead()), frame_style(stack.lead())));
    if place.site.kind == SiteKind::Mmap {
        line.push_span(format!(" [{}]", labels::source(&place.site)).magenta());
    }
    if state.stacks.grouping == Grouping::Stack {
        let lead = labels::lead_depth(&stack);
        // A framework's dispatch looks the same in every row; its last Python frame names the operation.
        let last_python = stack.frames[..lead].iter().position(|frame| frame.kind == FrameKind::Python);
        let shown = last_python.map_or(lead, |depth| depth + 1);
        line.extend((shown < lead).then(|| " …".dim()));
        let callees = stack.frames[..shown].iter().rev().map(|frame| ('›', frame));
        let callers = stack.frames[1..].iter().filter(|_| lead == 0).map(|frame| ('‹', frame));
        let neighbours = callees.chain(callers).take(MOST_NEIGHBOURS);
        line.extend(
            neighbours.map(|(arrow, frame)| format!(" {arrow} {}", safe(without_parameters(&frame.function))).dim()),
        );
    }
    line
}

fn without_parameters(function: &str) -> &str {
    function
        .split_once('(')
        .map(|(name, _)| name)
        .filter(|name| !name.is_empty() && !name.ends_with("::"))
        .unwrap_or(function)
}

fn weight(metric: Metric, weight: u64, exact: bool) -> String {
    marked(if metric == Metric::Count { count(weight) } else { bytes(weight) }, exact)
}

/// How the lists were made, and what is not in them.
fn settings(stacks: &TopStacks) -> String {
    if stacks.is_merging() {
        return "Merging stacks…".into();
    }
    let grouping = if stacks.grouping == Grouping::Line { "By line" } else { "By stack" };
    let mut text = format!("{grouping}, {}.", super::stack::folding(stacks.folding));
    let imports = stacks.places.iter().filter(|place| place.importing);
    if stacks.imports {
        text += " Only what imports allocated.";
    } else if imports.clone().next().is_some() {
        let live = imports.clone().map(|place| place.weight(Metric::Live)).fold(0, u64::saturating_add);
        let exact = imports.clone().all(|place| place.figures.exact);
        text += &format!(" Apart: imports hold {}, mappings included.", weight(Metric::Live, live, exact));
    }
    text
}
