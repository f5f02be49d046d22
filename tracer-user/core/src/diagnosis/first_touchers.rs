//! Takes its line from a leak if that line was only seen to need new pages, and no holder has borne it out.
//!
//! That is often a line whose blocks or objects die at once, and leave their place to those that another line keeps.

use super::finding::{Claim, Evidence, Finding, Remedy};

pub fn withhold_lines(findings: &mut Vec<Finding>) {
    for mut finding in findings.extract_if(.., |it| it.is_by_pages_alone()).collect::<Vec<_>>() {
        if let Some(first) = findings.iter_mut().find(|it| it.is_by_pages_alone() && it.processes == finding.processes)
        {
            first.scale(1.0 + finding.bytes as f64 / first.bytes.max(1) as f64);
            continue;
        }
        if finding.stack.take().is_some() {
            finding.claim = Claim::LeakWithoutLine(finding.main_category());
            finding.evidence.retain(|it| !matches!(it, Evidence::LineGained { .. }));
            finding.remedies.retain(|it| !matches!(it, Remedy::Stop(_)));
            finding.remedies.insert(0, Remedy::BoundContainers);
        }
        finding.related.clear();
        findings.push(finding);
    }
}
