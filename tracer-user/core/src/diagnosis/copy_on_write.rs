//! Pages that a fork left shared, and that one line makes the kernel copy.

use std::ops::Range;

use super::lines::{Course, Line, Measure};
use super::subject::{Case, Sighting, Subject, Together};
use super::thresholds::*;
use super::words::{percent, rate, size};
use super::{Cause, Finding, Related, Severity, trend};
use crate::model::{Folding, FrameKind, SiteKind, StackId};

const COPIED: Measure = |site, levels| (site.kind == SiteKind::Cow).then_some(levels.allocated_bytes);
const MOST_OWNERS: usize = 3;

struct Copying {
    line: Line,
    stack: StackId,
    /// Set if it goes on.
    per_second: Option<f64>,
}

pub fn find(case: &Case) -> Vec<Finding> {
    let sightings = case.subjects.iter().flat_map(|subject| sight(case, subject)).collect();
    let groups = Together::group(sightings, |seen| seen.line);
    groups.iter().filter_map(|group| describe(case, group)).collect()
}

/// A parent's copies cost memory only while a child that it had forked before them lives.
fn sharing_ns(case: &Case, subject: &Subject) -> Option<Range<u64>> {
    let end_ns = subject.during_ns.end;
    let children = case.subjects.iter().filter(|other| other.process.info.parent == Some(subject.id));
    let lasting = children.filter(|child| child.lives_at(end_ns.saturating_sub(TEARDOWN_NS)));
    let eldest_ns = lasting.map(|child| child.process.info.started_ns).min();
    let shares = subject.figures.breakdown.is_some_and(|breakdown| breakdown.anonymous_shared > 0);
    let own_ns = (subject.process.info.parent.is_some() || (shares && eldest_ns.is_none())).then_some(0);
    own_ns.or(eldest_ns).map(|start_ns| start_ns..end_ns)
}

fn sight<'a>(case: &Case, subject: &'a Subject<'a>) -> Vec<Sighting<'a, Copying>> {
    let mut courses = case.courses(subject, COPIED);
    courses.retain(|course| course.line.known && course.at(subject.during_ns.end) >= LEAST_COPYING_BYTES);
    let Some(during_ns) = (!courses.is_empty()).then(|| sharing_ns(case, subject)).flatten() else { return Vec::new() };
    let sighting = |course: &Course| {
        let bytes = (course.at(during_ns.end) - course.at(during_ns.start)).min(subject.size);
        let start_ns =
            course.within(&during_ns).iter().take_while(|point| point.1 == course.at(during_ns.start)).last();
        let start_ns = start_ns.map_or(during_ns.start, |point| point.0);
        let end_ns = course.within(&during_ns).last()?.0;
        let third_ns = end_ns.saturating_sub(start_ns) / 3;
        let gain = |thirds_back: u64| {
            course.at(end_ns - (thirds_back - 1) * third_ns) - course.at(end_ns - thirds_back * third_ns)
        };
        let goes_on = 3 * third_ns >= LEAST_RISE_NS && gain(1).min(gain(2)) >= bytes * RECENT_COPIES_SHARE;
        let per_second = goes_on.then(|| gain(1) / trend::seconds(third_ns));
        let stack = case.stack(course.gainers(case.snapshot, &during_ns, COPIED)[0].0);
        let bytes = if goes_on { bytes } else { bytes * missed_by_sampling(subject) };
        let least = if goes_on { LEAST_COPYING_BYTES } else { LEAST_COPIED_BYTES };
        (bytes >= least).then_some(Sighting { subject, bytes, seen: Copying { line: course.line, stack, per_second } })
    };
    courses.iter().filter_map(sighting).collect()
}

/// Fault hooks that are on only now and then see a short burst badly. The surveys say how much became private.
fn missed_by_sampling(subject: &Subject) -> f64 {
    let shared = subject.surveyed(|figures| Some(figures.breakdown?.anonymous_shared));
    let unshared = shared.first().zip(shared.last()).map_or(0.0, |(first, last)| first.1 - last.1);
    let factor = unshared / subject.figures.copied_bytes.unwrap_or(0).max(1) as f64;
    if (1.0..MOST_MISSED_COPIES).contains(&factor) { factor } else { 1.0 }
}

