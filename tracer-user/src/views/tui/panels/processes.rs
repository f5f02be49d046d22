//! The process tree.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;

use super::{cursor_style, window};
use crate::snapshot::{Mode, Process};
use crate::views::columns::Column::{self, *};
use crate::views::columns::lay_out;
use crate::views::format::fit;
use crate::views::labels;
use crate::views::tui::state::{Focus, State};

const COLUMNS: [Column; 12] =
    [Pid, Allocations, AllocationRate, FreeRate, LiveBlocks, Live, Unknown, HeapTop, HeapMoved, Mapped, InUse, Rss];
/// With no probes, the census takes the place of the calls.
const LIGHT_COLUMNS: [Column; 8] = [Pid, Live, InUse, HeapFree, HeapTop, HeapMoved, Mapped, Rss];
/// These give way, in this order, until the command has room.
const SPARE: [Column; 6] = [Allocations, HeapTop, InUse, FreeRate, LiveBlocks, Mapped];

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    let snapshot = state.snapshot();
    let cursor = state.row().unwrap_or(0);
    let in_view = window(cursor, state.tree.len(), area.height.saturating_sub(1));
    let branches = &state.tree[in_view.clone()];
    let processes: Vec<&Process> = branches.iter().map(|branch| &snapshot.processes[branch.process]).collect();
    let lines = figures(&processes, snapshot.trace.mode == Mode::Light, area.width.into());

    let mut rows = area.rows();
    let position =
        if branches.len() < state.tree.len() { format!(" {}/{}", cursor + 1, state.tree.len()) } else { String::new() };
    if let Some(row) = rows.next() {
        frame.render_widget(Line::from(format!("{}COMMAND{position}", lines[0])).bold().cyan(), row);
    }
    for (((index, figures), process), row) in in_view.zip(&lines[1..]).zip(processes).zip(rows) {
        let text = format!("{figures}{}", labels::branch(&state.tree[index], &process.info));
        let fate = match process.info.exit {
            Some(exit) if exit.oom_killed => Style::new().red(),
            Some(_) => Style::new().dim(),
            None => Style::new(),
        };
        let style = fate.patch(cursor_style(index == cursor, state.focus == Focus::Processes));
        frame.render_widget(Line::styled(fit(&text, area.width.into()), style), row);
    }
}

/// The titles and each process's figures, in as many columns as fit.
fn figures(processes: &[&Process], light: bool, width: usize) -> Vec<String> {
    let (gap, for_command) = if width < 100 { (" ", 10) } else { ("  ", 24) };
    let columns = if light { &LIGHT_COLUMNS[..] } else { &COLUMNS };
    let without = |spared: usize| {
        let kept = |column: &Column| !SPARE[..spared].contains(column) || (light && *column == InUse);
        lay_out(columns.iter().copied().filter(kept), processes, gap)
    };
    let fitting = (0..SPARE.len()).map(without).find(|lines| lines[0].len() + for_command <= width);
    fitting.unwrap_or_else(|| without(SPARE.len()))
}
