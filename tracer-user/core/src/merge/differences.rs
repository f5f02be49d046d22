//! Which ranks differ from the others: by a finding, or by how fast they grow.
//!
//! Findings rest on thresholds and samples, so alike ranks may get unlike ones. A difference counts only if the ranks'
//! own figures bear it out.

use std::cmp::Reverse;

use super::findings::Key;
use super::peers::{self, Peer, Share, median};
use super::{Node, leading, who};
use crate::diagnosis::{Diagnosis, Finding, Severity, place_name};
use crate::format::{counted, per_minute};
use crate::model::{ProcessId, Snapshot, Stacks};

/// A rank that was traced for less, or for under half of the usual time, had no chance to show what the others do.
const LEAST_WATCHED_NS: u64 = 6_000_000_000;
/// Growth is far from the usual if it is this many times as fast or as slow, and this many median deviations away.
const FAR_TIMES: f64 = 2.0;
const FAR_DEVIATIONS: f64 = 5.0;
/// What the difference must have come to: this share of the rank's size, and this much.
const LEAST_SHARE: f64 = 0.02;
const LEAST_BYTES: f64 = (8 << 20) as f64;

#[derive(Default)]
pub struct Comparison {
    /// The ranks or, if there are none, the recordings.
    pub peers: Vec<Peer>,
    /// Those by a problem come first, then those by growth, then those by a note.
    pub differences: Vec<Difference>,
    /// Whether each of `peers` was compared.
    pub compared: Vec<bool>,
    /// A sentence on those that were not.
    pub caveat: Option<String>,
}

pub struct Difference {
    pub way: Way,
    /// Indices into [`Comparison::peers`].
    pub peers: Vec<usize>,
    /// One sentence.
    pub summary: String,
}

/// The numbers are indices into the findings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Has(usize),
    Lacks(usize),
    Faster,
    Slower,
}

/// A finding that ranks may have or lack.
pub struct Topic {
    key: Key,
    severity: Severity,
    name: String,
}

impl Topic {
    pub fn new(stacks: &Stacks, finding: &Finding) -> Self {
        let at = finding.stack.map(|stack| format!(" at {}", place_name(stacks, stack))).unwrap_or_default();
        let (key, name) = (Key::new(stacks, finding.cause, finding.stack), finding.cause.title().to_lowercase() + &at);
        Self { key, severity: finding.severity, name }
    }
}

impl Comparison {
    /// Of the ranks within one trace.
    pub fn of(snapshot: &Snapshot, diagnosis: &Diagnosis) -> Self {
        let ranks = snapshot.working_ranks();
        if ranks.iter().all(Option::is_none) {
            return Self::default();
        }
        let topics: Vec<_> = diagnosis.findings.iter().map(|finding| Topic::new(&snapshot.stacks, finding)).collect();
        Self::new(peers::of(0, snapshot, diagnosis, &ranks), &topics, &[])
    }

