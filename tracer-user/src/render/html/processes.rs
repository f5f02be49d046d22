//! The page's table of processes.

use alloctop_core::analysis::{growth, teardown, timeline};
use alloctop_core::model::Snapshot;
use alloctop_core::wording::processes;
use serde::Serialize;
use serde_json::{Value, json};

use super::heap;
use super::listing::Listing;
use super::stacks::{Stacks, text};
use super::timeline::Point;

#[derive(Serialize)]
pub struct Process {
    #[serde(flatten)]
    figures: Value,
    timeline: Vec<Point>,
    maps: Vec<Value>,
}

pub fn list(snapshot: &Snapshot, listing: &Listing, stacks: &mut Stacks) -> Vec<Process> {
    let listed = listing.branches.iter().map(|branch| {
        let process = &snapshot.processes[branch.process];
        let (info, inspections) = (&process.info, process.inspections.all());
        let keeps_every_map = listing.with_every_map.contains(&branch.process);
        let first_map = if keeps_every_map { 0 } else { inspections.len().saturating_sub(1) };
        Process {
            figures: json!({
                "pid": info.pid,
                "rank": snapshot.rank(info).map(|rank| rank.to_string()),
                "command": text(&processes::command(info)),
                "allocators": processes::allocators(process),
                "heaps": Value::from_iter(processes::heaps(process)),
                "depth": branch.depth,
                "started": info.started_ns,
                "ended": info.exit.map(|exit| exit.time_ns),
                "lastAtWork": info.exit.and_then(|_| teardown::life_before(process)).map(|life_ns| life_ns.end),
                "exit": info.exit.as_ref().map(processes::exit),
                "oomKilled": process.was_oom_killed(),
                "coverage": process.counters.coverage(),
                "peak": process.counters.calls.map(|calls| calls.peak_live_bytes),
                "growth": growth::of_process(snapshot, process),
            }),
            timeline: timeline::readings(snapshot, process).map(Point::from).collect(),
            maps: inspections[first_map..].iter().map(|it| heap::map(snapshot, it, stacks)).collect(),
        }
    });
    listed.collect()
}
