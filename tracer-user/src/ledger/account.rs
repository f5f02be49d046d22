//! One process's figures, and its calls of the malloc family.

use foldhash::HashMap;

use super::blocks::{Blocks, ERA_MASK, Held};
use super::coverage::Coverage;
use super::estimate::{Attribution, SAMPLE_FADE, Seen, Tally, Windows};
use super::sites::{Book, Share, Sites};
use super::space::{Entry, Space};
use super::{Block, Event, Losses, Outcome, Sample};
use crate::snapshot::{
    CallFigures, HeapTop, ProcessFigures, ProcessId, SiteFigures, SiteId, SiteKind, SiteRole, StackId, survey,
};

pub struct Account {
    /// Until it execs.
    pub forked_from: Option<ProcessId>,
    book: Book,
    coverage: Coverage,
    calls: CallFigures,
    blocks: Blocks,
    era: u32,
    just_freed: [u64; 8],
    /// The address that each running realloc was given, and its block if we knew it.
    reallocating: HashMap<u32, (u64, Option<Held>)>,
    pub space: Space,
    released_bytes: u64,
    copied_bytes: u64,
    /// The most that its blocks and its own mappings have come to at once.
    most_held: u64,
    losses: Losses,
    lost_calls: u64,
    lost_system_calls: u64,
    incomplete: bool,
    windows: Windows,
    overhead_ns: u64,
}

/// What is live at the end of a stretch this long was not merely in flight.
const LONG_STRETCH_NS: u64 = 1_000_000_000;
/// Blocks of unknown fate that are remembered for each process.
const MOST_UNKNOWN_BLOCKS: u64 = 200_000;

impl Account {
    pub fn new(id: ProcessId, time_ns: u64, heap_top: u64, forked: bool) -> Self {
        let mut space = Space::default();
        space.restart(HeapTop { first: heap_top, last: heap_top, grown: 0, shrunk: 0 });
        Self {
            forked_from: None,
            book: Book::new(id),
            coverage: Coverage::new(time_ns, forked),
            calls: CallFigures::default(),
            blocks: Blocks::default(),
            era: 0,
            just_freed: [0; 8],
            reallocating: HashMap::default(),
            space,
            released_bytes: 0,
            copied_bytes: 0,
            most_held: 0,
            losses: Losses::default(),
            lost_calls: 0,
            lost_system_calls: 0,
            incomplete: false,
            windows: Windows::default(),
            overhead_ns: 0,
        }
    }

    pub fn has_exited(&self) -> bool {
        self.coverage.has_ended()
    }

    #[inline]
    pub fn apply(&mut self, sites: &mut Sites, time_ns: u64, event: Event) {
        match event {
            // Probes go in one by one. Until all are there, a block could be seen to come and not to go.
            Event::Allocated(_) | Event::Freeing { .. } | Event::Reallocating { .. } | Event::Reallocated { .. }
                if !self.coverage.is_probed() => {}
            Event::Allocated(block) => self.allocate(sites, time_ns, block),
            Event::Freeing { address, collecting } => {
                let block = self.blocks.remove(address);
                // Newer glibcs start a thread's first free over again, once they have made its cache.
                if block.is_some() || !self.just_freed.contains(&address) {
                    self.free(sites, time_ns, block, collecting);
                    let frees = self.calls.frees + self.calls.unmatched_frees;
                    self.just_freed[frees as usize % self.just_freed.len()] = address;
                }
            }
            _ if self.has_exited() => {}
            _ => self.apply_rarer(sites, time_ns, event),
        }
    }

