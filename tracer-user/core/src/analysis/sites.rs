//! Merges the sites that show the same. Every list, tree, export and comparison of sites starts here.

use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;

use super::frames::{Folding, Grouping, ShownFrame, digest};
use crate::model::{
    Id, Levels, Metric, ProcessId, Site, SiteCounters, SiteId, SiteKind, SiteRole, Snapshot, StackId, Stacks,
};

/// Equal for sites that are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteKey {
    /// Stands for the frames that are shown.
    pub frames: u64,
    pub kind: SiteKind,
    pub role: SiteRole,
    /// Python was importing a module.
    pub importing: bool,
    /// `None` merges the sites of all processes.
    pub process: Option<ProcessId>,
}

impl SiteKey {
    pub fn new(site: &Site, frames: u64, importing: bool) -> Self {
        Self { frames, kind: site.kind, role: site.role, importing, process: None }
    }
}

/// Gives sites their keys, and reads each stack only once.
pub struct Keys<'a> {
    stacks: &'a Stacks,
    folding: Folding,
    grouping: Grouping,
    known: HashMap<StackId, (u64, bool)>,
}

impl<'a> Keys<'a> {
    pub fn new(stacks: &'a Stacks, folding: Folding, grouping: Grouping) -> Self {
        Self { stacks, folding, grouping, known: HashMap::default() }
    }

    pub fn of(&mut self, site: &Site) -> SiteKey {
        let &mut (frames, importing) = self.known.entry(site.stack).or_insert_with(|| {
            let shown = self.stacks.show(site.stack, self.folding);
            (digest(shown.grouped(self.grouping).iter().map(ShownFrame::key)), shown.importing)
        });
        SiteKey::new(site, frames, importing)
    }
}

/// The sites of one key. It is small, since there may be a million of which few are shown.
pub struct Group {
    pub key: SiteKey,
    pub weight: i128,
    pub exact: bool,
    /// Its stack stands for all.
    pub heaviest: SiteId,
    heaviest_weight: i128,
}

pub struct Groups {
    /// In the order of their first sites.
    pub all: Vec<Group>,
    /// Each site, the index of its group, and whether it weighs anything.
    pub members: Vec<(SiteId, u32, bool)>,
}

/// A group with all its figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MergedSite {
    pub key: SiteKey,
    /// The heaviest of them.
    pub site: Site,
    pub counters: SiteCounters,
    /// Those of `counters`, but for the ones from which live bytes are estimated between windows.
    pub unknown_bytes: u64,
}

impl Groups {
    /// Each site comes with its key and its weight.
    pub fn new(snapshot: &Snapshot, sites: impl IntoIterator<Item = (SiteId, SiteKey, i128)>) -> Self {
        let (mut all, mut members, mut found) = (Vec::new(), Vec::new(), HashMap::default());
        for (id, key, weight) in sites {
            let index = *found.entry(key).or_insert_with(|| {
                all.push(Group { key, weight: 0, exact: true, heaviest: id, heaviest_weight: weight });
                all.len() as u32 - 1
            });
            let group = &mut all[index as usize];
            group.weight += weight;
            group.exact &= snapshot.sites[id].1.exact;
            if weight > group.heaviest_weight {
                (group.heaviest, group.heaviest_weight) = (id, weight);
            }
            members.push((id, index, weight > 0));
        }
        Self { all, members }
    }

    /// Keeps each process's sites apart. The one that holds most stands for its group.
    pub fn by_process(snapshot: &Snapshot, keys: &mut Keys, wanted: impl Fn(&Site, &SiteCounters) -> bool) -> Self {
        let sites = snapshot.sites.iter().filter(|(_, (site, counters))| wanted(site, counters));
        let keyed = sites.map(|(id, (site, counters))| {
            let [live, allocated] =
                [counters.live_bytes, counters.allocated_bytes].map(|it| i128::from(it.min(1 << 48)));
            (id, SiteKey { process: Some(site.process), ..keys.of(site) }, (live << 49) + allocated)
        });
        Self::new(snapshot, keyed)
    }

    /// The indices of the heaviest groups that weigh anything.
    pub fn top(&self, most: usize) -> Vec<usize> {
        let weighty = self.all.iter().enumerate().filter(|(_, group)| group.weight > 0);
        let order = weighty.map(|(index, group)| (Reverse(group.weight), index));
        order.k_smallest_relaxed(most.min(self.all.len())).map(|(_, index)| index).collect()
    }

    /// Each of some groups, with the processes in which it weighs anything. A site's figures are `of` its id.
    pub fn merge_some(
        &self,
        snapshot: &Snapshot,
        chosen: &[usize],
        of: impl Fn(SiteId) -> SiteCounters,
    ) -> Vec<(MergedSite, Vec<ProcessId>)> {
        let slots: HashMap<_, _> = chosen.iter().enumerate().map(|(slot, &index)| (index as u32, slot)).collect();
        let mut merged: Vec<_> = chosen.iter().map(|&index| (self.all[index].empty(snapshot), Vec::new())).collect();
        for &(id, index, is_weighty) in &self.members {
            let Some((sum, processes)) = slots.get(&index).map(|&slot| &mut merged[slot]) else { continue };
            sum.add(snapshot, id, of(id));
            processes.extend(is_weighty.then_some(snapshot.sites[id].0.process));
        }
        for (_, processes) in &mut merged {
            processes.sort_unstable();
            processes.dedup();
        }
        merged
    }

