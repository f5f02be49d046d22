//! The merged sites of some processes, heaviest first.

use std::cmp::Reverse;

use super::frames::{Folding, Grouping};
use super::paths::{PathId, Paths};
use super::sites::{Group, Groups, MergedSite, SiteKey};
use crate::model::fields::Counters;
use crate::model::{Id, Levels, LocationId, Metric, ProcessCounters, ProcessId, SiteCounters, SiteId, Snapshot};

/// Nobody pages through more; a filter finds the rest.
const MAX_ENTRIES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weighing {
    By(Metric),
    /// The rise in live bytes over the later half of the trace, or since the mark.
    Growth,
}

impl Default for Weighing {
    fn default() -> Self {
        Self::By(Metric::Live)
    }
}

impl Weighing {
    pub const ALL: [Self; 10] = [
        Self::By(Metric::Live),
        Self::Growth,
        Self::By(Metric::Count),
        Self::By(Metric::Allocated),
        Self::By(Metric::Peak),
        Self::By(Metric::HeapGrowth),
        Self::By(Metric::Faults),
        Self::By(Metric::Cow),
        Self::By(Metric::Device),
        Self::By(Metric::DevicePeak),
    ];

    /// Those of devices are offered only for a job that has used one.
    pub fn offered(snapshot: &Snapshot) -> &'static [Self] {
        let has_devices = snapshot.processes.rows().iter().any(|process| !process.counters.devices.is_empty());
        &Self::ALL[..Self::ALL.iter().filter(|it| has_devices || !it.metric().is_of_devices()).count()]
    }

    pub fn metric(self) -> Metric {
        if let Self::By(metric) = self { metric } else { Metric::Live }
    }
}

/// Which stacks are ranked, and how.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub weighing: Weighing,
    pub folding: Folding,
    pub grouping: Grouping,
    /// What Python's imports allocated, in place of the rest.
    pub imports: bool,
    pub filter: String,
}

/// The figures at the moment that the user marked.
pub struct Mark {
    pub time_ns: u64,
    processes: Vec<ProcessCounters>,
    sites: Vec<SiteCounters>,
}

impl Mark {
    pub fn of(snapshot: &Snapshot) -> Self {
        let processes = snapshot.processes.rows().iter().map(|process| process.counters.clone()).collect();
        let sites = snapshot.sites.rows().iter().map(|(_, counters)| *counters).collect();
        Self { time_ns: snapshot.time_ns, processes, sites }
    }

    pub fn process(&self, id: ProcessId) -> Option<&ProcessCounters> {
        self.processes.get(id.index())
    }

    fn site(&self, id: SiteId) -> Option<&SiteCounters> {
        self.sites.get(id.index())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Its figures are those since the mark, if there is one.
    pub merged: MergedSite,
    pub weight: u64,
    pub lead: LocationId,
    pub processes: Vec<ProcessId>,
}

/// A site as the trees need it.
#[derive(Clone, Copy)]
pub struct Leaf {
    pub path: PathId,
    pub weight: u64,
    pub exact: bool,
    pub process: ProcessId,
}

#[derive(Default)]
pub struct Ranking {
    pub weighing: Weighing,
    pub grouping: Grouping,
    pub entries: Vec<Entry>,
    /// Every site that weighs anything, listed or not.
    pub leaves: Vec<Leaf>,
    /// The weight of the leaves, and whether it is exact.
    pub total: (u64, bool),
    /// The same of what imports allocated, while that is left out.
    pub apart: (u64, bool),
    /// The time from which weights count, if not from the start.
    pub since_ns: Option<u64>,
    /// Some stacks have not been read yet, so a site's figures may be only a part.
    pub partial: bool,
    /// The weights are counts that give only shares.
    pub is_uncounted: bool,
}

pub fn sites_of(snapshot: &Snapshot, members: &[ProcessId]) -> Vec<SiteId> {
    let mut is_member = vec![false; snapshot.processes.len()];
    members.iter().for_each(|id| is_member[id.index()] = true);
    snapshot.sites.iter().filter(|(_, (site, _))| is_member[site.process.index()]).map(|(id, _)| id).collect()
}

/// Adds the stacks of the heaviest sites first, until `is_late`, and tells whether all are known now.
pub fn read_stacks(
    paths: &mut Paths,
    snapshot: &Snapshot,
    sites: &[SiteId],
    selection: &Selection,
    is_late: impl Fn() -> bool,
) -> bool {
    /// However late it is, so that there is always progress.
    const MIN_READ: usize = 100;
    /// More than can be read in one go.
    const MAX_SORTED: usize = 4000;
    let unknown = sites.iter().map(|&id| &snapshot.sites[id]).filter(|(site, _)| paths.shape(site.stack).is_none());
    let weighed = unknown.map(|(site, it)| (Reverse(selection.weighing.metric().weigh(site, it)), site.stack));
    let mut waiting: Vec<_> = weighed.collect();
    let sorted = waiting.len().min(MAX_SORTED);
    if sorted < waiting.len() {
        waiting.select_nth_unstable(sorted);
    }
    waiting[..sorted].sort_unstable();
    for (done, (_, stack)) in waiting.into_iter().enumerate() {
        if done >= MIN_READ && is_late() {
            return false;
        }
        paths.add(&snapshot.stacks, stack, selection.folding, Grouping::Stack);
    }
    true
}

/// Weighs a site, against what it was at the mark or at a checkpoint.
struct Weigher<'a> {
    snapshot: &'a Snapshot,
    metric: Metric,
    mark: Option<&'a Mark>,
    earlier: Vec<Levels>,
    since_ns: Option<u64>,
}

