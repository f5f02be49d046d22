//! Lines that stand out without being a problem: one that holds much, and one that makes most of the calls.

use super::growth::{self, Source};
use super::lines::{CALLS, Course, Line};
use super::subject::{Case, Sighting, Subject, Together};
use super::thresholds::*;
use super::words::{number, percent, size};
use super::{Cause, Finding, Severity, trend};
use crate::format::count;
use crate::model::{CallFigures, StackId};

struct Holding {
    line: Line,
    stack: StackId,
    /// Of its allocations, if they were seen, and how much of the memory is Python's small objects.
    blocks: Option<f64>,
    python: f64,
}

/// `explained` are lines that another finding is about.
pub fn retained(case: &Case, explained: &[Line]) -> Vec<Finding> {
    let mut sightings: Vec<_> = case.subjects.iter().flat_map(|subject| holders(case, subject)).collect();
    sightings.retain(|sighting| !explained.contains(&sighting.seen.line));
    Together::group(sightings, |seen| seen.line).iter().map(|group| describe_holding(case, group)).collect()
}

fn holders<'a>(case: &Case, subject: &'a Subject<'a>) -> Vec<Sighting<'a, Holding>> {
    let late_ns =
        subject.during_ns.start.midpoint(subject.during_ns.end).midpoint(subject.during_ns.end)..subject.during_ns.end;
    let kept = |course: &Course| {
        let series = trend::before_teardown(course.within(&late_ns), subject.teardown_ns);
        let least = series.iter().map(|point| point.1).reduce(f64::min).unwrap_or(0.0);
        // A line that has given much of it back before is filling and clearing, not keeping.
        let until_then = course.within(&(0..series.last().map_or(0, |point| point.0)));
        if trend::largest_fall(until_then) > least / 2.0 { 0.0 } else { least }
    };
    let [allocated, arenas, touched] = [Source::Allocations, Source::PythonArenas, Source::Faults].map(|source| {
        let mut courses = case.courses(subject, source.measure(subject));
        courses.retain(|course| course.line.known && !course.line.importing && kept(course) >= LEAST_NOTE_BYTES / 16.0);
        courses
    });
    let mut lines: Vec<_> = allocated.iter().chain(&arenas).chain(&touched).map(|course| course.line).collect();
    lines.sort_unstable();
    lines.dedup();
    // A queue that is older than the trace seems to fill while it replaces its blocks.
    let heap = subject.figures.census.zip(subject.process.older_heap()).zip(subject.figures.calls);
    let replaced =
        heap.map_or(0, |((now, older), calls)| calls.live_bytes.saturating_add(older).saturating_sub(now.held()));
    let sighting = |line: Line| {
        let [allocated, arenas, touched] =
            [&allocated, &arenas, &touched].map(|all| all.iter().find(|it| it.line == line));
        let [in_blocks, python, by_faults] = [allocated, arenas, touched].map(|course| course.map_or(0.0, kept));
        let in_blocks = (in_blocks - replaced as f64).max(0.0);
        // Whoever first touched the heap's pages may long have freed them, so faults only stand in for calls that
        // were not seen, or scale up those that were seen in windows.
        let is_heap_full = subject.figures.resident_free.unwrap_or(0) as f64 <= by_faults / 2.0;
        let is_over =
            touched.is_some_and(|course| course.at(late_ns.end) - course.at(late_ns.start) < by_faults / 20.0);
        let trusts_faults =
            is_heap_full && is_over && (subject.figures.calls.is_none() || subject.process.is_windowed());
        let bytes =
            if trusts_faults { by_faults.max(in_blocks + python) } else { in_blocks + python }.min(subject.size);
        let (course, source) = match (allocated, arenas) {
            (Some(course), _) if in_blocks >= python => (course, Source::Allocations),
            (_, Some(course)) => (course, Source::PythonArenas),
            _ => (touched?, Source::Faults),
        };
        let until_ns = 0..trend::before_teardown(course.within(&late_ns), subject.teardown_ns).last()?.0;
        let sites = course.gainers(case.snapshot, &until_ns, source.measure(subject));
        let blocks = (source == Source::Allocations)
            .then(|| growth::new_blocks(case, &sites, &until_ns) * (bytes - python) / kept(course).max(1.0));
        let seen =
            Holding { line, stack: case.stack(sites[0].0), blocks: blocks.filter(|blocks| *blocks >= 1.0), python };
        (bytes >= (subject.size * NOTE_SHARE).max(LEAST_NOTE_BYTES)).then_some(Sighting { subject, bytes, seen })
    };
    lines.into_iter().filter_map(sighting).collect()
}

