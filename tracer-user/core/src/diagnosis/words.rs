//! Figures as a finding's sentences have them.

use crate::format::{self, duration};

pub fn size(bytes: f64) -> String {
    format::bytes(bytes as u64)
}

/// People think of growth by the minute.
pub fn rate(bytes_per_second: f64) -> String {
    format!("{}/min", size(bytes_per_second * 60.0))
}

pub fn number(count: f64, noun: &str) -> String {
    format::counted(count.round() as u64, noun)
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", (100.0 * part / whole.max(f64::MIN_POSITIVE)).clamp(0.0, 100.0))
}

pub fn stretch(during_ns: &std::ops::Range<u64>) -> String {
    format!("from {} to {}", duration(during_ns.start), duration(during_ns.end))
}

/// A name that the target chose.
pub fn foreign(name: &str) -> String {
    const WIDEST: usize = 80;
    format::fit(&format::safe(name), WIDEST).into_owned()
}
