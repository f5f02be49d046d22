//! Steps through an arena's chunks while its owner goes on changing them.

use std::ops::Range;

use super::arena::{Arena, SearchAreas, Segment};
use super::chunks::{Chunk, State, Visitor};
use super::fastbins::Fastbins;
use crate::allocators::reader::{BoundedReader, ReadAhead, SAMPLE_BYTES};

pub const PREVIOUS_IN_USE: u64 = 1;
pub const MAPPED: u64 = 2;
const IN_THREAD_ARENA: u64 = 4;
const SMALLEST_CHUNK: u64 = 32;
/// The size of the marks that end a segment which can grow no further.
const FENCE: u64 = 16;
/// How many headers in a row must agree before the walk trusts a place again.
const RESYNC_HEADERS: usize = 8;
/// Unread and foreign extents in one segment after which the rest of it is given up.
const MAX_GAPS: usize = 1 << 16;
/// With fewer than this in a sampled piece, it is cheaper to walk them all than to find one again.
const SAMPLE_CHUNKS: usize = 16;

enum Step {
    Chunk {
        size: u64,
        free: bool,
    },
    /// A chunk that reaches the end of the segment, as only the top does.
    Last,
    Fence,
}

/// Checks the chunk at `address` against its successor's header.
#[inline]
fn step(buffer: &mut ReadAhead, address: u64, end: u64, is_main: bool) -> Option<Step> {
    let [_, head] = buffer.words(address)?;
    let size = head & !15;
    let forbidden = if is_main { 8 | MAPPED | IN_THREAD_ARENA } else { 8 | MAPPED };
    if head & forbidden != 0 || size > end.checked_sub(address)? {
        return None;
    }
    if size < SMALLEST_CHUNK {
        // The main arena sets two fences; a thread arena sets one, and then a header of no size.
        let closed = match (is_main, size) {
            (true, FENCE) => buffer.words::<2>(address + FENCE)?[1] == FENCE | PREVIOUS_IN_USE,
            (true, _) => false,
            (false, _) => end - address <= size + FENCE,
        };
        return closed.then_some(Step::Fence);
    }
    if address + size == end {
        return Some(Step::Last);
    }
    let [previous_size, next_head] = buffer.words(address + size)?;
    let free = next_head & PREVIOUS_IN_USE == 0;
    (!free || previous_size == size).then_some(Step::Chunk { size, free })
}

/// The end of the fences that start at `address`. A rest too small to be a chunk makes a third.
fn after_fences(buffer: &mut ReadAhead, address: u64) -> u64 {
    let three = !(address + 2 * FENCE).is_multiple_of(4096)
        && buffer.words(address + 2 * FENCE).is_some_and(|[_, head]| head == FENCE | PREVIOUS_IN_USE);
    address + if three { 3 * FENCE } else { 2 * FENCE }
}

/// Where the piece of the main arena that starts at `range.start` ends, if it is one.
pub fn main_segment_end(memory: &BoundedReader, range: Range<u64>, top: u64) -> Option<u64> {
    let (mut buffer, mut address) = (ReadAhead::new(memory), range.start);
    let end = loop {
        if address == top {
            break address.checked_add(buffer.words::<2>(top)?[1] & !15)?;
        }
        match step(&mut buffer, address, range.end, true)? {
            Step::Chunk { size, .. } => address += size,
            Step::Fence => break after_fences(&mut buffer, address),
            Step::Last => return None,
        }
    };
    (end > range.start && end <= range.end && end.is_multiple_of(4096)).then_some(end)
}

/// Shows an arena's chunks to `visitor`, adds others' memory in it to `foreign`, and returns the bytes it could read.
pub fn walk(
    memory: &BoundedReader,
    arena: &Arena,
    areas: &SearchAreas,
    foreign: &mut Vec<Range<u64>>,
    visitor: &mut impl Visitor,
) -> u64 {
    let fastbins = Fastbins::new(memory, arena);
    let buffer = ReadAhead::new(memory);
    let mut walk =
        Walk { memory, buffer, arena, areas, piece: 0..0, sample: Vec::new(), fastbins, foreign, visitor, seen: 0 };
    for segment in &arena.segments {
        walk.segment(segment);
    }
    walk.fastbins.resolve(memory, arena, |chunk| walk.visitor.chunk(chunk));
    walk.visitor.arena_done();
    walk.seen
}

struct Walk<'a, V> {
    memory: &'a BoundedReader<'a>,
    buffer: ReadAhead<'a>,
    arena: &'a Arena,
    areas: &'a SearchAreas,
    /// The sampled piece that the walk is in or comes to next, and its chunks so far.
    piece: Range<u64>,
    sample: Vec<Chunk>,
    fastbins: Fastbins,
    foreign: &'a mut Vec<Range<u64>>,
    visitor: &'a mut V,
    seen: u64,
}

