//! The call figures of a process that is probed in windows.
//!
//! The scheduler estimates how many allocations the pauses missed. The recent windows say what those were like, and the
//! census how many blocks they left. So frees are not estimated by themselves: they are the allocations less the
//! blocks.

use std::collections::VecDeque;

use alloctop_core::model::{Bounds, CallCounters};

use super::tally::Tally;

/// What is left of the sample each time a window opens. Pooling windows evens out which part of a step each one saw.
pub const SAMPLE_FADE: f64 = 0.75;
/// A census counts the allocations only of a process that keeps this share of its blocks.
const MIN_KEPT: f64 = 0.5;
/// That count is good to this share, and to this share of the blocks that are not kept.
const CENSUS_ERROR: f64 = 0.05;
const KEPT_ERROR: f64 = 0.3;
/// If the CPU time was enough for many more, or the heap grew for many more, those may have come and gone.
const MIN_OF_ESTIMATE: f64 = 0.75;
const MAX_HEAP_OVER_BLOCKS: f64 = 1.25;
const BLOCK_OVERHEAD_BYTES: u64 = 16;
const HEAP_PADDING_BYTES: u64 = 1 << 20;
/// A census is applied within this many estimates of when it was taken.
const REMEMBERED_ESTIMATES: usize = 8;

/// Allocations, frees of any block, and bytes allocated.
type Totals = [f64; 3];

/// What a census found.
#[derive(Clone, Copy)]
pub struct Census {
    pub time_ns: u64,
    /// The blocks that are newer than the trace, and how many of the older ones have gone.
    pub live: Tally,
    pub older_gone: u64,
    /// What malloc has taken from the kernel for its heaps.
    pub heap_bytes: u64,
}

#[derive(Default)]
pub struct Unseen {
    /// The totals when the present window opened, and what earlier windows left in the sample.
    window_start: Totals,
    sample: Totals,
    /// How many times the sample has been added since that window opened, and all that has been added.
    times_sample: f64,
    added: Totals,
    /// The scheduler's estimates with their times, the newest last.
    estimates: VecDeque<(u64, Bounds)>,
    baseline: Baseline,
    /// The last census, and the blocks that the unseen calls had left by then.
    census: Option<(Census, u64)>,
    counted: Counted,
    /// In a window, a free may be of a block from a pause, and so is not known to be of an older one.
    is_in_window: bool,
    unmatched_at_start: u64,
    unmatched_in_windows: u64,
}

/// The moment from which the census counts blocks: an exec, or the first census.
#[derive(Default)]
struct Baseline {
    estimate: Bounds,
    allocations: Bounds,
    added: Totals,
    /// Allocations less frees that were seen before the exec.
    seen_net: f64,
    heap_bytes: u64,
}

/// The last time that a census reported how many allocations there were.
#[derive(Clone, Copy, Default)]
struct Counted {
    time_ns: u64,
    allocations: Bounds,
    /// The scheduler's last estimate before it, and the low end of its first one after it.
    before: Bounds,
    low_after: Option<u64>,
    kept: f64,
}

impl Unseen {
    /// Keeps `fade` of the sample so far. `is_calm` unless the probes have just come back after a pause.
    pub fn begin_window(&mut self, seen: &CallCounters, fade: f64, is_calm: bool) {
        self.sample = self.sample(seen).map(|figure| figure * fade);
        self.unmatched_in_windows = self.unmatched_in_windows(seen);
        (self.window_start, self.times_sample) = (totals(seen), 0.0);
        (self.is_in_window, self.unmatched_at_start) = (!is_calm, seen.unmatched_frees);
    }

    fn sample(&self, seen: &CallCounters) -> Totals {
        std::array::from_fn(|index| self.sample[index] + totals(seen)[index] - self.window_start[index])
    }

    fn unmatched_in_windows(&self, seen: &CallCounters) -> u64 {
        self.unmatched_in_windows + if self.is_in_window { seen.unmatched_frees - self.unmatched_at_start } else { 0 }
    }

