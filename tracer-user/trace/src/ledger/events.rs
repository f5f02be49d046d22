//! What the ledger is told of a process.

use alloctop_core::model::{Bounds, Device, StackId};
use alloctop_ebpf::event::Losses;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A call of the malloc family has returned a block.
    Allocated(Block),
    /// `free` is entered. Here and below, `collecting` if Python's cycle collector is running.
    Freeing {
        address: u64,
        collecting: bool,
    },
    /// Begins realloc. From here on the address may be handed to another thread.
    Reallocating {
        call: u32,
        address: u64,
    },
    /// Ends the realloc that began with the same `call`.
    Reallocated {
        call: u32,
        outcome: Outcome<Block>,
    },
    /// brk has moved the top of the heap.
    BreakMoved {
        old: u64,
        new: u64,
        collecting: bool,
        cause: Cause,
    },
    /// mmap has succeeded.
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
    /// Ends the munmap or mremap that began with the same `call`.
    Unmapped {
        call: u32,
        outcome: Outcome<Remap>,
    },
    /// mprotect has succeeded.
    Protected {
        start: u64,
        length: u64,
        accessible: bool,
        cause: Cause,
    },
    /// madvise has given the pages back.
    Released {
        start: u64,
        length: u64,
    },
    /// A sampled page fault: a first touch, or a copy on write.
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
    /// All that tracing has cost it so far, as estimated.
    Overhead {
        total_ns: u64,
    },
    /// Allocator calls are seen from now on. `after_gap` if the time since the birth or exec went unseen.
    Probed {
        after_gap: bool,
    },
    /// They are no longer seen.
    Unprobed,
    /// Some calls go unseen, and there is no telling how many.
    Incomplete,
    /// Until it execs, it has blocks that the census does not see.
    BeyondCensus,
    /// The running counts of this process's lost events.
    Lost(Losses),
    /// Something has happened to its memory on a device.
    Device(Device, DeviceEvent),
    /// Those events are seen from now on, and are no longer.
    DevicesProbed,
    DevicesUnprobed,
    /// This much of its OpenCL buffers lies idle in pools.
    Pooled(u64),
    /// Its address space is a new one.
    Executed {
        heap_top: u64,
    },
    /// Its last figures stay.
    Exited,
}

/// An address is a block's on the device, or the handle of an OpenCL buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceEvent {
    /// They come before the event that has led to them.
    Totals {
        live_bytes: u64,
        reserved_bytes: u64,
    },
    Allocated {
        address: u64,
        size: u64,
        sample: Option<Sample>,
    },
    Retained(u64),
    Released(u64),
    Exhausted {
        requested_bytes: u64,
        stack: Option<StackId>,
    },
    /// A buffer has been made or freed unseen.
    Unseen,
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
