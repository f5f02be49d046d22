//! A simulated heap in which a bounded queue turns over blocks of the size that another line leaks, seen in windows.

use std::collections::VecDeque;

use alloctop_core::model::{Blocks, Bounds, ProcessInfo, SiteCounters, SizeClass, Snapshot};
use itertools::iproduct;

use super::*;

const QUEUE: StackId = StackId(1);
const LEAK: StackId = StackId(2);
const LOADER: StackId = StackId(4);
const SIZE: u64 = 4000;
const STEP_NS: u64 = 10_000_000;
const STEPS: u64 = 6000;
const LOADING_STEPS: u64 = 200;
/// On average, in each step.
const LEAKED: u64 = 2;

#[derive(Clone, Copy, Debug)]
struct Job {
    appends: u64,
    length: u64,
    /// The steps between two bursts of the leak.
    period: u64,
    /// A freed block's address is the next to be handed out. Else none ever is again, as when holes are merged.
    reuses: bool,
    /// The line that fills the queue in the first steps, unless it was full before the trace.
    loader: Option<StackId>,
    /// The mean steps between two windows.
    pause: u64,
    /// How many size classes the blocks are spread over.
    classes: u64,
}

struct Heap {
    ledger: Ledger,
    process: ProcessId,
    random: fastrand::Rng,
    weight: u32,
    free: Vec<u64>,
    top: u64,
    classes: u64,
}

impl Heap {
    fn forked() -> (Self, Snapshot) {
        let (mut ledger, mut snapshot) = (Ledger::new(StackId(99)), Snapshot::default());
        let process = ledger.open_account(0, 0, true);
        snapshot.apply(&Update { processes: vec![(process, ProcessInfo::default())], ..Update::default() });
        let random = fastrand::Rng::with_seed(0);
        (Self { ledger, process, random, weight: 1, free: Vec::new(), top: 0, classes: 1 }, snapshot)
    }

    fn class_at(&self, address: u64) -> usize {
        fastrand::Rng::with_seed(address).u64(..self.classes) as usize
    }

    /// Each is a size class apart from the next.
    fn size(class: usize) -> u64 {
        if class == 0 { SIZE } else { 24 + 16 * class as u64 }
    }

    fn allocate(&mut self, time_ns: u64, stack: StackId) -> u64 {
        self.top += 4096;
        let address = self.free.pop().unwrap_or(self.top);
        let sample =
            (self.random.u32(..self.weight) == 0).then_some(Sample { stack, weight: self.weight, taken: true });
        let size = Self::size(self.class_at(address));
        self.ledger.apply(self.process, time_ns, Event::Allocated(Block { address, size, caller: 0, sample }));
        address
    }

    fn census(&mut self, time_ns: u64, counts: &[u64]) {
        let blocks = |(size, &count)| Blocks { class: SizeClass::of_request(size), count, bytes: count * (size + 16) };
        let blocks: Vec<_> = (0..).map(Self::size).zip(counts).map(blocks).collect();
        self.ledger.reconcile_with_census(self.process, Census::of_glibc(&blocks), StackId(3), time_ns);
    }

    fn publish_census(&mut self, time_ns: u64, counts: &[u64], snapshot: &mut Snapshot) {
        self.census(time_ns, counts);
        let mut update = Update::default();
        self.ledger.publish(time_ns, &mut update);
        snapshot.apply(&update);
    }
}

fn counters(snapshot: &Snapshot, stack: StackId) -> SiteCounters {
    snapshot.sites.rows().iter().find(|it| it.0.stack == stack).map(|it| it.1).unwrap_or_default()
}

