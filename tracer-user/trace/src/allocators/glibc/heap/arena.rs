//! Finds glibc's arenas (`struct malloc_state`) by their shape, and the memory that each owns.

use std::ops::Range;

use alloctop_core::model::NoCensus;

use crate::allocators::reader::{ADDRESS_LIMIT, BoundedReader, PAGE};

pub const FASTBINS: usize = 10;
/// Counted in words from the `top` field, which `last_remainder`, 127 pairs of bin links and a bitmap follow.
const FIRST_BIN: usize = 2;
const LAST_BIN: usize = FIRST_BIN + 2 * 126;
const NEXT: usize = LAST_BIN + 4;
const NONCONTIGUOUS: u64 = 2 << 32;
/// The alignments of a thread arena's heaps: the usual one, and four huge pages under `glibc.malloc.hugetlb=2`.
const HEAP_ALIGNMENTS: [u64; 3] = [64 << 20, 8 << 20, 4 << 30];
const MAX_ARENAS: usize = 1 << 14;
const MAX_HEAPS: usize = 1 << 18;
/// A process has one glibc, or a few with `dlmopen`, but can map files of that name without end.
const MAX_PLACES: usize = 16;
const MAX_STATIC_DATA: u64 = 16 << 20;

/// What the list of mappings says about where to look.
#[derive(Clone, Debug, Default)]
pub struct SearchAreas {
    /// glibc's writable data.
    pub glibc_data: Vec<Range<u64>>,
    /// The executable's, which holds glibc's if it is linked statically.
    pub program_data: Range<u64>,
    /// From the first program break to the end of the present one's page.
    pub brk: Range<u64>,
    /// Writable anonymous memory in address order, neighbours joined.
    pub anonymous: Vec<Range<u64>>,
    /// In a large process, the pieces whose starts may stand for the rest, in address order.
    pub sampled: Vec<Range<u64>>,
}

impl SearchAreas {
    /// The sampled piece that holds an address, or else the next one.
    pub fn sampled_from(&self, address: u64) -> Range<u64> {
        self.sampled.get(self.sampled.partition_point(|it| it.end <= address)).cloned().unwrap_or(u64::MAX..u64::MAX)
    }
}

/// The fields that moved between releases.
#[derive(Clone, Copy, Debug)]
struct Layout {
    /// The offset of `top`, in bytes.
    top: u64,
    /// Of `system_mem`, in words from `top`. `max_system_mem` follows it and ends the structure.
    system: usize,
    has_fastbins: bool,
}

const LAYOUTS: [Layout; 4] = [
    // 2.27 added `have_fastchunks`.
    Layout { top: 96, system: NEXT + 3, has_fastbins: true },
    // 2.43 dropped the fastbins.
    Layout { top: 8, system: NEXT + 3, has_fastbins: false },
    // Before 2.23 added `attached_threads`, and after. Distributions backported it.
    Layout { top: 88, system: NEXT + 2, has_fastbins: true },
    Layout { top: 88, system: NEXT + 3, has_fastbins: true },
];

#[derive(Clone, Debug)]
pub struct Segment {
    pub range: Range<u64>,
    /// Headers fill the range up to here.
    pub first_chunk: u64,
    /// It lies in the brk area, where others may have taken memory too.
    pub shares_brk: bool,
}

#[derive(Clone, Debug)]
pub struct Arena {
    address: u64,
    layout: Layout,
    next: u64,
    pub is_main: bool,
    pub contiguous: bool,
    pub top: u64,
    pub system_bytes: u64,
    pub segments: Vec<Segment>,
}

impl Arena {
    fn read(memory: &BoundedReader, address: u64, layout: Layout) -> Option<Self> {
        let flags = memory.word(address).filter(|_| address.is_multiple_of(8))?;
        let words: [u64; NEXT + 5] = memory.words(address + layout.top)?;
        let (top, system_bytes, most_ever) = (words[0], words[layout.system], words[layout.system + 1]);
        let own_link = address + layout.top + (LAST_BIN as u64 - 2) * 8;
        let empty = system_bytes == 0 && top == address + layout.top;
        let grown = top.is_multiple_of(16) && top < ADDRESS_LIMIT && system_bytes >= PAGE && most_ever < ADDRESS_LIMIT;
        let valid = words[LAST_BIN..LAST_BIN + 2] == [own_link; 2]
            && words[FIRST_BIN..LAST_BIN].iter().all(|link| *link != 0 && link.is_multiple_of(8))
            && (empty || grown && system_bytes <= most_ever);
        let (next, contiguous) = (words[NEXT], flags & NONCONTIGUOUS == 0);
        valid.then(|| Self { address, layout, next, is_main: false, contiguous, top, system_bytes, segments: vec![] })
    }

