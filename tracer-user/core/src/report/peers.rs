//! One rank with all its processes, reduced to what a comparison with the others needs.

use std::collections::BTreeMap;

use super::findings::{FindingKey, Merged};
use crate::analysis::members::evenly;
use crate::analysis::{Members, growth, series};
use crate::diagnosis::Severity;
use crate::model::{Id, Part, ProcessId, Rank, Snapshot};

const MOMENTS: usize = 64;
/// Growth is taken over at least this long, and until an exiting rank has freed one part in so many.
const MIN_GROWTH_NS: u64 = 10_000_000_000;
const TEARDOWN_PARTS: f64 = 50.0;
/// With this coverage, the line that a finding blames is measured and no longer a guess.
const ALL_SEEN: f64 = 0.97;

pub struct Peer {
    pub node: usize,
    /// `None` for the whole of a recording that has no ranks.
    pub rank: Option<Rank>,
    pub local_rank: Option<u32>,
    /// With their pids, oldest first. Never empty.
    pub processes: Vec<(ProcessId, u32)>,
    /// Its largest PSS.
    pub size: Option<u64>,
    /// Its steady growth over the later half of its time.
    pub bytes_per_second: Option<f64>,
    /// Times in its recording, and its sizes then.
    pub sizes: Vec<(u64, f64)>,
    pub watched_ns: u64,
    /// Its end, or the start of its teardown.
    until_ns: u64,
    pub(super) all_seen: bool,
    pub(super) stakes: Vec<Stake>,
}

/// A peer's part in a finding. That has only a total, which is split evenly among its processes.
pub struct Stake {
    pub key: FindingKey,
    pub related: Vec<FindingKey>,
    pub severity: Severity,
    pub bytes: f64,
    pub bytes_per_second: Option<f64>,
    /// How long before the peer's teardown or end its evidence begins.
    pub lookback_ns: u64,
}

pub fn of(node: usize, snapshot: &Snapshot, findings: &[Merged]) -> Vec<Peer> {
    let ranks = snapshot.working_ranks();
    let has_ranks = ranks.iter().any(Option::is_some);
    let mut by_rank: BTreeMap<Option<Rank>, Vec<ProcessId>> = BTreeMap::new();
    for (index, rank) in ranks.iter().enumerate().filter(|(_, rank)| rank.is_some() == has_ranks) {
        by_rank.entry(*rank).or_default().push(ProcessId::new(index));
    }
    let mut peers: BTreeMap<_, _> =
        by_rank.into_iter().map(|(rank, ids)| (rank, Peer::new(node, rank, snapshot, &ids))).collect();
    for Merged { finding, .. } in findings {
        let key = |stack| FindingKey::new(&snapshot.stacks, finding.cause(), stack);
        let (own, related): (_, Vec<_>) =
            (key(finding.stack), finding.related.iter().map(|it| key(Some(it.0))).collect());
        let mut parts: BTreeMap<Option<Rank>, f64> = BTreeMap::new();
        for id in &finding.processes {
            *parts.entry(ranks[id.index()]).or_default() += 1.0 / finding.processes.len() as f64;
        }
        for (rank, part) in parts {
            let Some(peer) = peers.get_mut(&rank) else { continue };
            peer.stakes.push(Stake {
                key: own,
                related: related.clone(),
                severity: finding.severity,
                bytes: finding.bytes as f64 * part,
                bytes_per_second: finding.bytes_per_second.map(|rate| rate * part),
                lookback_ns: peer.until_ns.saturating_sub(finding.during_ns.start),
            });
        }
    }
    peers.into_values().collect()
}

impl Peer {
    fn new(node: usize, rank: Option<Rank>, snapshot: &Snapshot, ids: &[ProcessId]) -> Self {
        let members = Members::with_ids(snapshot, ids);
        let processes = || members.processes().iter();
        let start_ns = processes().map(|process| process.info.started_ns).min().unwrap_or(0);
        let end_ns = processes().map(|process| process.last_seen_ns(snapshot.time_ns)).max().unwrap_or(0).max(start_ns);
        let moments = evenly(start_ns, end_ns, MOMENTS);
        let sizes = members.series(&moments, |_, _| Part::default());
        // Its start-up and the freeing before its exit say nothing about how it ran.
        let has_exited = processes().all(|process| process.info.exit.is_some());
        let most = sizes[sizes.len() * 3 / 4..].iter().map(|(_, size)| *size).fold(0.0, f64::max);
        let last_full = sizes.iter().rfind(|(_, size)| *size >= most - most / TEARDOWN_PARTS).filter(|_| has_exited);
        let until_ns = last_full.map_or(end_ns, |(time_ns, _)| *time_ns);
        let length_ns = (until_ns.saturating_sub(start_ns) / 2).max(MIN_GROWTH_NS);
        let trend = growth::of(&members, until_ns.saturating_sub(length_ns).max(start_ns)..until_ns);
        let lasting = processes().filter(|process| !process.runs_during(&moments).is_empty());
        Self {
            node,
            rank,
            local_rank: processes().find_map(|process| process.info.rank_variables.local_rank),
            processes: ids.iter().map(|&id| (id, snapshot.processes[id].info.pid)).collect(),
            size: members.sizes(&moments).into_iter().flatten().max(),
            bytes_per_second: trend.growth().map(|rise| rise.per_second),
            sizes,
            watched_ns: end_ns - start_ns,
            until_ns,
            all_seen: lasting.into_iter().all(|process| process.counters.coverage() >= ALL_SEEN),
            stakes: Vec::new(),
        }
    }

    /// Its size, or for want of a survey how far that has risen.
    pub(super) fn most(&self) -> f64 {
        self.sizes.iter().map(|(_, size)| *size).fold(0.0, f64::max)
    }

    /// How fast it rose over its last so long, steadily or not. As a median it ignores a jump.
    pub(super) fn pace(&self, length_ns: u64) -> f64 {
        let during_ns = self.until_ns.saturating_sub(length_ns)..self.until_ns;
        series::median_slope(series::within(&self.sizes, &during_ns)).unwrap_or(0.0)
    }
}
