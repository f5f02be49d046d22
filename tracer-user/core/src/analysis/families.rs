//! Which processes belong together, and which of them stand out.

use std::hash::{BuildHasher, Hasher};

use foldhash::HashMap;
use itertools::Itertools;

use super::columns::Column;
use super::tree::tree;
use crate::model::{Id, Process, ProcessId, Snapshot};

/// Fewer are easier to read one by one.
const MIN_ALIKE: usize = 4;
const MIN_EXITED: usize = 2;
/// Once nothing runs, those that ended this close to the last are the job, and not its leavings.
const WINDING_UP_NS: u64 = 5_000_000_000;
const MAX_OUTLIERS: usize = 3;
const MIN_EXCESS: u64 = 16 << 20;

/// The processes that the views are about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    All,
    Group(Workers),
    Process(ProcessId),
}

/// Siblings that are shown as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workers {
    parent: Option<ProcessId>,
    /// Stands for their command; `None` for those that have exited, whatever they ran.
    likeness: Option<u64>,
}

impl Workers {
    pub fn has_exited(self) -> bool {
        self.likeness.is_none()
    }
}

/// One process, or a group of them.
pub struct Sibling {
    pub scope: Scope,
    pub members: Vec<ProcessId>,
}

pub struct Families<'a> {
    snapshot: &'a Snapshot,
    children: HashMap<Option<ProcessId>, Vec<ProcessId>>,
    /// It and all its descendants are of the past, and the OOM killer had none of them.
    gone: Vec<bool>,
}

impl<'a> Families<'a> {
    /// Of the processes that `keep` accepts. One whose parent is left out moves up.
    pub fn new(snapshot: &'a Snapshot, keep: impl Fn(ProcessId) -> bool) -> Self {
        let mut children: HashMap<_, Vec<_>> = HashMap::default();
        let mut ancestors = Vec::new();
        for branch in tree(snapshot, keep) {
            ancestors.truncate(branch.depth);
            children.entry(ancestors.last().copied()).or_default().push(branch.process);
            ancestors.push(branch.process);
        }
        let exits = || snapshot.processes.rows().iter().map(|process| process.info.exit);
        let last_ns = exits().try_fold(0, |last: u64, exit| Some(last.max(exit?.time_ns)));
        let past_ns = last_ns.map_or(u64::MAX, |last| last.saturating_sub(WINDING_UP_NS));
        let mut gone: Vec<_> = exits().map(|it| it.is_some_and(|it| it.time_ns < past_ns && !it.oom_killed)).collect();
        for (id, process) in snapshot.processes.iter().rev() {
            if let Some(parent) = process.info.parent.filter(|_| !gone[id.index()]) {
                gone[parent.index()] = false;
            }
        }
        Self { snapshot, children, gone }
    }

    /// The children of a process, or the roots, with those that belong together as one.
    pub fn under(&self, parent: Option<ProcessId>) -> Vec<Sibling> {
        let children = self.children.get(&parent).map_or(&[][..], Vec::as_slice);
        let mut groups: HashMap<Workers, Vec<ProcessId>> = HashMap::default();
        let mut alone = Vec::new();
        for &id in children {
            let info = &self.snapshot.processes[id].info;
            let is_special = self.children.contains_key(&Some(id)) || info.exit.is_some_and(|exit| exit.oom_killed);
            match self.gone[id.index()] {
                true => groups.entry(Workers { parent, likeness: None }).or_default().push(id),
                false if is_special => alone.push(id),
                false => {
                    groups.entry(Workers { parent, likeness: Some(likeness(&info.command)) }).or_default().push(id)
                }
            }
        }
        let mut siblings = Vec::new();
        for (group, members) in groups {
            if members.len() >= if group.has_exited() { MIN_EXITED } else { MIN_ALIKE } {
                siblings.push(Sibling { scope: Scope::Group(group), members });
            } else {
                alone.extend(members);
            }
        }
        siblings.extend(alone.into_iter().map(Sibling::one));
        siblings
    }
}

impl Sibling {
    pub fn one(id: ProcessId) -> Self {
        Self { scope: Scope::Process(id), members: vec![id] }
    }
}

/// Workers differ only in their numbers: ranks, ports and descriptors.
pub(crate) fn likeness(command: &str) -> u64 {
    let mut hasher = foldhash::quality::FixedState::with_seed(0).build_hasher();
    let parts = command.split(|c: char| c.is_ascii_digit()).filter(|part| !part.is_empty());
    parts.for_each(|part| hasher.write(part.as_bytes()));
    hasher.finish()
}

/// Those of some alike processes that are far larger than the rest, or grow far faster.
pub fn outliers(snapshot: &Snapshot, members: &[ProcessId]) -> Vec<ProcessId> {
    let measure = |of: &dyn Fn(&Process) -> Option<u64>| -> Vec<(u64, ProcessId)> {
        members.iter().filter_map(|&id| Some((of(&snapshot.processes[id])?, id))).sorted_unstable().collect()
    };
    let median = |values: &[(u64, ProcessId)]| values.get(values.len().saturating_sub(1) / 2).map_or(0, |it| it.0);

    let sizes = measure(&|process| Column::Pss.value(snapshot, process).map(|size| size as u64));
    let usual = median(&sizes);
    let spreads: Vec<_> = sizes.iter().map(|&(size, id)| (size.abs_diff(usual), id)).sorted_unstable().collect();
    let bound = usual.saturating_add(MIN_EXCESS.max(usual / 4).max(median(&spreads).saturating_mul(5)));
    let mut found: Vec<_> = sizes.iter().rev().filter(|(size, _)| *size > bound).map(|(_, id)| *id).collect();

    let rates = measure(&|process| Some(Column::Growth.value(snapshot, process).unwrap_or(0) as u64));
    let fast: Vec<_> = rates.iter().rev().filter(|(rate, _)| *rate > median(&rates).saturating_mul(4)).collect();
    // Where many grow, growing is no distinction.
    if fast.len() * MIN_ALIKE <= members.len() {
        found.extend(fast.iter().map(|(_, id)| *id));
    }
    found.into_iter().unique().take(MAX_OUTLIERS).collect()
}
