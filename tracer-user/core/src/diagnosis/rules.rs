//! Runs the rules, in the order in which each leaves the rest to the next.

use std::cmp::Reverse;

use super::finding::Finding;
use super::subject::Case;
use super::verdict::{self, Verdict};
use super::{backed, copy_on_write, cycles, duplicated, focus, fragmentation, holders, leak, notes, unexplained};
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
}

pub fn diagnose(snapshot: &Snapshot) -> Diagnosis {
    let (case, outlook) = (Case::new(snapshot), Outlook::of_tree(snapshot));
    let (mut findings, garbage) = cycles::find(&case);
    // A heap that waits for the collector is half free after each collection.
    let collecting: Vec<_> = garbage.bytes.keys().copied().collect();
    findings.extend(leak::find(&case, &garbage));
    findings.extend(fragmentation::find(&case, &collecting));
    findings.extend(duplicated::find(&case));
    findings.extend(copy_on_write::find(&case));
    findings.extend(backed::find(&case));
    let explained: Vec<_> = findings.iter().flat_map(Finding::stacks).map(|stack| case.lines.of(stack)).collect();
    findings.extend(unexplained::find(&case, &findings, &outlook));
    findings.extend(notes::retained(&case, &explained));
    findings.extend(notes::churn(&case));
    holders::apply(&case, &mut findings);
    findings.sort_by_key(|finding| (finding.severity, Reverse(finding.bytes)));
    findings.truncate(MAX_FINDINGS);
    findings.iter_mut().for_each(|finding| finding.focus = focus::of(&case, finding));
    let (verdict, caveat) = verdict::conclude(&case, &findings, &outlook);
    Diagnosis { verdict, findings, caveat, outlook }
}
