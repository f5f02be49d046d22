//! Times the kernel's single-stepping, which is several times dearer in a virtual machine than on hardware.

use std::hint::black_box;
use std::time::Instant;

use super::Kernel;
use super::probes::Handler;
use super::trials::probe_own;
use crate::arch::{empty_function, stepped_function};

/// If the trial cannot be made, as in a slow virtual machine.
const ASSUMED_HITS: u64 = 15;

/// What a step adds to a probe, in hits of a probe that needs none.
pub fn hits_in_a_step(kernel: &mut Kernel) -> u64 {
    let hits = least_ns(kernel, stepped_function).zip(least_ns(kernel, empty_function));
    hits.map_or(ASSUMED_HITS, |(stepped_ns, emulated_ns)| stepped_ns.saturating_sub(emulated_ns) / emulated_ns.max(1))
}

fn least_ns(kernel: &mut Kernel, function: extern "C" fn()) -> Option<u64> {
    const CALLS: usize = 16;
    let links = probe_own(kernel, function, Handler::Trial, std::process::id()).ok()?;
    let time_call = |_| {
        let start = Instant::now();
        black_box(function)();
        start.elapsed().as_nanos() as u64
    };
    let least_ns = (0..CALLS).map(time_call).min();
    kernel.prober.close(links);
    least_ns
}
