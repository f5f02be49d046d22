//! Whether a series of sizes grows and goes on growing, and how fast.

use std::ops::Range;

use super::floor::{self, Fit};
use super::series::{Series, largest_fall, largest_step, median, median_slope, seconds, slope, within};
use super::thresholds::*;

#[derive(Clone, Debug, Default, PartialEq)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum State {
    Flat,
    #[default]
    TooEarly,
    /// Still rising, but ever more slowly.
    Levelling,
    Growing,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trend {
    pub state: State,
    /// Of one that is levelling, the rate is that of its last third.
    pub rise: Rise,
    /// The 95% interval of the rate; `None` if there are too few points.
    pub interval: Option<(f64, f64)>,
}

/// The least rise that counts.
#[derive(Clone, Copy)]
pub enum Least {
    Bytes(f64),
    /// That of a process of this size, which is less the longer the rise lasts.
    OfSize(f64),
}

impl Least {
    pub fn over(self, length_ns: u64) -> f64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::OfSize(size) => {
                (size.min(LARGEST_SETTLING_BYTES) * SETTLING_SHARE * (SETTLING_NS as f64 / length_ns as f64).min(1.0))
                    .max(MIN_RISE_BYTES)
            }
        }
    }
}

impl Trend {
    pub fn of(series: &Series, least: Least) -> Self {
        let rising = |&share: &f64| {
            let until_ns = span_ns(series).start.saturating_add((length_ns(series) as f64 * share) as u64);
            let then = if share < 1.0 { within(series, &(0..until_ns)) } else { series };
            let found: Vec<_> = tails(then).filter_map(|tail| Tail::rising(series, tail, least)).collect();
            (!found.is_empty()).then_some(found)
        };
        let rising = ENDS.iter().find_map(rising).unwrap_or_default();
        let Some(longest) = rising.first() else { return without_growth(series, least) };
        if is_slowing(longest.points) {
            let late = last_share(longest.points, 1.0 / 3.0);
            let fit = Fit::of(late).filter(|fit| fit.per_second > longest.fit.per_second * PAUSE_SHARE);
            return fit
                .map_or_else(|| without_growth(series, least), |it| Self::new(State::Levelling, longest.points, &it));
        }
        // One that is much straighter has left out the end of a start-up, or the calm before an onset.
        let (length_ns, bytes) = (longest.rise().length_ns() as f64, longest.rise().bytes());
        let long = rising.iter().filter(|tail| {
            let is_onset = tail.fit.floors[0].1 - longest.fit.floors[0].1 < bytes * PAUSE_SHARE;
            is_onset || tail.rise().length_ns() as f64 >= length_ns * MIN_STRAIGHT_SHARE
        });
        let best = long.fold(longest, |best, it| if it.doubt() < best.doubt() / 2.0 { it } else { best });
        let is_earlier_alike = |it: &&Tail| {
            let (from, to) = (it.fit.floors[0], best.fit.floors[0]);
            let ratio = slope(from, to) / best.fit.per_second;
            from.0 < to.0 && (1.0 / AGREEMENT..AGREEMENT).contains(&ratio)
        };
        Self::new(State::Growing, rising.iter().find(is_earlier_alike).unwrap_or(best).since_onset(), &best.fit)
    }

    fn new(state: State, points: &Series, &Fit { per_second, error, .. }: &Fit) -> Self {
        let rise = Rise { during_ns: span_ns(points), per_second };
        Self { state, rise, interval: Some((per_second - error, per_second + error)) }
    }

    pub fn rising(&self) -> Option<Rise> {
        (self.state == State::Growing).then(|| self.rise.clone())
    }

    /// Whether it slows or not.
    pub fn growth(&self) -> Option<&Rise> {
        (self.state >= State::Levelling).then_some(&self.rise)
    }

    /// The fastest growth that is not ruled out.
    pub fn high(&self) -> Option<f64> {
        self.interval.map(|(_, high)| high)
    }
}

struct Tail<'a> {
    points: &'a Series,
    fit: Fit,
}

