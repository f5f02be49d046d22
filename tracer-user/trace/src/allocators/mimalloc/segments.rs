//! mimalloc 2, whose pages lie in aligned segments. Each starts with a descriptor for each of its slices of 64 KiB.

use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;

use super::page::{Fields, Page, SLICE};
use crate::allocators::reader::{ADDRESS_LIMIT, ReadAhead};
use crate::allocators::slabs::Space;

const ALIGNMENT: u64 = 32 << 20;
const MAX_DELAYED: usize = 1 << 16;
/// A slice that is read while its owner splits it makes no sense, and does a moment later.
const ATTEMPTS: usize = 3;

/// What differs between versions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// From 2.1.4 on.
    WithStart,
    /// 2.1.0 to 2.1.2, and CPython's copy of that, whose descriptors are longer if it is free-threaded.
    Staggered { descriptor_bytes: u64 },
    /// 2.0, where small blocks start this far into their page.
    Padded(u64),
}

const LAYOUTS: [Layout; 5] = [
    Layout::WithStart,
    Layout::Staggered { descriptor_bytes: 80 },
    Layout::Staggered { descriptor_bytes: 96 },
    Layout::Padded(384),
    Layout::Padded(128),
];

pub struct Segment {
    pub range: Range<u64>,
    pub header: Range<u64>,
    /// `None` if its slices fit none.
    pub layout: Option<Layout>,
    pub pages: Vec<Page>,
}

/// From the words of an allocator's variables that lead to the start of an anonymous page. An arena's descriptor is
/// among those variables or has such a page. In it, the arena's start is followed by its length in segments, and by that
/// of its bitmap in words.
pub fn arenas(space: &Space, pointers: &[(u64, u64)]) -> Vec<Range<u64>> {
    const MAX_POINTERS: usize = 4096;
    let arena = |&[start, length, words]: &[u64; 3]| {
        let is_sound =
            start.is_multiple_of(ALIGNMENT) && (1..1 << 20).contains(&length) && words == length.div_ceil(64);
        (is_sound && space.is_anonymous(start)).then(|| start..start + length * ALIGNMENT)
    };
    let at = |&(place, page): &(u64, u64)| match page.is_multiple_of(ALIGNMENT) {
        true => arena(&space.memory.words(place)?),
        false => space.memory.words::<8>(page)?.array_windows().find_map(arena),
    };
    pointers.iter().take(MAX_POINTERS).filter_map(at).collect()
}

/// Where a segment could start.
pub fn places(space: &Space) -> impl Iterator<Item = u64> {
    let within = move |area: &Range<u64>| {
        let (mut from, end) = (area.start, area.end);
        std::iter::from_fn(move || {
            loop {
                let start = space.memory.resident_in(from.next_multiple_of(ALIGNMENT)..end)?.start;
                from = start + 1;
                if start.is_multiple_of(ALIGNMENT) {
                    return Some(start);
                }
            }
        })
    };
    space.anonymous.iter().flat_map(within)
}

pub struct Segments<'a> {
    space: &'a Space<'a>,
    ahead: ReadAhead<'a>,
    /// Tried first, since a segment with few pages may fit several.
    last_layout: Option<Layout>,
    /// For each heap, the blocks that other threads have freed in its full pages, in order of address.
    delayed: HashMap<u64, Vec<u64>>,
}

struct Header {
    address: u64,
    slices: u64,
    own_slices: u64,
    /// Of the first slice's.
    descriptor: u64,
}

impl<'a> Segments<'a> {
    pub fn new(space: &'a Space<'a>) -> Self {
        Self { space, ahead: ReadAhead::new(space.memory), last_layout: None, delayed: HashMap::default() }
    }

    pub fn read(&mut self, address: u64) -> Option<Segment> {
        let header = self.header(address)?;
        let layouts = self.last_layout.into_iter().chain(LAYOUTS).collect_vec();
        let mut attempts = (0..ATTEMPTS).flat_map(|_| &layouts);
        let (layout, pages) = attempts.find_map(|&layout| Some((layout, self.pages(&header, layout)?))).unzip();
        self.last_layout = layout.or(self.last_layout);
        let [range, header] = [header.slices, header.own_slices].map(|slices| address..address + slices * SLICE);
        Some(Segment { range, header, layout, pages: pages.unwrap_or_default() })
    }

