//! The ledger against a model that keeps every block and every page, and adds them up when asked.

use std::collections::BTreeMap;

use alloctop_core::analysis::thresholds::START_UP_NS;
use alloctop_core::model::{Bounds, CallCounters, Metric, ProcessInfo, SiteKind, SiteRole, SizeClass, Snapshot};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use alloctop_core::model::Blocks;

use super::*;

const PAGE: u64 = 4096;

#[derive(Clone, Debug)]
enum Step {
    /// `stack` is a sampled stack's id and weight.
    Allocate { address: u64, size: u64, stack: Option<(u32, u32)> },
    /// Of a known block, or else of one that is older than the trace.
    Free { address: u64 },
    /// Another thread allocates at the old address before the call returns, if it is free by then.
    Realloc { address: u64, to: Option<u64>, size: u64, fails: bool, raced: bool },
    /// `owned` if an allocator maps it for itself.
    Map { page: u64, pages: u64, kind: MapKind, owned: bool },
    /// Whatever is there.
    Unmap { page: u64, pages: u64, fails: bool },
    /// Opens or closes whatever is there.
    Protect { page: u64, pages: u64, accessible: bool },
    /// The ring is full.
    LoseCall,
    /// With a free in the pause.
    CloseAndOpenWindow,
    /// And probes the new program.
    Exec,
    /// And compares the result with the model.
    Publish,
}

fn step() -> impl Strategy<Value = Step> {
    let (address, size, page, pages) = (|| 1..12_u64, || 0..3_000_000_u64, || 0..40_u64, || 1..12_u64);
    let kind = prop_oneof![Just(MapKind::Anonymous), Just(MapKind::Reserved), Just(MapKind::Other)];
    prop_oneof![
        12 => (address(), size(), prop::option::of((0..4_u32, 1..4_u32)))
            .prop_map(|(address, size, stack)| Step::Allocate { address, size, stack }),
        8 => address().prop_map(|address| Step::Free { address }),
        6 => (address(), prop::option::of(address()), size(), any::<[bool; 2]>())
            .prop_map(|(address, to, size, [fails, raced])| Step::Realloc { address, to, size, fails, raced }),
        6 => (page(), pages(), kind, any::<bool>()).prop_map(|(page, pages, kind, owned)| Step::Map { page, pages, kind, owned }),
        4 => (page(), pages(), any::<bool>()).prop_map(|(page, pages, fails)| Step::Unmap { page, pages, fails }),
        4 => (page(), pages(), any::<bool>()).prop_map(|(page, pages, accessible)| Step::Protect { page, pages, accessible }),
        1 => Just(Step::LoseCall),
        1 => Just(Step::CloseAndOpenWindow),
        1 => Just(Step::Exec),
        3 => Just(Step::Publish),
    ]
}

#[derive(Clone, Copy)]
struct ModelBlock {
    size: u64,
    weight: u64,
    known: bool,
}

struct Run {
    ledger: Ledger,
    process: ProcessId,
    snapshot: Snapshot,
    time_ns: u64,
    losses: Losses,
    blocks: BTreeMap<u64, ModelBlock>,
    /// Whether each page is accessible, and whether an allocator owns it.
    pages: BTreeMap<u64, (bool, bool)>,
    totals: CallCounters,
    exact: bool,
    has_paused: bool,
    /// Blocks, their bytes, and the sampled estimate of those.
    carried: Option<[u64; 3]>,
    /// The most held at once, and the sampled estimate at that moment.
    peak: (u64, u64),
}

impl Run {
    fn new() -> Self {
        let (mut ledger, mut snapshot) = (Ledger::new(StackId(99)), Snapshot::default());
        let process = ledger.open_account(0, 0, true);
        ledger.apply(process, 0, Event::Probed { after_gap: false });
        snapshot.apply(&Update { processes: vec![(process, ProcessInfo::default())], ..Update::default() });
        let (losses, blocks, pages, totals, peak) = Default::default();
        let (exact, has_paused, carried) = (true, false, None);
        Self { ledger, process, snapshot, time_ns: 0, losses, blocks, pages, totals, exact, has_paused, carried, peak }
    }