    /// `nodes` is empty within one trace.
    pub(super) fn new(mut peers: Vec<Peer>, topics: &[Topic], nodes: &[Node]) -> Self {
        peers.sort_by_key(|peer| (peer.rank.is_none(), peer.rank.and_then(|rank| rank.global()), peer.node, peer.rank));
        // A node of many ranks is not the peer of one rank.
        let by_rank = peers.iter().any(|peer| peer.rank.is_some());
        let of_kind = || peers.iter().filter(|peer| peer.rank.is_some() == by_rank);
        let usual_ns = -median(of_kind().map(|peer| -(peer.watched_ns as f64))).unwrap_or(0.0);
        let least_ns = LEAST_WATCHED_NS.max(usual_ns as u64 / 2);
        let is_fit =
            |peer: &Peer| peer.rank.is_some() == by_rank && peer.watched_ns >= least_ns && peer.course.len() > 1;
        let mut fit: Vec<_> = (0..peers.len()).filter(|&index| is_fit(&peers[index])).collect();
        if fit.len() < 2 {
            fit.clear();
        }
        let judge = Judge { peers: &peers, fit: &fit, nodes, noun: if by_rank { "rank" } else { "recording" } };
        let of_severity = |severity| {
            // A problem speaks for the note at the same place.
            let is_first = |index: usize| topics[..index].iter().all(|earlier| earlier.key != topics[index].key);
            let chosen = (0..topics.len()).filter(|&index| topics[index].severity == severity && is_first(index));
            chosen.filter_map(|index| judge.by_finding(index, &topics[index])).collect::<Vec<_>>()
        };
        let differences = [of_severity(Severity::Problem), judge.by_growth(), of_severity(Severity::Note)];
        let compared: Vec<_> = (0..peers.len()).map(|index| fit.binary_search(&index).is_ok()).collect();
        let caveat = judge.caveat(&compared);
        Self { differences: differences.into_iter().flatten().collect(), compared, caveat, peers }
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

    /// What a reader needs to know of it; nothing if there is only one rank.
    pub fn sentences(&self) -> Vec<String> {
        let compared = self.compared.iter().filter(|&&compared| compared).count();
        let noun = if self.peers.iter().any(|peer| peer.rank.is_some()) { "ranks" } else { "recordings" };
        let alike = (compared > 0 && self.differences.is_empty())
            .then(|| format!("None of the {compared} {noun} differs from the others."));
        self.differences.iter().map(|it| it.summary.clone()).chain(alike).chain(self.caveat.clone()).collect()
    }
}

struct Judge<'a> {
    peers: &'a [Peer],
    /// Those that are compared: none, or at least two.
    fit: &'a [usize],
    nodes: &'a [Node],
    noun: &'static str,
}

