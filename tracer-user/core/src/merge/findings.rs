//! The same finding in many recordings, as one.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;

use indexmap::IndexMap;

use super::stacks::Store;
use super::{Node, leading, who};
use crate::diagnosis::{Cause, Diagnosis, Finding, Related, Severity, place_name};
use crate::format::{bytes, per_minute};
use crate::model::rank::Rank;
use crate::model::{Folding, Id, ProcessId, Snapshot, StackId, Stacks};

/// Past this many distinct ones, only the first of each further recording is kept.
const MOST_KEPT: usize = 4096;
const MOST_TOLD: usize = 100;

/// What makes two findings the same: their cause, and the line that they blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub cause: Cause,
    pub line: Option<u64>,
}

impl Key {
    pub fn new(stacks: &Stacks, cause: Cause, stack: Option<StackId>) -> Self {
        let hasher = foldhash::quality::FixedState::with_seed(0);
        Self { cause, line: stack.map(|it| hasher.hash_one(stacks.show(it, Folding::Plumbing).lead().likeness())) }
    }
}

pub struct Merged {
    /// Its figures are sums, its times are the job's, and its evidence is that of the first part. It has no processes.
    pub finding: Finding,
    /// The largest first.
    pub parts: Vec<Part>,
    /// The ranks and hosts that have it, in words.
    pub who: String,
}

/// The finding of one recording, with that one's times.
pub struct Part {
    pub node: usize,
    /// Each with its pid, and the rank that it works for.
    pub processes: Vec<(ProcessId, u32, Option<Rank>)>,
    pub bytes: u64,
    pub bytes_per_second: Option<f64>,
    pub during_ns: Range<u64>,
}

#[derive(Default)]
pub struct Findings {
    /// The largest so far, and all the parts.
    kept: IndexMap<(Key, bool), (Finding, Vec<Part>)>,
    store: Store,
    left_out: usize,
}

impl Findings {
    pub fn add(&mut self, node: usize, snapshot: &Snapshot, diagnosis: &Diagnosis, ranks: &[Option<Rank>]) {
        for (index, finding) in diagnosis.findings.iter().enumerate() {
            let key = (Key::new(&snapshot.stacks, finding.cause, finding.stack), finding.severity == Severity::Problem);
            let largest = self.kept.get(&key).map(|(largest, _)| largest.bytes);
            if largest.is_none() && index > 0 && self.kept.len() >= MOST_KEPT {
                self.left_out += 1;
                continue;
            }
            if largest < Some(finding.bytes) {
                let copy = self.copy(&snapshot.stacks, finding);
                let parts = self.kept.get_mut(&key).map(|(_, parts)| std::mem::take(parts));
                self.kept.insert(key, (copy, parts.unwrap_or_default()));
            }
            let processes =
                finding.processes.iter().map(|&id| (id, snapshot.processes[id].info.pid, ranks[id.index()]));
            let Finding { bytes, bytes_per_second, .. } = *finding;
            let during_ns = finding.during_ns.clone();
            self.kept[&key].1.push(Part { node, processes: processes.collect(), bytes, bytes_per_second, during_ns });
        }
    }

    fn copy(&mut self, from: &Stacks, finding: &Finding) -> Finding {
        let stack = finding.stack.map(|stack| self.store.copy(from, stack));
        let related = finding.related.iter().map(|it| Related { stack: self.store.copy(from, it.stack), ..it.clone() });
        Finding { stack, related: related.collect(), processes: Vec::new(), ..finding.clone() }
    }

    /// Also gives their stacks, and how many findings were left out.
    pub fn finish(self, nodes: &[Node], started_unix_ns: u64) -> (Vec<Merged>, Stacks, usize) {
        let stacks = self.store.stacks;
        let merge = |(largest, parts)| Merged::new(largest, parts, &stacks, nodes, started_unix_ns);
        let mut merged: Vec<_> = self.kept.into_values().map(merge).collect();
        merged.sort_by_key(|it| (it.finding.severity, Reverse(it.finding.bytes)));
        let left_out = self.left_out + merged.len().saturating_sub(MOST_TOLD);
        merged.truncate(MOST_TOLD);
        (merged, stacks, left_out)
    }
}

impl Merged {
    fn new(mut finding: Finding, mut parts: Vec<Part>, stacks: &Stacks, nodes: &[Node], started_unix_ns: u64) -> Self {
        parts.sort_by_key(|part| Reverse(part.bytes));
        let who_has = |parts: &[Part]| {
            who(parts.iter().flat_map(|part| part.processes.iter().map(|&(_, _, rank)| (part.node, rank))), nodes)
        };
        let (all, first) = (who_has(&parts), who_has(&parts[..1]));
        let on_clock = |part: &Part, time_ns: u64| {
            time_ns.saturating_add(nodes[part.node].trace.started_unix_ns - started_unix_ns)
        };
        let start = parts.iter().map(|part| on_clock(part, part.during_ns.start)).min();
        let end = parts.iter().map(|part| on_clock(part, part.during_ns.end)).max();
        finding.during_ns = start.unwrap_or(0)..end.unwrap_or(0);
        finding.bytes = parts.iter().map(|part| part.bytes).fold(0, u64::saturating_add);
        finding.bytes_per_second = parts.iter().filter_map(|part| part.bytes_per_second).reduce(|a, b| a + b);
        if parts.len() == 1 {
            finding.summary = format!("{}: {}", leading(first), finding.summary);
        } else if let (Cause::Leak | Cause::Unexplained, None, Some(rate)) =
            (finding.cause, finding.stack, finding.bytes_per_second)
        {
            // With no line to name, the largest one's own words say which part of memory grows.
            finding.summary = format!(
                "Memory grows by {} in {all}. The largest share is of {first}: {}",
                per_minute(rate),
                finding.summary
            );
        } else {
            let rate = finding.bytes_per_second.map(|rate| format!(", growing by {}", per_minute(rate)));
            let size =
                (finding.bytes > 0).then(|| format!(": ~{} in all{}", bytes(finding.bytes), rate.unwrap_or_default()));
            let at = finding.stack.map(|stack| format!(" at {}", place_name(stacks, stack))).unwrap_or_default();
            let summary = format!("{}{at} in {all}{}.", finding.cause.title(), size.unwrap_or_default());
            let largest = std::mem::replace(&mut finding.summary, summary);
            finding.evidence.insert(0, format!("What follows is of {first}, which has most. {largest}"));
        }
        Self { finding, parts, who: all }
    }
}
