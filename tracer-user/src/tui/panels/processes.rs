//! The table of processes.

use alloctop_core::analysis::columns::Column::*;
use alloctop_core::analysis::process_table::{COLUMNS, Row};
use alloctop_core::analysis::{Cell, Column, Scope};
use alloctop_core::format::{counted, safe};
use alloctop_core::model::{Mode, Rank};
use alloctop_core::wording::{columns, processes};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::parts::{below, draw_row, explain, window};
use crate::render::sparkline;
use crate::tui::look::{BLUE, ORANGE, PURPLE, RED};
use crate::tui::state::State;

/// Columns are taken in this order while the command has room.
const BY_IMPORTANCE: [Column; 15] = [
    Pid,
    Pss,
    Live,
    AllocationRate,
    HeapMoved,
    Growth,
    Unknown,
    Rss,
    HeapFree,
    InUse,
    Mapped,
    FreeRate,
    LiveBlocks,
    Allocations,
    HeapTop,
];
/// With no probes, the census takes the place of the calls.
const WITHOUT_PROBES: [Column; 9] = [Pid, Pss, Growth, InUse, HeapMoved, HeapFree, Rss, Mapped, HeapTop];
/// A sparkline's height stands for at least this much, and a tenth of the size, so that noise stays flat.
const MIN_SPAN: u64 = 8 << 20;

/// A column's place in a row's cells, and its width.
type Slot = (usize, usize);
type Texts = [String; COLUMNS.len()];

pub fn draw(frame: &mut Frame, area: Rect, state: &mut State) {
    let (table, cursor) = (std::sync::Arc::clone(&state.analysis.table), state.row_index());
    let in_view = window(cursor, table.rows.len(), area.height.saturating_sub(1));
    let (gap, trend_width, for_command) = match area.width {
        ..100 => (1, 6, 16),
        100..180 => (2, 12, 30),
        _ => (2, 32, 50),
    };
    let room = usize::from(area.width).saturating_sub(trend_width + gap + for_command);
    let texts = |row: &Row| std::array::from_fn(|index| columns::cell(COLUMNS[index], row.cells[index]));
    let texts: Vec<Texts> = table.rows[in_view.clone()].iter().map(texts).collect();
    let slots = choose(state, &texts, room, gap);
    state.columns = slots.iter().map(|&(index, _)| COLUMNS[index]).collect();

    let cells = |cell: &dyn Fn(usize) -> Span<'static>, trend: Span<'static>| {
        let mut line = Line::default();
        for &(index, width) in &slots {
            let span = cell(index);
            line.extend([" ".repeat(width.saturating_sub(span.width())).into(), span, " ".repeat(gap).into()]);
            if COLUMNS[index] == Growth {
                line.extend([trend.clone(), " ".repeat(gap).into()]);
            }
        }
        line
    };
    let mut titles = cells(&|index| title(state, COLUMNS[index]), format!("{:<trend_width$}", "TREND").bold());
    titles.push_span("COMMAND".bold());
    if in_view.len() < table.rows.len() {
        titles.push_span(format!(" {}/{}{}", cursor + 1, table.rows.len(), if table.cut { "+" } else { "" }).dim());
    }
    if !state.arrangement.filter.is_empty() {
        titles.push_span(format!(" /{}", safe(&state.arrangement.filter)).fg(ORANGE).bold());
    }
    draw_row(frame, area, titles, false);
    if table.rows.is_empty() {
        return explain(frame, below(area, 1), "No process is left to show. Esc clears a filter; e shows the exited.");
    }
    let before_trend = slots.iter().filter(|(index, _)| COLUMNS[*index..].contains(&Growth));
    let trend_start: usize = before_trend.map(|(_, width)| width + gap).sum();
    for ((index, texts), area) in in_view.zip(&texts).zip(below(area, 1).rows()) {
        let row = &table.rows[index];
        let grows = |index: usize| COLUMNS[index] == Growth && row.cells[index] != Cell::Blank;
        let style = |grows: bool| if grows { Style::new().fg(ORANGE) } else { Style::new() };
        let trend_style = style((0..COLUMNS.len()).any(grows));
        let trend = Span::raw(sparkline(
            &row.trend,
            trend_width,
            (row.trend.iter().flatten().max().unwrap_or(&0) / 10).max(MIN_SPAN),
        ));
        let mut line = cells(&|index| Span::styled(texts[index].clone(), style(grows(index))), trend);
        line.extend(command(state, row, usize::from(area.width).saturating_sub(line.width())));
        draw_row(frame, area, line, index == cursor);
        // Under the cursor a sparkline would read upside down.
        let trend_area = Rect { x: area.x + trend_start as u16, width: trend_width as u16, ..area };
        frame.buffer_mut().set_style(trend_area.intersection(area), trend_style.not_reversed());
    }
}

