//! Keeps the fault hooks within their budget on the machine's busiest core.
//!
//! They stay on while that can be afforded. Otherwise they are on for one random slot in each cycle, and what they
//! see is weighed by the number of slots, so that a fault is counted once on average whenever it happens.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::arch::{FAULT_HOOK_CYCLE as CYCLE, FAULT_HOOK_NS as RUN_NS};
use crate::bpf::FaultHooks;

const MAX_SLOTS: f64 = 100.0;
/// This much time's budget can be saved up, so that a burst after a calm is seen whole.
const SAVINGS_NS: f64 = 3e9;
/// Setting the hooks and removing them interrupts every core. A long trace has enough slots with longer cycles.
const AGE_OVER_CYCLE: u32 = 50;
const LONGEST_CYCLE: Duration = Duration::from_millis(500);

/// The hooks are open, with a weight of 1.
pub fn run(mut hooks: FaultHooks, budget: f64, stop: &AtomicBool) {
    let (mut balance_ns, mut slots, mut runs) = (budget * SAVINGS_NS, 1.0, hooks.runs());
    // The share of a core that the hooks take while they are on.
    let mut load: f64 = 0.0;
    let began = Instant::now();
    let sleep = |time| _ = (!stop.load(Relaxed)).then(|| std::thread::park_timeout(time));
    while !stop.load(Relaxed) {
        let cycle_start = Instant::now();
        let cycle = if slots > 1.0 { (began.elapsed() / AGE_OVER_CYCLE).min(LONGEST_CYCLE).max(CYCLE) } else { CYCLE };
        // The hooks slow the faults that they count, so a slot is drawn out to hold as many as it would without.
        let slot = cycle.div_f64(slots).div_f64(if slots > 1.0 { 1.0 - load.min(0.3) } else { 1.0 });
        sleep(cycle.saturating_sub(slot).mul_f64(fastrand::f64()));
        if hooks.open(slots as u64).is_err() {
            return;
        }
        let opened = Instant::now();
        sleep(slot);
        let (open_ns, before) = (opened.elapsed().as_nanos() as f64, std::mem::replace(&mut runs, hooks.runs()));
        let spent_ns = runs.iter().zip(before).map(|(now, before)| now - before).max().unwrap_or(0) as f64 * RUN_NS;
        load = spent_ns / open_ns;
        balance_ns = (balance_ns + budget * cycle.as_nanos() as f64 - spent_ns).min(budget * SAVINGS_NS);
        // It takes some savings to stay on, and more to come back on.
        let enough_ns = if slots > 1.0 { budget * SAVINGS_NS / 4.0 } else { 0.0 };
        let slotted = slots > 1.0;
        slots = if balance_ns > enough_ns && (!slotted || load < budget) {
            1.0
        } else {
            (load / budget).ceil().clamp(2.0, MAX_SLOTS)
        };
        if slots > 1.0 || slotted {
            hooks.close();
            sleep(cycle.saturating_sub(cycle_start.elapsed()));
        }
    }
}
