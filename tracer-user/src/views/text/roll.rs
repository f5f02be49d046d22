//! Which processes the text report has room for, and in what order.

use std::cmp::Reverse;

use crate::snapshot::query::{self, Branch};
use crate::snapshot::{Id, Process, Reach, Snapshot};
use crate::views::columns::Column;
use crate::views::format::UNMEASURED;

const MOST_PROCESSES: usize = 100;

/// A job as a tree of its largest processes; a machine as a list, the fastest growing first.
pub fn listed(snapshot: &Snapshot) -> Vec<Branch> {
    let is_machine = snapshot.trace.reach == Reach::Everyone;
    let mut ranked: Vec<_> = snapshot.processes.iter().collect();
    ranked.sort_by_cached_key(|(_, process)| {
        let size = Column::Peak.measure(&process.figures).max(Column::Rss.measure(&process.figures));
        let was_killed = process.info.exit.is_some_and(|exit| exit.oom_killed);
        Reverse((was_killed, is_machine.then(|| rate(snapshot, process)), size))
    });
    ranked.truncate(MOST_PROCESSES);
    if is_machine {
        return ranked.iter().map(|&(process, _)| Branch { process, depth: 0, last: true }).collect();
    }
    let mut is_listed = vec![false; snapshot.processes.len()];
    ranked.iter().for_each(|(id, _)| is_listed[id.index()] = true);
    query::tree(snapshot, |id| is_listed[id.index()])
}

fn rate(snapshot: &Snapshot, process: &Process) -> Option<i128> {
    process.growth(snapshot).map(|growth| growth.bytes_per_second as i128)
}

/// A title and a cell for each row, all as wide; empty unless the rows are ordered by growth.
pub fn growth_column(snapshot: &Snapshot, rows: &[&Process]) -> Vec<String> {
    let cell = |process: &&Process| {
        rate(snapshot, process).map_or(UNMEASURED.into(), |rate| Column::Growth.show(rate, false, false))
    };
    let cells = std::iter::once("GROWTH".to_owned()).chain(rows.iter().map(cell));
    cells
        .map(|cell| if snapshot.trace.reach == Reach::Everyone { format!("{cell:>14}  ") } else { String::new() })
        .collect()
}
