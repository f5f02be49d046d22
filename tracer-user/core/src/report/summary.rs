//! The conclusions of a report. They own their data, so the TUI and the metrics keep them while the trace goes on.

use super::comparison::Comparison;
use super::findings::Merged;
use super::holders::{self, Answer};
use super::hosts::Host;
use super::node::Node;
use super::peers;
use super::remarks::Remark;
use crate::analysis::{Rise, State, Trend, Warning, warnings};
use crate::diagnosis::{Diagnosis, Finding, Verdict, diagnose};
use crate::model::{ProcessInfo, Snapshot};

/// Its times count from `started_unix_ns`, the start of the earliest node.
#[derive(Default)]
pub struct Summary {
    /// Several recordings were asked for, even if only one is left.
    pub is_merged: bool,
    pub nodes: Vec<Node>,
    /// Only if `is_merged`. The one with the least time left comes first.
    pub hosts: Vec<Host>,
    pub started_unix_ns: u64,
    pub duration_ns: u64,
    /// The first process of the first recording, unless the others ran something else.
    pub root: Option<ProcessInfo>,
    /// `None` only before a trace's first diagnosis.
    pub lead: Option<Lead>,
    /// Problems before notes, and among each the largest first.
    pub findings: Vec<Merged>,
    pub comparison: Comparison,
    pub holders: Vec<Answer>,
    pub caveats: Vec<Remark<Verdict>>,
    pub warnings: Vec<Remark<Warning>>,
}

/// What the report opens with.
pub enum Lead {
    FirstFinding,
    /// The verdict of the only node, or of the one that grows fastest.
    Node(usize, Verdict),
    AllSteady,
}

impl Summary {
    /// Its stacks are those of `snapshot`.
    pub fn of(snapshot: &Snapshot) -> Self {
        Self::new(snapshot, diagnose(snapshot))
    }

    pub fn new(snapshot: &Snapshot, Diagnosis { verdict, findings, caveat, outlook, unexplained }: Diagnosis) -> Self {
        let ranks = snapshot.working_ranks();
        let findings: Vec<_> = findings.into_iter().map(|finding| Merged::single(snapshot, finding, &ranks)).collect();
        let has_ranks = ranks.iter().any(Option::is_some);
        let peers = if has_ranks { peers::of(0, snapshot, &findings) } else { Vec::new() };
        Self {
            nodes: vec![Node::new("", snapshot, (outlook, unexplained), &ranks)],
            started_unix_ns: snapshot.trace.started_unix_ns,
            duration_ns: snapshot.time_ns,
            root: snapshot.processes.rows().first().map(|process| process.info.clone()),
            lead: Some(Lead::Node(0, verdict)),
            comparison: Comparison::new(peers, &findings, &snapshot.stacks),
            findings,
            holders: holders::of(snapshot),
            caveats: caveat.into_iter().map(Remark::Plain).collect(),
            warnings: warnings::of(snapshot).into_iter().map(Remark::Plain).collect(),
            ..Self::default()
        }
    }

    /// The node of a report that is not merged.
    pub fn only(&self) -> Option<&Node> {
        self.nodes.first().filter(|_| !self.is_merged)
    }

    pub fn is_steady(&self) -> bool {
        matches!(&self.lead, Some(Lead::AllSteady)) || matches!(&self.lead, Some(Lead::Node(_, it)) if it.is_steady())
    }

    /// The growth of all the nodes together, and the part of it that no finding accounts for.
    pub fn growth(&self) -> (Trend, f64) {
        let trends = || self.nodes.iter().map(|node| &node.outlook.trend);
        let state = trends().map(|it| it.state).max().unwrap_or_default();
        let counted = trends().filter(|it| it.growth().is_some() || state < State::Levelling);
        let rise = Rise { during_ns: 0..self.duration_ns, per_second: counted.map(|it| it.rise.per_second).sum() };
        let interval =
            trends().try_fold((0.0, 0.0), |sum, it| it.interval.map(|(low, high)| (sum.0 + low, sum.1 + high)));
        let whole = self.only().map_or(Trend { state, rise, interval }, |node| node.outlook.trend.clone());
        (whole, self.nodes.iter().map(|node| node.unexplained).sum())
    }

    /// The finding that the verdict tells of.
    pub fn leading(&self) -> Option<&Merged> {
        match self.lead.as_ref()? {
            Lead::FirstFinding => self.findings.first(),
            Lead::Node(_, Verdict::Finding(told)) => self.findings.iter().find(|it| it.finding.claim == told.claim),
            _ => None,
        }
    }

    pub fn first_problem(&self) -> Option<&Finding> {
        self.findings.first().map(|merged| &merged.finding).filter(|finding| finding.is_problem())
    }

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
