//! The figures of each site, and what one process needs to keep those of its own up to date cheaply.

use alloctop_core::model::{
    Frees, Id, LIFETIME_BOUNDS_NS, ProcessId, SIZE_BOUNDS, Site, SiteCounters, SiteId, SiteKind, SiteRole, StackId,
    Table, Tallies,
};
use alloctop_ebpf::event::LARGE;
use foldhash::HashMap;

use super::events::Sample;
use super::tally::Tally;

/// What one sampled block or range adds to its site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WeightedSite {
    pub site: SiteId,
    pub weight: u32,
}

/// Past this many, a process's new sites become one for each kind.
pub const MAX_SITES: usize = 200_000;

pub struct Sites {
    rows: Table<SiteId, Row>,
    /// Stands in for the stacks of those.
    merged: StackId,
    pub unsampled: StackId,
    published: usize,
}

struct Row {
    site: Site,
    counters: SiteCounters,
    caller: u16,
    /// The part of its live figures that is an estimate for blocks of unknown fate.
    carried: Tally,
    /// Its allocations and their bytes in the sample from which a pause in probing is estimated.
    sample: [f64; 2],
    /// Whether it is in each of its process's lists.
    changed: bool,
    changed_since_peak: bool,
    holding: bool,
}

impl Sites {
    pub fn new(merged: StackId) -> Self {
        Self { rows: Table::default(), merged, unsampled: merged, published: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() >= MAX_SITES
    }

    pub fn stack(&self, site: SiteId) -> StackId {
        self.rows[site].site.stack
    }

    /// Whether most of the blocks that it was seen to allocate were seen freed in the same epoch.
    pub fn is_short_lived(&self, site: SiteId) -> bool {
        let SiteCounters { sizes, lifetimes, .. } = &self.rows[site].counters;
        lifetimes.iter().sum::<u64>() > sizes.iter().sum::<u64>() / 2
    }

    pub fn take_new(&mut self, new: &mut Vec<Site>) {
        new.extend(self.rows.rows()[self.published..].iter().map(|row| row.site));
        self.published = self.rows.len();
    }
}

/// Where the sites' figures are kept, and the time of the event at hand.
pub struct Context<'a> {
    pub own: &'a mut ProcessSites,
    pub sites: &'a mut Sites,
    pub time_ns: u64,
}

/// One process's sites. Each list spares a walk over all of them.
#[derive(Default)]
pub struct ProcessSites {
    /// The number of its [`ProcessId`].
    process: u32,
    by_key: HashMap<(SiteKind, SiteRole, StackId), SiteId>,
    changed: Vec<SiteId>,
    changed_since_peak: Vec<SiteId>,
    /// Sites that may have live memory: of malloc, and of the other kinds.
    holding: [Vec<SiteId>; 2],
    still_exact: Vec<SiteId>,
    in_sample: Vec<SiteId>,
    carrying: Vec<SiteId>,
    /// A bit for each caller that has had a call without a stack. Only other callers' sites can be exact.
    skipped_callers: Vec<u64>,
    skipped_system_calls: bool,
    skipped_device_calls: bool,
    /// [`SiteCounters::is_uncounted`], for its malloc sites.
    is_uncounted: bool,
}

impl ProcessSites {
    pub fn new(process: ProcessId) -> Self {
        Self { process: process.0, ..Self::default() }
    }

    /// Frees the lists of a process that has exited.
    pub fn close(&mut self) {
        *self = Self::new(ProcessId(self.process));
    }