/// The shares of the leaked blocks that the queue and the leak are given, after a minute seen in short windows. The
/// queue's includes what the line that filled it has gained, and in a launched job only the second half counts.
fn shares(job: Job, seed: u64) -> [f64; 2] {
    let (mut ledger, mut snapshot) = (Ledger::new(StackId(99)), Snapshot::default());
    let process = ledger.open_account(0, 0, false);
    snapshot.apply(&Update { processes: vec![(process, ProcessInfo::default())], ..Update::default() });
    let (random, weight) = (fastrand::Rng::with_seed(seed), (job.appends as u32 / 50).max(1));
    let mut heap =
        Heap { ledger, process, random, weight, free: Vec::new(), top: job.length * 4096, classes: job.classes };
    let older = if job.loader.is_some() { 0 } else { job.length };
    let mut queue: VecDeque<u64> = (1..=older).map(|index| index * 4096).collect();
    let (mut leaked, mut window, mut before) = (0, 0..3, [0.0; 3]);
    let figures = |snapshot: &Snapshot, leaked| {
        let live = |stack| counters(snapshot, stack).live_blocks;
        [live(QUEUE) + live(LOADER), live(LEAK), leaked].map(|blocks| blocks as f64)
    };
    let mut counts = vec![0; job.classes as usize];
    queue.iter().for_each(|&address| counts[heap.class_at(address)] += 1);
    heap.census(0, &counts);
    for step in 0..=STEPS {
        let time_ns = step * STEP_NS;
        if step == window.start {
            heap.ledger.apply(process, time_ns, Event::Probed { after_gap: false });
        } else if step == window.end {
            heap.ledger.apply(process, time_ns, Event::Unprobed);
            let start = step + heap.random.u64(job.pause / 2..job.pause * 3 / 2);
            window = start..start + 3;
        }
        let mut allocate = |heap: &mut Heap, stack, freed: Option<u64>| {
            let address = heap.allocate(time_ns, stack);
            counts[heap.class_at(address)] += 1;
            if let Some(address) = freed {
                heap.ledger.apply(process, time_ns, Event::Freeing { address, collecting: false });
                heap.free.extend(job.reuses.then_some(address));
                counts[heap.class_at(address)] -= 1;
            }
            address
        };
        while (queue.len() as u64) < job.length.min(job.length * (step + 1) / LOADING_STEPS) {
            queue.push_back(allocate(&mut heap, job.loader.unwrap(), None));
        }
        for _ in 0..if queue.len() as u64 == job.length { job.appends } else { 0 } {
            let oldest = queue.pop_front();
            queue.push_back(allocate(&mut heap, QUEUE, oldest));
        }
        for _ in 0..if step % job.period == job.period / 2 { LEAKED * job.period } else { 0 } {
            allocate(&mut heap, LEAK, None);
            leaked += 1;
        }
        if step % 200 == 0 {
            heap.publish_census(time_ns, &counts, &mut snapshot);
        }
        if job.loader.is_some() && step == STEPS / 2 {
            before = figures(&snapshot, leaked);
        }
    }
    let after = figures(&snapshot, leaked);
    [0, 1].map(|line| (after[line] - before[line]) / (after[2] - before[2]))
}

