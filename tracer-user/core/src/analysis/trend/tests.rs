//! Each shape is tried at a hundred periods and phases, on a process of 1,000 MiB.

use fastrand::Rng;
use proptest::prelude::*;

use super::*;
use crate::analysis::series::samples::{any_series, sampled};
use crate::analysis::teardown;

/// It gives MiB at each second, from a seed and two numbers between 0 and 1.
type Shape = fn(&mut Rng, [f64; 2], f64) -> f64;

fn trends(seconds: u64, shape: Shape) -> impl Iterator<Item = Trend> {
    (0..100).map(move |seed| {
        let mut random = Rng::with_seed(seed);
        let numbers = [random.f64(), random.f64()];
        let series = sampled(seconds, |time| (1000.0 + shape(&mut random, numbers, time)) * MIB);
        Trend::of(&series, Least::OfSize(1000.0 * MIB))
    })
}

fn count(seconds: u64, shape: Shape, state: State) -> usize {
    trends(seconds, shape).filter(|trend| trend.state == state).count()
}

/// From 0 to 1 and back at once, every `shortest` to `longest` seconds.
fn saw([period, phase]: [f64; 2], (shortest, longest): (f64, f64), time: f64) -> f64 {
    (time / (shortest + period * (longest - shortest)) + phase).fract()
}

#[test]
fn two_mib_a_minute_are_found_in_two_minutes_whatever_their_shape_and_their_interval_holds_them() {
    let shapes: [Shape; 7] = [
        |_, _, t| t / 30.0,
        |random, _, t| t / 30.0 + if random.bool() { random.f64() * 80.0 } else { 0.0 },
        |random, _, t| t / 30.0 + random.f64() * 3.0,
        |_, it, t| t / 30.0 + (saw(it, (3.0, 20.0), t) - 0.2).max(0.0) * 100.0,
        |_, it, t| (t - saw(it, (5.0, 20.0), t) * (5.0 + it[0] * 15.0)) / 30.0,
        |_, [at, _], t| t / 30.0 + (t / (1.0 + at * 6.0)).min(1.0) * 400.0,
        |_, [at, _], t| t / 30.0 + if t > at * 10.0 { 400.0 } else { 0.0 },
    ];
    for (index, shape) in shapes.into_iter().enumerate() {
        let holds = |it: &Trend| it.interval.is_some_and(|(low, high)| (low..high).contains(&(MIB / 30.0)));
        let right = trends(120, shape).filter(|it| it.state == State::Growing && holds(it)).count();
        assert!(right >= 95, "shape {index}: {right}");
    }
}

#[test]
fn bursts_are_found_and_a_late_onset_has_its_own_rate() {
    let bursts: Shape = |_, it, t| {
        let (period, tooth) = (10.0 + it[0] * 20.0, saw(it, (10.0, 30.0), t));
        t - tooth * period + (tooth * 4.0).min(1.0) * period
    };
    let late: Shape = |_, [at, _], t| (t - 60.0 - at * 30.0).max(0.0);
    for shape in [bursts, late] {
        let is_right = |it: &Trend| it.rising().is_some_and(|rise| (rise.per_second / MIB - 1.0).abs() < 0.25);
        assert!(trends(120, shape).filter(is_right).count() >= 95);
    }
}

#[test]
fn the_longer_the_trace_the_less_growth_it_leaves_open() {
    let high = |seconds| trends(seconds, |_, _, _| 0.0).next().and_then(|trend| trend.high()).unwrap() * 60.0 / MIB;
    assert!(high(30) > 2.0 * high(60) && high(120) < 1.0 && high(500) < 0.2, "{:?}", [30, 60, 120, 500].map(high));
    assert_eq!(count(500, |_, _, t| t / 300.0, State::Growing), 100);
}

#[test]
fn noise_a_saw_a_jump_and_a_cache_that_is_full_are_no_growth() {
    let shapes: [Shape; 5] = [
        |random, _, _| random.f64() * 60.0,
        |_, it, t| saw(it, (2.0, 10.0), t) * 200.0,
        |_, [at, _], t| if t > at * 30.0 { 50.0 } else { 0.0 },
        |_, [at, _], t| t.min(2.0 + at * 15.0) * 20.0,
        |_, _, t| -t,
    ];
    for (index, shape) in shapes.into_iter().enumerate() {
        for seconds in [30, 60, 120] {
            assert!(count(seconds, shape, State::Growing) <= 1, "shape {index} in {seconds} s");
        }
        assert!(count(120, shape, State::Flat) >= 90, "shape {index}");
    }
}

#[test]
fn a_cache_that_fills_ever_more_slowly_is_levelling() {
    assert!(count(30, |_, [it, _], t| 500.0 * (1.0 - 0.5_f64.powf(t / (4.0 + it * 12.0))), State::Levelling) >= 95);
    assert_eq!(count(30, |_, _, t| (50.0 * t).min(400.0) + 2.0 * t - t * t / 100.0, State::Growing), 100);
}

#[test]
fn steps_are_never_flat_once_one_is_seen_and_stay_growth_once_they_are() {
    let stairs = sampled(150, |time| (100.0 + ((time + 10.0) / 20.0).floor() * 8.0) * MIB);
    let states: Vec<_> = (22..300).map(|end| Trend::of(&stairs[..end], Least::OfSize(100.0 * MIB)).state).collect();
    assert!(states.is_sorted() && states[0] == State::TooEarly && states[120] == State::Growing, "{states:?}");
}

#[test]
fn even_steps_are_never_said_to_level_off() {
    let stairs: Shape = |_, [period, phase], time| (time / (10.0 + 15.0 * period) + phase).floor() * 30.0;
    assert_eq!([60, 90, 116, 120].map(|seconds| count(seconds, stairs, State::Levelling)), [0; 4]);
}

#[test]
fn a_cache_that_is_nearly_full_within_seconds_levels_off() {
    let series = sampled(16, |time| (1.0 - (-time / 4.7).exp()) * 76.0 * MIB);
    let state = |end: usize| Trend::of(&series[..end], Least::OfSize(76.0 * MIB)).state;
    assert!((series.len() - 6..series.len()).all(|end| state(end) == State::Levelling));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_series_gives_a_usable_rate(series in any_series(), exit_ns: Option<u64>) {
        let trend = teardown::trend(&series, Least::Bytes(1.0), exit_ns);
        prop_assert!(rate(&series).is_finite() && trend.growth().is_none_or(|rise| rise.per_second > 0.0));
    }
}

#[test]
fn slow_growth_is_found_at_any_size() {
    let size = 100_000.0 * MIB;
    let series: Vec<_> = (0..240).map(|tick| (tick * SECOND_NS / 2, size + tick as f64 * 5.0 * MIB / 120.0)).collect();
    assert_eq!(Trend::of(&series, Least::OfSize(size)).state, State::Growing);
}
