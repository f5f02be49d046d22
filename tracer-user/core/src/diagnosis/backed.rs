//! Memory that is not the process's own: shared segments that pile up, and pages of files.

use super::finding::{Cause, Claim, Evidence, Finding, Remedy, Severity};
use super::growers;
use super::observations::{Cohort, Observation};
use super::sources::Source;
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::{Least, Rise, series, teardown};
use crate::model::{Mapped, StackId};

struct SegmentGrowth<'a> {
    rise: Rise,
    new_segments: f64,
    mapped: &'a Mapped,
    stack: Option<StackId>,
}

/// An anonymous segment is also a live mapping of its line's, which is no second leak.
pub fn apply(case: &Case, findings: &mut Vec<Finding>) {
    let (backed, line) = (find(case), |it: &Finding| it.stack.map(|stack| case.lines.of(stack)));
    findings.retain(|leak| {
        let is_same = |it: &Finding| {
            it.is_problem()
                && line(it).is_some_and(|own| Some(own) == line(leak))
                && leak.processes.iter().all(|id| it.processes.contains(id))
                && leak.bytes_per_second <= it.bytes_per_second.map(|rate| rate * AGREEMENT)
        };
        leak.cause() != Cause::Leak || !backed.iter().any(is_same)
    });
    findings.extend(backed);
}

fn find(case: &Case) -> Vec<Finding> {
    let piles = case.subjects.iter().filter_map(|subject| pile(case, subject)).collect();
    let piles = Cohort::group(piles, |pile| (pile.new_segments >= MIN_NEW_SEGMENTS, pile.mapped.name.clone()));
    let is_piling = |it: &Observation<&Mapped>| piles.iter().any(|pile| pile.first().seen.mapped.name == it.seen.name);
    let files = case.subjects.iter().filter_map(file).filter(|it| !is_piling(it));
    let files = Cohort::group(files.collect(), |mapped| mapped.name.clone());
    // Files that a process still maps are told as its segments.
    let is_untold = |subject: &&Subject| piles.iter().all(|pile| !pile.processes().contains(&subject.id));
    let abandoned = case.subjects.iter().filter(is_untold).filter_map(abandoned);
    piles.iter().map(describe_pile).chain(abandoned).chain(files.iter().map(describe_file)).collect()
}

fn abandoned(subject: &Subject) -> Option<Finding> {
    let left = subject.series(|counters| counters.abandoned_bytes);
    let rise = teardown::trend(&left, Least::Bytes(MIN_RISE_BYTES), subject.teardown_ns).rising()?;
    let files = subject.inspection()?.abandoned.clone()?;
    let mut finding = subject.finding(Claim::Abandoned(files.name.clone()), Severity::Problem);
    (finding.bytes, finding.bytes_per_second) = (left.last()?.1 as u64, Some(rise.per_second));
    (finding.during_ns, finding.remedies) = (rise.during_ns, vec![Remedy::UnlinkFiles]);
    finding.evidence.push(Evidence::LeftFiles(files));
    Some(finding)
}

/// The rise of its shared memory, and the number of new segments in it.
fn even_rise(subject: &Subject) -> Option<(Rise, f64)> {
    // What it touches shows at every update; what it only maps, at the surveys.
    let touched = subject.series(|counters| Some(counters.resident?.shared_memory));
    let mapped = subject.series(|counters| counters.shared_segment_bytes);
    let rising = |series| teardown::trend(series, subject.least(), subject.teardown_ns).rising();
    let rise = rising(&touched).or_else(|| rising(&mapped))?;
    let segments = subject.lasting_rate(&rise.during_ns, |counters| counters.shared_segments)?;
    let filled = subject.lasting_rate(&rise.during_ns, |counters| counters.shared_segment_bytes)?;
    let new_segments = segments * series::seconds(rise.length_ns());
    // A worker that reads its way through a shared dataset adds nothing to it.
    (filled >= rise.per_second / 2.0).then_some((rise, new_segments))
}

/// The same of segments that come in bursts or are surveyed seldom, if they are more at survey after survey.
fn uneven_rise(subject: &Subject) -> Option<(Rise, f64)> {
    let counts = subject.surveyed(|counters| counters.shared_segments);
    let counts = teardown::before(&counts, subject.teardown_ns);
    let counts = &counts[counts.iter().rposition(|point| point.1 == counts[0].1)?..];
    let (during_ns, rises) = (counts[0].0..counts.last()?.0, counts.windows(2).filter(|it| it[1].1 > it[0].1).count());
    let gain_since = |time_ns| subject.gain(&(time_ns..during_ns.end), |counters| counters.shared_segment_bytes);
    let (bytes, lately) = (gain_since(during_ns.start)?, gain_since(during_ns.start.midpoint(during_ns.end))?);
    let length_ns = during_ns.end - during_ns.start;
    let piles_up = rises >= LASTING_RISES
        && series::largest_fall(counts) == 0.0
        && length_ns >= MIN_RISE_NS.max(subject.during_ns.end.saturating_sub(during_ns.end))
        && lately >= (bytes / 4.0).max(MIN_NOTE_BYTES);
    let rise = Rise { during_ns, per_second: bytes / series::seconds(length_ns) };
    piles_up.then_some((rise, counts.last()?.1 - counts[0].1))
}

