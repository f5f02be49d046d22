//! What a heap walk yields.

use std::ops::Range;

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

/// The share of their bytes that is free.
pub fn free_share(sample: &[Chunk]) -> f64 {
    let free: u64 = sample.iter().filter(|it| it.state == State::Free).map(|it| it.size).sum();
    free as f64 / sample.iter().map(|it| it.size).sum::<u64>().max(1) as f64
}

/// Sees each arena in turn, the main one first: its segments and their chunks in address order, then its fastbins.
/// The directly mapped chunks come last.
pub trait Visitor {
    fn segment(&mut self, _range: Range<u64>) {}
    fn chunk(&mut self, chunk: Chunk);
    /// The walk has jumped over a range, which is taken to be like the chunks that it showed just before.
    fn skipped(&mut self, _range: Range<u64>, _sample: &[Chunk]) {}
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

    fn skipped(&mut self, range: Range<u64>, sample: &[Chunk]) {
        self.0.skipped(range.clone(), sample);
        self.1.skipped(range, sample);
    }

    fn arena_done(&mut self) {
        self.0.arena_done();
        self.1.arena_done();
    }
}