impl<'a> Weigher<'a> {
    fn new(snapshot: &'a Snapshot, mark: Option<&'a Mark>, weighing: Weighing) -> Self {
        let (mut earlier, mut since_ns) = (Vec::new(), mark.map(|mark| mark.time_ns));
        if weighing == Weighing::Growth && mark.is_none() {
            let times = snapshot.checkpoints.all().iter().map(|checkpoint| checkpoint.time_ns);
            let halfway_ns = times.take_while(|&time_ns| time_ns <= snapshot.time_ns / 2).last().unwrap_or(0);
            (earlier, since_ns) = (snapshot.checkpoints.all_at(snapshot.sites.len(), halfway_ns), Some(halfway_ns));
        }
        Self { snapshot, metric: weighing.metric(), mark, earlier, since_ns }
    }

    fn weigh(&self, id: SiteId) -> i128 {
        let (site, counters) = &self.snapshot.sites[id];
        let now = self.metric.weigh(site, counters);
        match (self.mark, self.earlier.get(id.index())) {
            // Only the peak of the whole trace is known.
            (Some(_), _) if self.metric == Metric::Peak => 0,
            (Some(mark), _) => i128::from(now) - mark.site(id).map_or(0, |then| self.metric.weigh(site, then).into()),
            // Rounded as the checkpoint is, or a site that stands still would seem to move.
            (_, Some(then)) if site.counts_as_allocation() => (now as f32) as i128 - then.live_bytes as i128,
            _ => now.into(),
        }
    }
}

fn positive(weight: i128) -> u64 {
    weight.clamp(0, u64::MAX.into()) as u64
}

impl Ranking {
    pub fn new(
        snapshot: &Snapshot,
        mark: Option<&Mark>,
        paths: &Paths,
        sites: &[SiteId],
        selection: &Selection,
        complete: bool,
    ) -> Self {
        let weigher = Weigher::new(snapshot, mark, selection.weighing);
        let matching = (!selection.filter.is_empty()).then(|| paths.matching(&selection.filter));
        let mut apart = (0, complete);
        let keyed = sites.iter().filter_map(|&id| {
            let (site, counters) = &snapshot.sites[id];
            let shape =
                paths.shape(site.stack).filter(|it| matching.as_ref().is_none_or(|all| all[it.path as usize]))?;
            let weight = weigher.weigh(id);
            if shape.importing != selection.imports {
                apart = (apart.0 + weight * i128::from(shape.importing), apart.1 && (counters.exact || weight == 0));
                return None;
            }
            let frames = if selection.grouping == Grouping::Line { shape.lead } else { shape.path };
            Some((id, SiteKey::new(site, frames.into(), shape.importing), weight))
        });
        let groups = Groups::new(snapshot, keyed);
        let leaf = |group: &Group| {
            let (site, weight) = (snapshot.sites[group.heaviest].0, positive(group.weight));
            let path = paths.shape(site.stack)?.path;
            Some(Leaf { path, weight, exact: group.exact && complete, process: site.process })
        };
        let leaves: Vec<_> = groups.all.iter().filter(|group| group.weight > 0).filter_map(leaf).collect();

        let top = groups.top(MAX_ENTRIES);
        let marked =
            mark.map(|mark| groups.merge_some(snapshot, &top, |id| mark.site(id).copied().unwrap_or_default()));
        let entries = groups.merge_some(snapshot, &top, |id| snapshot.sites[id].1).into_iter().enumerate();
        let entries = entries.map(|(rank, (mut merged, processes))| {
            if let Some((then, _)) = marked.as_ref().map(|marked| &marked[rank]) {
                merged.counters = merged.counters.since(&then.counters);
                merged.unknown_bytes = merged.unknown_bytes.saturating_sub(then.unknown_bytes);
            }
            merged.counters.exact &= complete;
            let lead = paths.shape(merged.site.stack).map_or(LocationId(0), |shape| shape.lead_location);
            Entry { merged, weight: positive(groups.all[top[rank]].weight), lead, processes }
        });
        Self {
            weighing: selection.weighing,
            grouping: selection.grouping,
            entries: entries.collect(),
            total: leaves.iter().fold((0, true), |(sum, exact), it| (it.weight.saturating_add(sum), exact && it.exact)),
            leaves,
            apart: (positive(apart.0), apart.1),
            since_ns: weigher.since_ns,
            partial: !complete,
            is_uncounted: matches!(weigher.metric, Metric::Count | Metric::Allocated)
                && sites.iter().any(|&id| snapshot.sites[id].1.is_uncounted),
        }
    }
}