    fn apply_rarer(&mut self, sites: &mut Sites, time_ns: u64, event: Event) {
        let (space, entry) = (&mut self.space, &mut Entry { book: &mut self.book, sites, time_ns });
        match event {
            Event::Allocated(_) | Event::Freeing { .. } => {}
            Event::Reallocating { call, address } => self.begin_realloc(sites, call, address),
            Event::Reallocated { call, outcome } => self.end_realloc(sites, time_ns, call, outcome),
            Event::BreakMoved { old, new, collecting, cause } => space.move_break(entry, old, new, collecting, cause),
            Event::Mapped { start, length, kind, cause } => space.map(entry, start, length, kind, cause),
            Event::Unmapping { call, start, length, collecting } => {
                space.begin_unmap(entry, call, start, length, collecting)
            }
            Event::Unmapped { call, outcome } => space.end_unmap(entry, call, outcome),
            Event::Protected { start, length, accessible, cause } => {
                space.protect(entry, start, length, accessible, cause)
            }
            Event::Released { start, length } => {
                space.release(entry, start, length);
                self.released_bytes = self.released_bytes.saturating_add(length);
            }
            Event::Faulted { address, bytes, copied, sample: Sample { stack, weight, .. } } => {
                let kind = if copied { SiteKind::Cow } else { SiteKind::Fault };
                let site = entry.book.site(entry.sites, (kind, SiteRole::Program, stack), 0);
                let faults = Tally { count: weight.into(), bytes: bytes * u64::from(weight) };
                entry.book.add_allocations(entry.sites, site, faults);
                if copied {
                    self.copied_bytes = self.copied_bytes.saturating_add(faults.bytes);
                } else {
                    space.touch(entry, address, faults.bytes, site);
                }
            }
            Event::Probed { after_gap } => {
                self.coverage.probe(time_ns, after_gap);
                self.begin_window(sites, SAMPLE_FADE);
            }
            Event::SampleBegins if self.coverage.is_probed() => self.begin_window(sites, 0.0),
            Event::SampleBegins => {}
            Event::Unprobed => {
                let first = !std::mem::replace(&mut self.windows.any_closed, true);
                let carry = first || self.coverage.probed_for_ns(time_ns) >= LONG_STRETCH_NS;
                self.windows.lost_sight |= self.coverage.is_probed();
                self.coverage.unprobe(time_ns);
                self.end_era(sites, carry && self.windows.can_estimate());
            }
            Event::Unseen { thousandths } => {
                let unseen = self.windows.extend_pause(&self.calls, thousandths);
                self.book.add_unseen(sites, unseen);
            }
            Event::Overhead { total_ns } => self.overhead_ns = total_ns,
            Event::BeyondCensus => self.windows.beyond_census = true,
            Event::Incomplete => self.incomplete = true,
            Event::Lost(losses) => self.count_losses(sites, losses),
            Event::Executed { heap_top } => {
                self.windows.any_closed &= !self.coverage.is_probed();
                self.coverage.exec(time_ns);
                self.forked_from = None;
                self.book.drop_everything(sites);
                self.windows.start_empty_heap();
                self.just_freed = [0; 8];
                self.space.restart(HeapTop { first: heap_top, last: heap_top, ..self.space.heap_top });
                (self.blocks, self.reallocating) = Default::default();
                self.calls =
                    CallFigures { live_blocks: 0, live_bytes: 0, unknown_blocks: 0, unknown_bytes: 0, ..self.calls };
            }
            Event::Exited => {
                self.coverage.end(time_ns);
                (self.blocks, self.reallocating) = Default::default();
                self.space.forget_ranges();
            }
        }
        self.note_peak(sites);
    }

    #[inline]
    fn allocate(&mut self, sites: &mut Sites, time_ns: u64, Block { address, size, caller, sample }: Block) {
        let share = self.book.allocate(sites, (SiteKind::Malloc, SiteRole::Program), caller, sample, size);
        self.put(sites, address, Held { size, era: self.era, share, since_ns: time_ns });
        if let Some(share) = share {
            self.book.hold(sites, share, size);
        }
        let calls = &mut self.calls;
        calls.allocations += 1;
        calls.allocated_bytes = calls.allocated_bytes.saturating_add(size);
        calls.live_blocks += 1;
        calls.live_bytes += size;
        self.note_peak(sites);
    }

    /// An address that is handed out again proves that its old block was freed.
    #[inline]
    fn put(&mut self, sites: &mut Sites, address: u64, block: Held) {
        if let Some(old) = self.blocks.insert(address, block) {
            self.incomplete |= old.era == self.era;
            self.release(sites, old);
        }
    }