fn describe(case: &Case, group: &Together<Copying>) -> Option<Finding> {
    let Sighting { subject, bytes, seen } = group.first();
    let tree = case.tree_size(&group.processes(), group.moment_ns());
    if group.bytes() < tree * if seen.per_second.is_some() { COPYING_SHARE } else { COPIED_SHARE } {
        return None;
    }
    let mut finding = group.finding(Cause::CopyOnWrite, Severity::Problem);
    finding.stack = Some(seen.stack);
    finding.bytes_per_second = seen.per_second.map(|_| group.sum(|seen| seen.per_second.unwrap_or(0.0)));
    let going_on = finding.bytes_per_second.map(|speed| format!(", and goes on at ~{}", rate(speed)));
    finding.summary = format!(
        "No allocation explains this: {} writes to pages shared since a fork, which has copied ~{} in {}{}.",
        case.name(seen.stack),
        size(group.bytes()),
        case.who(&finding.processes),
        going_on.unwrap_or_default()
    );
    let pid = case.pid(subject.id);
    finding.evidence.push(format!(
        "This line copied ~{} in pid {pid}, which RSS does not show. All copies are {} of the tree's {}.",
        size(*bytes),
        percent(group.bytes(), tree),
        size(tree)
    ));
    finding.evidence.extend(subject.figures.breakdown.map(|all| {
        let (private, shared) = (size(all.anonymous_private as f64), size(all.anonymous_shared as f64));
        format!("At its last survey pid {pid} had {private} of its own, and {shared} still shared.")
    }));
    finding.related = owners(case, subject, group.bytes());
    finding.advice = advice(case, seen.stack);
    Some(finding)
}

/// The lines of the process and its parent that mapped the pages.
fn owners(case: &Case, subject: &Subject, copied: f64) -> Vec<Related> {
    let family = [Some(subject.id), subject.process.info.parent];
    let sites = case
        .snapshot
        .sites
        .rows()
        .iter()
        .filter(|(site, it)| it.copied_bytes > 0 && family.contains(&Some(site.process)));
    let mut sites: Vec<_> =
        sites.map(|(site, it)| (case.lines.of(site.stack), it.copied_bytes as f64, site.stack)).collect();
    sites.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
    let by_line = sites.chunk_by(|a, b| a.0 == b.0).filter(|sites| sites[0].0.known);
    let mut owners: Vec<_> = by_line.map(|sites| (sites.iter().map(|site| site.1).sum::<f64>(), sites[0].2)).collect();
    owners.retain(|(bytes, _)| *bytes >= copied / 10.0);
    owners.sort_by(|a, b| b.0.total_cmp(&a.0));
    let owner = |&(bytes, stack): &(f64, StackId)| Related {
        part: format!("allocated ~{} of the copied pages, before the fork", size(bytes.min(copied))),
        stack,
    };
    owners.iter().take(MOST_OWNERS).map(owner).collect()
}

fn advice(case: &Case, stack: StackId) -> Vec<String> {
    let frames = case.snapshot.stacks.show(stack, Folding::None).frames;
    let mut inside = frames.iter().take_while(|frame| frame.kind != FrameKind::Python);
    let by_interpreter =
        frames[0].kind == FrameKind::Python || frames[0].module.is_some_and(|module| module.interpreter);
    let collecting = inside.any(|frame| {
        ["gc_collect", "GC_Collect", "deduce_unreachable"].iter().any(|name| frame.function.contains(name))
    });
    let advice = match (by_interpreter, collecting) {
        (true, true) => {
            "The cyclic collector writes to every object that it visits. Call `gc.freeze()` before the fork."
        }
        (true, false) => {
            "Reading a Python object writes its reference count. Keep the data in one numpy array, tensor or Arrow \
             table, which has no count for each item."
        }
        (false, _) => {
            "Do not write to inherited data: keep what changes apart from what is only read, or map it as shared \
             memory if the workers may see each other's writes."
        }
    };
    vec![advice.into()]
}
