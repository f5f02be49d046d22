//! Where a recording's processes stand among those of all that the report has.

use alloctop_core::model::{Id, ProcessId, Rank};
use alloctop_core::report::{Node, Summary};
use itertools::Itertools;

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub recording: usize,
    pub host: &'a str,
    pub first_id: usize,
}

impl<'a> Source<'a> {
    pub fn of_each(summary: &'a Summary) -> Vec<Self> {
        let mut next_id = 0;
        let source = |(recording, node): (usize, &'a Node)| {
            next_id += node.processes;
            Self { recording, host: &node.trace.host, first_id: next_id - node.processes }
        };
        summary.nodes.iter().enumerate().map(source).collect()
    }

    pub fn id(self, process: ProcessId) -> usize {
        self.first_id + process.index()
    }
}

/// In order; `None` if none is known.
pub fn rank_numbers(ranks: impl IntoIterator<Item = Rank>) -> Option<Vec<u32>> {
    let numbers: Vec<_> = ranks.into_iter().filter_map(Rank::global).sorted().dedup().collect();
    (!numbers.is_empty()).then_some(numbers)
}
