//! How the heap reader sees memory.

use std::cell::Cell;
use std::ops::Range;

/// No user address is this high, so sums of a few addresses and sizes below it cannot overflow.
pub const ADDRESS_LIMIT: u64 = 1 << 57;
const SMALLEST_READ: usize = 512;
const LARGEST_READ: usize = 64 << 10;
/// The smallest page of any system, to which the ends of all heaps are aligned.
pub const PAGE: u64 = 4096;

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

    /// Two words at an address that is a multiple of 16.
    #[inline]
    pub fn pair(&mut self, address: u64) -> Option<[u64; 2]> {
        self.held(address).or_else(|| self.fetch(address))
    }

    #[inline]
    fn held(&self, address: u64) -> Option<[u64; 2]> {
        let rest = self.bytes[..self.filled].get(address.wrapping_sub(self.start) as usize..)?;
        let (first, rest) = rest.split_first_chunk()?;
        Some([u64::from_ne_bytes(*first), u64::from_ne_bytes(*rest.first_chunk()?)])
    }

    #[cold]
    fn fetch(&mut self, address: u64) -> Option<[u64; 2]> {
        let close = address.wrapping_sub(self.start + self.filled as u64) < PAGE;
        let wanted = if close { (self.filled * 2).clamp(PAGE as usize, LARGEST_READ) } else { SMALLEST_READ };
        if self.bytes.len() < wanted {
            self.bytes.resize(wanted, 0);
        }
        // The kernel looks up each page that a read touches, so do not stray into one for a few bytes.
        let length = wanted.min((wanted as u64).next_multiple_of(PAGE) as usize - (address % PAGE) as usize);
        self.start = address;
        self.filled = self.memory.read(address, &mut self.bytes[..length]);
        self.held(address)
    }

    pub fn forget(&mut self) {
        self.filled = 0;
    }
}
