//! Whether the free memory in a process's heaps is a problem.

use super::finding::Severity;
use super::growers::Parts;
use super::subject::Subject;
use super::thresholds::*;
use crate::analysis::{Series, series};
use crate::model::Category;

/// Free memory that stays resident, and is too much.
pub struct Free {
    pub bytes: f64,
    pub per_second: Option<f64>,
    pub severity: Severity,
    /// Much of it goes again between surveys, so only what always stays has been judged.
    pub is_reused: bool,
    pub surveys: usize,
}

/// Judges the free memory of a process's heaps, of which a rule accounts for `claimed`.
pub fn free_memory(subject: &Subject, claimed: f64) -> Option<Free> {
    // What a fork left shared is the parent's to answer for.
    let has_parent = subject.process.info.parent.is_some();
    let free = subject.surveyed(|counters| {
        counters.breakdown?[Category::MallocFree].map(|it| if has_parent { it.uss } else { it.rss })
    });
    let halfway = free.partition_point(|point| point.0 < subject.during_ns.start.midpoint(subject.during_ns.end));
    let recent = &free[halfway.min(free.len().saturating_sub(MIN_SURVEYS))..];
    let bytes = claimed.min(recent.last()?.1);
    let is_reused = series::largest_fall(recent) > bytes * REUSE_SHARE;
    let least_growing = (subject.size * GROWING_PINNED_SHARE).max(MIN_PINNED_BYTES);
    let per_second = subject.rise().filter(|_| !is_reused).and_then(|rise| {
        let free = Parts::of(subject, &rise.during_ns)?.free;
        let matters = free * series::seconds(rise.length_ns()) >= least_growing / 2.0;
        (matters && free >= rise.per_second * FREE_GROWTH_SHARE).then_some(free)
    });
    let lasting = since_start_up(subject, recent, bytes).iter().map(|point| point.1).fold(bytes, f64::min);
    let steady = lasting / (subject.size * STEADY_PINNED_SHARE).max(MIN_STEADY_PINNED_BYTES);
    let severity = match per_second {
        Some(_) if bytes >= least_growing => Severity::Problem,
        _ if steady >= 1.0 && (recent.len() > 1 || subject.exit_ns().is_none()) => Severity::Problem,
        _ if steady >= 0.5 => Severity::Note,
        _ => return None,
    };
    Some(Free { bytes, per_second, severity, is_reused, surveys: free.len() })
}

/// Leaves out surveys from before the heap could hold `bytes`, if the rest still span a while. A process that does not
/// change is surveyed so rarely that one of its first moments would long outweigh them.
fn since_start_up<'a>(subject: &Subject, surveys: &'a Series, bytes: f64) -> &'a Series {
    let heap = subject.surveyed(|counters| {
        let breakdown = counters.breakdown?;
        Some(breakdown[Category::MallocLive]?.rss.saturating_add(breakdown[Category::MallocFree]?.rss))
    });
    let grown_ns = heap.iter().find(|point| point.1 >= bytes).map_or(0, |point| point.0);
    let since = series::within(surveys, &(grown_ns..u64::MAX));
    let span_ns = since.first().zip(since.last()).map_or(0, |(first, last)| last.0.saturating_sub(first.0));
    if span_ns >= MIN_RISE_NS { since } else { surveys }
}
