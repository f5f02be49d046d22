//! The clock that stamps the kernel's records.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use nix::time::ClockId;

pub fn now_ns() -> u64 {
    let ns = ClockId::CLOCK_MONOTONIC.now().map_or(0, |time| Duration::from(time).as_nanos());
    (ns as u64).wrapping_sub(clock_offset_ns() as u64)
}

/// How far a time namespace has set our monotonic clock ahead of the kernel's.
fn clock_offset_ns() -> i64 {
    static OFFSET: LazyLock<Option<i64>> = LazyLock::new(|| {
        let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
        let mut numbers = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
        let mut next = || numbers.next()?.parse::<i64>().ok();
        next()?.checked_mul(1_000_000_000)?.checked_add(next()?)
    });
    OFFSET.unwrap_or(0)
}
