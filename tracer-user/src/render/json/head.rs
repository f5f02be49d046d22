//! The fields at the top of the JSON report. Among many recordings, those that differ are `null`.

use alloctop_core::model::{Ending, Notice, Targets};
use alloctop_core::report::{Host, Node, Report};
use alloctop_core::wording::summary;
use serde_json::{Value, json};

use super::findings::finding;
use super::memory::{growth, nanoseconds, tree};
use super::objects::joined;
use super::ranks::ranks_and_outliers;
use super::source::{Source, rank_numbers};

pub fn head<'a>(Report { summary: all, stacks, snapshot, .. }: &'a Report, is_live: bool) -> Value {
    let cgroup = |node: &'a Node| if let Targets::Cgroup(path) = &node.trace.targets { Some(path) } else { None };
    let signal = |node: &Node| if let Some(Ending::Signal(number)) = node.ending { Some(number) } else { None };
    let ending = |node: &Node| match node.ending {
        Some(Ending::AllExited) => "all_exited",
        Some(Ending::DurationReached) => "duration",
        Some(Ending::Signal(_)) => "signal",
        Some(Ending::Quit) => "quit",
        Some(Ending::RangeEnded) => "stretch",
        None if is_live => "running",
        None => "abrupt",
    };
    let notices = match snapshot {
        Some(one) => one.notices.clone(),
        None => summary::warnings(all).into_iter().map(|text| Notice { time_ns: 0, text }).collect(),
    };
    json!({
        "host": all.common(|node| &node.trace.host),
        "kernel": all.common(|node| &node.trace.kernel),
        "mode": all.common(|node| node.trace.mode.name()),
        "all": all.common(|node| node.trace.targets == Targets::Everyone),
        "cgroup": all.common(cgroup),
        "started_unix_ns": all.started_unix_ns,
        "duration_ns": all.duration_ns,
        "ending": all.common(ending),
        "ending_signal": all.common(signal),
        "lost_events": all.lost_events(),
        "notices": notices,
        "tree": snapshot.map(|snapshot| tree(snapshot, &all.nodes[0].outlook)),
        "growth": growth(all),
        "verdict": summary::verdict(all, stacks),
        "caveats": summary::caveats(all, stacks),
    })
}

/// All but the long lists.
pub fn conclusions(report: &Report, sources: &[Source], is_live: bool) -> Value {
    let mut object = head(report, is_live);
    if !report.summary.hosts.is_empty() {
        object["hosts"] = report.summary.hosts.iter().map(host).collect();
    }
    object["findings"] = report.summary.findings.iter().map(|merged| finding(report, merged, sources)).collect();
    joined([object, ranks_and_outliers(report, sources)])
}

fn host(host: &Host) -> Value {
    json!({
        "host": host.name,
        "recordings": host.nodes,
        "ranks": rank_numbers(host.ranks.iter().copied()),
        "pss": host.pss,
        "growth_bytes_per_second": host.bytes_per_second,
        "limit": host.limit,
        "time_left_ns": host.time_left.map(nanoseconds),
    })
}
