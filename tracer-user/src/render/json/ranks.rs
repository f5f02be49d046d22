//! The ranks of the JSON report, and those of them that differ.

use alloctop_core::model::Rank;
use alloctop_core::report::{DifferenceKind, Peer, Report};
use alloctop_core::wording::ranks;
use serde::Serialize;

use super::source::Source;

#[derive(Serialize)]
pub struct Ranks<'a> {
    ranks: Vec<Row<'a>>,
    outliers: Vec<Outlier<'a>>,
}

#[derive(Serialize)]
struct Who<'a> {
    rank: Option<u32>,
    local_rank: Option<u32>,
    host: &'a str,
    recording: usize,
    pids: Vec<u32>,
    process_ids: Vec<usize>,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    who: Who<'a>,
    traced_ns: u64,
    largest_pss: Option<u64>,
    growth_bytes_per_second: Option<f64>,
    differs: Option<bool>,
}

#[derive(Serialize)]
struct Outlier<'a> {
    #[serde(flatten)]
    who: Who<'a>,
    reasons: Vec<Reason>,
}

#[derive(Serialize)]
struct Reason {
    kind: &'static str,
    finding: Option<usize>,
    summary: String,
}

impl<'a> Ranks<'a> {
    /// `sources` has one for each recording.
    pub fn new(Report { summary, stacks, .. }: &Report, sources: &[Source<'a>]) -> Self {
        let comparison = &summary.comparison;
        let who = |peer: &Peer| Who {
            rank: peer.rank.and_then(Rank::global),
            local_rank: peer.local_rank,
            host: sources[peer.node].host,
            recording: peer.node,
            pids: peer.processes.iter().map(|(_, pid)| *pid).collect(),
            process_ids: peer.processes.iter().map(|(id, _)| sources[peer.node].id(*id)).collect(),
        };
        let (mut ranks, mut outliers) = (Vec::new(), Vec::new());
        for ((peer, differences), &compared) in
            comparison.peers.iter().zip(comparison.by_peer()).zip(&comparison.compared)
        {
            ranks.push(Row {
                who: who(peer),
                traced_ns: peer.watched_ns,
                largest_pss: peer.size,
                growth_bytes_per_second: peer.bytes_per_second,
                differs: compared.then_some(!differences.is_empty()),
            });
            let reasons = differences.iter().map(|difference| {
                let (kind, finding) = match difference.kind {
                    DifferenceKind::Has(finding) => ("has_finding", Some(finding)),
                    DifferenceKind::Lacks(finding) => ("lacks_finding", Some(finding)),
                    DifferenceKind::Faster => ("grows_faster", None),
                    DifferenceKind::Slower => ("grows_slower", None),
                };
                Reason { kind, finding, summary: ranks::difference(summary, stacks, difference) }
            });
            outliers.extend((!differences.is_empty()).then(|| Outlier { who: who(peer), reasons: reasons.collect() }));
        }
        Self { ranks, outliers }
    }
}
