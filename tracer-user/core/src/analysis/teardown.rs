//! A program frees its data as it exits, which says nothing about how it ran.

use std::ops::Range;

use super::series::{self, Series, within};
use super::thresholds::SECOND_NS;
use super::trend::{Least, State, Trend};
use crate::model::Process;

/// A pause in a program's growth is put down to its teardown for this long, or in a long job for this share of its life.
pub const TEARDOWN_NS: u64 = 4 * SECOND_NS;
const TEARDOWN_SHARE: f64 = 0.01;
/// A fall in its size is a surer sign, and may come this many times earlier.
const FALL_OVER_TEARDOWN: u64 = 5;
/// A smaller fall is none, and one that it climbs back from by more than this share of it is a tooth.
const MIN_FALL_SHARE: f64 = 0.005;
const CLIMB_BACK_SHARE: f64 = 0.1;

/// From its first reading to its last before it began to exit.
pub fn life_before(process: &Process) -> Option<Range<u64>> {
    let mut anonymous = series::readings(process, series::anonymous);
    // The figures that come with an exit are those of the update before it.
    anonymous.retain(|point| process.info.exit.is_none_or(|exit| point.0 < exit.time_ns));
    // Freeing shows in the census, even where the heap keeps every page.
    let held = series::surveyed(process, |counters| Some(counters.census?.held()));
    let freeing_ns = held.get(before(&held, earliest_ns(process, 1)).len()).map(|point| point.0);
    anonymous.retain(|point| freeing_ns.is_none_or(|freeing_ns| point.0 < freeing_ns));
    let anonymous = before(&anonymous, earliest_ns(process, FALL_OVER_TEARDOWN));
    Some(anonymous.first()?.0..anonymous.last()?.0)
}

/// When it may have begun, if it takes so many `times` as long as is usual. A process that was killed had none.
pub fn earliest_ns(process: &Process, times: u64) -> Option<u64> {
    let exit = process.info.exit.filter(|exit| exit.status.is_none_or(|status| libc::WIFEXITED(status)))?;
    let life_ns = exit.time_ns.saturating_sub(process.info.started_ns);
    let usual_ns = TEARDOWN_NS.max((life_ns as f64 * TEARDOWN_SHARE) as u64);
    Some(exit.time_ns - usual_ns.saturating_mul(times).min(life_ns / 4))
}

/// Leaves out the fall at the end of a process whose teardown may have begun at `teardown_ns`.
pub fn before(series: &Series, teardown_ns: Option<u64>) -> &Series {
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

/// A teardown need not lower the series, so a pause that may be one does not count.
pub fn trend(series: &Series, least: Least, teardown_ns: Option<u64>) -> Trend {
    let found = Trend::of(before(series, teardown_ns), least);
    let earlier = teardown_ns.filter(|_| found.state != State::Growing);
    let earlier = earlier.map(|time_ns| Trend::of(within(series, &(0..time_ns)), least));
    earlier.filter(|it| it.state > found.state && it.growth().is_some()).unwrap_or(found)
}
