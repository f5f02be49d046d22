//! Transparent huge pages of which a program uses a sliver each.

use foldhash::HashSet;

use super::finding::{Cause, Claim, Evidence, Finding, Remedy, Severity};
use super::growers;
use super::sources::Source;
use super::subject::Case;
use super::thresholds::*;
use crate::analysis::Rise;

/// A leak of blocks that are filled with zeros looks the same, so this claims only growth in space that was there before.
pub fn apply(case: &Case, findings: &mut Vec<Finding>) {
    let mut told = HashSet::default();
    findings.retain_mut(|finding| match finding.cause() {
        Cause::FirstTouch | Cause::Unexplained if told.contains(&finding.processes[0]) => false,
        Cause::FirstTouch | Cause::Unexplained => {
            told.extend(claim(case, finding).iter().flat_map(|()| &finding.processes).copied());
            true
        }
        _ => true,
    });
}

fn claim(case: &Case, finding: &mut Finding) -> Option<()> {
    let subject = case.subjects.iter().find(|it| it.id == finding.processes[0])?;
    let per_second = finding.bytes_per_second? / finding.processes.len() as f64;
    let emptied = subject.surveyed_rate(&finding.during_ns, |counters| counters.empty_huge_bytes)?;
    let empty_bytes = subject.counters.empty_huge_bytes.filter(|_| emptied >= per_second * EMPTY_HUGE_SHARE)?;
    let rise = Rise { during_ns: finding.during_ns.clone(), per_second };
    finding.stack = finding.stack.or_else(|| growers::main_riser(case, subject, &rise, Source::Faults));
    (finding.claim, finding.severity) = (Claim::SparseHugePages, Severity::Problem);
    finding.evidence.push(Evidence::EmptyHugePages(empty_bytes));
    (finding.remedies, finding.doubts) = (vec![Remedy::AvoidHugePages], Vec::new());
    Some(())
}