fn title(state: &State, column: Column) -> Span<'static> {
    let how = &state.arrangement;
    match (how.sort == column && (column != Pid || how.reversed), how.reversed != (column == Pid)) {
        (false, _) => columns::title(column).bold(),
        (true, rising) => format!("{}{}", if rising { '▲' } else { '▼' }, columns::title(column)).fg(BLUE).bold(),
    }
}

/// The columns that fit, in the order in which they are shown.
fn choose(state: &State, rows: &[Texts], mut room: usize, gap: usize) -> Vec<Slot> {
    let by_importance = if state.snapshot().trace.mode == Mode::Light { &WITHOUT_PROBES[..] } else { &BY_IMPORTANCE };
    let has_ended = state.analysis.status.running == 0;
    let useful = by_importance.iter().filter(|&&column| match column {
        Unknown => state.analysis.table.any_unknown,
        AllocationRate | FreeRate => !has_ended,
        _ => true,
    });
    let mut slots = Vec::new();
    for &column in useful {
        let index = COLUMNS.iter().position(|&other| other == column).unwrap_or(0);
        // Room for a `~` and for the mark of the sort keeps a live table still.
        let least = (columns::least_width(column) + 1).max(title(state, column).width());
        let width = rows.iter().map(|row| row[index].len()).fold(least, usize::max);
        if width + gap > room && slots.len() >= 3 {
            break;
        }
        room = room.saturating_sub(width + gap);
        slots.push((index, width));
    }
    slots.sort_unstable();
    slots
}

fn command(state: &State, row: &Row, room: usize) -> Vec<Span<'static>> {
    let line = |(depth, &goes_on): (usize, &bool)| match (depth + 1 == row.lines.len(), goes_on) {
        (true, true) => "├ ",
        (true, false) => "└ ",
        (false, true) => "│ ",
        (false, false) => "  ",
    };
    let (count, command) = (row.processes, processes::command(&state.latest.processes[row.first].info));
    let label = match row.scope {
        Scope::All => format!("all {}", counted(count as u64, "process")),
        Scope::Group(group) if group.has_exited() => format!("{count} exited"),
        Scope::Group(_) => format!("{count}× {command}"),
        Scope::Process(_) => command,
    };
    let mut spans = vec![row.lines.iter().enumerate().map(line).collect::<String>().dim()];
    if let Scope::Group(group) = row.scope {
        spans.push(if state.arrangement.unfolded.contains(&group) { "- " } else { "+ " }.fg(BLUE).bold());
    }
    if row.outlier {
        spans.push("outlier ".fg(RED).bold());
    }
    spans.extend(Rank::describe(row.ranks.iter().copied()).map(|ranks| format!("{ranks} ").fg(PURPLE)));
    let style = match (row.scope, row.exit) {
        (Scope::All, _) => Style::new().bold(),
        (Scope::Group(group), _) if group.has_exited() => Style::new().dim(),
        (_, Some(exit)) if exit.oom_killed => Style::new().fg(RED).bold(),
        (_, Some(_)) if state.analysis.status.running > 0 => Style::new().dim(),
        _ => Style::new(),
    };
    // Once everything has ended, having ended well is no news.
    let exit = row.exit.filter(|exit| state.analysis.status.running > 0 || exit.status != Some(0));
    spans.extend(exit.map(|exit| Span::styled(format!("[{}] ", processes::exit(&exit)), style)));
    let is_cramped = spans.iter().map(Span::width).sum::<usize>() + label.len() > room;
    let words = label.split(' ').map(|word| match word.rsplit_once('/') {
        Some((_, name)) if is_cramped && !word.starts_with('-') && !name.is_empty() => name,
        _ => word,
    });
    spans.push(Span::styled(words.collect::<Vec<_>>().join(" "), style));
    spans
}