    /// In the order of `all`. Their figures add up to those of the sites.
    pub fn merge(&self, snapshot: &Snapshot) -> Vec<MergedSite> {
        let mut merged: Vec<_> = self.all.iter().map(|group| group.empty(snapshot)).collect();
        self.members.iter().for_each(|&(id, index, _)| merged[index as usize].add(snapshot, id, snapshot.sites[id].1));
        merged
    }
}

impl Group {
    fn empty(&self, snapshot: &Snapshot) -> MergedSite {
        MergedSite::empty(self.key, snapshot.sites[self.heaviest].0)
    }
}

impl MergedSite {
    pub fn empty(key: SiteKey, site: Site) -> Self {
        Self { key, site, counters: SiteCounters::zero(), unknown_bytes: 0 }
    }

    pub fn weight(&self, metric: Metric) -> u64 {
        metric.weigh(&self.site, &self.counters)
    }

    pub fn absorb(&mut self, counters: SiteCounters, unknown_bytes: u64) {
        self.counters += counters;
        self.unknown_bytes = self.unknown_bytes.saturating_add(unknown_bytes);
    }

    fn add(&mut self, snapshot: &Snapshot, id: SiteId, counters: SiteCounters) {
        let site = &snapshot.sites[id].0;
        let is_estimate = site.kind == SiteKind::Malloc && snapshot.processes[site.process].is_windowed();
        self.absorb(counters, if is_estimate { 0 } else { counters.unknown_bytes });
    }
}

/// Every site of every process, merged within each process.
pub fn merged(snapshot: &Snapshot, folding: Folding, grouping: Grouping) -> Vec<MergedSite> {
    Groups::by_process(snapshot, &mut Keys::new(&snapshot.stacks, folding, grouping), |_, _| true).merge(snapshot)
}

/// Their indices by the largest share that each has of any metric, so that every flame graph keeps its wide parts.
pub fn by_share(sites: &[MergedSite]) -> Vec<usize> {
    let totals = Metric::ALL.map(|metric| sites.iter().map(|site| site.weight(metric) as f64).sum::<f64>().max(1.0));
    let mut order: Vec<_> = (0..sites.len()).collect();
    order.sort_by_cached_key(|&index| {
        let shares = Metric::ALL.iter().zip(totals).map(|(&metric, total)| sites[index].weight(metric) as f64 / total);
        // The bits of numbers that are not negative are ordered like the numbers.
        Reverse(shares.fold(0.0, f64::max).to_bits())
    });
    order
}

/// When some figures of the sites held, and from when on the rules see them.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time_ns: u64,
    pub checkpoint_ns: Option<u64>,
}

/// Calls `visit` at each moment at which a time range can be cut, the last of which is the end. It gets the allocations,
/// allocated bytes, live blocks and live bytes of `rows` sums, and `row_of` says which each site belongs to.
///
/// `stored_ns` lists the times at which a recording's sites were up to date. `None` means that they always were.
pub fn for_each_checkpoint(
    snapshot: &Snapshot,
    stored_ns: Option<&[u64]>,
    (rows, row_of): (usize, &[Option<usize>]),
    mut visit: impl FnMut(Moment, Vec<[u64; 4]>),
) {
    let mut visit = |moment, sites: &[Levels]| {
        let mut sums = vec![[0_u64; 4]; rows];
        for (levels, row) in sites.iter().zip(row_of).filter_map(|(levels, row)| Some((levels, (*row)?))) {
            let parts = [levels.allocations, levels.allocated_bytes, levels.live_blocks, levels.live_bytes];
            sums[row].iter_mut().zip(parts).for_each(|(sum, part)| *sum = sum.saturating_add(part as u64));
        }
        visit(moment, sums);
    };
    let (mut sites, mut last_ns) = (vec![Levels::default(); snapshot.sites.len()], 0);
    let mut end = Moment { time_ns: snapshot.time_ns, checkpoint_ns: None };
    for checkpoint in snapshot.checkpoints.all() {
        checkpoint.changed.iter().for_each(|(site, levels)| sites[site.index()] = *levels);
        // A checkpoint holds what had been stored by its time, which may be much older.
        let time_ns = stored_ns.map_or(checkpoint.time_ns, |stored| {
            stored[..stored.partition_point(|&time_ns| time_ns <= checkpoint.time_ns)].last().copied().unwrap_or(0)
        });
        let moment = Moment { time_ns, checkpoint_ns: Some(checkpoint.time_ns) };
        if time_ns == snapshot.time_ns {
            end = moment;
        } else if last_ns < time_ns && time_ns < snapshot.time_ns {
            visit(moment, &sites);
            last_ns = time_ns;
        }
    }
    // Rounded like the checkpoints, so that a site which has not changed since shows no difference.
    visit(end, &snapshot.sites.rows().iter().map(|(_, counters)| counters.into()).collect::<Vec<_>>());
}
