//! The ranks of the JSON report, and those of them that differ.

use alloctop_core::model::Rank;
use alloctop_core::report::{Difference, DifferenceKind, Report};
use alloctop_core::wording::ranks;
use itertools::izip;
use serde_json::{Value, json};

use super::objects::joined;
use super::source::Source;

/// `sources` has one for each recording.
pub fn ranks_and_outliers(Report { summary, stacks, .. }: &Report, sources: &[Source]) -> Value {
    let reason = |difference: &Difference| {
        let (kind, finding) = match difference.kind {
            DifferenceKind::Has(finding) => ("has_finding", Some(finding)),
            DifferenceKind::Lacks(finding) => ("lacks_finding", Some(finding)),
            DifferenceKind::Faster => ("grows_faster", None),
            DifferenceKind::Slower => ("grows_slower", None),
        };
        json!({"kind": kind, "finding": finding, "summary": ranks::difference(summary, stacks, difference)})
    };
    let (comparison, mut ranks, mut outliers) = (&summary.comparison, Vec::new(), Vec::new());
    for (peer, differences, compared) in izip!(&comparison.peers, comparison.by_peer(), &comparison.compared) {
        let who = json!({
            "rank": peer.rank.and_then(Rank::global),
            "local_rank": peer.local_rank,
            "host": sources[peer.node].host,
            "recording": peer.node,
            "pids": Value::from_iter(peer.processes.iter().map(|&(_, pid)| pid)),
            "process_ids": Value::from_iter(peer.processes.iter().map(|&(id, _)| sources[peer.node].id(id))),
        });
        let figures = json!({
            "traced_ns": peer.watched_ns,
            "largest_pss": peer.size,
            "growth_bytes_per_second": peer.bytes_per_second,
            "differs": compared.then_some(!differences.is_empty()),
        });
        ranks.push(joined([who.clone(), figures]));
        if !differences.is_empty() {
            outliers.push(joined([who, json!({"reasons": Value::from_iter(differences.into_iter().map(reason))})]));
        }
    }
    Value::from_iter([("ranks", ranks), ("outliers", outliers)])
}
