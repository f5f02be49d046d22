//! One process's memory on its devices.
//!
//! Every block is seen, and only some with a stack. So the live bytes of each size are known, and are shared among the
//! sites by the sampled blocks of that size that are live.

use std::collections::BTreeMap;

use alloctop_core::model::{Device, DeviceCounters, Exhaustion, SiteId, SiteKind, SiteRole};
use foldhash::{HashMap, HashSet};

use super::events::{DeviceEvent, Sample};
use super::sites::{Context, WeightedSite};
use super::tally::Tally;

const MAX_DEVICES: usize = 64;

#[derive(Default)]
pub struct Devices {
    all: BTreeMap<Device, Account>,
    /// When the present window opened.
    probed_since_ns: Option<u64>,
    has_missed_calls: bool,
}

#[derive(Default)]
struct Account {
    counters: DeviceCounters,
    /// PyTorch has reported its totals.
    has_totals: bool,
    /// What OpenCL's buffers come to, and the part of it that the last read of the objects found idle in pools.
    buffer_bytes: u64,
    pooled_bytes: u64,
    blocks: BTreeMap<u64, Block>,
    sizes: HashMap<u64, Size>,
    changed_sizes: HashSet<u64>,
    sites: HashSet<SiteId>,
    /// Its sites have not been given their figures at the peak yet.
    is_at_peak: bool,
}

#[derive(Clone, Copy)]
struct Block {
    size: u64,
    references: u32,
    since_ns: u64,
    share: Option<WeightedSite>,
}

/// The live blocks of one size.
#[derive(Default)]
struct Size {
    count: u64,
    /// The weights of the sampled ones.
    sampled: HashMap<SiteId, u64>,
    /// How many each site was last said to have.
    given: Vec<(SiteId, u64)>,
}

impl Devices {
    pub fn apply(&mut self, context: &mut Context, device: Device, event: DeviceEvent) {
        if self.all.len() >= MAX_DEVICES && !self.all.contains_key(&device) {
            return;
        }
        // A release of an older buffer says nothing of how much there is.
        if !self.all.contains_key(&device) && matches!(event, DeviceEvent::Released(_) | DeviceEvent::Retained(_)) {
            return;
        }
        let account = self.all.entry(device).or_default();
        account.counters.device = device;
        match event {
            DeviceEvent::Totals { live_bytes, reserved_bytes } => {
                if live_bytes < account.counters.live_bytes {
                    account.leave_peak(context);
                }
                account.has_totals = true;
                account.set_totals(live_bytes, reserved_bytes);
            }
            DeviceEvent::Allocated { address, size, sample } => account.allocate(context, address, size, sample),
            DeviceEvent::Retained(address) => {
                account.blocks.entry(address).and_modify(|it| it.references = it.references.saturating_add(1));
            }
            DeviceEvent::Released(address) => {
                account.leave_peak(context);
                account.release(context, address);
            }
            DeviceEvent::Exhausted { requested_bytes, stack } => {
                let DeviceCounters { live_bytes, reserved_bytes, exhaustion, .. } = account.counters;
                let (time_ns, count) = (context.time_ns, exhaustion.map_or(1, |it| it.count + 1));
                account.counters.exhaustion =
                    Some(Exhaustion { time_ns, count, requested_bytes, live_bytes, reserved_bytes, stack });
            }
            DeviceEvent::Unseen => self.has_missed_calls = true,
        }
        if !account.has_totals {
            account.count_buffers();
        }
    }

    pub fn set_pooled(&mut self, bytes: u64) {
        if let Some(account) = self.all.get_mut(&Device::OPENCL) {
            account.pooled_bytes = bytes;
            account.count_buffers();
        }
    }

    pub fn begin_window(&mut self, time_ns: u64) {
        self.probed_since_ns = Some(time_ns);
    }

    /// Any block may be freed unseen now. Those that have not lasted for half of the window are likely to be.
    pub fn miss_calls(&mut self, time_ns: u64, is_paused: bool) {
        let Some(since_ns) = self.probed_since_ns else { return };
        (self.probed_since_ns, self.has_missed_calls) = ((!is_paused).then_some(time_ns), true);
        for account in self.all.values_mut() {
            let young = account.blocks.iter().filter(|(_, it)| it.since_ns > since_ns.midpoint(time_ns));
            young.map(|(&address, _)| address).collect::<Vec<_>>().into_iter().for_each(|it| _ = account.remove(it));
        }
    }

    /// The handle and size of each OpenCL buffer.
    pub fn buffers(&self) -> impl Iterator<Item = (u64, u64)> {
        self.all.get(&Device::OPENCL).into_iter().flat_map(|it| &it.blocks).map(|(&address, it)| (address, it.size))
    }

    /// Frees the tables of a process that has exited, and keeps its last figures.
    pub fn forget_blocks(&mut self) {
        self.all.values_mut().for_each(|it| *it = Account { counters: it.counters, ..Account::default() });
    }

    pub fn is_exact(&self) -> bool {
        !self.has_missed_calls
    }