    fn send(&mut self, event: Event) {
        self.time_ns += 10;
        self.ledger.apply(self.process, self.time_ns, event);
    }

    fn bytes(&self, known: bool, weighted: bool) -> u64 {
        let blocks = self.blocks.values().filter(|block| block.known == known);
        blocks.map(|block| block.size * if weighted { block.weight } else { 1 }).sum()
    }

    fn live_bytes(&self, weighted: bool) -> u64 {
        self.bytes(true, weighted) + self.carried.unwrap_or_default()[1 + usize::from(weighted)]
    }

    fn mapped(&self, with_owned: bool) -> u64 {
        self.pages.values().filter(|&&(accessible, owned)| accessible && (with_owned || !owned)).count() as u64 * PAGE
    }

    fn is_free(&self, address: u64) -> bool {
        self.blocks.get(&address).is_none_or(|block| !block.known)
    }

    fn note_peak(&mut self) {
        let held = self.live_bytes(false) + self.mapped(false);
        self.totals.peak_live_bytes = self.totals.peak_live_bytes.max(self.live_bytes(false));
        if held > self.peak.0 {
            self.peak = (held, self.live_bytes(true) + self.mapped(false));
        }
    }

    fn new_block(&mut self, address: u64, size: u64, stack: Option<(u32, u32)>) -> Block {
        let weight = stack.map_or(0, |(_, weight)| weight.into());
        self.blocks.insert(address, ModelBlock { size, weight, known: true });
        self.totals.allocations += 1;
        self.totals.allocated_bytes += size;
        self.note_peak();
        let sample = stack.map(|(stack, weight)| Sample { stack: StackId(stack), weight, taken: true });
        Block { address, size, caller: 0, sample }
    }

    fn count_free(&mut self, block: Option<ModelBlock>) {
        self.totals.frees += u64::from(block.is_some());
        // After a pause, a block that is not known may be from that pause.
        self.totals.unmatched_frees += u64::from(block.is_none() && self.carried.is_none());
    }

    fn realloc(&mut self, address: u64, to: Option<u64>, size: u64, fails: bool, raced: bool) {
        if to.is_some_and(|to| to != address && !self.is_free(to)) {
            return;
        }
        self.send(Event::Reallocating { call: 1, address });
        if fails {
            return self.send(Event::Reallocated { call: 1, outcome: Outcome::Failed });
        }
        let old = self.blocks.remove(&address);
        // It is live until the call returns, though no longer at its address.
        self.blocks.extend(old.map(|old| (0, old)));
        if raced && to != Some(address) {
            self.take(Step::Allocate { address, size: 5, stack: None });
        }
        self.blocks.remove(&0);
        self.count_free(old);
        let outcome = to.map_or(Outcome::Gone, |to| Outcome::Replaced(self.new_block(to, size, Some((0, 1)))));
        self.send(Event::Reallocated { call: 1, outcome });
    }

    fn mark_unknown(&mut self) {
        self.blocks.values_mut().for_each(|block| block.known = false);
        self.exact = false;
    }

