//! The heap map: what lies along each of malloc's arenas, and the blocks that keep its free memory from going back.

use alloctop_core::analysis::heap;
use alloctop_core::format::{bytes, counted, duration, safe};
use alloctop_core::model::{Arena, Cell, Inspection, Pins, ProcessId};
use alloctop_core::wording::processes;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;

use super::parts::{below, draw_lines, draw_row, explain, titled, window};
use super::plot::{self, Paint};
use super::stack;
use crate::tui::look::{BLUE, GREY, ORANGE, RED};
use crate::tui::state::State;

const PAINTS: [Paint; 3] = [Paint(BLUE, '#'), Paint(ORANGE, ':'), Paint(GREY, '.')];
const NAMES: [&str; 3] = ["in use", "free but resident", "returned"];
/// A title, the map and the pins.
const MIN_ARENA_HEIGHT: u16 = 4;
const TALLEST_ARENA: u16 = 18;

pub fn draw(frame: &mut Frame, area: Rect, state: &State) {
    let is_one_of_many = state.analysis.table.members.len() > 1;
    let Some((process, heap)) = state.heap() else {
        let area = titled(frame, area, format!("Heap of {}", state.scope_title()).bold());
        return explain(frame, area, "There is no map: that takes a survey, and a process that uses glibc's malloc.");
    };
    let pid = state.latest.processes[process].info.pid;
    let mut title =
        Line::from(vec![format!("Heap of pid {pid}").bold(), format!(" at {}", duration(heap.time_ns)).into()]);
    title.extend(is_one_of_many.then(|| format!(", which has the most free of {}", state.scope_title()).into()));
    let area = titled(frame, area, title);
    let heaps: Vec<_> = processes::heaps(&state.latest.processes[process]).take(usize::from(area.height / 4)).collect();
    draw_lines(frame, area, heaps.iter().map(|heap| Line::from(&**heap)));
    let area = below(area, heaps.len() as u16);
    draw_row(frame, area, legend(state, heap), false);

    let pins = state.pins(heap);
    let sizes = if state.is_wide || pins.is_empty() { heap.pins_by_size.len() } else { 0 };
    let wanted = 2 + pins.len().max(sizes).max(if state.is_wide { heap.mapped.len() } else { 0 });
    let lists = wanted.clamp(2, usize::from(area.height / 3).max(2)) as u16;
    let [maps, _] = Layout::vertical([Fill(1), Length(lists)]).areas(below(area, 1));
    let lower = below(area, draw_arenas(frame, maps, state, &heap.arenas) - area.y);
    if state.is_wide {
        let [left, middle, right] = Layout::horizontal([Fill(2), Fill(1), Fill(1)]).spacing(2).areas(lower);
        draw_pins_by_stack(frame, left, state, process, heap);
        draw_pins_by_size(frame, middle, heap);
        draw_mapped(frame, right, heap);
    } else if pins.is_empty() {
        draw_pins_by_size(frame, lower, heap);
    } else {
        draw_pins_by_stack(frame, lower, state, process, heap);
    }
}

fn sizes(arena: &Arena) -> [u64; 3] {
    [arena.in_use, arena.resident_free, arena.bytes.saturating_sub(arena.in_use).saturating_sub(arena.resident_free)]
}

fn legend(state: &State, heap: &Inspection) -> Line<'static> {
    let mut line = Line::default();
    for (index, (paint, name)) in PAINTS.into_iter().zip(NAMES).enumerate() {
        let size = heap::sum(heap, |arena| sizes(arena)[index]);
        line.extend([paint.swatch(state.look), bytes(size).bold(), format!(" {name}  ").into()]);
    }
    line.extend(["▲".fg(RED), " pins".into()]);
    line
}

/// Each gets room by its size. An arena that is a speck beside the largest is left to the last line.
/// Returns the row after that.
fn draw_arenas(frame: &mut Frame, mut area: Rect, state: &State, arenas: &[Arena]) -> u16 {
    let largest = arenas.iter().map(|arena| arena.bytes).max().unwrap_or(0);
    let mut shown: Vec<_> = (0..arenas.len()).filter(|&index| !arenas[index].cells.is_empty()).collect();
    shown.sort_by_key(|&index| std::cmp::Reverse(arenas[index].bytes));
    shown.retain(|&index| arenas[index].bytes >= largest / 200);
    shown.truncate(usize::from(area.height.saturating_sub(1) / MIN_ARENA_HEIGHT).max(1));
    let rest = || (0..arenas.len()).filter(|index| !shown.contains(index)).map(|index| &arenas[index]);
    let (bottom, more) = (area.bottom(), rest().count() as u64);
    area.height = area.height.saturating_sub((more > 0).into());
    let spare = f64::from(area.height.saturating_sub(MIN_ARENA_HEIGHT * shown.len() as u16));
    let all: f64 = shown.iter().map(|&index| arenas[index].bytes as f64).sum();
    for arena in shown.iter().map(|&index| &arenas[index]) {
        let height = (MIN_ARENA_HEIGHT + (spare * arena.bytes as f64 / all.max(1.0)).round() as u16).min(TALLEST_ARENA);
        draw_arena(frame, Rect { height: height.min(area.height), ..area }, state, arena);
        area = below(area, height);
    }
    if more == 0 || area.y == bottom {
        return area.y;
    }
    let sum = |of: fn(&Arena) -> u64| bytes(rest().map(of).fold(0, u64::saturating_add));
    let (more, all, free) = (counted(more, "smaller arena"), sum(|it| it.bytes), sum(|it| it.resident_free));
    let text = format!("Not drawn: {more} of {all}, with {free} free but resident.");
    draw_row(frame, Rect { height: 1, ..area }, text.dim().into(), false);
    area.y + 1
}

