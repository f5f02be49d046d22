//! The timelines: the figures of a process or of the whole tree over time, and the marks on them.

use alloctop_core::analysis::{Column, Event, Members, Total, timeline};
use alloctop_core::model::{Category, Process, Snapshot};
use alloctop_core::wording::processes;
use serde::Serialize;

use super::listing::Listing;

const MAX_TREE_POINTS: u64 = 1000;
const MAX_MARKS: usize = 2000;

/// The sum of some processes at one moment. A figure is `None` if it was measured for none of them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    time: u64,
    processes: usize,
    surveyed: usize,
    /// When the oldest of the surveys behind `kinds` was made.
    surveyed_at: Option<u64>,
    /// PSS, in the order of [`Category::ALL`].
    kinds: [Option<u64>; Category::COUNT],
    /// Their sum, changed since the surveys by as much as RSS.
    carried: Option<u64>,
    swap: Option<u64>,
    rss: Option<i128>,
    live: Option<i128>,
    allocations: Option<i128>,
    /// How far the program break stands above where it was first seen.
    heap_top: Option<i128>,
    pss_exact: bool,
    calls_exact: bool,
    heap_top_exact: bool,
}

impl From<Total> for Point {
    fn from(total: Total) -> Self {
        let value = |column| total.level(column).map(|level| level.value);
        let is_exact = |column| total.level(column).is_some_and(|level| level.exact);
        Self {
            time: total.time_ns,
            processes: total.processes,
            surveyed: total.surveyed,
            surveyed_at: total.breakdown.map(|_| total.time_ns - total.age_ns),
            kinds: total.breakdown.unwrap_or_default().parts.map(|part| Some(part?.pss)),
            carried: total.carried_pss.filter(|_| total.is_whole()),
            swap: total.breakdown.map(|breakdown| breakdown.swap),
            rss: value(Column::Rss),
            live: value(Column::Live),
            allocations: value(Column::Allocations),
            heap_top: value(Column::HeapMoved),
            pss_exact: total.is_exact(),
            calls_exact: is_exact(Column::Live),
            heap_top_exact: is_exact(Column::HeapMoved),
        }
    }
}

pub fn of_tree(snapshot: &Snapshot) -> Vec<Point> {
    let times = timeline::reading_times(snapshot, MAX_TREE_POINTS);
    timeline::totals(&Members::all(snapshot), &times).into_iter().map(Point::from).collect()
}

#[derive(Default, Serialize)]
pub struct Marks {
    /// In the order of time.
    shown: Vec<Mark>,
    omitted: usize,
}

#[derive(Serialize)]
struct Mark {
    time: u64,
    kind: &'static str,
    text: String,
    /// Rows of the page's list.
    process: Option<usize>,
    parent: Option<usize>,
}

/// Past the limit, OOM kills and the marks of listed processes are the last to go.
pub fn marks(snapshot: &Snapshot, listing: &Listing) -> Marks {
    let mut shown = Vec::new();
    for (id, Process { info, .. }) in snapshot.processes.iter() {
        let (process, parent) = (listing.row(id), info.parent.and_then(|parent| listing.row(parent)));
        shown.extend(timeline::events(info).map(|(time, event)| {
            let text = match info.exit.filter(|_| event != Event::Fork) {
                Some(exit) => format!("pid {} ended: {}", info.pid, processes::exit(&exit)),
                None => format!("pid {} started, from {}", info.pid, info.ppid),
            };
            Mark { time, kind: ["fork", "exit", "oom"][event as usize], text, process, parent }
        }));
    }
    shown.sort_by_key(|mark| (mark.kind != "oom", mark.process.is_none()));
    let omitted = shown.len().saturating_sub(MAX_MARKS);
    shown.truncate(MAX_MARKS);
    shown.sort_by_key(|mark| mark.time);
    Marks { shown, omitted }
}
