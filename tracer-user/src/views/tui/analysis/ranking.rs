//! The places of some processes, heaviest first.

use std::cmp::Reverse;

use alloctop_core::format::{UNMEASURED, bytes, count, marked};
use alloctop_core::model::checkpoints::Levels;
use alloctop_core::model::fields::Figures;
use alloctop_core::model::query::{Grouping, Place};
use alloctop_core::model::{Folding, Id, LocationId, Metric, ProcessId, SiteFigures, SiteId, Snapshot};
use foldhash::HashMap;

use super::Mark;
use super::paths::{PathId, Paths};

/// Nobody pages through more; a filter finds the rest.
const MOST_ENTRIES: usize = 1000;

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
    pub const ALL: [Self; 8] = [
        Self::By(Metric::Live),
        Self::Growth,
        Self::By(Metric::Count),
        Self::By(Metric::Allocated),
        Self::By(Metric::Peak),
        Self::By(Metric::HeapGrowth),
        Self::By(Metric::Faults),
        Self::By(Metric::Cow),
    ];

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

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Its figures are those since the mark, if there is one.
    pub place: Place,
    pub weight: u64,
    pub lead: LocationId,
    pub processes: Vec<ProcessId>,
}

/// A place as the trees need it.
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
    /// Every place that weighs anything, listed or not.
    pub leaves: Vec<Leaf>,
    /// The weight of the leaves, and whether it is exact.
    pub total: (u64, bool),
    /// The same of what imports allocated, while that is left out.
    pub apart: (u64, bool),
    /// The time from which weights count, if not from the start.
    pub since_ns: Option<u64>,
    /// Some stacks have not been read yet, so a place's figures may be only a part.
    pub partial: bool,
    /// The weights are counts that give only shares.
    is_uncounted: bool,
}

struct Sum {
    key: u64,
    weight: i128,
    exact: bool,
    /// Its stack stands for all.
    heaviest: (i128, SiteId),
}

pub fn sites_of(snapshot: &Snapshot, members: &[ProcessId]) -> Vec<SiteId> {
    let mut is_member = vec![false; snapshot.processes.len()];
    members.iter().for_each(|id| is_member[id.index()] = true);
    snapshot.sites.iter().filter(|(_, (site, _))| is_member[site.process.index()]).map(|(id, _)| id).collect()
}

/// Weighs a site, against what it was at the mark or at a checkpoint.
struct Scales<'a> {
    snapshot: &'a Snapshot,
    metric: Metric,
    mark: Option<&'a Mark>,
    earlier: Vec<Levels>,
    since_ns: Option<u64>,
}

impl<'a> Scales<'a> {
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
        let (site, figures) = &self.snapshot.sites[id];
        let now = self.metric.weigh(site, figures);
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
        let scales = Scales::new(snapshot, mark, selection.weighing);
        let matching = (!selection.filter.is_empty()).then(|| paths.matching(&selection.filter));
        let mut found = HashMap::with_capacity_and_hasher(sites.len(), Default::default());
        let (mut sums, mut belongings, mut apart) = (Vec::<Sum>::new(), Vec::new(), (0, complete));
        for &id in sites {
            let (site, figures) = &snapshot.sites[id];
            let Some(shape) = paths.shape(site.stack) else { continue };
            if matching.as_ref().is_some_and(|matching| !matching[shape.path as usize]) {
                continue;
            }
            let weight = scales.weigh(id);
            if shape.importing != selection.imports {
                apart = (apart.0 + weight * i128::from(shape.importing), apart.1 && (figures.exact || weight == 0));
                continue;
            }
            let shows = if selection.grouping == Grouping::Line { shape.lead } else { shape.path };
            let key = u64::from(shows) << 16 | (site.kind as u64) << 8 | site.role as u64;
            let index = *found.entry(key).or_insert(sums.len() as u32) as usize;
            if index == sums.len() {
                sums.push(Sum { key, weight: 0, exact: complete, heaviest: (weight, id) });
            }
            let sum = &mut sums[index];
            (sum.weight, sum.exact) = (sum.weight + weight, sum.exact && figures.exact);
            sum.heaviest = if weight > sum.heaviest.0 { (weight, id) } else { sum.heaviest };
            belongings.push((id, index as u32));
        }

        let weighty = || sums.iter().enumerate().filter(|(_, sum)| sum.weight > 0);
        let leaf = |(_, sum): (usize, &Sum)| {
            let site = snapshot.sites[sum.heaviest.1].0;
            let path = paths.shape(site.stack)?.path;
            Some(Leaf { path, weight: positive(sum.weight), exact: sum.exact, process: site.process })
        };
        let leaves: Vec<_> = weighty().filter_map(leaf).collect();
        let mut order: Vec<_> = weighty().map(|(index, sum)| (Reverse(positive(sum.weight)), index)).collect();
        if order.len() > MOST_ENTRIES {
            order.select_nth_unstable(MOST_ENTRIES);
            order.truncate(MOST_ENTRIES);
        }
        order.sort_unstable();
        let mut members = vec![Vec::new(); order.len()];
        let ranks: HashMap<_, _> = order.iter().enumerate().map(|(rank, (_, index))| (*index as u32, rank)).collect();
        for (id, rank) in belongings.into_iter().filter_map(|(id, index)| Some((id, *ranks.get(&index)?))) {
            members[rank].push(id);
        }
        let entries =
            order.iter().zip(&members).filter_map(|((_, index), it)| entry(&scales, paths, &sums[*index], it));
        Self {
            weighing: selection.weighing,
            grouping: selection.grouping,
            entries: entries.collect(),
            total: leaves.iter().fold((0, true), |(sum, exact), it| (it.weight.saturating_add(sum), exact && it.exact)),
            leaves,
            apart: (positive(apart.0), apart.1),
            since_ns: scales.since_ns,
            partial: !complete,
            is_uncounted: matches!(scales.metric, Metric::Count | Metric::Allocated)
                && sites.iter().any(|&id| snapshot.sites[id].1.is_uncounted),
        }
    }

    pub fn show(&self, weight: u64, exact: bool) -> String {
        match self.weighing {
            _ if self.is_uncounted => UNMEASURED.into(),
            Weighing::By(Metric::Count) => marked(count(weight), exact),
            _ => marked(bytes(weight), exact),
        }
    }
}

fn entry(scales: &Scales, paths: &Paths, sum: &Sum, members: &[SiteId]) -> Option<Entry> {
    let sites = &scales.snapshot.sites;
    let mut figures = SiteFigures { exact: sum.exact, ..SiteFigures::default() };
    let mut marked = SiteFigures::default();
    for &id in members {
        figures += sites[id].1;
        marked += scales.mark.and_then(|mark| mark.site(id)).copied().unwrap_or_default();
    }
    if scales.mark.is_some() {
        figures = figures.since(&marked);
    }
    let mut processes: Vec<_> =
        members.iter().filter(|&&id| scales.weigh(id) > 0).map(|&id| sites[id].0.process).collect();
    processes.sort_unstable();
    processes.dedup();
    let site = sites[sum.heaviest.1].0;
    let shape = paths.shape(site.stack)?;
    let place = Place { site, figures, importing: shape.importing, key: sum.key };
    Some(Entry { place, weight: positive(sum.weight), lead: shape.lead_location, processes })
}