    /// Counts an allocation at its site. The caller goes on to [`ProcessSites::hold`] it.
    #[inline]
    pub fn allocate(
        &mut self,
        sites: &mut Sites,
        (kind, role): (SiteKind, SiteRole),
        caller: u16,
        sample: Option<Sample>,
        bytes: u64,
    ) -> Option<WeightedSite> {
        if !sample.is_some_and(|sample| sample.taken && sample.weight == 1) {
            self.note_skipped(kind, caller);
        }
        let Sample { stack, weight, .. } = sample?;
        let site = self.site(sites, (kind, role, stack), caller);
        let taken = Tally { count: weight.into(), bytes: bytes.saturating_mul(weight.into()) };
        self.add_allocations(sites, site, taken);
        tally(&mut sites.rows[site].counters.sizes, &SIZE_BOUNDS, bytes, weight);
        if kind == SiteKind::Malloc {
            let sample = &mut sites.rows[site].sample;
            if sample[0] == 0.0 {
                self.in_sample.push(site);
            }
            *sample = [sample[0] + taken.count as f64, sample[1] + taken.bytes as f64];
        }
        Some(WeightedSite { site, weight })
    }

    pub fn site(&mut self, sites: &mut Sites, key: (SiteKind, SiteRole, StackId), caller: u16) -> SiteId {
        let (kind, role, stack) = key;
        let has_room = !sites.is_full() || self.by_key.contains_key(&key);
        let stack = if has_room { stack } else { sites.merged };
        *self.by_key.entry((kind, role, stack)).or_insert_with(|| {
            let site = Site { process: ProcessId(self.process), kind, role, stack };
            let (carried, sample, changed, changed_since_peak, holding) = Default::default();
            // Faults are reported only when sampled, and their hooks are not always on.
            let exact = !matches!(kind, SiteKind::Fault | SiteKind::Cow) && stack != sites.merged;
            self.still_exact.extend(exact.then(|| sites.rows.next_id()));
            let is_uncounted = self.is_uncounted && kind == SiteKind::Malloc;
            let counters = SiteCounters { exact, is_uncounted, ..SiteCounters::default() };
            sites.rows.push(Row { site, counters, caller, carried, sample, changed, changed_since_peak, holding })
        })
    }

    pub fn add_allocations(&mut self, sites: &mut Sites, site: SiteId, more: Tally) {
        let counters = self.change(sites, site);
        counters.allocations = counters.allocations.saturating_add(more.count);
        counters.allocated_bytes = counters.allocated_bytes.saturating_add(more.bytes);
    }

    pub fn fade_sample(&mut self, sites: &mut Sites, fade: f64) {
        const NEGLIGIBLE: f64 = 0.01;
        self.in_sample.retain(|&site| {
            let sample = &mut sites.rows[site].sample;
            *sample = if sample[0] * fade < NEGLIGIBLE { [0.0; 2] } else { sample.map(|figure| figure * fade) };
            sample[0] > 0.0
        });
    }

    /// Adds what `unseen` makes of each site's part of the sample.
    pub fn add_unseen(&mut self, sites: &mut Sites, unseen: impl Fn(f64) -> u64) {
        for index in 0..self.in_sample.len() {
            let site = self.in_sample[index];
            let [count, bytes] = sites.rows[site].sample;
            self.add_allocations(sites, site, Tally { count: unseen(count), bytes: unseen(bytes) });
        }
    }

    /// Replaces every site's estimate for its blocks of unknown fate.
    pub fn carry_only(&mut self, sites: &mut Sites, estimates: impl IntoIterator<Item = (SiteId, Tally)>) {
        for site in std::mem::take(&mut self.carrying) {
            let carried = std::mem::take(&mut sites.rows[site].carried);
            let counters = self.change(sites, site);
            counters.live_blocks -= carried.count;
            counters.live_bytes -= carried.bytes;
        }
        estimates.into_iter().for_each(|(site, estimate)| self.carry(sites, site, estimate));
    }

    fn carry(&mut self, sites: &mut Sites, site: SiteId, more: Tally) {
        let carried = &mut sites.rows[site].carried;
        if *carried == Tally::default() {
            self.carrying.push(site);
        }
        *carried += more;
        let counters = self.change(sites, site);
        counters.live_blocks += more.count;
        counters.live_bytes += more.bytes;
    }

