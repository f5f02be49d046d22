//! The heap reader on a made-up address space, sound and then damaged.

use std::cell::Cell;
use std::ops::Range;

use alloctop_core::model::{NoCensus, VmCounters};
use alloctop_tests::{Dice, for_each_case};

use super::census::CensusBuilder;
use super::content;
use super::layout::LayoutBuilder;
use crate::allocators::glibc::heap::*;
use crate::allocators::reader::*;
use crate::survey::residency::{Kind, Residency, Run, Weight};

const PAGE: u64 = 4096;
const THREAD_HEAP: u64 = 64 << 20;
const THREAD_TOP_FIELD: u64 = THREAD_HEAP + 48 + 96;
const DATA: u64 = THREAD_HEAP - 44 * PAGE;
const ARENA: u64 = DATA + 0x100;
const TOP_FIELD: u64 = ARENA + 96;
const HEAP: Range<u64> = DATA + PAGE..DATA + 33 * PAGE;
const MAPPED: Range<u64> = HEAP.end + 2 * PAGE..HEAP.end + 10 * PAGE;
const END: u64 = THREAD_HEAP + 2 * PAGE;
const CHUNK: u64 = 64;
const CHUNKS: u64 = 1500;
const TOP: u64 = HEAP.start + CHUNKS * CHUNK;

struct FakeMemory {
    words: Vec<u64>,
    absent_page: u64,
    bytes_read: Cell<u64>,
}

impl FakeMemory {
    /// glibc 2.36's layout. Every tenth chunk is free, and chunks 5, 15 and 25 are in a fastbin.
    fn sound() -> Self {
        let mut space = Self { words: vec![0; (END - DATA) as usize / 8], absent_page: 0, bytes_read: Cell::new(0) };
        let chunk = |index: u64| HEAP.start + index * CHUNK;
        let size = HEAP.end - HEAP.start;
        space.put_arena(TOP_FIELD, TOP, ARENA, size);
        space.put(DATA, &[1, 1, 8 * PAGE, 8 * PAGE, HEAP.start]);
        (0..CHUNKS).for_each(|index| space.put(chunk(index), &[CHUNK, CHUNK | u64::from(index % 10 != 1)]));
        space.put(TOP + 8, &[(HEAP.end - TOP) | 1]);
        space.put(ARENA + 16 + 2 * 8, &[chunk(15)]);
        for (from, to) in [(15, chunk(5)), (5, chunk(25)), (25, 0)] {
            space.put(chunk(from) + 16, &[to ^ ((chunk(from) + 16) >> 12)]);
        }
        space.put(MAPPED.start, &[0, (8 * PAGE) | 2]);
        space
    }

    fn put_arena(&mut self, top_field: u64, top: u64, next: u64, size: u64) {
        self.put(top_field, &[top]);
        (0..127).for_each(|bin| self.put(top_field + 16 + bin * 16, &[top_field + bin * 16; 2]));
        self.put(top_field + 258 * 8, &[next, 0, 1, size, size]);
    }

    /// Its one heap holds a block of 1 KiB.
    fn with_thread_arena(mut self) -> Self {
        let (arena, first_chunk) = (THREAD_HEAP + 48, THREAD_HEAP + 2256);
        self.put(TOP_FIELD + 258 * 8, &[arena]);
        self.put(THREAD_HEAP, &[arena, 0, 2 * PAGE]);
        self.put_arena(THREAD_TOP_FIELD, first_chunk + 1024, ARENA, 2 * PAGE);
        self.put(first_chunk + 8, &[1024 | 5]);
        self.put(first_chunk + 1024 + 8, &[(END - first_chunk - 1024) | 1]);
        self
    }

    fn put(&mut self, address: u64, words: &[u64]) {
        self.words[(address - DATA) as usize / 8..][..words.len()].copy_from_slice(words);
    }

    fn survey(&self) -> (Contents, Vec<Chunk>) {
        let mut chunks = Vec::new();
        (read(self, &areas(), &mut [], &mut chunks), chunks)
    }

    /// Through all that a survey does with the chunks: the bytes in use, free and directly mapped.
    fn census(&self) -> Result<[u64; 3], NoCensus> {
        let mut residency = Residency::default();
        for range in std::iter::successors(self.resident_from(0), |last| self.resident_from(last.end)) {
            residency.push(Run { range, kind: Kind::Anonymous, weight: Weight::PRIVATE });
        }
        let (mut census_builder, mut builder) = (CensusBuilder::new(&residency), LayoutBuilder::new(&residency));
        let contents = read(self, &areas(), &mut [], &mut (&mut census_builder, &mut builder));
        content::sample(self, &residency, builder.finish().large_blocks);
        let counters = census_builder
            .into_census(&contents.heap?, &VmCounters { mapped: END - DATA, ..VmCounters::default() })?
            .counters;
        Ok([counters.in_use, counters.free, counters.mmapped])
    }
}

