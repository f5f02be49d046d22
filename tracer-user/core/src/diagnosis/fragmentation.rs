//! Free memory that small survivors keep in glibc's heap.

use super::finding::{Claim, Doubt, Evidence, Finding, Remedy, Role, Severity};
use super::growers::Parts;
use super::observations::{Cohort, Observation};
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::{LineHistory, Measure, Series, heap, series};
use crate::model::{Category, Inspection, Pins, ProcessId, SiteKind, SiteRole, StackId};

/// glibc's own starting value of `M_MMAP_THRESHOLD`.
const MMAP_THRESHOLD: u64 = 128 << 10;
const MAX_TOLD: usize = 3;

struct Pinned<'a> {
    inspection: &'a Inspection,
    per_second: Option<f64>,
    severity: Severity,
    surveys: usize,
    /// Those that pin most first, each with the stack that pins most.
    lines: Vec<(StackId, Pins)>,
}

pub fn find(case: &Case, exempt: &[ProcessId]) -> Vec<Finding> {
    let subjects = case.subjects.iter().filter(|subject| !exempt.contains(&subject.id));
    let observations = subjects.filter_map(|subject| observe(case, subject)).collect();
    let groups =
        Cohort::group(observations, |seen| (seen.severity, seen.lines.first().map(|(stack, _)| case.lines.of(*stack))));
    groups.iter().map(|group| describe(case, group)).collect()
}

fn observe<'a>(case: &Case, subject: &'a Subject<'a>) -> Option<Observation<'a, Pinned<'a>>> {
    let inspection = subject.inspection()?;
    let pinned = heap::sum(inspection, |arena| arena.pinned) as f64;
    // What a fork left shared is the parent's to answer for.
    let has_parent = subject.process.info.parent.is_some();
    let free = subject.surveyed(|counters| {
        counters.breakdown?[Category::MallocFree].map(|it| if has_parent { it.uss } else { it.rss })
    });
    let halfway = free.partition_point(|point| point.0 < subject.during_ns.start.midpoint(subject.during_ns.end));
    let recent = &free[halfway.min(free.len().saturating_sub(MIN_SURVEYS))..];
    let bytes = pinned.min(recent.last()?.1);
    if series::largest_fall(recent) > bytes * REUSE_SHARE {
        return None;
    }
    let least_growing = (subject.size * GROWING_PINNED_SHARE).max(MIN_PINNED_BYTES);
    let per_second = subject.rise().and_then(|rise| {
        let free = Parts::of(subject, &rise.during_ns)?.free;
        let matters = free * series::seconds(rise.length_ns()) >= least_growing / 2.0;
        (matters && free >= rise.per_second * FREE_GROWTH_SHARE).then_some(free)
    });
    let lasting = since_start_up(subject, recent, bytes).iter().map(|point| point.1).fold(bytes, f64::min);
    let steady = lasting / (subject.size * STEADY_PINNED_SHARE).max(MIN_STEADY_PINNED_BYTES);
    let severity = match per_second {
        Some(_) if bytes >= least_growing => Severity::Problem,
        _ if steady >= 1.0 && (recent.len() > 1 || subject.exit_ns().is_none()) => Severity::Problem,
        _ if steady >= 0.5 => Severity::Note,
        _ => return None,
    };
    let mut lines = heap::pins_by_line(inspection, |stack| Some(case.lines.of(stack)).filter(|line| line.known));
    // Blocks with stacks that pin very little cannot speak for the rest.
    lines.retain(|(_, pins)| pins.pinned as f64 >= pinned / 100.0);
    let seen = Pinned { inspection, per_second, severity, surveys: free.len(), lines };
    Some(Observation { subject, bytes, seen })
}

