//! Pages that a fork left shared, and that writes make the kernel copy.

use std::iter::once;
use std::ops::Range;

use super::finding::{Cause, Claim, Doubt, Evidence, Finding, Keeper, Remedy, Role, Severity};
use super::observations::{Cohort, Observation};
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::holders::{self, Holdings, Reads};
use crate::analysis::members::evenly;
use crate::analysis::{Folding, Line, LineHistory, Measure, Members, Rise, series, teardown};
use crate::model::{Breakdown, Category, FrameKind, Holder, ProcessId, SiteKind, StackId};

const COPIED: Measure = |site, levels| (site.kind == SiteKind::Cow).then_some(levels.allocated_bytes);
const MAX_OWNERS: usize = 3;
const MOMENTS: usize = 16;
/// For when the writer is not known.
const FOR_PYTHON: [Remedy; 2] = [Remedy::AvoidRefcounts, Remedy::FreezeCollector];

struct Copying {
    line: Line,
    stack: StackId,
    /// Set if it goes on.
    per_second: Option<f64>,
}

pub fn find(case: &Case) -> Vec<Finding> {
    let observations = case.subjects.iter().flat_map(|subject| observe(case, subject)).collect();
    let groups = Cohort::group(observations, |seen| seen.line);
    groups.iter().filter_map(|group| describe(case, group)).collect()
}

/// A slow rise of the total that is too small for a problem, if it is pages that one line makes the kernel copy.
pub fn of_total(case: &Case, rise: &Rise) -> Option<Finding> {
    let copied = |subject| {
        let histories = case.by_line(subject, COPIED).into_iter().filter(|history| history.line.known);
        histories.map(move |history| (subject, history.rate(&rise.during_ns), history))
    };
    let lasting = case.subjects.iter().filter(|subject| case.runs_to_the_end(subject));
    let lines: Vec<_> = lasting.flat_map(copied).collect();
    (lines.iter().map(|it| it.1).sum::<f64>() >= rise.per_second / 2.0).then_some(())?;
    let (subject, _, history) = lines.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let stack = case.stack(history.gainers(case.snapshot, &rise.during_ns, COPIED)[0].0);
    Some(Finding {
        bytes: rise.bytes() as u64,
        bytes_per_second: Some(rise.per_second),
        during_ns: rise.during_ns.clone(),
        stack: Some(stack),
        remedies: vec![remedy(case, stack)],
        doubts: vec![Doubt::EndsOnceCopied],
        ..subject.finding(Claim::CopyOnWrite, Severity::Note)
    })
}

/// Copies that only the surveys show, because the fault hooks were off for most of a burst.
pub fn missed_by_hooks(case: &Case, findings: &[Finding]) -> Option<Finding> {
    let untold = case.subjects.iter().filter(|it| !is_told(findings, it.id));
    let observations = untold.filter_map(|it| unshared(case, it).filter(|it| !is_told(findings, it.seen)));
    let group = Cohort::group(observations.collect(), |_| ()).pop()?;
    let (subject, tree_bytes) = (group.first().subject, case.tree_size(&group.processes(), group.moment_ns()));
    let is_python = subject.counters.breakdown?[Category::PythonArenas].is_some_and(|it| it.rss > 0);
    (group.bytes() >= tree_bytes * COPIED_SHARE).then(|| Finding {
        evidence: once(Evidence::CopiesInTree { tree_bytes }).chain(sharing(subject)).collect(),
        remedies: if is_python { FOR_PYTHON.into() } else { vec![Remedy::AvoidWrites] },
        doubts: vec![Doubt::WritesUnseen],
        ..group.finding(Claim::CopyOnWrite, Severity::Problem)
    })
}

/// What has become a child's own between its surveys, if the hooks saw little of it in the child and in its parent.
fn unshared<'a>(case: &Case, subject: &'a Subject<'a>) -> Option<Observation<'a, ProcessId>> {
    let parent = case.subjects.iter().find(|it| Some(it.id) == subject.process.info.parent)?;
    let both_ns = subject.during_ns.start..subject.during_ns.end.min(parent.during_ns.end);
    let ends = |figure: fn(Breakdown) -> u64| {
        let surveyed = subject.surveyed(|counters| counters.breakdown.map(figure));
        let surveyed = series::within(&surveyed, &both_ns);
        surveyed.first().copied().zip(surveyed.last().copied())
    };
    let (shared, private) = (ends(|it| it.anonymous_shared)?, ends(|it| it.anonymous_private)?);
    let bytes = (shared.0.1 - shared.1.1).min(private.1.1 - private.0.1);
    (bytes >= MIN_COPIED_BYTES).then_some(())?;
    let seen: f64 = [subject, parent].iter().filter_map(|it| it.gain(&both_ns, |it| it.copied_bytes)).sum();
    // Pages also become its own when the others free them or exit, but then the family does not grow.
    let family = case.subjects.iter().filter(|it| it.id == parent.id || it.process.info.parent == Some(parent.id));
    let moments = evenly(shared.0.0, both_ns.end, MOMENTS);
    let sizes = Members::new(case.snapshot, family.map(|it| it.process)).sizes(&moments);
    let grown = (sizes.iter().flatten().next_back()? - sizes.iter().flatten().min()?) as f64;
    (seen * MAX_MISSED_COPIES <= bytes && grown >= bytes * COPIES_IN_PSS_SHARE).then_some(Observation {
        subject,
        bytes,
        seen: parent.id,
    })
}

