//! Some processes' memory over time, at evenly spaced moments.

use crate::snapshot::totals::Total;
use crate::snapshot::{Process, ProcessFigures, ProcessId, Snapshot};
use crate::views::columns::{Column, carried_pss};
use crate::views::memory::KINDS;

/// More than the widest chart has columns.
pub const POINTS: usize = 320;
pub const LINES: [Column; 5] = [Column::Rss, Column::InUse, Column::Mapped, Column::HeapMoved, Column::Live];

#[derive(Default)]
pub struct Moments(pub Vec<u64>);

impl Moments {
    /// `count` is at least two.
    pub fn new(start_ns: u64, end_ns: u64, count: usize) -> Self {
        let length_ns = u128::from(end_ns.saturating_sub(start_ns));
        Self((0..count as u128).map(|index| start_ns + (length_ns * index / (count as u128 - 1)) as u64).collect())
    }

    /// The figures of a process at each moment at which it ran, by that moment's index.
    fn of<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = (usize, Option<&'a ProcessFigures>)> {
        let first = self.0.partition_point(|&time_ns| time_ns < process.info.started_ns);
        let runs = move |&index: &usize| process.info.exit.is_none_or(|exit| self.0[index] < exit.time_ns);
        let figures = |index: usize| process.history.at(self.0[index]).map(|point| &point.figures);
        (first..self.0.len()).take_while(runs).map(move |index| (index, figures(index)))
    }
}

/// The processes that a sum is over.
#[derive(Clone, Copy)]
pub struct Members<'a> {
    pub snapshot: &'a Snapshot,
    /// In order; `None` for all.
    pub ids: Option<&'a [ProcessId]>,
}

impl<'a> Members<'a> {
    pub fn all(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, ids: None }
    }

    fn has(self, id: ProcessId) -> bool {
        self.ids.is_none_or(|ids| ids.binary_search(&id).is_ok())
    }

    fn processes(self) -> Vec<&'a Process> {
        match self.ids {
            Some(ids) => ids.iter().filter_map(|&id| self.snapshot.processes.get(id)).collect(),
            None => self.snapshot.processes.rows().iter().collect(),
        }
    }

    /// What a process adds to their PSS. Before its first survey, that is carried back.
    fn share(self, process: &Process, figures: &ProcessFigures, time_ns: u64) -> Option<u64> {
        let first = || process.history.first_survey()?.figures.breakdown.as_ref();
        let surveyed = figures.breakdown.as_ref().or_else(first)?;
        // Until a parent is surveyed again, its figure holds all of the pages that it now shares with its child.
        let parent = process.info.parent.filter(|&id| self.has(id)).map(|id| &self.snapshot.processes[id]);
        let parent = parent.filter(|parent| parent.info.exit.is_none_or(|exit| time_ns < exit.time_ns));
        let parents_survey_ns = parent.and_then(|parent| parent.history.at(time_ns)?.figures.surveyed_ns);
        let is_counted = parents_survey_ns.is_some_and(|surveyed_ns| surveyed_ns < process.info.started_ns);
        let shared = surveyed.explained().pss.saturating_sub(surveyed.explained().uss);
        Some(carried_pss(surveyed, figures)?.saturating_sub(if is_counted { shared } else { 0 }))
    }

    /// Their PSS at each moment.
    pub fn sizes(self, moments: &Moments) -> Vec<Option<u64>> {
        let mut sums: Vec<Option<u64>> = vec![None; moments.0.len()];
        for process in self.processes() {
            for (index, figures) in moments.of(process) {
                let share = figures.and_then(|figures| self.share(process, figures, moments.0[index]));
                sums[index] = share.map(|share| share.saturating_add(sums[index].unwrap_or(0))).or(sums[index]);
            }
        }
        sums
    }
}

#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// PSS, and its parts as last surveyed: one for each of [`KINDS`].
    pub size: f64,
    pub parts: [f64; KINDS.len()],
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
    pub moments: Moments,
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
    /// The snapshot of `now` is `whole`, or an earlier state of it.
    pub fn new(now: Members, whole: &Snapshot, from_ns: Option<u64>) -> Self {
        let members = Members { snapshot: whole, ..now };
        let (present, all) = (now.processes(), members.processes());
        let born_ns = all.iter().map(|process| process.info.started_ns).min().unwrap_or(0);
        let end_ns = all.iter().map(|process| process.info.exit.map_or(whole.time_ns, |exit| exit.time_ns)).max();
        let born_ns = if members.ids.is_some() { born_ns } else { 0 };
        let moments = Moments::new(born_ns.max(from_ns.unwrap_or(0)), end_ns.unwrap_or(0), POINTS);
        let sample = |size: Option<u64>| Sample { size: size.unwrap_or(0) as f64, ..Sample::default() };
        let mut samples: Vec<_> = members.sizes(&moments).into_iter().map(sample).collect();
        for process in &all {
            moments.of(process).for_each(|(index, figures)| samples[index].add(figures));
        }
        // A child's birth and death are events in its parent's life too.
        let concerns = |id, parent: Option<ProcessId>| members.has(id) || parent.is_some_and(|id| members.has(id));
        for (_, Process { info, .. }) in whole.processes.iter().filter(|(id, it)| concerns(*id, it.info.parent)) {
            let fork = info.parent.filter(|_| info.started_ns > 0).map(|_| (info.started_ns, Event::Fork));
            let exit = info.exit.map(|exit| (exit.time_ns, if exit.oom_killed { Event::OomKill } else { Event::Exit }));
            for (time_ns, event) in fork.into_iter().chain(exit).filter(|(time_ns, _)| *time_ns >= moments.0[0]) {
                if let Some(sample) = samples.get_mut(moments.0.partition_point(|&moment| moment < time_ns)) {
                    sample.event = sample.event.max(Some(event));
                }
            }
        }

        let is_past = !present.is_empty() && present.iter().all(|process| process.info.exit.is_some());
        let sums = moments.0.iter().zip(&samples).map(|(&time_ns, it)| (it.size as u64, time_ns));
        let time_ns = sums.max().filter(|_| is_past).map_or(now.snapshot.time_ns, |(_, time_ns)| time_ns);
        let then = Moments(vec![time_ns]);
        let levels = LINES.map(|column| {
            let figures = present.iter().flat_map(|process| then.of(process)).filter_map(|(_, figures)| figures);
            let values = figures.filter_map(|figures| Some((column.measure(figures)?, column.is_exact(figures))));
            values.reduce(|sum, next| (sum.0 + next.0, sum.1 && next.1))
        });
        let (total, size) = (Total::at(now.snapshot, &present, time_ns), now.sizes(&then)[0]);
        Self { moments, samples, total, is_past, size, levels }
    }
}

impl Sample {
    fn add(&mut self, figures: Option<&ProcessFigures>) {
        self.running += 1;
        let Some(figures) = figures else { return };

        for (sum, kind) in self.parts.iter_mut().zip(&KINDS) {
            *sum += figures.breakdown.as_ref().and_then(kind.of).map_or(0, |part| part.pss) as f64;
        }
        for (sum, column) in self.lines.iter_mut().zip(LINES) {
            *sum = column.measure(figures).map(|value| sum.unwrap_or(0.0) + value as f64).or(*sum);
        }
    }
}
