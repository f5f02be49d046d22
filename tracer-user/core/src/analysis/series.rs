//! Sizes over time, and the simple measures of them.

use std::ops::Range;

/// Nanoseconds and bytes, in time order.
pub type Series = [(u64, f64)];

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// The median of the slopes between any two points: for a few points with an odd one among them.
pub fn median_slope(series: &Series) -> Option<f64> {
    const MAX_POINTS: usize = 40;
    let points: Vec<_> = series.iter().copied().step_by(series.len().div_ceil(MAX_POINTS).max(1)).collect();
    let pairs =
        points.iter().enumerate().flat_map(|(index, from)| points[index + 1..].iter().map(move |to| (*from, *to)));
    let mut slopes: Vec<_> = pairs.map(|(from, to)| slope(from, to)).collect();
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
