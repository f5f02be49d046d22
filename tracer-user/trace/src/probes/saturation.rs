//! When the job keeps every core busy, alloctop's own CPU time is taken from it too, and leaves less for probes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use procfs::{Current, CurrentSI, KernelStats, LoadAverage};

use super::share;
use crate::os::cpu_time;
use crate::os::scheduling::CPUS;

const EVERY_NS: u64 = 1_000_000_000;
const SATURATED: f64 = 0.85;
/// The part of the budget for probes and our own time together, and the least that probes keep of their own part.
const WITH_OWN_TIME: f64 = 0.45;
const MIN_KEPT: f64 = 0.4;

/// It is taken to until it is known.
static JOB_FILLS_MACHINE: AtomicBool = AtomicBool::new(true);

/// A core is free if this much of one is idle, and a job mostly waits if it uses less than this of one.
const FREE_CORE: f64 = 0.75;
const MOSTLY_WAITING: f64 = 0.5;

/// How much the job would notice if alloctop used a whole core.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Load {
    MostlyWaiting,
    /// It still shares caches with that core, and often the core's execution units.
    BusyBesideFreeCore,
    /// By the job or by its neighbours.
    Saturated,
}

static LOAD: Mutex<Load> = Mutex::new(Load::Saturated);

pub fn load() -> Load {
    *LOAD.lock().unwrap_or_else(PoisonError::into_inner)
}

static BUSY_CORES: AtomicUsize = AtomicUsize::new(0);

/// Those that the traced processes use.
pub fn busy_cores() -> usize {
    BUSY_CORES.load(Relaxed)
}

fn idle_time() -> Option<Duration> {
    let all = KernelStats::current().ok()?.total;
    Some(all.idle_duration() + all.iowait_duration().unwrap_or_default())
}

/// Whether CPU time that alloctop uses now is taken from the job.
pub fn competes_with_job() -> bool {
    JOB_FILLS_MACHINE.load(Relaxed) && LoadAverage::current().is_ok_and(|load| load.cur as usize > *CPUS)
}

#[derive(Default)]
pub struct Saturation {
    /// The time and our CPU time at the last look.
    last: Option<(u64, Duration)>,
    last_idle: Option<Duration>,
    /// Our share of the machine, while the job could have used it.
    taken: f64,
}

impl Saturation {
    pub fn is_saturated(&self) -> bool {
        JOB_FILLS_MACHINE.load(Relaxed)
    }

    /// `busy` is the number of cores that the traced processes use.
    pub fn rate_for_probes(&mut self, budget: f64, time_ns: u64, busy: f64) -> f64 {
        if self.last.is_none_or(|(last_ns, _)| time_ns >= last_ns + EVERY_NS) {
            let (cpu, idle) = (cpu_time::of_process(), idle_time());
            let idled =
                idle.zip(std::mem::replace(&mut self.last_idle, idle)).map(|(now, then)| now.saturating_sub(then));
            if let Some((last_ns, last_cpu)) = self.last.replace((time_ns, cpu)) {
                let (own, cpus) =
                    (cpu.saturating_sub(last_cpu).as_nanos() as f64 / (time_ns - last_ns) as f64, *CPUS as f64);
                JOB_FILLS_MACHINE.store(busy + own >= cpus * SATURATED, Relaxed);
                BUSY_CORES.store(busy as usize, Relaxed);
                let unused = own + idled.map_or(cpus, |it| it.as_nanos() as f64 / (time_ns - last_ns) as f64);
                *LOAD.lock().unwrap_or_else(PoisonError::into_inner) = match unused.min(cpus - busy) {
                    _ if busy < MOSTLY_WAITING => Load::MostlyWaiting,
                    FREE_CORE.. => Load::BusyBesideFreeCore,
                    _ => Load::Saturated,
                };
                self.taken = if self.is_saturated() { own / cpus } else { 0.0 };
            }
        }
        let usual = budget * share::PROBES;
        (budget * WITH_OWN_TIME - self.taken).clamp(usual * MIN_KEPT, usual)
    }
}
