//! Lines that stand out without being a problem: one that holds much, and one that makes most of the calls.

use itertools::{Itertools, chain};

use super::finding::{Blocks, Claim, Doubt, Evidence, Finding, Remedy, Severity};
use super::growers;
use super::observations::{Cohort, Observation};
use super::sources::Source;
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::lines::CALLS;
use crate::analysis::{Line, LineHistory, series, teardown};
use crate::model::{CallCounters, StackId};

struct Holding {
    line: Line,
    stack: StackId,
    /// Of its allocations, if they were seen, and how much of the memory is Python's small objects.
    blocks: Option<f64>,
    python: f64,
    /// Too few of its own blocks were seen to last, so it may only have been the first to need the pages.
    is_by_pages: bool,
}

/// `explained` are lines that another finding is about.
pub fn retained(case: &Case, explained: &[Line]) -> Vec<Finding> {
    let mut observations: Vec<_> = case.subjects.iter().flat_map(|subject| holders(case, subject)).collect();
    observations.retain(|observation| !explained.contains(&observation.seen.line));
    Cohort::group(observations, |seen| seen.line).iter().map(|group| describe_holding(case, group)).collect()
}

fn holders<'a>(case: &Case, subject: &'a Subject<'a>) -> Vec<Observation<'a, Holding>> {
    let late_ns =
        subject.during_ns.start.midpoint(subject.during_ns.end).midpoint(subject.during_ns.end)..subject.during_ns.end;
    let kept = |history: &LineHistory| {
        let series = teardown::before(history.within(&late_ns), subject.teardown_ns);
        let least = series.iter().map(|point| point.1).reduce(f64::min).unwrap_or(0.0);
        // A line that has given much of it back before is filling and clearing, not keeping.
        let until_then = history.within(&(0..series.last().map_or(0, |point| point.0)));
        if series::largest_fall(until_then) > least / 2.0 { 0.0 } else { least }
    };
    let [allocated, arenas, touched] = [Source::Allocations, Source::PythonArenas, Source::Faults].map(|source| {
        let mut histories = case.by_line(subject, source.measure(subject.counters));
        histories
            .retain(|history| history.line.known && !history.line.importing && kept(history) >= MIN_NOTE_BYTES / 16.0);
        histories
    });
    let lines = chain!(&allocated, &arenas, &touched).map(|history| history.line).sorted_unstable().dedup();
    // A queue that is older than the trace seems to fill while it replaces its blocks.
    let heap = subject.counters.census.zip(subject.process.older_heap()).zip(subject.counters.calls);
    let replaced =
        heap.map_or(0, |((now, older), calls)| calls.live_bytes.saturating_add(older).saturating_sub(now.held()));
    let observation = |line: Line| {
        let [allocated, arenas, touched] =
            [&allocated, &arenas, &touched].map(|all| all.iter().find(|it| it.line == line));
        let [in_blocks, python, by_faults] = [allocated, arenas, touched].map(|history| history.map_or(0.0, kept));
        let in_blocks = (in_blocks - replaced as f64).max(0.0);
        // Whoever first touched the heap's pages may long have freed them, so faults only stand in for calls that
        // were not seen, or scale up those that were seen in windows.
        let is_heap_full = subject.counters.resident_free.unwrap_or(0) as f64 <= by_faults / 2.0;
        let is_over =
            touched.is_some_and(|history| history.at(late_ns.end) - history.at(late_ns.start) < by_faults / 20.0);
        let trusts_faults =
            is_heap_full && is_over && (subject.counters.calls.is_none() || subject.process.is_windowed());
        let bytes =
            if trusts_faults { by_faults.max(in_blocks + python) } else { in_blocks + python }.min(subject.size);
        let (history, source) = match (allocated, arenas) {
            (Some(history), _) if in_blocks >= python => (history, Source::Allocations),
            (_, Some(history)) => (history, Source::PythonArenas),
            _ => (touched?, Source::Faults),
        };
        let until_ns = 0..teardown::before(history.within(&late_ns), subject.teardown_ns).last()?.0;
        let sites = history.gainers(case.snapshot, &until_ns, source.measure(subject.counters));
        let blocks = (source == Source::Allocations)
            .then(|| growers::new_blocks(case, &sites, &until_ns) * (bytes - python) / kept(history).max(1.0));
        let (stack, is_by_pages) = (case.stack(sites[0].0), in_blocks * MAX_UNDERESTIMATE < bytes);
        let seen = Holding { line, stack, blocks: blocks.filter(|blocks| *blocks >= 1.0), python, is_by_pages };
        (bytes >= (subject.size * NOTE_SHARE).max(MIN_NOTE_BYTES)).then_some(Observation { subject, bytes, seen })
    };
    lines.filter_map(observation).collect()
}

