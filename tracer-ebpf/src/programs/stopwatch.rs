//! Times some of a process's allocations from probe to probe, which tells what a trap costs it.

use alloctop_ebpf::state::{ENTRY_TO_EXIT_SCALE, Process};
use bytemuck::Zeroable;

use crate::bpf::now_ns;

/// One call in this many is timed. A prime, so that it does not keep step with a loop.
const PERIOD: u32 = 7;
/// The allocator's own work on a larger block would pass for part of the trap.
const LARGEST_TIMED: u64 = 16 << 10;
const SLOWEST_FIRST_NS: u64 = 2000;

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Stopwatch {
    calls: u32,
    /// The low bits of the time; 0 while no call is being timed.
    started_ns: u32,
    /// The process's hits by then.
    hits: u64,
}

impl Stopwatch {
    #[inline(always)]
    pub fn enter(&mut self, size: u64, hits: u64) {
        self.calls += 1;
        self.started_ns = 0;
        if self.calls >= PERIOD && size <= LARGEST_TIMED {
            *self = Self { calls: 0, started_ns: now_ns() as u32, hits };
        }
    }

    #[inline(always)]
    pub fn leave(&mut self, process: &mut Process, time_ns: u64) {
        if self.started_ns == 0 {
            return;
        }
        let took_ns = u64::from((time_ns as u32).wrapping_sub(core::mem::take(&mut self.started_ns)));
        // Other probes were hit in between, by this call or by other threads.
        if process.probe_hits != self.hits + 1 {
            return;
        }
        // A page fault or another task may have come between.
        process.entry_to_exit = match process.entry_to_exit / ENTRY_TO_EXIT_SCALE {
            0 => took_ns.min(SLOWEST_FIRST_NS) * ENTRY_TO_EXIT_SCALE,
            mean_ns => process.entry_to_exit - mean_ns + took_ns.min(mean_ns * 2),
        };
    }
}