fn draw_arena(frame: &mut Frame, area: Rect, state: &State, arena: &Arena) {
    let name = if arena.main { "Main arena" } else { "A thread's arena" };
    let mut title =
        Line::from(vec![name.bold(), format!(", {} from low to high addresses", bytes(arena.bytes)).into()]);
    if arena.pinned > 0 {
        title.push_span(format!("; {} pinned", bytes(arena.pinned)).fg(RED));
        title.extend((area.width >= 100).then(|| format!(", in holes of about {}", bytes(arena.hole_bytes)).into()));
    }
    let area = titled(frame, area, title);
    let [map, pins] = Layout::vertical([Fill(1), Length(1)]).areas(area);
    let cells_in = |column: usize| -> &[Cell] {
        let at = |column: usize| column * arena.cells.len() / usize::from(area.width);
        &arena.cells[at(column)..at(column + 1).max(at(column) + 1)]
    };
    plot::stack(frame.buffer_mut(), map, state.look, &PAINTS, |column| {
        let cells = cells_in(column);
        let mean =
            |of: fn(&Cell) -> u8| cells.iter().map(|it| f64::from(of(it))).sum::<f64>() / 255.0 / cells.len() as f64;
        let (in_use, free) = (mean(|cell| cell.in_use), mean(|cell| cell.resident_free));
        vec![in_use, free, (1.0 - in_use - free).max(0.0)]
    });
    let mark = |column| if cells_in(column).iter().any(|cell| cell.pins > 0) { '▲' } else { ' ' };
    frame.render_widget(Line::styled((0..area.width.into()).map(mark).collect::<String>(), Style::new().fg(RED)), pins);
}

fn pinning(pins: &Pins, mark: &str) -> String {
    let (pinned, blocks) = (format!("{mark}{}", bytes(pins.pinned)), counted(pins.blocks, "block"));
    format!("{pinned:>9} under {mark}{blocks} ")
}

fn draw_pins_by_stack(frame: &mut Frame, area: Rect, state: &State, process: ProcessId, heap: &Inspection) {
    let pins = state.pins(heap);
    let mut area =
        titled(frame, area, vec!["Pins".bold(), ": small blocks that keep the free memory below them".into()]);
    if pins.is_empty() {
        return explain(frame, area, "No pinning block was seen being allocated.");
    }
    // The rows must not pass for the whole story where they tell little of it.
    let all = heap::sum(heap, |arena| arena.pinned);
    let unseen = pins.iter().fold(all, |rest, (_, pins)| rest.saturating_sub(pins.pinned));
    if let Some((class, _)) = heap.pins_by_size.first().filter(|_| unseen > all / 2) {
        let (unseen, usual) = (format!("~{}", bytes(unseen)), bytes(class.0));
        let text = format!("{unseen:>9} under blocks with no stack; of all pins, those of up to {usual} pin most");
        draw_row(frame, area, text.italic().into(), false);
        area = below(area, 1);
    }
    let cursor = state.pin.min(pins.len() - 1);
    for (index, row) in window(cursor, pins.len(), area.height).zip(area.rows()) {
        let (stack, pins) = &pins[index];
        let mut line = Line::from(vec![format!("{:<28}", pinning(pins, "~")).into(), stack::lead(state, *stack)]);
        let shown = state.latest.stacks.show(*stack, state.selection.folding);
        let code = stack::code(state, process, shown.lead().file, shown.lead().line);
        line.extend(code.map(|code| format!("  {code}").dim()));
        draw_row(frame, row, line, index == cursor);
    }
}

fn draw_pins_by_size(frame: &mut Frame, area: Rect, heap: &Inspection) {
    let area = titled(frame, area, "Pins by size".bold());
    if heap.pins_by_size.is_empty() {
        return explain(frame, area, "No small block keeps free memory from going back to the kernel.");
    }
    let sizes =
        heap.pins_by_size.iter().map(|(class, pins)| format!("{}of up to {}", pinning(pins, ""), bytes(class.0)));
    draw_lines(frame, area, sizes.map(Line::from));
}

fn draw_mapped(frame: &mut Frame, area: Rect, heap: &Inspection) {
    let area = titled(frame, area, vec!["Beside the heap".bold(), ": files and shared memory, resident".into()]);
    let rows = heap.mapped.iter().map(|it| format!("{:>9} in {}× {}", bytes(it.resident), it.count, safe(&it.name)));
    draw_lines(frame, area, rows.map(Line::from));
}