    fn take(&mut self, step: Step) {
        let cause = |owned| Cause {
            role: if owned { SiteRole::Allocator } else { SiteRole::Program },
            sample: Some(Sample { stack: StackId(self.time_ns as u32 % 3), weight: 1, taken: true }),
            unprobed_malloc: false,
        };
        match step {
            Step::Allocate { address, size, stack } if self.is_free(address) => {
                let block = self.new_block(address, size, stack);
                self.send(Event::Allocated(block));
            }
            Step::Allocate { .. } => {}
            Step::Free { address } => {
                // No program frees an address twice, so one that is not known is a new one.
                let address = if self.blocks.contains_key(&address) { address } else { 1000 + self.time_ns };
                let block = self.blocks.remove(&address);
                self.count_free(block);
                self.send(Event::Freeing { address, collecting: false });
            }
            Step::Realloc { address, to, size, fails, raced } => self.realloc(address, to, size, fails, raced),
            Step::Map { page, pages, kind, owned } => {
                self.send(Event::Mapped { start: page * PAGE, length: pages * PAGE, kind, cause: cause(owned) });
                self.pages.retain(|at, _| !(page..page + pages).contains(at));
                let mapped = (page..page + pages).filter(|_| kind != MapKind::Other);
                self.pages.extend(mapped.map(|at| (at, (kind == MapKind::Anonymous, owned))));
            }
            Step::Unmap { page, pages, fails } => {
                self.send(Event::Unmapping { call: 1, start: page * PAGE, length: pages * PAGE, collecting: false });
                self.send(Event::Unmapped { call: 1, outcome: if fails { Outcome::Failed } else { Outcome::Gone } });
                self.pages.retain(|at, _| fails || !(page..page + pages).contains(at));
            }
            Step::Protect { page, pages, accessible } => {
                let (start, length) = (page * PAGE, pages * PAGE);
                self.send(Event::Protected { start, length, accessible, cause: cause(false) });
                self.pages.range_mut(page..page + pages).for_each(|(_, page)| page.0 = accessible);
            }
            Step::LoseCall => {
                self.losses.calls += 1;
                self.send(Event::Lost(self.losses));
                self.mark_unknown();
            }
            Step::CloseAndOpenWindow => {
                self.send(Event::Unprobed);
                self.send(Event::Freeing { address: 1, collecting: false });
                self.send(Event::Probed { after_gap: false });
                // What was live when the first window closed stands until a census says otherwise.
                let blocks = self.blocks.values().filter(|block| block.known).count() as u64;
                self.carried.get_or_insert([blocks, self.bytes(true, false), self.bytes(true, true)]);
                self.has_paused = true;
                self.mark_unknown();
            }
            Step::Exec => {
                self.send(Event::Executed { heap_top: 0 });
                self.send(Event::Probed { after_gap: true });
                (self.blocks, self.pages) = Default::default();
                self.carried = None;
            }
            Step::Publish => self.compare(),
        }
        self.note_peak();
    }

    fn publish(&mut self, time_ns: u64) {
        let mut update = Update::default();
        self.ledger.publish(time_ns, &mut update);
        self.snapshot.apply(&update);
    }

