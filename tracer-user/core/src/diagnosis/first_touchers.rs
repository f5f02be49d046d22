//! Takes its line from a leak if that line was only seen to need new pages, and no holder has borne it out.
//!
//! That is often a line whose blocks or objects die at once, and leave their place to those that another line keeps.

use itertools::Itertools;

use super::finding::{Cause, Claim, Evidence, Finding, Remedy};

pub fn withhold_lines(findings: &mut Vec<Finding>) {
    // A note on memory that stays says of such a line only that it was the first to use the pages.
    let is_unproved = |it: &Finding| it.is_by_pages_alone() && it.cause() != Cause::Retained;
    for mut finding in findings.extract_if(.., |it| is_unproved(it)).collect::<Vec<_>>() {
        let lacks_line = |it: &Finding| is_unproved(it) || (it.cause() == Cause::Leak && it.stack.is_none());
        if let Some(first) = findings.iter_mut().find(|it| lacks_line(it) && it.processes == finding.processes) {
            let [own, more] = [&*first, &finding].map(|it| it.bytes_per_second.unwrap_or(0.0));
            let most = first.keeper_rate().map_or(f64::MAX, |rate| rate * first.processes.len() as f64);
            first.scale(((own + more).min(most) / own.max(1.0)).max(1.0));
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
    // Without its line, nothing sets a leak's share apart from the growth that no finding has.
    let growing = findings.iter().filter(|it| it.bytes_per_second.is_some() && it.device().is_none());
    let counts = growing.flat_map(|it| it.processes.clone()).counts();
    for finding in findings.iter_mut().filter(|it| is_unproved(it)) {
        let share = finding.evidence.iter().find_map(|it| match it {
            Evidence::ProcessGrew { share, .. } if *share > 0.0 => Some(*share),
            _ => None,
        });
        let is_alone = finding.processes.iter().all(|id| counts.get(id) == Some(&1));
        finding.scale(1.0 / share.filter(|_| is_alone).unwrap_or(1.0));
    }
}
