//! A plot of sizes in one line of text.

use alloctop_core::analysis::devices::DeviceUse;
use itertools::Itertools;

const SPARKS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];

/// Its height stands for at least `least_span`, so that noise stays flat.
pub fn sparkline(sizes: &[Option<u64>], width: usize, least_span: u64) -> String {
    let part = |index: usize| &sizes[index * sizes.len() / width..((index + 1) * sizes.len()).div_ceil(width)];
    let points: Vec<_> = (0..width).map(|index| part(index).iter().flatten().max().copied()).collect();
    let (low, high) = points.iter().flatten().fold((u64::MAX, 0), |(low, high), &size| (low.min(size), high.max(size)));
    let span = high.saturating_sub(low).max(least_span).max(1) as f64;
    let spark = |size: u64| SPARKS[((size - low) as f64 / span * (SPARKS.len() - 1) as f64).round() as usize];
    points.iter().map(|size| size.map_or(' ', spark)).collect()
}

/// Of the memory that outlasts its steps.
pub fn device_sparkline(DeviceUse { history, counters, .. }: &DeviceUse, width: usize) -> String {
    let span = history.iter().flatten().minmax().into_option().map_or(0, |(low, high)| high - low);
    sparkline(history, width, span.max(counters.peak_live_bytes / 100))
}
