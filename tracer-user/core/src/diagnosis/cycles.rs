//! Large blocks that wait for Python's cyclic collector.

use foldhash::HashMap;

use super::lines::{Course, Line, Measure};
use super::subject::{Case, Sighting, Subject, Together};
use super::thresholds::*;
use super::words::{number, percent, size};
use super::{Cause, Finding, Severity, trend};
use crate::format::duration;
use crate::model::{Frees, ProcessId, SiteKind, StackId};

/// A large block can be seen as a call, as its mapping, or as the part of the heap that it took. Whichever saw most
/// of a line's blocks speaks for it.
const VIEWS: [Measure; 3] = [
    |site, levels| site.counts_as_allocation().then_some(levels.collected_bytes),
    |site, levels| (site.kind == SiteKind::Mmap).then_some(levels.collected_bytes),
    |site, levels| (site.kind == SiteKind::Brk).then_some(levels.collected_bytes),
];

struct Waiting {
    line: Line,
    stack: StackId,
    collected: Frees,
    freed: Frees,
    mean_size: f64,
}

/// What the findings account for, so that no other rule tells of it again.
#[derive(Default)]
pub struct Garbage {
    pub lines: Vec<Line>,
    /// What waits on average.
    pub bytes: HashMap<ProcessId, f64>,
}

pub fn find(case: &Case) -> (Vec<Finding>, Garbage) {
    let mut sightings = Vec::new();
    for subject in &case.subjects {
        let mut own: Vec<_> = VIEWS.into_iter().flat_map(|view| sight(case, subject, view)).collect();
        own.sort_by(|a, b| a.seen.line.cmp(&b.seen.line).then(b.bytes.total_cmp(&a.bytes)));
        own.dedup_by_key(|sighting| sighting.seen.line);
        // Several lines may feed one cycle, so it is their sum that must matter.
        let waiting: f64 = own.iter().map(|sighting| sighting.bytes).sum();
        let blocks = own.iter().map(|it| it.bytes * it.seen.collected.blocks as f64 / it.seen.collected.bytes as f64);
        let least = own.first().map_or(0.0, |it| it.seen.mean_size * WAITING_SHARE).max(LEAST_WAITING_BYTES);
        if waiting >= least && blocks.sum::<f64>() >= LEAST_WAITING_BLOCKS {
            let most = own.iter().map(|sighting| sighting.bytes).fold(0.0, f64::max);
            sightings.extend(own.into_iter().filter(|sighting| sighting.bytes >= most * LINE_SHARE));
        }
    }
    let groups = Together::group(sightings, |seen| seen.line);
    let mut garbage = Garbage { lines: groups.iter().map(|it| it.first().seen.line).collect(), ..Garbage::default() };
    for sighting in groups.iter().flat_map(|group| &group.0) {
        *garbage.bytes.entry(sighting.subject.id).or_default() += sighting.bytes;
    }
    (groups.iter().map(|group| describe(case, group)).collect(), garbage)
}

fn sight<'a>(case: &Case, subject: &'a Subject<'a>, view: Measure) -> Vec<Sighting<'a, Waiting>> {
    let sighting = |course: &Course| {
        // An interpreter that exits collects all that it still has.
        let series = course.within(&subject.during_ns);
        let first_ns = series.iter().find(|point| point.1 > 0.0)?.0;
        let figures = course.figures(case.snapshot);
        let (collected, freed) = (figures.collected, figures.large_frees);
        let allocated =
            |time_ns| course.sites.iter().map(|&id| case.snapshot.checkpoints.at(id, time_ns).allocations).sum::<f32>();
        let goes_on = allocated(subject.during_ns.end) > allocated(first_ns);
        if !goes_on || (collected.bytes as f64) < freed.bytes as f64 * COLLECTED_SHARE || collected.bytes == 0 {
            return None;
        }
        // Little's law: what waits on average is what passes through, times how long each block stays.
        let start_ns = series.iter().map(|point| point.0).take_while(|&ns| allocated(ns) == 0.0).last();
        let during_ns = start_ns.unwrap_or(subject.during_ns.start)..subject.exit_ns().unwrap_or(subject.during_ns.end);
        let block_seconds = collected.lifetime_us as f64 / 1e6;
        let waiting = block_seconds / trend::seconds(during_ns.end.saturating_sub(during_ns.start).max(1));
        let sizes = subject.series(|figures| figures.memory.rss);
        let sizes = trend::within(&sizes, &during_ns);
        let mean_size = sizes.iter().map(|point| point.1).sum::<f64>() / sizes.len().max(1) as f64;
        let bytes = (waiting * collected.bytes as f64 / collected.blocks.max(1) as f64).min(mean_size);
        let stack = case.stack(course.gainers(case.snapshot, &(0..subject.during_ns.end), view)[0].0);
        Some(Sighting { subject, bytes, seen: Waiting { line: course.line, stack, collected, freed, mean_size } })
    };
    let courses = case.courses(subject, view);
    courses.iter().filter(|course| course.line.known && !course.line.importing).filter_map(sighting).collect()
}

fn describe(case: &Case, group: &Together<Waiting>) -> Finding {
    let Sighting { subject, bytes, seen: Waiting { stack, collected, freed, mean_size, .. } } = group.first();
    let mut finding = group.finding(Cause::GcCycles, Severity::Problem);
    finding.stack = Some(*stack);
    let blocks = collected.blocks.max(1);
    let (each, life) =
        (size((collected.bytes / blocks) as f64), duration((collected.lifetime_us / blocks).saturating_mul(1000)));
    finding.summary = format!(
        "Blocks of {each} from {} wait ~{life} for Python's cyclic collector, and hold ~{} on average in {}.",
        case.name(*stack),
        size(group.bytes()),
        case.who(&finding.processes)
    );
    finding.evidence = vec![
        format!(
            "In pid {}, the collector freed {} ({}), {} of the large ones that were freed from this line.",
            case.pid(subject.id),
            number(collected.blocks as f64, "block"),
            size(collected.bytes as f64),
            percent(collected.bytes as f64, freed.bytes as f64)
        ),
        format!("They are ~{} of its mean size of {}.", percent(*bytes, *mean_size), size(*mean_size)),
    ];
    finding.advice = vec![
        "Whatever holds these blocks is in a reference cycle. Look for a back reference (to a parent, in a closure or \
         bound method, from a stored exception) and make it a weakref, or clear it."
            .into(),
        "`gc.set_debug(gc.DEBUG_SAVEALL)` and then `gc.collect()` leaves the cycle's objects in `gc.garbage`.".into(),
        "Until then, call `gc.collect()` after each step: the collector counts objects, not bytes.".into(),
    ];
    finding
}
