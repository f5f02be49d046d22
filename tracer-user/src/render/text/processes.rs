//! The text report's tables of processes: their breakdowns, and their counters.

use std::io::{self, Write};
use std::iter::once;

use alloctop_core::analysis::columns::Column::*;
use alloctop_core::analysis::process_table::{self, Cell, any_unknown};
use alloctop_core::analysis::{Branch, Column, OlderHeap, Total, teardown, tree};
use alloctop_core::format::{duration, fit};
use alloctop_core::model::{Category, Process, ProcessCounters, ProcessId, Snapshot, Targets};
use alloctop_core::report::{Report, Summary};
use alloctop_core::wording::{columns, memory, processes};

use super::layout::{WIDEST_NAME, WIDTH, align, wrap};

const MIN_NAME: usize = 16;
const MAX_PROCESSES: usize = 100;
/// Of a whole machine's processes, only the first get a row in the breakdown.
const MAX_BROKEN_DOWN: usize = 10;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let (Some(snapshot), mut first) = (report.snapshot, report.processes()) else { return Ok(()) };
    first.truncate(MAX_PROCESSES);
    let rows = tree::listed(snapshot, &first);
    write_breakdown(snapshot, &report.summary, &rows, out)?;
    for process in rows.iter().map(|row| &snapshot.processes[row.process]).filter(|it| !it.other_heaps().is_empty()) {
        writeln!(out, "\nHeaps of pid {}", process.info.pid)?;
        processes::heaps(process).try_for_each(|heap| writeln!(out, "  {heap}"))?;
    }
    let shown = match rows.iter().any(|row| snapshot.processes[row.process].counters.calls.is_some()) {
        true => &[Pid, Allocations, Frees, LiveBlocks, Live, Unknown, Peak, HeapMoved, Mapped, InUse, Rss, Growth][..],
        false => &[Pid, InUse, HeapFree, HeapMoved, Mapped, Rss, Growth],
    };
    write_counters(snapshot, &rows, shown, false, out)
}

/// Only the main figures, of at most so many.
pub fn write_brief(report: &Report, most: usize, out: &mut dyn Write) -> io::Result<()> {
    let (Some(snapshot), mut first) = (report.snapshot, report.processes()) else { return Ok(()) };
    // Workers that have come and gone would crowd out those that run.
    const MAX_EXITED: usize = 2;
    let is_over = |id: &ProcessId| snapshot.processes[*id].info.exit.is_some_and(|exit| !exit.oom_killed);
    if snapshot.running().next().is_some() {
        first.sort_by_key(is_over);
        first.truncate(first.partition_point(|id| !is_over(id)) + MAX_EXITED);
    }
    first.truncate(most);
    let shown = match first.iter().any(|&id| snapshot.processes[id].counters.calls.is_some()) {
        true => &[Pid, Allocations, Live, HeapMoved, Rss, Growth],
        false => &[Pid, InUse, HeapFree, HeapMoved, Rss, Growth],
    };
    write_counters(snapshot, &tree::listed(snapshot, &first), shown, true, out)
}

/// Its last figures at work, if it freed memory as it exited.
fn before_teardown(process: &Process) -> Option<&ProcessCounters> {
    let end_ns = process.info.exit.and_then(|_| teardown::life_before(process))?.end;
    Some(&process.history.at(end_ns)?.counters).filter(|then| then.memory.rss > process.counters.memory.rss)
}

fn write_breakdown(snapshot: &Snapshot, summary: &Summary, rows: &[Branch], out: &mut dyn Write) -> io::Result<()> {
    let (most, whole, name) = match snapshot.trace.targets {
        Targets::Everyone => (MAX_BROKEN_DOWN, "all", "all processes"),
        _ => (usize::MAX, "tree", "the tree"),
    };
    let tree = &summary.nodes[0].outlook;
    let surveyed = rows.iter().map(|row| &snapshot.processes[row.process]).filter(|it| it.counters.breakdown.is_some());
    let mut rows: Vec<_> =
        surveyed.take(most).map(|it| (it.info.pid.to_string(), memory::cells(&Total::of(snapshot, it)))).collect();
    if rows.is_empty() {
        return writeln!(out, "\nNo process was surveyed, so there is no breakdown of memory.");
    }
    rows.extend((snapshot.processes.len() > 1).then(|| (whole.into(), memory::cells(&tree.total))));
    let names = once("PID".into()).chain(rows.iter().map(|(name, _)| name.clone())).collect();
    let titles =
        Category::ALL.iter().map(|category| category.names().title).chain(memory::REST.map(|(_, title)| title));
    let cells = titles
        .enumerate()
        .map(|(index, title)| once(title.into()).chain(rows.iter().map(|(_, cells)| cells[index].clone())).collect());
    writeln!(out, "\nMemory by PSS, at each process's last survey")?;
    for line in align(once(names).chain(cells).map(|cells| (cells, 0))) {
        writeln!(out, "{}", line.trim_end())?;
    }

    let when = if tree.is_running { "After" } else { "At the largest that was surveyed while it ran, after" };
    let (time, size) = (duration(tree.total.time_ns), memory::size(&tree.total));
    let freshness = memory::freshness(&tree.total).map(|it| format!(" {it}")).unwrap_or_default();
    writeln!(out, "\n{when} {time}, {name}: {size}.{freshness}")?;
    wrap("", &memory::prospect(&summary.nodes[0]), out)?;
    OlderHeap::of(snapshot.processes.rows()).into_iter().try_for_each(|it| writeln!(out, "{}", memory::older_heap(it)))
}

fn write_counters(
    snapshot: &Snapshot,
    rows: &[Branch],
    shown: &[Column],
    is_brief: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let listed = || rows.iter().map(|row| (row.process, &snapshot.processes[row.process]));
    let shown = shown.iter().filter(|column| match column {
        Unknown => any_unknown(snapshot),
        Growth => snapshot.trace.targets == Targets::Everyone,
        _ => true,
    });
    let cell = |column: Column, it: (ProcessId, &Process)| {
        let at_work = (is_brief && column != Allocations).then(|| column.level(before_teardown(it.1)?)).flatten();
        at_work.map_or_else(|| process_table::cell(snapshot, None, column, &[it]), Cell::Level)
    };
    let width = if is_brief { WIDTH } else { usize::MAX };
    let lines = align(shown.map(|&column| {
        let cells = listed().map(|it| columns::cell(column, cell(column, it)));
        (once(columns::title(column).into()).chain(cells).collect(), columns::least_width(column))
    }));
    writeln!(out, "\n{}COMMAND", lines[0])?;
    for (line, branch) in lines[1..].iter().zip(rows) {
        let info = &snapshot.processes[branch.process].info;
        let rank = snapshot.rank(info).map(|rank| format!("  [{rank}]")).unwrap_or_default();
        let allocators = processes::allocators(&snapshot.processes[branch.process])
            .map(|it| format!("  [{it}]"))
            .unwrap_or_default();
        let room = width.saturating_sub(line.len() + rank.len() + allocators.len()).clamp(MIN_NAME, WIDEST_NAME);
        writeln!(out, "{line}{}{rank}{allocators}", fit(&processes::branch(branch, info), room))?;
    }
    if let more @ 1.. = snapshot.processes.len() - rows.len() {
        writeln!(out, "… and {more} more, which the JSON report lists")?;
    }
    Ok(())
}
