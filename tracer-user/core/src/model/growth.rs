//! Whether a series of sizes is really growing, and how fast.

use std::time::Duration;

/// The series is cut into this many stretches of equal time, so that their floors mark off three thirds.
const STRETCHES: usize = 7;
/// A smaller rise over the whole series is noise.
const LEAST_RISE: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    /// Always positive.
    pub bytes_per_second: f64,
}

impl Growth {
    /// How long `room` bytes will last.
    pub fn time_left(self, room: u64) -> Duration {
        Duration::try_from_secs_f64(room as f64 / self.bytes_per_second).unwrap_or(Duration::MAX)
    }
}

/// The lasting growth of `(nanoseconds, bytes)` points in time order, of which it needs at least seven.
///
/// It follows the series' floor, so spikes do not count. A series that is flat, falls back, jumps once or has stopped
/// growing gives `None`. The first climb of a sawtooth cannot be told from growth.
pub fn growth(points: &[(u64, u64)]) -> Option<Growth> {
    let stretches = stretches(points)?;
    let floors: Vec<_> = stretches.iter().filter_map(|part| part.iter().min_by_key(|(_, bytes)| *bytes)).collect();
    let rise = |from: usize, to: usize| floors[to].1 as f64 - floors[from].1 as f64;
    let seconds = |from: usize, to: usize| floors[to].0.saturating_sub(floors[from].0).max(1) as f64 / 1e9;
    let thirds = [0, 2, 4].map(|from| rise(from, from + 2) / seconds(from, from + 2));
    let mut sorted = thirds;
    sorted.sort_by(f64::total_cmp);
    let rate = sorted[1];

    let expected_rise = rate * seconds(0, STRETCHES - 1);
    let never_falls_back = (1..STRETCHES).all(|index| rise(index - 1, index) > -expected_rise / 10.0);
    let still_growing = thirds[2] > rate / 4.0;
    // A series that opens at the tip of a tooth has only climbed back to where it was.
    let peak = |part: &[(u64, u64)]| part.iter().map(|(_, bytes)| *bytes).max().unwrap_or(0) as f64;
    let gained = peak(stretches[STRETCHES - 2]).max(peak(stretches[STRETCHES - 1])) - points[0].1 as f64;
    let lasting = expected_rise >= LEAST_RISE && never_falls_back && still_growing && gained > expected_rise / 2.0;
    lasting.then_some(Growth { bytes_per_second: rate })
}

/// Equal stretches of time, or equal numbers of points if the series has gaps.
fn stretches(points: &[(u64, u64)]) -> Option<Vec<&[(u64, u64)]>> {
    let (start, end) = (points.first()?.0, points.last()?.0);
    if points.len() < STRETCHES || end <= start || !points.is_sorted_by_key(|(time, _)| *time) {
        return None;
    }
    let index_of = |time: u64| u128::from(time - start) * STRETCHES as u128 / (u128::from(end - start) + 1);
    let by_time: Vec<_> = points.chunk_by(|one, next| index_of(one.0) == index_of(next.0)).collect();
    let by_count = |index: usize| &points[index * points.len() / STRETCHES..(index + 1) * points.len() / STRETCHES];
    Some(if by_time.len() == STRETCHES { by_time } else { (0..STRETCHES).map(by_count).collect() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MIB: u64 = 1 << 20;

    /// MiB a second, of a series of MiB with one point a second.
    fn rate(length: u64, mebibytes: impl Fn(u64) -> u64) -> Option<f64> {
        let points: Vec<_> = (0..length).map(|second| (second * 1_000_000_000, mebibytes(second) * MIB)).collect();
        growth(&points).map(|growth| growth.bytes_per_second / MIB as f64)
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
    fn no_sawtooth_that_has_fallen_is_growth() {
        for period in 2..100 {
            for phase in 0..period {
                assert_eq!(rate(101, |t| 100 + (t + phase) % period * 900 / period), None, "{period} {phase}");
            }
        }
    }

    #[test]
    fn time_left_is_room_over_rate() {
        assert_eq!(Growth { bytes_per_second: 4.0 }.time_left(100), Duration::from_secs(25));
    }

    proptest! {
        #[test]
        fn any_series_gives_a_usable_rate_or_none(mut points: Vec<(u64, u64)>, sorted: bool) {
            if sorted {
                points.sort_unstable();
            }
            prop_assert!(growth(&points).is_none_or(|g| g.bytes_per_second.is_finite() && g.bytes_per_second > 0.0));
        }
    }
}
