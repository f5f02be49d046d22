//! Says why memory grows: pure rules over a snapshot, so that better rules improve old recordings too.
//!
//! Each rule looks at one process at a time, and what it sees at the same place in several becomes one finding.
//! `thresholds` holds every number that decides a verdict.

mod allocators;
mod backed;
mod blame;
mod copy_on_write;
mod cycles;
mod duplicated;
mod finding;
mod fragmentation;
mod growth;
mod habits;
mod leak;
mod lines;
mod notes;
mod steps;
mod subject;
#[cfg(test)]
mod tests;
mod thresholds;
mod trend;
mod unexplained;
mod verdict;
mod words;

use std::cmp::Reverse;

pub use finding::{Cause, Diagnosis, Finding, Related, Severity};
pub use lines::name as place_name;
use subject::Case;

use crate::model::Snapshot;
use crate::model::totals::Outlook;

const MOST_FINDINGS: usize = 32;

pub fn diagnose(snapshot: &Snapshot) -> Diagnosis {
    let case = Case::new(snapshot);
    let (mut findings, garbage) = cycles::find(&case);
    // A heap that waits for the collector is half free after each collection.
    let collecting: Vec<_> = garbage.bytes.keys().copied().collect();
    findings.extend(leak::find(&case, &garbage));
    findings.extend(fragmentation::find(&case, &collecting));
    findings.extend(duplicated::find(&case));
    findings.extend(copy_on_write::find(&case));
    findings.extend(backed::find(&case));
    let places =
        findings.iter().flat_map(|it| it.stack.into_iter().chain(it.related.iter().map(|related| related.stack)));
    let explained: Vec<_> = places.map(|stack| case.lines.of(stack)).collect();
    let tree = Outlook::of_tree(snapshot);
    findings.extend(unexplained::find(&case, &findings, &tree));
    findings.extend(notes::retained(&case, &explained));
    findings.extend(notes::churn(&case));
    findings.sort_by_key(|finding| (finding.severity, Reverse(finding.bytes)));
    findings.truncate(MOST_FINDINGS);

    verdict::conclude(&case, findings, &tree)
}
