//! One process's figures: hands each of its events to the part that it concerns, and sums those up.

use alloctop_core::analysis::thresholds::START_UP_NS;
use alloctop_core::model::{
    CallCounters, HeapTop, ProcessCounters, ProcessId, SiteCounters, SiteId, SiteKind, SiteRole, StackId,
};
use alloctop_ebpf::event::Losses;

use super::address_space::AddressSpace;
use super::calls::Calls;
use super::class_growth::Attribution;
use super::coverage::Coverage;
use super::devices::Devices;
use super::estimate::{Census, Seen, Windows};
use super::events::{Event, Sample};
use super::lost::Lost;
use super::sites::{Context, ProcessSites, Sites, WeightedSite};
use super::tally::Tally;
use super::unseen::{self, SAMPLE_FADE, Unseen};

#[derive(Default)]
pub struct Account {
    /// Until it execs.
    pub forked_from: Option<ProcessId>,
    /// The time of its fork or its last exec, if that was traced.
    began_ns: Option<u64>,
    own_sites: ProcessSites,
    coverage: Coverage,
    pub calls: Calls,
    pub space: AddressSpace,
    pub devices: Devices,
    released_bytes: u64,
    copied_bytes: u64,
    /// The most that its blocks and its own mappings have come to at once.
    peak_held: u64,
    lost: Lost,
    windows: Windows,
    unseen: Unseen,
    overhead_ns: u64,
}

/// What is live at the end of an epoch this long was not merely in flight.
const LONG_EPOCH_NS: u64 = 1_000_000_000;

impl Account {
    pub fn new(id: ProcessId, time_ns: u64, heap_top: u64, forked: bool) -> Self {
        let mut space = AddressSpace::default();
        space.restart(HeapTop { first: heap_top, last: heap_top, grown: 0, shrunk: 0 });
        let (own_sites, coverage) = (ProcessSites::new(id), Coverage::new(time_ns, forked));
        Self { own_sites, coverage, space, began_ns: forked.then_some(time_ns), ..Self::default() }
    }

    pub fn has_exited(&self) -> bool {
        self.coverage.has_ended()
    }

    #[inline]
    pub fn apply(&mut self, sites: &mut Sites, time_ns: u64, event: Event) {
        let context = &mut Context { own: &mut self.own_sites, sites, time_ns };
        match event {
            // Probes go in one by one. Until all are there, a block could be seen to come and not to go.
            Event::Allocated(_) | Event::Freeing { .. } | Event::Reallocating { .. } | Event::Reallocated { .. }
                if !self.coverage.is_probed() => {}
            Event::Allocated(block) => {
                self.calls.allocate(context, block);
                self.note_peak(sites);
            }
            Event::Freeing { address, collecting } => self.calls.free(context, address, collecting),
            _ if self.coverage.has_ended() => {}
            _ => self.apply_infrequent(sites, time_ns, event),
        }
    }