/// Leaves out surveys from before the heap could hold `bytes`, if the rest still span a while. A process that does not
/// change is surveyed so rarely that one of its first moments would long outweigh them.
fn since_start_up<'a>(subject: &Subject, surveys: &'a Series, bytes: f64) -> &'a Series {
    let heap = subject.surveyed(|counters| {
        let breakdown = counters.breakdown?;
        Some(breakdown[Category::MallocLive]?.rss.saturating_add(breakdown[Category::MallocFree]?.rss))
    });
    let grown_ns = heap.iter().find(|point| point.1 >= bytes).map_or(0, |point| point.0);
    let since = series::within(surveys, &(grown_ns..u64::MAX));
    let span_ns = since.first().zip(since.last()).map_or(0, |(first, last)| last.0.saturating_sub(first.0));
    if span_ns >= MIN_RISE_NS { since } else { surveys }
}

fn describe(case: &Case, group: &Cohort<Pinned>) -> Finding {
    let Observation { subject, seen, bytes } = group.first();
    let (heap, time_ns) = (seen.inspection, seen.inspection.time_ns);
    let in_threads = heap::sum(heap, |arena| if arena.main { 0 } else { arena.pinned }) as f64 > bytes / 2.0;
    let block_bytes = heap.pins_by_size.first().map(|(class, _)| class.0);
    let mut finding = group.finding(Claim::Pinned { in_threads, block_bytes }, seen.severity);
    finding.bytes_per_second = seen.per_second.map(|_| group.sum(|seen| seen.per_second.unwrap_or(0.0)));
    finding.stack = seen.lines.first().map(|(stack, _)| *stack);

    let (in_use, resident_free) = (heap::sum(heap, |arena| arena.in_use), heap::sum(heap, |arena| arena.resident_free));
    let (arenas, pinned_share) = (heap.arenas.len(), bytes / subject.size_at(time_ns));
    finding.evidence.push(Evidence::Heap { time_ns, in_use, resident_free, arenas, pinned_share });
    finding.evidence.extend(seen.lines.first().map(|(_, pins)| Evidence::LinePins(*pins)));
    let by_size = heap.pins_by_size.iter().take(MAX_TOLD).copied().collect();
    finding.evidence.extend(block_bytes.map(|_| Evidence::PinsBySize(by_size)));
    let pinners = seen.lines.iter().take(MAX_TOLD).skip(1).map(|&(stack, pins)| (stack, Role::Pins(pins)));
    finding.related = pinners.chain(pushers(case, subject, time_ns, *bytes)).collect();

    let hole_bytes = heap.arenas.iter().max_by_key(|arena| arena.pinned).map_or(0, |arena| arena.hole_bytes);
    let remedies = [
        Some(Remedy::PreallocateSurvivors),
        (hole_bytes >= MMAP_THRESHOLD).then_some(Remedy::LowerMmapThreshold { hole_bytes, to_bytes: MMAP_THRESHOLD }),
        subject.counters.trimmable.filter(|&it| it as f64 >= MIN_PINNED_BYTES).map(|bytes| Remedy::Trim { bytes }),
        in_threads.then_some(Remedy::OneArena),
    ];
    finding.remedies = remedies.into_iter().flatten().collect();
    let has_few_surveys = (seen.surveys < MIN_SURVEYS).then_some(Doubt::FewSurveys);
    finding.doubts.extend(if finding.stack.is_none() { Some(Doubt::PinsUnseen) } else { has_few_surveys });
    finding
}

fn pushers(case: &Case, subject: &Subject, end_ns: u64, pinned: f64) -> Vec<(StackId, Role)> {
    let pushed: Measure =
        |site, levels| (site.kind == SiteKind::Brk || site.role == SiteRole::ThreadArena).then_some(levels.live_bytes);
    let mut histories = case.by_line(subject, pushed);
    histories.retain(|history| history.line.known && !history.line.importing && history.at(end_ns) >= pinned / 10.0);
    histories.sort_by(|a, b| b.at(end_ns).total_cmp(&a.at(end_ns)));
    let pusher = |history: &LineHistory| {
        let stack = case.stack(history.gainers(case.snapshot, &(0..end_ns), pushed)[0].0);
        (stack, Role::RaisedHeapTop(history.at(end_ns)))
    };
    histories.iter().take(MAX_TOLD).map(pusher).collect()
}