fn areas() -> SearchAreas {
    let (glibc_data, anonymous) = (vec![DATA..HEAP.start; 1], vec![HEAP.start..END; 1]);
    SearchAreas { glibc_data, anonymous, brk: HEAP, ..SearchAreas::default() }
}

impl Reader for FakeMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some(extent) = self.resident_from(address).filter(|extent| extent.contains(&address)) else { return 0 };
        let length = buffer.len().min((extent.end - address) as usize);
        buffer[..length].copy_from_slice(&bytemuck::cast_slice(&self.words)[(address - DATA) as usize..][..length]);
        self.bytes_read.set(self.bytes_read.get() + length as u64);
        length
    }

    fn resident_from(&self, address: u64) -> Option<Range<u64>> {
        let extents = [DATA..self.absent_page, DATA.max(self.absent_page + PAGE)..END];
        extents.into_iter().find(|extent| !extent.is_empty() && address < extent.end)
    }

    fn resident_bytes(&self) -> u64 {
        END - DATA
    }
}

impl Visitor for Vec<Chunk> {
    fn chunk(&mut self, chunk: Chunk) {
        self.push(chunk);
    }
}

fn bytes(chunks: &[Chunk], state: State) -> u64 {
    chunks.iter().filter(|chunk| chunk.state == state).map(|chunk| chunk.size).sum()
}

#[test]
fn a_sound_heap_is_read_whole() {
    let (contents, chunks) = FakeMemory::sound().survey();
    let heap = Heap { arenas: 1, arena_bytes: 32 * PAGE, mmapped: 8 * PAGE, ..Heap::default() };
    assert_eq!(contents.heap, Ok(heap));
    let states = [State::InUse, State::Free, State::Fast, State::Top { at_break: true }, State::Mapped];
    let expected = [1350 * CHUNK, 150 * CHUNK, 3 * CHUNK, HEAP.end - TOP, 8 * PAGE];
    assert_eq!(states.map(|state| bytes(&chunks, state)), expected);
    assert_eq!(contents.other, [0..HEAP.start, HEAP.end..MAPPED.start, MAPPED.end..ADDRESS_LIMIT]);
}

#[test]
fn a_thread_arena_is_reached_through_the_ring() {
    let (contents, chunks) = FakeMemory::sound().with_thread_arena().survey();
    assert_eq!(contents.heap.map(|heap| (heap.arenas, heap.arena_bytes, heap.unread)), Ok((2, 34 * PAGE, 0)));
    assert_eq!(bytes(&chunks, State::InUse), 1350 * CHUNK + 1024);
}

#[test]
fn the_walk_resumes_after_a_torn_header_and_a_swapped_page() {
    let mut space = FakeMemory::sound();
    space.put(HEAP.start + 504 * CHUNK + 8, &[1 << 50 | 1]);
    space.absent_page = HEAP.start + 16 * PAGE;
    let (contents, chunks) = space.survey();
    // The chunk before the missing page is lost too, since only its successor says whether it is free.
    assert_eq!(contents.heap.unwrap().unread, CHUNK + PAGE + CHUNK);
    assert_eq!(bytes(&chunks, State::Free), (150 - 6) * CHUNK);
}

#[test]
fn a_low_pointer_that_leads_to_a_header_is_not_taken_for_a_size() {
    const LOW: Range<u64> = 4 * PAGE..5 * PAGE;
    struct WithLowData(FakeMemory);
    impl Reader for WithLowData {
        fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
            self.0.read(address, buffer)
        }
        fn resident_from(&self, address: u64) -> Option<Range<u64>> {
            if address < LOW.end { Some(LOW) } else { self.0.resident_from(address) }
        }
        fn resident_bytes(&self) -> u64 {
            self.0.resident_bytes()
        }
    }
    let (mut space, mut chunks) = (FakeMemory::sound(), Vec::new());
    space.put(HEAP.start + 503 * CHUNK + 8, &[1 << 50 | 1, 0, LOW.start + CHUNK - 16]);
    read(&WithLowData(space), &areas(), &mut [], &mut chunks);
    assert_eq!([State::Free, State::Unread].map(|state| bytes(&chunks, state)), [150 * CHUNK, CHUNK]);
}

