//! Sets the ranks of a job side by side, and sums up the recordings of its nodes.
//!
//! Each recording is diagnosed by itself, so its pids, times, mode and limits never meet another's. What is kept of it
//! here is small, and so only one snapshot is in memory at a time.

mod differences;
mod findings;
mod hosts;
mod peers;
mod places;
mod remarks;
mod stacks;

use std::collections::BTreeSet;

pub use differences::{Comparison, Difference, Way};
pub use findings::{Merged, Part};
pub use hosts::Host;
pub use peers::Peer;
pub use places::{Places, SummedPlace};
pub use remarks::Remarks;

use self::findings::Findings;
use crate::diagnosis::{Diagnosis, Severity};
use crate::format::{counted, listed};
use crate::model::growth::Growth;
use crate::model::rank::Rank;
use crate::model::totals::{Outlook, Total};
use crate::model::{Ending, ProcessInfo, Snapshot, Stacks, TraceInfo};

/// What is kept of one recording.
pub struct Node {
    /// Safe to print, and no other node's.
    pub name: String,
    pub trace: TraceInfo,
    pub duration_ns: u64,
    pub ending: Option<Ending>,
    pub lost_events: u64,
    pub processes: usize,
    pub ranks: BTreeSet<Rank>,
    /// As in [`Outlook`], but with no growth once nothing runs.
    pub total: Total,
    pub growth: Option<Growth>,
    pub is_running: bool,
}

impl Node {
    pub fn end_unix_ns(&self) -> u64 {
        self.trace.started_unix_ns.saturating_add(self.duration_ns)
    }
}

/// Its own times count from `started_unix_ns`, and all its text is safe to print.
pub struct Job {
    pub nodes: Vec<Node>,
    /// The one with the least time left comes first.
    pub hosts: Vec<Host>,
    pub started_unix_ns: u64,
    pub duration_ns: u64,
    /// The first process of the first recording.
    pub root: Option<ProcessInfo>,
    pub verdict: String,
    /// Problems before notes, and among each the largest first.
    pub findings: Vec<Merged>,
    /// Those of `findings`.
    pub stacks: Stacks,
    pub comparison: Comparison,
    pub caveats: Vec<String>,
    pub warnings: Vec<String>,
}

impl Job {
    pub fn processes(&self) -> usize {
        self.nodes.iter().map(|node| node.processes).sum()
    }

    pub fn lost_events(&self) -> u64 {
        self.nodes.iter().map(|node| node.lost_events).fold(0, u64::saturating_add)
    }

    /// When a node's recording began.
    pub fn offset_ns(&self, node: usize) -> u64 {
        self.nodes[node].trace.started_unix_ns - self.started_unix_ns
    }

    /// What all the nodes have in common, if they do.
    pub fn common<'a, T: PartialEq>(&'a self, of: impl Fn(&'a Node) -> T) -> Option<T> {
        let first = of(self.nodes.first()?);
        self.nodes.iter().all(|node| of(node) == first).then_some(first)
    }
}

/// Whether there was a moment at which all of some recordings ran, each given by its start and its end.
pub fn ran_together(spans: impl IntoIterator<Item = (u64, u64)>) -> bool {
    let common = spans.into_iter().reduce(|common, span| (common.0.max(span.0), common.1.min(span.1)));
    common.is_none_or(|(start, end)| start <= end)
}

/// Takes the recordings one by one.
#[derive(Default)]
pub struct Merging {
    nodes: Vec<Node>,
    root: Option<ProcessInfo>,
    peers: Vec<Peer>,
    findings: Findings,
    verdicts: Remarks,
    /// Of the nodes that are not steady, the verdict of the one that grows fastest, and its rate.
    unsteady: Option<(String, f64)>,
    caveats: Remarks,
    warnings: Remarks,
}

impl Merging {
    /// `name` and `warnings` are safe to print.
    pub fn add(&mut self, name: &str, snapshot: &Snapshot, diagnosis: &Diagnosis, warnings: &[String]) {
        let (node, ranks) = (self.nodes.len(), snapshot.working_ranks());
        self.findings.add(node, snapshot, diagnosis, &ranks);
        self.peers.extend(peers::of(node, snapshot, diagnosis, &ranks));
        self.verdicts.add(name, [&diagnosis.verdict]);
        self.caveats.add(name, &diagnosis.caveats);
        self.warnings.add(name, warnings);
        let processes = snapshot.processes.rows();
        self.root = self.root.take().or_else(|| Some(processes.first()?.info.clone()));
        let Outlook { total, growth, .. } = Outlook::of_tree(snapshot);
        let is_running = processes.iter().any(|process| process.info.exit.is_none());
        let rates = diagnosis.findings.iter().filter_map(|finding| finding.bytes_per_second);
        let rate = rates.chain(growth.map(|growth| growth.bytes_per_second)).fold(0.0, f64::max);
        if !diagnosis.is_steady && self.unsteady.as_ref().is_none_or(|(_, fastest)| rate > *fastest) {
            self.unsteady = Some((format!("{name}: {}", diagnosis.verdict), rate));
        }
        self.nodes.push(Node {
            name: name.into(),
            trace: snapshot.trace.clone(),
            duration_ns: snapshot.time_ns,
            ending: snapshot.ending,
            lost_events: snapshot.lost_events,
            processes: processes.len(),
            ranks: ranks.into_iter().flatten().collect(),
            total,
            // That of a tree that has exited is its climb to its largest, which is often only its start-up.
            growth: growth.filter(|_| is_running),
            is_running,
        });
    }

