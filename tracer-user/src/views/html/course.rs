//! The timelines: the figures of a process or of the whole tree over time, and the marks on them.

use alloctop_core::model::members::Members;
use alloctop_core::model::survey::Breakdown;
use alloctop_core::model::{Process, ProcessFigures, Snapshot};
use serde::Serialize;

use super::processes::Roster;
use crate::views::labels;

const MOST_TREE_POINTS: u64 = 1000;
const MOST_MARKS: usize = 2000;

/// The sum of some processes at one moment. A figure is `None` if it was measured for none of them.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    time: u64,
    processes: usize,
    surveyed: usize,
    /// When the oldest of the surveys behind `kinds` was made.
    surveyed_at: Option<u64>,
    /// PSS, in the order of [`memory::KINDS`].
    kinds: [Option<u64>; 6],
    swap: Option<u64>,
    rss: Option<u64>,
    live: Option<u64>,
    allocations: Option<u64>,
    /// How far the program break stands above where it was first seen.
    heap_top: Option<i128>,
    pss_exact: bool,
    calls_exact: bool,
    heap_top_exact: bool,
}

impl Point {
    /// Each member comes with its share of the sum's breakdown.
    fn new<'a>(time: u64, members: impl IntoIterator<Item = (&'a ProcessFigures, Option<Breakdown>)>) -> Self {
        let add = |sum: &mut Option<u64>, part: Option<u64>| {
            *sum = sum.iter().copied().chain(part).reduce(u64::saturating_add);
        };
        let mut point = Self { time, pss_exact: true, calls_exact: true, heap_top_exact: true, ..Self::default() };
        for (figures, share) in members {
            point.processes += 1;
            add(&mut point.rss, figures.memory.rss);
            add(&mut point.live, figures.calls.map(|calls| calls.live_bytes));
            add(&mut point.allocations, figures.counted_calls().map(|calls| calls.allocations));
            if let Some(top) = figures.heap_top {
                *point.heap_top.get_or_insert(0) += i128::from(top.last) - i128::from(top.first);
            }
            if let Some(breakdown) = &share {
                point.surveyed += 1;
                point.surveyed_at = point.surveyed_at.into_iter().chain(figures.surveyed_ns).min();
                for (sum, part) in point.kinds.iter_mut().zip(breakdown.parts) {
                    add(sum, part.map(|part| part.pss));
                }
                add(&mut point.swap, Some(breakdown.swap));
                point.pss_exact &= !breakdown.pss_sampled;
            }
            point.calls_exact &= figures.exact && figures.calls.is_some();
            point.heap_top_exact &= figures.lost_events == 0;
        }
        // Processes are surveyed at different moments.
        point.pss_exact &= point.processes == 1;
        point
    }
}

pub fn of_process(process: &Process) -> Vec<Point> {
    process
        .history
        .points()
        .map(|point| Point::new(point.time_ns, [(&point.figures, point.figures.breakdown)]))
        .collect()
}

pub fn of_tree(snapshot: &Snapshot) -> Vec<Point> {
    let times = reading_times(snapshot);
    let (members, mut readings) = (Members::all(snapshot), vec![Vec::new(); times.len()]);
    for &process in members.processes() {
        for index in process.runs_during(&times) {
            readings[index].extend(process.history.at(times[index]).map(|point| (process, &point.figures)));
        }
    }
    let point = |(time, readings): (u64, Vec<(&Process, &ProcessFigures)>)| {
        let share = |process, figures: &ProcessFigures| Some(members.share(process, figures.breakdown?, time));
        Point::new(time, readings.into_iter().map(|(process, figures)| (figures, share(process, figures))))
    };
    times.into_iter().zip(readings).map(point).collect()
}

/// Times at which figures were read, thinned evenly, and the end of the trace.
fn reading_times(snapshot: &Snapshot) -> Vec<u64> {
    let points = snapshot.processes.rows().iter().flat_map(|process| process.history.points());
    let mut times: Vec<u64> = points.map(|point| point.time_ns).filter(|&time| time < snapshot.time_ns).collect();
    times.sort_unstable();
    let step_ns = snapshot.time_ns.div_ceil(MOST_TREE_POINTS - 1).max(1);
    times.dedup_by_key(|time| *time / step_ns);
    times.push(snapshot.time_ns);
    times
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
    kind: MarkKind,
    text: String,
    /// Rows of the page's list.
    process: Option<usize>,
    parent: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum MarkKind {
    Fork,
    Exit,
    Oom,
}

/// Past the limit, OOM kills and the marks of listed processes are the last to go.
pub fn marks(snapshot: &Snapshot, roster: &Roster) -> Marks {
    let mut shown = Vec::new();
    for (id, Process { info, .. }) in snapshot.processes.iter() {
        let (process, parent) = (roster.row(id), info.parent.and_then(|parent| roster.row(parent)));
        let mut mark = |time, kind, text| shown.push(Mark { time, kind, text, process, parent });
        if info.started_ns > 0 {
            mark(info.started_ns, MarkKind::Fork, format!("pid {} started, from {}", info.pid, info.ppid));
        }
        if let Some(exit) = &info.exit {
            let kind = if exit.oom_killed { MarkKind::Oom } else { MarkKind::Exit };
            mark(exit.time_ns, kind, format!("pid {} ended: {}", info.pid, labels::exit(exit)));
        }
    }
    shown.sort_by_key(|mark| (mark.kind != MarkKind::Oom, mark.process.is_none()));
    let omitted = shown.len().saturating_sub(MOST_MARKS);
    shown.truncate(MOST_MARKS);
    shown.sort_by_key(|mark| mark.time);
    Marks { shown, omitted }
}
