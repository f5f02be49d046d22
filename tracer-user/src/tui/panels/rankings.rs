//! The view of stacks: what they are ranked by, and the list of them.

use alloctop_core::analysis::{Entry, Folding, Grouping, Ranking, Weighing};
use alloctop_core::format::{duration, safe};
use alloctop_core::model::{FrameKind, Metric, Mode, SiteKind};
use alloctop_core::wording::sites;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{self, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::parts::{below, draw_lines, draw_row, explain, frame_style, key, titled, weighed, window};
use super::{calls, flame, stack};
use crate::tui::look::{ORANGE, PURPLE};
use crate::tui::navigation::Layout;
use crate::tui::state::State;

/// More neighbours of the leading frame than the widest row has room for.
const MAX_NEIGHBOURS: usize = 12;

/// A word to choose it by, and what it ranks.
pub fn words(weighing: Weighing) -> (&'static str, &'static str) {
    match weighing {
        Weighing::By(Metric::Live) => ("live", "live bytes"),
        Weighing::Growth => ("growth", "growth"),
        Weighing::By(Metric::Count) => ("count", "allocations"),
        Weighing::By(Metric::Allocated) => ("bytes", "bytes allocated"),
        Weighing::By(Metric::Peak) => ("peak", "bytes live at the peak"),
        Weighing::By(Metric::HeapGrowth) => ("heap", "heap growth"),
        Weighing::By(Metric::Faults) => ("touch", "first touch"),
        Weighing::By(Metric::Cow) => ("cow", "copy-on-write"),
        Weighing::By(Metric::Device) => ("device", "live bytes on devices"),
        Weighing::By(Metric::DevicePeak) => ("its peak", "bytes on devices at the peak"),
    }
}

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    let ranking = &state.analysis.ranking;
    draw_row(frame, area, choices(state), false);
    let [body, note] = layout::Layout::vertical([Fill(1), Length(1)]).areas(below(area, 1));
    draw_row(frame, note, settings(state).dim().into(), false);
    match state.calls() {
        _ if ranking.entries.is_empty() => draw_list(frame, body, state, ranking, None),
        Some(tree) => {
            let [upper, lower] = layout::Layout::vertical([Fill(1), Length(calls::detail_height(body))]).areas(body);
            let upper = titled(frame, upper, title(state, ranking));
            match state.layout {
                Layout::Flame => flame::draw(frame, upper, state, &tree),
                _ => calls::draw(frame, upper, state, &tree),
            }
            calls::draw_detail(frame, lower, state, &tree);
        }
        None => {
            let [list, detail] = match state.is_wide {
                true => layout::Layout::horizontal([Fill(1); 2]).spacing(2).areas(body),
                false => layout::Layout::vertical([Fill(1), Length((body.height * 9 / 20).max(4))]).areas(body),
            };
            draw_list(frame, list, state, ranking, Some(state.entry));
            if let Some(entry) = state.selected_entry() {
                let detail = titled(frame, detail, stack::title(state, entry));
                draw_lines(frame, detail, stack::of_entry(state, entry, detail));
            }
        }
    }
}

fn choices(state: &State) -> Line<'static> {
    let choice = |word: &str, chosen: bool| match chosen {
        true => [" ".into(), word.to_owned().bold().underlined().reversed()],
        false => [" ".into(), word.to_owned().dim()],
    };
    let mut line = Line::from(key("s"));
    line.extend(
        Weighing::offered(state.snapshot()).iter().flat_map(|&it| choice(words(it).0, it == state.selection.weighing)),
    );
    line.extend([" ".into(), key(" t")]);
    let layouts = Layout::ALL.into_iter().zip(["list", "flame", "top-down", "bottom-up"]);
    line.extend(layouts.flat_map(|(layout, word)| choice(word, layout == state.layout)));
    line
}

fn title(state: &State, ranking: &Ranking) -> Line<'static> {
    let what = if ranking.grouping == Grouping::Line { "Lines" } else { "Stacks" };
    let imports = if state.selection.imports { "imports of " } else { "" };
    let mut title =
        Line::from(format!("{what} by {} in {imports}{}", words(ranking.weighing).1, state.scope_title()).bold());
    title.extend(ranking.since_ns.map(|since_ns| Span::raw(format!(" since {}", duration(since_ns)))));
    let stale = state.replay.as_ref().and_then(|replay| replay.stale_sites(state.snapshot().time_ns));
    title.extend(stale.map(|sites_ns| Span::raw(format!(" as of {}", duration(sites_ns)))));
    if !ranking.entries.is_empty() {
        title.push_span(format!(": {}", sites::weight(ranking, ranking.total.0, ranking.total.1)));
    }
    if !state.selection.filter.is_empty() {
        title.push_span(format!(" /{}", safe(&state.selection.filter)).fg(ORANGE).bold());
    }
    title.extend(ranking.partial.then(|| " so far; reading stacks…".italic()));
    title
}

