//! One place in full: its figures, the user's line in its source, its sizes and lifetimes, and every frame.

use alloctop_core::analysis::{Entry, Grouping, Origin, ShownFrame};
use alloctop_core::format::{bytes, counted, duration, fit, marked, safe};
use alloctop_core::model::{ProcessId, SiteCounters, StackId, Tallies};
use alloctop_core::wording::{processes, sites};
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::parts::{bar, frame_style, paragraph, percent};
use crate::tui::look::{BLUE, ORANGE};
use crate::tui::state::State;

/// The classes of `SIZE_BOUNDS` and `LIFETIME_BOUNDS_NS`.
const SIZES: [&str; 6] = ["< 128 B", "< 1 KiB", "< 64 KiB", "< 1 MiB", "< 32 MiB", "32 MiB +"];
const LIFETIMES: [&str; 6] = ["< 0.1 ms", "< 10 ms", "< 1 s", "< 10 s", "< 100 s", "100 s +"];
/// A stack in a recording can be of any depth.
const MAX_FRAMES: usize = 1000;

pub fn title(state: &State, entry: &Entry) -> Line<'static> {
    let site = &entry.merged.site;
    let who = match entry.processes.len() {
        0 | 1 => processes::pids_of(&state.latest, &[site.process]),
        several => format!("{several} processes"),
    };
    let when = if entry.merged.key.importing { ", during an import" } else { "" };
    let stale = if entry.weight == 0 { "; no longer listed, so as last seen" } else { "" };
    vec![lead(state, site.stack), format!("  {} in {who}{when}{stale}", sites::source(site)).into()].into()
}

pub fn lead(state: &State, stack: StackId) -> Span<'static> {
    let stack = state.latest.stacks.show(stack, state.selection.folding);
    Span::styled(stack.lead().label(), frame_style(stack.lead().kind, stack.lead().origin).bold())
}

/// The most important comes first, since `area` may have room for little.
pub fn of_entry(state: &State, entry: &Entry, area: Rect) -> Vec<Line<'static>> {
    let (site, counters) = (&entry.merged.site, &entry.merged.counters);
    let since = state.active_mark().map(|mark| format!("Since {}: ", duration(mark.time_ns))).unwrap_or_default();
    let mut lines = paragraph(&(since + &sites::amounts(&entry.merged)), area.width);
    let is_small = area.height < 12;
    lines.extend(lead_excerpt(state, site.stack, site.process, if is_small { 0 } else { 2 }));
    lines.extend(frees(counters).into_iter().flat_map(|text| paragraph(&text, area.width)));
    lines.extend(histograms(counters, area.width));
    if !is_small {
        lines.push(Line::default());
    }
    let which =
        if state.analysis.ranking.grouping == Grouping::Line { "The line's largest stack" } else { "The stack" };
    lines.extend(frames(state, site.stack, site.process, which, area.width));
    lines
}

fn frees(counters: &SiteCounters) -> Option<String> {
    let (large, collected) = (counters.large_frees, counters.collected);
    let lifetime = duration(large.lifetime_us.checked_div(large.blocks)?.saturating_mul(1000));
    let freed = marked(counted(large.blocks, "large block"), counters.exact);
    let mut text = format!("{freed} freed, after {lifetime} on average");
    if collected.blocks > 0 {
        text += &format!("; {} by the cyclic collector", marked(bytes(collected.bytes), counters.exact));
    }
    Some(text)
}

