//! Which ranks differ from the others: by a finding, or by how fast they grow.
//!
//! Findings rest on thresholds and samples, so alike ranks may get unlike ones. A difference counts only if the ranks'
//! own figures bear it out.

use std::cmp::Reverse;
use std::iter::chain;

use super::findings::{FindingKey, Merged};
use super::peers::{Peer, Stake};
use crate::diagnosis::Severity;
use crate::model::{ProcessId, Stacks};

/// A rank that was traced for less, or for under half of the usual time, had no chance to show what the others do.
const MIN_WATCHED_NS: u64 = 6_000_000_000;
/// Growth is far from the usual if it is this many times as fast or as slow, and this many median deviations away.
const FAR_TIMES: f64 = 2.0;
const FAR_DEVIATIONS: f64 = 5.0;
/// What the difference must have come to: this share of the rank's size, and this much.
const MIN_SHARE: f64 = 0.02;
const MIN_BYTES: f64 = (8 << 20) as f64;

#[derive(Default)]
pub struct Comparison {
    /// The ranks or, if there are none, the recordings.
    pub peers: Vec<Peer>,
    /// Those by a problem come first, then those by growth, then those by a note.
    pub differences: Vec<Difference>,
    /// Whether each of `peers` was compared.
    pub compared: Vec<bool>,
}

pub struct Difference {
    pub kind: DifferenceKind,
    /// Indices into [`Comparison::peers`].
    pub peers: Vec<usize>,
    /// How many they are compared with.
    pub others: usize,
    /// For a difference in growth: their median rate, and that of the others.
    pub rates: [f64; 2],
}

/// The numbers are indices into the findings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DifferenceKind {
    Has(usize),
    Lacks(usize),
    Faster,
    Slower,
}

impl Comparison {
    pub(super) fn new(mut peers: Vec<Peer>, findings: &[Merged], stacks: &Stacks) -> Self {
        peers.sort_by_key(|peer| (peer.rank.is_none(), peer.rank.and_then(|rank| rank.global()), peer.node, peer.rank));
        // A node of many ranks is not the peer of one rank.
        let by_rank = peers.iter().any(|peer| peer.rank.is_some());
        let of_kind = || peers.iter().filter(|peer| peer.rank.is_some() == by_rank);
        let usual_ns = -median(of_kind().map(|peer| -(peer.watched_ns as f64))).unwrap_or(0.0);
        let least_ns = MIN_WATCHED_NS.max(usual_ns as u64 / 2);
        let is_fit =
            |peer: &Peer| peer.rank.is_some() == by_rank && peer.watched_ns >= least_ns && peer.sizes.len() > 1;
        let mut fit: Vec<_> = (0..peers.len()).filter(|&index| is_fit(&peers[index])).collect();
        if fit.len() < 2 {
            fit.clear();
        }
        let judge = Comparer { peers: &peers, fit: &fit };
        let keys: Vec<_> = findings.iter().map(|merged| FindingKey::of(stacks, &merged.finding)).collect();
        let of_severity = |severity| {
            // A problem speaks for the note at the same line.
            let is_first = |index: usize| !keys[..index].contains(&keys[index]);
            let chosen =
                (0..keys.len()).filter(|&index| findings[index].finding.severity == severity && is_first(index));
            chosen.filter_map(|index| judge.by_finding(index, keys[index], severity)).collect::<Vec<_>>()
        };
        let differences = [of_severity(Severity::Problem), judge.by_growth(), of_severity(Severity::Note)];
        let compared: Vec<_> = (0..peers.len()).map(|index| fit.binary_search(&index).is_ok()).collect();
        Self { differences: differences.into_iter().flatten().collect(), compared, peers }
    }

    /// The differences of each of `peers`.
    pub fn by_peer(&self) -> Vec<Vec<&Difference>> {
        let mut by_peer = vec![Vec::new(); self.peers.len()];
        for difference in &self.differences {
            difference.peers.iter().for_each(|&peer| by_peer[peer].push(difference));
        }
        by_peer
    }

    /// The oldest process of each rank that differs.
    pub fn odd_processes(&self) -> impl Iterator<Item = ProcessId> {
        self.differences.iter().flat_map(|it| &it.peers).map(|&peer| self.peers[peer].processes[0].0)
    }

    /// Indices into `peers`: those that differ, and then those that grow fastest and are largest.
    pub fn by_interest(&self) -> Vec<usize> {
        let (by_peer, mut order) = (self.by_peer(), (0..self.peers.len()).collect::<Vec<_>>());
        order.sort_by_key(|&index| {
            let Peer { bytes_per_second, size, .. } = self.peers[index];
            (by_peer[index].is_empty(), Reverse((bytes_per_second.map(|rate| rate as u64), size)))
        });
        order
    }

    /// Whether ranks are compared, and not whole recordings.
    pub fn is_by_rank(&self) -> bool {
        self.peers.iter().any(|peer| peer.rank.is_some())
    }

    /// The peers that were left out: those traced too briefly, and those without a rank among ranks.
    pub fn not_compared(&self) -> [Vec<usize>; 2] {
        let (left_out, is_by_rank) = ((0..self.peers.len()).filter(|&peer| !self.compared[peer]), self.is_by_rank());
        let (unranked, brief): (Vec<_>, _) = left_out.partition(|&peer| is_by_rank && self.peers[peer].rank.is_none());
        // One alone has nothing to be compared with.
        [if self.peers.len() - unranked.len() > 1 { brief } else { Vec::new() }, unranked]
    }
}

