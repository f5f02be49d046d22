//! Sizes over time, and the simple measures of them.

use std::ops::Range;

use itertools::Itertools;

use crate::model::{Point, Process, ProcessCounters};

/// Nanoseconds and bytes, in time order.
pub type Series = [(u64, f64)];

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// The median of the slopes between any two points: for a few points with an odd one among them.
pub fn median_slope(series: &Series) -> Option<f64> {
    const MAX_POINTS: usize = 40;
    let points = series.iter().copied().step_by(series.len().div_ceil(MAX_POINTS).max(1));
    let mut slopes: Vec<_> = points.tuple_combinations().map(|(from, to)| slope(from, to)).collect();
    (!slopes.is_empty()).then(|| median(&mut slopes))
}

pub fn within<'a>(series: &'a Series, during_ns: &Range<u64>) -> &'a Series {
    let start = series.partition_point(|point| point.0 < during_ns.start);
    &series[start..series.partition_point(|point| point.0 <= during_ns.end).max(start)]
}

pub fn largest_fall(series: &Series) -> f64 {
    series.iter().fold((f64::MIN, 0.0_f64), |(peak, fall), point| (peak.max(point.1), fall.max(peak - point.1))).1
}

pub fn slope(from: (u64, f64), to: (u64, f64)) -> f64 {
    (to.1 - from.1) / seconds(to.0.saturating_sub(from.0).max(1))
}

/// It must not be empty.
pub fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0
}

pub fn largest_step(series: &Series) -> f64 {
    series.windows(2).map(|pair| pair[1].1 - pair[0].1).fold(0.0, f64::max)
}

/// Reads one of a process's figures, if that was measured.
pub trait Figure: Fn(&ProcessCounters) -> Option<u64> + Copy {}

impl<F: Fn(&ProcessCounters) -> Option<u64> + Copy> Figure for F {}

pub fn anonymous(counters: &ProcessCounters) -> Option<u64> {
    counters.resident.map(|resident| resident.anonymous.saturating_add(resident.swapped)).or(counters.memory.rss)
}

/// A figure at each survey.
pub fn surveyed(process: &Process, figure: impl Figure) -> Vec<(u64, f64)> {
    let point = |it: &Point| Some((it.counters.surveyed_ns?, it.time_ns, figure(&it.counters)? as f64));
    let mut points: Vec<_> = process.history.points().filter_map(point).collect();
    points.dedup_by_key(|point| point.0);
    // A survey may be a little later than the update that has it, as the last ones of a trace are.
    points.into_iter().map(|(surveyed_ns, time_ns, figure)| (surveyed_ns.min(time_ns), figure)).collect()
}

/// A figure at each update.
pub fn readings(process: &Process, figure: impl Figure) -> Vec<(u64, f64)> {
    process.history.points().filter_map(|point| Some((point.time_ns, figure(&point.counters)? as f64))).collect()
}

#[cfg(test)]
pub mod samples {
    use proptest::prelude::*;

    /// Two points a second, each with the size at its time in seconds.
    pub fn sampled(seconds: u64, mut size: impl FnMut(f64) -> f64) -> Vec<(u64, f64)> {
        (0..2 * seconds).map(|half| (half * 500_000_000, size(half as f64 / 2.0))).collect()
    }

    /// Any sizes at any times, in order or not.
    pub fn any_series() -> impl Strategy<Value = Vec<(u64, f64)>> {
        any::<(Vec<(u64, u64)>, bool)>().prop_map(|(mut points, sorted)| {
            if sorted {
                points.sort_unstable();
            }
            points.into_iter().map(|(time_ns, bytes)| (time_ns, bytes as f64)).collect()
        })
    }
}