/// Sizes beside lifetimes, with a row for each class that has any.
fn histograms(counters: &SiteCounters, width: u16) -> Vec<Line<'static>> {
    let half = usize::from(width / 2).min(50);
    let rows = |title: &'static str, names: [&str; 6], tallies: Tallies| -> Vec<Line<'static>> {
        let all = tallies.into_iter().fold(0, u64::saturating_add);
        let classes = names.into_iter().zip(tallies).filter(|(_, count)| *count > 0);
        let row = |(index, (name, count)): (usize, (&str, u64))| {
            let title = format!("{:<6}", if index == 0 { title } else { "" });
            let share = format!("{name:>8} {:>4} ", percent(count, all));
            vec![title.bold(), share.into(), bar(count, all, half.saturating_sub(22)).fg(BLUE), "  ".into()].into()
        };
        classes.enumerate().map(row).collect()
    };
    let (mut lines, lifetimes) = (rows("Size", SIZES, counters.sizes), rows("Lived", LIFETIMES, counters.lifetimes));
    lines.resize(lines.len().max(lifetimes.len()), " ".repeat(half).into());
    lines.iter_mut().zip(lifetimes).for_each(|(line, lifetime)| line.extend(lifetime));
    lines
}

pub fn frames(state: &State, stack: StackId, process: ProcessId, which: &str, width: u16) -> Vec<Line<'static>> {
    let stack = state.latest.stacks.show(stack, state.selection.folding);
    let mut lines = vec![format!("{which}, innermost call first; > marks your own code.").dim().into()];
    for frame in stack.frames.iter().take(MAX_FRAMES) {
        lines.push(frame_line(frame, width.into()));
        let code = code(state, process, frame.file, frame.line).map(|code| Span::raw(format!("      {code}")));
        lines.extend(code.map(|code| if frame.origin == Origin::User { code } else { code.dim() }.into()));
    }
    let more = stack.frames.len().saturating_sub(MAX_FRAMES);
    lines.extend((more > 0).then(|| format!("  and {more} more frames").italic().into()));
    lines
}

/// A long name gives way to the site, and a long path to its end.
fn frame_line(frame: &ShownFrame, width: usize) -> Line<'static> {
    let (function, place) = (safe(&frame.function), frame.whereabouts());
    let room = width.saturating_sub(4);
    let place = match place.rsplit_once('/') {
        Some((_, name)) if place.width() + function.width().min(room / 2) > room => format!("…/{name}"),
        _ => place,
    };
    let function = fit(&function, room.saturating_sub(place.width()).max(room / 2));
    let mark = if frame.origin == Origin::User { '>' } else { ' ' };
    vec![Span::styled(format!("{mark} {function}  "), frame_style(frame.kind, frame.origin)), place.dim()].into()
}

/// One line of source. That of a file which has been edited is shown only where there is room to say so.
pub fn code<'a>(state: &'a State, process: ProcessId, file: Option<&str>, line: Option<u32>) -> Option<&'a str> {
    let excerpt = state.excerpts.get(process, file, line)?.as_ref().ok().filter(|excerpt| !excerpt.edited)?;
    excerpt.lines.iter().find(|(number, _)| Some(*number) == line).map(|(_, text)| text.trim_start())
}

pub fn lead_excerpt(state: &State, stack: StackId, process: ProcessId, context: u32) -> Vec<Line<'static>> {
    let stack = state.latest.stacks.show(stack, state.selection.folding);
    excerpt(state, process, stack.lead().file, stack.lead().line, context)
}

/// A line of source with some before and after it, or why there is none.
pub fn excerpt(
    state: &State,
    process: ProcessId,
    file: Option<&str>,
    line: Option<u32>,
    context: u32,
) -> Vec<Line<'static>> {
    let (excerpt, line) = match state.excerpts.get(process, file, line).zip(line) {
        Some((Ok(excerpt), line)) => (excerpt, line),
        Some((Err(why), _)) => return vec![format!("No source: {why}.").dim().italic().into()],
        None => return Vec::new(),
    };
    let near = excerpt.lines.iter().filter(|(number, _)| number.abs_diff(line) <= context);
    let row = |(number, text): &(u32, String)| match *number == line {
        true => {
            let text = if context == 0 { text.trim_start() } else { text };
            let edited = if excerpt.edited { "(edited since) " } else { "" };
            Line::from(vec![format!("{number:>5} > ").fg(ORANGE).bold(), edited.fg(ORANGE), text.to_owned().bold()])
        }
        false => format!("{number:>5} │ {text}").dim().into(),
    };
    near.map(row).collect()
}