impl<'a> Tail<'a> {
    /// It is judged by `early`, and what `series` has after that must not refute it.
    fn rising(series: &'a Series, early: &Series, least: Least) -> Option<Self> {
        let least = least.over(length_ns(early));
        let (lowest, highest) = early.iter().fold((f64::MAX, f64::MIN), |(a, b), it| (a.min(it.1), b.max(it.1)));
        let fit = (highest - lowest >= least).then(|| Fit::of(early))??;
        let bytes = fit.per_second * seconds(length_ns(early));
        let is_clear = fit.error < fit.per_second && bytes >= least.max(fit.blur(early) * RISE_OVER_FALL);
        let (last_ns, last) = fit.floors[fit.floors.len() - 1];
        let has_fallen = within(series, &(last_ns..u64::MAX)).iter().any(|point| point.1 < last - fit.blur(early));
        let gain = fit.gain().max(early[early.len() - 1].1 - fit.floors[0].1);
        let is_few_steps = largest_step(&kept(within(early, &(fit.floors[0].0..last_ns)))) > gain * FEW_STEPS_SHARE;
        let tail = Self { points: within(series, &(early[0].0..u64::MAX)), fit };
        (is_clear
            && tail.fit.gain() >= least / 2.0
            && !is_few_steps
            && !has_fallen
            && !tail.has_stalled()
            && !tail.is_swing_of(series))
        .then_some(tail)
    }

    fn rise(&self) -> Rise {
        Rise { during_ns: span_ns(self.points), per_second: self.fit.per_second }
    }

    /// From its first floor on, if it did not rise before that.
    fn since_onset(&self) -> &'a Series {
        let (first, foot) = (self.points[0], self.fit.floors[0]);
        let was_calm = foot.1 - first.1 <= self.fit.per_second * seconds(foot.0.saturating_sub(first.0)) * PAUSE_SHARE;
        if was_calm { within(self.points, &(foot.0..u64::MAX)) } else { self.points }
    }

    fn doubt(&self) -> f64 {
        self.fit.error / self.fit.per_second
    }

    /// Progress is a new low-water mark, so the teeth of a saw on top of the rise do not count as pauses of their own.
    fn has_stalled(&self) -> bool {
        let (rise, mut pauses) = (self.rise(), Vec::new());
        let (mut since_ns, mut level) = self.points[self.points.len() - 1];
        for &(time_ns, bytes) in self.points.iter().rev() {
            if bytes < level - rise.bytes() / 100.0 {
                pauses.push(since_ns.saturating_sub(time_ns));
                (level, since_ns) = (bytes, time_ns);
            }
        }
        let Some((&present, earlier)) = pauses.split_first() else { return true };
        let usual = earlier.iter().max().map_or(0, |longest| longest.saturating_mul(2));
        present > usual && present as f64 > rise.length_ns() as f64 * STALL_SHARE
    }

    /// Whether the series has fallen about as far before: its floor, or itself if this is a single climb. What has lasted
    /// for most of the series counts all the same, since a leak after a peak at start-up looks like that.
    fn is_swing_of(&self, series: &Series) -> bool {
        let (foot_ns, foot) = self.fit.floors[0];
        let (before, climb) = (within(series, &(0..foot_ns)), within(series, &(foot_ns..u64::MAX)));
        let is_one_climb = largest_fall(climb) < largest_fall(before) / 2.0;
        let fall =
            if is_one_climb { largest_fall(before) } else { Fit::of(series).map_or(0.0, |it| it.largest_fall()) };
        let (peak, bytes) = (before.iter().map(|point| point.1).fold(f64::MIN, f64::max), self.rise().bytes());
        fall * RISE_OVER_FALL > bytes
            && foot < peak + bytes
            && (length_ns(climb) as f64) < length_ns(series) as f64 * TAIL_PAST_FALLS
    }
}

/// Longest first, so that a start-up and a late onset can be left out.
fn tails(series: &Series) -> impl Iterator<Item = &Series> {
    let is_long =
        |&(share, tail): &(f64, &Series)| length_ns(tail) >= if share < 0.5 { MIN_SHORT_TAIL_NS } else { MIN_RISE_NS };
    TAILS.into_iter().map(|share| (share, last_share(series, share))).take_while(is_long).map(|(_, tail)| tail)
}

fn span_ns(series: &Series) -> Range<u64> {
    series.first().zip(series.last()).map_or(0..0, |(first, last)| first.0..last.0.max(first.0))
}

fn length_ns(series: &Series) -> u64 {
    span_ns(series).end - span_ns(series).start
}

fn last_share(series: &Series, share: f64) -> &Series {
    let start_ns = span_ns(series).end.saturating_sub((length_ns(series) as f64 * share) as u64);
    within(series, &(start_ns..u64::MAX))
}