    #[inline]
    fn note_skipped(&mut self, kind: SiteKind, caller: u16) {
        if kind != SiteKind::Malloc {
            *if kind.device().is_some() { &mut self.skipped_device_calls } else { &mut self.skipped_system_calls } =
                true;
            return;
        }
        if self.skipped_callers.is_empty() {
            self.skipped_callers = vec![0; (1 << u16::BITS) / 64];
        }
        self.skipped_callers[usize::from(caller / 64)] |= 1 << (caller % 64);
    }

    pub fn hold(&mut self, sites: &mut Sites, share: WeightedSite, bytes: u64) {
        let counters = self.change(sites, share.site);
        counters.live_blocks += u64::from(share.weight);
        counters.live_bytes += bytes * u64::from(share.weight);
        let row = &mut sites.rows[share.site];
        if !std::mem::replace(&mut row.holding, true) {
            self.holding[usize::from(row.site.kind != SiteKind::Malloc)].push(share.site);
        }
    }

    pub fn release(&mut self, sites: &mut Sites, share: WeightedSite, bytes: u64) {
        let counters = self.change(sites, share.site);
        counters.live_blocks -= u64::from(share.weight);
        counters.live_bytes -= bytes * u64::from(share.weight);
    }

    /// A block of unknown fate has turned out to be gone.
    pub fn release_unknown(&mut self, sites: &mut Sites, share: WeightedSite, bytes: u64) {
        let counters = self.change(sites, share.site);
        counters.unknown_blocks -= u64::from(share.weight);
        counters.unknown_bytes -= bytes * u64::from(share.weight);
    }

    pub fn note_free(
        &mut self,
        sites: &mut Sites,
        share: WeightedSite,
        bytes: u64,
        lifetime_ns: u64,
        collecting: bool,
    ) {
        tally(&mut self.change(sites, share.site).lifetimes, &LIFETIME_BOUNDS_NS, lifetime_ns, share.weight);
        if bytes < LARGE {
            return;
        }
        let weight = u64::from(share.weight);
        let add = |frees: &mut Frees| {
            frees.blocks += weight;
            frees.bytes = frees.bytes.saturating_add(bytes * weight);
            frees.lifetime_us = frees.lifetime_us.saturating_add(lifetime_ns / 1000 * weight);
        };
        let counters = self.change(sites, share.site);
        add(&mut counters.large_frees);
        if collecting {
            add(&mut counters.collected);
        }
    }

    /// What is live at the malloc sites, or at the others, may be freed unseen. With `carry` it is still counted as
    /// live, by way of an estimate.
    pub fn mark_unknown(&mut self, sites: &mut Sites, of_malloc: bool, carry: bool) {
        for site in std::mem::take(&mut self.holding[usize::from(!of_malloc)]) {
            sites.rows[site].holding = false;
            let carried = sites.rows[site].carried;
            let counters = self.change(sites, site);
            let known =
                Tally { count: counters.live_blocks - carried.count, bytes: counters.live_bytes - carried.bytes };
            (counters.live_blocks, counters.live_bytes) = (carried.count, carried.bytes);
            counters.unknown_blocks += known.count;
            counters.unknown_bytes += known.bytes;
            if carry && known.count > 0 {
                self.carry(sites, site, known);
            }
        }
    }

    /// The address space is gone, and with it everything that was or may have been live.
    pub fn drop_everything(&mut self, sites: &mut Sites) {
        self.carry_only(sites, []);
        let all: Vec<SiteId> = self.by_key.values().copied().collect();
        for site in all {
            let counters = sites.rows[site].counters;
            if counters.live_blocks > 0 || counters.unknown_blocks > 0 || counters.resident_bytes > 0 {
                let (live_blocks, live_bytes, unknown_blocks, unknown_bytes, resident_bytes) = Default::default();
                let emptied =
                    SiteCounters { live_blocks, live_bytes, unknown_blocks, unknown_bytes, resident_bytes, ..counters };
                *self.change(sites, site) = emptied;
            }
        }
    }

