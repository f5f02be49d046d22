//! Resident memory that keeps growing: a leak at some line, or a block that is only being filled.

use super::activity::{self, Character};
use super::blame::{self, Question};
use super::cycles::Garbage;
use super::finding::{Activity, Blocks, Claim, Doubt, Evidence, Finding, Gain, Remedy, Role, Severity};
use super::growers::{self, Grower, Parts};
use super::observations::{Cohort, Observation};
use super::sources::Source;
use super::subject::{Case, Subject};
use super::thresholds::*;
use super::{allocators, origins, unexplained};
use crate::analysis::lines::CALLS;
use crate::analysis::{Folding, Line, Rise, series, trend};
use crate::model::{Allocator, Category, Heap, Levels, Site, SiteKind, SiteRole, StackId};

struct Leak {
    rise: Rise,
    parts: Option<Parts>,
    /// The process's own rate, if it shows the growth.
    whole: Option<f64>,
    culprit: Option<(Grower, Character)>,
    /// Without a culprit, the line that needed most of the new pages.
    first_user: Option<Grower>,
    /// Lines with a smaller share, and their rates.
    others: Vec<(StackId, f64)>,
    /// Many lines share it, and `culprit` is only the first of them.
    is_spread: bool,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Leak,
    Filling,
    /// The program has freed it, and an allocator other than glibc keeps it.
    Freed(Allocator),
}

impl Leak {
    /// A profiler's events come from every line, and are still one leak.
    fn key(&self) -> (Kind, Option<Result<Line, Activity>>) {
        let culprit = |(grower, character): &(Grower, Character)| match character.activity {
            Activity::Profiling => Err(Activity::Profiling),
            _ => Ok(grower.line),
        };
        (self.kind, self.culprit.as_ref().map(culprit))
    }
}

pub fn find(case: &Case, garbage: &Garbage) -> Vec<Finding> {
    let mut observations = Vec::new();
    for subject in &case.subjects {
        let is_blameless = |leak: &Leak| match &leak.culprit {
            Some((Grower { line, .. }, _)) => {
                garbage.lines.contains(line) || (line.importing && leak.rise.length_ns() < LONGEST_IMPORT_NS)
            }
            // The floor of the collector's saw wanders by less than the garbage that waits.
            None => garbage.bytes.get(&subject.id).is_some_and(|&waiting| leak.rise.bytes() < waiting),
        };
        let blamed = |leaks: Vec<Leak>| leaks.into_iter().filter(|it| !is_blameless(it)).collect::<Vec<_>>();
        let visible = blamed(visible(case, subject).unwrap_or_default());
        let leaks = if visible.is_empty() { blamed(hidden(case, subject)) } else { visible }.into_iter();
        observations.extend(leaks.map(|seen| Observation { subject, bytes: seen.rise.bytes(), seen }));
    }
    follow_twins(case, &mut observations);
    let describe = |group: &Cohort<Leak>| match group.first().seen.kind {
        Kind::Leak => leak(case, group),
        Kind::Filling => first_touch(case, group),
        Kind::Freed(allocator) => freed(case, group, allocator),
    };
    Cohort::group(observations, Leak::key).iter().map(describe).collect()
}

/// Workers run the same code and get few windows each. So a line whose blocks last in one is believed in another,
/// where it needs most of the new pages.
fn follow_twins(case: &Case, observations: &mut [Observation<Leak>]) {
    let culprits = observations.iter().filter_map(|it| it.seen.culprit.as_ref().filter(|_| it.seen.kind == Kind::Leak));
    let proved: Vec<_> = culprits.filter(|(it, _)| it.keeps_blocks).map(|(it, _)| it.line).collect();
    for Observation { seen, subject, .. } in observations {
        let is_estimated = !subject.is_all_seen(&seen.rise.during_ns);
        if let Some(grower) = seen.first_user.take().filter(|it| is_estimated && proved.contains(&it.line)) {
            seen.culprit = activity::character(case, &grower.sites).map(|character| (grower, character));
        }
    }
}