    fn apply_infrequent(&mut self, sites: &mut Sites, time_ns: u64, event: Event) {
        let (space, context) = (&mut self.space, &mut Context { own: &mut self.own_sites, sites, time_ns });
        match event {
            Event::Allocated(_) | Event::Freeing { .. } => {}
            Event::Reallocating { call, address } => self.calls.begin_realloc(context, call, address),
            Event::Reallocated { call, outcome } => self.calls.end_realloc(context, call, outcome),
            Event::BreakMoved { old, new, collecting, cause } => space.move_break(context, old, new, collecting, cause),
            Event::Mapped { start, length, kind, cause } => space.map(context, start, length, kind, cause),
            Event::Unmapping { call, start, length, collecting } => {
                space.begin_unmap(context, call, start, length, collecting)
            }
            Event::Unmapped { call, outcome } => space.end_unmap(context, call, outcome),
            Event::Protected { start, length, accessible, cause } => {
                space.protect(context, start, length, accessible, cause)
            }
            Event::Released { start, length } => {
                space.release(context, start, length);
                self.released_bytes = self.released_bytes.saturating_add(length);
            }
            Event::Faulted { address, bytes, copied, sample: Sample { stack, weight, .. } } => {
                let kind = if copied { SiteKind::Cow } else { SiteKind::Fault };
                let site = context.own.site(context.sites, (kind, SiteRole::Program, stack), 0);
                let faults = Tally { count: weight.into(), bytes: bytes * u64::from(weight) };
                context.own.add_allocations(context.sites, site, faults);
                if copied {
                    self.copied_bytes = self.copied_bytes.saturating_add(faults.bytes);
                } else {
                    space.touch(context, address, faults.bytes, site);
                }
            }
            Event::Probed { after_gap } => {
                self.coverage.probe(time_ns, after_gap);
                let follows_start_up = self.calls.turnover.start_up.is_some_and(|it| it + 1 == self.calls.epoch);
                self.begin_window(sites, if follows_start_up { 0.0 } else { SAMPLE_FADE }, !self.windows.any_closed);
            }
            Event::SampleBegins if self.coverage.is_probed() => self.begin_window(sites, 0.0, true),
            Event::SampleBegins => {}
            Event::Unprobed => {
                let first = !std::mem::replace(&mut self.windows.any_closed, true);
                let length_ns = self.coverage.probed_for_ns(time_ns);
                let is_long = length_ns >= LONG_EPOCH_NS;
                self.calls.turnover.probed_ns += length_ns;
                self.calls.turnover.calm_ns.extend(is_long.then_some((self.calls.epoch, length_ns)));
                if self.began_ns.is_some_and(|began_ns| (first && !is_long) || time_ns < began_ns + START_UP_NS) {
                    self.calls.turnover.start_up = Some(self.calls.epoch);
                }
                self.windows.was_detached |= self.coverage.is_probed();
                self.coverage.unprobe(time_ns);
                self.end_epoch(sites, (first || is_long) && self.windows.can_estimate());
            }
            Event::Unseen(allocations) => {
                let unseen = self.unseen.extend(&self.calls.counters, time_ns, allocations);
                self.own_sites.add_unseen(sites, unseen);
            }
            Event::Overhead { total_ns } => self.overhead_ns = total_ns,
            Event::BeyondCensus => self.windows.beyond_census = true,
            Event::Incomplete => self.calls.incomplete = true,
            Event::Lost(losses) => self.count_losses(sites, time_ns, losses),
            Event::Device(device, event) => self.devices.apply(context, device, event),
            Event::DevicesProbed => self.devices.begin_window(time_ns),
            Event::DevicesUnprobed => self.devices.miss_calls(time_ns, true),
            Event::Pooled(bytes) => self.devices.set_pooled(bytes),
            Event::Executed { heap_top } => {
                self.windows.any_closed &= !self.coverage.is_probed();
                self.coverage.exec(time_ns);
                (self.forked_from, self.began_ns) = (None, Some(time_ns));
                self.own_sites.drop_everything(sites);
                self.windows.start_empty_heap();
                self.space.restart(HeapTop { first: heap_top, last: heap_top, ..self.space.heap_top });
                self.calls.restart();
                self.devices = Devices::default();
                self.unseen.count_blocks_from_here(Some(&self.calls.counters), self.heap_bytes());
            }
            Event::Exited => {
                self.coverage.end(time_ns);
                self.calls.forget_blocks();
                self.space.forget_ranges();
            }
        }
        self.note_peak(sites);
    }

    fn count_losses(&mut self, sites: &mut Sites, time_ns: u64, losses: Losses) {
        let [of_calls, of_system_calls] = self.lost.advance(losses);
        if of_calls {
            self.end_epoch(sites, false);
            self.devices.miss_calls(time_ns, false);
        }
        if of_system_calls {
            self.own_sites.mark_unknown(sites, false, false);
            self.space.release(&mut Context { own: &mut self.own_sites, sites, time_ns: 0 }, 0, u64::MAX);
            self.space.restart(self.space.heap_top);
        }
    }

    /// With `carry`, the blocks that are live count as live until the next census says better.
    fn end_epoch(&mut self, sites: &mut Sites, carry: bool) {
        let live = self.calls.end_epoch(carry);
        if carry {
            self.windows.carried += live;
        }
        self.own_sites.mark_unknown(sites, true, carry);
    }

    fn begin_window(&mut self, sites: &mut Sites, fade: f64, is_calm: bool) {
        self.unseen.begin_window(&self.calls.counters, fade, is_calm);
        self.own_sites.fade_sample(sites, fade);
    }

    /// Charges a copied page to the site that mapped it, and says whether this process was seen to map it.
    pub fn note_copied(&mut self, sites: &mut Sites, address: u64, bytes: u64) -> bool {
        let Some(owner) = self.space.owner(address) else { return false };
        if let Some(WeightedSite { site, weight }) = owner {
            let counters = self.own_sites.change(sites, site);
            counters.copied_bytes = counters.copied_bytes.saturating_add(bytes.saturating_mul(weight.into()));
        }
        true
    }

