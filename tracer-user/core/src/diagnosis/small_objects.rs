//! Takes its line from a leak of Python's small objects that no holder has borne out.
//!
//! A trace sees only which line needed new pages. That is often one whose objects die at once, and leave their place to
//! those that another line keeps.

use super::finding::{Claim, Doubt, Evidence, Finding, Remedy};
use crate::model::Category;

pub fn withhold_lines(findings: &mut Vec<Finding>) {
    let is_unproved = |finding: &Finding| finding.doubts.contains(&Doubt::SmallObjects);
    for mut finding in findings.extract_if(.., |it| is_unproved(it)).collect::<Vec<_>>() {
        if let Some(first) = findings.iter_mut().find(|it| is_unproved(it) && it.processes == finding.processes) {
            first.scale(1.0 + finding.bytes as f64 / first.bytes.max(1) as f64);
            continue;
        }
        if finding.stack.take().is_some() {
            finding.claim = Claim::LeakWithoutLine(Some(Category::PythonArenas));
            finding.evidence.retain(|it| !matches!(it, Evidence::LineGained { .. }));
            finding.remedies = vec![Remedy::BoundContainers];
        }
        finding.related.clear();
        findings.push(finding);
    }
}
