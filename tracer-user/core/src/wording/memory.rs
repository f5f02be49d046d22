//! The breakdown of memory, its growth and its limit.

use super::units::{roughly, time_range};
use crate::analysis::{Growth, OlderHeap, Outlook, Total};
use crate::format::{UNMEASURED, bytes, counted, duration, marked, per_minute, signed_bytes};
use crate::model::{Category, Limit, Part};
use crate::report::Summary;

/// Rows of a breakdown after the kinds, each a name and a title: their sum, and then what lies outside it.
pub const REST: [(&str, &str); 4] =
    [("total", "PSS"), ("unexplained RSS", "UNEXPLAINED"), ("swap", "SWAP"), ("copied since fork", "COPIED")];

/// A figure for each of [`Category::ALL`] and `REST`.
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

/// What a total leaves out, and how old it is, if either matters.
pub fn freshness(total: &Total) -> Option<String> {
    const FRESH_NS: u64 = 1_000_000_000;
    let (age, missing) = (duration(total.age_ns), counted((total.processes - total.surveyed) as u64, "process"));
    Some(match total.surveyed {
        0 => "No survey was made.".into(),
        _ if !total.is_whole() => format!("It leaves out {missing} with no survey; the rest are up to {age} old."),
        _ if total.age_ns < FRESH_NS => return None,
        1 => format!("Its survey is {age} old."),
        _ => format!("Surveys are up to {age} old."),
    })
}

/// `3.20 GiB of the cgroup's 8.00 GiB is left`.
pub fn room(limit: Limit) -> String {
    format!("{} of the {}'s {} is left", bytes(limit.room), limit.kind.name(), bytes(limit.bytes))
}

/// The growth of the only node, and the limit that it is heading for.
pub fn prospect(summary: &Summary, tree: &Outlook) -> String {
    let has_other_rate = summary.findings.iter().any(|merged| merged.bytes_per_second.is_some());
    let growth = match &tree.growth {
        Some(Growth { rise, is_levelling }) => {
            let (rate, when) = (per_minute(rise.per_second), time_range(&rise.during_ns));
            let other = if has_other_rate { "; a finding has the rate of its own line and time range" } else { "" };
            match is_levelling {
                true => format!("It grew ever more slowly {when}, and at last by {rate}{other}."),
                false => format!("It grew by {rate} {when}{other}."),
            }
        }
        None if has_other_rate => "The total has no even rate so far; the findings tell what grows.".into(),
        None if summary.is_steady() => "No steady growth was seen.".into(),
        None => "The total has no even rate so far.".into(),
    };
    let Some((limit, _)) = tree.total.limit else { return growth };
    let lasting = tree.time_left.map(|left| format!(", enough for {}", roughly(left))).unwrap_or_default();
    format!("{growth} {}{lasting}.", room(limit))
}

pub fn older_heap(OlderHeap { bytes: size, pid, among }: OlderHeap) -> String {
    let among = if among > 1 { format!(", the most of {}", counted(among as u64, "process")) } else { String::new() };
    format!("Before tracing, malloc held ~{} in pid {pid}{among}; that has no stacks.", bytes(size))
}
