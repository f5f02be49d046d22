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

impl Pace {
    fn new(cores: f64, now: Instant) -> Self {
        let allowance = SECOND.mul_f64(cores);
        Self { allowance, second_ends: now + SECOND, cpu_before: Duration::ZERO, ends: now + LONGEST }
    }

    fn delay(&mut self, now: Instant, cpu_time: impl FnOnce() -> Duration) -> Duration {
        if self.ends <= now {
            return Duration::ZERO;
        }
        let cpu = cpu_time();
        if self.second_ends <= now {
            (self.second_ends, self.cpu_before) = (now + SECOND, cpu);
        }
        if cpu < self.cpu_before + self.allowance { Duration::ZERO } else { self.second_ends - now }
    }
}

fn pace() -> MutexGuard<'static, Option<Pace>> {
    PACE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn begin(cores: f64) {
    *pace() = Some(Pace::new(cores, Instant::now()));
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
    pace().as_mut().map_or(Duration::ZERO, |pace| pace.delay(Instant::now(), cpu_time::of_process))
}

pub fn wait() {
    while let Some(delay) = Some(delay()).filter(|delay| !delay.is_zero()) {
        std::thread::sleep(delay.min(LOOK_AGAIN));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_work_gets_its_allowance_in_each_of_the_first_seconds_and_then_all_the_time() {
        const STEP: Duration = Duration::from_millis(10);
        let (start, mut elapsed, mut cpu) = (Instant::now(), Duration::ZERO, Duration::ZERO);
        let (mut pace, mut used) = (Pace::new(0.1, start), [Duration::ZERO; 12]);
        while let Some(second) = used.get_mut(elapsed.as_secs() as usize) {
            let delay = pace.delay(start + elapsed, || cpu);
            let work = if delay.is_zero() { STEP } else { Duration::ZERO };
            (*second, cpu, elapsed) = (*second + work, cpu + work, elapsed + delay + work);
        }
        assert_eq!((&used[..10], &used[10..]), (&[SECOND / 10; 10][..], &[SECOND; 2][..]));
    }
}