fn describe_holding(case: &Case, group: &Together<Holding>) -> Finding {
    const SMALL_BLOCK: f64 = 4096.0;
    let Sighting { subject, bytes, seen } = group.first();
    let mut finding = group.finding(Cause::Retained, Severity::Note);
    finding.stack = Some(seen.stack);
    let each = seen.blocks.map(|blocks| (bytes - seen.python).max(0.0) / blocks);
    let blocks =
        seen.blocks.zip(each).map(|(blocks, each)| format!(", in ~{} of ~{}", number(blocks, "block"), size(each)));
    let (name, who) = (case.name(seen.stack), case.who(&finding.processes));
    finding.summary =
        format!("{name} took ~{} in {who} and keeps it{}.", size(group.bytes()), blocks.unwrap_or_default());
    finding.evidence.push(format!(
        "That is ~{} of pid {}, and it is not growing.",
        percent(*bytes, subject.size),
        case.pid(subject.id)
    ));
    if seen.python >= bytes / 10.0 {
        finding.evidence.push(format!("~{} of it is Python's small objects.", size(seen.python)));
    }
    finding.advice.push(
        match each.is_some_and(|each| each < SMALL_BLOCK) || seen.python > bytes / 2.0 {
            true => "Many small objects cost far more than their data. Keep the data in one array, and index that.",
            false => "If it need not all be in memory, stream it or map it from a file.",
        }
        .into(),
    );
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
    let sightings = case.subjects.iter().filter_map(|subject| churner(case, subject)).collect();
    Together::group(sightings, |seen| seen.line).iter().map(|group| describe_churn(case, group)).collect()
}

fn churner<'a>(case: &Case, subject: &'a Subject<'a>) -> Option<Sighting<'a, Churning>> {
    let courses = case.courses(subject, CALLS);
    let running = courses.iter().filter(|course| !course.line.importing);
    // What a program did as it started is no churn.
    let late_ns = subject.during_ns.start.midpoint(subject.during_ns.end)..subject.during_ns.end;
    let rated: Vec<_> =
        running.map(|course| (course.rate(&subject.during_ns).min(course.rate(&late_ns)), course)).collect();
    let &(per_second, course) = rated.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let (share, figures) =
        (per_second / rated.iter().map(|(rate, _)| rate).sum::<f64>(), course.figures(case.snapshot));
    // Windows can understate a tight loop many times over, but are needed only if it is fast.
    let is_fast = per_second >= LEAST_CHURN_PER_SECOND
        || (per_second >= LEAST_WINDOWED_CHURN_PER_SECOND && subject.coverage(&late_ns) < CHURN_COVERAGE);
    let is_short_lived = figures.live_blocks < figures.allocations / 2;
    (course.line.known && is_short_lived && share >= CHURN_SHARE && is_fast).then(|| {
        let stack = case.stack(course.gainers(case.snapshot, &subject.during_ns, CALLS)[0].0);
        let each = figures.allocated_bytes as f64 / figures.allocations as f64;
        let bounds = subject.figures.calls.map(CallFigures::allocation_bounds).filter(|bounds| !bounds.is_narrow());
        let at_least = bounds.map(|it| per_second * it.low as f64 / it.estimate.max(it.low).max(1) as f64 * SURE_SHARE);
        let seen = Churning { line: course.line, stack, per_second, at_least, share, each };
        Sighting { subject, bytes: 0.0, seen }
    })
}

fn describe_churn(case: &Case, group: &Together<Churning>) -> Finding {
    let Sighting { subject, seen, .. } = group.first();
    let mut finding = group.finding(Cause::Churn, Severity::Note);
    finding.stack = Some(seen.stack);
    let (name, who) = (case.name(seen.stack), case.who(&finding.processes));
    let rate = match group.0.iter().all(|it| it.seen.at_least.is_none()) {
        true => format!("~{}", count(group.sum(|seen| seen.per_second) as u64)),
        false => format!(
            "at least {}",
            count(group.sum(|seen| seen.at_least.unwrap_or(seen.per_second * SURE_SHARE)) as u64)
        ),
    };
    finding.summary = format!("{name} makes {rate} short-lived allocations a second in {who}.");
    let (share, pid) = (percent(seen.share, 1.0), case.pid(subject.id));
    finding.evidence.push(format!("That is ~{share} of the calls of pid {pid}, for ~{} on average.", size(seen.each)));
    finding.doubt = seen.at_least.map(|_| {
        "In a loop that does little else, the true rate may be many times higher. --mode exact counts every call."
            .into()
    });
    finding
        .advice
        .push("This costs time, not memory. If the line is slow, reuse a buffer or work on larger batches.".into());
    finding
}
