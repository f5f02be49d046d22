//! Values of the maps that both sides read.

use bytemuck::{Pod, Zeroable};

use crate::event::Losses;

pub const MAX_PROCESSES: usize = 8192;
pub const MAX_THREADS: usize = 32768;
pub const MAX_RINGS: usize = 8;
pub const ENTRY_TO_EXIT_SCALE: u64 = 32;
pub const LIFECYCLE_RING_BYTES: usize = 4 << 20;

/// Fixed before loading.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Options {
    pub follow: u32,
    pub all_stacks: u32,
    pub rings: u32,
    pub ring_bytes: u32,
    pub scratch_slots: u32,
    pub page_bytes: u32,
    /// All that the machine may ever have.
    pub cpus: u32,
    /// Two helpers that came with Linux 5.15. The verifier skips the code that these switch off.
    pub has_cookies: u32,
    pub has_task_pt_regs: u32,
}

/// Indices of the `COUNTERS` array, which the programs write.
pub mod counter {
    pub const LAST_SERIAL: u32 = 0;
    /// The depth of alloctop's pid namespace.
    pub const PID_LEVEL: u32 = 1;
    pub const LOST_LIFECYCLE_EVENTS: u32 = 2;
    /// Children that could not be followed, for want of room.
    pub const LOST_CHILDREN: u32 = 3;
    /// Hits of the program that only counts.
    pub const TRIAL_HITS: u32 = 4;
    pub const LOST_FAULTS: u32 = 5;
    /// Times that the map of threads had no room for one.
    pub const LOST_THREADS: u32 = 6;
    pub const COUNT: usize = 7;
}

/// Indices of the `TUNING` array, which alloctop writes while tracing.
pub mod tuning {
    /// Stacks a second that each process may take of each kind of event: by count, and as many again by bytes.
    pub const ALLOCATION_STACKS: u32 = 0;
    pub const SYSTEM_CALL_STACKS: u32 = 1;
    pub const FAULT_STACKS: u32 = 2;
    /// The fault hooks are on for one part in this many of the time; 0 while they are being set or removed.
    pub const FAULT_WEIGHT: u32 = 3;
    /// 0 until some traced process has had an interpreter, which saves the others a lookup on every free.
    pub const ANY_PYTHON: u32 = 4;
    /// What single-stepping an instruction adds to a probe's cost, in hits of other probes.
    pub const HITS_IN_A_STEP: u32 = 5;
    /// 1 while a process that hits many probes is to wake alloctop at once.
    pub const WAKE_ON_BUSY: u32 = 6;
    pub const COUNT: usize = 7;
}

/// A traced process, keyed by the kernel's own id for it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Process {
    /// Never 0 and never reused.
    pub serial: u32,
    /// Like `serial`, but new after each exec.
    pub image: u32,
    pub lost_calls: u64,
    pub lost_system_calls: u64,
    pub heap_top: u64,
    pub first_thread_gone: u64,
    /// Allocator probes that it has hit, and time spent on its stacks. Threads race on these, which is good enough
    /// for estimating a cost.
    pub probe_hits: u64,
    pub stack_ns: u64,
    /// A running mean of the time from one of an allocation's probes to the next, times [`ENTRY_TO_EXIT_SCALE`]. That
    /// is one trap, at what a trap costs this process at this moment.
    pub entry_to_exit: u64,
    /// Allocating calls, the allocator's own among them: those that were traced, and those only counted.
    pub entered_calls: u64,
    pub counted_calls: u64,
    /// Those of the traced ones that were the allocator's own.
    pub nested_calls: u64,
    /// How full its ring was when it last looked, and how many events it has sent.
    pub ring_unread: u64,
    pub sent: u64,
    /// Like `probe_hits` and `stack_ns`, for the calls that take a device's memory.
    pub device_hits: u64,
    pub device_stack_ns: u64,
    pub device_calls: Rate,
    pub faults: Rate,
    pub calls: Rate,
    pub system_calls: Rate,
    /// Its first interpreter, as of a recent free; 0 if it has none.
    pub interpreter: u64,
}

impl Process {
    #[inline(always)]
    pub fn losses(&self) -> Losses {
        Losses { calls: self.lost_calls as u32, system_calls: self.lost_system_calls as u32 }
    }
}

/// Calls and bytes in this second and the one before.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Rate {
    pub second: u64,
    pub count: u64,
    pub bytes: u64,
    pub count_before: u64,
    pub bytes_before: u64,
}