fn pile<'a>(case: &Case, subject: &'a Subject<'a>) -> Option<Observation<'a, SegmentGrowth<'a>>> {
    let (rise, new_segments) = even_rise(subject).or_else(|| uneven_rise(subject))?;
    let (before, now) = (subject.process.inspections.at(rise.during_ns.start), subject.inspection()?);
    let gain = |mapped: &&Mapped| {
        let then = before.and_then(|before| before.mapped.iter().find(|then| then.name == mapped.name));
        mapped.resident.saturating_sub(then.map_or(0, |then| then.resident))
    };
    let mapped = now.mapped.iter().filter(|mapped| mapped.shared_memory).max_by_key(gain)?;
    // By the time that the last survey is looked into, a process that is exiting has unmapped them.
    let midway = subject.process.inspections.at(rise.during_ns.start.midpoint(rise.during_ns.end));
    let earlier = midway.and_then(|midway| midway.mapped.iter().find(|then| then.name == mapped.name)?.stack);
    let stack = mapped.stack.or(earlier).or_else(|| growers::main_riser(case, subject, &rise, Source::Faults));
    let new_segments = new_segments.min(mapped.count as f64);
    Some(Observation { subject, bytes: rise.bytes(), seen: SegmentGrowth { rise, new_segments, mapped, stack } })
}

fn describe_pile(group: &Cohort<SegmentGrowth>) -> Finding {
    let Observation { bytes, seen: SegmentGrowth { rise, new_segments, mapped, .. }, .. } = group.first();
    let (piles_up, name) = (*new_segments >= MIN_NEW_SEGMENTS, mapped.name.clone());
    let (claim, severity, remedy) = match piles_up {
        _ if name == Mapped::PINNED => (Claim::PinnedMemory, Severity::Problem, Remedy::PinLess),
        _ if name == Mapped::DRIVER => (Claim::DriverMappings, Severity::Problem, Remedy::FewerContexts),
        true if name.contains("torch_") => (Claim::SegmentsPileUp(name), Severity::Problem, Remedy::CloneTensors),
        true => (Claim::SegmentsPileUp(name), Severity::Problem, Remedy::UnlinkSegments),
        false => (Claim::FillingSegment(name), Severity::Note, Remedy::ShrinkSegment),
    };
    let mut finding = group.finding(claim, severity);
    // Several processes may map the same segments, so their figures do not add up.
    (finding.bytes, finding.bytes_per_second) = (*bytes as u64, Some(rise.per_second));
    finding.during_ns = rise.during_ns.clone();
    finding.stack = group.0.iter().find_map(|it| it.seen.stack);
    finding.evidence.push(Evidence::Segments((*mapped).clone()));
    finding.evidence.extend(piles_up.then_some(Evidence::NewSegments(*new_segments)));
    finding.remedies.push(remedy);
    finding
}

fn file<'a>(subject: &'a Subject<'a>) -> Option<Observation<'a, &'a Mapped>> {
    let mapped = subject
        .inspection()?
        .mapped
        .iter()
        .find(|it| !it.shared_memory || [Mapped::PINNED, Mapped::DRIVER].contains(&&*it.name))?;
    let bytes = mapped.resident as f64;
    (bytes >= (subject.size * NOTE_SHARE).max(MIN_NOTE_BYTES)).then_some(Observation { subject, bytes, seen: mapped })
}

fn describe_file(group: &Cohort<&Mapped>) -> Finding {
    let Observation { subject, bytes, seen } = group.first();
    let (claim, remedy) = match &*seen.name {
        Mapped::PINNED => (Claim::PinnedMemory, Remedy::PinLess),
        Mapped::DRIVER => (Claim::DriverMappings, Remedy::FewerContexts),
        name => (Claim::FileCache(name.into()), Remedy::DropReadPages),
    };
    let mut finding = group.finding(claim, Severity::Note);
    (finding.bytes, finding.stack) = (*bytes as u64, group.0.iter().find_map(|it| it.seen.stack));
    let is_file = remedy == Remedy::DropReadPages;
    finding.evidence.extend(is_file.then_some(Evidence::MappedFile { bytes: seen.bytes, share: bytes / subject.size }));
    finding.remedies.push(remedy);
    finding
}
