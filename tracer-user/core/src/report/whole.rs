//! A summary together with the stacks and the sites behind it.

use std::borrow::Cow;
use std::cmp::Reverse;

use clap::builder::ArgPredicate::IsPresent;

use super::sites::{Owners, Summed};
use super::summary::Summary;
use crate::analysis::{Folding, Grouping, Groups, Keys, MergedSite, ShownStack, SiteKey};
use crate::model::{Metric, ProcessId, SiteCounters, Snapshot, StackId, Stacks};

/// How much is shown, and how stacks are.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Showing stacks", about = None, long_about = None)]
pub struct ReportOptions {
    /// Print the whole text report, and not just one screen. --top and --frames imply it
    #[arg(long, default_value_ifs = [("top", IsPresent, "true"), ("frames", IsPresent, "true")])]
    pub full: bool,
    /// Which frames to leave out of stacks
    #[arg(long = "fold", value_enum, default_value_t, value_name = "FRAMES")]
    pub folding: Folding,
    /// What is summed into one entry
    #[arg(long = "group-by", value_enum, default_value_t, value_name = "WHAT")]
    pub grouping: Grouping,
    /// Entries in each list of the text report
    #[arg(long, default_value_t = Self::default().top, value_name = "N")]
    pub top: usize,
    /// Frames for each stack of the text report; the user's own are the last to go
    #[arg(long, default_value_t = Self::default().frames, value_name = "N")]
    pub frames: usize,
}

impl Default for ReportOptions {
    fn default() -> Self {
        Self { full: false, folding: Folding::default(), grouping: Grouping::default(), top: 5, frames: 10 }
    }
}

pub struct Report<'a> {
    pub summary: Summary,
    pub options: &'a ReportOptions,
    /// Every stack id in the report is one of these.
    pub stacks: Cow<'a, Stacks>,
    /// Only a report of one recording has its processes, its timeline and its heaps.
    pub snapshot: Option<&'a Snapshot>,
    /// A report of many has its sites summed over all processes instead.
    pub(super) summed: Summed,
}

impl<'a> Report<'a> {
    pub fn of(snapshot: &'a Snapshot, options: &'a ReportOptions) -> Self {
        let (summary, stacks) = (Summary::of(snapshot), Cow::Borrowed(&snapshot.stacks));
        Self { summary, options, stacks, snapshot: Some(snapshot), summed: Summed::default() }
    }

    pub fn show(&self, stack: StackId) -> ShownStack<'_> {
        self.stacks.show(stack, self.options.folding)
    }

    /// Every site, and for each site of the snapshot its index among those.
    pub fn sites(&self) -> (Cow<'_, [MergedSite]>, Vec<u32>) {
        let Some(snapshot) = self.snapshot else { return (Cow::Borrowed(&self.summed.sites), Vec::new()) };
        let groups = Groups::by_process(snapshot, &mut self.keys(), |_, _| true);
        (groups.merge(snapshot).into(), groups.members.iter().map(|&(_, index, _)| index).collect())
    }

    /// Who has one of [`Self::sites`], in a report of many.
    pub fn owners(&self, site: usize) -> Option<&Owners> {
        self.summed.owners.get(site)
    }

    /// The node that one of [`Self::sites`] is of, if they were kept apart.
    pub fn node_of(&self, site: usize) -> Option<usize> {
        let Owners::Counted { last: (node, _), .. } = self.owners(site)? else { return None };
        self.summed.by_node.then_some(*node)
    }

    /// How many sites were too small to keep apart.
    pub fn sites_left_out(&self) -> usize {
        self.summed.left_out
    }

    pub fn top_sites(&self) -> TopSites<'_> {
        let (mut keys, sites) = (self.keys(), self.snapshot.iter().flat_map(|snapshot| snapshot.sites.rows()));
        TopSites { report: self, keys: sites.map(|(site, _)| keys.of(site)).collect() }
    }

    pub fn has_estimates(&self) -> bool {
        self.snapshot.is_none_or(|snapshot| {
            snapshot.sites.rows().iter().any(|(_, counters)| !counters.exact)
                || snapshot.processes.rows().iter().any(|it| !it.counters.exact || it.counters.breakdown.is_some())
                || self.summary.nodes[0].outlook.trend.growth().is_some()
        })
    }

    /// The first few processes by interest, for a report of one recording.
    pub fn processes(&self) -> Vec<ProcessId> {
        let blamed: Vec<_> = self.summary.findings.iter().map(|merged| merged.finding.processes[0]).collect();
        self.snapshot.map(|snapshot| crate::analysis::tree::by_interest(snapshot, &blamed)).unwrap_or_default()
    }

    fn keys(&self) -> Keys<'_> {
        Keys::new(&self.stacks, self.options.folding, self.options.grouping)
    }
}

/// Ranks a report's sites, each summed over all the processes that have it.
pub struct TopSites<'a> {
    report: &'a Report<'a>,
    /// Of each site of the snapshot.
    keys: Vec<SiteKey>,
}

impl TopSites<'_> {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.report.summed.sites.is_empty()
    }

    /// The heaviest of those that Python's imports took, or of the others, and how many weigh anything.
    pub fn by(&self, metric: Metric, importing: bool, most: usize) -> (Vec<(MergedSite, Owners)>, usize) {
        let Some(snapshot) = self.report.snapshot else {
            let Summed { sites, owners, .. } = &self.report.summed;
            let mut ranked: Vec<_> = sites.iter().zip(owners).collect();
            ranked.retain(|(site, _)| site.key.importing == importing && site.weight(metric) > 0);
            ranked.sort_by_cached_key(|(site, _)| Reverse(site.weight(metric)));
            return (ranked.iter().take(most).map(|&(site, owners)| (*site, owners.clone())).collect(), ranked.len());
        };
        let wanted = snapshot.sites.iter().zip(&self.keys).filter(|(_, key)| key.importing == importing);
        let groups =
            Groups::new(snapshot, wanted.map(|((id, (site, it)), key)| (id, *key, metric.weigh(site, it).into())));
        let top = groups.merge_some(snapshot, &groups.top(most), |id| snapshot.sites[id].1);
        let top = top.into_iter().map(|(site, processes)| (site, Owners::Processes(processes))).collect();
        (top, groups.all.iter().filter(|group| group.weight > 0).count())
    }

    /// All that Python's imports allocated.
    pub fn imports(&self) -> SiteCounters {
        let own = self.report.snapshot.iter().flat_map(|snapshot| snapshot.sites.rows()).zip(&self.keys);
        let summed = self.report.summed.sites.iter().map(|it| (&it.site, &it.counters, &it.key));
        let mut sum = SiteCounters::zero();
        for (site, counters, key) in own.map(|((site, counters), key)| (site, counters, key)).chain(summed) {
            if key.importing && site.counts_as_allocation() {
                sum += *counters;
            }
        }
        sum
    }
}