    /// The header has grown with most versions, but always ends in the same five fields.
    fn header(&self, address: u64) -> Option<Header> {
        let words: [u64; 64] = self.space.memory.words(address)?;
        words.array_windows().enumerate().skip(16).find_map(
            |(index, &[slices, own_slices, kind, first, second, slice])| {
                let has_entries = |most: u64| [first, second].contains(&slices.min(most));
                let is_sound = (own_slices.saturating_add(1)..ADDRESS_LIMIT / SLICE).contains(&slices)
                    && (1..=2).contains(&own_slices)
                    && kind as u32 <= 1
                    && slice == own_slices;
                let descriptor = address + (index as u64 + 5) * 8;
                (is_sound && (has_entries(512) || has_entries(1024))).then_some(Header {
                    address,
                    slices,
                    own_slices,
                    descriptor,
                })
            },
        )
    }

    /// `None` unless the spans of its slices add up, and each page makes sense.
    fn pages(&mut self, header: &Header, layout: Layout) -> Option<Vec<Page>> {
        let descriptor_bytes = match layout {
            Layout::WithStart => 96,
            Layout::Staggered { descriptor_bytes } => descriptor_bytes,
            Layout::Padded(_) => 80,
        };
        let (mut pages, mut index) = (Vec::new(), 0);
        self.ahead.forget();
        while index < header.slices {
            let descriptor = header.descriptor + index * descriptor_bytes;
            let words: [u64; 9] = self.ahead.words(descriptor)?;
            let slices = Some(words[0]).filter(|&slices| (1..=header.slices - index).contains(&slices))?;
            let span = header.address + index * SLICE..header.address + (index + slices) * SLICE;
            let (fields, heap) = layout.fields(&words, &span);
            if index == 0 {
                (fields.block_bytes == slices * SLICE).then_some(())?;
            } else if fields.block_bytes != 0 && fields.reserved != 0 {
                let room = span.end.checked_sub(fields.first).filter(|_| fields.first >= span.start)?;
                (fields.reserved == room / fields.block_bytes).then_some(())?;
                let mut page = fields.check(self.space, descriptor, &words)?;
                page.free_delayed(self.delayed(heap, layout));
                pages.push(page);
            }
            index += slices;
        }
        Some(pages)
    }

    fn delayed(&mut self, heap: u64, layout: Layout) -> &[u64] {
        let (memory, offset) = (self.space.memory, if layout == Layout::WithStart { 8 } else { 2840 });
        self.delayed.entry(heap.wrapping_add(offset)).or_insert_with_key(|&head| {
            let next = |&link: &u64| memory.word(link).filter(|&block| block != 0);
            std::iter::successors(next(&head), next).take(MAX_DELAYED).sorted_unstable().dedup().collect()
        })
    }
}

impl Layout {
    /// With the address of the page's heap.
    fn fields(self, words: &[u64; 9], span: &Range<u64>) -> (Fields, u64) {
        let (capacity, reserved) = (words[1] >> 16 & 0xffff, words[1] >> 32 & 0xffff);
        let short_size = words[3] >> 32;
        let first = span.start
            + match (self, short_size) {
                (Self::WithStart, _) => {
                    let [.., used, block_bytes, first, _, heap] = *words;
                    let (used, list_words) = (used & 0xffff, [2, 3, 7]);
                    return (Fields { first, block_bytes, reserved, capacity, used, list_words }, heap);
                }
                (Self::Staggered { .. }, ..=64) => 3 * short_size,
                (Self::Staggered { .. }, ..=512) => short_size,
                (Self::Padded(bytes), ..=1024) => bytes,
                _ => 0,
            };
        let block_bytes = if short_size >= 1 << 31 { span.end - span.start } else { short_size };
        let [_, _, _, used, _, _, heap, ..] = *words;
        let (used, list_words) = (used & 0xffff_ffff, [2, 4, 5]);
        (Fields { first, block_bytes, reserved, capacity, used, list_words }, heap)
    }
}