/// `None` unless the process grows, and by more than free memory in its heap.
fn visible(case: &Case, subject: &Subject) -> Option<Vec<Leak>> {
    let mut rise = subject.rise()?;
    let (parts, whole) = (Parts::of(subject, &rise.during_ns), rise.per_second);
    let (kept, free) = parts.map_or((1.0, 0.0), |it| ((it.malloc + it.python + it.other).max(0.0), it.free.max(0.0)));
    rise.per_second *=
        Some(kept / (kept + free)).filter(|share| *share >= KEPT_SHARE).or((free == 0.0).then_some(1.0))?;

    let users = blame::growers(case, subject, &rise, parts, Question::WhoUsedFirst);
    let kind = kind(case, subject, &rise, parts, users.first());
    let (mut growers, first_user) = match kind {
        Kind::Leak => {
            let mut keepers = blame::growers(case, subject, &rise, parts, Question::WhoKeeps);
            keepers.retain(|it| !origins::lie_in_steady_holder(case, subject, &rise, it));
            (keepers, users.into_iter().next())
        }
        _ => (users, None),
    };
    let first_user = first_user.filter(|it| it.per_second >= rise.per_second * SPREAD_SHARE);
    // Under a saw, or without surveys, what is kept cannot be told from what is free. Only blocks count then.
    let live = subject.surveyed(|counters| Some(counters.breakdown?[Category::MallocLive]?.rss));
    if parts.is_none() || series::largest_fall(series::within(&live, &rise.during_ns)) > rise.bytes() {
        // Where every call was seen, the lines' own rates are better than any share of the whole.
        let is_estimated = !subject.is_all_seen(&rise.during_ns);
        growers.retain(|grower| {
            grower.source == Source::PythonArenas || (grower.source != Source::Faults && is_estimated)
        });
        growers.first()?;
    }
    let leaders = growers.iter().filter(|grower| grower.per_second >= rise.per_second * LINE_SHARE).count();
    let shared: f64 = growers.iter().map(|grower| grower.per_second).sum();
    // Leak that is spread over many lines is told once, at the first of them.
    let is_spread = leaders == 0 && shared >= rise.per_second * SPREAD_SHARE;
    let others = growers.split_off(leaders + usize::from(is_spread));
    let least = rise.per_second * LINE_SHARE / 4.0;
    let others = others.iter().filter(|it| it.keeps_blocks && !it.line.importing && it.per_second >= least);
    // The error in a larger line's rate is enough to leave a queue a small share.
    let others = others.filter(|it| is_spread || !may_have_replaced(case, subject, &rise, it));
    let others: Vec<_> = others.map(|grower| (case.stack(grower.sites[0].0), grower.per_second)).collect();
    let leak = |per_second, culprit| {
        let rise = Rise { per_second, ..rise.clone() };
        Leak { rise, parts, whole: Some(whole), culprit, first_user: None, others: others.clone(), is_spread, kind }
    };
    let without_line = growers.is_empty().then(|| Leak { first_user, ..leak(rise.per_second, None) });
    let with_culprit = |grower: Grower| {
        let character = activity::character(case, &grower.sites)?;
        Some(leak(if is_spread { shared } else { grower.per_second }, Some((grower, character))))
    };
    Some(growers.into_iter().filter_map(with_culprit).chain(without_line).collect())
}

/// Whether as many blocks may have been freed as would make room for half of the line's.
fn may_have_replaced(case: &Case, subject: &Subject, rise: &Rise, grower: &Grower) -> bool {
    let calls = subject.counters.calls.filter(|_| subject.is_all_seen(&rise.during_ns));
    let new_blocks = growers::new_blocks(case, &grower.sites, &rise.during_ns);
    case.snapshot.sites[grower.sites[0].0].0.kind != SiteKind::Mmap
        && calls.is_none_or(|calls| calls.frees.saturating_add(calls.unmatched_frees) as f64 >= new_blocks / 2.0)
}

fn kind(case: &Case, subject: &Subject, rise: &Rise, parts: Option<Parts>, leader: Option<&Grower>) -> Kind {
    let is_filling =
        is_filling(subject, rise, parts) && !leader.is_some_and(|it| allocators::takes_space(case, subject, it));
    // A line that fills an old block touches pages too, but allocates none.
    let uses_new_blocks =
        |it: &Grower| it.source == Source::Faults && (!is_filling || allocates(case, subject, rise, it.line));
    match allocators::lagging_live_rate(subject, rise, parts).and(allocators::of(subject)) {
        Some(allocator) if leader.is_none_or(uses_new_blocks) => Kind::Freed(allocator),
        _ if is_filling => Kind::Filling,
        _ => Kind::Leak,
    }
}

fn hidden(case: &Case, subject: &Subject) -> Vec<Leak> {
    let leak = |(rise, grower): (Rise, Grower)| {
        let character = activity::character(case, &grower.sites)?;
        let culprit = Some((grower, character));
        let (parts, whole, first_user, others) = Default::default();
        Some(Leak { rise, parts, whole, culprit, first_user, others, is_spread: false, kind: Kind::Leak })
    };
    growers::hidden_growers(case, subject).into_iter().filter_map(leak).collect()
}

