//! What a rule sees in single processes, and how that is summed over those that ran together.

use itertools::Itertools;

use super::finding::{Claim, Finding, Severity};
use super::subject::Subject;
use crate::model::ProcessId;

/// What a rule has seen in one process.
pub struct Observation<'a, T> {
    pub subject: &'a Subject<'a>,
    pub bytes: f64,
    pub seen: T,
}

/// Observations of the same thing in processes that ran together, the largest first. Never empty.
pub struct Cohort<'a, T>(pub Vec<Observation<'a, T>>);

impl<'a, T> Cohort<'a, T> {
    /// Workers that replace each other do not add up, so of each group those are kept that held most at one time.
    pub fn group<K: Ord>(mut observations: Vec<Observation<'a, T>>, key: impl Fn(&T) -> K) -> Vec<Self> {
        observations.sort_by(|a, b| key(&a.seen).cmp(&key(&b.seen)).then(b.bytes.total_cmp(&a.bytes)));
        let alike = observations.into_iter().chunk_by(|it| key(&it.seen));
        let mut groups: Vec<_> = alike.into_iter().map(|(_, group)| Self(group.collect())).collect();
        groups.iter_mut().for_each(Self::keep_fullest_moment);
        groups
    }

    fn keep_fullest_moment(&mut self) {
        const MAX_MOMENTS: usize = 64;
        let held_at = |time_ns| self.0.iter().filter(|it| it.subject.lives_at(time_ns)).map(|it| it.bytes).sum::<f64>();
        let moments = self.0.iter().take(MAX_MOMENTS).map(|it| it.subject.during_ns.end);
        let fullest = moments.max_by(|&a, &b| held_at(a).total_cmp(&held_at(b)));
        if let Some(time_ns) = fullest.filter(|&time_ns| held_at(time_ns) > 0.0) {
            self.0.retain(|it| it.subject.lives_at(time_ns));
        }
    }

    pub fn first(&self) -> &Observation<'a, T> {
        &self.0[0]
    }

    pub fn sum(&self, figure: impl Fn(&T) -> f64) -> f64 {
        self.0.iter().map(|it| figure(&it.seen)).sum()
    }

    pub fn bytes(&self) -> f64 {
        self.0.iter().map(|it| it.bytes).sum()
    }

    pub fn processes(&self) -> Vec<ProcessId> {
        self.0.iter().map(|it| it.subject.id).unique().collect()
    }

    /// A time at which they all ran.
    pub fn moment_ns(&self) -> u64 {
        self.0.iter().map(|it| it.subject.during_ns.end).min().unwrap_or(0)
    }

    /// A finding about them, with no evidence yet.
    pub fn finding(&self, claim: Claim, severity: Severity) -> Finding {
        let subject = self.first().subject;
        Finding { processes: self.processes(), bytes: self.bytes() as u64, ..subject.finding(claim, severity) }
    }
}
