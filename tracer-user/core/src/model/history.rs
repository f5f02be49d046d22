//! A process's figures over time, for charts and rates, in bounded memory.

use super::counters::ProcessCounters;

/// When a process has this many, every other one is dropped. More than twice the widest chart.
const MAX_POINTS: usize = 1024;
/// In a large tree each process keeps its share of this many, down to a floor.
const POINTS_OF_ALL: usize = 32_768;
const MIN_POINTS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    pub time_ns: u64,
    pub counters: ProcessCounters,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    points: Vec<Point>,
    /// The least time between two kept points.
    spacing_ns: u64,
    /// The newest two, however thin `points` has become: rates come from these.
    latest: Option<Point>,
    previous: Option<Point>,
    /// Thinning must not lose these: later figures are measured against them.
    first_survey: Option<Box<Point>>,
    first_census: Option<Box<Point>>,
}

impl History {
    pub(super) fn push(&mut self, time_ns: u64, counters: &ProcessCounters, processes: usize) {
        let point = || Point { time_ns, counters: counters.clone() };
        if counters.breakdown.is_some() {
            self.first_survey.get_or_insert_with(|| point().into());
        }
        if counters.census.is_some() {
            self.first_census.get_or_insert_with(|| point().into());
        }
        let Some(replaced) = self.latest.replace(point()) else { return };
        if self.points.last().is_none_or(|last| replaced.time_ns.saturating_sub(last.time_ns) >= self.spacing_ns) {
            self.points.push(replaced.clone());
        }
        self.previous = Some(replaced);
        if self.points.len() >= (POINTS_OF_ALL / processes).clamp(MIN_POINTS, MAX_POINTS) {
            self.points = self.points.iter().step_by(2).cloned().collect();
            self.spacing_ns = time_ns.saturating_sub(self.points[0].time_ns) / self.points.len() as u64;
        }
    }

    /// Oldest first.
    pub fn points(&self) -> impl DoubleEndedIterator<Item = &Point> {
        self.points.iter().chain(&self.latest)
    }

    /// The last point at or before a time.
    pub fn at(&self, time_ns: u64) -> Option<&Point> {
        let kept = || self.points[..self.points.partition_point(|point| point.time_ns <= time_ns)].last();
        self.latest.iter().chain(&self.previous).find(|point| point.time_ns <= time_ns).or_else(kept)
    }

    pub fn first_survey(&self) -> Option<&Point> {
        self.first_survey.as_deref()
    }

    pub fn first_census(&self) -> Option<&Point> {
        self.first_census.as_deref()
    }

    /// How fast a running total rose between the newest two points.
    pub fn per_second(&self, total: impl Fn(&ProcessCounters) -> Option<u64>) -> Option<f64> {
        let (before, after) = (self.previous.as_ref()?, self.latest.as_ref()?);
        let elapsed_ns = after.time_ns.checked_sub(before.time_ns).filter(|&ns| ns > 0)?;
        let rise = total(&after.counters)?.saturating_sub(total(&before.counters)?);
        Some(rise as f64 * 1e9 / elapsed_ns as f64)
    }
}
