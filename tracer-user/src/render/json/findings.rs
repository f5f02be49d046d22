//! The findings of the JSON report.

use std::ops::Range;

use alloctop_core::model::{Numbered, StackId};
use alloctop_core::report::{Merged, Report, Share};
use alloctop_core::wording::findings::Sentences;
use alloctop_core::wording::summary;
use serde::Serialize;

use super::sites::Frame;
use super::source::{Source, rank_numbers};

#[derive(Serialize)]
pub struct Finding<'a> {
    cause: &'static str,
    severity: &'static str,
    #[serde(flatten)]
    extent: Extent<'a>,
    #[serde(flatten)]
    stack: Stack<'a>,
    summary: String,
    evidence: Vec<String>,
    related: Vec<Related<'a>>,
    advice: String,
    doubt: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<Part<'a>>,
}

/// Who has how much of it, and when.
#[derive(Default, Serialize)]
struct Extent<'a> {
    pids: Vec<u32>,
    process_ids: Numbered<usize>,
    hosts: Numbered<&'a str>,
    ranks: Option<Vec<u32>>,
    bytes: u64,
    bytes_per_second: Option<f64>,
    from_ns: u64,
    to_ns: u64,
}

#[derive(Serialize)]
struct Part<'a> {
    recording: usize,
    #[serde(flatten)]
    extent: Extent<'a>,
}

#[derive(Serialize)]
struct Related<'a> {
    part: String,
    #[serde(flatten)]
    stack: Stack<'a>,
}

#[derive(Default, Serialize)]
struct Stack<'a> {
    lead: Option<Frame<'a>>,
    frames: Vec<Frame<'a>>,
}

impl<'a> Finding<'a> {
    pub fn new(report: &'a Report, merged: &Merged, sources: &[Source<'a>]) -> Self {
        let stack = |stack: StackId| {
            let stack = report.show(stack);
            Stack {
                lead: Some(stack.lead().clone().into()),
                frames: stack.frames.into_iter().map(Frame::from).collect(),
            }
        };
        let extent = |shares: &[Share], bytes, bytes_per_second, during_ns: &Range<u64>| {
            let mut all =
                Extent { bytes, bytes_per_second, from_ns: during_ns.start, to_ns: during_ns.end, ..Extent::default() };
            let processes =
                || shares.iter().flat_map(|share| share.processes.iter().map(|it| (sources[share.node], it)));
            for (source, &(id, pid, _)) in processes() {
                all.pids.extend(all.process_ids.insert(source.id(id)).then_some(pid));
                all.hosts.insert(source.host);
            }
            Extent { ranks: rank_numbers(processes().filter_map(|(_, (.., rank))| *rank)), ..all }
        };
        let part = |it: &Share| Part {
            recording: it.node,
            extent: extent(std::slice::from_ref(it), it.bytes, it.bytes_per_second, &it.during_ns),
        };
        let Sentences { summary, evidence, related, advice, doubt } =
            summary::finding(&report.summary, &report.stacks, merged);
        Self {
            cause: merged.finding.cause().name(),
            severity: merged.finding.severity.name(),
            extent: extent(&merged.shares, merged.bytes, merged.bytes_per_second, &merged.during_ns),
            stack: merged.finding.stack.map(stack).unwrap_or_default(),
            summary,
            evidence,
            related: related.into_iter().map(|(id, part)| Related { part, stack: stack(id) }).collect(),
            advice: advice.join(" "),
            doubt,
            parts: merged.shares.iter().filter(|_| report.summary.is_merged).map(part).collect(),
        }
    }
}
