//! How the processes are related.

use super::{Id, ProcessId, Snapshot};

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
