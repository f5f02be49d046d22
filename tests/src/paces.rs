//! Programs that allocate at a given pace, and what the default mode makes of their counts.

use std::process::Command;

use serde_json::Value;

use crate::{Job, compile, number};

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub calls: u64,
    /// Steps of arithmetic after each call, of about a nanosecond each.
    pub work: u64,
    /// A busy wait after each call. Arithmetic can run at half its speed while another job shares the core.
    pub spin_ns: u64,
    /// It sleeps after each burst of this many calls.
    pub burst: u64,
    pub sleep_us: u64,
    pub kept_percent: u64,
}

impl Pace {
    pub const fn steady(calls: u64, work: u64) -> Self {
        Self { calls, work, spin_ns: 0, burst: 1, sleep_us: 0, kept_percent: 0 }
    }

    /// It is ready, and begins at a line of input.
    pub fn start(self) -> Job {
        let Self { calls, work, spin_ns, burst, sleep_us, kept_percent } = self;
        let arguments = [calls, work, spin_ns, burst, sleep_us, kept_percent].map(|it| it.to_string());
        Job::ready(Command::new(compile("paced.c", &["-O2", "-fno-builtin", "-w"])).args(arguments))
    }
}

/// The estimate of a process's allocations over their true number, if it has one. Whatever it has must add up.
#[track_caller]
pub fn estimate_over_truth(process: &Value, truth: u64) -> Option<f64> {
    let Some(allocations) = process["allocations"].as_u64() else {
        assert!(process["frees"].is_null() && process["allocated_bytes"].is_null(), "{process:#}");
        assert!(number(process, "allocations_high") >= number(process, "live_blocks"), "{process:#}");
        return None;
    };
    assert_eq!(allocations - number(process, "frees"), number(process, "live_blocks"), "{process:#}");
    Some(allocations as f64 / truth as f64)
}

/// Whether the true number of a process's allocations lies in its range.
pub fn is_in_range(process: &Value, truth: u64) -> bool {
    let bound = |name: &str| process[name].as_u64().unwrap_or_else(|| number(process, "allocations"));
    (bound("allocations_low")..=bound("allocations_high")).contains(&truth)
}
