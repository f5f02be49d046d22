//! Records of the event rings: what a process did to its memory, in the order in which it happened.
//!
//! Whatever gives memory back is reported before it happens, and whatever takes memory after. A call that may fail
//! after that first report, or that does both, is reported twice.

use bytemuck::{Pod, Zeroable};

use crate::arch::Registers;

/// A block of this size always carries a stack.
pub const LARGE: u64 = 1 << 20;
/// As PyTorch would number it.
pub const OPENCL: u16 = 4;
pub const MAX_STACK_BYTES: usize = 128 << 10;
/// A stack that cannot be copied whole is copied in such pieces.
pub const SMALLEST_PAGE: u64 = 4096;
pub const MAX_PYTHON_FRAMES: usize = 1024;

/// A [`Sample`] follows it if a stack was taken.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Event {
    /// `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    pub address: u64,
    pub size: u64,
    /// [`crate::state::Process::serial`].
    pub process: u32,
    /// Pairs the two reports of one call.
    pub call: u32,
    /// How many events of this process were lost before this one.
    pub losses: Losses,
    /// How many events like it this one stands for; 0 if it was not sampled.
    pub weight: u32,
    pub kind: u8,
    pub flags: u8,
    /// A hash of the address that an allocation returns to.
    pub caller: u16,
}

/// Running counts that wrap around.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Losses {
    pub calls: u32,
    pub system_calls: u32,
}

pub mod kind {
    pub const ALLOCATED: u8 = 1;
    pub const FREEING: u8 = 2;
    pub const REALLOCATING: u8 = 3;
    /// `address` is 0 if the call only freed.
    pub const REALLOCATED: u8 = 4;
    /// `address` is the new break and `size` the old one.
    pub const BREAK_MOVED: u8 = 5;
    pub const MAPPED: u8 = 6;
    /// Begins munmap and mremap.
    pub const UNMAPPING: u8 = 7;
    pub const UNMAPPED: u8 = 8;
    pub const REMAPPED: u8 = 9;
    pub const PROTECTED: u8 = 10;
    /// madvise gave the range's pages back.
    pub const RELEASED: u8 = 11;
    /// A write made a fresh page resident. Only sampled faults are reported.
    pub const TOUCHED: u8 = 12;
    /// A write made the kernel copy a page that was shared.
    pub const COPIED: u8 = 13;
    /// This and the rest have their device in `caller`. Here `address` is its live bytes, and `size` its reserved ones.
    pub const DEVICE_TOTALS: u8 = 14;
    pub const DEVICE_ALLOCATED: u8 = 15;
    pub const DEVICE_RETAINED: u8 = 16;
    pub const DEVICE_RELEASED: u8 = 17;
    pub const DEVICE_EXHAUSTED: u8 = 18;
    /// A buffer has been made or freed unseen.
    pub const DEVICE_UNSEEN: u8 = 19;
}

pub mod flag {
    pub const FAILED: u8 = 1 << 0;
    /// Made inside a traced allocator call.
    pub const IN_ALLOCATOR: u8 = 1 << 1;
    /// Made by Python's cyclic collector.
    pub const COLLECTING: u8 = 1 << 2;
    pub const ANONYMOUS: u8 = 1 << 3;
    /// `PROT_NONE`.
    pub const INACCESSIBLE: u8 = 1 << 4;
    pub const THREAD_STACK: u8 = 1 << 5;
    /// `MREMAP_DONTUNMAP`.
    pub const OLD_RANGE_STAYS: u8 = 1 << 6;
    /// A block of an allocator that the census does not see. Only mappings use this bit otherwise.
    pub const NOT_GLIBC: u8 = ANONYMOUS;
}

/// Followed by `python_frames` × [`crate::python::PythonFrame`], innermost first, and then a copy of the stack.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    pub registers: Registers,
    /// Where the copy begins. Pages that could not be read are zeros in it.
    pub stack_start: u64,
    pub python_frames: u32,
    /// 1 if there were more Python frames than could be read.
    pub python_cut: u32,
}