#[test]
fn a_bounded_queue_is_not_given_the_blocks_of_a_leak() {
    let (mut seed, mut wrong) = (0, Vec::new());
    for appends in [1, 2, 3, 10, 100, 400] {
        for (length, period) in [10, 2000, 1_000_000].into_iter().flat_map(|it| [(it, 1), (it, 40), (it, 400)]) {
            for (loader, reuses) in iproduct!([None, Some(LOADER)], [true, false]) {
                seed += 1;
                for classes in [1, 20].into_iter().filter(|&classes| classes == 1 || length <= 2000) {
                    let job = Job { appends, length, period, reuses, loader, pause: 100, classes };
                    let [queue, _] = shares(job, seed);
                    wrong.extend((queue >= 0.05).then(|| format!("{job:?}: {queue}")));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_blocks_with_which_a_queue_has_filled_itself_do_not_vouch_for_those_that_replace_them() {
    for ((appends, period, reuses), seed) in iproduct!([1, 2, 3, 10], [1, 40, 400], [true, false]).zip(0..) {
        let job = Job { appends, length: 200_000, period, reuses, loader: Some(QUEUE), pause: 100, classes: 1 };
        let [queue, _] = shares(job, seed);
        assert!(queue < 0.05, "{job:?}: {queue}");
    }
}

#[test]
fn a_line_that_has_filled_a_queue_is_not_given_a_leak_that_rare_windows_miss() {
    for (seed, pause) in [500, 2000, 20_000].into_iter().enumerate() {
        let job =
            Job { appends: 2, length: 20_000, period: 100, reuses: true, loader: Some(LOADER), pause, classes: 1 };
        let [others, _] = shares(job, seed as u64);
        assert!(others < 0.05, "{job:?}: {others}");
    }
}

#[test]
fn a_steady_leak_keeps_its_blocks_beside_a_queue_that_can_be_told_from_it() {
    for (appends, length) in [(0, 10), (10, 10), (10, 2000), (10, 1_000_000), (100, 2000), (100, 1_000_000)] {
        for classes in [1, 20] {
            let job = Job { appends, length, period: 1, reuses: true, loader: None, pause: 100, classes };
            let [_, leak] = shares(job, 1);
            assert!((0.9..=1.0).contains(&leak), "{job:?}: {leak}");
        }
    }
}

#[test]
fn what_a_worker_sets_up_after_its_fork_is_not_given_a_leak_that_no_window_has_seen() {
    let (mut heap, mut snapshot) = Heap::forked();
    let process = heap.process;
    heap.ledger.apply(process, 0, Event::Probed { after_gap: false });
    (0..10).for_each(|_| _ = heap.allocate(0, LOADER));
    heap.ledger.apply(process, STEP_NS, Event::Unprobed);
    for second in 1..20 {
        heap.publish_census(second * 100 * STEP_NS, &[10 + second * 200], &mut snapshot);
    }
    assert_eq!([LOADER, StackId(3)].map(|stack| counters(&snapshot, stack).live_blocks), [10, 3600]);
}

/// Its start-up is seen, then it loads in a pause, and then it leaks in bursts of which a window meets one.
fn after_a_load_in_a_pause() -> Snapshot {
    let (mut heap, mut snapshot) = Heap::forked();
    let process = heap.process;
    for second in 0..40 {
        let time_ns = second * 100 * STEP_NS;
        for (_, stack, blocks) in [(0, LOADER, 1000), (4, LEAK, 200)].into_iter().filter(|it| it.0 == second) {
            heap.ledger.apply(process, time_ns, Event::Probed { after_gap: false });
            (0..blocks).for_each(|_| _ = heap.allocate(time_ns, stack));
            heap.ledger.apply(process, time_ns + STEP_NS, Event::Unprobed);
        }
        let unseen = Bounds::exactly(if second < 4 { 0 } else { 1000 * second });
        heap.ledger.apply(process, time_ns + 2 * STEP_NS, Event::Unseen(unseen));
        heap.publish_census(
            time_ns + 50 * STEP_NS,
            &[if second == 0 { 1000 } else { 9000 + 200 * (second - 1) }],
            &mut snapshot,
        );
    }
    snapshot
}

#[test]
fn a_slow_leak_is_not_given_what_was_loaded_before_it_was_seen() {
    let snapshot = after_a_load_in_a_pause();
    let leak = counters(&snapshot, LEAK).live_blocks;
    assert!(leak.abs_diff(38 * 200) <= 38 * 200 / 4, "{leak}");
}

#[test]
fn a_line_that_ran_only_at_start_up_gets_none_of_the_calls_after_the_next_window() {
    let snapshot = after_a_load_in_a_pause();
    assert_eq!(counters(&snapshot, LOADER).allocations, 1000);
}

#[test]
fn a_load_that_was_seen_whole_stays_with_its_line_when_the_windows_return() {
    let (mut heap, mut snapshot) = Heap::forked();
    let process = heap.process;
    for event in [Event::Probed { after_gap: false }, Event::Unprobed, Event::Probed { after_gap: false }] {
        heap.ledger.apply(process, 0, event);
    }
    for second in 1..10 {
        let time_ns = second * 100 * STEP_NS;
        (0..if second == 1 { 1000 } else { 0 }).for_each(|_| _ = heap.allocate(time_ns, LOADER));
        (second == 5).then(|| heap.ledger.apply(process, time_ns, Event::Unprobed));
        heap.publish_census(time_ns, &[1000], &mut snapshot);
    }
    assert_eq!(counters(&snapshot, LOADER).live_blocks, 1000);
}

/// A hundred blocks come in a calm of ten seconds, and then the census finds more and more while no window opens.
#[test]
fn a_line_is_given_the_growth_of_a_pause_only_if_it_was_no_single_burst_that_ended_the_calm() {
    for (steps_apart, gains) in [(0, false), (10, true)] {
        let (mut heap, mut snapshot) = Heap::forked();
        let (process, calm_ns) = (heap.process, 1000 * STEP_NS);
        heap.ledger.apply(process, 0, Event::Probed { after_gap: false });
        (0..100).rev().for_each(|index| _ = heap.allocate(calm_ns - index * steps_apart * STEP_NS, LOADER));
        heap.ledger.apply(process, calm_ns, Event::Unprobed);
        for second in 0..10 {
            heap.publish_census(calm_ns + second * 100 * STEP_NS, &[100 + second * 10], &mut snapshot);
        }
        assert_eq!(counters(&snapshot, LOADER).live_blocks, if gains { 190 } else { 100 });
    }
}

/// In a calm of ten seconds one line loads a queue and another begins to turn it over. Then no window opens.
#[test]
fn lines_that_shared_a_size_in_a_calm_are_not_given_the_growth_of_the_pause() {
    let (mut heap, mut snapshot) = Heap::forked();
    let (process, calm_ns) = (heap.process, 1000 * STEP_NS);
    heap.ledger.apply(process, 0, Event::Probed { after_gap: false });
    let loaded: Vec<_> = (0..900).map(|step| heap.allocate(step * STEP_NS, LOADER)).collect();
    for (step, address) in (900..1000).zip(loaded) {
        heap.allocate(step * STEP_NS, QUEUE);
        heap.ledger.apply(process, step * STEP_NS, Event::Freeing { address, collecting: false });
    }
    heap.ledger.apply(process, calm_ns, Event::Unprobed);
    for second in 0..10 {
        heap.publish_census(calm_ns + second * 100 * STEP_NS, &[900 + second * 100], &mut snapshot);
    }
    assert_eq!([LOADER, QUEUE].map(|stack| counters(&snapshot, stack).live_blocks), [800, 100]);
}
