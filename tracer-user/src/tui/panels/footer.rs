//! The keys that matter at the moment.

use alloctop_core::format::{safe, wrap};
use alloctop_core::model::{Mode, Targets};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Clear, Paragraph};

use super::parts::{clipped, key};
use crate::tui::navigation::{Layout, View};
use crate::tui::state::{Page, State};

type Hint = (&'static str, &'static str);

pub fn draw(frame: &mut Frame, area: Rect, state: &mut State) {
    if let Some(message) = &state.message {
        let lines: Vec<_> = wrap(message, area.width.into()).into_iter().take(3).map(Line::from).collect();
        let area = Rect { y: area.bottom() - lines.len() as u16, height: lines.len() as u16, ..area };
        frame.render_widget(Clear, area);
        return frame.render_widget(Paragraph::new(lines).bold(), area);
    }
    let mut line = Line::default();
    if state.typing {
        line.extend([key("Filter: "), safe(state.filter()).into_owned().into(), " ".reversed(), "  ".into()]);
        line = clipped(line, area.width);
    }
    let working = if state.awaiting { "working… " } else { "" };
    line.push_span(working.italic());
    for (name, word) in hints(state) {
        let hint = Line::from(vec![key(name), format!(" {word}").into()]);
        if line.width() + hint.width() <= area.width.into() {
            line.extend(hint);
            line.push_span("  ");
        }
    }
    frame.render_widget(line, area);
}

/// Those that do not fit are left out, so the most useful come first.
fn hints(state: &State) -> Vec<Hint> {
    let (back, process, filter) = (("Esc", "back"), ("w", "next process"), ("/", "filter"));
    let (rank, layout, fold) = (("s", "rank by"), ("t", "layout"), ("f", "fold"));
    let own: &[Hint] = match (&state.page, state.view) {
        _ if state.typing => return vec![("Enter", "keep"), ("Esc", "clear")],
        (Some(Page::Save(_)), _) => return vec![("Enter", "save"), ("Esc", "cancel"), ("↑↓", "format")],
        (Some(Page::Modes), _) => return vec![("q", "quit"), back],
        (Some(Page::Help | Page::Notices), _) => return vec![("q", "quit"), back, ("↑↓", "scroll")],
        (Some(_), _) => &[back, ("↑↓", "scroll"), fold],
        (None, View::Processes) => match state.row().and_then(|row| row.group) {
            Some(_) => &[("Enter", "stacks"), ("+ -", "unfold"), ("s", "sort"), filter],
            None => &[("Enter", "stacks"), ("s", "sort"), filter],
        },
        (None, View::Stacks) => match state.layout {
            Layout::List => &[("Enter", "open"), rank, layout, ("g", "group"), filter, process, fold],
            Layout::Flame => &[("←↑↓→", "move"), ("Enter", "zoom"), ("Esc", "out"), layout, rank, fold, filter],
            Layout::TopDown | Layout::BottomUp => &[("← →", "fold"), layout, rank, filter, ("f", "libraries")],
        },
        (None, View::Timeline) => &[("↑↓", "process"), ("Enter", "stacks")],
        (None, View::Heap) => &[("Enter", "stack of the pins"), process],
        (None, View::Findings) => &[("Enter", "see the evidence"), ("↑↓", "read on"), ("PgDn", "next")],
        (None, View::Holders) if state.outline.shows_types => &[("↑↓", "scroll"), ("t", "holders"), filter, process],
        (None, View::Holders) => &[("← →", "fold"), filter, ("t", "types"), process],
        (None, View::Output) => &[("↑↓", "scroll"), ("End", "follow")],
    };
    let time: &[Hint] = match &state.replay {
        Some(_) => &[("[ ]", "time")],
        None if state.is_paused() => &[("Space", "go on")],
        None => &[],
    };
    let has_problem = state.view == View::Processes && state.page.is_none() && state.summary.first_problem().is_some();
    let why = has_problem.then_some(("5", "why"));
    let is_light = state.latest.trace.mode == Mode::Light || state.latest.trace.targets == Targets::Everyone;
    let calls = (is_light && !state.is_over() && state.page.is_none()).then_some(("c", "trace calls"));
    let mark = state.mark.is_none().then_some(("z", "mark"));
    let live: &[Hint] = if state.is_over() || state.is_paused() { &[] } else { &[("Space", "pause"), ("m", "mode")] };
    let unmark = state.mark.is_some().then_some(("z", "unmark"));
    let (first, save) = ([("q", "quit"), ("?", "help")], [("S", "save")]);
    [&first, why.as_slice(), calls.as_slice(), time, unmark.as_slice(), own, mark.as_slice(), &save, live].concat()
}
