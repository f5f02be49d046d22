//! The numbers of a process and of a site. Sizes are bytes, and `None` means not measured.
//!
//! The fields of those that are serialized are fields of the JSON report, and so must keep their names.

use std::ops::{Add, AddAssign};

use serde::Serialize;

use super::breakdown::Breakdown;
use super::device::{Device, DeviceCounters};
use super::limit::Limit;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessCounters {
    /// `None` if its calls were never probed.
    pub calls: Option<CallCounters>,
    /// Every call since the gap was seen: no windows, no lost events.
    pub exact: bool,
    /// Time from its birth, and from each exec, until its probes were in place.
    pub gap_ns: Option<u64>,
    /// How long it has been traced, without the gap.
    pub traced_ns: u64,
    /// The part of `traced_ns` during which calls were probed.
    pub probed_ns: u64,
    pub lost_events: u64,
    pub heap_top: Option<HeapTop>,
    /// Anonymous ranges mapped while traced, still mapped, and not `PROT_NONE`.
    pub mapped_bytes: u64,
    /// Handed back with `madvise`, in total.
    pub released_bytes: u64,
    pub memory: Memory,
    pub census: Option<CensusCounters>,
    /// Of the heap's free bytes: those that are resident, and what `malloc_trim` would return.
    pub resident_free: Option<u64>,
    pub trimmable: Option<u64>,
    /// As of the last survey, like `census` and all of `memory` but `rss`.
    pub breakdown: Option<Breakdown>,
    pub surveyed_ns: Option<u64>,
    /// The limit that it will meet first, and the room left under it.
    pub limit: Option<Limit>,
    /// Time that tracing has taken from it, as estimated.
    pub overhead_ns: u64,
    /// As fresh as `memory.rss`.
    pub resident: Option<Resident>,
    /// The shared memory that it maps, as of the last survey: segments, and how much of them is in memory.
    pub shared_segments: Option<u64>,
    pub shared_segment_bytes: Option<u64>,
    /// What its own writes have copied since a fork, as estimated from page faults.
    pub copied_bytes: Option<u64>,
    pub threads: Option<u64>,
    /// The part of its transparent huge pages that holds only zeros, as of the last survey. Always an estimate.
    pub empty_huge_bytes: Option<u64>,
    /// In files under `/dev/shm` that processes below it made while traced, and left behind as they exited.
    pub abandoned_bytes: Option<u64>,
    /// How many of its allocators have a heap that the census leaves out. Without it, the census is glibc's alone.
    pub unread_heaps: Option<u64>,
    /// In order. Empty until it is seen to use one.
    pub devices: Vec<DeviceCounters>,
    /// The sums over those.
    pub device_live_bytes: Option<u64>,
    pub device_reserved_bytes: Option<u64>,
}

impl ProcessCounters {
    /// Its call figures, if the counts of allocations and frees and the bytes allocated are good enough to be shown.
    pub fn counted_calls(&self) -> Option<CallCounters> {
        self.calls.filter(|calls| calls.allocation_bounds().is_narrow())
    }

    pub fn device(&self, device: Device) -> Option<&DeviceCounters> {
        self.devices.iter().find(|it| it.device == device)
    }

    pub fn set_devices(&mut self, devices: Vec<DeviceCounters>) {
        let sum = |of: fn(&DeviceCounters) -> u64| devices.iter().map(of).reduce(u64::saturating_add);
        (self.device_live_bytes, self.device_reserved_bytes) = (sum(|it| it.live_bytes), sum(|it| it.reserved_bytes));
        self.devices = devices;
    }

    /// The share of its traced time during which calls were probed.
    pub fn coverage(&self) -> f64 {
        match (self.calls, self.traced_ns) {
            (None, _) => 0.0,
            (Some(_), 0) => 1.0,
            (Some(_), traced) => (self.probed_ns as f64 / traced as f64).min(1.0),
        }
    }
}

/// Calls of the malloc family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallCounters {
    pub allocations: u64,
    pub frees: u64,
    pub unmatched_frees: u64,
    pub allocated_bytes: u64,
    pub live_blocks: u64,
    pub live_bytes: u64,
    pub peak_live_bytes: u64,
    /// Blocks that were live when events went unseen. They may have been freed since, so they are not live.
    pub unknown_blocks: u64,
    pub unknown_bytes: u64,
    /// For a process that is probed in windows: the 95% interval of `allocations`.
    pub allocations_low: Option<u64>,
    pub allocations_high: Option<u64>,
}

impl CallCounters {
    pub fn allocation_bounds(self) -> Bounds {
        let (estimate, or_exact) = (self.allocations, |bound: Option<u64>| bound.unwrap_or(self.allocations));
        Bounds { low: or_exact(self.allocations_low), estimate, high: or_exact(self.allocations_high) }
    }

    /// They are as unsure as the allocations, since the difference is known.
    pub fn free_bounds(self) -> Bounds {
        let Bounds { low, estimate, high } = self.allocation_bounds();
        let [low, high] = [low, high].map(|bound| self.frees.saturating_add(bound).saturating_sub(estimate));
        Bounds { low, estimate: self.frees, high }
    }
}

