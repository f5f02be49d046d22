//! The trace as a whole, what the user must know before trusting it, and the views.

use alloctop_core::analysis;
use alloctop_core::format::{bytes, counted, duration, fit, per_minute, wrap};
use alloctop_core::wording::units::roughly;
use alloctop_core::wording::{devices, findings, processes, ranks, summary};
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::parts::{badge, clipped, key};
use crate::render::device_sparkline;
use crate::tui::look::{BLUE, ORANGE, RED};
use crate::tui::navigation::View;
use crate::tui::replay::Replay;
use crate::tui::state::State;

/// Before the length of the time range that the rate is of, which gives way to the time left.
const OVER: &str = " over ";

pub fn lines(state: &State, screen: Rect) -> Vec<Line<'static>> {
    let mut lines = vec![status(state, screen.width.into()), tree(state, screen.width.into())];
    if let Some((node, first)) = devices::listed(&state.summary).next() {
        let more = devices::listed(&state.summary).count() - 1;
        let more = if more > 0 { format!(" (and {more} more)") } else { String::new() };
        let mut line = Line::from(vec![devices::amounts(node, first).into(), more.dim(), "  ".into()]);
        let room = usize::from(screen.width).saturating_sub(line.width());
        line.push_span(device_sparkline(first, room.min(20)).fg(BLUE));
        lines.push(line);
    }
    if state.replay.is_none() && state.is_over() && !state.is_paused() {
        lines.push(format!("Tracing {}.", processes::ending(state.latest.ending)).bold().into());
    }
    lines.extend(verdict(state, screen.width, if screen.height >= 24 && screen.width < 200 { 2 } else { 1 }));
    let difference = state.summary.comparison.differences.first();
    let difference = difference.map(|first| ranks::difference(&state.summary, &state.latest.stacks, first));
    lines.extend(difference.map(|sentence| sentence.fg(ORANGE).bold().into()));
    let (room, count) = (usize::from(screen.height / 24), state.warnings().count());
    for (warning, number) in state.warnings().take(room.max(1)).zip(1..) {
        let more = if number >= room { count - number } else { 0 };
        let hint = if more > 0 { format!(" (n: {more} more)") } else { " (n)".into() };
        let text = fit(warning, usize::from(screen.width).saturating_sub(hint.len() + 2)).into_owned();
        lines.push(vec!["! ".fg(RED).bold(), text.into(), hint.dim()].into());
    }
    lines.push(tabs(state));
    lines.into_iter().map(|line| clipped(line, screen.width)).collect()
}

fn status(state: &State, width: usize) -> Line<'static> {
    let (snapshot, summary) = (state.snapshot(), &state.analysis.status);
    let lost = format!("{} lost", counted(snapshot.lost_events, "event"));
    let cost = summary.cost.filter(|_| !state.is_over() || state.held.is_some());
    let mut rest = Line::from(vec![
        format!("  {}  ", snapshot.trace.mode.name()).into(),
        cost.map(|cost| format!("cost ~{:.1}%  ", cost * 100.0)).unwrap_or_default().into(),
        if snapshot.lost_events > 0 { lost.fg(RED).bold() } else { "0 lost".into() },
        format!("  {} running", summary.running).into(),
    ]);
    if summary.exited > 0 {
        let fate = if state.arrangement.hide_exited { "hidden" } else { "exited" };
        rest.push_span(format!(", {} {fate}", summary.exited));
    }
    if let Some(mark) = &state.mark {
        let word = if state.active_mark().is_some() { "SINCE" } else { "mark at" };
        rest.spans.splice(..0, ["  ".into(), badge(&format!("{word} {}", duration(mark.time_ns)), ORANGE)]);
    }
    let mut line = Line::from(if state.is_paused() { " PAUSED ".reversed() } else { "alloctop".bold() });
    let slider_width = (width.saturating_sub(58) / 2).min(60).min(width.saturating_sub(rest.width() + 26));
    match &state.replay {
        Some(replay) => line.extend(slider(replay, slider_width)),
        None => line.push_span(format!("  {}", duration(snapshot.time_ns))),
    }
    line.extend(rest);
    line
}

fn slider(replay: &Replay, width: usize) -> [Span<'static>; 3] {
    let behind = ((replay.time_ns() as f64 / replay.length_ns().max(1) as f64 * width as f64) as usize).min(width);
    let now = format!("  {}{}", duration(replay.time_ns()), if replay.is_seeking() { '…' } else { ' ' });
    let ahead = format!("{} {}", "─".repeat(width - behind), duration(replay.length_ns()));
    [now.bold(), format!("{}●", "━".repeat(behind)).fg(BLUE), ahead.dim()]
}

fn tree(state: &State, width: usize) -> Line<'static> {
    let summary = &state.analysis.status;
    let outlook = &summary.outlook;
    let name = if outlook.total.processes > 0 && summary.running == 0 { "Memory at most " } else { "Memory " };
    let size = outlook.size.map_or("not surveyed".into(), |size| format!("~{} PSS", bytes(size)));
    let mut line = Line::from(vec![name.into(), size.bold()]);
    if outlook.size.is_some() && !outlook.total.is_whole() {
        line.push_span(format!(" in {} of {}", outlook.total.surveyed, outlook.total.processes));
    }
    match (outlook.trend.growth(), outlook.trend.state) {
        (Some(rise), _) => {
            let (rate, length) = (per_minute(rise.per_second), duration(rise.length_ns()));
            line.extend([format!("  up {rate}").fg(ORANGE).bold(), format!("{OVER}{length}").into()]);
        }
        (None, analysis::State::Flat) => line.push_span("  not growing".dim()),
        (None, _) => line.push_span("  growth not known yet".dim()),
    }
    if let Some((limit, _)) = outlook.total.limit {
        let name = limit.kind.name();
        line.push_span(match outlook.time_left.map(roughly) {
            Some(left) => format!("  {name} full in {left}").fg(ORANGE).bold(),
            None => format!("  {name} has {} left", bytes(limit.room)).into(),
        });
    }
    if line.width() > width {
        line.spans.retain(|span| !span.content.starts_with(OVER));
    }
    line
}

/// Always as many lines, so that the screen keeps still.
fn verdict(state: &State, width: u16, height: usize) -> Vec<Line<'static>> {
    let head = state.summary.first_problem().map(|it| badge(findings::title(it.cause()), RED)).unwrap_or_default();
    let gap = if head.width() > 0 { " " } else { "" };
    let text = format!("{}{gap}{}", "#".repeat(head.width()), summary::verdict(&state.summary, &state.latest.stacks));
    let mut rows = wrap(&text, width.into());
    rows[0].drain(..head.width());
    if rows.len() > height {
        let rest = rows.split_off(height - 1).join(" ");
        rows.push(rest);
    }
    rows.resize(height, String::new());
    let mut lines: Vec<Line> = rows.into_iter().map(Line::from).collect();
    lines[0].spans.insert(0, head);
    lines
}

fn tabs(state: &State) -> Line<'static> {
    let mut line = Line::default();
    for (&view, number) in state.views().iter().zip(1..) {
        let name = match (view, state.summary.findings.len()) {
            (View::Findings, count @ 1..) => format!("Findings ({count})"),
            _ => format!("{view:?}"),
        };
        match view == state.view {
            true => line.push_span(badge(&format!("{number} {name}"), BLUE)),
            false => line.extend([key(&format!(" {number}")), format!(" {name} ").into()]),
        }
    }
    line
}
