//! The same finding in many recordings, as one.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::FixedState;
use indexmap::IndexMap;

use super::stacks::Store;
use crate::analysis::Folding;
use crate::analysis::frames::digest;
use crate::diagnosis::{Cause, Finding};
use crate::model::{Id, ProcessId, Rank, Snapshot, StackId, Stacks};

/// Past this many distinct ones, only the first of each further recording is kept.
const MAX_KEPT: usize = 4096;
const MAX_TOLD: usize = 100;

/// What makes two findings the same: their cause, and the line that they blame or else their holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FindingKey {
    pub cause: Cause,
    pub line: Option<u64>,
    pub is_on_device: bool,
}

impl FindingKey {
    pub fn new(stacks: &Stacks, cause: Cause, stack: Option<StackId>) -> Self {
        Self {
            cause,
            is_on_device: false,
            line: stack.map(|it| digest([stacks.show(it, Folding::Plumbing).lead().key().portable()])),
        }
    }

    pub fn of(stacks: &Stacks, finding: &Finding) -> Self {
        let key = Self::new(stacks, finding.cause(), finding.stack);
        Self {
            line: key.line.or(finding.keeper.as_ref().map(|keeper| FixedState::with_seed(0).hash_one(keeper.name()))),
            is_on_device: finding.device().is_some(),
            ..key
        }
    }
}

#[derive(Clone)]
pub struct Merged {
    /// That of the first share, with its recording's times and processes.
    pub finding: Finding,
    /// One for each recording that has it, the largest first.
    pub shares: Vec<Share>,
    /// Sums over the shares, and times on the report's clock.
    pub bytes: u64,
    pub bytes_per_second: Option<f64>,
    pub during_ns: Range<u64>,
}

/// The finding of one recording, with that one's times.
#[derive(Clone)]
pub struct Share {
    pub node: usize,
    /// Each with its pid, and the rank that it works for.
    pub processes: Vec<(ProcessId, u32, Option<Rank>)>,
    pub bytes: u64,
    pub bytes_per_second: Option<f64>,
    pub during_ns: Range<u64>,
}

impl Merged {
    /// `ranks` has the one that each process works for.
    pub(super) fn single(snapshot: &Snapshot, finding: Finding, ranks: &[Option<Rank>]) -> Self {
        let processes = finding.processes.iter().map(|&id| (id, snapshot.processes[id].info.pid, ranks[id.index()]));
        let (bytes, bytes_per_second, during_ns) = (finding.bytes, finding.bytes_per_second, finding.during_ns.clone());
        let share =
            Share { node: 0, processes: processes.collect(), bytes, bytes_per_second, during_ns: during_ns.clone() };
        Self { finding, shares: vec![share], bytes, bytes_per_second, during_ns }
    }

    fn sum(finding: Finding, mut shares: Vec<Share>, offset_ns: impl Fn(usize) -> u64) -> Self {
        shares.sort_by_key(|share| Reverse(share.bytes));
        let start = shares.iter().map(|it| it.during_ns.start.saturating_add(offset_ns(it.node))).min();
        let end = shares.iter().map(|it| it.during_ns.end.saturating_add(offset_ns(it.node))).max();
        Self {
            finding,
            bytes: shares.iter().map(|share| share.bytes).fold(0, u64::saturating_add),
            bytes_per_second: shares.iter().filter_map(|share| share.bytes_per_second).reduce(|a, b| a + b),
            during_ns: start.unwrap_or(0)..end.unwrap_or(0),
            shares,
        }
    }
}

#[derive(Default)]
pub struct Findings {
    /// The largest so far, and all the shares.
    kept: IndexMap<(FindingKey, bool), (Finding, Vec<Share>)>,
    left_out: usize,
}

impl Findings {
    pub fn add(&mut self, node: usize, stacks: &Stacks, findings: Vec<Merged>, store: &mut Store) {
        for (index, Merged { mut finding, shares, .. }) in findings.into_iter().enumerate() {
            let key = (FindingKey::of(stacks, &finding), finding.is_problem());
            let largest = self.kept.get(&key).map(|(largest, _)| largest.bytes);
            if largest.is_none() && index > 0 && self.kept.len() >= MAX_KEPT {
                self.left_out += 1;
                continue;
            }
            if largest < Some(finding.bytes) {
                finding.map_stacks(|stack| store.copy(stacks, stack));
                let earlier = self.kept.get_mut(&key).map(|(_, shares)| std::mem::take(shares));
                self.kept.insert(key, (finding, earlier.unwrap_or_default()));
            }
            self.kept[&key].1.extend(shares.into_iter().map(|share| Share { node, ..share }));
        }
    }

    /// Also tells how many were left out.
    pub fn finish(self, offset_ns: impl Fn(usize) -> u64) -> (Vec<Merged>, usize) {
        let merged = self.kept.into_values().map(|(finding, shares)| Merged::sum(finding, shares, &offset_ns));
        let mut merged: Vec<_> = merged.collect();
        merged.sort_by_key(|it| (it.finding.severity, Reverse(it.bytes)));
        let left_out = self.left_out + merged.len().saturating_sub(MAX_TOLD);
        merged.truncate(MAX_TOLD);
        (merged, left_out)
    }
}