pub fn draw_list(frame: &mut Frame, area: Rect, state: &State, ranking: &Ranking, cursor: Option<usize>) {
    let mut title = title(state, ranking);
    let position = cursor.map(|cursor| format!("  {}/{}", cursor + 1, ranking.leaves.len()).dim());
    title.extend(position);
    let area = titled(frame, area, title);
    if ranking.entries.is_empty() {
        return explain(frame, area, why_empty(state, ranking));
    }
    for (index, row) in window(cursor.unwrap_or(0), ranking.entries.len(), area.height).zip(area.rows()) {
        draw_row(frame, row, entry(state, ranking, &ranking.entries[index], row.width), cursor == Some(index));
    }
}

fn why_empty(state: &State, ranking: &Ranking) -> &'static str {
    let is_light = state.snapshot().trace.mode == Mode::Light;
    match ranking.weighing.metric() {
        _ if ranking.partial => "",
        _ if !state.selection.filter.is_empty() => "No stack here has such a frame. Esc clears the filter.",
        Metric::Peak | Metric::DevicePeak if state.active_mark().is_some() => {
            "A peak is known only for the whole trace. z undoes the mark."
        }
        _ if state.active_mark().is_some() => "Nothing has risen since the mark.",
        _ if state.selection.imports => "Imports have none of this. i shows the rest.",
        _ if ranking.apart.0 > 0 => "Only Python's imports have any of this. i shows them.",
        Metric::Faults => "No page fault has been sampled.",
        Metric::Cow => "No copied page has been sampled.",
        Metric::Device | Metric::DevicePeak => "No block on a device has been seen with a stack.",
        Metric::HeapGrowth => "No heap has been seen to grow.",
        _ if is_light => "Light mode traces no calls of malloc. c does; p ranks page faults.",
        _ if ranking.weighing == Weighing::Growth => "No site holds more than it did then.",
        Metric::Live | Metric::Peak => "No block with a stack is live. The timeline has what is older than the trace.",
        Metric::Count | Metric::Allocated => "No stack has been taken yet.",
    }
}

/// The figure, the user's line, and then what that line calls or, failing that, what calls it.
fn entry(state: &State, ranking: &Ranking, entry: &Entry, width: u16) -> Line<'static> {
    let merged = &entry.merged;
    let stack = state.latest.stacks.show(merged.site.stack, state.selection.folding);
    let mut line =
        weighed(sites::weight(ranking, entry.weight, merged.counters.exact), entry.weight, ranking.total.0, width);
    line.push_span(Span::styled(stack.lead().label(), frame_style(stack.lead().kind, stack.lead().origin)));
    if merged.site.kind == SiteKind::Mmap {
        line.push_span(format!(" [{}]", sites::source(&merged.site)).fg(PURPLE));
    }
    if ranking.grouping == Grouping::Stack {
        let lead = stack.lead_depth();
        // A framework's dispatch looks the same in every row; its last Python frame names the operation.
        let last_python = stack.frames[..lead].iter().position(|frame| frame.kind == FrameKind::Python);
        let shown = last_python.map_or(lead, |depth| depth + 1);
        line.extend((shown < lead).then(|| " …".dim()));
        let callees = stack.frames[..shown].iter().rev().map(|frame| ('›', frame));
        let callers = stack.frames[1..].iter().filter(|_| lead == 0).map(|frame| ('‹', frame));
        let neighbours = callees.chain(callers).take(MAX_NEIGHBOURS);
        line.extend(neighbours.map(|(arrow, it)| format!(" {arrow} {}", safe(without_parameters(&it.function))).dim()));
    } else if let Some(code) = stack::code(state, merged.site.process, stack.lead().file, stack.lead().line) {
        line.push_span(format!("  {code}").dim());
    }
    line
}

fn without_parameters(function: &str) -> &str {
    let name = function.split_once('(').map(|(name, _)| name);
    name.filter(|name| !name.is_empty() && !name.ends_with("::")).unwrap_or(function)
}

/// How the list was made, and what is not in it.
fn settings(state: &State) -> String {
    let (selection, ranking) = (&state.selection, &state.analysis.ranking);
    let grouping = match (state.layout, selection.grouping) {
        (Layout::List, Grouping::Line) => "By line (g), ",
        (Layout::List, Grouping::Stack) => "By stack (g), ",
        _ => "With ",
    };
    let folding = match selection.folding {
        Folding::None => "nothing",
        Folding::Plumbing => "interpreter",
        Folding::Libraries => "libraries",
    };
    let imports = match ranking.apart {
        _ if selection.imports => " Only imports (i).".into(),
        (0, _) => String::new(),
        (weight, exact) => format!(" Apart: {} in imports (i).", sites::weight(ranking, weight, exact)),
    };
    format!("{grouping}{folding} folded (f).{imports}")
}
