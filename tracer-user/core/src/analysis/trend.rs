//! Whether a series of sizes grows and goes on growing.

use std::ops::Range;

use super::series::{Series, largest_fall, largest_step, median, median_slope, seconds, slope, within};
use super::thresholds::*;

/// A series is cut into this many segments, whose floors mark off three thirds.
const SEGMENTS: usize = 7;

#[derive(Clone, Debug, PartialEq)]
pub struct Rise {
    pub during_ns: Range<u64>,
    pub per_second: f64,
}

impl Rise {
    pub fn length_ns(&self) -> u64 {
        self.during_ns.end.saturating_sub(self.during_ns.start)
    }

    pub fn bytes(&self) -> f64 {
        self.per_second * seconds(self.length_ns())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trend {
    Flat,
    /// Still rising, but ever more slowly.
    Levelling(Rise),
    Rising(Rise),
}

impl Trend {
    pub fn rising(self) -> Option<Rise> {
        if let Self::Rising(rise) = self { Some(rise) } else { None }
    }
}

/// The longest tail that rises evenly by at least `least` bytes.
pub fn trend(series: &Series, least: f64) -> Trend {
    let (Some(&(start_ns, _)), Some(&(end_ns, _))) = (series.first(), series.last()) else { return Trend::Flat };
    let (mut found, mut is_decaying) = (Trend::Flat, false);
    for share in TAILS {
        let length_ns = (end_ns.saturating_sub(start_ns) as f64 * share) as u64;
        if length_ns < if share < 0.5 { MIN_SHORT_TAIL_NS } else { MIN_RISE_NS } {
            break;
        }
        let (before, tail) =
            series.split_at(series.partition_point(|point| point.0 < end_ns.saturating_sub(length_ns)));
        match judge(before, tail, least, is_decaying) {
            Trend::Rising(rise) if !is_sawtooth_peak(series, tail, &rise) => return Trend::Rising(rise),
            levelling @ Trend::Levelling(_) => (found, is_decaying) = (levelling, is_decaying || decays(tail)),
            _ => {}
        }
    }
    found
}

/// Whether it has fallen about as far before, and is not yet well above where it fell from. A climb that has lasted for
/// most of the series counts all the same, since a leak after a peak at start-up looks like that.
fn is_sawtooth_peak(series: &Series, tail: &Series, rise: &Rise) -> bool {
    // The fall may lie just inside the tail.
    let (bottom_ns, bottom) = floors(tail).map_or(tail[0], |floors| floors[0]);
    let (climb_ns, whole_ns) =
        (rise.during_ns.end.saturating_sub(bottom_ns), rise.during_ns.end.saturating_sub(series[0].0));
    let before = within(series, &(0..bottom_ns));
    let (mut peak, mut fell_from) = (f64::MIN, f64::MIN);
    for &(_, bytes) in before {
        peak = peak.max(bytes);
        if (peak - bytes) * RISE_OVER_FALL > rise.bytes() {
            fell_from = peak;
        }
    }
    (climb_ns as f64) < whole_ns as f64 * TAIL_PAST_FALLS && bottom < fell_from + rise.bytes()
}

/// Whether it slows all along, as a filling cache does, and not just once, as after a jump.
fn decays(tail: &Series) -> bool {
    let is_smooth =
        |[first, middle, last]: [f64; 3]| last < first * LEVELLING_SHARE && (last / middle).powi(3) < middle / first;
    floors(tail).is_some_and(|floors| is_smooth(thirds(&floors)))
}

fn judge(before: &Series, tail: &Series, least: f64, is_decaying: bool) -> Trend {
    let Some(floors) = floors(tail) else { return Trend::Flat };
    let [first, middle, last] = thirds(&floors);
    let rise = Rise { during_ns: tail[0].0..tail[tail.len() - 1].0, per_second: median(&mut [first, middle, last]) };
    let never_falls_back = floors.windows(2).all(|pair| pair[1].1 - pair[0].1 > -rise.bytes() / 10.0);
    let least =
        if is_monotonic(tail, &rise) { (least * MONOTONIC_SHARE).max(least.min(MIN_RISE_BYTES)) } else { least };
    if rise.bytes() < least || !never_falls_back || has_stalled(tail, &rise) || is_noise(tail, &floors, &rise) {
        return Trend::Flat;
    }
    let earlier = before.iter().find(|point| point.0 >= tail[0].0.saturating_sub(rise.length_ns() / 3));
    let slowed_before =
        earlier.is_some_and(|&earlier| (1.0..MAX_UNEVENNESS).contains(&(slope(earlier, tail[0]) / first)));
    let levelling_share = match (slowed_before, is_decaying) {
        (true, true) => DECAYING_SHARE,
        (true, false) => LONG_LEVELLING_SHARE,
        (false, _) => LEVELLING_SHARE,
    };
    if first > middle && middle > last && last < first * levelling_share {
        return Trend::Levelling(rise);
    }
    let is_even = first.max(middle).max(last) <= first.min(middle).min(last) * MAX_UNEVENNESS;
    if is_even { Trend::Rising(rise) } else { Trend::Flat }
}

/// Whether it has long risen in small steps only, and never fallen.
fn is_monotonic(tail: &Series, rise: &Rise) -> bool {
    rise.length_ns() >= MIN_SHORT_TAIL_NS
        && largest_step(tail) <= rise.bytes() * MONOTONIC_STEP_SHARE
        && largest_fall(tail) <= rise.bytes() * STRAIGHT_SHARE
}

/// How fast its floor rises, whatever spikes and a single jump it has.
pub fn rate(series: &Series) -> f64 {
    floors(series).map_or_else(|| median_slope(series).unwrap_or(0.0), |floors| median(&mut thirds(&floors)))
}

/// Leaves out the fall at the end of a process whose teardown may have begun at `teardown_ns`.
pub fn before_teardown(series: &Series, teardown_ns: Option<u64>) -> &Series {
    let Some(teardown_ns) = teardown_ns else { return series };
    let from = series.partition_point(|point| point.0 < teardown_ns).saturating_sub(1);
    let highest = (from..series.len()).max_by(|&a, &b| series[a].1.total_cmp(&series[b].1));
    let has_fallen = |&highest: &usize| {
        let (top, last) = (series[highest].1, series[series.len() - 1].1);
        let bottom = series[highest..].iter().map(|point| point.1).fold(top, f64::min);
        last < top * (1.0 - MIN_FALL_SHARE) && last - bottom <= (top - bottom) * CLIMB_BACK_SHARE
    };
    highest.filter(has_fallen).map_or(series, |highest| &series[..=highest])
}

/// Like [`trend`]. A teardown need not lower the series, so a pause that may be one does not count.
pub fn trend_until(series: &Series, least: f64, teardown_ns: Option<u64>) -> Trend {
    let found = trend(before_teardown(series, teardown_ns), least);
    let (Some(teardown_ns), Some(&(end_ns, _))) = (teardown_ns, series.last()) else { return found };
    let until = |time_ns| trend(within(series, &(0..time_ns)), least);
    let highest = within(series, &(teardown_ns..end_ns)).iter().rev().max_by(|a, b| a.1.total_cmp(&b.1));
    let is_short = |rise: &Rise| (end_ns - rise.during_ns.end) as f64 <= rise.length_ns() as f64 * SHORT_TEARDOWN_SHARE;
    match (found, highest.and_then(|&(time_ns, _)| until(time_ns).rising()).filter(is_short)) {
        (found @ Trend::Rising(_), _) => found,
        (_, Some(rise)) => Trend::Rising(rise),
        (Trend::Flat, None) => until(teardown_ns),
        (levelling, None) => levelling,
    }
}

fn segments(series: &Series) -> impl Iterator<Item = &Series> {
    (0..SEGMENTS).map(|index| &series[index * series.len() / SEGMENTS..(index + 1) * series.len() / SEGMENTS])
}

fn floors(series: &Series) -> Option<[(u64, f64); SEGMENTS]> {
    let floor = |segment: &Series| segment.iter().copied().min_by(|a, b| a.1.total_cmp(&b.1));
    segments(series).map(floor).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn thirds(floors: &[(u64, f64); SEGMENTS]) -> [f64; 3] {
    [0, 2, 4].map(|from| slope(floors[from], floors[from + 2]))
}

/// Progress is a new low-water mark, so the teeth of a saw on top of the rise do not count as pauses of their own.
pub fn has_stalled(tail: &Series, rise: &Rise) -> bool {
    let step = rise.bytes() / 100.0;
    let (mut level, mut since_ns, mut pauses) = (tail[tail.len() - 1].1, rise.during_ns.end, Vec::new());
    for &(time_ns, bytes) in tail.iter().rev() {
        if bytes < level - step {
            pauses.push(since_ns.saturating_sub(time_ns));
            (level, since_ns) = (bytes, time_ns);
        }
    }
    let Some((&present, earlier)) = pauses.split_first() else { return true };
    let usual = earlier.iter().max().map_or(0, |longest| longest.saturating_mul(2));
    present > usual && present as f64 > rise.length_ns() as f64 * STALL_SHARE
}

fn is_noise(tail: &Series, floors: &[(u64, f64); SEGMENTS], rise: &Rise) -> bool {
    let spread = |points: &Series| {
        let level = points.iter().map(|point| point.1 - rise.per_second * seconds(point.0.saturating_sub(tail[0].0)));
        level.clone().fold(f64::MIN, f64::max) - level.fold(f64::MAX, f64::min)
    };
    let swing = median(&mut segments(tail).map(spread).collect::<Vec<_>>());
    rise.bytes() < 3.0 * swing && spread(floors) > 2.0 * STRAIGHT_SHARE * rise.bytes()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::analysis::series::samples::{any_series, sampled};

    fn of(length: u64, size: impl FnMut(f64) -> f64) -> Trend {
        trend(&sampled(length, size), 5.0)
    }

    #[test]
    fn a_steady_rise_is_found_after_a_jump_late_in_steps_and_under_a_saw() {
        let shapes: [fn(f64) -> f64; 6] = [
            |t| 2.0 * t,
            |t| (100.0 * t).min(400.0) + 2.0 * t,
            |t| 2.0 * (t - 35.0).max(0.0),
            |t| (t / 4.0).floor() * 8.0,
            |t| 2.0 * t + t % 3.0 * 300.0,
            |t| 2.0 * t + if (2.0..4.0).contains(&t) { 900.0 } else { 0.0 },
        ];
        for (index, shape) in shapes.into_iter().enumerate() {
            let found = of(60, shape).rising();
            assert!(found.as_ref().is_some_and(|rise| (rise.per_second - 2.0).abs() < 0.3), "{index}: {found:?}");
        }
    }

    #[test]
    fn a_leak_on_a_machine_that_slows_by_a_quarter_is_still_rising() {
        assert!(of(30, |t| (50.0 * t).min(400.0) + 2.0 * t - t * t / 100.0).rising().is_some());
    }

    #[test]
    fn a_small_rise_counts_only_if_it_is_monotonic() {
        let small = |size: fn(f64) -> f64| trend(&sampled(20, |t| size(t) * 1e6), 10e6).rising();
        assert!(small(|t| t / 4.0).is_some());
        assert_eq!(small(|t| t / 10.0), None);
        assert_eq!(small(|t| (t / 4.0).floor()), None);
        assert_eq!(small(|t| t / 4.0 + t % 1.0), None);
    }

    #[test]
    fn a_cache_that_levels_off_is_not_rising() {
        for full_at in 1..26 {
            assert_eq!(of(30, |t| 10.0 * t.min(full_at.into())).rising(), None, "{full_at}");
        }
        for half_life in 1..16 {
            let trend = of(30, |t| 500.0 * (1.0 - 0.5_f64.powf(t / f64::from(half_life))));
            assert_eq!(trend.rising(), None, "{half_life}");
        }
    }

    #[test]
    fn no_saw_that_has_been_seen_to_fall_twice_is_rising() {
        for period in 2..20 {
            for phase in 0..period {
                let trend = of(40, |t| (t + f64::from(phase)) % f64::from(period) * 30.0);
                assert_eq!(trend.rising(), None, "{period} {phase}");
            }
        }
    }

    #[test]
    fn noise_is_not_rising() {
        let mut random = fastrand::Rng::with_seed(3);
        let alarms = (0..3000).filter(|round| of(7 + round % 30, |_| random.f64() * 60.0).rising().is_some());
        assert_eq!(alarms.count(), 0);
    }

    proptest! {
        #[test]
        fn any_series_gives_a_usable_rate(series in any_series(), exit_ns: Option<u64>) {
            let rise = trend(before_teardown(&series, exit_ns), 1.0).rising();
            prop_assert!(rate(&series).is_finite() && rise.is_none_or(|rise| rise.per_second > 0.0));
        }
    }
}
