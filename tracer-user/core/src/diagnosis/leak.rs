//! Resident memory that keeps growing: a leak at some line, or a block that is only being filled.

use super::allocators::{self, Allocator};
use super::blame::{self, Question};
use super::cycles::Garbage;
use super::growth::{self, Grower, Parts, Source};
use super::habits::{self, Character, Habit};
use super::lines::{CALLS, Line};
use super::subject::{Case, Sighting, Subject, Together};
use super::thresholds::*;
use super::trend::{self, Rise};
use super::words::{number, percent, rate, size, stretch};
use super::{Cause, Finding, Related, Severity, unexplained};
use crate::format::duration;
use crate::model::checkpoints::Levels;
use crate::model::survey::Category;
use crate::model::{Folding, Mode, Site, SiteKind, SiteRole, StackId};

struct Growth {
    rise: Rise,
    parts: Option<Parts>,
    /// The process's own rate, if it shows the growth.
    whole: Option<f64>,
    place: Option<(Grower, Character)>,
    /// Lines with a smaller share, and their rates.
    others: Vec<(StackId, f64)>,
    /// Many lines share it, and `place` is only the first of them.
    is_spread: bool,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Leak,
    Filling,
    /// The program has freed it, and an allocator other than glibc keeps it.
    Freed,
}

impl Growth {
    /// A profiler's events come from every line, and are still one leak.
    fn key(&self) -> (Kind, Option<Result<Line, Habit>>) {
        let place = |(grower, character): &(Grower, Character)| match character.habit {
            Habit::Profiling => Err(Habit::Profiling),
            _ => Ok(grower.line),
        };
        (self.kind, self.place.as_ref().map(place))
    }
}

pub fn find(case: &Case, garbage: &Garbage) -> Vec<Finding> {
    let mut sightings = Vec::new();
    for subject in &case.subjects {
        let is_blameless = |growth: &Growth| match &growth.place {
            Some((Grower { line, .. }, _)) => {
                garbage.lines.contains(line) || (line.importing && growth.rise.length_ns() < LONGEST_IMPORT_NS)
            }
            // The floor of the collector's saw wanders by less than the garbage that waits.
            None => garbage.bytes.get(&subject.id).is_some_and(|&waiting| growth.rise.bytes() < waiting),
        };
        let blamed = |growths: Vec<Growth>| growths.into_iter().filter(|it| !is_blameless(it)).collect::<Vec<_>>();
        let visible = blamed(visible(case, subject).unwrap_or_default());
        let growths = if visible.is_empty() { blamed(hidden(case, subject)) } else { visible }.into_iter();
        sightings.extend(growths.map(|seen| Sighting { subject, bytes: seen.rise.bytes(), seen }));
    }
    let groups = Together::group(sightings, Growth::key);
    groups
        .iter()
        .map(|group| match group.first().seen.kind {
            Kind::Leak => leak(case, group),
            Kind::Filling => first_touch(case, group),
            Kind::Freed => freed(case, group),
        })
        .collect()
}