    #[inline]
    pub fn note_peak(&mut self, sites: &mut Sites) {
        for site in self.changed_since_peak.drain(..) {
            let row = &mut sites.rows[site];
            row.changed_since_peak = false;
            if row.site.kind.device().is_some() {
                continue;
            }
            row.counters.peak_bytes = row.counters.live_bytes;
            if !std::mem::replace(&mut row.changed, true) {
                self.changed.push(site);
            }
        }
    }

    pub fn note_device_peak(&mut self, sites: &mut Sites, site: SiteId) {
        let SiteCounters { live_bytes, peak_bytes, .. } = sites.rows[site].counters;
        if live_bytes != peak_bytes {
            self.change(sites, site).peak_bytes = live_bytes;
        }
    }

    /// Adds to the live figures of a site on a device, or takes from them.
    pub fn move_live(&mut self, sites: &mut Sites, site: SiteId, by: Tally, is_added: bool) {
        let (counters, apply) =
            (self.change(sites, site), if is_added { u64::saturating_add } else { u64::saturating_sub });
        (counters.live_blocks, counters.live_bytes) =
            (apply(counters.live_blocks, by.count), apply(counters.live_bytes, by.bytes));
    }

    pub fn change<'a>(&mut self, sites: &'a mut Sites, site: SiteId) -> &'a mut SiteCounters {
        let row = &mut sites.rows[site];
        if !std::mem::replace(&mut row.changed, true) {
            self.changed.push(site);
        }
        if !std::mem::replace(&mut row.changed_since_peak, true) {
            self.changed_since_peak.push(site);
        }
        &mut row.counters
    }

    pub fn set_uncounted(&mut self, sites: &mut Sites, is_uncounted: bool) {
        if std::mem::replace(&mut self.is_uncounted, is_uncounted) != is_uncounted {
            let of_malloc = self.by_key.iter().filter(|((kind, ..), _)| *kind == SiteKind::Malloc);
            for site in of_malloc.map(|(_, &site)| site).collect::<Vec<_>>() {
                self.change(sites, site).is_uncounted = is_uncounted;
            }
        }
    }

    /// `seen_all` says whether every allocator call was seen, every system call, and every call for a device.
    pub fn publish(&mut self, sites: &mut Sites, seen_all: [bool; 3], changes: &mut Vec<(SiteId, SiteCounters)>) {
        for site in std::mem::take(&mut self.still_exact) {
            let Row { site: Site { kind, .. }, caller, .. } = sites.rows[site];
            let skipped =
                self.skipped_callers.get(usize::from(caller / 64)).is_some_and(|bits| bits >> (caller % 64) & 1 == 1);
            let (seen, skipped) = match kind {
                SiteKind::Malloc => (seen_all[0], skipped),
                SiteKind::Device(_) => (seen_all[2], self.skipped_device_calls),
                _ => (seen_all[1], self.skipped_system_calls),
            };
            if seen && !skipped {
                self.still_exact.push(site);
            } else {
                self.change(sites, site).exact = false;
            }
        }
        self.changed.sort_unstable_by_key(|site| site.index());
        changes.extend(self.changed.drain(..).map(|site| {
            let row = &mut sites.rows[site];
            row.changed = false;
            // The census may have found more of its blocks than the windows led us to expect allocations.
            if row.carried.count > 0 {
                row.counters.allocations = row.counters.allocations.max(row.counters.live_blocks);
                row.counters.allocated_bytes = row.counters.allocated_bytes.max(row.counters.live_bytes);
            }
            (site, row.counters)
        }));
    }
}

fn tally(tallies: &mut Tallies, bounds: &[u64; 5], value: u64, weight: u32) {
    tallies[bounds.iter().filter(|bound| value >= **bound).count()] += u64::from(weight);
}