impl<V: Visitor> Walk<'_, V> {
    fn segment(&mut self, segment: &Segment) {
        let end = segment.range.end;
        self.visitor.segment(segment.range.clone());
        self.enter_piece(segment.range.start);
        let mut address = self.emit(segment.range.start..segment.first_chunk.min(end), State::Bookkeeping);
        // Without a contiguous heap we do not know where in the brk area malloc began.
        if segment.shares_brk && !self.arena.contiguous {
            address = self.skip(address, segment, State::Foreign);
        }
        for _ in 0..MAX_GAPS {
            address = self.follow(address, segment);
            if address >= end {
                return;
            }
            address = self.recover(address, segment);
        }
        self.emit(address..end, State::Unread);
    }

    /// Goes on until the end of the segment or a header that makes no sense.
    fn follow(&mut self, mut address: u64, segment: &Segment) -> u64 {
        let (end, is_main) = (segment.range.end, self.arena.is_main);
        while address < end {
            if address == self.arena.top {
                return self.emit_top(address..end);
            }
            if address >= self.piece.start
                && let Some(next) = self.jump(address, end)
            {
                address = next;
                continue;
            }
            // Taken now, while the buffer is still at this chunk.
            let link = self.fastbins.link_if_wanted(&mut self.buffer, address);
            address = match step(&mut self.buffer, address, end, is_main) {
                Some(Step::Chunk { size, free: true }) => self.emit(address..address + size, State::Free),
                Some(Step::Chunk { size, free: false }) => {
                    if let Some(link) = link {
                        self.fastbins.remember(address, size, link);
                    }
                    self.emit(address..address + size, State::InUse)
                }
                Some(Step::Last) => self.emit_top(address..end),
                Some(Step::Fence) if segment.shares_brk => {
                    let after = after_fences(&mut self.buffer, address).min(end);
                    self.emit(address..after, State::Bookkeeping);
                    self.skip(after, segment, State::Foreign)
                }
                Some(Step::Fence) if end - address <= 3 * FENCE => self.emit(address..end, State::Bookkeeping),
                Some(Step::Fence) | None => break,
            };
        }
        address
    }

    fn enter_piece(&mut self, address: u64) {
        self.piece = self.areas.sampled_from(address);
        self.sample.clear();
    }

    /// Once enough of a sampled piece has been seen: the first header after it.
    fn jump(&mut self, address: u64, end: u64) -> Option<u64> {
        if address >= self.piece.end {
            self.enter_piece(address);
        }
        (self.sample.len() >= SAMPLE_CHUNKS && address - self.sample[0].address >= SAMPLE_BYTES).then_some(())?;
        let limit = if (address..end).contains(&self.arena.top) { self.arena.top } else { end };
        let landing = self.piece.end.min(limit);
        // Only the top and the end are known to begin a chunk.
        let next = self.resync(landing..limit, end).unwrap_or(limit);
        self.seen += landing - address;
        self.visitor.skipped(address..landing, &self.sample);
        self.enter_piece(landing);
        // The rest of the chunk that it has landed in. The next header tells whether that is free, but not its size.
        let is_free = next < end && self.buffer.words(next).is_some_and(|[_, head]| head & PREVIOUS_IN_USE == 0);
        Some(self.emit(landing..next, if is_free { State::Free } else { State::Bookkeeping }))
    }

    /// Gets past a bad header. Most are only stale, or lie where the top has moved to.
    fn recover(&mut self, address: u64, segment: &Segment) -> u64 {
        let end = segment.range.end;
        self.buffer.forget();
        if let Some(Step::Chunk { .. }) = step(&mut self.buffer, address, end, self.arena.is_main) {
            return address;
        }
        let top = self.arena.present_top(self.memory).filter(|_| segment.range.contains(&self.arena.top));
        if top.is_some_and(|top| (segment.range.start..=address).contains(&top)) {
            return self.emit_top(address..end);
        }
        let next = self.emit(address..end.min(address + 16), State::Unread);
        self.skip(next, segment, State::Unread)
    }

    /// Reports everything up to the next trustworthy header as `state`.
    fn skip(&mut self, from: u64, segment: &Segment, state: State) -> u64 {
        let end = segment.range.end;
        let limit = if (from..end).contains(&self.arena.top) { self.arena.top } else { end };
        let next = self.resync(from..limit, end).unwrap_or(limit);
        if state == State::Foreign && self.foreign.len() < MAX_GAPS {
            self.foreign.push(from..next);
        }
        self.emit(from..next, state)
    }

    fn resync(&mut self, mut range: Range<u64>, end: u64) -> Option<u64> {
        let mut ahead = ReadAhead::new(self.memory);
        while let Some(part) = self.memory.resident_in(range.clone()) {
            for address in part.clone().step_by(16) {
                let Some([_, head]) = self.buffer.words(address) else { break };
                // Without PIE a heap lies so low that a pointer passes for a size, and may lead to a true header.
                let is_pointer = || head.is_multiple_of(8) && self.memory.resident_in(head..head + 1).is_some();
                let is_size = (SMALLEST_CHUNK..=end - address + 7).contains(&head) && !is_pointer();
                if is_size && self.agrees(&mut ahead, address, end) {
                    return Some(address);
                }
            }
            range.start = part.end;
        }
        None
    }

    fn agrees(&self, buffer: &mut ReadAhead, mut address: u64, end: u64) -> bool {
        for _ in 0..RESYNC_HEADERS {
            match step(buffer, address, end, self.arena.is_main) {
                Some(Step::Chunk { size, .. }) => address += size,
                Some(Step::Fence) => return true,
                // Headers that the top has swallowed still reach the end.
                Some(Step::Last) => return address == self.arena.top,
                None => return false,
            }
            if address == self.arena.top {
                break;
            }
        }
        true
    }

    fn emit_top(&mut self, range: Range<u64>) -> u64 {
        let at_break = self.arena.is_main && range.end == self.areas.brk.end;
        self.emit(range, State::Top { at_break })
    }

    #[inline]
    fn emit(&mut self, range: Range<u64>, state: State) -> u64 {
        if !range.is_empty() {
            let size = range.end - range.start;
            self.seen += if state == State::Unread { 0 } else { size };
            let chunk = Chunk { address: range.start, size, state };
            self.visitor.chunk(chunk);
            if range.start >= self.piece.start && state != State::Unread {
                self.sample.push(chunk);
            }
        }
        range.end
    }
}
