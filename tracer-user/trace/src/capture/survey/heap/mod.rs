//! Recognises glibc's heap and CPython's pools in another process's memory, without symbols.
//!
//! This module does no I/O. The memory changes while it is read and may hold anything, so every size is bounded by
//! what contains it, and the number of reads by the number of resident pages. Layouts are those of 64-bit targets.

mod arena;
mod fastbins;
mod reader;
mod scan;
#[cfg(test)]
mod tests;
mod walk;

use std::ops::Range;

use alloctop_core::model::survey::NoCensus;
use arena::Malloc;
use reader::Rationed;
pub use reader::Reader;

/// No user address is this high, so sums of a few addresses and sizes below it cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 57;

/// What the list of mappings says about where to look.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// glibc's writable data.
    pub glibc_data: Vec<Range<u64>>,
    /// The executable's, which holds glibc's if it is linked statically.
    pub program_data: Range<u64>,
    /// From the first program break to the end of the present one's page.
    pub brk: Range<u64>,
    /// Writable anonymous memory in address order, neighbours joined.
    pub anonymous: Vec<Range<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Allocated, or in a thread's cache, which `mallinfo` also counts as in use.
    InUse,
    Free,
    /// The free end of an arena. Only at the program break can `malloc_trim` shorten it.
    Top {
        at_break: bool,
    },
    /// Free in a fastbin. It looks in use, so it was shown as `InUse` earlier in the same arena.
    Fast,
    /// A block with a mapping of its own.
    Mapped,
    /// An arena's own headers and end marks.
    Bookkeeping,
    /// Taken with `sbrk` by someone else, in the middle of the heap.
    Foreign,
    /// Stepped over, because it changed under the walk or is swapped out.
    Unread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// Of its header. In an arena, the pointer that malloc returned is 16 bytes further.
    pub address: u64,
    pub size: u64,
    pub state: State,
}

/// Sees each arena in turn, the main one first: its segments and their chunks in address order, then its fastbins.
/// The directly mapped chunks come last.
pub trait Visitor {
    fn segment(&mut self, _range: Range<u64>) {}
    fn chunk(&mut self, chunk: Chunk);
    fn arena_done(&mut self) {}
}

impl Visitor for () {
    fn chunk(&mut self, _: Chunk) {}
}

impl<A: Visitor, B: Visitor> Visitor for (&mut A, &mut B) {
    fn segment(&mut self, range: Range<u64>) {
        self.0.segment(range.clone());
        self.1.segment(range);
    }

    #[inline]
    fn chunk(&mut self, chunk: Chunk) {
        self.0.chunk(chunk);
        self.1.chunk(chunk);
    }

    fn arena_done(&mut self) {
        self.0.arena_done();
        self.1.arena_done();
    }
}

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

pub fn read(memory: &impl Reader, outline: &Outline, visitor: &mut impl Visitor) -> Contents {
    let memory = &Rationed::new(memory);
    let mut malloc = arena::locate(memory, outline);
    let mut claimed: Vec<_> = malloc.iter().flat_map(Malloc::ranges).collect();
    let found = scan::scan(memory, &without(&outline.anonymous, &mut claimed), malloc.as_ref().ok());
    claimed.extend(found.claimed());

    let mut foreign = Vec::new();
    let heap = malloc.as_mut().map_err(|reason| *reason).map(|malloc| {
        malloc.add_main_segments(&found.main_segments);
        let mut heap = Heap { arenas: malloc.arenas.len() as u64, ..Heap::default() };
        for arena in &malloc.arenas {
            let seen = walk::walk(memory, arena, outline.brk.end, &mut foreign, visitor);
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
    other.append(&mut foreign);
    Contents { heap, python_pools: found.pools, other }
}

/// What is left of the sorted `ranges` after taking out `holes`.
fn without(ranges: &[Range<u64>], holes: &mut [Range<u64>]) -> Vec<Range<u64>> {
    holes.sort_unstable_by_key(|hole| hole.start);
    let (mut left, mut holes, mut cursor) = (Vec::new(), holes.iter().peekable(), 0);
    for range in ranges {
        cursor = range.start.max(cursor);
        while let Some(hole) = holes.next_if(|hole| hole.start < range.end) {
            left.push(cursor..hole.start);
            cursor = cursor.max(hole.end);
        }
        left.push(cursor..range.end);
    }
    left.retain(|range| !range.is_empty());
    left
}
