//! The findings of the JSON report.

use std::collections::BTreeSet;

use alloctop_core::diagnosis;
use alloctop_core::model::rank::Rank;
use alloctop_core::model::{Numbered, ProcessId, StackId, Stacks};
use serde::Serialize;

use super::{Frame, Source};
use crate::views::ReportOptions;

#[derive(Serialize)]
pub struct Finding<'a> {
    cause: &'static str,
    severity: &'static str,
    #[serde(flatten)]
    concerned: Concerned<'a>,
    bytes: u64,
    bytes_per_second: Option<f64>,
    from_ns: u64,
    to_ns: u64,
    #[serde(flatten)]
    place: Place<'a>,
    summary: &'a str,
    evidence: &'a [String],
    related: Vec<Related<'a>>,
    advice: String,
    doubt: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Concerned<'a> {
    pids: Vec<u32>,
    process_ids: Vec<usize>,
    hosts: Vec<&'a str>,
    ranks: Option<Vec<u32>>,
}

impl<'a> Concerned<'a> {
    /// Each process comes with its pid, and the rank that it works for.
    pub(super) fn new(processes: impl IntoIterator<Item = (Source<'a>, (ProcessId, u32, Option<Rank>))>) -> Self {
        let (mut pids, mut ids, mut hosts, mut ranks) =
            (Vec::new(), Numbered::default(), Numbered::default(), Vec::new());
        for (source, (id, pid, rank)) in processes {
            pids.extend(ids.insert(source.id(id)).then_some(pid));
            hosts.insert(source.host);
            ranks.extend(rank);
        }
        Self { pids, process_ids: ids.into_iter().collect(), hosts: hosts.into_iter().collect(), ranks: numbers(ranks) }
    }
}

/// In order; `None` if none is known.
pub fn numbers(ranks: impl IntoIterator<Item = Rank>) -> Option<Vec<u32>> {
    let numbers: BTreeSet<_> = ranks.into_iter().filter_map(Rank::global).collect();
    (!numbers.is_empty()).then(|| numbers.into_iter().collect())
}

#[derive(Serialize)]
struct Related<'a> {
    part: &'a str,
    #[serde(flatten)]
    place: Place<'a>,
}

#[derive(Default, Serialize)]
struct Place<'a> {
    lead: Option<Frame<'a>>,
    frames: Vec<Frame<'a>>,
}

impl<'a> Finding<'a> {
    pub fn new(
        stacks: &'a Stacks,
        finding: &'a diagnosis::Finding,
        concerned: Concerned<'a>,
        options: &ReportOptions,
    ) -> Self {
        let place = |stack: StackId| {
            let stack = stacks.show(stack, options.folding);
            Place {
                lead: Some(stack.lead().clone().into()),
                frames: stack.frames.into_iter().map(Frame::from).collect(),
            }
        };
        Self {
            cause: finding.cause.name(),
            severity: finding.severity.name(),
            concerned,
            bytes: finding.bytes,
            bytes_per_second: finding.bytes_per_second,
            from_ns: finding.during_ns.start,
            to_ns: finding.during_ns.end,
            place: finding.stack.map(place).unwrap_or_default(),
            summary: &finding.summary,
            evidence: &finding.evidence,
            related: finding.related.iter().map(|it| Related { part: &it.part, place: place(it.stack) }).collect(),
            advice: finding.advice.join(" "),
            doubt: finding.doubt.as_deref(),
        }
    }
}