/// Whether it slows all along, as a filling cache does, and not just once, as after a start-up.
fn is_slowing(series: &Series) -> bool {
    let falling = |series| floor::thirds(series).filter(|[first, middle, last]| first > middle && middle > last);
    let is_smooth =
        |[first, middle, last]: [f64; 3]| last < first * LEVELLING_SHARE && (last / middle).powi(3) < middle / first;
    // Even steps fall unevenly into thirds, by up to one at either end.
    let aliasing =
        2.0 * largest_step(&kept(last_share(series, 0.5))) / seconds(length_ns(series) / 3).max(f64::MIN_POSITIVE);
    falling(series).is_some_and(|thirds| is_smooth(thirds) && thirds[0] - thirds[2] > aliasing)
        && falling(last_share(series, 0.6)).is_some()
}

/// Flat, if nothing has come to stay since its start-up, or for long.
fn without_growth(series: &Series, least: Least) -> Trend {
    let since_start_up = Some(after_start_up(series, least)).filter(|it| length_ns(it) >= length_ns(series) / 3);
    let lately = Some(last_share(series, 0.5)).filter(|it| length_ns(it) >= MIN_CALM_NS);
    let judge = |points: &Series, may_be_flat: bool| {
        let Some(fit) = Fit::of(points) else {
            return Trend { rise: Rise { during_ns: span_ns(series), per_second: 0.0 }, ..Trend::default() };
        };
        let (least, time) = (least.over(length_ns(points)), seconds(length_ns(points).max(1)));
        let (lowest, last) = (points.iter().map(|it| it.1).fold(f64::MAX, f64::min), points[points.len() - 1].1);
        let highest = points.iter().map(|it| it.1).fold(0.0, f64::max);
        let kept = [(last - lowest, largest_fall(points)), (fit.gain(), fit.largest_fall().max(fit.blur(points)))];
        let kept =
            kept.into_iter().filter(|&(gain, fall)| gain > fall * RISE_OVER_FALL).map(|it| it.0).fold(0.0, f64::max);
        let high = (fit.per_second + fit.error).max(least / time).max(2.0 * kept / time);
        let is_calm = kept < (least / 2.0).max(MIN_RISE_BYTES) && high * time <= (highest * MAX_DOUBT_SHARE).max(least);
        let is_flat = may_be_flat && (is_calm || high <= NEGLIGIBLE_PER_SECOND);
        let trend = Trend::new(if is_flat { State::Flat } else { State::TooEarly }, points, &fit);
        Trend { interval: Some(((fit.per_second - fit.error).min(0.0), high)), ..trend }
    };
    let quiet = [since_start_up, lately].into_iter().flatten().map(|it| judge(it, length_ns(series) >= MIN_RISE_NS));
    let trends: Vec<_> = quiet.collect();
    let flat = trends.iter().find(|trend| trend.state == State::Flat);
    flat.or(trends.first()).cloned().unwrap_or_else(|| judge(series, false))
}

/// At each time, what it never falls below again.
fn kept(series: &Series) -> Vec<(u64, f64)> {
    let mut floor = series.to_vec();
    (1..floor.len()).rev().for_each(|index| floor[index - 1].1 = floor[index - 1].1.min(floor[index].1));
    floor
}

/// From its first pause on.
fn after_start_up(series: &Series, least: Least) -> &Series {
    let floor = kept(series);
    let is_pause = |&(from_ns, level): &(u64, f64)| {
        let later = floor.get(floor.partition_point(|point| point.0 < from_ns.saturating_add(MIN_PAUSE_NS)));
        later.is_some_and(|later| later.1 - level < least.over(0) * PAUSE_SHARE)
    };
    &series[floor.iter().position(is_pause).unwrap_or(series.len())..]
}

/// Whether most of a rise came in a few sudden steps.
pub fn is_in_steps(series: &Series, rise: &Rise) -> bool {
    let tail = within(series, &rise.during_ns);
    largest_step(tail) >= rise.bytes() * STEP_SHARE && largest_fall(tail) < largest_step(tail) / 2.0
}

/// How fast its floor rises, whatever spikes, steps and a single jump it has.
pub fn rate(series: &Series) -> f64 {
    let fit = series.iter().any(|point| point.1 != series[0].1).then(|| Fit::of(series)).flatten();
    let robust = || floor::thirds(series).map(|mut thirds| median(&mut thirds)).or_else(|| median_slope(series));
    fit.filter(|fit| fit.error < fit.per_second / 2.0).map(|fit| fit.per_second).or_else(robust).unwrap_or(0.0)
}

#[cfg(test)]
mod tests;
