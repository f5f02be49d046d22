//! Spreads the work of alloctop's start over its first seconds, if the job leaves no core free for it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::cpu_time;

const SECOND: Duration = Duration::from_secs(1);
/// By then each kind of work has a budget of its own.
const LONGEST: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

static PACE: Mutex<Option<Pace>> = Mutex::new(None);

struct Pace {
    /// Once a second has had this much CPU time, no more work is begun in it.
    allowance: Duration,
    second_ends: Instant,
    cpu_before: Duration,
    ends: Instant,
}

fn pace() -> MutexGuard<'static, Option<Pace>> {
    PACE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn begin(cores: f64) {
    let (allowance, now) = (SECOND.mul_f64(cores), Instant::now());
    *pace() = Some(Pace { allowance, second_ends: now + SECOND, cpu_before: Duration::ZERO, ends: now + LONGEST });
}

pub fn set(cores: f64) {
    pace().iter_mut().for_each(|pace| pace.allowance = SECOND.mul_f64(cores));
}

pub fn end() {
    *pace() = None;
}

pub fn is_kept() -> bool {
    pace().as_ref().is_some_and(|pace| Instant::now() < pace.ends)
}

/// How long new work has to wait.
pub fn delay() -> Duration {
    let (mut pace, now) = (pace(), Instant::now());
    let Some(pace) = pace.as_mut().filter(|pace| now < pace.ends) else { return Duration::ZERO };
    let cpu = cpu_time::of_process();
    if pace.second_ends <= now {
        (pace.second_ends, pace.cpu_before) = (now + SECOND, cpu);
    }
    if cpu < pace.cpu_before + pace.allowance { Duration::ZERO } else { pace.second_ends - now }
}

pub fn wait() {
    while let Some(delay) = Some(delay()).filter(|delay| !delay.is_zero()) {
        std::thread::sleep(delay.min(LOOK_AGAIN));
    }
}
