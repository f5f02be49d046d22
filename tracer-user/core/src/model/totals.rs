//! The memory of a set of processes: their total by PSS, its course over time, and when it will meet a limit.

use std::ops::Range;
use std::time::Duration;

use super::growth::{Growth, growth};
use super::members::Members;
use super::survey::{Breakdown, Limit, LimitKind};
use super::{CensusFigures, Process, ProcessFigures, Reach, Snapshot};

const SECOND_NS: u64 = 1_000_000_000;
/// A course has at most this many steps, and none is shorter than the time between two updates.
const MOST_STEPS: u64 = 140;
const LEAST_STEP_NS: u64 = SECOND_NS / 2;
/// Over less time, any job that is starting seems to leak.
const LEAST_GROWTH_NS: u64 = 5 * SECOND_NS;
/// Growth that began late is looked for in the last quarter, if that is this long.
const LEAST_QUARTER_NS: u64 = 60 * SECOND_NS;
/// A healthy job creeps up while its caches fill, so a rise of less than this share counts only once it has lasted.
const SETTLING_SHARE: f64 = 0.01;
const SETTLING_NS: u64 = 300 * SECOND_NS;
/// Probes come in windows, so their cost is taken over several.
const COST_NS: u64 = 10 * SECOND_NS;

/// The processes that ran at one moment, each as of its last survey before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total {
    pub time_ns: u64,
    pub processes: usize,
    /// Those of `processes` that are in the sums.
    pub surveyed: usize,
    /// Their summed RSS at that moment. A PSS above it comes from a survey of something that has since been freed.
    pub rss: u64,
    /// The age of the oldest survey.
    pub age_ns: u64,
    /// Among several processes, the parts' `rss` counts shared pages more than once.
    pub breakdown: Option<Breakdown>,
    /// Private anonymous memory of those that still run the program they were forked from.
    pub copied: Option<u64>,
    /// The limit with the least room, and the time of the survey that found it so.
    pub limit: Option<(Limit, u64)>,
}

impl Total {
    pub fn at(snapshot: &Snapshot, members: &[&Process], time_ns: u64) -> Self {
        Members::new(snapshot, members.iter().copied()).totals(&[time_ns])[0]
    }

    /// One process as of its last survey, whether or not it still runs.
    pub fn of(snapshot: &Snapshot, process: &Process) -> Self {
        let mut total = Self { time_ns: process.last_seen_ns(snapshot), ..Self::default() };
        total.add(&Members::new(snapshot, [process]), process, Some(&process.figures));
        total
    }

    fn add(&mut self, members: &Members, process: &Process, figures: Option<&ProcessFigures>) {
        self.processes += 1;
        let Some((figures, breakdown)) = figures.and_then(|figures| Some((figures, figures.breakdown?))) else {
            return;
        };
        let breakdown = members.share(process, breakdown, self.time_ns);
        let surveyed_ns = figures.surveyed_ns.unwrap_or(self.time_ns);
        self.surveyed += 1;
        self.rss = self.rss.saturating_add(figures.memory.rss.unwrap_or(u64::MAX));
        self.age_ns = self.age_ns.max(self.time_ns.saturating_sub(surveyed_ns));
        self.breakdown = Some(self.breakdown.map_or(breakdown, |sum| sum + breakdown));
        let parent = process.info.parent.map(|parent| &members.snapshot.processes[parent].info);
        if breakdown.anonymous_shared > 0 && parent.is_some_and(|parent| parent.command == process.info.command) {
            self.copied = Some(self.copied.unwrap_or(0).saturating_add(breakdown.anonymous_private));
        }
        // One container's limit says nothing about the growth of a whole machine.
        let applies =
            |limit: &Limit| members.snapshot.trace.reach != Reach::Everyone || limit.kind == LimitKind::Machine;
        let limit = figures.limit.filter(applies).map(|limit| (limit, surveyed_ns));
        self.limit = self.limit.into_iter().chain(limit).min_by_key(|(limit, _)| limit.room);
    }

    /// Of the surveyed processes only.
    pub fn pss(&self) -> Option<u64> {
        self.breakdown.map(|breakdown| breakdown.explained().pss)
    }

    /// Until the limit is met, from the time of this total.
    pub fn time_left(&self, growth: Growth) -> Option<Duration> {
        let (limit, found_ns) = self.limit?;
        Some(growth.time_left(limit.room).saturating_sub(Duration::from_nanos(self.time_ns.saturating_sub(found_ns))))
    }