#[test]
fn a_fastbin_that_loops_counts_each_chunk_once() {
    let mut space = FakeMemory::sound();
    let last = HEAP.start + 25 * CHUNK + 16;
    space.put(last, &[(HEAP.start + 5 * CHUNK) ^ (last >> 12)]);
    assert_eq!(bytes(&space.survey().1, State::Fast), 3 * CHUNK);
}

#[test]
fn what_is_not_a_known_heap_says_why() {
    let mut space = FakeMemory::sound();
    space.put(TOP_FIELD + 258 * 8, &[HEAP.start]);
    assert_eq!(space.survey().0.heap, Err(NoCensus::UnknownLayout));
    assert_eq!(read(&space, &SearchAreas::default(), &mut [], &mut ()).heap, Err(NoCensus::NoGlibc));
    assert_eq!(read(&space, &SearchAreas { brk: 0..0, ..areas() }, &mut [], &mut ()).heap, Err(NoCensus::NoGlibc));
}

#[test]
fn a_malloc_that_was_never_called_is_empty() {
    let mut space = FakeMemory::sound();
    space.words.fill(0);
    space.put(TOP_FIELD + 258 * 8, &[ARENA]);
    assert_eq!(space.survey().0.heap, Ok(Heap::default()));
}

#[test]
fn totals_beyond_the_address_space_are_no_census() {
    let mut space = FakeMemory::sound();
    assert_eq!(space.census(), Ok([1347 * CHUNK, 32 * PAGE - 1347 * CHUNK, 8 * PAGE]));
    space.put(DATA + 16, &[1 << 56; 2]);
    assert_eq!(space.census(), Err(NoCensus::Unsettled));
}

#[test]
fn only_so_many_glibcs_are_searched() {
    let space = FakeMemory::sound();
    let glibc_data = [vec![MAPPED; 1000], areas().glibc_data].concat();
    assert_eq!(
        read(&space, &SearchAreas { glibc_data, ..areas() }, &mut [], &mut ()).heap,
        Err(NoCensus::UnknownLayout)
    );
}

/// A run of one value, mostly where the reader looks and mostly of a kind that it might believe.
fn damage(space: &mut FakeMemory, random: &mut Dice) {
    let page = random.u64(DATA / PAGE..END / PAGE) * PAGE;
    let places = [
        DATA..END,
        HEAP.start..HEAP.start + 30 * CHUNK,
        random.pick(&[DATA..DATA + 40, ARENA..TOP_FIELD + 16, TOP_FIELD + 258 * 8..TOP_FIELD + 263 * 8]),
        page..page + 64,
        TOP + 8..TOP + 9,
        random.pick(&[THREAD_HEAP..THREAD_TOP_FIELD + 8, THREAD_TOP_FIELD + 258 * 8..THREAD_HEAP + 2280]),
    ];
    let place = random.pick(&places);
    let value = match random.u8(..5) {
        0 => random.u64(..),
        1 => random.u64(..200),
        2 => random.u64(DATA..END) & !15,
        3 => 1 << random.u32(..64) | random.u64(..8),
        _ => u64::MAX - random.u64(..5000),
    };
    let length = if random.u8(..10) == 0 { random.usize(1..3000) } else { 1 };
    space.words[(random.u64(place) - DATA) as usize / 8..].iter_mut().take(length).for_each(|word| *word = value);
}

#[test]
fn a_fuzzed_heap_never_yields_chunks_that_overlap_or_endless_reads() {
    for_each_case(4000, |random| {
        let absent_page = random.u64(DATA / PAGE..END / PAGE) * PAGE;
        let mut space = FakeMemory { absent_page, ..FakeMemory::sound().with_thread_arena() };
        // One of Python's pools, of 32-byte blocks.
        space.put(MAPPED.end, &[3, 0, 0, 0, 1 << 32, (PAGE - 32) << 32 | (48 + 3 * 32)]);
        let is_noncontiguous = random.bool();
        space.put(ARENA, &[u64::from(is_noncontiguous) << 33]);
        (0..random.usize(1..8)).for_each(|_| damage(&mut space, random));
        let (_, mut chunks) = space.survey();
        assert!(space.bytes_read.get() <= ((1 << 16) + 1024) * PAGE);
        assert!(chunks.len() as u64 <= (END - DATA) / 8);
        chunks.retain(|chunk| chunk.state != State::Fast);
        chunks.sort_unstable_by_key(|chunk| chunk.address);
        assert!(chunks.is_sorted_by(|low, high| low.address + low.size <= high.address));
        assert!(chunks.iter().all(|chunk| chunk.size > 0 && chunk.address + chunk.size <= ADDRESS_LIMIT));
        assert!(space.census().iter().flatten().all(|bytes| *bytes <= 2 * (END - DATA) + 1));
    });
}
