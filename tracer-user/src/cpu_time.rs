//! How much CPU time alloctop has used.

use std::time::Duration;

use nix::time::ClockId;

pub fn of_thread() -> Duration {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

pub fn of_process() -> Duration {
    read(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

/// The result of some work, and what it took of this thread.
pub fn taken_by<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = of_thread();
    (work(), of_thread().saturating_sub(start))
}

fn read(clock: ClockId) -> Duration {
    clock.now().map(Duration::from).unwrap_or_default()
}
