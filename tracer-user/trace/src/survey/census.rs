//! Adds up the chunks of a heap walk.

use std::collections::BTreeMap;
use std::ops::Range;

use alloctop_core::model::{Blocks, Census, CensusCounters, NoCensus, Part, SizeClass, VmCounters};

use super::residency::Residency;
use crate::allocators::glibc::heap::{Chunk, Heap, State, Visitor, free_share};
use crate::os::pages::page_size;

/// A census is withheld if more than one part in this many of the heap went unread.
pub const TOLERATED_UNREAD: u64 = 50;
/// How many free chunks are kept for merging with their neighbours (64 MiB). Further ones are judged singly.
const MAX_HOLES: usize = 4 << 20;
/// `malloc_trim` spares a free chunk's header and its four links.
const FREE_HEADER: u64 = 48;
const EXACT_CLASSES: usize = SizeClass::LARGEST_EXACT as usize / 16 + 1;

pub struct CensusBuilder<'a> {
    residency: &'a Residency,
    /// Neighbouring chunks in use, not yet added to `live`.
    live_span: Range<u64>,
    live: Part,
    free: Part,
    fast: Part,
    free_bytes: u64,
    /// The present arena's free chunks.
    holes: Vec<Range<u64>>,
    /// Its top chunk, and whether `malloc_trim` can shorten that.
    top: Option<(u64, bool)>,
    trimmable: u64,
    small_counts: [u64; EXACT_CLASSES],
    large: BTreeMap<SizeClass, Blocks>,
}

impl<'a> CensusBuilder<'a> {
    pub fn new(residency: &'a Residency) -> Self {
        Self {
            residency,
            live_span: 0..0,
            live: Part::default(),
            free: Part::default(),
            fast: Part::default(),
            free_bytes: 0,
            holes: Vec::new(),
            top: None,
            trimmable: 0,
            small_counts: [0; EXACT_CLASSES],
            large: BTreeMap::new(),
        }
    }

    pub fn live(&self) -> Part {
        (self.live + self.residency.anonymous_in(self.live_span.clone())).saturating_sub(self.fast)
    }

    pub fn free(&self) -> Part {
        self.free
    }

    pub fn into_census(self, heap: &Heap, &VmCounters { swap, mapped, .. }: &VmCounters) -> Result<Census, NoCensus> {
        // glibc's totals are the target's to write. A sound heap may have grown since the address space was measured.
        if heap.arena_bytes.max(self.free_bytes).saturating_add(heap.mmapped) / 2 > mapped {
            return Err(NoCensus::Unsettled);
        }
        if heap.unread > heap.arena_bytes / TOLERATED_UNREAD {
            return Err(if swap > 0 { NoCensus::Swapped } else { NoCensus::Unsettled });
        }
        let small = (0..).step_by(16).zip(self.small_counts).filter(|(_, count)| *count > 0);
        let small = small.map(|(size, count)| Blocks { class: SizeClass(size), count, bytes: size * count });
        Ok(Census {
            counters: CensusCounters {
                in_use: heap.arena_bytes.saturating_sub(self.free_bytes),
                free: self.free_bytes,
                mmapped: heap.mmapped,
            },
            arenas: heap.arenas,
            resident_free: self.free.rss,
            trimmable: self.trimmable,
            unread: heap.unread + heap.mmapped_unseen,
            sizes: small.chain(self.large.into_values()).collect(),
        })
    }

    fn add_live(&mut self, range: Range<u64>) {
        if self.live_span.end == range.start {
            self.live_span.end = range.end;
        } else {
            self.live += self.residency.anonymous_in(std::mem::replace(&mut self.live_span, range));
        }
    }

    #[inline]
    fn add_blocks(&mut self, size: u64, count: u64) {
        if size <= SizeClass::LARGEST_EXACT {
            self.small_counts[size as usize / 16] += count;
        } else if count > 0 {
            let class = SizeClass::of_chunk(size);
            let blocks = self.large.entry(class).or_insert(Blocks { class, count: 0, bytes: 0 });
            blocks.count += count;
            blocks.bytes += size * count;
        }
    }

    fn add_free(&mut self, range: Range<u64>) -> Part {
        let resident = self.residency.anonymous_in(range.clone());
        self.free_bytes += range.end - range.start;
        self.free += resident;
        if self.holes.len() < MAX_HOLES {
            self.holes.push(range);
        } else {
            self.trim(range);
        }
        resident
    }

    /// Counts the whole pages that `malloc_trim` gives back from one merged free chunk.
    fn trim(&mut self, hole: Range<u64>) {
        let stuck = self.top.is_some_and(|(top, can_shrink)| hole.contains(&top) && !can_shrink);
        let pages = (hole.start + FREE_HEADER).next_multiple_of(page_size())..hole.end - hole.end % page_size();
        if !stuck && !pages.is_empty() {
            self.trimmable += self.residency.anonymous_in(pages).rss;
        }
    }
}

impl Visitor for CensusBuilder<'_> {
    #[inline]
    fn chunk(&mut self, chunk: Chunk) {
        let range = chunk.address..chunk.address + chunk.size;
        match chunk.state {
            State::InUse | State::Mapped => {
                self.add_blocks(chunk.size, 1);
                self.add_live(range);
            }
            State::Bookkeeping => self.add_live(range),
            State::Free => _ = self.add_free(range),
            State::Top { at_break } => {
                self.top = Some((chunk.address, at_break));
                self.add_free(range);
            }
            State::Fast => {
                let count = &mut self.small_counts[chunk.size as usize / 16];
                *count = count.saturating_sub(1);
                let resident = self.add_free(range);
                self.fast += resident;
            }
            State::Foreign | State::Unread => {}
        }
    }

    fn skipped(&mut self, range: Range<u64>, sample: &[Chunk]) {
        let (resident, bytes, share) =
            (self.residency.anonymous_in(range.clone()), range.end - range.start, free_share(sample));
        self.free += resident.times(share);
        self.live += resident.saturating_sub(resident.times(share));
        self.free_bytes += (bytes as f64 * share) as u64;
        let times = bytes as f64 / sample.iter().map(|it| it.size).sum::<u64>().max(1) as f64;
        for (index, chunk) in sample.iter().enumerate() {
            // Rounded so that the counts add up.
            let count = (times * (index + 1) as f64).round() as u64 - (times * index as f64).round() as u64;
            match chunk.state {
                State::InUse => self.add_blocks(chunk.size, count),
                State::Free => self.trimmable += chunk.size.saturating_sub(page_size() + FREE_HEADER) * count,
                _ => {}
            }
        }
    }

    /// `malloc_trim` first merges the fastbins' chunks with their free neighbours.
    fn arena_done(&mut self) {
        let mut holes = std::mem::take(&mut self.holes);
        holes.sort_unstable_by_key(|hole| hole.start);
        // What follows the top belongs to another segment.
        let top = self.top.map(|(address, _)| address);
        for neighbours in holes.chunk_by(|low, high| low.end == high.start && Some(low.start) != top) {
            self.trim(neighbours[0].start..neighbours[neighbours.len() - 1].end);
        }
        self.top = None;
    }
}
