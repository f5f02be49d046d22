//! Recognises glibc's heap and CPython's pools in another process's memory, without symbols.
//!
//! This module does no I/O. The memory changes while it is read and may hold anything, so every size is bounded by
//! what contains it, and the number of reads by the number of resident pages. Layouts are those of 64-bit targets.

mod arena;
mod chunks;
mod fastbins;
mod scan;
mod walk;

use std::ops::Range;

use alloctop_core::model::NoCensus;
use arena::Malloc;
pub use arena::SearchAreas;
pub use chunks::{Chunk, State, Visitor, free_share};

use crate::allocators::reader::{ADDRESS_LIMIT, BoundedReader, Reader, without};

/// The totals of a glibc heap that its chunks do not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heap {
    pub arenas: u64,
    /// What the arenas have taken from the system.
    pub arena_bytes: u64,
    /// The part of that which the walk did not see.
    pub unread: u64,
    pub mmapped: u64,
    /// The part of that whose chunks were not found.
    pub mmapped_unseen: u64,
}

#[derive(Clone, Debug)]
pub struct Contents {
    pub heap: Result<Heap, NoCensus>,
    pub python_pools: Vec<Range<u64>>,
    /// The address space that is neither malloc's nor Python's, and did not vanish while it was read.
    pub other: Vec<Range<u64>>,
}

/// `taken` is what other allocators have.
pub fn read(
    memory: &impl Reader,
    areas: &SearchAreas,
    taken: &mut [Range<u64>],
    visitor: &mut impl Visitor,
) -> Contents {
    let memory = &BoundedReader::new(memory);
    let mut malloc = arena::locate(memory, areas);
    let mut claimed: Vec<_> = malloc.iter().flat_map(Malloc::ranges).chain(taken.iter().cloned()).collect();
    let found = scan::scan(memory, &without(&areas.anonymous, &mut claimed), areas, malloc.as_ref().ok());
    claimed.extend(found.claimed());

    let mut foreign = Vec::new();
    let heap = malloc.as_mut().map_err(|reason| *reason).map(|malloc| {
        malloc.add_main_segments(&found.main_segments);
        let mut heap = Heap { arenas: malloc.arenas.len() as u64, ..Heap::default() };
        for arena in &malloc.arenas {
            let seen = walk::walk(memory, arena, areas, &mut foreign, visitor);
            heap.arena_bytes = heap.arena_bytes.saturating_add(arena.system_bytes);
            heap.unread = heap.unread.saturating_add(arena.system_bytes.saturating_sub(seen));
        }
        for range in &found.mapped {
            visitor.chunk(Chunk { address: range.start, size: range.end - range.start, state: State::Mapped });
        }
        heap.mmapped = malloc.mmapped.unwrap_or(found.mapped_bytes);
        heap.mmapped_unseen = heap.mmapped.saturating_sub(found.mapped_bytes) & !4095;
        heap
    });
    let mut other = without(std::slice::from_ref(&(0..ADDRESS_LIMIT)), &mut claimed);
    foreign.sort_unstable_by_key(|range: &Range<u64>| range.start);
    other.extend(without(&foreign, taken));
    Contents { heap, python_pools: found.pools, other }
}