struct Comparer<'a> {
    peers: &'a [Peer],
    /// Those that are compared: none, or at least two.
    fit: &'a [usize],
}

impl Comparer<'_> {
    fn by_finding(&self, index: usize, key: FindingKey, severity: Severity) -> Option<Difference> {
        let stake_of = |peer: usize| {
            let stakes = &self.peers[peer].stakes;
            Some((peer, stakes.iter().find(|stake| (stake.key, stake.severity) == (key, severity))?))
        };
        let mut holders: Vec<_> = self.fit.iter().filter_map(|&peer| stake_of(peer)).collect();
        holders.sort_by(|a, b| a.1.bytes.total_cmp(&b.1.bytes));
        // Churn holds no memory, so no figure could bear it out.
        let &(usual, stake) = holders.get(holders.len() / 2).filter(|(_, stake)| stake.bytes > 0.0)?;
        let lacks = |&peer: &usize| lacks(&self.peers[peer], &self.peers[usual], stake);
        let lacking: Vec<_> = self.fit.iter().copied().filter(lacks).collect();
        if 2 * lacking.len() >= self.fit.len() {
            let holders = holders.into_iter().map(|(peer, _)| peer).collect();
            return Difference::new(DifferenceKind::Has(index), holders, lacking.len());
        }
        (holders.len() > lacking.len())
            .then(|| Difference::new(DifferenceKind::Lacks(index), lacking, holders.len()))?
    }

    fn by_growth(&self) -> Vec<Difference> {
        // The steady rate may be that of a start-up, and the pace that of one tooth of a saw, so both must agree.
        let bounds = |peer: &Peer| {
            let (steady, pace) = (peer.bytes_per_second.unwrap_or(0.0), peer.pace(peer.watched_ns / 2).max(0.0));
            (steady.min(pace), steady.max(pace))
        };
        let rates: Vec<_> = self.fit.iter().map(|&peer| bounds(&self.peers[peer])).collect();
        let usual = |of: fn(&(f64, f64)) -> f64| {
            let usual = median(rates.iter().map(of)).unwrap_or(0.0);
            (usual, median(rates.iter().map(|rate| (of(rate) - usual).abs())).unwrap_or(0.0))
        };
        let ((at_least, low_spread), (at_most, high_spread)) = (usual(|rate| rate.0), usual(|rate| rate.1));
        let is_far = |peer: &Peer, slow: f64, fast: f64, spread: f64| {
            let gap_bytes = (fast - slow) * peer.watched_ns as f64 / 1e9;
            fast >= FAR_TIMES * slow
                && fast - slow >= FAR_DEVIATIONS * spread
                && gap_bytes >= MIN_BYTES.max(peer.most() * MIN_SHARE)
        };
        let those = |is: &dyn Fn(&Peer, (f64, f64)) -> bool| -> Vec<usize> {
            self.fit.iter().zip(&rates).filter(|&(&peer, &rate)| is(&self.peers[peer], rate)).map(|it| *it.0).collect()
        };
        let faster = those(&|peer, (low, _)| is_far(peer, at_most, low, high_spread));
        let slower = those(&|peer, (_, high)| is_far(peer, high, at_least, low_spread));
        chain(self.with_rates(DifferenceKind::Faster, faster), self.with_rates(DifferenceKind::Slower, slower))
            .collect()
    }

    fn with_rates(&self, kind: DifferenceKind, peers: Vec<usize>) -> Option<Difference> {
        let rest: Vec<_> = self.fit.iter().copied().filter(|peer| peers.binary_search(peer).is_err()).collect();
        let rate = |some: &[usize]| median(some.iter().map(|&peer| self.peers[peer].bytes_per_second.unwrap_or(0.0)));
        let rates = [&peers, &rest].map(|some| rate(some).unwrap_or(0.0));
        Some(Difference { rates, ..Difference::new(kind, peers, rest.len())? })
    }
}

impl Difference {
    fn new(kind: DifferenceKind, mut peers: Vec<usize>, others: usize) -> Option<Self> {
        peers.sort_unstable();
        (!peers.is_empty()).then_some(Self { kind, peers, others, rates: [0.0; 2] })
    }
}

/// Of two in the middle, the lower.
fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// Whether `peer` is really without what `holder` has a share in.
fn lacks(peer: &Peer, holder: &Peer, stake: &Stake) -> bool {
    if peer.stakes.iter().any(|it| it.key == stake.key || it.related.contains(&stake.key)) {
        return false;
    }
    let is_measured = stake.severity == Severity::Problem && peer.all_seen && holder.all_seen;
    let kin = || peer.stakes.iter().filter(|it| it.key.cause == stake.key.cause);
    if is_measured && stake.key.line.is_some() && kin().any(|it| it.key.line.is_some()) {
        return true;
    }
    // Samples may blame another line for the same memory.
    let amount =
        |it: &Stake| if stake.bytes_per_second.is_some() { it.bytes_per_second.unwrap_or(0.0) } else { it.bytes };
    let holders: f64 = holder.stakes.iter().filter(|it| it.key.cause == stake.key.cause).map(amount).sum();
    if kin().map(amount).sum::<f64>() >= holders - amount(stake) / 2.0 {
        return false;
    }
    let [own, other] = [holder, peer].map(|it| it.pace(stake.lookback_ns));
    match stake.bytes_per_second {
        Some(rate) if own >= rate / 2.0 => own - other >= rate / 2.0,
        // A leak that the size of its process hides shows only in the calls.
        Some(_) if is_measured => true,
        _ => holder.most() - peer.most() >= stake.bytes / 2.0,
    }
}
