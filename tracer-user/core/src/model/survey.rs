//! What a look at a process from outside finds. Sizes are bytes, and `None` means not measured.

use super::allocator::Heap;
use super::breakdown::Breakdown;
use super::counters::{CensusCounters, Memory};

/// The kernel's running counters for a process, which cost it nothing to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VmCounters {
    pub rss: u64,
    pub anonymous: u64,
    pub file: u64,
    pub shared_memory: u64,
    /// Private memory that is swapped out. Not part of `rss`.
    pub swap: u64,
    /// Private writable address space, touched or not.
    pub writable: u64,
    /// All of its address space.
    pub mapped: u64,
    pub threads: u64,
}

/// One full survey of one process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    pub vm: VmCounters,
    pub memory: Memory,
    /// Exactly one of `census` and `no_census` is set.
    pub census: Option<Census>,
    pub no_census: Option<NoCensus>,
    /// Those that are in use, glibc's first.
    pub heaps: Vec<Heap>,
    pub breakdown: Breakdown,
    /// The part of its transparent huge pages that holds only zeros, by a sample.
    pub empty_huge_bytes: Option<u64>,
    pub cost: Cost,
}

/// The allocators' heaps, blocks older than the trace included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub counters: CensusCounters,
    pub arenas: u64,
    /// The part of `counters.free` that is in memory.
    pub resident_free: u64,
    /// How far `malloc_trim(0)` would lower RSS.
    pub trimmable: u64,
    /// Bytes that the walk had to step over. They count as in use, but are in no size class.
    pub unread: u64,
    /// Blocks in use, directly mapped ones included, smallest first. Empty classes are left out.
    pub sizes: Vec<Blocks>,
}

/// Why a survey has no census.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum NoCensus {
    #[strum(to_string = "it uses no allocator whose heap alloctop can read")]
    NoGlibc,
    #[strum(to_string = "its glibc keeps the heap in a layout that failed validation")]
    UnknownLayout,
    /// Passes by itself: the next survey may succeed.
    #[strum(to_string = "its heap changed too fast to be read, or is damaged")]
    Unsettled,
    #[strum(to_string = "too much of its heap is swapped out, and reading it would bring it back in")]
    Swapped,
}

/// The blocks in use of one size class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Blocks {
    pub class: SizeClass,
    pub count: u64,
    /// With malloc's headers and padding.
    pub bytes: u64,
}

/// A range of chunk sizes, named by the largest: one size up to 1 KiB, then eight ranges for each power of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SizeClass(pub u64);

impl SizeClass {
    pub const LARGEST_EXACT: u64 = 1024;

    /// The class of the chunk that glibc cuts for `malloc(size)`.
    ///
    /// A block can land one class higher, when glibc adds a rest too small to stand alone.
    pub fn of_request(size: u64) -> Self {
        Self::of_chunk((size.saturating_add(8 + 15) & !15).max(32))
    }

    pub fn of_chunk(size: u64) -> Self {
        Self(size.checked_next_multiple_of(Self::width_at(size)).unwrap_or(u64::MAX))
    }

    /// The smallest chunk of this class.
    pub fn smallest(self) -> u64 {
        self.0.saturating_sub(Self::width_at(self.0) - 16)
    }

    fn width_at(size: u64) -> u64 {
        if size <= Self::LARGEST_EXACT { 16 } else { 1 << ((size - 1).ilog2() - 3) }
    }
}

/// What a survey cost, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The surveying thread's CPU time.
    pub cpu_ns: u64,
    /// Time spent in reads that make the target's `mmap` and `brk` wait.
    pub blocking_ns: u64,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn requests_fall_in_the_class_of_their_chunk() {
        let classes = [0, 24, 25, 1016, 1017, 4096, 1 << 20, u64::MAX].map(|size| SizeClass::of_request(size).0);
        assert_eq!(classes, [32, 32, 48, 1024, 1152, 4608, 9 << 17, u64::MAX]);
    }

    proptest! {
        #[test]
        fn a_class_holds_its_chunks_and_no_others(units in 2u64..1 << 20, shift in 0u32..30) {
            let size = units << shift << 4;
            let class = SizeClass::of_chunk(size);
            prop_assert!((class.smallest()..=class.0).contains(&size));
            prop_assert_eq!(SizeClass::of_chunk(class.0), class);
            prop_assert_eq!(SizeClass::of_chunk(class.smallest()), class);
            prop_assert!(SizeClass::of_chunk(class.smallest() - 16) < class);
        }
    }
}