impl Judge<'_> {
    fn by_finding(&self, index: usize, topic: &Topic) -> Option<Difference> {
        let share_of = |peer: usize| {
            let shares = &self.peers[peer].shares;
            Some((peer, shares.iter().find(|share| (share.key, share.severity) == (topic.key, topic.severity))?))
        };
        let mut holders: Vec<_> = self.fit.iter().filter_map(|&peer| share_of(peer)).collect();
        holders.sort_by(|a, b| a.1.bytes.total_cmp(&b.1.bytes));
        // Churn holds no memory, so no figure could bear it out.
        let &(usual, share) = holders.get(holders.len() / 2).filter(|(_, share)| share.bytes > 0.0)?;
        let lacks = |&peer: &usize| lacks(&self.peers[peer], &self.peers[usual], share);
        let lacking: Vec<_> = self.fit.iter().copied().filter(lacks).collect();
        if 2 * lacking.len() >= self.fit.len() {
            let (others, end) = (self.others(lacking.len()), if lacking.len() == 1 { "s" } else { "" });
            let holders = holders.into_iter().map(|(peer, _)| peer).collect();
            return self.tell(
                Way::Has(index),
                holders,
                ["has", "have"],
                &format!("a finding that {others} lack{end}: {}", topic.name),
            );
        }
        let others = self.others(holders.len());
        let lacking = if holders.len() > lacking.len() { lacking } else { Vec::new() };
        self.tell(
            Way::Lacks(index),
            lacking,
            ["lacks", "lack"],
            &format!("a finding that {others} have: {}", topic.name),
        )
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
                && gap_bytes >= LEAST_BYTES.max(peer.most() * LEAST_SHARE)
        };
        let those = |is: &dyn Fn(&Peer, (f64, f64)) -> bool| -> Vec<usize> {
            self.fit.iter().zip(&rates).filter(|&(&peer, &rate)| is(&self.peers[peer], rate)).map(|it| *it.0).collect()
        };
        let faster = those(&|peer, (low, _)| is_far(peer, at_most, low, high_spread));
        let slower = those(&|peer, (_, high)| is_far(peer, high, at_least, low_spread));
        let ways = [(Way::Faster, faster, "faster"), (Way::Slower, slower, "more slowly")];
        ways.into_iter().filter_map(|(way, peers, how)| self.tell_growth(way, peers, how)).collect()
    }

    fn tell_growth(&self, way: Way, peers: Vec<usize>, how: &str) -> Option<Difference> {
        let rest: Vec<_> = self.fit.iter().copied().filter(|peer| peers.binary_search(peer).is_err()).collect();
        let rate = |some: &[usize]| {
            let rate = median(some.iter().map(|&peer| self.peers[peer].bytes_per_second.unwrap_or(0.0)));
            let rate = rate.filter(|&rate| rate > 0.0).map_or("no steady growth".into(), per_minute);
            if some.len() > 1 { format!("{rate} at the median") } else { rate }
        };
        let text = format!("far {how} than {}: {} against {}", self.others(rest.len()), rate(&peers), rate(&rest));
        self.tell(way, peers, ["grows", "grow"], &text)
    }

    fn others(&self, count: usize) -> String {
        counted(count as u64, &format!("other {}", self.noun))
    }

    fn who(&self, peers: &[usize]) -> String {
        who(peers.iter().map(|&peer| (self.peers[peer].node, self.peers[peer].rank)), self.nodes)
    }

    fn tell(&self, way: Way, mut peers: Vec<usize>, verbs: [&str; 2], rest: &str) -> Option<Difference> {
        peers.sort_unstable();
        let (who, verb) = (leading(self.who(&peers)), verbs[usize::from(peers.len() > 1)]);
        (!peers.is_empty()).then(|| Difference { way, peers, summary: format!("{who} {verb} {rest}.") })
    }

    fn caveat(&self, compared: &[bool]) -> Option<String> {
        let unfit: Vec<_> = (0..self.peers.len()).filter(|&peer| !compared[peer]).collect();
        let (unranked, brief): (Vec<_>, Vec<_>) =
            unfit.into_iter().partition(|&peer| self.noun == "rank" && self.peers[peer].rank.is_none());
        let brief = if brief.len() + self.fit.len() > 1 { brief } else { Vec::new() };
        let reasons = [(brief, "traced too briefly"), (unranked, "no ranks recorded")].into_iter();
        let told =
            reasons.filter(|(peers, _)| !peers.is_empty()).map(|(peers, why)| format!("{} ({why})", self.who(&peers)));
        told.reduce(|one, other| format!("{one}; {other}")).map(|told| format!("Not compared: {told}."))
    }
}

/// Whether `peer` is really without what `holder` has a share in.
fn lacks(peer: &Peer, holder: &Peer, share: &Share) -> bool {
    if peer.shares.iter().any(|it| it.key == share.key || it.related.contains(&share.key)) {
        return false;
    }
    let is_measured = share.severity == Severity::Problem && peer.all_seen && holder.all_seen;
    let kin = || peer.shares.iter().filter(|it| it.key.cause == share.key.cause);
    if is_measured && share.key.line.is_some() && kin().any(|it| it.key.line.is_some()) {
        return true;
    }
    // Samples may blame another line for the same memory.
    let amount =
        |it: &Share| if share.bytes_per_second.is_some() { it.bytes_per_second.unwrap_or(0.0) } else { it.bytes };
    let holders: f64 = holder.shares.iter().filter(|it| it.key.cause == share.key.cause).map(amount).sum();
    if kin().map(amount).sum::<f64>() >= holders - amount(share) / 2.0 {
        return false;
    }
    let [own, other] = [holder, peer].map(|it| it.pace(share.lookback_ns));
    match share.bytes_per_second {
        Some(rate) if own >= rate / 2.0 => own - other >= rate / 2.0,
        // A leak that the size of its process hides shows only in the calls.
        Some(_) if is_measured => true,
        _ => holder.most() - peer.most() >= share.bytes / 2.0,
    }
}
