//! The trace as a whole, and what the user must know before trusting it.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use crate::snapshot::Snapshot;
use crate::views::format::{UNMEASURED, bytes, counted, duration, fit, marked};
use crate::views::labels;
use crate::views::tui::state::State;

pub fn height(state: &State, screen: Rect) -> u16 {
    1 + u16::from(state.is_over()) + state.warnings.len().min(usize::from(screen.height / 16)) as u16
}

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    let mut lines = vec![summary(state)];
    if state.is_over() && !state.is_paused() {
        lines.push(format!("Tracing {}.", labels::ending(state.snapshot().ending)).bold().into());
    }
    let room = usize::from(area.height).saturating_sub(lines.len());
    for (warning, number) in state.warnings.iter().take(room).zip(1..) {
        let more = if number == room { state.warnings.len() - room } else { 0 };
        let hint = if more > 0 { format!(" (n: {more} more)") } else { " (n)".into() };
        let text = fit(warning, usize::from(area.width).saturating_sub(hint.len() + 2));
        lines.push(Line::from(vec!["! ".red().bold(), Span::raw(text), hint.dim()]));
    }
    frame.render_widget(Paragraph::new(lines), area);
}

fn summary(state: &State) -> Line<'static> {
    let snapshot = state.snapshot();
    let exited = snapshot.processes.rows().iter().filter(|process| process.info.exit.is_some()).count();
    let lost = Span::raw(format!("{} lost", counted(snapshot.lost_events, "event")));
    let mut spans = vec![
        if state.is_paused() { " PAUSED ".reversed() } else { "alloctop".bold() },
        format!("  {}  {}  ", duration(snapshot.time_ns), labels::mode(snapshot.trace.mode)).into(),
        if snapshot.lost_events > 0 { lost.red().bold() } else { lost },
        format!("  {} live  {} running", live_bytes(snapshot), snapshot.processes.len() - exited).into(),
    ];
    if exited > 0 {
        spans.push(format!(", {exited} {}", if state.hide_exited { "hidden" } else { "exited" }).into());
    }
    spans.into()
}

/// Of the processes that still run.
fn live_bytes(snapshot: &Snapshot) -> String {
    let running = snapshot.processes.rows().iter().filter(|process| process.info.exit.is_none());
    let exact = running.clone().all(|process| process.figures.exact);
    let measured = running.clone().filter_map(|process| process.figures.calls).map(|calls| calls.live_bytes);
    match measured.reduce(u64::saturating_add) {
        None if running.count() > 0 => UNMEASURED.into(),
        total => marked(bytes(total.unwrap_or(0)), exact),
    }
}
