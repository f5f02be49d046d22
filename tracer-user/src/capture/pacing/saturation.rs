//! When the job keeps every core busy, alloctop's own CPU time is taken from it too, and leaves less for probes.

use std::time::Duration;

use crate::capture::{CPUS, share};
use crate::cpu_time;

const EVERY_NS: u64 = 1_000_000_000;
const SATURATED: f64 = 0.85;
/// The part of the budget for probes and our own time together, and the least that probes keep of their own part.
const WITH_OWN_TIME: f64 = 0.45;
const LEAST_KEPT: f64 = 0.4;

#[derive(Default)]
pub struct Saturation {
    /// The time and our CPU time at the last look.
    last: Option<(u64, Duration)>,
    /// Our share of the machine, while the job could have used it.
    taken: Option<f64>,
}

impl Saturation {
    /// It is taken to be until it is known.
    pub fn is_saturated(&self) -> bool {
        self.taken.is_none_or(|taken| taken > 0.0)
    }

    /// `busy` is the number of cores that the traced processes use.
    pub fn rate_for_probes(&mut self, budget: f64, time_ns: u64, busy: f64) -> f64 {
        if self.last.is_none_or(|(last_ns, _)| time_ns >= last_ns + EVERY_NS) {
            let cpu = cpu_time::of_process();
            if let Some((last_ns, last_cpu)) = self.last.replace((time_ns, cpu)) {
                let (own, cpus) =
                    (cpu.saturating_sub(last_cpu).as_nanos() as f64 / (time_ns - last_ns) as f64, *CPUS as f64);
                self.taken = Some(if busy + own >= cpus * SATURATED { own / cpus } else { 0.0 });
            }
        }
        let usual = budget * share::PROBES;
        (budget * WITH_OWN_TIME - self.taken.unwrap_or(0.0)).clamp(usual * LEAST_KEPT, usual)
    }
}
