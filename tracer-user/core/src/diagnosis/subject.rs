//! What the rules are given: the trace, and each process as it was before it began to exit.

use std::ops::Range;

use super::finding::{Claim, Finding, Severity};
use super::sources::Source;
use super::thresholds::*;
use crate::analysis::lines::Changes;
use crate::analysis::{Growth, LineHistory, Lines, Measure, Members, Rise, Steps, Trend, growth, series, steps, trend};
use crate::model::{Id, Inspection, Point, Process, ProcessCounters, ProcessId, SiteId, Snapshot, StackId, Targets};

/// A process that lived less long has no history to judge.
const MIN_LIFE_NS: u64 = 1_000_000_000;

/// Reads one of a process's figures, if that was measured.
pub trait Figure: Fn(&ProcessCounters) -> Option<u64> + Copy {}

impl<F: Fn(&ProcessCounters) -> Option<u64> + Copy> Figure for F {}

pub struct Case<'a> {
    pub snapshot: &'a Snapshot,
    pub lines: Lines,
    pub subjects: Vec<Subject<'a>>,
    changes: Changes,
    /// When the last of the subjects was last seen before its exit.
    end_ns: u64,
}

pub struct Subject<'a> {
    pub id: ProcessId,
    pub process: &'a Process,
    pub during_ns: Range<u64>,
    /// At the end of `during_ns`.
    pub counters: &'a ProcessCounters,
    /// Its RSS and swap then.
    pub size: f64,
    /// Of its anonymous memory, since Python's last large import.
    pub trend: Trend,
    /// From when it may have been tidying up for its exit.
    pub teardown_ns: Option<u64>,
    pub sites: Vec<SiteId>,
}

impl<'a> Case<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut sites = vec![Vec::new(); snapshot.processes.len()];
        snapshot.sites.iter().for_each(|(id, (site, _))| sites[site.process.index()].push(id));
        let subjects = snapshot.processes.iter().zip(sites);
        let subjects: Vec<_> = subjects.filter_map(|((id, process), sites)| Subject::new(id, process, sites)).collect();
        let end_ns = subjects.iter().map(|subject| subject.during_ns.end).max().unwrap_or(snapshot.time_ns);
        let mut case =
            Self { snapshot, lines: Lines::new(&snapshot.stacks), subjects, changes: Changes::new(snapshot), end_ns };
        for index in 0..case.subjects.len() {
            case.subjects[index].trend = case.trend_after_imports(&case.subjects[index]);
        }
        case
    }

    fn trend_after_imports(&self, subject: &Subject) -> Trend {
        let anonymous = subject.series(anonymous);
        let since = |start_ns| {
            let series = series::within(&anonymous, &(start_ns..u64::MAX));
            growth::detect(series, subject.least_rise(), subject.teardown_ns)
        };
        let (Trend::Rising(rise) | Trend::Levelling(rise)) = since(0) else { return Trend::Flat };
        let mut touched = self.by_line(subject, Source::Faults.measure(subject.counters));
        touched.retain(|history| history.line.importing);
        let imported = |time_ns| touched.iter().map(|history| history.at(time_ns)).sum::<f64>();
        let nearly_all = imported(rise.during_ns.end) - rise.bytes() * IMPORTS_SHARE;
        let done_ns = self.changes.times.iter().copied().find(|&time_ns| imported(time_ns) >= nearly_all).unwrap_or(0);
        let importing_ns = done_ns.saturating_sub(rise.during_ns.start);
        since(if (1..LONGEST_IMPORT_NS).contains(&importing_ns) && nearly_all > 0.0 { done_ns } else { 0 })
    }

    /// Whether little more than a teardown came after a time.
    pub fn is_near_the_end(&self, time_ns: u64) -> bool {
        self.end_ns.saturating_sub(time_ns) as f64 <= self.end_ns as f64 * SHORT_TEARDOWN_SHARE
    }

    pub fn runs_to_the_end(&self, subject: &Subject) -> bool {
        subject.exit_ns().is_none_or(|exit_ns| self.is_near_the_end(exit_ns) || subject.process.was_oom_killed())
    }

    pub fn by_line(&self, subject: &Subject, measure: Measure) -> Vec<LineHistory> {
        self.changes.by_line(self.snapshot, &self.lines, &subject.sites, measure)
    }

    pub fn stack(&self, site: SiteId) -> StackId {
        self.snapshot.sites[site].0.stack
    }

    pub fn pid(&self, process: ProcessId) -> u32 {
        self.snapshot.processes[process].info.pid
    }

    /// The PSS of all that ran at a time, or for want of surveys their RSS. A whole machine is no one job, so there
    /// only the `concerned` processes and their parents count.
    pub fn tree_size(&self, concerned: &[ProcessId], time_ns: u64) -> f64 {
        let parents = concerned.iter().filter_map(|&id| self.snapshot.processes[id].info.parent);
        let family: foldhash::HashSet<_> = parents.chain(concerned.iter().copied()).collect();
        let is_in_job = |id| self.snapshot.trace.targets != Targets::Everyone || family.contains(&id);
        let running = || self.subjects.iter().filter(|subject| subject.lives_at(time_ns) && is_in_job(subject.id));
        let members = Members::new(self.snapshot, running().map(|subject| subject.process));
        let pss = |process: &Process| {
            let survey = process.history.at(time_ns)?.counters.breakdown?;
            Some(members.share(process, survey, time_ns).explained().pss as f64)
        };
        running().map(|subject| pss(subject.process).unwrap_or(subject.size)).sum()
    }
}

