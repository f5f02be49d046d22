//! Shares a process's growth among its lines.

use std::ops::Range;

use super::lines::{Course, Line, Measure};
use super::subject::{Case, Subject};
use super::thresholds::*;
use super::trend::{self, Rise};
use crate::snapshot::checkpoints::Levels;
use crate::snapshot::survey::{Breakdown, Part};
use crate::snapshot::{ProcessFigures, Site, SiteId, SiteKind, SiteRole, StackId};

const MOST_GROWERS: usize = 8;

/// How a line came to be blamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Allocations,
    PythonArenas,
    Faults,
}

impl Source {
    pub fn measure(self, subject: &Subject) -> Measure {
        match self {
            // A recording from before pages were followed knows only what is live.
            Self::Allocations if subject.figures.resident.is_none() => live,
            Self::Allocations => live_and_resident,
            Self::PythonArenas => |site, levels| (site.role == SiteRole::PythonObjects).then_some(levels.live_bytes),
            Self::Faults => |site, levels| (site.kind == SiteKind::Fault).then_some(levels.resident_bytes),
        }
    }
}

fn live(site: &Site, levels: &Levels) -> Option<f32> {
    (site.counts_as_allocation() && site.role == SiteRole::Program).then_some(levels.live_bytes)
}

/// A block that malloc mapped has two sites, and the second tells how much of it is untouched.
fn live_and_resident(site: &Site, levels: &Levels) -> Option<f32> {
    match (site.kind, site.role) {
        (SiteKind::Malloc, _) => Some(levels.live_bytes),
        (SiteKind::Mmap, SiteRole::Program) => Some(levels.resident_bytes),
        (SiteKind::Mmap, SiteRole::Allocator) => Some(levels.resident_bytes - levels.live_bytes),
        _ => None,
    }
}

/// How fast each part of the breakdown rose, in bytes a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parts {
    pub malloc: f64,
    pub free: f64,
    pub python: f64,
    pub other: f64,
}

impl Parts {
    pub fn of(subject: &Subject, during_ns: &Range<u64>) -> Option<Self> {
        let rate = |part: fn(&Breakdown) -> Option<Part>| {
            subject.surveyed_rate(during_ns, |figures: &ProcessFigures| Some(part(&figures.breakdown?)?.rss))
        };
        Some(Self {
            malloc: rate(|all| all.malloc_live).unwrap_or(0.0),
            free: rate(|all| all.malloc_free).unwrap_or(0.0),
            python: rate(|all| Some(all.python_arenas))?,
            other: rate(|all| Some(all.other_anonymous))?,
        })
    }
}

pub struct Grower {
    pub line: Line,
    pub per_second: f64,
    /// The source that gave it most, and its sites there with what each gained, most first.
    pub source: Source,
    pub sites: Vec<(SiteId, f64)>,
}

/// The lines that `rise` is due to, fastest first. Their rates add up to at most its own.
pub fn growers(case: &Case, subject: &Subject, rise: &Rise, parts: Option<Parts>) -> Vec<Grower> {
    let python = parts.map_or(0.0, |parts| parts.python.clamp(0.0, rise.per_second));
    let is_estimated = subject.coverage(&rise.during_ns) < ALL_SEEN_SHARE;
    // The first census in the rise also hands out what came before it.
    let first_census = subject.process.history.points().find(|it| it.figures.surveyed_ns > Some(rise.during_ns.start));
    let is_early = |time_ns: &u64| *time_ns < rise.during_ns.start + rise.length_ns() / 2;
    let settled_ns = first_census.map(|it| it.time_ns).filter(|time_ns| is_estimated && is_early(time_ns));
    let settled_ns = settled_ns.unwrap_or(rise.during_ns.start)..rise.during_ns.end;
    let rising = |source: Source| {
        let courses = case.courses(subject, source.measure(subject)).into_iter().filter(|course| course.line.known);
        let during_ns = if source == Source::Allocations { &settled_ns } else { &rise.during_ns };
        let rated = courses.map(|course| (course.rate(during_ns), course));
        rated.filter(|(rate, _)| *rate > 0.0).collect::<Vec<(f64, Course)>>()
    };
    let total = |rated: &[(f64, Course)]| rated.iter().map(|(rate, _)| rate).sum::<f64>();

    let (mut shares, mut by_faults) = (Vec::new(), 0.0);
    for (source, part) in [(Source::Allocations, rise.per_second - python), (Source::PythonArenas, python)] {
        let mut rated = rising(source);
        if source == Source::Allocations {
            // Whoever made an allocator reserve a region is not to blame for what others put in it.
            let mapped = case.courses(subject, live);
            let takes_more = |line, rate: f64| {
                mapped.iter().any(|it| it.line == line && it.rate(&rise.during_ns) >= rate * NEW_SPACE_SHARE)
            };
            let only_drifts = |course: &Course, rate: f64| {
                is_estimated
                    && rate * trend::seconds(rise.length_ns()) < course.at(rise.during_ns.end) * ESTIMATE_DRIFT_SHARE
            };
            rated.retain(|(rate, course)| takes_more(course.line, *rate) && !only_drifts(course, *rate));
        }
        // In malloc's heap, new pages are touched first by whoever calls most, so little evidence is still better.
        let is_in_heap = parts.is_some_and(|parts| parts.malloc >= part / 2.0);
        let is_enough = match source {
            Source::Allocations if is_in_heap => total(&rated) >= part * EXPLAINED_IN_HEAP_SHARE,
            Source::Allocations => total(&rated) >= part * EXPLAINED_SHARE,
            _ => total(&rated) * trend::seconds(rise.length_ns()) >= LEAST_PYTHON_ARENA_BYTES,
        };
        if is_enough {
            shares.push((source, part, rated));
        } else {
            by_faults += part;
        }
    }
    shares.push((Source::Faults, by_faults, rising(Source::Faults)));

    let mut pieces: Vec<(f64, Source, Course)> = Vec::new();
    for (source, part, rated) in shares {
        // The surveys measured the part, and the sites only say whose it is. Little evidence is not blown up.
        let scale = part / total(&rated).max(part * EXPLAINED_SHARE).max(f64::MIN_POSITIVE);
        pieces.extend(rated.into_iter().map(|(rate, course)| (rate * scale, source, course)));
    }
    pieces.retain(|(rate, ..)| *rate > 0.0);
    pieces.sort_by(|a, b| a.2.line.cmp(&b.2.line).then(b.0.total_cmp(&a.0)));
    let mut lines: Vec<_> = pieces.chunk_by(|a, b| a.2.line == b.2.line).collect();
    let rate = |pieces: &[(f64, Source, Course)]| pieces.iter().map(|piece| piece.0).sum::<f64>();
    lines.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    let grower = |pieces: &[(f64, Source, Course)]| {
        let (_, source, course) = &pieces[0];
        let sites = course.gainers(case.snapshot, &rise.during_ns, source.measure(subject));
        Grower { line: course.line, per_second: rate(pieces), source: *source, sites }
    };
    lines.into_iter().take(MOST_GROWERS).map(grower).collect()
}

