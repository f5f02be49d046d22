//! What a read is given, what it may take, and how it can fail.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use alloctop_core::model::{NoCensus, StackId};

use super::space::Space;
use crate::binary::Binary;

/// The tables of types and of variables, and the summary.
const FIXED_BYTES: u64 = 8 << 20;
/// Of the rest, the cache of pages takes one part in so many, up to this.
const PARTS_FOR_CACHE: u64 = 6;
const MAX_CACHE_BYTES: u64 = 16 << 20;
const WORDS_BETWEEN_CHECKS: u64 = 1 << 15;
/// A sound heap needs each of its words read a few times, and at worst a page read for each block.
const MAX_READS_OF_A_WORD: u64 = 16;
const MAX_READS_OF_A_BLOCK: u64 = 16;

pub struct Request {
    pub pid: u32,
    /// Its loaded files, each with what is added to its addresses.
    pub files: Vec<(Arc<Binary>, u64)>,
    pub samples: Vec<Sample>,
    /// The handle and size of each of its OpenCL buffers.
    pub buffers: Vec<(u64, u64)>,
}

/// A block that the ledger knows the stack of.
#[derive(Clone, Copy)]
pub struct Sample {
    pub address: u64,
    /// What malloc was asked for.
    pub bytes: u64,
    pub stack: StackId,
}

impl Sample {
    /// It may have been freed unseen, and another block there would seldom have its size.
    pub(super) fn fits(&self, block: Range<u64>, is_in_slab: bool) -> bool {
        const MAX_PADDING: u64 = 64;
        let page = crate::os::pages::page_size();
        let padding = (block.end - self.address).wrapping_sub(self.bytes);
        if is_in_slab {
            // Sizes are rounded up by a quarter at most, or to whole slices.
            let rounding = if self.bytes > 1 << 16 { (self.bytes / 4).max(1 << 16) } else { self.bytes / 4 };
            return self.address - block.start < page && padding < rounding + 2 * MAX_PADDING;
        }
        let is_mapped = block.end.is_multiple_of(page) && self.bytes >= page;
        if is_mapped { padding < 2 * page } else { self.address == block.start && padding < MAX_PADDING }
    }
}

/// Containers of at least this length have one element in so many followed.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub one_in: u64,
    pub least_length: u64,
}

#[derive(Debug, strum::Display)]
pub enum Failure {
    #[strum(to_string = "it exited or ran another program meanwhile")]
    Gone,
    #[strum(to_string = "the read was cancelled")]
    Cancelled,
    #[strum(to_string = "its memory cannot be read: {0}")]
    Unreadable(io::Error),
    #[strum(to_string = "{0}")]
    NoCensus(NoCensus),
    #[strum(to_string = "it runs {0}, whose objects alloctop cannot read")]
    Unsupported(String),
    #[strum(to_string = "its Python has no modules, so it is starting or exiting")]
    NotRunning,
    #[strum(to_string = "not even a sample of its objects fits in the memory that alloctop may use")]
    TooLarge,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            _ if error.raw_os_error() == Some(libc::ESRCH) => Self::Gone,
            io::ErrorKind::Interrupted => Self::Cancelled,
            _ => Self::Unreadable(error),
        }
    }
}

impl Failure {
    /// Whether the next read may well succeed.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::NoCensus(NoCensus::Unsettled) | Self::NotRunning)
    }
}

pub struct Control<'a> {
    pub cancel: &'a AtomicBool,
    /// Is told the share of the memory that has been found so far.
    pub progress: &'a dyn Fn(f64),
    /// Less memory than the read may take anyway.
    pub most_bytes: Option<u64>,
}

pub struct Limits<'a> {
    pub control: &'a Control<'a>,
    most_bytes: u64,
    pub cache_bytes: u64,
    checked_at: Cell<u64>,
}

impl<'a> Limits<'a> {
    pub fn new(allowance: u64, control: &'a Control) -> Result<Self, Failure> {
        let most_bytes = allowance.checked_sub(FIXED_BYTES).ok_or(Failure::TooLarge)?;
        let cache_bytes = (most_bytes / PARTS_FOR_CACHE).min(MAX_CACHE_BYTES);
        Ok(Self { control, most_bytes: most_bytes - cache_bytes, cache_bytes, checked_at: Cell::new(0) })
    }

    pub fn most_bytes(&self) -> u64 {
        self.most_bytes
    }

    #[inline]
    pub fn is_due(&self, words_read: u64) -> bool {
        words_read.abs_diff(self.checked_at.get()) >= WORDS_BETWEEN_CHECKS
    }

    pub fn check_room(&self, bytes: u64) -> Result<(), Failure> {
        if bytes > self.most_bytes { Err(Failure::TooLarge) } else { Ok(()) }
    }

    pub fn check(&self, space: &Space, footprint: u64, words_read: u64, bytes_found: u64) -> Result<(), Failure> {
        self.checked_at.set(words_read);
        if self.control.cancel.load(Relaxed) {
            return Err(Failure::Cancelled);
        }
        let vm = &space.heap.vm;
        let most_words = (vm.rss + vm.swap) / 8 * MAX_READS_OF_A_WORD;
        let most_lines = most_words / 128 + space.blocks.count() as u64 * MAX_READS_OF_A_BLOCK;
        if words_read > most_words || space.memory.lines_read() > most_lines {
            return Err(Failure::NoCensus(NoCensus::Unsettled));
        }
        (self.control.progress)((bytes_found as f64 / vm.anonymous.max(1) as f64).min(1.0));
        self.check_room(footprint + space.blocks.footprint())
    }
}
