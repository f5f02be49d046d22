//! Which processes the text report has room for, and in what order.

use std::cmp::Reverse;

use alloctop_core::model::query::{self, Branch};
use alloctop_core::model::{Id, Process, Reach, Snapshot};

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
        // A machine's past processes soon outnumber its present ones, and hold nothing.
        Reverse((was_killed, is_machine.then(|| (process.info.exit.is_none(), rate(snapshot, process))), size))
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

#[cfg(test)]
mod tests {
    use alloctop_core::model::script::Script;
    use alloctop_core::model::{Exit, ProcessFigures};

    use super::*;

    #[test]
    fn a_machine_lists_its_victims_then_the_living_then_the_rest() {
        let mut script = Script::new();
        for (pid, oom_killed) in [(1, Some(true)), (2, None), (3, None), (4, Some(false))] {
            let (process, mut figures) = (script.process(pid, None, "job"), ProcessFigures::default());
            figures.memory.rss = Some(u64::from(pid) << 20);
            script.figures(process, figures);
            if let Some(oom_killed) = oom_killed {
                script.exit(process, Exit { time_ns: 1, status: None, oom_killed });
            }
        }
        script.tick(2);
        script.snapshot.trace.reach = Reach::Everyone;
        let pids = listed(&script.snapshot).into_iter().map(|row| script.snapshot.processes[row.process].info.pid);
        assert_eq!(pids.collect::<Vec<_>>(), [1, 3, 2, 4]);
    }
}
