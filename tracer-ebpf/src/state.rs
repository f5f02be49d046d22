//! Values of the maps that both sides read.

use bytemuck::{Pod, Zeroable};

use crate::event::Losses;

pub const MOST_PROCESSES: usize = 8192;
pub const MOST_THREADS: usize = 32768;
pub const MOST_RINGS: usize = 8;
pub const NEWS_RING_BYTES: usize = 4 << 20;

/// Fixed before loading.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Options {
    pub follow: u32,
    pub all_stacks: u32,
    pub rings: u32,
    pub ring_bytes: u32,
    pub scratch_slots: u32,
}

/// Indices of the `COUNTERS` array, which the programs write.
pub mod counter {
    pub const LAST_SERIAL: u32 = 0;
    /// The depth of alloctop's pid namespace.
    pub const PID_LEVEL: u32 = 1;
    pub const LOST_NEWS: u32 = 2;
    /// Children that could not be followed, for want of room.
    pub const LOST_CHILDREN: u32 = 3;
    /// Hits of the program that only counts.
    pub const TRIAL_HITS: u32 = 4;
    pub const COUNT: usize = 5;
}

/// Indices of the `TUNING` array, which alloctop writes while tracing.
pub mod tuning {
    /// Stacks a second that each process may take by count, and as many again by bytes.
    pub const STACKS_PER_SECOND: u32 = 0;
    pub const COUNT: usize = 1;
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
    pub calls: Rate,
    pub system_calls: Rate,
    /// Recent calls by a hash of caller and size, so that rare ones stand out of a flood.
    pub kinds_of_call: [u32; 256],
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
