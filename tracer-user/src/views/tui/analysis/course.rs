//! Some processes' memory over time, at evenly spaced moments.

use alloctop_core::model::members::{Members, evenly};
use alloctop_core::model::survey::Category;
use alloctop_core::model::totals::Total;
use alloctop_core::model::{Process, ProcessFigures, ProcessId, Snapshot};

use crate::views::columns::Column;

/// More than the widest chart has columns.
pub const POINTS: usize = 320;
pub const LINES: [Column; 5] = [Column::Rss, Column::InUse, Column::Mapped, Column::HeapMoved, Column::Live];

#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// PSS, and its parts as last surveyed: one for each of [`KINDS`].
    pub size: f64,
    pub parts: [f64; Category::COUNT],
    /// For each of [`LINES`].
    pub lines: [Option<f64>; LINES.len()],
    pub running: usize,
    /// The gravest since the moment before.
    pub event: Option<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Fork,
    Exit,
    OomKill,
}

#[derive(Default)]
pub struct Course {
    pub moments: Vec<u64>,
    pub samples: Vec<Sample>,
    /// Now or, if none of the processes runs now, when it was largest.
    pub total: Total,
    pub is_past: bool,
    /// The PSS of `total`, carried on from the surveys.
    pub size: Option<u64>,
    /// Each of [`LINES`] at the time of `total`, and whether that is exact.
    pub levels: [Option<(i128, bool)>; LINES.len()],
}

impl Course {
    /// `now` is `whole`, or an earlier state of it. No `ids` means all processes.
    pub fn new(ids: Option<&[ProcessId]>, now: &Snapshot, whole: &Snapshot, from_ns: Option<u64>) -> Self {
        let [now, members] =
            [now, whole].map(|it| ids.map_or_else(|| Members::all(it), |ids| Members::with_ids(it, ids)));
        let (present, all) = (now.processes(), members.processes());
        let born_ns = all.iter().map(|process| process.info.started_ns).min().filter(|_| ids.is_some());
        let end_ns = all.iter().map(|process| process.info.exit.map_or(whole.time_ns, |exit| exit.time_ns)).max();
        let moments = evenly(born_ns.max(from_ns).unwrap_or(0), end_ns.unwrap_or(0), POINTS);
        let sample = |(size, total): (Option<u64>, Total)| Sample::new(size, &total);
        let mut samples: Vec<_> =
            members.sizes(&moments).into_iter().zip(members.totals(&moments)).map(sample).collect();
        for process in all {
            readings(process, &moments).for_each(|(index, figures)| samples[index].add(figures));
        }
        // A child's birth and death are events in its parent's life too.
        let concerns =
            |id, parent: Option<ProcessId>| parent.into_iter().chain([id]).any(|id| members.get(id).is_some());
        for (_, Process { info, .. }) in whole.processes.iter().filter(|(id, it)| concerns(*id, it.info.parent)) {
            let fork = info.parent.filter(|_| info.started_ns > 0).map(|_| (info.started_ns, Event::Fork));
            let exit = info.exit.map(|exit| (exit.time_ns, if exit.oom_killed { Event::OomKill } else { Event::Exit }));
            for (time_ns, event) in fork.into_iter().chain(exit).filter(|(time_ns, _)| *time_ns >= moments[0]) {
                if let Some(sample) = samples.get_mut(moments.partition_point(|&moment| moment < time_ns)) {
                    sample.event = sample.event.max(Some(event));
                }
            }
        }

        let is_past = !present.is_empty() && present.iter().all(|process| process.info.exit.is_some());
        let sums = moments.iter().zip(&samples).map(|(&time_ns, it)| (it.size as u64, time_ns));
        let time_ns = sums.max().filter(|_| is_past).map_or(now.snapshot.time_ns, |(_, time_ns)| time_ns);
        let then = [time_ns];
        let levels = LINES.map(|column| {
            let figures = present.iter().flat_map(|process| readings(process, &then)).map(|(_, figures)| figures);
            let values = figures.filter_map(|figures| Some((column.measure(figures)?, column.is_exact(figures))));
            values.reduce(|sum, next| (sum.0 + next.0, sum.1 && next.1))
        });
        let (total, size) = (now.totals(&then)[0], now.sizes(&then)[0]);
        Self { moments, samples, total, is_past, size, levels }
    }
}

/// The figures of a process at each moment at which it ran, by that moment's index.
fn readings<'a>(process: &'a Process, moments: &[u64]) -> impl Iterator<Item = (usize, &'a ProcessFigures)> {
    process.runs_during(moments).filter_map(|index| Some((index, &process.history.at(moments[index])?.figures)))
}

impl Sample {
    fn new(size: Option<u64>, total: &Total) -> Self {
        let parts = total.breakdown.unwrap_or_default().parts.map(|part| part.map_or(0.0, |part| part.pss as f64));
        Self { size: size.unwrap_or(0) as f64, parts, running: total.processes, ..Self::default() }
    }

    fn add(&mut self, figures: &ProcessFigures) {
        for (sum, column) in self.lines.iter_mut().zip(LINES) {
            *sum = column.measure(figures).map(|value| sum.unwrap_or(0.0) + value as f64).or(*sum);
        }
    }
}
