//! How the processes are related.

use std::cmp::Reverse;

use super::columns::Column;
use crate::model::{Id, ProcessId, Snapshot, Targets};

/// A process's position in the family tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    pub process: ProcessId,
    pub depth: usize,
    /// No sibling follows it.
    pub last: bool,
}

/// The processes that `keep` accepts, each followed by its descendants. One whose parent is left out moves up.
pub fn tree(snapshot: &Snapshot, keep: impl Fn(ProcessId) -> bool) -> Vec<Branch> {
    let mut roots = Vec::new();
    let mut children = vec![Vec::new(); snapshot.processes.len()];
    let mut nearest_kept: Vec<Option<ProcessId>> = Vec::with_capacity(children.len());
    for (id, process) in snapshot.processes.iter() {
        let above = process.info.parent.and_then(|parent| *nearest_kept.get(parent.index())?);
        if keep(id) {
            above.map_or(&mut roots, |above| &mut children[above.index()]).push(id);
            nearest_kept.push(Some(id));
        } else {
            nearest_kept.push(above);
        }
    }
    let last_first = |siblings: &[ProcessId], depth| -> Vec<Branch> {
        siblings.iter().rev().enumerate().map(|(n, &process)| Branch { process, depth, last: n == 0 }).collect()
    };
    let mut pending = last_first(&roots, 0);
    let mut branches = Vec::new();
    while let Some(branch) = pending.pop() {
        pending.extend(last_first(&children[branch.process.index()], branch.depth + 1));
        branches.push(branch);
    }
    branches
}

/// Every process, with those first that a list must have: the OOM killer's victims, the `blamed`, and then the largest.
/// On a whole machine the past processes soon outnumber the present ones, so those that run and grow come next.
pub fn by_interest(snapshot: &Snapshot, blamed: &[ProcessId]) -> Vec<ProcessId> {
    let mut ids: Vec<_> = snapshot.processes.iter().map(|(id, _)| id).collect();
    ids.sort_by_cached_key(|id| {
        let process = &snapshot.processes[*id];
        let rss = process.history.points().filter_map(|point| point.counters.memory.rss).max();
        let size = rss.max(process.counters.calls.map(|calls| calls.peak_live_bytes));
        let on_machine = (snapshot.trace.targets == Targets::Everyone)
            .then(|| (process.is_running(), Column::Growth.value(snapshot, process)));
        Reverse((process.was_oom_killed(), on_machine, blamed.contains(id), size))
    });
    ids
}

/// The first few of [`by_interest`]: a job's as a tree, and a machine's in that order.
pub fn listed(snapshot: &Snapshot, first: &[ProcessId]) -> Vec<Branch> {
    if snapshot.trace.targets == Targets::Everyone {
        return first.iter().map(|&process| Branch { process, depth: 0, last: true }).collect();
    }
    let first: foldhash::HashSet<_> = first.iter().collect();
    tree(snapshot, |id| first.contains(&id))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::script::Script;
    use crate::model::{Exit, ProcessCounters};

    #[test]
    fn a_machine_lists_its_victims_then_the_living_then_the_rest() {
        let mut script = Script::new();
        for (pid, oom_killed) in [(1, Some(true)), (2, None), (3, None), (4, Some(false))] {
            let (process, mut counters) = (script.process(pid, None, "job"), ProcessCounters::default());
            counters.memory.rss = Some(u64::from(pid) << 20);
            script.counters(process, counters);
            if let Some(oom_killed) = oom_killed {
                script.exit(process, Exit { time_ns: 1, status: None, oom_killed });
            }
        }
        script.tick(2);
        script.snapshot.trace.targets = Targets::Everyone;
        let rows = listed(&script.snapshot, &by_interest(&script.snapshot, &[]));
        let pids = rows.iter().map(|row| script.snapshot.processes[row.process].info.pid);
        assert_eq!(pids.collect::<Vec<_>>(), [1, 3, 2, 4]);
    }
}
