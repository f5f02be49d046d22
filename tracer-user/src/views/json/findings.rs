//! The findings of the JSON report.

use serde::Serialize;

use super::Frame;
use crate::diagnosis;
use crate::snapshot::{Snapshot, StackId};
use crate::views::ReportOptions;

#[derive(Serialize)]
pub struct Finding<'a> {
    cause: &'static str,
    severity: &'static str,
    pids: Vec<u32>,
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
    pub fn new(snapshot: &'a Snapshot, finding: &'a diagnosis::Finding, options: &ReportOptions) -> Self {
        let place = |stack: StackId| {
            let stack = snapshot.stacks.show(stack, options.folding);
            Place {
                lead: Some(stack.lead().clone().into()),
                frames: stack.frames.into_iter().map(Frame::from).collect(),
            }
        };
        Self {
            cause: finding.cause.name(),
            severity: finding.severity.name(),
            pids: finding.processes.iter().map(|&id| snapshot.processes[id].info.pid).collect(),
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
