//! The memory of a set of processes over time, and when it will meet a limit.

use std::ops::Range;
use std::time::Duration;

use super::columns::{Column, Level};
use super::growth;
use super::members::{self, Members};
use super::trend::Trend;
use crate::model::{Breakdown, Limit, LimitKind, Process, ProcessCounters, ProcessId, ProcessInfo, Snapshot, Targets};

/// Probes come in windows, so their cost is taken over several.
const COST_NS: u64 = 10_000_000_000;
/// The columns that a [`Total`] sums.
pub const LEVELS: [Column; 6] =
    [Column::Rss, Column::InUse, Column::Mapped, Column::HeapMoved, Column::Live, Column::Allocations];

/// The processes that ran at one moment, each as of its last reading and its last survey before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total {
    pub time_ns: u64,
    pub processes: usize,
    /// Those of `processes` that are in `breakdown`.
    pub surveyed: usize,
    /// The age of the oldest survey.
    pub age_ns: u64,
    /// Among several processes, the parts' `rss` counts shared pages more than once.
    pub breakdown: Option<Breakdown>,
    /// The surveys' PSS, changed since by as much as RSS.
    pub carried_pss: Option<u64>,
    /// Private anonymous memory of those that still run the program they were forked from.
    pub copied: Option<u64>,
    /// The limit with the least room, and the time of the survey that found it so.
    pub limit: Option<(Limit, u64)>,
    levels: [Option<Level>; LEVELS.len()],
    /// Of the surveyed. A PSS above it comes from a survey of something that has since been freed.
    surveyed_rss: u64,
}

impl Total {
    /// One process as of its last reading, whether or not it still runs.
    pub fn of(snapshot: &Snapshot, process: &Process) -> Self {
        Self::of_reading(snapshot, process, process.last_seen_ns(snapshot.time_ns), &process.counters)
    }

    fn of_reading(snapshot: &Snapshot, process: &Process, time_ns: u64, counters: &ProcessCounters) -> Self {
        let mut total = Self { time_ns, ..Self::default() };
        total.add(&Members::new(snapshot, [process]), process, Some(counters));
        total
    }

    fn add(&mut self, members: &Members, process: &Process, counters: Option<&ProcessCounters>) {
        self.processes += 1;
        for (sum, column) in self.levels.iter_mut().zip(LEVELS) {
            let part = counters.and_then(|counters| column.level(counters));
            *sum = if self.processes == 1 { part } else { Level::sum([*sum, part]) };
        }
        let Some(counters) = counters else { return };
        let size = members.size(process, counters, self.time_ns);
        self.carried_pss = self.carried_pss.into_iter().chain(size).reduce(u64::saturating_add);
        let Some(breakdown) = counters.breakdown else { return };
        let breakdown = members.share(process, breakdown, self.time_ns);
        let surveyed_ns = counters.surveyed_ns.unwrap_or(self.time_ns);
        self.surveyed += 1;
        self.surveyed_rss = self.surveyed_rss.saturating_add(counters.memory.rss.unwrap_or(u64::MAX));
        self.age_ns = self.age_ns.max(self.time_ns.saturating_sub(surveyed_ns));
        self.breakdown = Some(self.breakdown.map_or(breakdown, |sum| sum + breakdown));
        let parent = process.info.parent.map(|parent| &members.snapshot.processes[parent].info);
        if breakdown.anonymous_shared > 0 && parent.is_some_and(|parent| parent.command == process.info.command) {
            self.copied = Some(self.copied.unwrap_or(0).saturating_add(breakdown.anonymous_private));
        }
        // One container's limit says nothing about the growth of a whole machine.
        let applies =
            |limit: &Limit| members.snapshot.trace.targets != Targets::Everyone || limit.kind == LimitKind::Machine;
        let limit = counters.limit.filter(applies).map(|limit| (limit, surveyed_ns));
        self.limit = self.limit.into_iter().chain(limit).min_by_key(|(limit, _)| limit.room);
    }

