//! How many stacks a second each process may take. Each costs it some microseconds, and us some more.

use alloctop_core::model::Mode;
use alloctop_ebpf::state::tuning;

use crate::bpf::Prober;

const USUAL_BUDGET: f64 = 0.05;
const FULL_RATE_SECONDS: f64 = 20.0;
const MIN_RATE_SHARE: f64 = 0.5;

pub fn set(prober: &mut Prober, mode: Mode, budget: f64, age_ns: u64, processes: usize) {
    // A long trace gathers enough samples at a lower rate.
    let ease = (FULL_RATE_SECONDS / (age_ns as f64 / 1e9)).clamp(MIN_RATE_SHARE, 1.0);
    let (allocations, system_calls, faults) =
        if mode == Mode::Exact { (500.0, 2000.0, 300.0) } else { (150.0, 60.0 * ease, 80.0 * ease) };
    let scale = budget / USUAL_BUDGET * (8.0 / processes.max(1) as f64).clamp(0.04, 1.0);
    let share = |usual: f64| (usual * scale).ceil() as u64;
    prober.tune(tuning::ALLOCATION_STACKS, share(allocations));
    prober.tune(tuning::SYSTEM_CALL_STACKS, share(system_calls));
    prober.tune(tuning::FAULT_STACKS, share(faults));
}