/// An estimate, and the interval in which the truth lies 19 times in 20.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub low: u64,
    pub estimate: u64,
    pub high: u64,
}

impl Add for Bounds {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            low: self.low.saturating_add(other.low),
            estimate: self.estimate.saturating_add(other.estimate),
            high: self.high.saturating_add(other.high),
        }
    }
}

impl Bounds {
    pub fn exactly(value: u64) -> Self {
        Self { low: value, estimate: value, high: value }
    }

    /// Whether the estimate is within a quarter of every value in the interval.
    pub fn is_narrow(self) -> bool {
        [self.low, self.high].into_iter().all(|truth| self.estimate.abs_diff(truth) <= truth / 4)
    }
}

/// The program break: two addresses, and how far it moved up and down in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HeapTop {
    pub first: u64,
    pub last: u64,
    pub grown: u64,
    pub shrunk: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Memory {
    pub rss: Option<u64>,
    pub pss: Option<u64>,
    pub uss: Option<u64>,
}

/// The kernel's own division of RSS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resident {
    pub anonymous: u64,
    pub file: u64,
    pub shared_memory: u64,
    /// Anonymous memory that is swapped out, and so outside RSS.
    pub swapped: u64,
    /// Its private writable address space, touched or not.
    pub writable: u64,
}

/// The allocators' heaps as read from outside, blocks older than the trace included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CensusCounters {
    pub in_use: u64,
    pub free: u64,
    pub mmapped: u64,
}

impl CensusCounters {
    /// Bytes in use, directly mapped ones included.
    pub fn held(self) -> u64 {
        self.in_use.saturating_add(self.mmapped)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteCounters {
    /// False when scaled up from samples or windows.
    pub exact: bool,
    /// Its process has only a range for its allocations, so the next two are good only for comparing sites.
    pub is_uncounted: bool,
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub live_blocks: u64,
    pub live_bytes: u64,
    /// Its live bytes at the moment when its process held most.
    pub peak_bytes: u64,
    pub unknown_blocks: u64,
    pub unknown_bytes: u64,
    /// Frees and unmaps of 1 MiB or more.
    pub large_frees: Frees,
    /// Those of `large_frees` that Python's cyclic collector made.
    pub collected: Frees,
    /// Pages first touched here, or in what was mapped here, that are still in memory. Always an estimate.
    pub resident_bytes: u64,
    /// Pages of what was mapped here that were copied on write after a fork. Always an estimate.
    pub copied_bytes: u64,
    /// Blocks and mappings by [`SIZE_BOUNDS`], and those that were seen freed by [`LIFETIME_BOUNDS_NS`]. They count
    /// only the time in which calls were probed, so read them as shares.
    pub sizes: Tallies,
    pub lifetimes: Tallies,
}

/// Counts of values under each of five bounds, and of the rest.
pub type Tallies = [u64; 6];
pub const SIZE_BOUNDS: [u64; 5] = [128, 1 << 10, 64 << 10, 1 << 20, 32 << 20];
pub const LIFETIME_BOUNDS_NS: [u64; 5] = [100_000, 10_000_000, 1_000_000_000, 10_000_000_000, 100_000_000_000];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Frees {
    pub blocks: u64,
    pub bytes: u64,
    /// The sum of the blocks' lifetimes.
    pub lifetime_us: u64,
}

impl SiteCounters {
    /// The start of a sum.
    pub fn zero() -> Self {
        Self { exact: true, ..Self::default() }
    }
}

/// Sums saturate, since a recording can hold any number.
impl AddAssign for SiteCounters {
    fn add_assign(&mut self, other: Self) {
        self.exact &= other.exact;
        self.is_uncounted |= other.is_uncounted;
        let add = |sum: &mut u64, part| *sum = sum.saturating_add(part);
        add(&mut self.allocations, other.allocations);
        add(&mut self.allocated_bytes, other.allocated_bytes);
        add(&mut self.live_blocks, other.live_blocks);
        add(&mut self.live_bytes, other.live_bytes);
        add(&mut self.peak_bytes, other.peak_bytes);
        add(&mut self.unknown_blocks, other.unknown_blocks);
        add(&mut self.unknown_bytes, other.unknown_bytes);
        add(&mut self.resident_bytes, other.resident_bytes);
        add(&mut self.copied_bytes, other.copied_bytes);
        self.sizes.iter_mut().zip(other.sizes).for_each(|(sum, part)| add(sum, part));
        self.lifetimes.iter_mut().zip(other.lifetimes).for_each(|(sum, part)| add(sum, part));
        for (sum, part) in [(&mut self.large_frees, other.large_frees), (&mut self.collected, other.collected)] {
            add(&mut sum.blocks, part.blocks);
            add(&mut sum.bytes, part.bytes);
            add(&mut sum.lifetime_us, part.lifetime_us);
        }
    }
}