/// Whether the line called the allocator during the rise.
fn allocates(case: &Case, subject: &Subject, rise: &Rise, line: Line) -> bool {
    case.by_line(subject, CALLS).iter().any(|history| history.line == line && history.rate(&rise.during_ns) > 0.0)
}

/// Whether pages come into memory though nothing new is allocated or mapped.
fn is_filling(subject: &Subject, rise: &Rise, parts: Option<Parts>) -> bool {
    let writable = subject.series(|counters| Some(counters.resident?.writable));
    let writable = series::within(&writable, &rise.during_ns);
    // A block that is made as the rise begins is part of what is being filled.
    let edge = (writable.len() / 7 + 1).min(writable.len());
    let end = writable[writable.len() - edge..].iter().map(|point| point.1).reduce(f64::min);
    let mapped = end.zip(writable[..edge].last().map(|point| point.1));
    let held = subject.surveyed_rate(&rise.during_ns, |counters| Some(counters.census?.held())).unwrap_or(0.0);
    let live = subject.series(|counters| Some(counters.calls?.live_bytes));
    let allocated =
        held.max(trend::rate(series::within(&live, &rise.during_ns))) + parts.map_or(0.0, |parts| parts.python);
    mapped.is_some_and(|(end, start)| end - start < rise.bytes() * NEW_SPACE_SHARE)
        && allocated < rise.per_second * NEW_SPACE_SHARE
}

fn begin(case: &Case, group: &Cohort<Leak>, claim: Claim, severity: Severity) -> Finding {
    let Observation { subject, seen, .. } = group.first();
    let mut finding = group.finding(claim, severity);
    finding.bytes_per_second = Some(group.sum(|leak| leak.rise.per_second));
    finding.during_ns = seen.rise.during_ns.clone();
    finding.stack = seen.culprit.as_ref().map(|(_, character)| case.stack(character.site));
    finding.evidence.push(match seen.whole {
        Some(rate) => {
            let in_steps = subject.is_in_steps(&seen.rise);
            Evidence::ProcessGrew { share: seen.rise.per_second / rate, size: subject.size, in_steps }
        }
        None => Evidence::LineRose(seen.rise.bytes()),
    });
    finding
}

fn leak(case: &Case, group: &Cohort<Leak>) -> Finding {
    let Observation { subject, seen, .. } = group.first();
    let (grower, character) = seen.culprit.as_ref().map(|(grower, character)| (grower, character)).unzip();
    // Its heap is opaque, so only blocks that were seen show that memory is live.
    let is_blocks = |it: &Grower| it.source != Source::Faults && !allocators::takes_space(case, subject, it);
    let keeper = allocators::of(subject).filter(|_| !grower.is_some_and(is_blocks));
    let claim = match character {
        Some(Character { activity, library, .. }) => Claim::Leak {
            is_live: keeper.is_none(),
            is_spread: seen.is_spread,
            activity: *activity,
            library: library.clone(),
        },
        None => Claim::LeakWithoutLine(match seen.parts {
            Some(parts) => Parts { free: 0.0, ..parts }.shares().first().map(|(category, _)| *category),
            None => unexplained::main_category(case, &[subject.id], &seen.rise.during_ns),
        }),
    };
    let mut finding = begin(case, group, claim, Severity::Problem);
    finding.evidence.extend(seen.parts.map(|parts| Evidence::Categories(parts.shares())));
    finding.evidence.extend(grower.map(|grower| gain(case, seen, grower)));
    finding.related = seen.others.iter().map(|&(stack, rate)| (stack, Role::Grows { rate })).collect();

    finding.remedies.push(character.map_or(Remedy::BoundContainers, |character| Remedy::Stop(character.activity)));
    let frames = finding.stack.into_iter().flat_map(|stack| case.snapshot.stacks.show(stack, Folding::Plumbing).frames);
    let is_worker = frames.filter_map(|frame| frame.file).any(|file| file.ends_with("/multiprocessing/pool.py"))
        && subject.process.info.parent.is_some();
    finding.remedies.extend(is_worker.then_some(Remedy::ReplaceWorkers).into_iter().chain(keeper.map(Remedy::Purge)));

    let mode = case.snapshot.trace.mode;
    let is_python = seen.parts.is_some_and(|parts| parts.python > parts.malloc.max(parts.other));
    let keeps_blocks = |it: &Observation<Leak>| {
        let own = it.seen.culprit.as_ref().map(|(grower, _)| grower);
        own.is_some_and(|own| own.keeps_blocks && !allocators::takes_space(case, it.subject, own))
    };
    let is_proved = group.0.iter().any(keeps_blocks);
    let of_line = match grower.map(|grower| grower.source) {
        Some(Source::Allocations) if is_proved => None,
        _ if is_python => Some(Doubt::SmallObjects),
        Some(_) if is_proved => Some(Doubt::ShareFromFaults(mode)),
        Some(_) => Some(Doubt::OnlyPages(mode)),
        None => Some(Doubt::NoLine(mode)),
    };
    let of_time = (seen.rise.length_ns() < CONVINCING_NS).then_some(Doubt::MayBeCache);
    finding.doubts = [keeper.map(|it| Doubt::MayBeFreed(it, mode)), of_line, of_time].into_iter().flatten().collect();

    let has_moved_on = |it: &Observation<Leak>| {
        let exit = it.subject.process.info.exit.filter(|exit| !exit.oom_killed && !exit.has_only_left());
        it.subject.is_passing
            || exit.is_some_and(|exit| case.snapshot.time_ns.saturating_sub(exit.time_ns) > it.seen.rise.length_ns())
    };
    if group.0.iter().all(has_moved_on) {
        finding.severity = Severity::Note;
        finding.evidence.push(Evidence::LongExited);
    }
    finding
}

