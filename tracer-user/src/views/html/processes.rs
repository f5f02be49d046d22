//! The processes that the page lists by themselves.

use std::cmp::Reverse;

use alloctop_core::diagnosis::Diagnosis;
use alloctop_core::model::query::{self, Branch};
use alloctop_core::model::{Id, ProcessId, Snapshot};
use serde::Serialize;

use super::stacks::Stacks;
use super::{course, heap, text};
use crate::views::labels;

/// The others still count in the tree's timeline and in the sites.
const MOST_PROCESSES: usize = 200;
/// The others keep only their last heap map.
const MOST_WITH_EVERY_MAP: usize = 32;

pub struct Roster {
    /// In the order of the family tree.
    pub branches: Vec<Branch>,
    /// These two are indexed by process id.
    rows: Vec<Option<usize>>,
    standings: Vec<usize>,
}

impl Roster {
    /// Those that were OOM-killed or lead a finding come first, and then the largest.
    pub fn new(snapshot: &Snapshot, diagnosis: &Diagnosis) -> Self {
        let blamed: Vec<_> = diagnosis.findings.iter().filter_map(|finding| finding.processes.first()).collect();
        let mut ranked: Vec<_> = snapshot.processes.iter().collect();
        ranked.sort_by_cached_key(|(id, process)| {
            let killed = process.info.exit.is_some_and(|exit| exit.oom_killed);
            let rss = process.history.points().filter_map(|point| point.figures.memory.rss).max();
            Reverse((killed || blamed.contains(&id), rss.max(process.figures.calls.map(|calls| calls.peak_live_bytes))))
        });
        let mut standings = vec![0; ranked.len()];
        ranked.iter().enumerate().for_each(|(standing, (id, _))| standings[id.index()] = standing);
        let branches = query::tree(snapshot, |id| standings[id.index()] < MOST_PROCESSES);
        let mut rows = vec![None; standings.len()];
        branches.iter().enumerate().for_each(|(row, branch)| rows[branch.process.index()] = Some(row));
        Self { branches, rows, standings }
    }

    /// Its place in the page's list, if it has one.
    pub fn row(&self, process: ProcessId) -> Option<usize> {
        self.rows[process.index()]
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    pid: u32,
    rank: Option<String>,
    command: String,
    allocators: Vec<&'static str>,
    depth: usize,
    started: u64,
    ended: Option<u64>,
    exit: Option<String>,
    oom_killed: bool,
    coverage: f64,
    peak: Option<u64>,
    growth: Option<f64>,
    course: Vec<course::Point>,
    maps: Vec<heap::Map>,
}

pub fn list(snapshot: &Snapshot, roster: &Roster, stacks: &mut Stacks) -> Vec<Process> {
    let listed = roster.branches.iter().map(|branch| {
        let process = &snapshot.processes[branch.process];
        let (info, inspections) = (&process.info, process.inspections.all());
        let keeps_every_map = roster.standings[branch.process.index()] < MOST_WITH_EVERY_MAP;
        let first_map = if keeps_every_map { 0 } else { inspections.len().saturating_sub(1) };
        Process {
            pid: info.pid,
            rank: snapshot.rank(info).map(|rank| rank.to_string()),
            command: text(&labels::command(info)),
            allocators: info.allocators.iter().map(|allocator| allocator.name()).collect(),
            depth: branch.depth,
            started: info.started_ns,
            ended: info.exit.map(|exit| exit.time_ns),
            exit: info.exit.as_ref().map(labels::exit),
            oom_killed: info.exit.is_some_and(|exit| exit.oom_killed),
            coverage: process.figures.coverage(),
            peak: process.figures.calls.map(|calls| calls.peak_live_bytes),
            growth: process.growth(snapshot).map(|growth| growth.bytes_per_second),
            course: course::of_process(process),
            maps: inspections[first_map..].iter().map(|it| heap::Map::new(snapshot, it, stacks)).collect(),
        }
    });
    listed.collect()
}