    #[inline]
    fn free(&mut self, sites: &mut Sites, time_ns: u64, block: Option<Held>, collecting: bool) {
        let Some(block) = block else {
            self.calls.unmatched_frees += 1;
            return;
        };
        self.calls.frees += 1;
        self.release(sites, block);
        // In a later era the address may have had another block meanwhile, so the lifetime is not known.
        if let Some(share) = block.share.filter(|_| block.era == self.era) {
            self.book.note_free(sites, share, block.size, time_ns.saturating_sub(block.since_ns), collecting);
        }
    }

    #[inline]
    fn release(&mut self, sites: &mut Sites, Held { size, era, share, .. }: Held) {
        if era == self.era {
            self.calls.live_blocks -= 1;
            self.calls.live_bytes -= size;
            share.inspect(|&share| self.book.release(sites, share, size));
        } else {
            self.calls.unknown_blocks -= 1;
            self.calls.unknown_bytes -= size;
            share.inspect(|&share| self.book.release_unknown(sites, share, size));
        }
    }

    fn begin_realloc(&mut self, sites: &mut Sites, call: u32, address: u64) {
        let block = self.blocks.remove(address);
        if let Some((_, Some(abandoned))) = self.reallocating.insert(call, (address, block)) {
            self.incomplete |= abandoned.era == self.era;
            self.release(sites, abandoned);
        }
    }

    fn end_realloc(&mut self, sites: &mut Sites, time_ns: u64, call: u32, outcome: Outcome<Block>) {
        let (address, old) = self.reallocating.remove(&call).unwrap_or((0, None));
        match (outcome, old) {
            (Outcome::Failed, None) => {}
            (Outcome::Failed, Some(old)) => self.put(sites, address, old),
            (Outcome::Gone, _) => self.free(sites, time_ns, old, false),
            (Outcome::Replaced(block), _) => {
                self.free(sites, time_ns, old, false);
                self.allocate(sites, time_ns, block);
            }
        }
    }

    fn count_losses(&mut self, sites: &mut Sites, losses: Losses) {
        // Threads read the counts a moment before they report, so an older count may come after a newer one.
        let advance = |seen: &mut u32, now: u32| {
            let more = (now.wrapping_sub(*seen) as i32).max(0) as u32;
            *seen = seen.wrapping_add(more);
            u64::from(more)
        };
        let calls = advance(&mut self.losses.calls, losses.calls);
        let system_calls = advance(&mut self.losses.system_calls, losses.system_calls);
        self.lost_calls += calls;
        self.lost_system_calls += system_calls;
        if calls > 0 {
            self.end_era(sites, false);
        }
        if system_calls > 0 {
            self.book.lose_sight(sites, false, false);
            self.space.release(&mut Entry { book: &mut self.book, sites, time_ns: 0 }, 0, u64::MAX);
            self.space.restart(self.space.heap_top);
        }
    }

    /// Any block may be freed unseen now, and must not pass for a leak. With `carry`, those that are live count as
    /// live until the next census says better.
    fn end_era(&mut self, sites: &mut Sites, carry: bool) {
        (self.era, self.just_freed) = ((self.era + 1) & ERA_MASK, [0; 8]);
        let calls = &mut self.calls;
        let live =
            Tally { count: std::mem::take(&mut calls.live_blocks), bytes: std::mem::take(&mut calls.live_bytes) };
        calls.unknown_blocks += live.count;
        calls.unknown_bytes += live.bytes;
        if carry {
            self.windows.carried += live;
        }
        self.book.lose_sight(sites, true, carry);
    }

    fn begin_window(&mut self, sites: &mut Sites, fade: f64) {
        self.windows.begin_window(&self.calls, fade);
        self.book.fade_sample(sites, fade);
    }

    /// Charges a copied page to the site that mapped it, and says whether this process was seen to map it.
    pub fn note_copied(&mut self, sites: &mut Sites, address: u64, bytes: u64) -> bool {
        let Some(owner) = self.space.owner(address) else { return false };
        if let Some(Share { site, weight }) = owner {
            let figures = self.book.change(sites, site);
            figures.copied_bytes = figures.copied_bytes.saturating_add(bytes.saturating_mul(weight.into()));
        }
        true
    }