/// The stack of a line that has half of `rise` by one source.
pub fn main_riser(case: &Case, subject: &Subject, rise: &Rise, source: Source) -> Option<StackId> {
    let measure = source.measure(subject);
    let courses = case.courses(subject, measure);
    let course = courses.iter().find(|it| it.line.known && it.rate(&rise.during_ns) >= rise.per_second / 2.0)?;
    Some(case.stack(course.gainers(case.snapshot, &rise.during_ns, measure)[0].0))
}

/// Lines that grow though the process's own size hides it, under a saw or beside something that grows faster.
///
/// Only calls that were all seen can tell that. A line that merely takes the place of others, as in a full cache, is
/// left out.
pub fn hidden_growers(case: &Case, subject: &Subject) -> Vec<(Rise, Grower)> {
    let end_ns = subject.during_ns.end;
    let mut starts = case.snapshot.checkpoints.all().iter().map(|checkpoint| checkpoint.time_ns);
    let Some(start_ns) = starts.find(|&start_ns| subject.coverage(&(start_ns..end_ns)) >= ALL_SEEN_SHARE) else {
        return Vec::new();
    };
    let seen_ns = start_ns.max(subject.during_ns.start)..end_ns;
    let measure = Source::Allocations.measure(subject);
    let courses = case.courses(subject, measure);
    let grower = |course: &Course| {
        let rise = trend::trend_until(course.within(&seen_ns), subject.least_rise(), subject.teardown_ns).rising()?;
        let sites = course.gainers(case.snapshot, &rise.during_ns, measure);
        let shrinking: f64 = courses.iter().map(|other| lasting_fall(other, &rise)).sum();
        let older_freed = subject.gain(&rise.during_ns, |figures| Some(figures.calls?.unmatched_frees))?;
        let is_new = shrinking < rise.per_second / 2.0 && older_freed < new_blocks(case, &sites, &rise.during_ns) / 2.0;
        (is_new && could_hide(subject, &rise)).then(|| {
            let grower = Grower { line: course.line, per_second: rise.per_second, source: Source::Allocations, sites };
            (rise, grower)
        })
    };
    courses.iter().filter(|course| course.line.known).filter_map(grower).collect()
}

/// In bytes a second.
fn lasting_fall(course: &Course, rise: &Rise) -> f64 {
    let mirrored: Vec<_> = course.within(&rise.during_ns).iter().map(|&(time_ns, bytes)| (time_ns, -bytes)).collect();
    trend::trend(&mirrored, rise.bytes() / 20.0).rising().map_or(0.0, |fall| fall.per_second)
}

/// Whether the process's size or its heap moved enough at all to hold the rise.
fn could_hide(subject: &Subject, rise: &Rise) -> bool {
    let sizes = [subject.series(|it| it.memory.rss), subject.surveyed(|it| Some(it.census?.held()))];
    sizes.iter().any(|series| {
        let sizes = trend::within(series, &rise.during_ns).iter().skip(1).map(|point| point.1);
        sizes.clone().fold(0.0, f64::max) - sizes.fold(f64::MAX, f64::min) >= rise.bytes() / 2.0
    })
}

/// The rise in the live blocks of some sites.
pub fn new_blocks(case: &Case, sites: &[(SiteId, f64)], during_ns: &Range<u64>) -> f64 {
    rise_of(case, sites, during_ns, |levels| levels.live_blocks)
}

/// The rise in their live bytes, whether those are resident or not.
pub fn new_bytes(case: &Case, sites: &[(SiteId, f64)], during_ns: &Range<u64>) -> f64 {
    rise_of(case, sites, during_ns, |levels| levels.live_bytes)
}

fn rise_of(case: &Case, sites: &[(SiteId, f64)], during_ns: &Range<u64>, figure: fn(Levels) -> f32) -> f64 {
    let own = sites.iter().filter(|(id, _)| case.snapshot.sites[*id].0.counts_as_allocation());
    let at = |id, time_ns| f64::from(figure(case.snapshot.checkpoints.at(id, time_ns)));
    own.map(|&(id, _)| at(id, during_ns.end) - at(id, during_ns.start)).sum()
}