    /// Where the top chunk is by now.
    pub fn present_top(&self, memory: &BoundedReader) -> Option<u64> {
        memory.word(self.address + self.layout.top)
    }

    pub fn fastbin_heads(&self, memory: &BoundedReader) -> [u64; FASTBINS] {
        let heads = self.layout.has_fastbins.then(|| memory.words(self.address + self.layout.top - 80));
        heads.flatten().unwrap_or_default()
    }

    fn end(&self) -> u64 {
        self.address + self.layout.top + (self.layout.system as u64 + 2) * 8
    }

    /// Follows a thread arena's heaps (`struct heap_info`) from the newest back to the one that holds the arena.
    fn heaps(&self, memory: &BoundedReader) -> Option<Vec<Segment>> {
        let header_size = self.address % PAGE;
        let heap_at = |start: u64| {
            let [owner, previous, size] = memory.words(start)?;
            let valid = owner == self.address && start.is_multiple_of(PAGE) && (PAGE..=4 << 30).contains(&size);
            valid.then(|| (start..start + size, previous))
        };
        let mut candidates = HEAP_ALIGNMENTS.iter().filter_map(|alignment| heap_at(self.top & !(alignment - 1)));
        let (mut range, mut previous) = candidates.find(|(range, _)| range.contains(&self.top))?;
        let mut heaps = Vec::new();
        while previous != 0 && heaps.len() < MAX_HEAPS {
            heaps.push(Segment { first_chunk: (range.start + header_size) & !15, range, shares_brk: false });
            (range, previous) = heap_at(previous)?;
        }
        let is_first = range.start + header_size == self.address && header_size <= 64;
        heaps.push(Segment { first_chunk: self.end().next_multiple_of(16), range, shares_brk: false });
        heaps.sort_unstable_by_key(|heap| heap.range.start);
        is_first.then_some(heaps)
    }
}

#[derive(Debug, Default)]
pub struct Malloc {
    /// The main arena first. None at all if malloc was never called.
    pub arenas: Vec<Arena>,
    /// glibc's own total of directly mapped chunks, if it was found.
    pub mmapped: Option<u64>,
}

impl Malloc {
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.arenas.iter().flat_map(|arena| &arena.segments).map(|segment| segment.range.clone())
    }

    /// Adds the mappings that the main arena took when `brk` failed.
    pub fn add_main_segments(&mut self, ranges: &[Range<u64>]) {
        let Some(main) = self.arenas.first_mut() else { return };
        let segment =
            |range: &Range<u64>| Segment { range: range.clone(), first_chunk: range.start, shares_brk: false };
        main.segments.extend(ranges.iter().map(segment));
        main.segments.sort_unstable_by_key(|segment| segment.range.start);
    }
}

/// A copy of some static data, with zeros for what is not resident.
struct Data {
    start: u64,
    words: Vec<u64>,
}

impl Data {
    fn read(memory: &BoundedReader, range: &Range<u64>) -> Self {
        let start = range.start.min(ADDRESS_LIMIT) & !7;
        let mut words = vec![0; (range.end.saturating_sub(start).min(MAX_STATIC_DATA) / 8) as usize];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        let mut rest = start..start + bytes.len() as u64;
        while let Some(part) = memory.resident_in(rest.clone()) {
            memory.read(part.start, &mut bytes[(part.start - start) as usize..(part.end - start) as usize]);
            rest.start = part.end;
        }
        Self { start, words }
    }

    /// The last bin is never used, so it links to itself; so do all empty bins, which the rest of the check weeds out.
    fn possible_tops(&self) -> impl Iterator<Item = u64> {
        let tops = (self.start..).step_by(8).zip(self.words.windows(NEXT + 1));
        let own_link = |top: u64| top + (LAST_BIN as u64 - 2) * 8;
        let has_links = |words: &[u64]| words[NEXT] != 0 && !words[FIRST_BIN..LAST_BIN].contains(&0);
        tops.filter(move |(top, words)| words[LAST_BIN] == own_link(*top) && has_links(words)).map(|(top, _)| top)
    }

    /// Whether it holds a main arena as the linker left it: all zeros but for a ring of one.
    fn holds_untouched_arena(&self) -> bool {
        (self.start..).step_by(8).zip(self.words.windows(NEXT + 1)).any(|(top, words)| {
            LAYOUTS.iter().any(|layout| words[NEXT] == top.wrapping_sub(layout.top))
                && words[..NEXT].iter().all(|word| *word == 0)
        })
    }

