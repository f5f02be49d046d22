//! The slope of a series' floor, with its 95% interval.
//!
//! Memory is a running sum, so its errors add up too. The interval therefore comes from how much the floor's successive
//! gains differ, and not from how far it lies from a line: one jump is then no trend, however large.

use itertools::Itertools;

use super::series::{Series, largest_fall, median, median_slope, seconds, slope};

/// A series is cut into so many equal times, and each gives its lowest point. The coarser see through longer teeth and
/// steps, and the finer have more to go by.
const SEGMENTS: [u64; 4] = [16, 8, 6, 4];
const MIN_FLOORS: usize = 4;
/// The best of several cuts is taken, which is straighter than the truth, and can be very straight by chance.
const ERROR_OF_THE_BEST: f64 = 1.5;
const MIN_ERROR_SHARE: f64 = 0.04;

#[derive(Clone, Debug)]
pub struct Fit {
    pub per_second: f64,
    /// Half the width of its interval.
    pub error: f64,
    pub floors: Vec<(u64, f64)>,
}

impl Fit {
    /// By the cut that gives the narrowest interval. `None` if there are too few points.
    pub fn of(series: &Series) -> Option<Self> {
        SEGMENTS.into_iter().filter_map(|count| Self::with(series, count)).min_by(|a, b| a.error.total_cmp(&b.error))
    }

    fn with(series: &Series, segments: u64) -> Option<Self> {
        let (mut per_second, mut lowest) = (0.0, Vec::new());
        // Lowest under the slope so far, which finds the foot of each step.
        for _ in 0..3 {
            lowest = floors(series, segments, per_second);
            per_second = slope(*lowest.first()?, *lowest.last()?);
        }
        let gains = (lowest.len() >= MIN_FLOORS).then_some(lowest.len() as f64 - 1.0)?;
        // Either end may be an odd one.
        let per_second = median_slope(&lowest)?;
        let excess = |(from, to): (&(u64, f64), &(u64, f64))| to.1 - from.1 - per_second * time_between(from, to);
        let variance = lowest.iter().tuple_windows().map(|pair| excess(pair).powi(2)).sum::<f64>() / (gains - 1.0);
        let time = time_between(lowest.first()?, lowest.last()?).max(f64::MIN_POSITIVE);
        let error = student_t(gains - 1.0) * (variance * gains).sqrt() / time;
        let error = (error * ERROR_OF_THE_BEST).hypot(per_second * MIN_ERROR_SHARE);
        error.is_finite().then_some(Self { per_second, error, floors: lowest })
    }

    pub fn gain(&self) -> f64 {
        self.floors[self.floors.len() - 1].1 - self.floors[0].1
    }

    /// How far the floors may lie above the true ones, where memory dips for less time than lies between two points.
    pub fn blur(&self, series: &Series) -> f64 {
        let depth = |floor: &(u64, f64)| {
            let index = series.partition_point(|point| point.0 < floor.0);
            Some((series.get(index.checked_sub(1)?)?.1.min(series.get(index + 1)?.1) - floor.1).max(0.0))
        };
        median(&mut self.floors.iter().map(|floor| depth(floor).unwrap_or(0.0)).collect_vec())
    }

    pub fn largest_fall(&self) -> f64 {
        largest_fall(&self.floors)
    }
}

/// The slope of the floor in each third of a series.
pub fn thirds(series: &Series) -> Option<[f64; 3]> {
    let floors: [_; 7] = floors(series, 7, 0.0).try_into().ok()?;
    Some([0, 2, 4].map(|from| slope(floors[from], floors[from + 2])))
}

fn time_between(from: &(u64, f64), to: &(u64, f64)) -> f64 {
    seconds(to.0.saturating_sub(from.0))
}

fn floors(series: &Series, segments: u64, per_second: f64) -> Vec<(u64, f64)> {
    let Some((first, last)) = series.first().zip(series.last()) else { return Vec::new() };
    let length_ns = last.0.saturating_sub(first.0) / segments + 1;
    let segment = |point: &(u64, f64)| point.0.saturating_sub(first.0) / length_ns;
    let level = |point: &(u64, f64)| point.1 - per_second * time_between(first, point);
    let lowest = |points: &Series| points.iter().copied().min_by(|a, b| level(a).total_cmp(&level(b)));
    series.chunk_by(|a, b| segment(a) == segment(b)).filter_map(lowest).collect()
}

/// Its 97.5th percentile, within 3%.
pub fn student_t(degrees_of_freedom: f64) -> f64 {
    1.96 + 2.4 / degrees_of_freedom + 3.0 / degrees_of_freedom.powi(2) + 5.3 / degrees_of_freedom.powi(4)
}
