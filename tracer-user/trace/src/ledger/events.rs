//! What the ledger is told of a process.

use alloctop_core::model::{Bounds, StackId};
use alloctop_ebpf::event::Losses;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Allocated(Block),
    Freeing {
        address: u64,
        collecting: bool,
    },
    /// From here on the address may be handed to another thread.
    Reallocating {
        call: u32,
        address: u64,
    },
    Reallocated {
        call: u32,
        outcome: Outcome<Block>,
    },
    BreakMoved {
        old: u64,
        new: u64,
        collecting: bool,
        cause: Cause,
    },
    Mapped {
        start: u64,
        length: u64,
        kind: MapKind,
        cause: Cause,
    },
    /// Begins munmap and mremap. From here on the range may be handed to another thread.
    Unmapping {
        call: u32,
        start: u64,
        length: u64,
        collecting: bool,
    },
    Unmapped {
        call: u32,
        outcome: Outcome<Remap>,
    },
    Protected {
        start: u64,
        length: u64,
        accessible: bool,
        cause: Cause,
    },
    Released {
        start: u64,
        length: u64,
    },
    Faulted {
        address: u64,
        bytes: u64,
        copied: bool,
        sample: Sample,
    },
    /// Only the calls from now on are typical of those that a coming pause in probing will miss.
    SampleBegins,
    /// The allocations that it has made outside its windows, in all.
    Unseen(Bounds),
    Overhead {
        total_ns: u64,
    },
    /// Allocator calls are seen from now on. `after_gap` if the time since the birth or exec went unseen.
    Probed {
        after_gap: bool,
    },
    Unprobed,
    /// Some calls go unseen, and there is no telling how many.
    Incomplete,
    /// Until it execs, it has blocks that the census does not see.
    BeyondCensus,
    /// The running counts of this process's lost events.
    Lost(Losses),
    Executed {
        heap_top: u64,
    },
    Exited,
}

/// How a call ended that had begun to give memory back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome<T> {
    Failed,
    Gone,
    Replaced(T),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub address: u64,
    pub size: u64,
    /// A hash of where the call came from.
    pub caller: u16,
    pub sample: Option<Sample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remap {
    pub start: u64,
    pub length: u64,
    pub old_range_stays: bool,
    pub cause: Cause,
}

/// A stack that stands for `weight` events like this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub stack: StackId,
    pub weight: u32,
    /// False if the real stack could not be taken, and `stack` only says so.
    pub taken: bool,
}

/// Who made a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause {
    pub role: alloctop_core::model::SiteRole,
    pub sample: Option<Sample>,
    /// It maps one of malloc's blocks, in a call that was not probed.
    pub unprobed_malloc: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapKind {
    Anonymous,
    /// `PROT_NONE`: it counts once `mprotect` opens it.
    Reserved,
    /// A file, or a thread's stack that begins as a reservation. It only replaces what was there.
    Other,
}