    pub fn is_whole(&self) -> bool {
        self.surveyed == self.processes
    }

    /// Several processes are surveyed at different moments, so their sum is always an estimate.
    pub fn is_exact(&self) -> bool {
        self.processes == 1 && self.breakdown.is_some_and(|breakdown| !breakdown.pss_sampled)
    }
}

/// Where some processes' memory stands, and where it is going.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    pub total: Total,
    /// Oldest first.
    pub course: Vec<Total>,
    /// Up to the time of `total`.
    pub growth: Option<Growth>,
    /// The stretch that `growth` is of. That of a finding is often another, and its rate then too.
    pub growth_during_ns: Range<u64>,
    /// Only for a tree that still runs, since a process shares its limit with the others.
    pub time_left: Option<Duration>,
}

impl Outlook {
    /// The total is that of now or, once every process has exited, the largest that there was.
    pub fn of_tree(snapshot: &Snapshot) -> Self {
        let members = Members::all(snapshot);
        let course = members.totals(&moments(0, snapshot.time_ns));
        let running = members.processes().iter().any(|process| process.info.exit.is_none());
        let total =
            if running { course.last() } else { course.iter().max_by_key(|total| total.pss().min(Some(total.rss))) };
        let total = total.copied().unwrap_or_default();
        let (growth, during_ns) = members.lasting_growth(0, total.time_ns).unzip();
        let time_left = growth.filter(|_| running).and_then(|growth| total.time_left(growth));
        Self { total, course, growth, growth_during_ns: during_ns.unwrap_or_default(), time_left }
    }

    pub fn of_process(snapshot: &Snapshot, process: &Process) -> Self {
        let members = Members::new(snapshot, [process]);
        let (start_ns, end_ns) = (process.info.started_ns, process.last_seen_ns(snapshot));
        let (growth, during_ns) = members.lasting_growth(start_ns, end_ns).unzip();
        let (total, course) = (Total::of(snapshot, process), members.totals(&moments(start_ns, end_ns)));
        Self { total, course, growth, growth_during_ns: during_ns.unwrap_or_default(), time_left: None }
    }
}

impl Members<'_> {
    /// At each of some moments, given in order.
    pub fn totals(&self, moments: &[u64]) -> Vec<Total> {
        let mut totals: Vec<_> = moments.iter().map(|&time_ns| Total { time_ns, ..Total::default() }).collect();
        for process in self.processes() {
            for index in process.runs_during(moments) {
                totals[index].add(self, process, process.history.at(moments[index]).map(|point| &point.figures));
            }
        }
        totals
    }

    /// Their steady growth between two times or at the end of that, and the stretch that it is of.
    pub fn lasting_growth(&self, start_ns: u64, end_ns: u64) -> Option<(Growth, Range<u64>)> {
        let length_ns = end_ns.checked_sub(start_ns).filter(|&length_ns| length_ns >= LEAST_GROWTH_NS)?;
        let over_last = |length_ns: u64| {
            let points = self.series(&moments(end_ns - length_ns, end_ns));
            let least_rise = if length_ns < SETTLING_NS { points.last()?.1 as f64 * SETTLING_SHARE } else { 0.0 };
            let growth = growth(&points).filter(|it| it.bytes_per_second * length_ns as f64 / 1e9 >= least_rise)?;
            Some((growth, end_ns - length_ns..end_ns))
        };
        over_last(length_ns).or_else(|| Some(length_ns / 4).filter(|&ns| ns >= LEAST_QUARTER_NS).and_then(over_last))
    }
}

/// Evenly spaced, and the last is `end_ns`.
fn moments(start_ns: u64, end_ns: u64) -> Vec<u64> {
    let length_ns = end_ns.saturating_sub(start_ns);
    let step_ns = length_ns.div_ceil(MOST_STEPS).max(LEAST_STEP_NS);
    (0..=length_ns / step_ns).rev().map(|back| end_ns - back * step_ns).collect()
}