/// `None` unless the process grows, and by more than free memory in its heap.
fn visible(case: &Case, subject: &Subject) -> Option<Vec<Growth>> {
    let mut rise = subject.rise()?;
    let (parts, whole) = (Parts::of(subject, &rise.during_ns), rise.per_second);
    let (kept, free) = parts.map_or((1.0, 0.0), |it| ((it.malloc + it.python + it.other).max(0.0), it.free.max(0.0)));
    rise.per_second *=
        Some(kept / (kept + free)).filter(|share| *share >= KEPT_SHARE).or((free == 0.0).then_some(1.0))?;

    let users = blame::growers(case, subject, &rise, parts, Question::WhoUsedFirst);
    let kind = kind(case, subject, &rise, parts, users.first());
    let mut growers =
        if kind == Kind::Leak { blame::growers(case, subject, &rise, parts, Question::WhoKeeps) } else { users };
    // Under a saw, or without surveys, what is kept cannot be told from what is free. Only blocks count then.
    let live = subject.surveyed(|figures| Some(figures.breakdown?[Category::MallocLive]?.rss));
    let is_unsurveyed = parts.is_none() && subject.figures.census.is_some();
    if is_unsurveyed || trend::largest_fall(trend::within(&live, &rise.during_ns)) > rise.bytes() {
        // Where every call was seen, the lines' own rates are better than any share of the whole.
        let is_estimated = subject.coverage(&rise.during_ns) < ALL_SEEN_SHARE;
        growers.retain(|grower| {
            grower.source == Source::PythonArenas || (grower.source != Source::Faults && is_estimated)
        });
        growers.first()?;
    }
    let leaders = growers.iter().filter(|grower| grower.per_second >= rise.per_second * LINE_SHARE).count();
    let shared: f64 = growers.iter().map(|grower| grower.per_second).sum();
    // Growth that is spread over many lines is told once, at the first of them.
    let is_spread = leaders == 0 && shared >= rise.per_second * SPREAD_SHARE;
    let others = growers.split_off(leaders + usize::from(is_spread));
    let others = others.iter().filter(|it| !it.line.importing && it.per_second >= rise.per_second * LINE_SHARE / 4.0);
    let others: Vec<_> = others.map(|grower| (case.stack(grower.sites[0].0), grower.per_second)).collect();
    let growth = |per_second, place| {
        let rise = Rise { per_second, ..rise.clone() };
        Growth { rise, parts, whole: Some(whole), place, others: others.clone(), is_spread, kind }
    };
    let unshared = rise.per_second - growers.iter().map(|grower| grower.per_second).sum::<f64>();
    let has_rest =
        growers.is_empty() || (kind == Kind::Leak && !is_spread && unshared >= rise.per_second * UNSHARED_SHARE);
    let placed = |grower: Grower| {
        let character = habits::character(case, &grower.sites)?;
        Some(growth(if is_spread { shared } else { grower.per_second }, Some((grower, character))))
    };
    Some(growers.into_iter().filter_map(placed).chain(has_rest.then(|| growth(unshared, None))).collect())
}

fn kind(case: &Case, subject: &Subject, rise: &Rise, parts: Option<Parts>, leader: Option<&Grower>) -> Kind {
    let is_filling =
        is_filling(subject, rise, parts) && !leader.is_some_and(|it| allocators::takes_space(case, subject, it));
    // A line that fills an old block touches pages too, but allocates none.
    let uses_new_blocks =
        |it: &Grower| it.source == Source::Faults && (!is_filling || allocates(case, subject, rise, it.line));
    match allocators::lagging_live_rate(subject, rise, parts) {
        Some(_) if leader.is_none_or(uses_new_blocks) => Kind::Freed,
        _ if is_filling => Kind::Filling,
        _ => Kind::Leak,
    }
}

fn hidden(case: &Case, subject: &Subject) -> Vec<Growth> {
    let growth = |(rise, grower): (Rise, Grower)| {
        let place =
            Some((habits::character(case, &grower.sites)?, grower)).map(|(character, grower)| (grower, character));
        Some(Growth { rise, parts: None, whole: None, place, others: Vec::new(), is_spread: false, kind: Kind::Leak })
    };
    growth::hidden_growers(case, subject).into_iter().filter_map(growth).collect()
}

/// Whether the line called the allocator during the rise.
fn allocates(case: &Case, subject: &Subject, rise: &Rise, line: Line) -> bool {
    case.courses(subject, CALLS).iter().any(|course| course.line == line && course.rate(&rise.during_ns) > 0.0)
}