fn describe_holding(case: &Case, group: &Cohort<Holding>) -> Finding {
    const SMALL_BLOCK: f64 = 4096.0;
    let Observation { subject, bytes, seen } = group.first();
    let blocks = seen.blocks.map(|count| Blocks { count, bytes_each: (bytes - seen.python).max(0.0) / count });
    let mut finding = group.finding(Claim::Retained(blocks), Severity::Note);
    finding.stack = Some(seen.stack);
    finding.doubts.extend(seen.is_by_pages.then_some(Doubt::OnlyPages(case.snapshot.trace.mode)));
    finding.evidence.push(Evidence::NotGrowing { share: bytes / subject.size });
    finding.evidence.extend((seen.python >= bytes / 10.0).then_some(Evidence::InSmallObjects(seen.python)));
    let is_small = blocks.is_some_and(|blocks| blocks.bytes_each < SMALL_BLOCK) || seen.python > bytes / 2.0;
    finding.remedies.push(if is_small { Remedy::PackObjects } else { Remedy::Stream });
    finding
}

struct Churning {
    line: Line,
    stack: StackId,
    per_second: f64,
    /// If the windows give only a range.
    at_least: Option<f64>,
    share: f64,
    each: f64,
}

pub fn churn(case: &Case) -> Vec<Finding> {
    let observations = case.subjects.iter().filter_map(|subject| churner(case, subject)).collect();
    Cohort::group(observations, |seen| seen.line).iter().map(|group| describe_churn(group)).collect()
}

fn churner<'a>(case: &Case, subject: &'a Subject<'a>) -> Option<Observation<'a, Churning>> {
    let histories = case.by_line(subject, CALLS);
    let running = histories.iter().filter(|history| !history.line.importing);
    // What a program did as it started is no churn.
    let late_ns = subject.during_ns.start.midpoint(subject.during_ns.end)..subject.during_ns.end;
    // The calls of a pause are put down to the lines of the last window, so until the first after start-up to its lines.
    let started_ns = subject.process.info.started_ns;
    let is_seen = |&time_ns: &u64| subject.coverage(&(started_ns.saturating_add(START_UP_NS)..time_ns)) > 0.0;
    let seen_ns = if started_ns == 0 { 0 } else { case.times_within(&subject.during_ns).find(is_seen)? };
    let late_ns = late_ns.start.max(seen_ns)..late_ns.end;
    let rated: Vec<_> =
        running.map(|history| (history.rate(&subject.during_ns).min(history.rate(&late_ns)), history)).collect();
    let &(per_second, history) = rated.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let (share, counters) =
        (per_second / rated.iter().map(|(rate, _)| rate).sum::<f64>(), history.counters(case.snapshot));
    // Windows can understate a tight loop many times over, but are needed only if it is fast.
    let is_fast = per_second >= MIN_CHURN_PER_SECOND
        || (per_second >= MIN_WINDOWED_CHURN_PER_SECOND && subject.coverage(&late_ns) < CHURN_COVERAGE);
    // Only the calls that were seen tell how long its blocks live.
    let [seen, seen_freed] =
        [counters.sizes, counters.lifetimes].map(|tallies| tallies.iter().copied().fold(0, u64::saturating_add));
    let is_short_lived =
        counters.live_blocks.saturating_add(counters.unknown_blocks) < seen / 2 || seen_freed > seen / 2;
    (history.line.known && is_short_lived && share >= CHURN_SHARE && is_fast).then(|| {
        let stack = case.stack(history.gainers(case.snapshot, &subject.during_ns, CALLS)[0].0);
        let each = counters.allocated_bytes as f64 / counters.allocations as f64;
        let bounds = subject.counters.calls.map(CallCounters::allocation_bounds).filter(|bounds| !bounds.is_narrow());
        let at_least = bounds.map(|it| per_second * it.low as f64 / it.estimate.max(it.low).max(1) as f64 * SURE_SHARE);
        let seen = Churning { line: history.line, stack, per_second, at_least, share, each };
        Observation { subject, bytes: 0.0, seen }
    })
}

fn describe_churn(group: &Cohort<Churning>) -> Finding {
    let (seen, is_lower_bound) = (&group.first().seen, group.0.iter().any(|it| it.seen.at_least.is_some()));
    let sure = if is_lower_bound { SURE_SHARE } else { 1.0 };
    let calls_per_second = group.sum(|seen| seen.at_least.unwrap_or(seen.per_second * sure));
    let mut finding = group.finding(Claim::Churn { calls_per_second, is_lower_bound }, Severity::Note);
    finding.stack = Some(seen.stack);
    finding.evidence.push(Evidence::ShareOfCalls { share: seen.share, bytes_each: seen.each });
    finding.doubts.extend(seen.at_least.map(|_| Doubt::RateMayBeHigher));
    finding.remedies.push(Remedy::ReuseBuffer);
    finding
}