/// The share of its recent time that tracing took from the running process that it cost most.
pub fn worst_cost(snapshot: &Snapshot) -> Option<f64> {
    let cost = |process: &Process| {
        let since = process.history.at(snapshot.time_ns.saturating_sub(COST_NS)).or(process.history.points().next())?;
        let elapsed_ns = snapshot.time_ns.checked_sub(since.time_ns).filter(|&ns| ns > 0)?;
        Some(process.figures.overhead_ns.saturating_sub(since.figures.overhead_ns) as f64 / elapsed_ns as f64)
    };
    snapshot.processes.rows().iter().filter(|process| process.info.exit.is_none()).filter_map(cost).reduce(f64::max)
}

impl CensusFigures {
    /// Bytes in use, directly mapped ones included.
    pub fn held(self) -> u64 {
        self.in_use.saturating_add(self.mmapped)
    }
}

impl Process {
    pub fn growth(&self, snapshot: &Snapshot) -> Option<Growth> {
        Some(Members::new(snapshot, [self]).lasting_growth(self.info.started_ns, self.last_seen_ns(snapshot))?.0)
    }

    /// What malloc held before tracing began: the first census, less what had been allocated by then and was live.
    /// The census knows nothing of a malloc that is not glibc's.
    pub fn older_heap(&self) -> Option<u64> {
        self.info.allocators.first().is_none_or(|allocator| allocator.has_census()).then_some(())?;
        let figures = &self.history.first_census().filter(|_| self.info.started_ns == 0)?.figures;
        Some(figures.census?.held().saturating_sub(figures.calls.map_or(0, |calls| calls.live_bytes)))
    }

    /// Its calls were probed for only a part of the time.
    pub fn is_windowed(&self) -> bool {
        self.figures.calls.is_some() && self.figures.coverage() < 1.0
    }

