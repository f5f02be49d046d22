//! Turns the kernel side's counters for one process into what tracing has cost it.

use std::mem::replace;
use std::time::Duration;

use alloctop_ebpf::state::{ENTRY_TO_EXIT_SCALE, Process};
use nix::time::ClockId;
use nix::unistd::Pid;

use super::budget::Reading;
use super::cost::TrapTiming;
use crate::os::clock::now_ns;

#[derive(Default)]
pub struct Meter {
    clock: Option<ClockId>,
    hits: u64,
    counted: u64,
    entered: u64,
    calls: f64,
    stack_ns: u64,
    pub probes_ns: f64,
    idle_stack_ns: u64,
    timing: TrapTiming,
    /// As of the last reading.
    pub counted_call_ns: f64,
    pub read_ns: u64,
}

impl Meter {
    pub fn new(pid: u32, read_ns: u64) -> Self {
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)).ok();
        Self { clock, read_ns, ..Self::default() }
    }

    /// `None` once the process is gone.
    pub fn cpu_ns(&self) -> Option<u64> {
        Some(Duration::from(self.clock?.now().ok()?).as_nanos() as u64)
    }

    /// Call it before [`read`](Self::read), with the same counters.
    pub fn timing(&mut self, counts: &Process, others_probed: usize) -> TrapTiming {
        if counts.probe_hits > self.hits {
            self.timing = TrapTiming { ns: (counts.entry_to_exit / ENTRY_TO_EXIT_SCALE) as f64, others_probed };
        }
        self.timing
    }

    /// The prices are of a hit in a window, and of a call that is only counted.
    pub fn read(&mut self, cpu_ns: u64, counts: &Process, (hit_ns, counted_call_ns): (f64, f64)) -> Reading {
        let hits = counts.probe_hits.saturating_sub(replace(&mut self.hits, counts.probe_hits));
        let counted = counts.counted_calls.saturating_sub(replace(&mut self.counted, counts.counted_calls));
        let stack_ns = counts.stack_ns.saturating_sub(replace(&mut self.stack_ns, counts.stack_ns));
        self.probes_ns += hits as f64 * hit_ns + counted as f64 * counted_call_ns;
        // Stacks of system calls and faults are taken in any mode, and have limits of their own.
        if hits > 0 {
            self.probes_ns += stack_ns as f64;
        } else {
            self.idle_stack_ns += stack_ns;
        }
        (self.counted_call_ns, self.read_ns) = (counted_call_ns, now_ns());
        // A count cannot tell the allocator's own calls from the program's.
        let outermost = 1.0 - counts.nested_calls as f64 / counts.entered_calls.max(1) as f64;
        let entered = counts.entered_calls.saturating_sub(replace(&mut self.entered, counts.entered_calls));
        self.calls += (entered + counted) as f64 * outermost;
        Reading { time_ns: self.read_ns, cpu_ns, probes_ns: self.probes_ns, calls: self.calls }
    }

    pub fn total_ns(&self) -> u64 {
        self.probes_ns as u64 + self.idle_stack_ns
    }
}