    /// Adds the scheduler's estimate. Returns what the new calls make of a figure of the sample, in such a way that
    /// rounding errors do not add up.
    pub fn extend(&mut self, seen: &CallCounters, time_ns: u64, estimate: Bounds) -> impl Fn(f64) -> u64 + use<> {
        if self.estimates.len() == REMEMBERED_ESTIMATES {
            self.estimates.pop_front();
        }
        self.estimates.push_back((time_ns, estimate));
        let (sample, before) = (self.sample(seen), self.times_sample);
        let more = if sample[0] < 1.0 { 0.0 } else { (estimate.estimate as f64 - self.added[0]).max(0.0) / sample[0] };
        self.added = std::array::from_fn(|index| self.added[index] + sample[index] * more);
        self.times_sample += more;
        if self.census.is_some_and(|(census, _)| time_ns <= census.time_ns) {
            self.count_by_census();
        } else {
            self.counted.low_after.get_or_insert(estimate.low);
        }
        move |figure| ((figure * (before + more)).round() - (figure * before).round()) as u64
    }

    /// Allocations for each one that was seen.
    pub fn calls_per_seen(&self, seen: &CallCounters) -> f64 {
        1.0 + self.allocations().estimate as f64 / seen.allocations.max(1) as f64
    }

    /// `seen` is given after an exec, whose heap is empty. A first census knows the blocks that were seen before it.
    pub fn count_blocks_from_here(&mut self, seen: Option<&CallCounters>, heap_bytes: u64) {
        let (estimate, allocations, added) = (self.estimate_at(u64::MAX), self.allocations(), self.added);
        self.baseline = Baseline { estimate, allocations, added, seen_net: seen.map_or(0.0, net), heap_bytes };
        (self.census, self.counted.kept) = (None, 0.0);
    }

    pub fn reconcile_with_census(&mut self, seen: &CallCounters, census: Census) {
        self.census = Some((census, (census.live.count as f64 - net(seen) + self.baseline.seen_net) as u64));
        self.count_by_census();
    }

    /// A process that keeps most of its blocks has made as many allocations as the census shows, however fast.
    fn count_by_census(&mut self) {
        let Some((Census { time_ns, live, heap_bytes, .. }, left)) = self.census else { return };
        let (baseline, before) = (&self.baseline, self.estimate_at(time_ns));
        let kept = 1.0 - (self.added[1] - baseline.added[1]) / (self.added[0] - baseline.added[0]);
        let (calls, estimated) = (left as f64 / kept, before.estimate.saturating_sub(baseline.estimate.estimate));
        let in_blocks = (live.bytes + live.count * BLOCK_OVERHEAD_BYTES) as f64;
        let taken = heap_bytes.saturating_sub(baseline.heap_bytes + HEAP_PADDING_BYTES) as f64;
        if kept >= MIN_KEPT && calls >= estimated as f64 * MIN_OF_ESTIMATE && taken <= in_blocks * MAX_HEAP_OVER_BLOCKS
        {
            let error = CENSUS_ERROR + (1.0 - kept) * KEPT_ERROR;
            let [low, estimate, high] = [1.0 - error, 1.0, 1.0 + error].map(|share| (calls * share) as u64);
            let allocations = baseline.allocations + Bounds { low, estimate, high };
            let after = self.estimates.iter().find(|(estimated_ns, _)| *estimated_ns > time_ns);
            self.counted = Counted { time_ns, allocations, before, low_after: after.map(|(_, it)| it.low), kept };
        }
    }

    fn estimate_at(&self, time_ns: u64) -> Bounds {
        let known = self.estimates.iter().rfind(|(estimated_ns, _)| *estimated_ns <= time_ns);
        known.map_or(self.baseline.estimate, |&(_, estimate)| estimate)
    }

    /// By the last census that could count them, and by the scheduler's estimates since.
    fn allocations(&self) -> Bounds {
        let (Counted { allocations, before, low_after, time_ns, .. }, now) = (self.counted, self.estimate_at(u64::MAX));
        // The first estimate after a census may be of calls that it has counted.
        let low_before = if time_ns == 0 { 0 } else { low_after.unwrap_or(now.low) };
        let estimate = now.estimate.saturating_sub(before.estimate);
        let high = now.high.saturating_sub(before.high).max(estimate);
        allocations + Bounds { low: now.low.saturating_sub(low_before), estimate, high }
    }

