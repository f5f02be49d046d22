//! Figures as sentences have them.

use std::ops::Range;
use std::time::Duration;

use crate::format::{self, duration};

pub fn size(bytes: f64) -> String {
    format::bytes(bytes as u64)
}

/// People think of growth by the minute.
pub fn speed(bytes_per_second: f64) -> String {
    format!("{}/min", size(bytes_per_second * 60.0))
}

pub fn number(count: f64, noun: &str) -> String {
    format::counted(count.round() as u64, noun)
}

/// A share of nothing reads as 0%.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", if share > 0.0 { 100.0 * share.min(1.0) } else { 0.0 })
}

pub fn time_range(during_ns: &Range<u64>) -> String {
    format!("from {} to {}", duration(during_ns.start), duration(during_ns.end))
}

pub fn roughly(time: Duration) -> String {
    format!("~{}", duration(u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)))
}

/// A name that the target chose.
pub fn foreign(name: &str) -> String {
    const WIDEST: usize = 80;
    format::fit(&format::safe(name), WIDEST).into_owned()
}