    /// `warnings` are about the choice of recordings, and are safe to print.
    pub fn finish(self, mut warnings: Vec<String>) -> Job {
        let Self { nodes, root, peers, findings, verdicts, unsteady, caveats, warnings: of_nodes } = self;
        let started_unix_ns = nodes.iter().map(|node| node.trace.started_unix_ns).min().unwrap_or(0);
        let duration_ns = nodes.iter().map(Node::end_unix_ns).max().unwrap_or(0) - started_unix_ns;
        let (findings, stacks, left_out) = findings.finish(&nodes, started_unix_ns);
        let topics: Vec<_> = findings.iter().map(|merged| differences::Topic::new(&stacks, &merged.finding)).collect();
        let comparison = Comparison::new(peers, &topics, &nodes);
        // Without a problem, the recordings' own verdicts say how far that can be trusted.
        let (verdict, reasons) = match findings.first().filter(|it| it.finding.severity == Severity::Problem) {
            Some(problem) => (problem.finding.summary.clone(), Vec::new()),
            None => {
                let steady = || format!("No problem was found in {}.", counted(nodes.len() as u64, "recording"));
                (unsteady.map_or_else(steady, |(verdict, _)| verdict), verdicts.sentences())
            }
        };
        warnings.extend(mismatches(&nodes));
        warnings
            .extend((left_out > 0).then(|| format!("{} are left out", counted(left_out as u64, "smaller finding"))));
        warnings.extend(of_nodes.sentences());
        let (hosts, caveats) = (hosts::of(&nodes), [reasons, caveats.sentences()].concat());
        Job {
            nodes,
            hosts,
            started_unix_ns,
            duration_ns,
            root,
            verdict,
            findings,
            stacks,
            comparison,
            caveats,
            warnings,
        }
    }
}

/// What makes the recordings' figures hard to add up.
fn mismatches(nodes: &[Node]) -> impl Iterator<Item = String> {
    let apart = !ran_together(nodes.iter().map(|node| (node.trace.started_unix_ns, node.end_unix_ns())));
    let apart = apart.then(|| {
        "by their clocks the recordings never all ran at once, so a sum over them is of different moments".to_owned()
    });
    let modes = nodes.iter().any(|node| node.trace.mode != nodes[0].trace.mode).then(|| {
        "the recordings are in different modes, so they do not see the same: light mode has no stacks of malloc's \
         blocks, and may blame another line"
            .to_owned()
    });
    [apart, modes].into_iter().flatten()
}

/// `rank 3 on node1`, `ranks 0-255 on 32 hosts`, or without ranks `node1, node2`. With no `nodes`, only the ranks.
fn who(places: impl IntoIterator<Item = (usize, Option<Rank>)>, nodes: &[Node]) -> String {
    const MOST_NAMED: usize = 3;
    let (mut ranks, mut with_ranks, mut without) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (node, rank) in places {
        ranks.extend(rank);
        if rank.is_some() { &mut with_ranks } else { &mut without }.insert(node);
    }
    let on = |some: BTreeSet<usize>| {
        let some: Vec<_> = some.into_iter().filter_map(|node| nodes.get(node)).collect();
        let hosts: BTreeSet<_> = some.iter().map(|node| &node.trace.host).collect();
        match some.len() {
            0 => None,
            1..=MOST_NAMED => Some(listed(some.iter().map(|node| &node.name), MOST_NAMED)),
            _ => Some(counted(hosts.len() as u64, "host")),
        }
    };
    let rest = without.difference(&with_ranks).filter_map(|&node| Some(&nodes.get(node)?.name));
    let rest = Some(listed(rest, MOST_NAMED)).filter(|names| !names.is_empty());
    let ranked =
        Rank::describe(ranks).map(|ranks| on(with_ranks).map_or(ranks.clone(), |on| format!("{ranks} on {on}")));
    ranked.into_iter().chain(rest).collect::<Vec<_>>().join(", and ")
}

/// What [`who`] gave, at the start of a sentence. A host's name keeps its case.
fn leading(who: String) -> String {
    let capital = [("rank ", "Rank "), ("ranks ", "Ranks "), ("local rank", "Local rank")];
    capital.into_iter().find_map(|(small, large)| Some(format!("{large}{}", who.strip_prefix(small)?))).unwrap_or(who)
}