/// Whether pages come into memory though nothing new is allocated or mapped.
fn is_filling(subject: &Subject, rise: &Rise, parts: Option<Parts>) -> bool {
    let writable = subject.series(|figures| Some(figures.resident?.writable));
    let writable = trend::within(&writable, &rise.during_ns);
    // A block that is made as the rise begins is part of what is being filled.
    let edge = (writable.len() / 7 + 1).min(writable.len());
    let end = writable[writable.len() - edge..].iter().map(|point| point.1).reduce(f64::min);
    let mapped = end.zip(writable[..edge].last().map(|point| point.1));
    let held = subject.surveyed_rate(&rise.during_ns, |figures| Some(figures.census?.held())).unwrap_or(0.0);
    let live = subject.series(|figures| Some(figures.calls?.live_bytes));
    let allocated =
        held.max(trend::rate(trend::within(&live, &rise.during_ns))) + parts.map_or(0.0, |parts| parts.python);
    mapped.is_some_and(|(end, start)| end - start < rise.bytes() * NEW_SPACE_SHARE)
        && allocated < rise.per_second * NEW_SPACE_SHARE
}

fn begin(case: &Case, group: &Together<Growth>, cause: Cause, severity: Severity) -> Finding {
    let Sighting { subject, seen, .. } = group.first();
    let mut finding = group.finding(cause, severity);
    finding.bytes_per_second = Some(group.sum(|growth| growth.rise.per_second));
    finding.during_ns = seen.rise.during_ns.clone();
    finding.stack = seen.place.as_ref().map(|(_, character)| case.stack(character.site));
    let (pid, when) = (case.pid(subject.id), stretch(&seen.rise.during_ns));
    finding.evidence.push(match seen.whole {
        Some(whole) => format!("Pid {pid} grew steadily by ~{} {when}, to {}.", rate(whole), size(subject.size)),
        None => format!("In pid {pid}, what this line holds rose steadily by ~{} {when}.", size(seen.rise.bytes())),
    });
    finding
}

fn leak(case: &Case, group: &Together<Growth>) -> Finding {
    let Sighting { subject, seen, .. } = group.first();
    let mut finding = begin(case, group, Cause::Leak, Severity::Problem);
    let (who, speed) = (case.who(&finding.processes), rate(finding.bytes_per_second.unwrap_or(0.0)));
    let character = seen.place.as_ref().map(|(_, character)| character);
    let habit = character.map_or(Habit::Native, |character| character.habit);
    let library = character.and_then(|it| it.library.as_ref()).map(|name| format!(", mostly in {name}"));
    let (at, doing) = (case.at(finding.stack), habit.doing());
    // Its heap is opaque, so only blocks that were seen show that memory is live.
    let is_blocks = |it: &Grower| it.source != Source::Faults && !allocators::takes_space(case, subject, it);
    let is_blocks = seen.place.as_ref().is_some_and(|(grower, _)| is_blocks(grower));
    let keeper = allocators::of(subject).filter(|_| !is_blocks);
    let memory = if keeper.is_some() { "Memory" } else { "Live memory" };
    finding.summary = if finding.stack.is_some() {
        let others = if seen.is_spread { " and other lines" } else { "" };
        format!("{memory} grows by ~{speed} in {who}{at}{others}{doing}{}.", library.unwrap_or_default())
    } else {
        let parts = unexplained::parts(case, &[subject.id], &seen.rise.during_ns);
        let part = parts.first().map(|(name, _)| format!(", mostly in {name}")).unwrap_or_default();
        format!("Memory grows by ~{speed} in {who}{part}; the line is not known.")
    };
    finding.evidence.extend(seen.parts.map(describe_parts));
    finding.evidence.extend(seen.place.as_ref().map(|(grower, _)| describe_line(case, seen, grower, keeper)));
    let other =
        |&(stack, per_second): &(StackId, f64)| Related { part: format!("grows by ~{}", rate(per_second)), stack };
    finding.related = seen.others.iter().map(other).collect();
    finding.advice.push(match character {
        Some(_) => habit.advice().into(),
        None => "Look for a list, dict, cache or queue that only grows, and bound it.".into(),
    });
    let frames = finding.stack.into_iter().flat_map(|stack| case.snapshot.stacks.show(stack, Folding::Plumbing).frames);
    if frames.filter_map(|frame| frame.file).any(|file| file.contains("/multiprocessing/")) {
        finding.advice.push("Until then, replace each worker now and then (in a Pool, `maxtasksperchild`).".into());
    }
    finding.doubt = doubt(case, seen);
    if let Some(Allocator { name, release, .. }) = keeper {
        let kept = format!("It may be memory that {name} keeps once it is freed{}.", exact_tells(case));
        finding.doubt = [kept].into_iter().chain(finding.doubt.take()).reduce(|one, other| format!("{one} {other}"));
        finding.advice.push(release.into());
    }
    let has_moved_on = |it: &Sighting<Growth>| {
        let exit = it.subject.process.info.exit.filter(|exit| !exit.oom_killed && !exit.has_only_left());
        exit.is_some_and(|exit| case.snapshot.time_ns.saturating_sub(exit.time_ns) > it.seen.rise.length_ns())
    };
    if group.0.iter().all(has_moved_on) {
        finding.severity = Severity::Note;
        finding.evidence.push("It has long since exited, which gave the memory back.".into());
    }
    finding
}