    pub fn reconcile_with_census(&mut self, sites: &mut Sites, census: Census, unattributed: StackId, time_ns: u64) {
        if self.has_exited() || !self.windows.wants_census() {
            return;
        }
        let Coverage { probed_ns, unprobed_ns, .. } = self.coverage.at(time_ns);
        if !self.windows.is_due(probed_ns + unprobed_ns, self.calls.counters.unknown_blocks) {
            return self.calls.forget_old_blocks(&mut Context { own: &mut self.own_sites, sites, time_ns: 0 });
        }
        let coverage = probed_ns.max(1) as f64 / (probed_ns + unprobed_ns).max(1) as f64;
        // The calls of a tight loop are underestimated, and time then says better how much went unseen.
        let calls_per_seen = self.unseen.calls_per_seen(&self.calls.counters).max(1.0 / coverage);
        let seen = Seen {
            calls: &self.calls,
            space: &self.space,
            sites,
            calls_per_seen,
            traced_ns: probed_ns + unprobed_ns,
            unprobed_ns,
        };
        if !self.windows.knows_older_blocks() {
            self.unseen.count_blocks_from_here(None, self.heap_bytes());
        }
        if let Some(Attribution { mut by_site, rest }) =
            self.windows.reconcile_with_census(census, &seen).filter(|_| self.coverage.ever_probed)
        {
            if rest.count > 0 {
                by_site
                    .push((self.own_sites.site(sites, (SiteKind::Malloc, SiteRole::Program, unattributed), 0), rest));
            }
            self.own_sites.carry_only(sites, by_site);
            self.note_peak(sites);
            let (live, older_gone) = (self.windows.live(&self.calls.counters), self.windows.older_gone(census.sizes));
            let found = unseen::Census { time_ns, live, older_gone, heap_bytes: self.heap_bytes() };
            self.unseen.reconcile_with_census(&self.calls.counters, found);
        }
        self.calls.forget_old_blocks(&mut Context { own: &mut self.own_sites, sites, time_ns: 0 });
    }

    /// What the allocator has taken from the kernel. The heap's top counts at its highest.
    fn heap_bytes(&self) -> u64 {
        self.space.heap_top.grown + self.space.mapped_bytes.saturating_sub(self.space.program_bytes)
    }

    fn call_figures(&self, coverage: &Coverage) -> CallCounters {
        let Tally { count: live_blocks, bytes: live_bytes } = self.windows.live(&self.calls.counters);
        let seen = CallCounters { live_blocks, live_bytes, ..self.calls.counters };
        if coverage.has_paused { self.unseen.scale_up(seen) } else { seen }
    }

    #[inline]
    fn note_peak(&mut self, sites: &mut Sites) {
        let calls = &mut self.calls.counters;
        let live_bytes = calls.live_bytes + self.windows.carried.bytes;
        calls.peak_live_bytes = calls.peak_live_bytes.max(live_bytes + self.windows.mapped.bytes);
        let held = live_bytes + self.space.program_bytes;
        if held > self.peak_held {
            self.peak_held = held;
            self.own_sites.note_peak(sites);
        }
    }

    fn saw_every_call(&self, coverage: &Coverage) -> bool {
        coverage.ever_probed && !coverage.interrupted && !self.calls.incomplete && self.lost.calls == 0
    }

    pub fn counters(&self, time_ns: u64) -> ProcessCounters {
        let coverage = self.coverage.at(time_ns);
        let mut counters = ProcessCounters {
            calls: (coverage.ever_probed && self.windows.can_estimate()).then(|| self.call_figures(&coverage)),
            exact: self.saw_every_call(&coverage) && self.lost.system_calls == 0,
            gap_ns: (coverage.ever_probed || (self.has_exited() && coverage.gap_ns > 0)).then_some(coverage.gap_ns),
            traced_ns: coverage.probed_ns + coverage.unprobed_ns,
            probed_ns: coverage.probed_ns,
            lost_events: self.lost.calls + self.lost.system_calls,
            heap_top: Some(self.space.heap_top),
            mapped_bytes: self.space.mapped_bytes,
            released_bytes: self.released_bytes,
            overhead_ns: self.overhead_ns,
            copied_bytes: Some(self.copied_bytes),
            ..ProcessCounters::default()
        };
        counters.set_devices(self.devices.counters());
        counters
    }

    pub fn publish_sites(&mut self, sites: &mut Sites, time_ns: u64, changes: &mut Vec<(SiteId, SiteCounters)>) {
        self.devices.publish(&mut Context { own: &mut self.own_sites, sites, time_ns });
        let seen_all = [self.saw_every_call(&self.coverage), self.lost.system_calls == 0, self.devices.is_exact()];
        self.own_sites.set_uncounted(sites, !self.call_figures(&self.coverage).allocation_bounds().is_narrow());
        self.own_sites.publish(sites, seen_all, changes);
        if self.has_exited() {
            self.own_sites.close();
            self.devices.forget_blocks();
        }
    }
}