impl<'a> Subject<'a> {
    fn new(id: ProcessId, process: &'a Process, sites: Vec<SiteId>) -> Option<Self> {
        let exit_ns = process.info.exit.map(|exit| exit.time_ns);
        if exit_ns.is_some_and(|exit_ns| exit_ns.saturating_sub(process.info.started_ns) < MIN_LIFE_NS) {
            return None;
        }
        let mut anonymous = readings(process, anonymous);
        // The figures that come with an exit are those of the update before it.
        anonymous.retain(|point| exit_ns.is_none_or(|exit_ns| point.0 < exit_ns));
        let (teardown_ns, fall_ns) = (teardown_ns(process, 1), teardown_ns(process, FALL_OVER_TEARDOWN));
        // Freeing shows in the census, even where the heap keeps every page.
        let held = surveyed(process, |counters| Some(counters.census?.held()));
        let freeing_ns = held.get(trend::before_teardown(&held, teardown_ns).len()).map(|point| point.0);
        anonymous.retain(|point| freeing_ns.is_none_or(|freeing_ns| point.0 < freeing_ns));
        let anonymous = trend::before_teardown(&anonymous, fall_ns);
        let during_ns = anonymous.first()?.0..anonymous.last()?.0;
        let counters = &process.history.at(during_ns.end)?.counters;
        let size = counters.memory.rss? as f64 + counters.resident.map_or(0.0, |resident| resident.swapped as f64);
        Some(Self { id, process, during_ns, counters, size, trend: Trend::Flat, teardown_ns, sites })
    }

    /// A finding about it, with no evidence yet.
    pub fn finding(&self, claim: Claim, severity: Severity) -> Finding {
        let (processes, pid, during_ns) = (vec![self.id], self.process.info.pid, self.during_ns.clone());
        let (bytes, bytes_per_second, stack, evidence, related, remedies, doubts, focus) = Default::default();
        Finding {
            claim,
            severity,
            processes,
            pid,
            bytes,
            bytes_per_second,
            during_ns,
            stack,
            keeper: None,
            evidence,
            related,
            remedies,
            doubts,
            focus,
        }
    }

    pub fn growth(&self) -> Option<Growth> {
        Growth::new(&self.series(anonymous), self.trend.clone())
    }

    pub fn rise(&self) -> Option<Rise> {
        self.trend.clone().rising()
    }

    pub fn steps(&self) -> Option<Steps> {
        steps::steps(&self.series(anonymous), self.least_rise() * STEPS_OVER_MIN)
    }

    /// Whether it still runs, and a rise of the total is one or two steps of its own.
    pub fn has_only_stepped(&self, rise: &Rise) -> bool {
        self.exit_ns().is_none() && self.steps().is_some() && steps::are_too_few(&self.series(anonymous), rise.bytes())
    }

    pub fn least_rise(&self) -> f64 {
        growth::least_rise(self.size)
    }

    pub fn size_at(&self, time_ns: u64) -> f64 {
        let first_after = self.process.history.points().find(|point| point.time_ns >= time_ns);
        first_after.and_then(|point| point.counters.memory.rss).map_or(self.size, |rss| rss as f64)
    }

    pub fn exit_ns(&self) -> Option<u64> {
        self.process.info.exit.map(|exit| exit.time_ns)
    }

