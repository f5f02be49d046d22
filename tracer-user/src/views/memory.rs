//! The breakdown of memory, in the words that the text report and the TUI share.

use std::time::Duration;

use alloctop_core::diagnosis::Diagnosis;
use alloctop_core::format::{UNMEASURED, bytes, counted, duration, marked, per_minute, signed_bytes};
use alloctop_core::model::survey::{Category, LimitKind, Part};
use alloctop_core::model::totals::{Outlook, Total};
use alloctop_core::model::{Process, Snapshot};

/// Rows of a breakdown after the kinds, each a name and a title: their sum, and then what lies outside it.
pub const REST: [(&str, &str); 4] =
    [("total", "PSS"), ("unexplained RSS", "UNEXPLAINED"), ("swap", "SWAP"), ("copied since fork", "COPIED")];

/// A figure for each of `KINDS` and `REST`.
pub fn cells(total: &Total) -> Vec<String> {
    let Some(all) = total.breakdown else { return vec![UNMEASURED.into(); Category::COUNT + REST.len()] };
    let pss = |part: Option<Part>| part.map_or(UNMEASURED.into(), |part| marked(bytes(part.pss), total.is_exact()));
    let rest = [
        pss(Some(all.explained())),
        signed_bytes(all.unexplained.into()),
        bytes(all.swap),
        total.copied.map_or(UNMEASURED.into(), bytes),
    ];
    all.parts.into_iter().map(pss).chain(rest).collect()
}

/// The total, with how much of the tree it covers if that is not all.
pub fn size(total: &Total) -> String {
    let Some(pss) = total.pss() else { return "not surveyed".into() };
    let size = format!("{} PSS", marked(bytes(pss), total.is_exact()));
    if total.is_whole() { size } else { format!("{size} in {} of {}", total.surveyed, total.processes) }
}

/// What a total leaves out, and how old it is.
pub fn freshness(total: &Total) -> String {
    let age = duration(total.age_ns);
    match total.processes - total.surveyed {
        _ if total.surveyed == 0 => "No survey was made.".into(),
        0 if total.processes == 1 => format!("Its survey is {age} old."),
        0 => format!("Surveys are up to {age} old."),
        missing => format!(
            "It leaves out {} with no survey; the rest are up to {age} old.",
            counted(missing as u64, "process")
        ),
    }
}

pub fn rate(outlook: &Outlook) -> Option<String> {
    outlook.growth.map(|growth| per_minute(growth.bytes_per_second))
}

pub fn time_left(outlook: &Outlook) -> Option<String> {
    outlook.time_left.map(roughly)
}

pub fn roughly(time: Duration) -> String {
    format!("~{}", duration(u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)))
}

pub fn limit_name(kind: LimitKind) -> &'static str {
    match kind {
        LimitKind::Machine => "machine",
        LimitKind::Cgroup => "cgroup",
    }
}

/// The growth of the tree, and the limit that it is heading for.
pub fn prospect(tree: &Outlook, diagnosis: &Diagnosis) -> String {
    let has_other_rate = diagnosis.findings.iter().any(|finding| finding.bytes_per_second.is_some());
    let steady = if has_other_rate {
        "The total has no even rate so far; the findings tell what grows."
    } else if !diagnosis.is_steady {
        "The total has no even rate so far."
    } else {
        "No steady growth was seen."
    };
    let growth = rate(tree).map_or(steady.into(), |rate| {
        let [from, to] = [tree.growth_during_ns.start, tree.growth_during_ns.end].map(duration);
        let other = if has_other_rate { "; a finding's rate is that of its own place and stretch" } else { "" };
        format!("It grew by {rate} from {from} to {to}{other}.")
    });
    let Some((limit, _)) = tree.total.limit else { return growth };
    let (room, name, size) = (bytes(limit.room), limit_name(limit.kind), bytes(limit.bytes));
    let lasting = time_left(tree).map(|left| format!(", enough for {left}")).unwrap_or_default();
    format!("{growth} {room} of the {name}'s {size} is left{lasting}.")
}

/// The heap that is older than the trace.
pub fn older_heap<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Option<String> {
    let heaps: Vec<_> =
        processes.into_iter().filter_map(|process| Some((process.older_heap()?, process.info.pid))).collect();
    // Forked processes share most of theirs, so a sum would mislead.
    let (most, pid) = heaps.iter().max()?;
    let among = if heaps.len() > 1 {
        format!(", the most of {}", counted(heaps.len() as u64, "process"))
    } else {
        String::new()
    };
    Some(format!("Before tracing, malloc held ~{} in pid {pid}{among}; that has no stacks.", bytes(*most)))
}

/// Whether the tree's total is its largest, since nothing runs now.
pub fn is_past(snapshot: &Snapshot) -> bool {
    snapshot.processes.rows().iter().all(|process| process.info.exit.is_some())
}
