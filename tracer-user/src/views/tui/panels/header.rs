//! The trace as a whole, and what the user must know before trusting it.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use crate::snapshot::Snapshot;
use crate::snapshot::totals::worst_cost;
use crate::views::format::{bytes, counted, duration, fit, marked};
use crate::views::tui::state::State;
use crate::views::{labels, memory};

pub fn height(state: &State, screen: Rect) -> u16 {
    2 + u16::from(state.is_over()) + state.warnings.len().min(usize::from(screen.height / 16)) as u16
}

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    let mut lines = vec![summary(state), tree(state)];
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
    let lost = format!("{} lost", counted(snapshot.lost_events, "event"));
    let cost = worst_cost(snapshot).filter(|_| !state.is_over());
    let mut spans = vec![
        if state.is_paused() { " PAUSED ".reversed() } else { "alloctop".bold() },
        format!("  {}  {}  ", duration(snapshot.time_ns), labels::mode(snapshot.trace.mode)).into(),
        cost.map(|cost| format!("cost ~{:.1}%  ", cost * 100.0)).unwrap_or_default().into(),
        if snapshot.lost_events > 0 { lost.red().bold() } else { "0 lost".into() },
        live_bytes(snapshot).map(|size| format!("  {size} live")).unwrap_or_default().into(),
        format!("  {} running", snapshot.processes.len() - exited).into(),
    ];
    if exited > 0 {
        spans.push(format!(", {exited} {}", if state.hide_exited { "hidden" } else { "exited" }).into());
    }
    spans.into()
}

fn tree(state: &State) -> Line<'static> {
    let outlook = &state.outlook;
    let name = if outlook.total.processes > 0 && memory::is_past(state.snapshot()) { "tree at most" } else { "tree" };
    let mut line = Line::from(vec![name.bold(), format!(" {}", memory::size(&outlook.total)).into()]);
    line.push_span(memory::rate(outlook).map_or("  no steady growth".dim(), |rate| format!("  up {rate}").yellow()));
    if let Some((limit, _)) = outlook.total.limit {
        let name = memory::limit_name(limit.kind);
        line.push_span(match memory::time_left(outlook) {
            Some(left) => format!("  {name} full in {left}").yellow().bold(),
            None => format!("  {name} has {} left", bytes(limit.room)).into(),
        });
    }
    line
}

/// Of the processes that still run.
fn live_bytes(snapshot: &Snapshot) -> Option<String> {
    let running = snapshot.processes.rows().iter().filter(|process| process.info.exit.is_none());
    let exact = running.clone().all(|process| process.figures.exact);
    let measured = running.clone().filter_map(|process| process.figures.calls).map(|calls| calls.live_bytes);
    match measured.reduce(u64::saturating_add) {
        None if running.count() > 0 => None,
        total => Some(marked(bytes(total.unwrap_or(0)), exact)),
    }
}