    fn compare(&mut self) {
        self.publish(self.time_ns);
        let counters = &self.snapshot.processes[self.process].counters;
        let blocks = |known| self.blocks.values().filter(|block| block.known == known).count() as u64;
        let mut expected = CallCounters {
            live_blocks: blocks(true) + self.carried.unwrap_or_default()[0],
            live_bytes: self.live_bytes(false),
            unknown_blocks: blocks(false),
            unknown_bytes: self.bytes(false, false),
            ..self.totals
        };
        if self.has_paused {
            expected.frees = expected.allocations - expected.live_blocks;
            [expected.allocations_low, expected.allocations_high] = [Some(expected.allocations); 2];
        }
        assert_eq!(counters.calls, Some(expected));
        assert_eq!((counters.mapped_bytes, counters.exact), (self.mapped(true), self.exact));
        assert_eq!(counters.lost_events, u64::from(self.losses.calls));

        let sites = || self.snapshot.sites.rows().iter();
        let total = |metric: Metric| sites().map(|(site, counters)| metric.weigh(site, counters)).sum::<u64>();
        assert_eq!(total(Metric::Live), self.live_bytes(true) + self.mapped(false));
        assert_eq!(total(Metric::Peak), self.peak.1);
        assert_eq!(sites().map(|(_, counters)| counters.unknown_bytes).sum::<u64>(), self.bytes(false, true));
        for (site, counters) in sites() {
            assert!(counters.live_blocks > 0 || counters.live_bytes == 0);
            assert!(site.kind == SiteKind::Malloc || counters.live_blocks * PAGE <= counters.live_bytes);
            assert!(self.exact || site.kind != SiteKind::Malloc || !counters.exact);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]

    #[test]
    fn the_ledger_agrees_with_the_model(steps in prop::collection::vec(step(), 0..120)) {
        let mut run = Run::new();
        steps.into_iter().chain([Step::Publish]).for_each(|step| run.take(step));
    }
}

#[test]
fn the_gap_is_no_part_of_coverage_but_a_closed_window_is() {
    let mut ledger = Ledger::new(StackId(99));
    let process = ledger.open_account(1000, 0, true);
    assert_eq!((ledger.counters(process, 1100).calls, ledger.counters(process, 1100).gap_ns), (None, None));
    ledger.apply(process, 1200, Event::Probed { after_gap: true });
    let counters = ledger.counters(process, 1500);
    assert_eq!((counters.gap_ns, counters.coverage(), counters.exact), (Some(200), 1.0, true));
    ledger.apply(process, 1500, Event::Unprobed);
    ledger.apply(process, 2400, Event::Exited);
    let counters = ledger.counters(process, 9000);
    assert_eq!((counters.gap_ns, counters.coverage(), counters.exact), (Some(200), 0.25, false));
}

#[test]
fn a_process_that_was_never_probed_has_no_call_figures() {
    let mut ledger = Ledger::new(StackId(99));
    let process = ledger.open_account(0, 0, true);
    ledger.apply(process, 5, Event::Allocated(Block { address: 16, size: 1, caller: 0, sample: None }));
    ledger.apply(process, 70, Event::Exited);
    let counters = ledger.counters(process, 100);
    assert_eq!((counters.calls, counters.gap_ns, counters.exact), (None, Some(70), false));
}

#[test]
fn the_census_says_how_much_has_grown_and_the_survivors_say_whose_it_is() {
    let (mut run, [leak, churn, unseen]) = (Run::new(), [1, 2, 3].map(StackId));
    let blocks = |size, count| Blocks { class: SizeClass::of_request(size), count, bytes: count * (size + 8) };
    let heap = |[small, large, other]: [u64; 3]| [blocks(104, small), blocks(5000, large), blocks(504, other)];
    run.ledger.reconcile_with_census(run.process, Census::of_glibc(&heap([70, 1, 0])), unseen, 0);
    for window in 0..10 {
        for (address, size, stack) in [(100 + window, 100, leak), (200 + window, 5000, churn)] {
            let sample = Some(Sample { stack, weight: 1, taken: true });
            run.send(Event::Allocated(Block { address, size, caller: 0, sample }));
        }
        let missed = Event::Unseen(Bounds::exactly(18 * (window + 1)));
        for event in [Event::Unprobed, missed, Event::Probed { after_gap: false }] {
            run.send(event);
        }
    }
    run.ledger.reconcile_with_census(run.process, Census::of_glibc(&heap([170, 1, 6])), unseen, run.time_ns);
    run.publish(run.time_ns);
    let live = |stack| run.snapshot.sites.rows().iter().find(|(site, _)| site.stack == stack).unwrap().1.live_bytes;
    assert_eq!([leak, churn, unseen].map(live), [100 * 100, 0, 6 * 504]);
    assert_eq!(run.snapshot.processes[run.process].counters.calls.unwrap().live_bytes, 100 * 100 + 6 * 504);
}

#[test]
fn a_leak_that_one_window_saw_grows_all_through_a_long_pause() {
    let (mut run, [leak, unseen]) = (Run::new(), [1, 2].map(StackId));
    let heap = |count| [Blocks { class: SizeClass::of_request(104), count, bytes: count * 112 }];
    run.ledger.reconcile_with_census(run.process, Census::of_glibc(&heap(0)), unseen, 0);
    // Past its start-up.
    run.send(Event::Unprobed);
    run.time_ns += START_UP_NS;
    run.send(Event::Probed { after_gap: false });
    let sample = Some(Sample { stack: leak, weight: 1, taken: true });
    run.send(Event::Allocated(Block { address: 100, size: 100, caller: 0, sample }));
    run.send(Event::Unprobed);
    let window_ns = run.time_ns;
    for count in [100, 200, 300] {
        run.publish(count * window_ns);
        run.ledger.reconcile_with_census(run.process, Census::of_glibc(&heap(count)), unseen, count * window_ns);
        run.publish(count * window_ns);
        assert_eq!(run.snapshot.sites.rows()[0].1.live_blocks, count);
    }
}
