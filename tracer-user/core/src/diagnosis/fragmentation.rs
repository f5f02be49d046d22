//! Free memory that small survivors keep in glibc's heap.

use super::growth::Parts;
use super::lines::{Line, Measure};
use super::subject::{Case, Sighting, Subject, Together};
use super::thresholds::*;
use super::trend::{self, Series};
use super::words::{number, percent, rate, size};
use super::{Cause, Finding, Related, Severity};
use crate::format::duration;
use crate::model::inspection::{Arena, Inspection, Pins};
use crate::model::survey::Category;
use crate::model::{ProcessId, SiteKind, SiteRole, StackId};

/// glibc's own starting value of `M_MMAP_THRESHOLD`.
const MMAP_THRESHOLD: u64 = 128 << 10;
const MOST_TOLD: usize = 3;

struct Pinned<'a> {
    inspection: &'a Inspection,
    per_second: Option<f64>,
    severity: Severity,
    surveys: usize,
    /// Those that pin most first, each with the stack that pins most.
    lines: Vec<(Line, StackId, Pins)>,
}

pub fn find(case: &Case, exempt: &[ProcessId]) -> Vec<Finding> {
    let subjects = case.subjects.iter().filter(|subject| !exempt.contains(&subject.id));
    let sightings = subjects.filter_map(|subject| sight(case, subject)).collect();
    let groups = Together::group(sightings, |seen| (seen.severity, seen.lines.first().map(|(line, ..)| *line)));
    groups.iter().map(|group| describe(case, group)).collect()
}

fn sight<'a>(case: &Case, subject: &'a Subject<'a>) -> Option<Sighting<'a, Pinned<'a>>> {
    let inspection = subject.inspection()?;
    let pinned = inspection.arenas.iter().map(|arena| arena.pinned as f64).sum::<f64>();
    // What a fork left shared is the parent's to answer for.
    let has_parent = subject.process.info.parent.is_some();
    let free = subject.surveyed(|figures| {
        figures.breakdown?[Category::MallocFree].map(|it| if has_parent { it.uss } else { it.rss })
    });
    let halfway = free.partition_point(|point| point.0 < subject.during_ns.start.midpoint(subject.during_ns.end));
    let recent = &free[halfway.min(free.len().saturating_sub(LEAST_SURVEYS))..];
    let bytes = pinned.min(recent.last()?.1);
    if trend::largest_fall(recent) > bytes * REUSE_SHARE {
        return None;
    }
    let least_growing = (subject.size * GROWING_PINNED_SHARE).max(LEAST_PINNED_BYTES);
    let per_second = subject.rise().and_then(|rise| {
        let free = Parts::of(subject, &rise.during_ns)?.free;
        let matters = free * trend::seconds(rise.length_ns()) >= least_growing / 2.0;
        (matters && free >= rise.per_second * FREE_GROWTH_SHARE).then_some(free)
    });
    let lasting = since_start_up(subject, recent, bytes).iter().map(|point| point.1).fold(bytes, f64::min);
    let steady = lasting / (subject.size * STEADY_PINNED_SHARE).max(LEAST_STEADY_PINNED_BYTES);
    let severity = match per_second {
        Some(_) if bytes >= least_growing => Severity::Problem,
        _ if steady >= 1.0 && (recent.len() > 1 || subject.exit_ns().is_none()) => Severity::Problem,
        _ if steady >= 0.5 => Severity::Note,
        _ => return None,
    };
    let seen =
        Pinned { inspection, per_second, severity, surveys: free.len(), lines: by_line(case, inspection, pinned) };
    Some(Sighting { subject, bytes, seen })
}

/// Leaves out surveys from before the heap could hold `bytes`, if the rest still span a while. A process that does not
/// change is surveyed so rarely that one of its first moments would long outweigh them.
fn since_start_up<'a>(subject: &Subject, surveys: &'a Series, bytes: f64) -> &'a Series {
    let heap = subject.surveyed(|figures| {
        let breakdown = figures.breakdown?;
        Some(breakdown[Category::MallocLive]?.rss.saturating_add(breakdown[Category::MallocFree]?.rss))
    });
    let grown_ns = heap.iter().find(|point| point.1 >= bytes).map_or(0, |point| point.0);
    let since = trend::within(surveys, &(grown_ns..u64::MAX));
    let span_ns = since.first().zip(since.last()).map_or(0, |(first, last)| last.0.saturating_sub(first.0));
    if span_ns >= LEAST_RISE_NS { since } else { surveys }
}

/// Nothing if the blocks with stacks pin too little to speak for the rest.
fn by_line(case: &Case, inspection: &Inspection, pinned: f64) -> Vec<(Line, StackId, Pins)> {
    let mut lines: Vec<(Line, StackId, Pins)> = Vec::new();
    for &(stack, pins) in inspection.pins_by_stack.iter().filter(|(stack, _)| case.lines.of(*stack).known) {
        match lines.iter_mut().find(|(line, ..)| *line == case.lines.of(stack)) {
            Some((.., sum)) => {
                sum.blocks = sum.blocks.saturating_add(pins.blocks);
                sum.bytes = sum.bytes.saturating_add(pins.bytes);
                sum.pinned = sum.pinned.saturating_add(pins.pinned);
            }
            None => lines.push((case.lines.of(stack), stack, pins)),
        }
    }
    lines.sort_by_key(|(.., pins)| std::cmp::Reverse(pins.pinned));
    lines.retain(|(.., pins)| pins.pinned as f64 >= pinned / 100.0);
    lines
}

