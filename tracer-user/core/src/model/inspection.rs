//! The detail of a survey: where in the heap the free memory lies, what is mapped, and what other processes hold too.

use super::allocator::Heap;
use super::ids::{ProcessId, StackId};
use super::readings::Timed;
use super::survey::SizeClass;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inspection {
    pub time_ns: u64,
    /// glibc's arenas: the main one first, then the largest. Empty without a census.
    pub arenas: Vec<Arena>,
    /// The blocks that pin free memory, by their size. Those that pin most come first.
    pub pins_by_size: Vec<(SizeClass, Pins)>,
    /// Those of them whose allocation was seen, scaled up from the ones with a stack.
    pub pins_by_stack: Vec<(StackId, Pins)>,
    /// Shared memory and data files, largest first.
    pub mapped: Vec<Mapped>,
    /// Large private blocks whose content an older process holds too, largest first.
    pub copies: Vec<Copies>,
    /// Of the files that processes below it have left in `/dev/shm`, the largest group.
    pub abandoned: Option<Mapped>,
    /// Those that are in use, glibc's first.
    pub heaps: Vec<Heap>,
}

/// One arena, with its segments laid end to end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arena {
    pub main: bool,
    pub bytes: u64,
    pub in_use: u64,
    /// The rest of `bytes` is free and not in memory: returned to the kernel, or never touched.
    pub resident_free: u64,
    /// The part of `resident_free` that lies under small blocks in use.
    pub pinned: u64,
    /// The mean size of the pinned holes, weighed by their bytes.
    pub hole_bytes: u64,
    /// Equal parts of it, lowest address first. Only the first eight arenas have any.
    pub cells: Vec<Cell>,
}

impl Arena {
    /// Three bytes a cell, in the order of its fields.
    pub fn cell_bytes(&self) -> Vec<u8> {
        self.cells.iter().flat_map(|cell| [cell.in_use, cell.resident_free, cell.pins]).collect()
    }
}

/// Shares are in 255ths. What they leave is free and not in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    pub in_use: u8,
    pub resident_free: u8,
    /// How many pinning blocks lie here, up to 255.
    pub pins: u8,
}

/// Small blocks in use that keep the free memory below them from merging and going back to the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pins {
    pub blocks: u64,
    pub bytes: u64,
    /// Each resident hole is shared equally among the blocks above it.
    pub pinned: u64,
}

/// Mappings whose names differ only in their numbers or their random part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapped {
    /// Shared memory, or else a file.
    pub shared_memory: bool,
    /// With `*` for what differs. The target controls this text.
    pub name: String,
    pub count: u64,
    pub bytes: u64,
    /// What is in memory: of a file, the pages that this process has touched; of shared memory, that anyone has.
    pub resident: u64,
    /// Where most of them were mapped, if that was seen.
    pub stack: Option<StackId>,
}

impl Mapped {
    /// The names of what CUDA has page-locked, and of the mappings of NVIDIA's driver.
    pub const PINNED: &str = "pinned host memory";
    pub const DRIVER: &str = "/dev/nvidia*";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Copies {
    /// The oldest process that holds the same content. Always a lower id.
    pub original: ProcessId,
    pub blocks: u64,
    /// Resident and private, and so what sharing would save.
    pub bytes: u64,
    /// Places at which the content was compared, and those at which it was the same.
    pub samples: u64,
    pub matches: u64,
    /// Where the largest block and its original were allocated, if that was seen.
    pub stack: Option<StackId>,
    pub original_stack: Option<StackId>,
}

impl Timed for Inspection {
    fn time_ns(&self) -> u64 {
        self.time_ns
    }
}