fn freed(case: &Case, group: &Together<Growth>) -> Finding {
    let Sighting { subject, seen, .. } = group.first();
    let mut finding = begin(case, group, Cause::Fragmentation, Severity::Problem);
    let (who, speed) = (case.who(&finding.processes), rate(finding.bytes_per_second.unwrap_or(0.0)));
    let (allocator, at) = (allocators::of(subject), case.at(finding.stack));
    let name = allocator.map_or("the allocator", |allocator| allocator.name);
    finding.summary = format!("{name} keeps freed memory in {who}, growing by ~{speed}; it was first used{at}.");
    if finding.stack.is_none() {
        finding.summary = format!("{name} keeps freed memory in {who}, growing by ~{speed}.");
    }
    let live = allocators::lagging_live_rate(subject, &seen.rise, seen.parts);
    finding
        .evidence
        .extend(live.map(|live| format!("Every call was seen, and live bytes rose by only ~{}.", rate(live))));
    finding.advice.extend(allocator.map(|allocator| allocator.release.to_owned()));
    finding.advice.push(
        "If that changes little, a few survivors hold each page. Copy what you keep into one buffer, and free the rest."
            .into(),
    );
    finding.doubt =
        Some(format!("alloctop cannot read {name}'s heap, so it does not know which blocks hold the pages."));
    finding
}

fn describe_parts(Parts { malloc, free, python, other }: Parts) -> String {
    let parts =
        [(malloc, "live in malloc"), (python, "Python objects"), (other, "other mappings"), (free, "free in the heap")];
    let all: f64 = parts.iter().map(|(rate, _)| rate.max(0.0)).sum();
    let told = parts.iter().filter(|(rate, _)| *rate >= all / 20.0);
    let told: Vec<_> = told.map(|(rate, name)| format!("{} {name}", percent(*rate, all))).collect();
    format!("By the surveys, the growth is {}.", told.join(", "))
}

fn describe_line(case: &Case, growth: &Growth, grower: &Grower, keeper: Option<Allocator>) -> String {
    let share = growth.whole.map(|whole| format!(", {} of the growth", percent(grower.per_second, whole)));
    let (share, bytes) = (share.unwrap_or_default(), grower.per_second * trend::seconds(growth.rise.length_ns()));
    let blocks = growth::new_blocks(case, &grower.sites, &growth.rise.during_ns);
    if let Some(Allocator { name, .. }) = keeper.filter(|_| grower.source == Source::Allocations) {
        return format!("This line made {name} take ~{} more{share}.", size(bytes));
    }
    match grower.source {
        Source::Allocations if blocks >= 1.0 => {
            let asked = growth::new_bytes(case, &grower.sites, &growth.rise.during_ns);
            let resident: f64 = grower.sites.iter().map(|(_, gain)| gain).sum();
            let untouched = if resident < asked / 2.0 { ", mostly untouched" } else { "" };
            let (count, each) = (number(blocks, "block"), size(asked / blocks));
            format!("This line added ~{}{share}: ~{count}, of ~{each} on average{untouched}.", size(bytes))
        }
        Source::Allocations => format!("What this line allocated grew by ~{}{share}.", size(bytes)),
        Source::PythonArenas => format!("This line made Python map ~{} for small objects{share}.", size(bytes)),
        Source::Faults => format!("This line first touched ~{} that is still in memory{share}.", size(bytes)),
    }
}

