//! The same large data, held privately by several processes.

use super::subject::{Case, Sighting, Together};
use super::thresholds::*;
use super::words::{number, percent, size};
use super::{Cause, Finding, Related, Severity};
use crate::model::inspection::Copies;
use crate::model::{Folding, Origin, StackId};

pub fn find(case: &Case) -> Vec<Finding> {
    let mut sightings = Vec::new();
    for subject in &case.subjects {
        let copies = subject.inspection().into_iter().flat_map(|inspection| &inspection.copies);
        // Pages that were copied on write are mostly alike too, and have a rule of their own.
        let written = subject.figures.copied_bytes.unwrap_or(0);
        let large = copies.filter(|copies| copies.bytes as f64 >= LEAST_DUPLICATED_BYTES && copies.bytes / 2 > written);
        sightings.extend(large.map(|&seen| Sighting { subject, bytes: seen.bytes as f64, seen }));
    }
    let groups = Together::group(sightings, |copies| copies.original);
    groups.iter().filter_map(|group| describe(case, group)).collect()
}

fn describe(case: &Case, group: &Together<Copies>) -> Option<Finding> {
    let tree = case.tree_size(&group.processes(), group.moment_ns());
    if group.bytes() < tree * DUPLICATED_SHARE {
        return None;
    }
    let Sighting { subject, bytes, seen } = group.first();
    let mut finding = group.finding(Cause::Duplicated, Severity::Problem);
    let original = group.0.iter().find_map(|it| it.seen.original_stack);
    let copy = group.0.iter().find_map(|it| it.seen.stack);
    let frames = |stack: StackId| case.snapshot.stacks.show(stack, Folding::Plumbing).frames;
    let is_users = |stack: &StackId| frames(*stack).iter().any(|frame| frame.origin == Origin::User);
    let unpickled = copy.is_some_and(|stack| {
        frames(stack).iter().any(|frame| {
            frame.function.to_lowercase().contains("pickle")
                || frame.file.is_some_and(|file| file.ends_with("/spawn.py"))
        })
    });
    finding.stack = original.filter(is_users).or(copy).or(original);

    let (who, pid) = (case.who(&finding.processes), case.pid(seen.original));
    let each = if group.0.len() > 1 { format!("Each of {who}") } else { format!("Pid {}", case.pid(subject.id)) };
    let made = if unpickled { ", made by unpickling" } else { "" };
    finding.summary = format!(
        "{each} holds its own copy of {} that pid {pid} has{}{made}; sharing it would save {}.",
        size(*bytes),
        finding.stack.filter(is_users).map(|stack| format!(" from {}", case.name(stack))).unwrap_or_default(),
        size(group.bytes())
    );
    finding.evidence = vec![
        format!(
            "In pid {}, the content of {} is the same as in pid {pid} at {} of {} sampled places.",
            case.pid(subject.id),
            number(seen.blocks as f64, "private block"),
            seen.matches,
            seen.samples
        ),
        format!("The copies are {} of the tree's {}.", percent(group.bytes(), tree), size(tree)),
    ];
    let is_another = |stack: &StackId| finding.stack.is_some_and(|told| case.lines.of(told) != case.lines.of(*stack));
    finding.related.extend(copy.filter(is_another).map(|stack| Related { part: "made the copy".into(), stack }));
    finding.advice = vec![
        match unpickled {
            true => {
                "Put the data in shared memory before the workers start, so that only a handle is pickled: a \
                     tensor's `share_memory_()`, or `multiprocessing.shared_memory`."
            }
            false => "Load the data once, before the fork or into shared memory, and only read it in the workers.",
        }
        .into(),
        "Or keep it in a file that each process maps: `numpy.load(path, mmap_mode=\"r\")`.".into(),
    ];
    finding.doubt = (!finding.stack.iter().any(is_users))
        .then(|| "No line of yours was seen to allocate it. Start the job under alloctop to get that.".into());
    finding.processes.push(seen.original);
    Some(finding)
}
