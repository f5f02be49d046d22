//! Memory that is not the process's own: shared segments that pile up, and pages of files.

use super::growth::{self, Source};
use super::subject::{Case, Sighting, Subject, Together};
use super::thresholds::*;
use super::trend::{self, Rise};
use super::words::{foreign, number, percent, rate, size, stretch};
use super::{Cause, Finding, Severity};
use crate::model::StackId;
use crate::model::inspection::Mapped;

struct Pile<'a> {
    rise: Rise,
    new_segments: f64,
    mapped: &'a Mapped,
    stack: Option<StackId>,
}

pub fn find(case: &Case) -> Vec<Finding> {
    let piles = case.subjects.iter().filter_map(|subject| pile(case, subject)).collect();
    let piles = Together::group(piles, |pile| (pile.new_segments >= LEAST_NEW_SEGMENTS, pile.mapped.name.clone()));
    let files = Together::group(case.subjects.iter().filter_map(file).collect(), |mapped| mapped.name.clone());
    piles
        .iter()
        .map(|group| describe_pile(case, group))
        .chain(files.iter().map(|group| describe_file(case, group)))
        .collect()
}

fn pile<'a>(case: &Case, subject: &'a Subject<'a>) -> Option<Sighting<'a, Pile<'a>>> {
    // What it touches shows at every update; what it only maps, at the surveys.
    let touched = subject.series(|figures| Some(figures.resident?.shared_memory));
    let mapped = subject.series(|figures| figures.shared_segment_bytes);
    let rising = |series| trend::trend_until(series, subject.least_rise(), subject.teardown_ns).rising();
    let rise = rising(&touched).or_else(|| rising(&mapped))?;
    let segments = subject.lasting_rate(&rise.during_ns, |figures| figures.shared_segments)?;
    let filled = subject.lasting_rate(&rise.during_ns, |figures| figures.shared_segment_bytes)?;
    // A worker that reads its way through a shared dataset adds nothing to it.
    if filled < rise.per_second / 2.0 {
        return None;
    }
    let (before, now) = (subject.process.inspections.at(rise.during_ns.start), subject.inspection()?);
    let gain = |mapped: &&Mapped| {
        let then = before.and_then(|before| before.mapped.iter().find(|then| then.name == mapped.name));
        mapped.resident.saturating_sub(then.map_or(0, |then| then.resident))
    };
    let mapped = now.mapped.iter().filter(|mapped| mapped.shared_memory).max_by_key(gain)?;
    // By the time that the last survey is looked into, a process that is exiting has unmapped them.
    let midway = subject.process.inspections.at(rise.during_ns.start.midpoint(rise.during_ns.end));
    let earlier = midway.and_then(|midway| midway.mapped.iter().find(|then| then.name == mapped.name)?.stack);
    let stack = mapped.stack.or(earlier).or_else(|| growth::main_riser(case, subject, &rise, Source::Faults));
    let new_segments = (segments * trend::seconds(rise.length_ns())).min(mapped.count as f64);
    Some(Sighting { subject, bytes: rise.bytes(), seen: Pile { rise, new_segments, mapped, stack } })
}

fn describe_pile(case: &Case, group: &Together<Pile>) -> Finding {
    let Sighting { subject, bytes, seen: Pile { rise, new_segments, mapped, .. } } = group.first();
    let piles_up = *new_segments >= LEAST_NEW_SEGMENTS;
    let mut finding = match piles_up {
        true => group.finding(Cause::SharedMemory, Severity::Problem),
        false => group.finding(Cause::FirstTouch, Severity::Note),
    };
    // Several processes may map the same segments, so their figures do not add up.
    (finding.bytes, finding.bytes_per_second) = (*bytes as u64, Some(rise.per_second));
    finding.during_ns = rise.during_ns.clone();
    finding.stack = group.0.iter().find_map(|it| it.seen.stack);
    let (name, who, at) = (foreign(&mapped.name), case.who(&finding.processes), case.at(finding.stack));
    let (speed, pid) = (rate(rise.per_second), case.pid(subject.id));
    let (count, resident) = (number(mapped.count as f64, "segment"), size(mapped.resident as f64));
    finding.evidence.push(format!(
        "Pid {pid} maps {count} named {name}, with ~{resident} of {} in memory.",
        size(mapped.bytes as f64)
    ));
    if !piles_up {
        finding.summary = format!("Shared memory ({name}) is being filled by ~{speed}; {who} mapped it{at}.");
        finding.advice.push("This ends once it is full. Make it smaller if all of it would not fit in memory.".into());
        return finding;
    }
    finding.summary =
        format!("Shared memory segments ({name}) pile up by ~{speed}; {who} maps them{at} and keeps them.");
    finding.evidence.push(format!(
        "It mapped ~{} more {}.",
        number(*new_segments, "segment"),
        stretch(&rise.during_ns)
    ));
    finding.advice.push(
        match mapped.name.contains("torch_") {
            true => {
                "A tensor that comes from a worker is a shared segment for as long as it is kept. Keep its `.clone()`."
            }
            false => "Unmap and unlink each segment once it is used (`close()` and `unlink()`), or reuse a fixed set.",
        }
        .into(),
    );
    finding
}

fn file<'a>(subject: &'a Subject<'a>) -> Option<Sighting<'a, &'a Mapped>> {
    let mapped = subject.inspection()?.mapped.iter().find(|mapped| !mapped.shared_memory)?;
    let bytes = mapped.resident as f64;
    (bytes >= (subject.size * NOTE_SHARE).max(LEAST_NOTE_BYTES)).then_some(Sighting { subject, bytes, seen: mapped })
}

fn describe_file(case: &Case, group: &Together<&Mapped>) -> Finding {
    let Sighting { subject, bytes, seen } = group.first();
    let mut finding = group.finding(Cause::FileCache, Severity::Note);
    (finding.bytes, finding.stack) = (*bytes as u64, group.0.iter().find_map(|it| it.seen.stack));
    let (name, who) = (foreign(&seen.name), case.who(&finding.processes));
    finding.summary =
        format!("{} of the RSS of {who} is pages of {name}, which the kernel can take back.", size(*bytes));
    finding.evidence.push(format!(
        "Pid {} maps {} of it{}; the touched part is {} of its RSS.",
        case.pid(subject.id),
        size(seen.bytes as f64),
        case.at(finding.stack),
        percent(*bytes, subject.size)
    ));
    finding.advice.push(
        "Nothing needs doing: clean pages are dropped before anything is killed. If a scheduler goes by RSS, \
         `madvise(MADV_DONTNEED)` what has been read."
            .into(),
    );
    finding
}