fn doubt(case: &Case, growth: &Growth) -> Option<String> {
    let more = match case.snapshot.trace.mode {
        Mode::Light => "--mode auto follows the blocks themselves.",
        Mode::Auto => "Trace for longer, or with --mode exact.",
        Mode::Exact => "Trace for longer.",
    };
    let is_python = growth.parts.is_some_and(|parts| parts.python > parts.malloc.max(parts.other));
    let place = match growth.place.as_ref().map(|(grower, _)| grower.source) {
        None if is_python => Some(
            "Python's small objects bypass malloc, so nothing shows which line keeps them. tracemalloc can.".into(),
        ),
        None => Some(format!("No line's own blocks were seen to account for the growth. {more}")),
        Some(Source::Allocations) => None,
        Some(_) if is_python => Some(
            "Python's small objects bypass malloc, so this is the line that needed new pages, which may be a neighbour \
             of the one that keeps them. tracemalloc can tell them apart."
                .into(),
        ),
        Some(_) => Some(format!("The line comes from page faults, which name who touched the memory first. {more}")),
    };
    let length_ns = growth.rise.length_ns();
    let time = (length_ns < CONVINCING_NS)
        .then(|| format!("It was seen for {}; a cache that is still filling looks the same.", duration(length_ns)));
    place.into_iter().chain(time).reduce(|one, other| format!("{one} {other}"))
}

fn exact_tells(case: &Case) -> &'static str {
    if case.snapshot.trace.mode == Mode::Exact { "" } else { "; --mode exact tells" }
}

fn first_touch(case: &Case, group: &Together<Growth>) -> Finding {
    let Sighting { subject, seen, .. } = group.first();
    let mut finding = begin(case, group, Cause::FirstTouch, Severity::Note);
    let [toucher, owner] =
        [Source::Faults, Source::Allocations].map(|source| growth::main_riser(case, subject, &seen.rise, source));
    finding.stack = toucher.or(finding.stack);
    let (who, speed) = (case.who(&finding.processes), rate(finding.bytes_per_second.unwrap_or(0.0)));
    let at = case.at(finding.stack);
    finding.summary = format!("Memory that was allocated earlier is being filled in {who}, by ~{speed}{at}.");
    let untouched = |site: &Site, levels: &Levels| {
        let is_block = site.kind == SiteKind::Mmap && site.role != SiteRole::ThreadArena;
        is_block.then_some(levels.live_bytes - levels.resident_bytes)
    };
    let line = owner.map(|stack| case.lines.of(stack));
    let left = case.courses(subject, untouched).into_iter().find(|course| Some(course.line) == line);
    finding.evidence.push(match left.map(|course| course.at(subject.during_ns.end)) {
        Some(left) => format!("Nothing new was allocated or mapped. ~{} of the block is still untouched.", size(left)),
        None => "Nothing new was allocated or mapped.".into(),
    });
    finding.related.extend(owner.map(|stack| Related { part: "allocated the block".into(), stack }));
    finding.doubt = match allocators::of(subject) {
        Some(Allocator { name, .. }) => Some(format!(
            "The block may be space that {name} reserved, which a leak fills in the same way{}.",
            exact_tells(case)
        )),
        None if seen.parts.is_some_and(|parts| parts.malloc > parts.other) => None,
        None => Some(
            "The block may be space that a library's own allocator reserved, which a leak fills in the same way. \
             Look whether that line's data is kept."
                .into(),
        ),
    };
    let end = match finding.doubt {
        None => "This ends once the block is full.",
        Some(_) => "If the block is one array or buffer, this ends once it is full.",
    };
    finding.advice.push(format!("{end} Make it smaller if all of it would not fit in memory."));
    finding
}
