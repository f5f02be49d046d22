//! The sites of the JSON report, and their frames.

use std::cmp::Reverse;

use alloctop_core::analysis::{MergedSite, Origin, ShownFrame};
use alloctop_core::model::{FrameKind, Metric, Rank, SiteRole, Snapshot};
use alloctop_core::report::{Report, ReportOptions};
use serde::Serialize;
use serde_json::{Value, json};

use super::source::Source;

/// The largest first. A report of many has none of its own.
pub fn list<'a>(report: &'a Report, source: Source<'a>) -> impl Iterator<Item = Site<'a>> {
    report.snapshot.into_iter().flat_map(move |snapshot| {
        let mut sites = report.sites().0.into_owned();
        sites.sort_by_cached_key(|site| Reverse((site.weight(Metric::Live), site.counters.allocated_bytes)));
        sites.into_iter().map(move |site| describe(snapshot, source, &site, report.options))
    })
}

#[derive(Serialize)]
pub struct Site<'a> {
    #[serde(flatten)]
    figures: Value,
    lead: Frame<'a>,
    frames: Vec<Frame<'a>>,
}

fn describe<'a>(snapshot: &'a Snapshot, source: Source, merged: &MergedSite, options: &ReportOptions) -> Site<'a> {
    let MergedSite { site, counters, key, .. } = merged;
    let (stack, process) = (snapshot.stacks.show(site.stack, options.folding), &snapshot.processes[site.process].info);
    let is_counted = !counters.is_uncounted;
    let figures = json!({
        "pid": process.pid,
        "process_id": source.id(site.process),
        "host": source.host,
        "rank": snapshot.rank(process).and_then(Rank::global),
        "kind": site.kind.name(),
        "device": site.kind.device().map(|device| device.to_string()),
        "exact": counters.exact,
        "allocator_owned": site.role.allocator_owned(),
        "thread_arena": site.role == SiteRole::ThreadArena,
        "python_objects": site.role == SiteRole::PythonObjects,
        "importing": key.importing,
        "cut": stack.cut(),
        "allocations": is_counted.then_some(counters.allocations),
        "allocated_bytes": is_counted.then_some(counters.allocated_bytes),
        "live_blocks": counters.live_blocks,
        "live_bytes": counters.live_bytes,
        "peak_bytes": counters.peak_bytes,
        "unknown_blocks": counters.unknown_blocks,
        "unknown_bytes": counters.unknown_bytes,
        "large_frees": counters.large_frees,
        "collected": counters.collected,
    });
    Site {
        figures,
        lead: stack.lead().into(),
        frames: stack.grouped(options.grouping).iter().map(Frame::from).collect(),
    }
}

#[derive(Clone, Serialize)]
pub struct Frame<'a> {
    function: std::borrow::Cow<'a, str>,
    file: Option<&'a str>,
    line: Option<u32>,
    module: Option<&'a str>,
    language: &'static str,
    user: bool,
}

impl<'a> From<&ShownFrame<'a>> for Frame<'a> {
    fn from(frame: &ShownFrame<'a>) -> Self {
        Self {
            function: frame.function.clone(),
            file: frame.file,
            line: frame.line,
            module: frame.module.map(|module| &*module.path),
            language: if frame.kind == FrameKind::Python { "python" } else { "native" },
            user: frame.origin == Origin::User,
        }
    }
}