    /// Of the surveyed processes only.
    pub fn pss(&self) -> Option<u64> {
        self.breakdown.map(|breakdown| breakdown.explained().pss)
    }

    /// `None` if it was not measured, or is none of [`LEVELS`].
    pub fn level(&self, column: Column) -> Option<Level> {
        self.levels[LEVELS.iter().position(|&summed| summed == column)?]
    }

    /// Until growth at this rate meets the limit, from the time of this total.
    pub fn time_left(&self, bytes_per_second: f64) -> Option<Duration> {
        let (limit, found_ns) = self.limit?;
        let lasting = Duration::try_from_secs_f64(limit.room as f64 / bytes_per_second).unwrap_or(Duration::MAX);
        Some(lasting.saturating_sub(Duration::from_nanos(self.time_ns.saturating_sub(found_ns))))
    }

    pub fn is_whole(&self) -> bool {
        self.surveyed == self.processes
    }

    /// Several processes are surveyed at different moments, so their sum is always an estimate.
    pub fn is_exact(&self) -> bool {
        self.processes == 1 && self.breakdown.is_some_and(|breakdown| !breakdown.pss_sampled)
    }
}

/// At each of some moments, given in order.
pub fn totals(members: &Members, moments: &[u64]) -> Vec<Total> {
    let mut totals: Vec<_> = moments.iter().map(|&time_ns| Total { time_ns, ..Total::default() }).collect();
    for process in members.processes() {
        for index in process.runs_during(moments) {
            totals[index].add(members, process, process.history.at(moments[index]).map(|point| &point.counters));
        }
    }
    totals
}

/// All processes from the start to the end, at the moments that an outlook is made from.
pub fn history(snapshot: &Snapshot) -> Vec<Total> {
    totals(&Members::all(snapshot), &members::moments(0, snapshot.time_ns))
}

/// One process at each of its readings.
pub fn readings<'a>(snapshot: &'a Snapshot, process: &'a Process) -> impl Iterator<Item = Total> + 'a {
    process.history.points().map(|point| Total::of_reading(snapshot, process, point.time_ns, &point.counters))
}

/// At most so many times at which any process was read, and last the end of the trace.
pub fn reading_times(snapshot: &Snapshot, most: u64) -> Vec<u64> {
    let points = snapshot.processes.rows().iter().flat_map(|process| process.history.points());
    let mut times: Vec<u64> = points.map(|point| point.time_ns).filter(|&time| time < snapshot.time_ns).collect();
    times.sort_unstable();
    let step_ns = snapshot.time_ns.div_ceil(most - 1).max(1);
    times.dedup_by_key(|time| *time / step_ns);
    times.push(snapshot.time_ns);
    times
}

/// The gravest is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Fork,
    Exit,
    OomKill,
}

/// A process's start and its end, if they were traced, each with its time.
pub fn events(info: &ProcessInfo) -> impl Iterator<Item = (u64, Event)> + use<> {
    let exit = info.exit.map(|exit| (exit.time_ns, if exit.oom_killed { Event::OomKill } else { Event::Exit }));
    (info.started_ns > 0).then_some((info.started_ns, Event::Fork)).into_iter().chain(exit)
}

/// Where some processes' memory stands, and where it is going.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    /// That of now or, once none of them runs, the largest that there was.
    pub total: Total,
    pub is_running: bool,
    /// The PSS to show. While the trace goes on it follows RSS, since a survey may be minutes old.
    pub size: Option<u64>,
    /// Up to the time of `total`.
    pub trend: Trend,
    pub time_left: Option<Duration>,
    /// Those that run share their limit. Otherwise one job's growth may be set against the room of another.
    pub has_one_limit: bool,
}

impl Outlook {
    pub fn of_tree(snapshot: &Snapshot) -> Self {
        Self::new(&Members::all(snapshot), 0..snapshot.time_ns)
    }