    /// A block of unknown fate may have made way for another, which would seldom have the same size.
    pub fn block_at(&self, address: u64, chunk_bytes: u64) -> Option<Share> {
        const MOST_PADDING: u64 = 64;
        let block = self.blocks.get(address)?;
        block.share.filter(|_| block.era == self.era || chunk_bytes.wrapping_sub(block.size) < MOST_PADDING)
    }

    pub fn hold_to_census(&mut self, sites: &mut Sites, census: &[survey::Blocks], unattributed: StackId) {
        if self.has_exited() || !self.windows.wants_census() {
            return;
        }
        let Coverage { probed_ns, unprobed_ns, .. } = self.coverage;
        let coverage = probed_ns.max(1) as f64 / (probed_ns + unprobed_ns).max(1) as f64;
        let seen = Seen { blocks: &self.blocks, era: self.era, space: &self.space, calls: &self.calls, coverage };
        if let Some(Attribution { mut by_site, rest }) =
            self.windows.hold_to_census(census, &seen).filter(|_| self.coverage.ever_probed)
        {
            if rest.count > 0 {
                by_site.push((self.book.site(sites, (SiteKind::Malloc, SiteRole::Program, unattributed), 0), rest));
            }
            self.book.carry_only(sites, by_site);
            self.note_peak(sites);
        }
        if self.calls.unknown_blocks > MOST_UNKNOWN_BLOCKS {
            self.forget_old_blocks(sites);
        }
    }

    /// Those without a stack tell nothing that the census does not; of the rest, the older half goes.
    fn forget_old_blocks(&mut self, sites: &mut Sites) {
        let age = |block: &Held| self.era.wrapping_sub(block.era) & ERA_MASK;
        let mut ages: Vec<u32> =
            self.blocks.iter().filter(|block| block.share.is_some()).map(|block| age(&block)).collect();
        let kept = MOST_UNKNOWN_BLOCKS as usize / 2;
        let oldest = if ages.len() > kept { *ages.select_nth_unstable(kept).1 } else { u32::MAX };
        for block in self.blocks.extract(|block| age(block) > 0 && (block.share.is_none() || age(block) >= oldest)) {
            self.release(sites, block);
        }
    }

    #[inline]
    fn note_peak(&mut self, sites: &mut Sites) {
        let live_bytes = self.calls.live_bytes + self.windows.carried.bytes;
        self.calls.peak_live_bytes = self.calls.peak_live_bytes.max(live_bytes + self.windows.mapped.bytes);
        let held = live_bytes + self.space.program_bytes;
        if held > self.most_held {
            self.most_held = held;
            self.book.note_peak(sites);
        }
    }

    fn saw_every_call(&self, coverage: &Coverage) -> bool {
        coverage.ever_probed && !coverage.interrupted && !self.incomplete && self.lost_calls == 0
    }

    pub fn figures(&self, time_ns: u64) -> ProcessFigures {
        let coverage = self.coverage.at(time_ns);
        ProcessFigures {
            calls: (coverage.ever_probed && self.windows.can_estimate()).then(|| self.windows.scale_up(self.calls)),
            exact: self.saw_every_call(&coverage) && self.lost_system_calls == 0,
            gap_ns: (coverage.ever_probed || (self.has_exited() && coverage.gap_ns > 0)).then_some(coverage.gap_ns),
            traced_ns: coverage.probed_ns + coverage.unprobed_ns,
            probed_ns: coverage.probed_ns,
            lost_events: self.lost_calls + self.lost_system_calls,
            heap_top: Some(self.space.heap_top),
            mapped_bytes: self.space.mapped_bytes,
            released_bytes: self.released_bytes,
            overhead_ns: self.overhead_ns,
            copied_bytes: Some(self.copied_bytes),
            ..ProcessFigures::default()
        }
    }

    pub fn publish_sites(&mut self, sites: &mut Sites, changes: &mut Vec<(SiteId, SiteFigures)>) {
        let seen_all = [self.saw_every_call(&self.coverage), self.lost_system_calls == 0];
        self.book.publish(sites, seen_all, changes);
        if self.has_exited() {
            self.book.close();
        }
    }
}
