//! The size of a set of processes over time, with each page counted once.

use std::ptr;

use itertools::Itertools;

use crate::model::{Breakdown, Category, Part, Point, Process, ProcessCounters, ProcessId, Snapshot};

/// The processes that a sum is over.
pub struct Members<'a> {
    pub snapshot: &'a Snapshot,
    /// In the order of the snapshot's table, and so of their addresses.
    processes: Vec<&'a Process>,
}

impl<'a> Members<'a> {
    pub fn new(snapshot: &'a Snapshot, processes: impl IntoIterator<Item = &'a Process>) -> Self {
        Self { snapshot, processes: processes.into_iter().sorted_by_key(|process| ptr::from_ref(*process)).collect() }
    }

    pub fn all(snapshot: &'a Snapshot) -> Self {
        Self::new(snapshot, snapshot.processes.rows())
    }

    /// Ids that the snapshot does not have yet are left out.
    pub fn with_ids(snapshot: &'a Snapshot, ids: &[ProcessId]) -> Self {
        Self::new(snapshot, ids.iter().filter_map(|&id| snapshot.processes.get(id)))
    }

    pub fn processes(&self) -> &[&'a Process] {
        &self.processes
    }

    pub fn get(&self, id: ProcessId) -> Option<&'a Process> {
        let process = self.snapshot.processes.get(id)?;
        self.processes.binary_search_by_key(&ptr::from_ref(process), |it| ptr::from_ref(*it)).ok().map(|_| process)
    }

    /// What a survey of one of them adds to their sum at a time.
    ///
    /// Until a parent is surveyed again, its figure holds all of the pages that it now shares with its child.
    pub fn share(&self, process: &Process, survey: Breakdown, time_ns: u64) -> Breakdown {
        let parent = process.info.parent.and_then(|id| self.get(id)).filter(|parent| parent.runs_at(time_ns));
        let before_fork = parent.and_then(|parent| {
            let counters = &parent.history.at(time_ns)?.counters;
            (counters.surveyed_ns? < process.info.started_ns).then_some(counters.breakdown?)
        });
        let Some(parents) = before_fork else { return survey };
        // A child that has called exec shares its libraries with others than its parent.
        let own = |part: Part, parents: Part| Part {
            pss: part.pss - part.pss.saturating_sub(part.uss).min(parents.pss),
            ..part
        };
        let parts = Category::ALL.map(|category| Some(own(survey[category]?, parents[category].unwrap_or_default())));
        Breakdown { parts, ..survey }
    }

    /// The PSS of those that have a survey, at each of some moments in order.
    pub fn sizes(&self, moments: &[u64]) -> Vec<Option<u64>> {
        let sums = self.sums(moments, |process, point, time_ns| self.size(process, &point.counters, time_ns));
        sums.into_iter().map(|sum| Some(sum?.1)).collect()
    }

    /// Like [`Self::sizes`], as a series for finding growth. Of a process without any survey only the rise counts. A
    /// point has the time of its newest reading, since the moment that was asked for would bend the slope. `in_full`
    /// gives the part of a survey whose shared pages are not divided.
    pub fn series(&self, moments: &[u64], in_full: impl Fn(&Process, &Breakdown) -> Part) -> Vec<(u64, f64)> {
        let size = |process: &Process, point: &Point, time_ns| {
            let Some(survey) = point.counters.breakdown.or_else(|| process.history.first_survey()?.counters.breakdown)
            else {
                let first = process.history.points().find_map(|point| point.counters.memory.rss)?;
                return Some(point.counters.memory.rss?.saturating_sub(first));
            };
            let Part { rss, pss, .. } = in_full(process, &survey);
            Some(self.size(process, &point.counters, time_ns)?.saturating_add(rss.saturating_sub(pss)))
        };
        let points = self.sums(moments, size).into_iter().flatten().sorted_by_key(|&(time_ns, _)| time_ns);
        points.dedup().map(|(time_ns, size)| (time_ns, size as f64)).collect()
    }

    /// Before the first survey, that one is carried back, so surveys that come one by one are not growth.
    pub fn size(&self, process: &Process, counters: &ProcessCounters, time_ns: u64) -> Option<u64> {
        let survey = counters.breakdown.or_else(|| process.history.first_survey()?.counters.breakdown)?;
        Some(self.share(process, survey, time_ns).carried_pss(counters.memory.rss?))
    }

    /// For each moment, the time of the newest reading and the sum.
    fn sums(&self, moments: &[u64], size: impl Fn(&Process, &Point, u64) -> Option<u64>) -> Vec<Option<(u64, u64)>> {
        let mut sums = vec![None; moments.len()];
        for process in &self.processes {
            for index in process.runs_during(moments) {
                let Some(point) = process.history.at(moments[index]) else { continue };
                let Some(size) = size(process, point, moments[index]) else { continue };
                let (read_ns, sum) = sums[index].unwrap_or((0, 0));
                sums[index] = Some((point.time_ns.max(read_ns), size.saturating_add(sum)));
            }
        }
        sums
    }
}

/// `count` moments from one time to another, evenly spaced. It is at least two.
pub fn evenly(start_ns: u64, end_ns: u64, count: usize) -> Vec<u64> {
    let length_ns = u128::from(end_ns.saturating_sub(start_ns));
    (0..count as u128).map(|index| start_ns + (length_ns * index / (count as u128 - 1)) as u64).collect()
}

/// A timeline's moments: evenly spaced, no closer than updates are, and ending at `end_ns`.
pub fn moments(start_ns: u64, end_ns: u64) -> Vec<u64> {
    const MAX_STEPS: u64 = 140;
    const MIN_STEP_NS: u64 = 500_000_000;
    let length_ns = end_ns.saturating_sub(start_ns);
    let step_ns = length_ns.div_ceil(MAX_STEPS).max(MIN_STEP_NS);
    (0..=length_ns / step_ns).rev().map(|back| end_ns - back * step_ns).collect()
}
