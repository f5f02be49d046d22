//! Which processes the page lists by themselves. The others still count in the tree's timeline and in the sites.

use alloctop_core::analysis::{Branch, tree};
use alloctop_core::model::ProcessId;
use alloctop_core::report::Report;
use foldhash::HashMap;

const MAX_PROCESSES: usize = 200;
/// The others keep only their last heap map.
const MAX_WITH_EVERY_MAP: usize = 32;

pub struct Listing {
    pub branches: Vec<Branch>,
    pub with_every_map: Vec<ProcessId>,
    rows: HashMap<ProcessId, usize>,
}

impl Listing {
    pub fn new(report: &Report) -> Self {
        let mut first = report.processes();
        first.truncate(MAX_PROCESSES);
        let branches = report.snapshot.map(|snapshot| tree::listed(snapshot, &first)).unwrap_or_default();
        first.truncate(MAX_WITH_EVERY_MAP);
        let rows = branches.iter().enumerate().map(|(row, branch)| (branch.process, row)).collect();
        Self { branches, with_every_map: first, rows }
    }

    pub fn row(&self, process: ProcessId) -> Option<usize> {
        self.rows.get(&process).copied()
    }
}
