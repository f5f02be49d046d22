//! One rank with all its processes, reduced to what a comparison with the others needs.

use std::collections::BTreeMap;

use super::findings::Key;
use crate::diagnosis::{Diagnosis, Severity};
use crate::model::members::{Members, evenly};
use crate::model::rank::Rank;
use crate::model::{Id, ProcessId, Snapshot};

const MOMENTS: usize = 64;
/// Growth is taken over at least this long, and until an exiting rank has freed one part in so many.
const LEAST_GROWTH_NS: u64 = 10_000_000_000;
const TEARDOWN_PARTS: u64 = 50;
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
    pub course: Vec<(u64, u64)>,
    pub watched_ns: u64,
    /// Its end, or the start of its teardown.
    until_ns: u64,
    pub(super) all_seen: bool,
    pub(super) shares: Vec<Share>,
}

/// A peer's part in a finding. That has only a total, which is split evenly among its processes.
pub struct Share {
    pub key: Key,
    pub related: Vec<Key>,
    pub severity: Severity,
    pub bytes: f64,
    pub bytes_per_second: Option<f64>,
    /// How long before the peer's teardown or end its evidence begins.
    pub lookback_ns: u64,
}

/// `ranks` has the one that each process works for.
pub fn of(node: usize, snapshot: &Snapshot, diagnosis: &Diagnosis, ranks: &[Option<Rank>]) -> Vec<Peer> {
    let has_ranks = ranks.iter().any(Option::is_some);
    let mut by_rank: BTreeMap<Option<Rank>, Vec<ProcessId>> = BTreeMap::new();
    for (index, rank) in ranks.iter().enumerate().filter(|(_, rank)| rank.is_some() == has_ranks) {
        by_rank.entry(*rank).or_default().push(ProcessId::new(index));
    }
    let mut peers: BTreeMap<_, _> =
        by_rank.into_iter().map(|(rank, ids)| (rank, Peer::new(node, rank, snapshot, &ids))).collect();
    for finding in &diagnosis.findings {
        let key = |stack| Key::new(&snapshot.stacks, finding.cause, stack);
        let (own, related): (_, Vec<_>) =
            (key(finding.stack), finding.related.iter().map(|it| key(Some(it.stack))).collect());
        let mut parts: BTreeMap<Option<Rank>, f64> = BTreeMap::new();
        for id in &finding.processes {
            *parts.entry(ranks[id.index()]).or_default() += 1.0 / finding.processes.len() as f64;
        }
        for (rank, part) in parts {
            let Some(peer) = peers.get_mut(&rank) else { continue };
            peer.shares.push(Share {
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
        let end_ns = processes().map(|process| process.last_seen_ns(snapshot)).max().unwrap_or(0).max(start_ns);
        let moments = evenly(start_ns, end_ns, MOMENTS);
        let course = members.series(&moments);
        // Its start-up and the freeing before its exit say nothing about how it ran.
        let has_exited = processes().all(|process| process.info.exit.is_some());
        let most = course[course.len() * 3 / 4..].iter().map(|(_, size)| *size).max().unwrap_or(0);
        let last_full = course.iter().rfind(|(_, size)| *size >= most - most / TEARDOWN_PARTS).filter(|_| has_exited);
        let until_ns = last_full.map_or(end_ns, |(time_ns, _)| *time_ns);
        let length_ns = (until_ns.saturating_sub(start_ns) / 2).max(LEAST_GROWTH_NS);
        let growth = members.lasting_growth(until_ns.saturating_sub(length_ns).max(start_ns), until_ns);
        let lasting = processes().filter(|process| !process.runs_during(&moments).is_empty());
        Self {
            node,
            rank,
            local_rank: processes().find_map(|process| process.info.rank_variables.local_rank),
            processes: ids.iter().map(|&id| (id, snapshot.processes[id].info.pid)).collect(),
            size: members.sizes(&moments).into_iter().flatten().max(),
            bytes_per_second: growth.map(|(growth, _)| growth.bytes_per_second),
            course,
            watched_ns: end_ns - start_ns,
            until_ns,
            all_seen: lasting.into_iter().all(|process| process.figures.coverage() >= ALL_SEEN),
            shares: Vec::new(),
        }
    }

    /// Its size, or for want of a survey how far that has risen.
    pub(super) fn most(&self) -> f64 {
        self.course.iter().map(|(_, size)| *size).max().unwrap_or(0) as f64
    }

    /// How fast it rose over its last so long, steadily or not. As a median it ignores a jump.
    pub(super) fn pace(&self, length_ns: u64) -> f64 {
        let during_ns = self.until_ns.saturating_sub(length_ns)..=self.until_ns;
        let points: Vec<_> = self.course.iter().filter(|(time_ns, _)| during_ns.contains(time_ns)).collect();
        let pairs = points.iter().zip(points.iter().skip(points.len().div_ceil(4))).filter(|(a, b)| a.0 < b.0);
        median(pairs.map(|(a, b)| (b.1 as f64 - a.1 as f64) * 1e9 / (b.0 - a.0) as f64)).unwrap_or(0.0)
    }
}

/// Of two in the middle, the lower.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}
