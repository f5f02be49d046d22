//! The part of a trace that an export holds.

use super::frames::{Folding, Grouping, ShownFrame};
use super::sites::{Groups, Keys, MergedSite};
use super::warnings::{self, Warning};
use crate::model::{Metric, ProcessInfo, Site, SiteCounters, Snapshot};

/// The stacks to export, and what to weigh them by.
#[derive(Clone, Copy)]
pub struct Profile<'a> {
    pub snapshot: &'a Snapshot,
    pub metric: Metric,
    pub folding: Folding,
    /// Empty for all processes.
    pub pids: &'a [u32],
}

impl<'a> Profile<'a> {
    pub fn includes(&self, process: &ProcessInfo) -> bool {
        self.pids.is_empty() || self.pids.contains(&process.pid)
    }

    pub fn weighs_anything(&self, metric: Metric) -> bool {
        self.sites().any(|(site, counters)| metric.weigh(site, counters) > 0)
    }

    /// Whether any weight is scaled up from samples or windows.
    pub fn is_estimated(&self) -> bool {
        self.sites().any(|(site, counters)| !counters.exact && self.metric.weigh(site, counters) > 0)
    }

    /// What the reader must know before trusting the weights.
    pub fn warnings(&self) -> Vec<Warning> {
        warnings::of(self.snapshot).into_iter().chain(self.is_estimated().then_some(Warning::Estimated)).collect()
    }

    fn sites(&self) -> impl Iterator<Item = &'a (Site, SiteCounters)> {
        self.snapshot.sites.rows().iter().filter(|(site, _)| self.includes(self.process(site)))
    }

    /// The sites that `wanted` accepts, process by process.
    pub fn merged(&self, wanted: impl Fn(&Site, &SiteCounters) -> bool) -> Vec<MergedSite> {
        let mut keys = Keys::new(&self.snapshot.stacks, self.folding, Grouping::Stack);
        let is_wanted =
            |site: &Site, counters: &SiteCounters| self.includes(self.process(site)) && wanted(site, counters);
        let mut merged = Groups::by_process(self.snapshot, &mut keys, is_wanted).merge(self.snapshot);
        merged.sort_by_key(|merged| merged.site.process);
        merged
    }

    pub fn weighty(&self) -> Vec<MergedSite> {
        self.merged(|site, counters| self.metric.weigh(site, counters) > 0)
    }

    /// Innermost first.
    pub fn frames(&self, site: &Site) -> Vec<ShownFrame<'a>> {
        self.snapshot.stacks.show(site.stack, self.folding).frames
    }

    pub fn process(&self, site: &Site) -> &'a ProcessInfo {
        &self.snapshot.processes[site.process].info
    }
}