fn describe(case: &Case, group: &Together<Pinned>) -> Finding {
    let Sighting { subject, seen, bytes } = group.first();
    let mut finding = group.finding(Cause::Fragmentation, seen.severity);
    finding.bytes_per_second = seen.per_second.map(|_| group.sum(|seen| seen.per_second.unwrap_or(0.0)));
    finding.stack = seen.lines.first().map(|(_, stack, _)| *stack);
    let in_threads = seen.inspection.arenas.iter().filter(|arena| !arena.main).map(|arena| arena.pinned as f64);
    let in_threads = in_threads.sum::<f64>() > bytes / 2.0;

    let heap = if in_threads { "the thread arenas" } else { "the heap" };
    let growing = finding.bytes_per_second.map(|speed| format!(", growing by ~{}", rate(speed))).unwrap_or_default();
    let whose = match (finding.stack, seen.inspection.pins_by_size.first()) {
        (Some(stack), _) => format!("small blocks from {}", case.name(stack)),
        (None, Some((class, _))) => format!("blocks of about {}", size(class.0 as f64)),
        (None, None) => "small blocks".into(),
    };
    let (free, who) = (size(group.bytes()), case.who(&finding.processes));
    finding.summary = format!("{free} is free inside {heap} of {who}{growing}, but {whose} pin it.");
    finding.evidence = evidence(case, subject, seen, *bytes);
    let pinner = |(_, stack, pins): &(Line, StackId, Pins)| Related { part: pins_in_words(pins), stack: *stack };
    finding.related = seen
        .lines
        .iter()
        .take(MOST_TOLD)
        .skip(1)
        .map(pinner)
        .chain(pushers(case, subject, seen.inspection.time_ns, *bytes))
        .collect();
    finding.advice = advice(subject, seen.inspection, in_threads);
    finding.doubt = if finding.stack.is_none() {
        Some("The pinning blocks' allocations were not seen. Start the job under alloctop to get their line.".into())
    } else {
        (seen.surveys < LEAST_SURVEYS).then(|| "It rests on very few surveys. Trace for longer.".into())
    };
    finding
}

fn pins_in_words(pins: &Pins) -> String {
    let (blocks, bytes) = (number(pins.blocks as f64, "block"), size(pins.bytes as f64));
    format!("pins ~{} with ~{blocks} that hold ~{bytes}", size(pins.pinned as f64))
}

fn evidence(case: &Case, subject: &Subject, seen: &Pinned, bytes: f64) -> Vec<String> {
    let arenas = &seen.inspection.arenas;
    let sum = |figure: fn(&Arena) -> u64| size(arenas.iter().map(|arena| figure(arena) as f64).sum());
    let (pid, count) = (case.pid(subject.id), number(arenas.len() as f64, "arena"));
    let (in_use, free) = (sum(|arena| arena.in_use), sum(|arena| arena.resident_free));
    let (time, pinned) = (duration(seen.inspection.time_ns), percent(bytes, subject.size_at(seen.inspection.time_ns)));
    let mut evidence = vec![format!(
        "At {time}, pid {pid} had {in_use} in use and {free} free but resident in {count}; the pinned part was \
         {pinned} of its memory."
    )];
    evidence.extend(seen.lines.first().map(|(.., pins)| format!("This line {}.", pins_in_words(pins))));
    let sizes = seen.inspection.pins_by_size.iter().take(MOST_TOLD).map(|(class, pins)| {
        format!("{} of {} pin {}", number(pins.blocks as f64, "block"), size(class.0 as f64), size(pins.pinned as f64))
    });
    evidence.extend(sizes.reduce(|one, next| format!("{one}; {next}")).map(|sizes| format!("By size: {sizes}.")));
    evidence
}

fn pushers(case: &Case, subject: &Subject, end_ns: u64, pinned: f64) -> Vec<Related> {
    let pushed: Measure =
        |site, levels| (site.kind == SiteKind::Brk || site.role == SiteRole::ThreadArena).then_some(levels.live_bytes);
    let mut courses = case.courses(subject, pushed);
    courses.retain(|course| course.line.known && !course.line.importing && course.at(end_ns) >= pinned / 10.0);
    courses.sort_by(|a, b| b.at(end_ns).total_cmp(&a.at(end_ns)));
    let pusher = |course: &super::lines::Course| Related {
        part: format!("pushed the top of the heap up by ~{}", size(course.at(end_ns))),
        stack: case.stack(course.gainers(case.snapshot, &(0..end_ns), pushed)[0].0),
    };
    courses.iter().take(MOST_TOLD).map(pusher).collect()
}

fn advice(subject: &Subject, inspection: &Inspection, in_threads: bool) -> Vec<String> {
    let worst = inspection.arenas.iter().max_by_key(|arena| arena.pinned);
    let hole = worst.map_or(0, |arena| arena.hole_bytes);
    let mut advice = vec![
        "Keep the small long-lived results from landing between the large short-lived ones: write them into one \
         buffer that is allocated before the loop."
            .to_owned(),
    ];
    if hole >= MMAP_THRESHOLD {
        advice.push(format!(
            "The holes are about {} each. If single blocks leave them, MALLOC_MMAP_THRESHOLD_={MMAP_THRESHOLD} in the \
             job's environment keeps those out of the heap, at the price of more page faults.",
            size(hole as f64)
        ));
    }
    if let Some(trimmable) = subject.figures.trimmable.filter(|&bytes| bytes as f64 >= LEAST_PINNED_BYTES) {
        advice.push(format!("Call malloc_trim(0) now and then; it would return {} now.", size(trimmable as f64)));
    }
    if in_threads {
        advice.push(
            "MALLOC_ARENA_MAX=1 lets the threads reuse each other's holes, at the price of a shared lock.".into(),
        );
    }
    advice
}