fn gain(case: &Case, leak: &Leak, grower: &Grower) -> Evidence {
    let count = growers::new_blocks(case, &grower.sites, &leak.rise.during_ns);
    let seconds = series::seconds(leak.rise.length_ns());
    let mut bytes = grower.per_second * seconds;
    let by = match grower.source {
        Source::Allocations if count >= 1.0 => {
            // What the stacks show, which windows may have seen only a part of.
            let resident: f64 = grower.sites.iter().map(|(_, gain)| gain).sum();
            let share_seen = (resident / bytes).min(1.0);
            bytes = growers::rise_of(case, &grower.sites, &leak.rise.during_ns, |levels| levels.live_bytes);
            let blocks = Blocks { count, bytes_each: bytes / count };
            Gain::Blocks {
                blocks,
                mostly_untouched: resident < bytes / 2.0,
                is_partly_seen: share_seen * AGREEMENT < 1.0,
            }
        }
        Source::Allocations => Gain::Allocations,
        Source::PythonArenas => Gain::PythonArenas,
        Source::Faults => Gain::Faults,
    };
    Evidence::LineGained { bytes, by }
}

fn freed(case: &Case, group: &Cohort<Leak>, allocator: Allocator) -> Finding {
    let Observation { subject, seen, .. } = group.first();
    let mut finding = begin(case, group, Claim::Kept(Heap::of(allocator)), Severity::Problem);
    let live = allocators::lagging_live_rate(subject, &seen.rise, seen.parts);
    finding.evidence.extend(live.map(|rate| Evidence::LiveBytesLag { rate }));
    finding.remedies = vec![Remedy::Purge(allocator), Remedy::CopySurvivors];
    finding.doubts.push(Doubt::OpaqueHeap(allocator));
    finding
}

fn first_touch(case: &Case, group: &Cohort<Leak>) -> Finding {
    let Observation { subject, seen, .. } = group.first();
    let mut finding = begin(case, group, Claim::FillingBlock, Severity::Note);
    let [toucher, owner] =
        [Source::Faults, Source::Allocations].map(|source| growers::main_riser(case, subject, &seen.rise, source));
    finding.stack = toucher.or(finding.stack);
    let untouched = |site: &Site, levels: &Levels| {
        let is_block = site.kind == SiteKind::Mmap && site.role != SiteRole::ThreadArena;
        is_block.then_some((levels.live_bytes - levels.resident_bytes).max(0.0))
    };
    let line = owner.map(|stack| case.lines.of(stack));
    let left = case.by_line(subject, untouched).into_iter().find(|history| Some(history.line) == line);
    finding.evidence.push(Evidence::NothingAllocated { untouched: left.map(|it| it.at(subject.during_ns.end)) });
    finding.related.extend(owner.map(|stack| (stack, Role::AllocatedTheBlock)));
    let allocator = allocators::of(subject);
    let is_sure = allocator.is_none() && seen.parts.is_some_and(|parts| parts.malloc > parts.other);
    finding.doubts.extend((!is_sure).then_some(Doubt::MayBeReserved(allocator, case.snapshot.trace.mode)));
    finding.remedies.push(Remedy::ShrinkBlock { is_sure });
    finding
}
