//! Runs the rules, in the order in which each leaves the rest to the next.

use std::cmp::Reverse;

use super::finding::{Cause, Finding};
use super::subject::Case;
use super::verdict::{self, Verdict};
use super::{
    backed, copy_on_write, cycles, devices, duplicated, first_touchers, focus, fragmentation, holders, huge_pages,
    kinds, leak, notes, retention, split, unexplained,
};
use crate::analysis::Outlook;
use crate::model::Snapshot;

const MAX_FINDINGS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    pub verdict: Verdict,
    /// Problems before notes, and among each the largest first.
    pub findings: Vec<Finding>,
    /// Growth that the verdict does not tell of.
    pub caveat: Option<Verdict>,
    pub outlook: Outlook,
    /// The part of its growth that no finding accounts for, in bytes a second.
    pub unexplained: f64,
}

pub fn diagnose(snapshot: &Snapshot) -> Diagnosis {
    let (case, mut outlook) = (Case::new(snapshot), Outlook::of_tree(snapshot));
    let (mut findings, garbage) = cycles::find(&case);
    // A heap that waits for the collector is half free after each collection.
    let collecting: Vec<_> = garbage.bytes.keys().copied().collect();
    findings.extend(leak::find(&case, &garbage));
    findings.extend(fragmentation::find(&case, &collecting));
    findings.extend(retention::find(&case, &collecting));
    findings.extend(duplicated::find(&case));
    findings.extend(copy_on_write::find(&case));
    findings.extend(copy_on_write::before_the_trace(&case, &findings));
    backed::apply(&case, &mut findings);
    let explained: Vec<_> = findings.iter().flat_map(Finding::stacks).map(|stack| case.lines.of(stack)).collect();
    findings.extend(unexplained::find(&case, &findings, &outlook));
    findings.extend(copy_on_write::missed_by_hooks(&case, &findings));
    findings.extend(notes::retained(&case, &explained));
    findings.extend(notes::churn(&case));
    huge_pages::apply(&case, &mut findings);
    holders::apply(&case, &mut findings);
    first_touchers::withhold_lines(&mut findings);
    merge_alike(&case, &mut findings);
    kinds::apply(&case, &mut findings);
    let unexplained = split::apply(&case, &mut findings, &mut outlook);
    findings.extend(devices::find(&case));
    // What has made a device run out comes before the error itself, if it is known.
    findings.sort_by_key(|it| {
        (it.severity, it.device().is_none() || !it.is_problem(), it.cause() == Cause::OutOfMemory, Reverse(it.bytes))
    });
    findings.truncate(MAX_FINDINGS);
    findings.iter_mut().for_each(|finding| finding.focus = focus::of(&case, finding));
    let (verdict, caveat) = verdict::conclude(&case, &findings, &outlook.trend, unexplained);
    Diagnosis { verdict, findings, caveat, outlook, unexplained }
}

/// Rules may come to the same keeper in different processes, by different ways.
fn merge_alike(case: &Case, findings: &mut Vec<Finding>) {
    findings.sort_by_key(|finding| finding.stack.is_none());
    for finding in std::mem::take(findings) {
        let key = |it: &Finding| {
            Some((it.cause(), it.severity, it.keeper.as_ref()?.name().to_owned(), it.bytes_per_second.is_some()))
        };
        let is_alike = |it: &&mut Finding| {
            key(it).is_some_and(|own| Some(own) == key(&finding))
                && finding.stack.zip(it.stack).is_none_or(|(a, b)| case.lines.of(a) == case.lines.of(b))
                && finding.processes.iter().all(|id| !it.processes.contains(id))
        };
        match findings.iter_mut().find(is_alike) {
            Some(first) => {
                first.bytes_per_second = first.bytes_per_second.zip(finding.bytes_per_second).map(|(a, b)| a + b);
                first.bytes = first.bytes.saturating_add(finding.bytes);
                first.processes.extend(finding.processes);
            }
            None => findings.push(finding),
        }
    }
}