    fn new(members: &Members, Range { start, end }: Range<u64>) -> Self {
        let is_running = members.processes().iter().any(|process| process.is_running());
        let kills = members.processes().iter().filter_map(|it| it.info.exit).filter(|exit| exit.oom_killed);
        let before_kill = kills.map(|exit| exit.time_ns.saturating_sub(1)).max();
        let mut moments = if is_running { vec![end] } else { members::moments(start, end) };
        moments.extend(before_kill.filter(|_| !is_running));
        moments.sort_unstable();
        let largest = totals(members, &moments).into_iter().max_by_key(|it| it.pss().min(Some(it.surveyed_rss)));
        let total = largest.unwrap_or_default();
        let size = if is_running && members.snapshot.ending.is_none() { total.carried_pss } else { total.pss() };
        let running = members.processes().iter().filter(|process| process.is_running());
        let mut limits = running.filter_map(|process| process.counters.limit).map(|limit| (limit.kind, limit.bytes));
        let has_one_limit = limits.next().is_some_and(|first| limits.all(|limit| limit == first));
        let mut outlook = Self { total, is_running, size, has_one_limit, ..Self::default() };
        outlook.set_trend(growth::of(members, start..total.time_ns));
        outlook
    }

    pub fn set_trend(&mut self, trend: Trend) {
        self.trend = trend;
        self.time_left = self.present_rate().and_then(|rate| self.total.time_left(rate));
    }

    /// How far `size` has moved from the surveys behind `total`.
    pub fn since_survey(&self) -> i128 {
        let moved = self.size.zip(self.total.breakdown).filter(|_| self.size != self.total.pss());
        moved.map_or(0, |(size, all)| i128::from(size) - i128::from(all.explained().pss) - i128::from(all.unexplained))
    }

    pub fn bytes_per_second(&self) -> Option<f64> {
        self.trend.growth().map(|rise| rise.per_second)
    }

    /// The growth of processes that have exited is their climb to their largest, which is often only their start-up.
    pub fn present_rate(&self) -> Option<f64> {
        self.bytes_per_second().filter(|_| self.is_running)
    }
}

/// Some processes at evenly spaced moments.
#[derive(Default)]
pub struct Timeline {
    pub totals: Vec<Total>,
    /// For each of `totals`, the gravest since the one before.
    pub events: Vec<Option<Event>>,
    pub outlook: Outlook,
}

impl Timeline {
    /// More than the widest chart has columns.
    const POINTS: usize = 320;

    /// The outlook is that of `now`, which is `whole` or an earlier state of it. No `ids` means all processes.
    pub fn new(ids: Option<&[ProcessId]>, now: &Snapshot, whole: &Snapshot, from_ns: Option<u64>) -> Self {
        let [present, members] =
            [now, whole].map(|it| ids.map_or_else(|| Members::all(it), |ids| Members::with_ids(it, ids)));
        let all = || members.processes().iter();
        let born_ns = all().map(|process| process.info.started_ns).min().filter(|_| ids.is_some()).unwrap_or(0);
        let end_ns = all().map(|it| it.info.exit.map_or(whole.time_ns, |exit| exit.time_ns)).max().unwrap_or(0);
        let moments = members::evenly(born_ns.max(from_ns.unwrap_or(0)), end_ns, Self::POINTS);
        // A child's birth and death are events in its parent's life too.
        let is_concerned = |(id, process): &(ProcessId, &Process)| {
            process.info.parent.into_iter().chain([*id]).any(|id| members.get(id).is_some())
        };
        let mut gravest = vec![None; moments.len()];
        for (time_ns, event) in whole.processes.iter().filter(is_concerned).flat_map(|(_, it)| events(&it.info)) {
            let slot = gravest.get_mut(moments.partition_point(|&moment| moment < time_ns));
            slot.filter(|_| time_ns >= moments[0]).into_iter().for_each(|slot| *slot = Some(event).max(*slot));
        }
        let until_ns = if ids.is_some() { end_ns.min(now.time_ns) } else { now.time_ns };
        Self { totals: totals(&members, &moments), events: gravest, outlook: Outlook::new(&present, born_ns..until_ns) }
    }
}