    pub fn counters(&self) -> Vec<DeviceCounters> {
        let is_probed = self.probed_since_ns.is_some();
        let counters = |it: &Account| DeviceCounters {
            exact: self.is_exact(),
            lowest_bytes: it.counters.lowest_bytes.filter(|_| is_probed),
            ..it.counters
        };
        self.all.values().map(counters).collect()
    }

    /// Brings the sites up to date, and begins the time of the next update.
    pub fn publish(&mut self, context: &mut Context) {
        for account in self.all.values_mut() {
            account.leave_peak(context);
            account.share_out(context);
            // The totals are stale after a pause, until the next call.
            let is_fresh = self.probed_since_ns.is_some() && account.counters.lowest_bytes.is_some();
            account.counters.lowest_bytes = is_fresh.then_some(account.counters.live_bytes);
        }
    }
}

impl Account {
    fn set_totals(&mut self, live_bytes: u64, reserved_bytes: u64) {
        let counters = &mut self.counters;
        self.is_at_peak |= live_bytes > counters.peak_live_bytes;
        counters.peak_live_bytes = counters.peak_live_bytes.max(live_bytes);
        counters.lowest_bytes = Some(counters.lowest_bytes.map_or(live_bytes, |lowest| lowest.min(live_bytes)));
        (counters.live_bytes, counters.reserved_bytes) = (live_bytes, reserved_bytes);
    }

    fn count_buffers(&mut self) {
        self.set_totals(self.buffer_bytes.saturating_sub(self.pooled_bytes), self.buffer_bytes);
    }

    fn allocate(&mut self, context: &mut Context, address: u64, size: u64, sample: Option<Sample>) {
        // Whatever lay there has been freed. An OpenCL buffer has only a handle.
        let end = address.saturating_add(if self.has_totals { size.max(1) } else { 1 });
        let reaches = |(&start, it): (&u64, &Block)| {
            start == address || (self.has_totals && start.saturating_add(it.size) > address)
        };
        let gone = self.blocks.range(..end).rev().take_while(|&it| reaches(it)).map(|(&start, _)| start);
        gone.collect::<Vec<_>>().into_iter().for_each(|start| _ = self.remove(start));

        let key = (SiteKind::Device(self.counters.device), SiteRole::Program);
        let share = context.own.allocate(context.sites, key, 0, sample, size);
        self.blocks.insert(address, Block { size, references: 1, since_ns: context.time_ns, share });
        self.buffer_bytes = self.buffer_bytes.saturating_add(size);
        let alike = self.sizes.entry(size).or_default();
        alike.count += 1;
        share.into_iter().for_each(|it| *alike.sampled.entry(it.site).or_default() += u64::from(it.weight));
        self.changed_sizes.insert(size);
    }

    fn release(&mut self, context: &mut Context, address: u64) {
        let Some(block) = self.blocks.get_mut(&address) else { return };
        block.references -= 1;
        if block.references == 0
            && let Some(Block { size, since_ns, share: Some(share), .. }) = self.remove(address)
        {
            context.own.note_free(context.sites, share, size, context.time_ns.saturating_sub(since_ns), false);
        }
    }

    fn remove(&mut self, address: u64) -> Option<Block> {
        let block = self.blocks.remove(&address)?;
        self.buffer_bytes = self.buffer_bytes.saturating_sub(block.size);
        self.changed_sizes.insert(block.size);
        let alike = self.sizes.get_mut(&block.size)?;
        alike.count -= 1;
        if let Some(WeightedSite { site, weight }) = block.share {
            alike.sampled.entry(site).and_modify(|sum| *sum -= u64::from(weight));
            alike.sampled.retain(|_, sum| *sum > 0);
        }
        Some(block)
    }

    fn leave_peak(&mut self, context: &mut Context) {
        if std::mem::take(&mut self.is_at_peak) {
            self.share_out(context);
            self.sites.iter().for_each(|&site| context.own.note_device_peak(context.sites, site));
        }
    }

    fn share_out(&mut self, context: &mut Context) {
        for size in self.changed_sizes.drain() {
            let Some(alike) = self.sizes.get_mut(&size) else { continue };
            let (all, mut sum, mut given): (u64, u64, _) = (alike.sampled.values().sum(), 0, Vec::new());
            // Rounded so that the counts add up.
            let up_to = |sum: u64| (u128::from(alike.count) * u128::from(sum) / u128::from(all)) as u64;
            for (&site, &weight) in &alike.sampled {
                given.push((site, up_to(sum + weight) - up_to(sum)));
                sum += weight;
            }
            if given.is_empty() && alike.count > 0 {
                let key = (SiteKind::Device(self.counters.device), SiteRole::Program, context.sites.unsampled);
                given.push((context.own.site(context.sites, key, 0), alike.count));
            }
            let tally = |count: u64| Tally { count, bytes: count.saturating_mul(size) };
            alike
                .given
                .iter()
                .for_each(|&(site, count)| context.own.move_live(context.sites, site, tally(count), false));
            given.iter().for_each(|&(site, count)| context.own.move_live(context.sites, site, tally(count), true));
            self.sites.extend(given.iter().map(|it| it.0));
            alike.given = given;
            if alike.count == 0 {
                self.sizes.remove(&size);
            }
        }
    }
}
