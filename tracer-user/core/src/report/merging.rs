//! Makes one report of many recordings, which it takes one by one.

use std::borrow::Cow;

use super::comparison::Comparison;
use super::findings::Findings;
use super::holders::{self, Answer};
use super::hosts;
use super::node::{self, Node};
use super::peers::{self, Peer};
use super::remarks::{Remark, Remarks};
use super::sites::Summed;
use super::stacks::Store;
use super::summary::{Lead, Summary};
use super::whole::{Report, ReportOptions};
use crate::analysis::{Warning, warnings};
use crate::diagnosis::Verdict;
use crate::model::ProcessInfo;

pub struct Merging<'a> {
    options: &'a ReportOptions,
    nodes: Vec<Node>,
    root: Option<ProcessInfo>,
    peers: Vec<Peer>,
    store: Store,
    findings: Findings,
    holders: Vec<Answer>,
    summed: Summed,
    verdicts: Remarks<Verdict>,
    /// Of the nodes that are not steady, the one that grows fastest, its verdict and its rate.
    unsteady: Option<(usize, Verdict, f64)>,
    caveats: Remarks<Verdict>,
    warnings: Remarks<Warning>,
}

impl<'a> Merging<'a> {
    pub fn new(options: &'a ReportOptions) -> Self {
        let (nodes, root, peers, store, findings, summed, verdicts, unsteady, caveats, warnings) = Default::default();
        Self {
            options,
            nodes,
            root,
            peers,
            store,
            findings,
            holders: Vec::new(),
            summed,
            verdicts,
            unsteady,
            caveats,
            warnings,
        }
    }

    /// So that a view can be narrowed to one of a few.
    pub fn keep_sites_apart(&mut self) {
        self.summed.by_node = true;
    }

    /// `name` is safe to print. A view that has written the recording's own sites has no use for their sums.
    pub fn add(&mut self, name: &str, report: Report, sum_sites: bool) {
        let Summary { mut nodes, root, lead, findings, caveats, holders, .. } = report.summary;
        let (Some(snapshot), Some(Lead::Node(_, mut verdict))) = (report.snapshot, lead) else { return };
        let (index, node) = (self.nodes.len(), Node { name: name.into(), ..nodes.remove(0) });
        self.peers.extend(peers::of(index, snapshot, &findings));
        if sum_sites {
            self.summed.add(index, snapshot, self.options.folding, self.options.grouping, &mut self.store);
        }
        if let Verdict::Finding(finding) = &mut verdict {
            finding.map_stacks(|stack| self.store.copy(&snapshot.stacks, stack));
        }
        let rates = findings.iter().filter_map(|merged| merged.bytes_per_second);
        let rate = rates.chain(node.outlook.bytes_per_second()).fold(0.0, f64::max);
        if !verdict.is_steady() && self.unsteady.as_ref().is_none_or(|&(.., fastest)| rate > fastest) {
            self.unsteady = Some((index, verdict.clone(), rate));
        }
        self.verdicts.add_verdict(name, verdict, &self.store.stacks);
        for caveat in caveats {
            if let Remark::Plain(caveat) = caveat {
                self.caveats.add_verdict(name, caveat, &self.store.stacks);
            }
        }
        self.warnings.add_warnings(name, warnings::of(snapshot));
        self.findings.add(index, &snapshot.stacks, findings, &mut self.store);
        holders::merge(&mut self.holders, index, holders);
        let is_alike = |first: &ProcessInfo| root.as_ref().is_none_or(|it| it.command == first.command);
        self.root = if index == 0 { root } else { self.root.take().filter(is_alike) };
        self.nodes.push(node);
    }

    /// `notices` are about the choice of recordings.
    pub fn finish(self, notices: Vec<String>) -> Report<'a> {
        let Self { options, nodes, root, store: Store { stacks, .. }, summed, .. } = self;
        let spans = || nodes.iter().map(Node::span_ns);
        let started_unix_ns = spans().map(|(start, _)| start).min().unwrap_or(0);
        let duration_ns = spans().map(|(_, end)| end).max().unwrap_or(0) - started_unix_ns;
        let (findings, left_out) = self.findings.finish(|node| nodes[node].trace.started_unix_ns - started_unix_ns);
        // Without a problem, the recordings' own verdicts say how far that can be trusted.
        let (lead, mut caveats) = match self.unsteady {
            _ if findings.first().is_some_and(|merged| merged.finding.is_problem()) => (Lead::FirstFinding, Vec::new()),
            Some((node, verdict, _)) => (Lead::Node(node, verdict), self.verdicts.finish()),
            None => (Lead::AllSteady, self.verdicts.finish()),
        };
        caveats.extend(self.caveats.finish());
        let of_all = [
            (!node::ran_together(spans())).then_some(Warning::NeverTogether),
            nodes.iter().any(|node| node.trace.mode != nodes[0].trace.mode).then_some(Warning::DifferentModes),
            (left_out > 0).then_some(Warning::FindingsLeftOut(left_out)),
        ];
        let of_all = notices.into_iter().map(Warning::Notice).chain(of_all.into_iter().flatten()).map(Remark::Plain);
        let summary = Summary {
            is_merged: true,
            hosts: hosts::of(&nodes),
            nodes,
            started_unix_ns,
            duration_ns,
            root,
            lead: Some(lead),
            comparison: Comparison::new(self.peers, &findings, &stacks),
            findings,
            holders: self.holders,
            caveats,
            warnings: of_all.chain(self.warnings.finish()).collect(),
        };
        Report { summary, options, stacks: Cow::Owned(stacks), snapshot: None, summed }
    }
}
