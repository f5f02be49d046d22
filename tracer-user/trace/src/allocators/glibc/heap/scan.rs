//! Searches anonymous memory for what no list leads to: directly mapped chunks, CPython's pools, and the pieces of a
//! main arena that could not use `brk`. The kernel merges neighbouring mappings, so any page may start one.

use std::ops::Range;

use super::arena::{Malloc, SearchAreas};
use super::walk::{MAPPED, PREVIOUS_IN_USE, main_segment_end};
use crate::allocators::pymalloc::{POOLS_IN_ARENA, Pool};
use crate::allocators::reader::{BoundedReader, PAGE, without};

/// After this many pages in a row of something unknown, the first pass looks only once in each `STRIDE`.
const MISSES_BEFORE_STRIDE: u64 = 8;
/// Half of the smallest Python arena.
const STRIDE: u64 = 128 << 10;
/// In a large process's sampled pieces: a whole arena, and how far into something unknown every page is looked at.
const SAMPLED_STRIDE: u64 = 1 << 20;
const SAMPLED_UNKNOWN_BYTES: u64 = 64 << 20;
/// Chunks come and go during a survey, so a shortfall of one part in this many of RSS starts no second pass.
const TOLERATED_UNSEEN: u64 = 200;

#[derive(Default)]
pub struct Found {
    pub mapped: Vec<Range<u64>>,
    pub mapped_bytes: u64,
    pub pools: Vec<Range<u64>>,
    pub main_segments: Vec<Range<u64>>,
    /// Resident a moment ago and unmapped now, so that nobody can say what it was.
    vanished: Vec<Range<u64>>,
}

impl Found {
    pub fn claimed(&self) -> Vec<Range<u64>> {
        [&self.mapped[..], &self.pools, &self.main_segments, &self.vanished].concat()
    }
}

pub fn scan(memory: &BoundedReader, areas: &[Range<u64>], search: &SearchAreas, malloc: Option<&Malloc>) -> Found {
    let mut scan = Scan { memory, search, malloc, found: Found::default() };
    // A stride could land on a chunk in the middle of a main arena's piece, and take it for the start.
    if malloc.and_then(|malloc| malloc.arenas.first()).is_none_or(|main| main.contiguous) {
        areas.iter().for_each(|area| scan.scan_sparsely(area.clone()));
    }
    for area in without(areas, &mut scan.found.claimed()) {
        scan.scan_fully(area);
    }
    scan.found
}

struct Scan<'a> {
    memory: &'a BoundedReader<'a>,
    search: &'a SearchAreas,
    malloc: Option<&'a Malloc>,
    found: Found,
}

enum Match {
    Mapped(u64),
    Pools(u64),
    MainSegment(u64),
    Vanished,
}

