//! Growth that is too uneven for a trend: steps, with pauses between them.

use std::ops::Range;

use super::series::{self, Series};
use super::thresholds::*;
use super::trend::{self, Rise, Trend};

#[derive(Clone, Debug, PartialEq)]
pub enum Steps {
    /// They keep coming.
    Repeated(Rise),
    /// There are too few to tell whether more will come.
    Few { bytes: f64, during_ns: Range<u64> },
}

/// What has come to stay since the series first paused, if that is at least `least` bytes.
pub fn steps(series: &Series, least: f64) -> Option<Steps> {
    let mut floor = series.to_vec();
    (1..floor.len()).rev().for_each(|index| floor[index - 1].1 = floor[index - 1].1.min(floor[index].1));
    let is_pause = |&(from_ns, level): &(u64, f64)| {
        let later = floor.get(floor.partition_point(|point| point.0 < from_ns.saturating_add(MIN_PAUSE_NS)));
        later.is_some_and(|later| later.1 - level < least * PAUSE_SHARE)
    };
    let started = floor.iter().position(is_pause)?;
    let (floor, &(end_ns, top)) = (&floor[started..], floor.last()?);
    let (start_ns, bottom) = floor[0];
    let bytes = top - bottom;
    if bytes < least.max(series::largest_fall(&series[started..]) * RISE_OVER_FALL) {
        return None;
    }
    let reaches = |share: f64| floor.iter().find(|point| point.1 >= bottom + bytes * share).copied();
    let [early, middle, late] = [reaches(0.15)?, reaches(0.5)?, reaches(0.85)?];
    let [first_ns, second_ns] = [middle.0.saturating_sub(early.0), late.0.saturating_sub(middle.0)];
    let is_even = first_ns.min(second_ns) >= MIN_PAUSE_NS
        && first_ns.max(second_ns) as f64 <= first_ns.min(second_ns) as f64 * MAX_UNEVENNESS;
    let per_second = (late.1 - early.1) / series::seconds(late.0.saturating_sub(early.0).max(1));
    let rise = Rise { during_ns: start_ns..end_ns, per_second };
    if is_even && !trend::has_stalled(floor, &rise) {
        return Some(Steps::Repeated(rise));
    }
    let during_ns = reaches(0.05)?.0..reaches(0.95)?.0;
    let quiet_ns = end_ns.saturating_sub(during_ns.end);
    (quiet_ns < during_ns.end.saturating_sub(start_ns).saturating_mul(2).max(CONVINCING_NS))
        .then_some(Steps::Few { bytes, during_ns })
}

/// Floors at even times misjudge a few large steps by up to a half, and may take two for a trend, or for one that slows.
pub fn corrected(series: &Series, found: Trend) -> Trend {
    let (Trend::Rising(rise) | Trend::Levelling(rise)) = &found else { return found };
    let tail = series::within(series, &rise.during_ns);
    let largest = series::largest_step(tail);
    let jumps = tail.windows(2).map(|pair| pair[1].1 - pair[0].1).filter(|&jump| jump >= largest / 2.0);
    let gained = tail.first().zip(tail.last()).map_or(0.0, |(first, last)| last.1 - first.1);
    let is_stairs = largest > rise.bytes() * MONOTONIC_STEP_SHARE
        && jumps.sum::<f64>() * AGREEMENT >= gained
        && series::largest_fall(tail) < largest / 2.0;
    match [tail, series].map(|series| steps(series, rise.bytes() / 4.0).filter(|_| is_stairs)) {
        [Some(Steps::Repeated(steps)), _] | [Some(_), Some(Steps::Repeated(steps))] => Trend::Rising(steps),
        [Some(Steps::Few { bytes, .. }), _] if largest >= bytes * FEW_STEPS_SHARE => Trend::Flat,
        _ => found,
    }
}

/// Whether one or two sudden steps are most of what a series gained, so that `bytes` of growth have no rate yet.
pub fn are_too_few(series: &Series, bytes: f64) -> bool {
    let largest = series::largest_step(series);
    matches!(steps(series, bytes / 4.0), Some(Steps::Few { bytes, .. }) if largest >= bytes * FEW_STEPS_SHARE)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::analysis::series::samples::{any_series, sampled};

    fn of(length: u64, size: impl Fn(f64) -> f64) -> Option<Steps> {
        steps(&sampled(length, size), 3.0)
    }

    #[test]
    fn three_steps_have_a_rate_and_fewer_are_too_few_at_any_phase() {
        for phase in 1..17 {
            let stairs = |t: f64| ((t + f64::from(phase)) / 20.0).floor() * 8.0;
            let found = of(61, stairs);
            assert!(matches!(&found, Some(Steps::Repeated(rise)) if rise.per_second == 0.4), "{phase}: {found:?}");
            for (length, bytes) in [(21, 8.0), (41, 16.0)] {
                assert!(matches!(of(length, stairs), Some(Steps::Few { bytes: found, .. }) if found == bytes));
            }
        }
    }

    #[test]
    fn a_start_a_saw_and_a_step_long_ago_are_none() {
        assert_eq!(of(60, |t| (100.0 * t).min(400.0)), None);
        assert_eq!(of(60, |t| t % 13.0 * 30.0), None);
        assert_eq!(of(200, |t| if t < 20.0 { 0.0 } else { 50.0 }), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_series_gives_a_usable_rate(series in any_series()) {
            if let Some(Steps::Repeated(rise)) = steps(&series, 1.0) {
                prop_assert!(rise.per_second.is_finite() && rise.per_second > 0.0);
            }
        }
    }
}
