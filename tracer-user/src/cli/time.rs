//! Times as flags take them.

use std::time::Duration;

/// A bare number is seconds.
pub fn parse(text: &str) -> Option<Duration> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| humantime::parse_duration(text).ok())
}