fn is_told(findings: &[Finding], id: ProcessId) -> bool {
    let mut copies = findings.iter().filter(|it| matches!(it.cause(), Cause::CopyOnWrite | Cause::Duplicated));
    copies.any(|it| it.processes.contains(&id))
}

/// Holders that a forked worker has from its parent, and whose pages were its own before the trace began.
pub fn before_the_trace(case: &Case, findings: &[Finding]) -> Vec<Finding> {
    let older = case.subjects.iter().filter(|it| it.process.info.started_ns == 0 && !is_told(findings, it.id));
    let groups = Cohort::group(older.filter_map(|it| inherited(case, it)).collect(), |holder| holder.path.clone());
    let describe = |group: &Cohort<Holder>| {
        let tree_bytes = case.tree_size(&group.processes(), group.moment_ns());
        (group.bytes() >= (tree_bytes * COPIED_SHARE).max(MIN_COPIED_BYTES)).then(|| Finding {
            keeper: Some(Keeper::of(&group.first().seen)),
            evidence: vec![Evidence::CopiesInTree { tree_bytes }],
            remedies: FOR_PYTHON.into(),
            ..group.finding(Claim::CopiedEarlier, Severity::Problem)
        })
    };
    groups.iter().filter_map(describe).collect()
}

fn inherited<'a>(case: &Case, subject: &'a Subject<'a>) -> Option<Observation<'a, Holder>> {
    let parent = &case.snapshot.processes[subject.process.info.parent?];
    (parent.info.command == subject.process.info.command && subject.counters.breakdown?.anonymous_shared > 0)
        .then_some(())?;
    let (own, parents) = (Holdings::of(subject.process)?, Reads::of(parent)?.last());
    let is_inherited = |it: &&Holder| {
        holders::find(parents, &it.path).is_some_and(|theirs| theirs.length == it.length && theirs.count == it.count)
    };
    let holder = own.largest().into_iter().filter(is_inherited).max_by_key(|it| it.private_bytes)?;
    Some(Observation { subject, bytes: holder.private_bytes as f64, seen: holder.clone() })
}

/// A parent's copies cost memory only while a child that it had forked before them lives.
fn sharing_ns(case: &Case, subject: &Subject) -> Option<Range<u64>> {
    let end_ns = subject.during_ns.end;
    let children = case.subjects.iter().filter(|other| other.process.info.parent == Some(subject.id));
    let is_replaced = children.clone().any(|child| child.is_passing || !case.is_near_the_end(child.during_ns.end));
    let lasting =
        children.filter(|child| !child.is_passing && child.lives_at(end_ns.saturating_sub(teardown::TEARDOWN_NS)));
    let eldest_ns = lasting.map(|child| child.process.info.started_ns).min();
    let shares = subject.counters.breakdown.is_some_and(|breakdown| breakdown.anonymous_shared > 0);
    let own_ns =
        (subject.process.info.parent.is_some() || (shares && eldest_ns.is_none() && !is_replaced)).then_some(0);
    own_ns.or(eldest_ns).map(|start_ns| start_ns..end_ns)
}

