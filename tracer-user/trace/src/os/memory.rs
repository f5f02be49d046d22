//! A cache for reading another process's memory a few words at a time.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

/// Linux maps nothing below this.
pub const LOWEST_ADDRESS: u64 = 1 << 16;
pub const LINE: usize = 4096;
/// The most lines that are asked for at once.
pub const READ_AHEAD: usize = 16;
/// What is older may have been freed and used again.
const MAX_AGE: Duration = Duration::from_millis(250);
const MAX_NAME_BYTES: usize = 200;

pub trait Source {
    /// Fills whole lines from an address that starts one, and returns a bit for each line that could be read.
    fn read(&self, address: u64, lines: &mut [u8]) -> u16;
}

pub struct Memory<'a> {
    source: &'a dyn Source,
    cache: RefCell<Cache>,
    lines_read: Cell<u64>,
}

struct Cache {
    bytes: Box<[u8]>,
    tags: Box<[Tag]>,
    /// Lines of an earlier generation are stale.
    generation: u32,
    began: Instant,
    /// The line after the last that was fetched.
    next: u64,
    /// How many that fetch took.
    ahead: usize,
}

impl Cache {
    #[inline]
    fn slot(&self, line: u64) -> usize {
        line as usize & (self.tags.len() - 1)
    }
}

#[derive(Clone, Copy, Default)]
struct Tag {
    line: u64,
    generation: u32,
    is_readable: bool,
}

impl<'a> Memory<'a> {
    pub fn new(source: &'a dyn Source, most_bytes: u64) -> Self {
        let lines = 1 << (most_bytes as usize / LINE).max(READ_AHEAD).ilog2();
        let (bytes, tags) = (vec![0; lines * LINE].into(), vec![Tag::default(); lines].into());
        let cache = Cache { bytes, tags, generation: 1, began: Instant::now(), next: 0, ahead: 1 };
        Self { source, cache: RefCell::new(cache), lines_read: Cell::new(0) }
    }

    pub fn lines_read(&self) -> u64 {
        self.lines_read.get()
    }

    /// Drops what was read a while ago.
    pub fn expire(&self) {
        if self.cache.borrow().began.elapsed() > MAX_AGE {
            self.forget_all();
        }
    }

    pub fn forget_all(&self) {
        let cache = &mut *self.cache.borrow_mut();
        (cache.generation, cache.began) = (cache.generation + 1, Instant::now());
    }

    /// The next read of this address goes to the process.
    pub fn forget(&self, address: u64) {
        let cache = &mut *self.cache.borrow_mut();
        cache.tags[cache.slot(address / LINE as u64)].generation = 0;
    }

    /// Reads a range from the process into the cache.
    pub fn refresh(&self, range: std::ops::Range<u64>) {
        let lines = || (range.start & !(LINE as u64 - 1)..range.end).step_by(LINE);
        lines().for_each(|line| self.forget(line));
        lines().for_each(|line| _ = self.word(line));
    }

    /// Puts zeros for what cannot be read, and says whether all could.
    #[inline]
    pub fn read(&self, mut address: u64, mut buffer: &mut [u8]) -> bool {
        let (cache, mut is_whole) = (&mut *self.cache.borrow_mut(), true);
        loop {
            let (line, offset) = (address / LINE as u64, address as usize % LINE);
            let slot = cache.slot(line);
            if (cache.tags[slot].line, cache.tags[slot].generation) != (line, cache.generation) {
                self.fetch(cache, line, (offset + buffer.len()).div_ceil(LINE));
            }
            let (part, rest) = buffer.split_at_mut(buffer.len().min(LINE - offset));
            if cache.tags[slot].is_readable {
                part.copy_from_slice(&cache.bytes[slot * LINE + offset..][..part.len()]);
            } else {
                part.fill(0);
                is_whole = false;
            }
            if rest.is_empty() {
                return is_whole;
            }
            (address, buffer) = (address.wrapping_add(part.len() as u64), rest);
        }
    }

    #[cold]
    fn fetch(&self, cache: &mut Cache, line: u64, wanted: usize) {
        let slot = cache.slot(line);
        cache.ahead = if line == cache.next { 2 * cache.ahead } else { 1 }.max(wanted).min(READ_AHEAD);
        let lines = cache.ahead.min(READ_AHEAD - slot % READ_AHEAD);
        let readable = self.source.read(line * LINE as u64, &mut cache.bytes[slot * LINE..][..lines * LINE]);
        for (index, tag) in cache.tags[slot..][..lines].iter_mut().enumerate() {
            let is_readable = readable >> index & 1 != 0;
            *tag = Tag { line: line + index as u64, generation: cache.generation, is_readable };
        }
        cache.next = line + lines as u64;
        self.lines_read.set(self.lines_read.get() + lines as u64);
    }

    #[inline]
    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        self.read(address, bytemuck::cast_slice_mut(&mut words)).then_some(words)
    }

    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        self.words(address).map(|[word]| word)
    }

    /// A word of a structure. Addresses come from the target, so sums wrap.
    #[inline]
    pub fn field(&self, structure: u64, offset: impl Into<u64>) -> Option<u64> {
        self.word(structure.wrapping_add(offset.into()))
    }

    /// The same, unless it is null.
    #[inline]
    pub fn pointer(&self, structure: u64, offset: impl Into<u64>) -> Option<u64> {
        self.field(structure, offset).filter(|&pointer| pointer != 0)
    }

    /// A C string, cut to the length of a name.
    pub fn name(&self, address: u64) -> Option<String> {
        let mut bytes = [0; MAX_NAME_BYTES];
        self.read(address, &mut bytes);
        let name = bytes.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
        Some(String::from_utf8_lossy(name).into_owned())
    }
}
