//! How much CPU time alloctop has used.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::time::ClockId;

static HELPERS_NS: AtomicU64 = AtomicU64::new(0);

pub fn of_thread() -> Duration {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

/// With that of its helpers.
pub fn of_process() -> Duration {
    read(ClockId::CLOCK_PROCESS_CPUTIME_ID) + Duration::from_nanos(HELPERS_NS.load(Relaxed))
}

pub fn add_helper_time(time: Duration) {
    HELPERS_NS.fetch_add(time.as_nanos() as u64, Relaxed);
}

/// The result of some work, and what it took of this thread.
pub fn taken_by<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = of_thread();
    (work(), of_thread().saturating_sub(start))
}

fn read(clock: ClockId) -> Duration {
    clock.now().map(Duration::from).unwrap_or_default()
}