fn observe<'a>(case: &Case, subject: &'a Subject<'a>) -> Vec<Observation<'a, Copying>> {
    let mut histories = case.by_line(subject, COPIED);
    histories.retain(|history| history.line.known && history.at(subject.during_ns.end) >= MIN_COPYING_BYTES);
    let Some(during_ns) = (!histories.is_empty()).then(|| sharing_ns(case, subject)).flatten() else {
        return Vec::new();
    };
    let observation = |history: &LineHistory| {
        let bytes = (history.at(during_ns.end) - history.at(during_ns.start)).min(subject.size);
        let start_ns =
            history.within(&during_ns).iter().take_while(|point| point.1 == history.at(during_ns.start)).last();
        let start_ns = start_ns.map_or(during_ns.start, |point| point.0);
        let end_ns = history.within(&during_ns).last()?.0;
        let third_ns = end_ns.saturating_sub(start_ns) / 3;
        let gain = |thirds_back: u64| {
            history.at(end_ns - (thirds_back - 1) * third_ns) - history.at(end_ns - thirds_back * third_ns)
        };
        // A worker that is made anew gives its copies back.
        let goes_on =
            !subject.is_passing && 3 * third_ns >= MIN_RISE_NS && gain(1).min(gain(2)) >= bytes * RECENT_COPIES_SHARE;
        let per_second = goes_on.then(|| gain(1) / series::seconds(third_ns));
        let stack = case.stack(history.gainers(case.snapshot, &during_ns, COPIED)[0].0);
        let bytes = if goes_on { bytes } else { bytes * missed_by_sampling(subject) };
        let least = if goes_on { MIN_COPYING_BYTES } else { MIN_COPIED_BYTES };
        let seen = Copying { line: history.line, stack, per_second };
        (bytes >= least).then_some(Observation { subject, bytes, seen })
    };
    histories.iter().filter_map(observation).collect()
}

/// Fault hooks that are on only now and then see a short burst badly. The surveys say how much became private.
fn missed_by_sampling(subject: &Subject) -> f64 {
    let shared = subject.surveyed(|counters| Some(counters.breakdown?.anonymous_shared));
    let unshared = shared.first().zip(shared.last()).map_or(0.0, |(first, last)| first.1 - last.1);
    let factor = unshared / subject.counters.copied_bytes.unwrap_or(0).max(1) as f64;
    if (1.0..MAX_MISSED_COPIES).contains(&factor) { factor } else { 1.0 }
}

fn describe(case: &Case, group: &Cohort<Copying>) -> Option<Finding> {
    let Observation { subject, bytes, seen } = group.first();
    let tree = case.tree_size(&group.processes(), group.moment_ns());
    if group.bytes() < tree * if seen.per_second.is_some() { COPYING_SHARE } else { COPIED_SHARE } {
        return None;
    }
    let mut finding = group.finding(Claim::CopyOnWrite, Severity::Problem);
    finding.stack = Some(seen.stack);
    finding.bytes_per_second = seen.per_second.map(|_| group.sum(|seen| seen.per_second.unwrap_or(0.0)));
    finding.evidence.push(Evidence::LineCopied { bytes: *bytes, tree_bytes: tree });
    finding.evidence.extend(sharing(subject));
    finding.related = owners(case, subject, group.bytes());
    finding.remedies.push(remedy(case, seen.stack));
    Some(finding)
}

fn sharing(subject: &Subject) -> Option<Evidence> {
    subject
        .counters
        .breakdown
        .map(|it| Evidence::Sharing { private: it.anonymous_private, shared: it.anonymous_shared })
}

/// The lines of the process and its parent that mapped the pages.
fn owners(case: &Case, subject: &Subject, copied: f64) -> Vec<(StackId, Role)> {
    let family = [Some(subject.id), subject.process.info.parent];
    let sites = case.snapshot.sites.rows().iter();
    let sites = sites.filter(|(site, it)| it.copied_bytes > 0 && family.contains(&Some(site.process)));
    let mut sites: Vec<_> =
        sites.map(|(site, it)| (case.lines.of(site.stack), it.copied_bytes as f64, site.stack)).collect();
    sites.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
    let by_line = sites.chunk_by(|a, b| a.0 == b.0).filter(|sites| sites[0].0.known);
    let mut owners: Vec<_> = by_line.map(|sites| (sites.iter().map(|site| site.1).sum::<f64>(), sites[0].2)).collect();
    owners.retain(|(bytes, _)| *bytes >= copied / 10.0);
    owners.sort_by(|a, b| b.0.total_cmp(&a.0));
    let owner = |&(bytes, stack): &(f64, StackId)| (stack, Role::AllocatedCopiedPages(bytes.min(copied)));
    owners.iter().take(MAX_OWNERS).map(owner).collect()
}

fn remedy(case: &Case, stack: StackId) -> Remedy {
    let frames = case.snapshot.stacks.show(stack, Folding::None).frames;
    let mut inside = frames.iter().take_while(|frame| frame.kind != FrameKind::Python);
    let by_interpreter =
        frames[0].kind == FrameKind::Python || frames[0].module.is_some_and(|module| module.interpreter);
    let collecting = inside.any(|frame| {
        ["gc_collect", "GC_Collect", "deduce_unreachable"].iter().any(|name| frame.function.contains(name))
    });
    match (by_interpreter, collecting) {
        (true, true) => Remedy::FreezeCollector,
        (true, false) => Remedy::AvoidRefcounts,
        (false, _) => Remedy::AvoidWrites,
    }
}
