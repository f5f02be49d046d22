//! What the rules are given: the trace, and each process as it was before it began to exit.

use std::iter::once;
use std::ops::Range;

use foldhash::HashSet;

use super::finding::{Claim, Finding, Severity};
use super::sources::Source;
use super::thresholds::*;
use crate::analysis::lines::Changes;
use crate::analysis::series::{Figure, anonymous};
use crate::analysis::{Least, LineHistory, Lines, Measure, Members, Rise, Trend, growth, series, teardown};
use crate::model::{Id, Inspection, Process, ProcessCounters, ProcessId, SiteId, Snapshot, StackId, Targets};

/// A process that lived less long has no history to judge.
const MIN_LIFE_NS: u64 = 1_000_000_000;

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
    /// It is one of the workers that its parent makes anew, and its memory goes with it.
    pub is_passing: bool,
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
        // Of those that have gone, it is only known to be their way if others have taken their places.
        let passing = growth::passing(&Members::all(snapshot), end_ns);
        let replaced: HashSet<_> = passing.iter().filter(|it| it.is_running()).map(|it| it.info.parent).collect();
        let passing: HashSet<_> =
            passing.into_iter().filter(|it| replaced.contains(&it.info.parent)).map(std::ptr::from_ref).collect();
        for index in 0..case.subjects.len() {
            case.subjects[index].is_passing = passing.contains(&std::ptr::from_ref(case.subjects[index].process));
            case.subjects[index].trend = case.trend_after_imports(&case.subjects[index]);
        }
        case
    }

    fn trend_after_imports(&self, subject: &Subject) -> Trend {
        let anonymous = subject.series(anonymous);
        let since = |start_ns| {
            let series = series::within(&anonymous, &(start_ns..u64::MAX));
            teardown::trend(series, subject.least(), subject.teardown_ns)
        };
        let whole = since(0);
        let Some(rise) = whole.growth() else { return whole };
        let mut touched = self.by_line(subject, Source::Faults.measure(subject.counters));
        touched.retain(|history| history.line.importing);
        let imported = |time_ns| touched.iter().map(|history| history.at(time_ns)).sum::<f64>();
        let nearly_all = imported(rise.during_ns.end) - rise.bytes() * IMPORTS_SHARE;
        let done_ns = self.changes.times.iter().copied().find(|&time_ns| imported(time_ns) >= nearly_all).unwrap_or(0);
        let importing_ns = done_ns.saturating_sub(rise.during_ns.start);
        if (1..LONGEST_IMPORT_NS).contains(&importing_ns) && nearly_all > 0.0 { since(done_ns) } else { whole }
    }

    /// Whether little more than a teardown came after a time.
    pub fn is_near_the_end(&self, time_ns: u64) -> bool {
        self.end_ns.saturating_sub(time_ns) as f64 <= self.end_ns as f64 * NEAR_THE_END_SHARE
    }

    pub fn runs_to_the_end(&self, subject: &Subject) -> bool {
        let is_late = |exit_ns| self.is_near_the_end(exit_ns) || subject.process.was_oom_killed();
        !subject.is_passing && subject.exit_ns().is_none_or(is_late)
    }

    pub fn by_line(&self, subject: &Subject, measure: Measure) -> Vec<LineHistory> {
        self.sites_by_line(&subject.sites, measure)
    }

    pub fn sites_by_line(&self, sites: &[SiteId], measure: Measure) -> Vec<LineHistory> {
        self.changes.by_line(self.snapshot, &self.lines, sites, measure)
    }

    /// The times at which the lines' figures are known.
    pub fn times_within(&self, during_ns: &Range<u64>) -> impl Iterator<Item = u64> {
        self.changes.times.iter().copied().filter(|time_ns| during_ns.contains(time_ns))
    }

    /// The last of them at or before a time.
    pub fn time_before(&self, time_ns: u64) -> Option<u64> {
        self.changes.times.iter().copied().rfind(|&it| it <= time_ns)
    }

    /// The longest end of a time in which all of a process's allocator calls were seen.
    pub fn all_seen_ns(&self, subject: &Subject, during_ns: &Range<u64>) -> Option<Range<u64>> {
        let starts = once(during_ns.start).chain(self.times_within(during_ns));
        starts.map(|start_ns| start_ns..during_ns.end).find(|end| subject.is_all_seen(end))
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
        let family: HashSet<_> = parents.chain(concerned.iter().copied()).collect();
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
        let (during_ns, teardown_ns) = (teardown::life_before(process)?, teardown::earliest_ns(process, 1));
        let counters = &process.history.at(during_ns.end)?.counters;
        let size = counters.memory.rss? as f64 + counters.resident.map_or(0.0, |resident| resident.swapped as f64);
        Some(Self {
            id,
            process,
            during_ns,
            counters,
            size,
            trend: Trend::default(),
            teardown_ns,
            sites,
            is_passing: false,
        })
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

    pub fn rise(&self) -> Option<Rise> {
        self.trend.rising()
    }

    pub fn is_in_steps(&self, rise: &Rise) -> bool {
        crate::analysis::trend::is_in_steps(&self.series(anonymous), rise)
    }

    pub fn least(&self) -> Least {
        Least::OfSize(self.size)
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
        series::within(&series::readings(self.process, figure), &self.during_ns).to_vec()
    }

    /// A figure at each survey.
    pub fn surveyed(&self, figure: impl Figure) -> Vec<(u64, f64)> {
        let mut points = series::surveyed(self.process, figure);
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

    pub fn is_all_seen(&self, during_ns: &Range<u64>) -> bool {
        self.coverage(during_ns) >= ALL_SEEN_SHARE
    }

    pub fn inspection(&self) -> Option<&'a Inspection> {
        self.process.inspections.at(self.exit_ns().map_or(u64::MAX, |_| self.during_ns.end))
    }
}
