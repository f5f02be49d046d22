//! Free memory that small survivors keep in glibc's heap.

use super::finding::{Claim, Doubt, Evidence, Finding, Remedy, Role};
use super::free::{Free, free_memory};
use super::observations::{Cohort, Observation};
use super::retention;
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::{LineHistory, Measure, heap};
use crate::model::{Inspection, Pins, ProcessId, SiteKind, SiteRole, StackId};

/// glibc's own starting value of `M_MMAP_THRESHOLD`.
const MMAP_THRESHOLD: u64 = 128 << 10;
const MAX_TOLD: usize = 3;

struct Pinned<'a> {
    inspection: &'a Inspection,
    free: Free,
    /// Those that pin most first, each with the stack that pins most.
    lines: Vec<(StackId, Pins)>,
}

pub fn find(case: &Case, exempt: &[ProcessId]) -> Vec<Finding> {
    let subjects = case.subjects.iter().filter(|subject| !exempt.contains(&subject.id));
    let observations = subjects.filter_map(|subject| observe(case, subject)).collect();
    let groups = Cohort::group(observations, |seen| {
        (seen.free.severity, seen.lines.first().map(|(stack, _)| case.lines.of(*stack)))
    });
    groups.iter().map(|group| describe(case, group)).collect()
}

fn observe<'a>(case: &Case, subject: &'a Subject<'a>) -> Option<Observation<'a, Pinned<'a>>> {
    let inspection = subject.inspection()?;
    let pinned = heap::sum(inspection, |arena| arena.pinned) as f64;
    let free = free_memory(subject, pinned).filter(|free| !free.is_reused && retention::keeper(subject).is_none())?;
    let mut lines = heap::pins_by_line(inspection, |stack| Some(case.lines.of(stack)).filter(|line| line.known));
    // Blocks with stacks that pin very little cannot speak for the rest.
    lines.retain(|(_, pins)| pins.pinned as f64 >= pinned / 100.0);
    Some(Observation { subject, bytes: free.bytes, seen: Pinned { inspection, free, lines } })
}

fn describe(case: &Case, group: &Cohort<Pinned>) -> Finding {
    let Observation { subject, seen, bytes } = group.first();
    let (heap, time_ns) = (seen.inspection, seen.inspection.time_ns);
    let in_threads = heap::sum(heap, |arena| if arena.main { 0 } else { arena.pinned }) as f64 > bytes / 2.0;
    let block_bytes = heap.pins_by_size.first().map(|(class, _)| class.0);
    let mut finding = group.finding(Claim::Pinned { in_threads, block_bytes }, seen.free.severity);
    finding.bytes_per_second = seen.free.per_second.map(|_| group.sum(|seen| seen.free.per_second.unwrap_or(0.0)));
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
    let has_few_surveys = (seen.free.surveys < MIN_SURVEYS).then_some(Doubt::FewSurveys);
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
