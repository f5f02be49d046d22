//! The findings of the JSON report.

use std::ops::Range;

use alloctop_core::model::StackId;
use alloctop_core::report::{Merged, Report, Share};
use alloctop_core::wording::findings::Sentences;
use alloctop_core::wording::summary;
use itertools::Itertools;
use serde_json::{Value, json};

use super::holders;
use super::objects::joined;
use super::sites::Frame;
use super::source::{Source, rank_numbers};

pub fn finding(report: &Report, merged: &Merged, sources: &[Source]) -> Value {
    let (all, finding) = (&report.summary, &merged.finding);
    let Sentences { summary, evidence, related, advice, doubt } = summary::finding(all, &report.stacks, merged);
    let related = related.into_iter().map(|(id, part)| joined([json!({"part": part}), stack(report, Some(id))]));
    let part = |it: &Share| {
        let amount = amount(it.bytes, it.bytes_per_second, &it.during_ns);
        joined([json!({"recording": it.node}), who(std::slice::from_ref(it), sources), amount])
    };
    let mut object = joined([
        json!({"cause": finding.cause().name(), "severity": finding.severity.name()}),
        json!({"device": finding.device().map(|device| device.to_string())}),
        who(&merged.shares, sources),
        amount(merged.bytes, merged.bytes_per_second, &merged.during_ns),
        stack(report, finding.stack),
        holders::keeper(finding.keeper.as_ref(), finding.keeper_rate()),
        json!({"summary": summary, "evidence": evidence, "related": Value::from_iter(related)}),
        json!({"advice": advice.join(" "), "doubt": doubt}),
    ]);
    if all.is_merged {
        object["parts"] = merged.shares.iter().map(part).collect();
    }
    object
}

fn who(shares: &[Share], sources: &[Source]) -> Value {
    let processes = || shares.iter().flat_map(|share| share.processes.iter().map(|it| (sources[share.node], it)));
    let (ids, pids): (Vec<_>, Vec<_>) =
        processes().map(|(source, &(id, pid, _))| (source.id(id), pid)).unique().unzip();
    json!({
        "pids": pids,
        "process_ids": ids,
        "hosts": Value::from_iter(processes().map(|(source, _)| source.host).unique()),
        "ranks": rank_numbers(processes().filter_map(|(_, (.., rank))| *rank)),
    })
}

fn amount(bytes: u64, bytes_per_second: Option<f64>, during_ns: &Range<u64>) -> Value {
    json!({"bytes": bytes, "bytes_per_second": bytes_per_second, "from_ns": during_ns.start, "to_ns": during_ns.end})
}

fn stack(report: &Report, id: Option<StackId>) -> Value {
    let shown = id.map(|id| report.show(id));
    let frames: Vec<_> = shown.iter().flat_map(|stack| &stack.frames).map(Frame::from).collect();
    json!({"lead": shown.as_ref().map(|stack| Frame::from(stack.lead())), "frames": frames})
}
