//! What holds the memory of a job: one answer for each set of processes that are alike.

use std::cmp::Reverse;

use crate::analysis::families::likeness;
use crate::analysis::holders::{Holdings, Reads};
use crate::model::{GraphSummary, Process, ProcessId, ProcessInfo, Snapshot};

const MAX_ANSWERS: usize = 32;
/// Processes are alike while their sizes differ by no more than this share.
const ALIKE_SHARE: f64 = 0.2;

#[derive(Clone)]
pub struct Answer {
    /// Each with its node and its pid. The figures are those of the first, which is the largest.
    pub processes: Vec<(usize, ProcessId, u32)>,
    pub info: ProcessInfo,
    pub holdings: Holdings,
    /// It ran to the end of the trace, or the OOM killer ended it.
    pub is_current: bool,
}

impl Answer {
    fn is_like(&self, info: &ProcessInfo, graph: &GraphSummary) -> bool {
        let own = &self.holdings.graph;
        let is_near =
            |one: u64, other: u64| one.abs_diff(other) as f64 <= own.bytes.max(graph.bytes) as f64 * ALIKE_SHARE;
        let largest = |it: &GraphSummary| it.holders.iter().max_by_key(|it| it.counted_bytes).map(|it| it.path.clone());
        (self.info.parent.is_some(), likeness(&self.info.command)) == (info.parent.is_some(), likeness(&info.command))
            && is_near(own.bytes, graph.bytes)
            && is_near(own.private_bytes, graph.private_bytes)
            && largest(own) == largest(graph)
    }

    /// Whether much of it is still shared with a parent or with workers.
    pub fn shares_pages(&self) -> bool {
        let graph = &self.holdings.graph;
        graph.private_bytes < graph.bytes - graph.bytes / 20
    }
}

/// Parents come before workers, and among each the largest first.
pub fn of(snapshot: &Snapshot) -> Vec<Answer> {
    among(snapshot, snapshot.processes.iter().map(|(id, _)| id))
}

pub fn among(snapshot: &Snapshot, processes: impl Iterator<Item = ProcessId>) -> Vec<Answer> {
    let processes = processes.filter_map(|id| Some((id, snapshot.processes.get(id)?)));
    let mut reads: Vec<_> = processes.filter_map(|(id, it)| Some((id, it, Reads::of(it)?))).collect();
    let is_current = |process: &Process| process.is_running() || process.was_oom_killed();
    reads.sort_by_key(|(_, process, reads)| {
        (process.info.parent.is_some(), !is_current(process), Reverse(reads.last().bytes))
    });
    let mut answers: Vec<Answer> = Vec::new();
    for (id, process, reads) in reads {
        let (info, member) = (&process.info, (0, id, process.info.pid));
        match answers.iter().position(|answer| answer.is_like(info, reads.last())) {
            Some(index) => answers[index].processes.push(member),
            None if answers.len() < MAX_ANSWERS => {
                let (holdings, is_current) = (reads.holdings(), is_current(process));
                answers.push(Answer { processes: vec![member], info: info.clone(), holdings, is_current });
            }
            None => {}
        }
    }
    answers
}

/// Adds those of one more node.
pub(super) fn merge(all: &mut Vec<Answer>, node: usize, answers: Vec<Answer>) {
    for mut answer in answers {
        answer.processes.iter_mut().for_each(|process| process.0 = node);
        match all.iter_mut().find(|known| known.is_like(&answer.info, &answer.holdings.graph)) {
            Some(known) => {
                if answer.holdings.graph.bytes > known.holdings.graph.bytes {
                    std::mem::swap(known, &mut answer);
                }
                known.processes.extend(answer.processes);
            }
            None => all.push(answer),
        }
    }
    all.sort_by_key(|it| (it.info.parent.is_some(), !it.is_current, Reverse(it.holdings.graph.bytes)));
    all.truncate(MAX_ANSWERS);
}