    pub fn lives_at(&self, time_ns: u64) -> bool {
        self.process.info.started_ns <= time_ns && self.exit_ns().is_none_or(|exit_ns| time_ns < exit_ns)
    }

    /// A figure at each update.
    pub fn series(&self, figure: impl Figure) -> Vec<(u64, f64)> {
        series::within(&readings(self.process, figure), &self.during_ns).to_vec()
    }

    /// A figure at each survey.
    pub fn surveyed(&self, figure: impl Figure) -> Vec<(u64, f64)> {
        let mut points = surveyed(self.process, figure);
        points.retain(|point| point.0 <= self.during_ns.end);
        points
    }

    /// How fast a surveyed figure rose; `None` with fewer than two surveys in that time.
    pub fn surveyed_rate(&self, during_ns: &Range<u64>, figure: impl Figure) -> Option<f64> {
        let surveyed = self.surveyed(figure);
        let inside = series::within(&surveyed, during_ns);
        // An earlier one serves as the start if the process has hardly changed in between.
        let [start, end] = [during_ns.start, during_ns.end].map(|time_ns| self.size_at(time_ns));
        let earlier = surveyed.iter().rfind(|point| point.0 < during_ns.start);
        let earlier = earlier.filter(|point| (start - self.size_at(point.0)).abs() <= (end - start) / 4.0);
        series::median_slope(inside).or_else(|| series::median_slope(&[(during_ns.start, earlier?.1), *inside.last()?]))
    }

    /// The same, but no more than in the later half, so that one early jump is no rate.
    pub fn lasting_rate(&self, during_ns: &Range<u64>, figure: impl Figure) -> Option<f64> {
        let surveyed = self.surveyed(figure);
        let inside = series::within(&surveyed, during_ns);
        let late = series::median_slope(&inside[inside.len().saturating_sub(1) / 2..]);
        self.surveyed_rate(during_ns, figure).map(|whole| late.map_or(whole, |late| late.min(whole)))
    }

    /// The rise of a running total.
    pub fn gain(&self, during_ns: &Range<u64>, total: impl Figure) -> Option<f64> {
        let at = |time_ns| total(&self.process.history.at(time_ns)?.counters);
        Some(at(during_ns.end)?.saturating_sub(at(during_ns.start).unwrap_or(0)) as f64)
    }

    /// The share of a time in which its allocator calls were seen.
    pub fn coverage(&self, during_ns: &Range<u64>) -> f64 {
        let probed_ns = self.gain(during_ns, |counters| counters.calls.map(|_| counters.probed_ns)).unwrap_or(0.0);
        probed_ns / self.gain(during_ns, |counters| Some(counters.traced_ns)).unwrap_or(0.0).max(1.0)
    }

    pub fn inspection(&self) -> Option<&'a Inspection> {
        self.process.inspections.at(self.exit_ns().map_or(u64::MAX, |_| self.during_ns.end))
    }
}

fn anonymous(counters: &ProcessCounters) -> Option<u64> {
    counters.resident.map(|resident| resident.anonymous.saturating_add(resident.swapped)).or(counters.memory.rss)
}

/// A process that was killed had no teardown.
fn teardown_ns(process: &Process, times: u64) -> Option<u64> {
    let exit = process.info.exit.filter(|exit| exit.status.is_none_or(|status| libc::WIFEXITED(status)))?;
    let life_ns = exit.time_ns.saturating_sub(process.info.started_ns);
    let usual_ns = TEARDOWN_NS.max((life_ns as f64 * TEARDOWN_SHARE) as u64);
    Some(exit.time_ns - usual_ns.saturating_mul(times).min(life_ns / 4))
}

fn surveyed(process: &Process, figure: impl Figure) -> Vec<(u64, f64)> {
    let point = |it: &Point| Some((it.counters.surveyed_ns?, it.time_ns, figure(&it.counters)? as f64));
    let mut points: Vec<_> = process.history.points().filter_map(point).collect();
    points.dedup_by_key(|point| point.0);
    // A survey may be a little later than the update that has it, as the last ones of a trace are.
    points.into_iter().map(|(surveyed_ns, time_ns, figure)| (surveyed_ns.min(time_ns), figure)).collect()
}

fn readings(process: &Process, figure: impl Figure) -> Vec<(u64, f64)> {
    process.history.points().filter_map(|point| Some((point.time_ns, figure(&point.counters)? as f64))).collect()
}
