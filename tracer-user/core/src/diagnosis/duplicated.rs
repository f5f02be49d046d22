//! The same large data, held privately by several processes.

use foldhash::HashMap;

use super::finding::{Claim, Doubt, Evidence, Finding, Remedy, Role, Severity};
use super::observations::{Cohort, Observation};
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::{Folding, Origin};
use crate::model::{Copies, Inspection, StackId};

pub fn find(case: &Case) -> Vec<Finding> {
    let mut observations = Vec::new();
    for subject in &case.subjects {
        let copies = last_copies(subject).iter();
        // Pages that were copied on write are mostly alike too, and have a rule of their own.
        let written = subject.counters.copied_bytes.unwrap_or(0);
        let large = copies.filter(|copies| copies.bytes as f64 >= MIN_DUPLICATED_BYTES && copies.bytes / 2 > written);
        observations.extend(large.map(|&seen| Observation { subject, bytes: seen.bytes as f64, seen }));
    }
    // A worker that was surveyed before its parent has a sibling for its original.
    let originals: HashMap<_, _> =
        observations.iter().map(|it| ((it.subject.id, it.seen.bytes), it.seen.original)).collect();
    for Observation { seen, .. } in &mut observations {
        while let Some(&older) = originals.get(&(seen.original, seen.bytes)).filter(|&&it| it < seen.original) {
            (seen.original, seen.original_stack) = (older, None);
        }
    }
    let groups = Cohort::group(observations, |copies| copies.original);
    groups.iter().filter_map(|group| describe(case, group)).collect()
}

/// Workers exit together, and one that is surveyed just after another has gone no longer has an original.
fn last_copies<'a>(subject: &Subject<'a>) -> &'a [Copies] {
    let before_exits = subject.teardown_ns.and_then(|time_ns| subject.process.inspections.at(time_ns));
    let bytes = |it: &&Inspection| it.copies.iter().fold(0, |sum: u64, copies| sum.saturating_add(copies.bytes));
    before_exits.into_iter().chain(subject.inspection()).max_by_key(bytes).map_or(&[], |it| &it.copies)
}

fn describe(case: &Case, group: &Cohort<Copies>) -> Option<Finding> {
    let tree = case.tree_size(&group.processes(), group.moment_ns());
    if group.bytes() < tree * DUPLICATED_SHARE {
        return None;
    }
    let &Observation { bytes: bytes_each, seen, .. } = group.first();
    let original = group.0.iter().find_map(|it| it.seen.original_stack);
    let copy = group.0.iter().find_map(|it| it.seen.stack);
    let frames = |stack: StackId| case.snapshot.stacks.show(stack, Folding::Plumbing).frames;
    let is_users = |stack: &StackId| frames(*stack).iter().any(|frame| frame.origin == Origin::User);
    let is_unpickled = copy.is_some_and(|stack| {
        frames(stack).iter().any(|frame| {
            frame.function.to_lowercase().contains("pickle")
                || frame.file.is_some_and(|file| file.ends_with("/spawn.py"))
        })
    });
    let stack = original.filter(is_users).or(copy).or(original);
    let (original_pid, is_users_line) = (case.pid(seen.original), stack.iter().any(is_users));
    let claim = Claim::Duplicated { bytes_each, original_pid, is_unpickled, is_users_line };
    let mut finding = Finding { stack, ..group.finding(claim, Severity::Problem) };
    finding.processes.push(seen.original);
    finding.evidence =
        vec![Evidence::SameContent { copies: seen, original_pid }, Evidence::CopiesInTree { tree_bytes: tree }];
    let is_another = |copy: &StackId| stack.is_some_and(|told| case.lines.of(told) != case.lines.of(*copy));
    finding.related.extend(copy.filter(is_another).map(|stack| (stack, Role::MadeTheCopy)));
    finding.remedies = vec![if is_unpickled { Remedy::ShareBeforePickling } else { Remedy::LoadOnce }, Remedy::MapFile];
    finding.doubts.extend((!is_users_line).then_some(Doubt::CopyUnseen));
    Some(finding)
}
