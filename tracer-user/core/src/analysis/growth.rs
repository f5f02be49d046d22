//! The one detector of growth, which is behind the verdict, the header, the alert and the comparison of ranks.

use std::ops::Range;

use super::members::{self, Members};
use super::series::{self, Series};
use super::steps;
use super::thresholds::{MIN_RISE_BYTES, MIN_RISE_SHARE, PAUSE_SHARE, SETTLING_NS};
use super::trend::{self, Rise, Trend};
use crate::model::{Process, Snapshot};

/// Whether a series has lately risen by `least` bytes, and goes on. From `teardown_ns` on, its process may be exiting.
pub fn detect(series: &Series, least: f64, teardown_ns: Option<u64>) -> Trend {
    steps::corrected(series, trend::trend_until(series, least, teardown_ns))
}

/// A smaller rise is noise to a process of this size.
pub fn least_rise(size: f64) -> f64 {
    (size * MIN_RISE_SHARE).max(MIN_RISE_BYTES)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Growth {
    pub rise: Rise,
    /// It is slowing, and its rate is that of its last third.
    pub is_levelling: bool,
}

impl Growth {
    /// `trend` is that of `series`. A rise that has come to a halt is a step, and no growth.
    pub fn new(series: &Series, trend: Trend) -> Option<Self> {
        match trend {
            Trend::Flat => None,
            Trend::Rising(rise) => Some(Self { rise, is_levelling: false }),
            Trend::Levelling(rise) => {
                let late_ns = rise.during_ns.end - rise.length_ns() / 3..rise.during_ns.end;
                let per_second = trend::rate(series::within(series, &late_ns));
                let goes_on = per_second > rise.per_second * PAUSE_SHARE;
                goes_on.then_some(Self { rise: Rise { per_second, ..rise }, is_levelling: true })
            }
        }
    }

    /// Of some processes' PSS, at the end of a time range.
    pub fn of(members: &Members, during_ns: Range<u64>) -> Option<Self> {
        let series = members.series(&members::moments(during_ns.start, during_ns.end));
        let has_settled = during_ns.end.saturating_sub(during_ns.start) >= SETTLING_NS;
        let least = if has_settled { MIN_RISE_BYTES } else { least_rise(series.last()?.1) };
        Self::new(&series, detect(&series, least, None))
    }
}

/// How fast one process's PSS grows, in bytes a second.
pub fn of_process(snapshot: &Snapshot, process: &Process) -> Option<f64> {
    let life_ns = process.info.started_ns..process.last_seen_ns(snapshot.time_ns);
    Some(Growth::of(&Members::new(snapshot, [process]), life_ns)?.rise.per_second)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::analysis::series::samples::any_series;
    use crate::model::script::{MIB, SECOND};

    /// MiB a second, of a series of MiB with one point a second.
    fn rate(length: u64, mebibytes: impl Fn(u64) -> u64) -> Option<f64> {
        let points: Vec<_> = (0..length).map(|second| (second * SECOND, (mebibytes(second) * MIB) as f64)).collect();
        growth(&points).map(|per_second| per_second / MIB as f64)
    }

    fn growth(series: &Series) -> Option<f64> {
        Some(Growth::new(series, detect(series, MIN_RISE_BYTES, None))?.rise.per_second)
    }

    #[test]
    fn steady_growth_is_found_under_spikes_teeth_steps_and_a_jump() {
        let shapes: [fn(u64) -> u64; 5] = [
            |t| 100 + 2 * t,
            |t| 100 + 2 * t + if t % 17 == 5 { 5000 } else { 0 },
            |t| 100 + 2 * t + t % 5 * 200,
            |t| 100 + t / 10 * 20,
            |t| 100 + 2 * t + if t > 60 { 4000 } else { 0 },
        ];
        for (index, shape) in shapes.into_iter().enumerate() {
            let found = rate(140, shape);
            assert!(found.is_some_and(|rate| (rate - 2.0).abs() < 0.2), "shape {index}: {found:?}");
        }
    }

    #[test]
    fn what_will_not_reach_a_limit_is_not_growth() {
        assert_eq!(rate(100, |_| 500), None);
        assert_eq!(rate(100, |t| 500 + t * 7919 % 13), None);
        assert_eq!(rate(100, |t| 500 - t), None);
        assert_eq!(rate(100, |t| if t < 50 { 100 } else { 900 }), None);
        assert_eq!(rate(100, |t| 100 + 10 * t.min(55)), None);
        assert_eq!(rate(6, |t| 100 * t), None);
    }

    #[test]
    fn a_sawtooth_is_growth_only_while_one_climb_is_most_of_the_series() {
        for period in 2..100 {
            for phase in 0..period {
                let (found, last_climb) =
                    (rate(101, |t| 100 + (t + phase) % period * 900 / period), (100 + phase) % period);
                assert_eq!(found.is_some(), last_climb >= 70, "{period} {phase}");
            }
        }
    }

    proptest! {
        #[test]
        fn any_series_gives_a_usable_rate_or_none(points in any_series()) {
            prop_assert!(growth(&points).is_none_or(|rate| rate.is_finite() && rate > 0.0));
        }
    }
}
