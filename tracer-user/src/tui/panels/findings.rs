//! The findings, and the selected one in full.

use alloctop_core::diagnosis::Finding;
use alloctop_core::format::{bytes, duration};
use alloctop_core::model::StackId;
use alloctop_core::report::Merged;
use alloctop_core::wording::{findings, ranks, summary};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::parts::{draw_lines, draw_row, draw_scrolled, hanging, paragraph, titled, window};
use super::stack;
use crate::tui::look::{GREEN, ORANGE, RED};
use crate::tui::state::State;

/// Longer lines are hard to read.
const WIDEST_TEXT: u16 = 120;

pub fn draw(frame: &mut Frame, area: Rect, state: &mut State) {
    let findings = &state.summary.findings;
    let width = if state.is_wide { area.width / 5 * 3 } else { area.width }.min(WIDEST_TEXT);
    let caveats = summary::caveats(&state.summary, &state.latest.stacks);
    let caveats = caveats.iter().flat_map(|text| hanging("? ".fg(ORANGE).bold(), text, width));
    let of_ranks = ranks::sentences(&state.summary, &state.latest.stacks);
    let caveats = of_ranks.iter().flat_map(|text| hanging("· ".into(), text, width)).chain(caveats);
    let Some(finding) = state.selected_finding() else {
        let verdict = summary::verdict(&state.summary, &state.latest.stacks);
        let lines = paragraph(&verdict, width).into_iter().chain(caveats).collect();
        return draw_scrolled(frame, area, "No findings".bold().into(), lines, &mut state.scroll);
    };
    let rows = findings.len().min(usize::from(area.height / 4).max(1)) as u16;
    let [upper, mut lower] = Layout::vertical([Length(rows), Fill(1)]).areas(area);
    for (index, row) in window(state.finding, findings.len(), rows).zip(upper.rows()) {
        draw_row(frame, row, row_of(state, &findings[index].finding), index == state.finding);
    }

    if let Some((blamed, &process)) = finding.stack.zip(finding.processes.first()).filter(|_| state.is_wide) {
        let [left, right] = Layout::horizontal([Length(width), Fill(1)]).spacing(2).areas(lower);
        let right = titled(frame, right, stack::lead(state, blamed));
        draw_lines(frame, right, stack::frames(state, blamed, process, "The stack", right.width));
        lower = left;
    }
    let mut lines = text(state, finding, width, if area.height >= 30 { 2 } else { 0 });
    lines.extend(caveats);
    let title = title(finding, &format!("  {}/{}", state.finding + 1, findings.len()));
    draw_scrolled(frame, lower, title, lines, &mut state.scroll);
}

pub fn draw_first(frame: &mut Frame, area: Rect, state: &State) {
    let Some(Merged { finding, .. }) = state.summary.findings.first() else { return };
    let area = titled(frame, area, title(finding, "  (5 has all of it)"));
    draw_lines(frame, area, text(state, finding, area.width.min(WIDEST_TEXT), 1));
}

fn cause(finding: &Finding) -> Span<'static> {
    let title = findings::title(finding.cause()).bold();
    if finding.is_problem() { title.fg(RED) } else { title }
}

fn title(finding: &Finding, rest: &str) -> Line<'static> {
    let (start, end) = (duration(finding.during_ns.start), duration(finding.during_ns.end));
    vec![cause(finding), format!(", seen from {start} to {end}").into(), rest.to_owned().dim()].into()
}

fn row_of(state: &State, finding: &Finding) -> Line<'static> {
    let size = if finding.bytes > 0 { format!("~{}", bytes(finding.bytes)) } else { String::new() };
    let mut line = Line::from(vec![format!("{:<7} {size:>9}  ", finding.severity.name()).into(), cause(finding)]);
    line.extend(finding.stack.into_iter().flat_map(|stack| [" at ".into(), stack::lead(state, stack)]));
    line
}

fn text(state: &State, finding: &Finding, width: u16, context: u32) -> Vec<Line<'static>> {
    let source = |stack: StackId, context| {
        let process = finding.processes.first();
        process.map(|&process| stack::lead_excerpt(state, stack, process, context)).unwrap_or_default()
    };
    let list = |title: &'static str, bullet: Span<'static>, items: &[String]| {
        let title = (!items.is_empty()).then(|| Line::from(title.bold()));
        let items = items.iter().flat_map(|item| hanging(bullet.clone(), item, width));
        title.into_iter().chain(items).collect::<Vec<_>>()
    };
    let words = findings::sentences(&state.latest.stacks, finding);
    let mut lines = paragraph(&words.summary, width);
    lines.extend(finding.stack.into_iter().flat_map(|stack| source(stack, context)));
    lines.extend(list("Evidence", "· ".into(), &words.evidence));
    for (stack, role) in &words.related {
        let place = stack::lead(state, *stack);
        lines.extend(hanging("· ".into(), &format!("{} {role}.", place.content), width));
        lines.extend(source(*stack, 0));
    }
    lines.extend(words.doubt.iter().flat_map(|doubt| hanging("? ".fg(ORANGE).bold(), doubt, width)));
    lines.extend(list("What to try", "→ ".fg(GREEN), &words.advice));
    lines
}