    /// Reads `mmapped_mem` from `struct malloc_par`, which is known by its `sbrk_base` a few words later.
    fn mmapped_total(&self, heap_start: u64, main: &Arena) -> Option<u64> {
        // The arena's links may point at the start of the heap too.
        let ends = (self.start + 32..).step_by(8).zip(self.words.array_windows());
        let mut outside = ends.filter(|(address, _)| !(main.address..main.end()).contains(address));
        outside.find_map(|(_, &[counts, first, second, third, base])| {
            // Up to 2.23 an unused `max_total_mem` lay in between.
            let (flag, now, most) =
                if third == 0 && second != 0 { (counts >> 32, first, second) } else { (first >> 32, second, third) };
            // Not always whole pages: 2.43's realloc leaves a header's worth behind.
            let sane = flag <= 1 && (now | most).is_multiple_of(16) && now <= most && most < ADDRESS_LIMIT;
            (base == heap_start && sane && counts | first != 0).then_some(now)
        })
    }
}

pub fn locate(memory: &BoundedReader, areas: &SearchAreas) -> Result<Malloc, NoCensus> {
    let linked_statically = areas.glibc_data.is_empty();
    let places = if linked_statically { std::slice::from_ref(&areas.program_data) } else { &areas.glibc_data };
    // An old glibc's arena is all zeros until the first call, which also moves the break.
    let may_be_unused = linked_statically || areas.brk.is_empty();
    let mut result = Err(if may_be_unused { NoCensus::NoGlibc } else { NoCensus::UnknownLayout });
    for place in places.iter().take(MAX_PLACES) {
        // A pointer read in mid-update fails validation, and is right a moment later.
        for _ in 0..3 {
            let data = Data::read(memory, place);
            match data.possible_tops().find_map(|top| ring(memory, top)) {
                Some(arenas) => match find_segments(memory, arenas, &data, areas) {
                    Some(malloc) => return Ok(malloc),
                    None => result = Err(NoCensus::Unsettled),
                },
                None if data.holds_untouched_arena() => result = Ok(Malloc::default()),
                None => {}
            }
        }
    }
    result
}

/// All arenas, if the main one has its `top` field at this address: their ring must close.
fn ring(memory: &BoundedReader, top: u64) -> Option<Vec<Arena>> {
    LAYOUTS.into_iter().find_map(|layout| {
        let main = Arena::read(memory, top.checked_sub(layout.top)?, layout)?;
        let (start, mut next) = (main.address, main.next);
        let mut arenas = vec![Arena { is_main: true, ..main }];
        while next != start {
            let arena = Arena::read(memory, next, layout).filter(|_| arenas.len() < MAX_ARENAS)?;
            next = arena.next;
            arenas.push(arena);
        }
        Some(arenas)
    })
}

fn find_segments(memory: &BoundedReader, mut arenas: Vec<Arena>, data: &Data, areas: &SearchAreas) -> Option<Malloc> {
    let (main, threads) = arenas.split_first_mut()?;
    for arena in threads {
        // With many arenas, one of them is always moving to another heap.
        (0..3).find_map(|_| {
            let fresh = Arena::read(memory, arena.address, arena.layout)?;
            *arena = Arena { segments: fresh.heaps(memory)?, ..fresh };
            Some(())
        })?;
    }
    let brk = if main.system_bytes == 0 {
        0..0
    } else if main.contiguous {
        let start = contiguous_start(memory, main, data, areas)?;
        start..start + main.system_bytes
    } else {
        areas.brk.clone()
    };
    let mmapped = (!brk.is_empty()).then(|| data.mmapped_total(brk.start, main)).flatten();
    if !brk.is_empty() {
        main.segments.push(Segment { first_chunk: brk.start.next_multiple_of(16), range: brk, shares_brk: true });
    }
    let malloc = Malloc { arenas, mmapped };
    let mut ranges: Vec<_> = malloc.ranges().collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.is_sorted_by(|low, high| low.end <= high.start).then_some(malloc)
}

/// The heap ends with its top chunk. A busy thread may cut that up before we read it, so try the break's ends too.
fn contiguous_start(memory: &BoundedReader, main: &Arena, data: &Data, areas: &SearchAreas) -> Option<u64> {
    let start_for = |end: u64| end.checked_sub(main.system_bytes).filter(|_| end.is_multiple_of(PAGE));
    let top_size = memory.word(main.top + 8).filter(|size| *size < ADDRESS_LIMIT);
    let by_top = top_size.and_then(|size| start_for(main.top + (size & !15)));
    let possible = |start: &u64| {
        (*start..start + main.system_bytes).contains(&main.top)
            && areas.anonymous.iter().any(|area| area.contains(start))
    };
    let starts = [by_top, start_for(areas.brk.end), Some(areas.brk.start)];
    let confirmed =
        starts.into_iter().flatten().filter(possible).find(|start| data.mmapped_total(*start, main).is_some());
    confirmed.or(by_top.filter(possible))
}