    pub fn last_seen_ns(&self, snapshot: &Snapshot) -> u64 {
        self.info.exit.map_or(snapshot.time_ns, |exit| exit.time_ns.saturating_sub(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::script::Script;
    use crate::model::survey::{Category, Part};
    use crate::model::{Allocator, CallFigures, Exit, Memory, ProcessId};

    const MIB: u64 = 1 << 20;

    /// `survey` is its second, and the RSS and PSS that it found. Sizes are MiB.
    fn figures(rss: u64, survey: Option<(u64, u64, u64)>) -> ProcessFigures {
        ProcessFigures {
            memory: Memory { rss: Some(rss * MIB), ..Memory::default() },
            surveyed_ns: survey.map(|(second, ..)| second * SECOND_NS),
            limit: survey.map(|_| Limit { room: 1000 * MIB, ..Limit::default() }),
            breakdown: survey.map(|(_, rss, pss)| {
                Breakdown::of([(Category::OtherAnonymous, Part { rss: rss * MIB, pss: pss * MIB, uss: 0 })])
            }),
            ..ProcessFigures::default()
        }
    }

    /// Ten processes for some seconds; `of` is given a process's number and the second.
    fn tree(seconds: u64, of: impl Fn(u64, u64) -> ProcessFigures) -> Script {
        let mut script = Script::new();
        let ids: Vec<_> = (0..10).map(|pid| script.process(pid, None, "job")).collect();
        for second in 0..=seconds {
            ids.iter().for_each(|&id| script.figures(id, of(id.0.into(), second)));
            script.tick(second * SECOND_NS);
        }
        script
    }

    fn rate(outlook: &Outlook) -> Option<f64> {
        outlook.growth.map(|growth| (growth.bytes_per_second / MIB as f64).round())
    }

    #[test]
    fn surveys_that_come_in_one_by_one_are_a_partial_total_and_no_growth() {
        let script = tree(14, |n, second| figures(1000, (second >= 2 * n).then_some((2 * n, 1000, 100))));
        let outlook = Outlook::of_tree(&script.snapshot);
        assert_eq!(
            (outlook.total.pss(), outlook.total.surveyed, outlook.total.is_whole()),
            (Some(800 * MIB), 8, false)
        );
        assert_eq!((outlook.total.age_ns, outlook.growth), (14 * SECOND_NS, None));
    }

    #[test]
    fn fresh_rss_gives_the_rate_and_the_time_left_before_a_second_survey() {
        let script = tree(14, |_, second| figures(1000 + second, Some((0, 1000, 100))));
        let outlook = Outlook::of_tree(&script.snapshot);
        assert_eq!(rate(&outlook), Some(10.0));
        assert_eq!(outlook.time_left, Some(Duration::from_secs(100 - 14)));
    }

    #[test]
    fn copying_on_write_is_growth_though_rss_stays() {
        let script = tree(70, |_, second| figures(1000, Some((second, 1000, 100 + 2 * second))));
        assert_eq!(rate(&Outlook::of_tree(&script.snapshot)), Some(20.0));
    }

    #[test]
    fn a_slight_rise_is_growth_only_once_it_has_lasted() {
        let creeping = |seconds| tree(seconds, |_, second| figures(100_000 + second, Some((0, 1000, 1000))));
        assert_eq!([40, 400].map(|seconds| rate(&Outlook::of_tree(&creeping(seconds).snapshot))), [None, Some(10.0)]);
    }

    #[test]
    fn growth_that_begins_late_is_found() {
        let script = tree(400, |_, second| figures(1000 + second.saturating_sub(300), Some((0, 1000, 100))));
        let outlook = Outlook::of_tree(&script.snapshot);
        assert_eq!((rate(&outlook), outlook.growth_during_ns), (Some(10.0), 300 * SECOND_NS..400 * SECOND_NS));
    }

    #[test]
    fn pages_that_a_fork_shares_count_once_before_the_parent_is_surveyed_again() {
        let mut script = Script::new();
        let parent = script.process(1, None, "job");
        script.figures(parent, figures(900, Some((0, 900, 900))));
        script.tick(SECOND_NS);
        let children = [2, 3].map(|pid| script.process(pid, Some(parent), "job"));
        children.into_iter().for_each(|child| script.figures(child, figures(900, Some((2, 900, 300)))));
        script.tick(2 * SECOND_NS);
        script.figures(parent, figures(900, Some((3, 900, 300))));
        let snapshot = script.tick(3 * SECOND_NS);

        let moments = [1, 2, 3].map(|second| second * SECOND_NS);
        let (all, forked) = (Members::all(snapshot), Members::with_ids(snapshot, &children));
        assert_eq!(all.totals(&moments).iter().map(Total::pss).collect::<Vec<_>>(), [Some(900 * MIB); 3]);
        assert_eq!(all.sizes(&moments), [Some(900 * MIB); 3]);
        assert_eq!(forked.sizes(&moments), [None, Some(600 * MIB), Some(600 * MIB)]);
    }

    #[test]
    fn a_small_parent_does_not_hide_what_its_children_share_with_each_other() {
        let mut script = Script::new();
        let shell = script.process(1, None, "sh");
        script.figures(shell, figures(2, Some((0, 2, 2))));
        script.tick(SECOND_NS);
        for pid in [2, 3] {
            let child = script.process(pid, Some(shell), "python");
            script.figures(child, figures(900, Some((2, 900, 450))));
        }
        let total = Outlook::of_tree(script.tick(2 * SECOND_NS)).total.pss().unwrap();
        assert!((898 * MIB..=902 * MIB).contains(&total), "{total}");
    }

    #[test]
    fn a_tree_that_has_exited_is_shown_at_its_largest() {
        let mut script = tree(10, |_, second| figures(1000, Some((second, 1000, 100 - second.abs_diff(4)))));
        (0..10).for_each(|id| {
            script.exit(ProcessId(id), Exit { time_ns: 10 * SECOND_NS, status: None, oom_killed: false })
        });
        let outlook = Outlook::of_tree(script.tick(11 * SECOND_NS));
        assert_eq!((outlook.total.pss(), outlook.time_left), (Some(1000 * MIB), None));
    }

    #[test]
    fn the_older_heap_and_the_cost_outlast_the_thinning_of_history() {
        let mut script = tree(3000, |n, second| ProcessFigures {
            census: (second >= 3).then_some(CensusFigures { in_use: 500 + second, free: 9, mmapped: 200 }),
            calls: Some(CallFigures { live_bytes: second, ..CallFigures::default() }),
            overhead_ns: n * second.saturating_sub(2000) * SECOND_NS / 100,
            ..ProcessFigures::default()
        });
        assert_eq!(script.snapshot.processes[ProcessId(0)].older_heap(), Some(700));
        script.snapshot.processes[ProcessId(0)].info.allocators = vec![Allocator::Jemalloc, Allocator::Glibc];
        assert_eq!(script.snapshot.processes[ProcessId(0)].older_heap(), None);
        assert_eq!(worst_cost(&script.snapshot), Some(0.09));
    }
}