impl Scan<'_> {
    /// Finds all Python arenas, and the chunks that do not directly follow something unknown.
    fn scan_sparsely(&mut self, mut area: Range<u64>) {
        while let Some(part) = self.resident_pages(&area) {
            let (mut address, mut misses, mut unseen_from) = (part.start, 0, part.start);
            while address < part.end {
                match self.look(address..area.end) {
                    // The stride may have landed in the middle of it.
                    Some(Match::Pools(_) | Match::Vanished) if unseen_from < address => {
                        address = self.look_at_each(unseen_from..address, area.end);
                        misses = 0;
                        unseen_from = address;
                    }
                    Some(found) => {
                        address = self.record(address, found);
                        misses = 0;
                        unseen_from = address;
                    }
                    None => {
                        misses += 1;
                        unseen_from = address + PAGE;
                        address = if misses < MISSES_BEFORE_STRIDE {
                            unseen_from
                        } else {
                            unseen_from.next_multiple_of(if self.is_sampled(address) { SAMPLED_STRIDE } else { STRIDE })
                        };
                    }
                }
            }
            area.start = unseen_from.max(part.end);
        }
    }

    /// Looks at every page, for as long as glibc's own totals say that something is missing.
    fn scan_fully(&mut self, mut area: Range<u64>) {
        let mut known_until = area.start;
        while let Some(part) = self.resident_pages(&area).filter(|_| self.is_malloc_incomplete()) {
            let found = self.found.mapped_bytes;
            area.start = match self.is_sampled(part.start) && part.start - known_until > SAMPLED_UNKNOWN_BYTES {
                true => self.search.sampled_from(part.start).end,
                false => self.look_at_each(part.start..part.end.min(part.start + STRIDE), area.end),
            };
            known_until = if self.found.mapped_bytes > found { area.start } else { known_until };
        }
    }

    fn is_sampled(&self, address: u64) -> bool {
        self.search.sampled_from(address).contains(&address)
    }

    fn resident_pages(&self, area: &Range<u64>) -> Option<Range<u64>> {
        self.memory.resident_in(area.start.next_multiple_of(PAGE)..area.end & !(PAGE - 1))
    }

    fn is_malloc_incomplete(&self) -> bool {
        let Some((malloc, main)) = self.malloc.and_then(|malloc| Some((malloc, malloc.arenas.first()?))) else {
            return false;
        };
        let tolerated = PAGE + self.memory.resident_bytes() / TOLERATED_UNSEEN;
        !main.contiguous || malloc.mmapped.is_none_or(|total| self.found.mapped_bytes + tolerated <= total)
    }

    fn look_at_each(&mut self, mut pages: Range<u64>, limit: u64) -> u64 {
        while !pages.is_empty() {
            pages.start = match self.look(pages.start..limit) {
                Some(found) => self.record(pages.start, found),
                None => pages.start + PAGE,
            };
        }
        pages.start
    }

    /// What starts at `room.start` and fits in `room`.
    fn look(&self, room: Range<u64>) -> Option<Match> {
        let Some(words) = self.memory.words::<6>(room.start) else { return Some(Match::Vanished) };
        if let Some(pool) = Pool::recognise(room.start, words) {
            return self.end_of_pools(pool, room).map(Match::Pools);
        }
        let main = self.malloc?.arenas.first()?;
        match (words[0], words[1] & 15) {
            // Since 2.43 the lowest bit of the first word marks huge pages.
            (0 | 1, MAPPED) => self.end_of_mapped(words[1], room).map(Match::Mapped),
            (0, PREVIOUS_IN_USE) if !main.contiguous => {
                main_segment_end(self.memory, room, main.top).map(Match::MainSegment)
            }
            _ => None,
        }
    }

    fn record(&mut self, start: u64, found: Match) -> u64 {
        let (list, end, joins) = match found {
            Match::Mapped(end) => {
                self.found.mapped_bytes += end - start;
                (&mut self.found.mapped, end, false)
            }
            Match::MainSegment(end) => (&mut self.found.main_segments, end, false),
            Match::Pools(end) => (&mut self.found.pools, end, true),
            Match::Vanished => (&mut self.found.vanished, start + PAGE, true),
        };
        match list.last_mut() {
            Some(last) if joins && last.end == start => last.end = end,
            _ => list.push(start..end),
        }
        end
    }

    fn end_of_mapped(&self, head: u64, room: Range<u64>) -> Option<u64> {
        // Since 2.43 a chunk stops one header short of its mapping's end.
        let mapping_size = |lead: u64, head: u64| {
            let size = (head & !15).checked_add(lead + 16)?;
            (head & 15 == MAPPED && size % PAGE <= 16 && size >= PAGE).then_some(size - size % PAGE)
        };
        let outer = mapping_size(0, head)?;
        // memalign puts a second header before the aligned block, and realloc keeps only that one up to date.
        let page = self.memory.words::<{ PAGE as usize / 8 }>(room.start)?;
        let mut leads = (6..=PAGE.ilog2()).map(|shift| (1 << shift) - 16);
        let inner = leads.find_map(|lead: u64| {
            let index = lead as usize / 8;
            mapping_size(lead, page[index + 1]).filter(|_| page[index] & !1 == lead)
        });
        let size = inner.unwrap_or(outer);
        (size <= room.end - room.start).then(|| room.start + size)
    }

    /// Pools are handed out in order, so if an arena's last one has a header, all before it have too.
    fn end_of_pools(&self, first: Pool, room: Range<u64>) -> Option<u64> {
        let last = room.start + (POOLS_IN_ARENA - 1) * first.size;
        let could_be_full = self.memory.resident_in(last..room.end).is_some_and(|part| part.start == last);
        let full =
            could_be_full && self.memory.words(last).and_then(|words| Pool::recognise(last, words)) == Some(first);
        Some(if full { last } else { room.start } + first.size).filter(|end| *end <= room.end)
    }
}