    /// `seen` has the calls that were seen, and the live figures as the census has them.
    pub fn scale_up(&self, seen: CallCounters) -> CallCounters {
        let (unseen, counted) = (self.allocations(), self.counted);
        let bytes_each = self.added[2] / self.added[0].max(1.0);
        let (census, left) = self.census.unzip();
        let is_counted = census.is_some_and(|census| census.time_ns == counted.time_ns);
        // Blocks that the windows did not lead us to expect come from calls that the estimate may have missed.
        let expected = (self.added[0] - self.baseline.added[0]) - (self.added[1] - self.baseline.added[1]);
        let surprise = if is_counted { 0 } else { left.unwrap_or(0).saturating_sub(expected as u64) };
        let mut all = Bounds::exactly(seen.allocations) + unseen + Bounds { high: surprise, ..Bounds::default() };

        let mut live = Tally { count: seen.live_blocks, bytes: seen.live_bytes };
        if is_counted && all.is_narrow() {
            // Else all that it has kept since the census would pass for freed.
            let count = (unseen.estimate - counted.allocations.estimate) as f64 * counted.kept;
            live += Tally { count: count as u64, bytes: (count * bytes_each) as u64 };
        }
        let least = live.count;
        all = Bounds { low: all.low.max(least), estimate: all.estimate.max(least), high: all.high.max(least) };
        let unseen_bytes = ((all.estimate - seen.allocations) as f64 * bytes_each) as u64;
        let surely_older = seen.unmatched_frees - self.unmatched_in_windows(&seen);
        CallCounters {
            allocations: all.estimate,
            allocations_low: Some(all.low),
            allocations_high: Some(all.high),
            frees: all.estimate - live.count,
            unmatched_frees: surely_older.max(census.map_or(0, |census| census.older_gone)),
            allocated_bytes: seen.allocated_bytes.saturating_add(unseen_bytes).max(live.bytes),
            live_blocks: live.count,
            live_bytes: live.bytes,
            peak_live_bytes: seen.peak_live_bytes.max(live.bytes),
            ..seen
        }
    }
}

fn totals(calls: &CallCounters) -> Totals {
    [calls.allocations, calls.frees + calls.unmatched_frees, calls.allocated_bytes].map(|total| total as f64)
}

fn net(calls: &CallCounters) -> f64 {
    let [allocations, frees, _] = totals(calls);
    allocations - frees
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One window of 10,000 allocations of 40 bytes, one pause, and a census.
    fn counters(frees: u64, estimate: Bounds, blocks: u64, heap_bytes: u64) -> CallCounters {
        let seen = CallCounters { allocations: 10_000, frees, allocated_bytes: 400_000, ..CallCounters::default() };
        let live = Tally { count: blocks, bytes: blocks * 40 };
        let mut unseen = Unseen::default();
        unseen.count_blocks_from_here(None, 0);
        unseen.extend(&seen, 1, estimate)(0.0);
        unseen.reconcile_with_census(&seen, Census { time_ns: 2, live, older_gone: 0, heap_bytes });
        let all = unseen.scale_up(CallCounters { live_blocks: live.count, live_bytes: live.bytes, ..seen });
        assert_eq!(all.allocations - all.frees, blocks);
        assert!(all.allocations_low.unwrap() >= blocks && all.allocated_bytes >= live.bytes);
        all
    }

    const VAGUE: Bounds = Bounds { low: 100_000, estimate: 250_000, high: 50_000_000 };

    #[test]
    fn the_census_counts_a_burst_that_keeps_its_blocks() {
        let all = counters(0, VAGUE, 2_000_000, 96_000_000);
        assert_eq!((all.allocations, all.frees), (2_000_000, 0));
        assert!(all.allocations_high.unwrap() <= 2_100_000);
    }

    #[test]
    fn it_does_not_when_the_heap_grew_for_many_more_blocks_than_are_left() {
        assert!(counters(0, VAGUE, 500_000, 96_000_000).allocations_high.unwrap() >= 2_000_000);
    }

    #[test]
    fn blocks_that_the_windows_did_not_foretell_raise_the_range() {
        let narrow = Bounds { low: 240_000, estimate: 250_000, high: 260_000 };
        let all = counters(10_000, narrow, 2_000_000, 96_000_000);
        assert_eq!((all.allocations_low, all.allocations_high), (Some(2_000_000), Some(2_270_000)));
    }
}
