//! How the readers of heaps see memory.

use std::cell::Cell;
use std::ops::Range;

/// No user address is this high, so sums of a few addresses and sizes below it cannot overflow.
pub const ADDRESS_LIMIT: u64 = 1 << 57;
const SMALLEST_READ: usize = 512;
const LARGEST_READ: usize = 64 << 10;
/// The smallest page of any system, to which the ends of all heaps are aligned.
pub const PAGE: u64 = 4096;
/// So much of a sampled piece is read, at least.
pub const SAMPLE_BYTES: u64 = 128 << 10;

pub trait Reader {
    /// Copies bytes up to the first page that is not resident, and says how many.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;
    /// The resident extent that holds `address`, or else the next one.
    fn resident_from(&self, address: u64) -> Option<Range<u64>>;
    fn resident_bytes(&self) -> u64;
}

/// A reader that stops after several times the reads that a sound heap of this size can need.
pub struct BoundedReader<'a> {
    reader: &'a dyn Reader,
    resident_bytes: u64,
    reads_left: Cell<u64>,
}

impl<'a> BoundedReader<'a> {
    pub fn new(reader: &'a dyn Reader) -> Self {
        let resident_bytes = reader.resident_bytes();
        Self { reader, resident_bytes, reads_left: Cell::new((1 << 16) + resident_bytes / PAGE * 16) }
    }

    pub fn resident_bytes(&self) -> u64 {
        self.resident_bytes
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        if self.reads_left.get() == 0 || address >= ADDRESS_LIMIT {
            return 0;
        }
        self.reads_left.set(self.reads_left.get().saturating_sub(1 + buffer.len() as u64 / PAGE));
        self.reader.read(address, buffer)
    }

    /// The first resident bytes within `range`.
    pub fn resident_in(&self, range: Range<u64>) -> Option<Range<u64>> {
        let extent = self.reader.resident_from(range.start).filter(|_| self.reads_left.get() > 0)?;
        Some(extent.start.max(range.start)..extent.end.min(range.end)).filter(|part| !part.is_empty())
    }

    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        (self.read(address, bytemuck::cast_slice_mut(&mut words)) == N * 8).then_some(words)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.words(address).map(|[word]| word)
    }
}

/// Reads ahead: further while the wanted words lie close together, and hardly at all between large blocks.
pub struct ReadAhead<'a> {
    memory: &'a BoundedReader<'a>,
    start: u64,
    filled: usize,
    bytes: Vec<u8>,
}

impl<'a> ReadAhead<'a> {
    pub fn new(memory: &'a BoundedReader) -> Self {
        Self { memory, start: 0, filled: 0, bytes: Vec::new() }
    }

    #[inline]
    pub fn words<const N: usize>(&mut self, address: u64) -> Option<[u64; N]> {
        self.held(address).or_else(|| self.fetch(address))
    }

    #[inline]
    fn held<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let bytes = self.bytes[..self.filled].get(address.wrapping_sub(self.start) as usize..)?.get(..N * 8)?;
        Some(std::array::from_fn(|index| u64::from_ne_bytes(bytes.as_chunks().0[index])))
    }

    #[cold]
    fn fetch<const N: usize>(&mut self, address: u64) -> Option<[u64; N]> {
        let close =
            address.saturating_add(N as u64 * 8).wrapping_sub(self.start.wrapping_add(self.filled as u64)) < PAGE;
        let wanted = if close { (self.filled * 2).clamp(PAGE as usize, LARGEST_READ) } else { SMALLEST_READ };
        if self.bytes.len() < wanted {
            self.bytes.resize(wanted, 0);
        }
        // The kernel looks up each page that a read touches, so do not stray into one for a few bytes.
        let length = wanted.min((wanted as u64).next_multiple_of(PAGE) as usize - (address % PAGE) as usize).max(N * 8);
        self.start = address;
        self.filled = self.memory.read(address, &mut self.bytes[..length]);
        self.held(address)
    }

    pub fn forget(&mut self) {
        self.filled = 0;
    }
}

/// The words of a range that are resident and not 0, each with its address. It reads more at a time as it goes.
pub fn words_in<'a>(memory: &'a BoundedReader, range: Range<u64>) -> impl Iterator<Item = (u64, u64)> + use<'a> {
    let (mut rest, mut wanted) = (range.start.saturating_add(7) & !7..range.end & !7, SMALLEST_READ as u64);
    let pieces = std::iter::from_fn(move || {
        let part = memory.resident_in(rest.clone())?;
        let mut words = vec![0_u64; (part.end - part.start).min(wanted) as usize / 8];
        (rest.start, wanted) = (part.start + words.len() as u64 * 8, (wanted * 8).min(LARGEST_READ as u64));
        memory.read(part.start, bytemuck::cast_slice_mut(&mut words));
        Some((part.start..).step_by(8).zip(words))
    });
    pieces.flatten().filter(|&(_, word)| word != 0)
}

/// What is left of the sorted `ranges` after taking out `holes`.
pub fn without(ranges: &[Range<u64>], holes: &mut [Range<u64>]) -> Vec<Range<u64>> {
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