/// The share of its recent time that tracing took from the running process that it cost most.
pub fn worst_cost(snapshot: &Snapshot) -> Option<f64> {
    let cost = |process: &Process| {
        let since = process.history.at(snapshot.time_ns.saturating_sub(COST_NS)).or(process.history.points().next())?;
        let elapsed_ns = snapshot.time_ns.checked_sub(since.time_ns).filter(|&ns| ns > 0)?;
        Some(process.counters.overhead_ns.saturating_sub(since.counters.overhead_ns) as f64 / elapsed_ns as f64)
    };
    snapshot.running().filter_map(cost).reduce(f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::script::{MIB, SECOND, Script};
    use crate::model::{Allocator, CallCounters, Category, CensusCounters, Exit, Memory, Part, ProcessId};

    /// `survey` is its second, and the RSS and PSS that it found. Sizes are MiB.
    fn counters(rss: u64, survey: Option<(u64, u64, u64)>) -> ProcessCounters {
        ProcessCounters {
            memory: Memory { rss: Some(rss * MIB), ..Memory::default() },
            surveyed_ns: survey.map(|(second, ..)| second * SECOND),
            limit: survey.map(|_| Limit { room: 1000 * MIB, ..Limit::default() }),
            breakdown: survey.map(|(_, rss, pss)| {
                Breakdown::of([(Category::OtherAnonymous, Part { rss: rss * MIB, pss: pss * MIB, uss: 0 })])
            }),
            ..ProcessCounters::default()
        }
    }

    /// Ten processes for some seconds; `of` is given a process's number and the second.
    fn tree(seconds: u64, of: impl Fn(u64, u64) -> ProcessCounters) -> Script {
        let mut script = Script::new();
        let ids: Vec<_> = (0..10).map(|pid| script.process(pid, None, "job")).collect();
        for second in 0..=seconds {
            ids.iter().for_each(|&id| script.counters(id, of(id.0.into(), second)));
            script.tick(second * SECOND);
        }
        script
    }

    fn rate(outlook: &Outlook) -> Option<f64> {
        outlook.bytes_per_second().map(|rate| (rate / MIB as f64).round())
    }

    #[test]
    fn surveys_that_come_in_one_by_one_are_a_partial_total_and_no_growth() {
        let script = tree(14, |n, second| counters(1000, (second >= 2 * n).then_some((2 * n, 1000, 100))));
        let Outlook { total, trend, .. } = Outlook::of_tree(&script.snapshot);
        assert_eq!((total.pss(), total.surveyed, total.is_whole()), (Some(800 * MIB), 8, false));
        assert_eq!((total.age_ns, trend.growth()), (14 * SECOND, None));
    }

    #[test]
    fn fresh_rss_gives_the_rate_and_the_time_left_before_a_second_survey() {
        let script = tree(14, |_, second| counters(1000 + second, Some((0, 1000, 100))));
        let outlook = Outlook::of_tree(&script.snapshot);
        assert_eq!(rate(&outlook), Some(10.0));
        assert_eq!(outlook.time_left, Some(Duration::from_secs(100 - 14)));
    }

    #[test]
    fn copying_on_write_is_growth_though_rss_stays() {
        let script = tree(70, |_, second| counters(1000, Some((second, 1000, 100 + 2 * second))));
        assert_eq!(rate(&Outlook::of_tree(&script.snapshot)), Some(20.0));
    }

    #[test]
    fn a_slight_rise_is_growth_only_once_it_has_lasted() {
        let memory = |second: u64| Memory { rss: Some(100_000 * MIB + second * 10_000), ..Memory::default() };
        let creep = |_, second| ProcessCounters { memory: memory(second), ..counters(0, Some((0, 1000, 1000))) };
        let grows = |seconds| Outlook::of_tree(&tree(seconds, creep).snapshot).bytes_per_second().map(f64::round);
        assert_eq!([40, 400].map(grows), [None, Some(100_000.0)]);
    }

    #[test]
    fn growth_that_begins_late_is_found() {
        let script = tree(400, |_, second| counters(1000 + second.saturating_sub(300), Some((0, 1000, 100))));
        let outlook = Outlook::of_tree(&script.snapshot);
        assert_eq!(rate(&outlook), Some(10.0));
        // The moments are 2.9 s apart, and each takes the reading before it.
        assert_eq!(outlook.trend.rise.during_ns, 302 * SECOND..400 * SECOND);
    }

    #[test]
    fn pages_that_a_fork_shares_count_once_before_the_parent_is_surveyed_again() {
        let (mut script, parent) = Script::with_process("job");
        script.counters(parent, counters(900, Some((0, 900, 900))));
        script.tick(SECOND);
        let children = [2, 3].map(|pid| script.process(pid, Some(parent), "job"));
        children.into_iter().for_each(|child| script.counters(child, counters(900, Some((2, 900, 300)))));
        script.tick(2 * SECOND);
        script.counters(parent, counters(900, Some((3, 900, 300))));
        let snapshot = script.tick(3 * SECOND);

        let moments = [1, 2, 3].map(|second| second * SECOND);
        let (all, forked) = (Members::all(snapshot), Members::with_ids(snapshot, &children));
        assert_eq!(totals(&all, &moments).iter().map(Total::pss).collect::<Vec<_>>(), [Some(900 * MIB); 3]);
        assert_eq!(all.sizes(&moments), [Some(900 * MIB); 3]);
        assert_eq!(forked.sizes(&moments), [None, Some(600 * MIB), Some(600 * MIB)]);
    }

    #[test]
    fn a_small_parent_does_not_hide_what_its_children_share_with_each_other() {
        let (mut script, shell) = Script::with_process("sh");
        script.counters(shell, counters(2, Some((0, 2, 2))));
        script.tick(SECOND);
        for pid in [2, 3] {
            let child = script.process(pid, Some(shell), "python");
            script.counters(child, counters(900, Some((2, 900, 450))));
        }
        let total = Outlook::of_tree(script.tick(2 * SECOND)).total.pss().unwrap();
        assert!((898 * MIB..=902 * MIB).contains(&total), "{total}");
    }

    #[test]
    fn a_tree_that_has_exited_is_shown_at_its_largest() {
        let mut script = tree(10, |_, second| counters(1000, Some((second, 1000, 100 - second.abs_diff(4)))));
        let exit = Exit { time_ns: 10 * SECOND, status: None, oom_killed: false };
        (0..10).for_each(|id| script.exit(ProcessId(id), exit));
        let outlook = Outlook::of_tree(script.tick(11 * SECOND));
        assert_eq!((outlook.total.pss(), outlook.time_left), (Some(1000 * MIB), None));
    }

    #[test]
    fn the_older_heap_and_the_cost_outlast_the_thinning_of_history() {
        let mut script = tree(3000, |n, second| ProcessCounters {
            census: (second >= 3).then_some(CensusCounters { in_use: 500 + second, free: 9, mmapped: 200 }),
            calls: Some(CallCounters { live_bytes: second, ..CallCounters::default() }),
            overhead_ns: n * second.saturating_sub(2000) * SECOND / 100,
            ..ProcessCounters::default()
        });
        assert_eq!(script.snapshot.processes[ProcessId(0)].older_heap(), Some(700));
        script.snapshot.processes[ProcessId(0)].info.allocators = vec![Allocator::Jemalloc, Allocator::Glibc];
        assert_eq!(script.snapshot.processes[ProcessId(0)].older_heap(), None);
        assert_eq!(worst_cost(&script.snapshot), Some(0.09));
    }
}
