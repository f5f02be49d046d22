//! The breakdown of memory, its growth and its limit.

use super::units::{roughly, speed, time_range};
use crate::analysis::{OlderHeap, State, Total};
use crate::format::{UNMEASURED, bytes, counted, duration, marked, signed_bytes};
use crate::model::{Category, Limit, Part};
use crate::report::Node;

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

/// The size of the only node, and then its [`prospect`].
pub fn outlook(node @ Node { outlook: tree, .. }: &Node) -> String {
    let when = if tree.is_running { "After" } else { "At its largest, after" };
    let place = if node.devices.is_empty() { "" } else { " on the host" };
    let held = format!("{when} {}, the job held {}{place}.", duration(tree.total.time_ns), size(&tree.total));
    let opening = freshness(&tree.total).filter(|_| tree.total.surveyed == 0).unwrap_or(held);
    format!("{opening} {}", prospect(node))
}

/// The growth of the only node, and the limit that it is heading for.
pub fn prospect(Node { outlook: tree, unexplained, .. }: &Node) -> String {
    let growth = match (tree.trend.growth(), tree.trend.interval) {
        (Some(rise), Some((low, high))) => {
            let (rate, when) = (speed(rise.per_second), time_range(&rise.during_ns));
            let rest = (*unexplained > 0.0 && *unexplained < rise.per_second)
                .then(|| format!(" ~{} of that is unexplained.", speed(*unexplained)));
            let how = if tree.trend.state == State::Levelling { ", and is levelling off" } else { "" };
            let [low, high] = [low, high].map(|rate| bytes((rate * 60.0) as u64));
            format!("It grew by ~{rate} (between {low} and {high}) {when}{how}.{}", rest.unwrap_or_default())
        }
        _ if tree.trend.state == State::Flat => "It is not growing.".into(),
        _ => "Whether it grows is not known yet.".into(),
    };
    let Some((limit, _)) = tree.total.limit else { return growth };
    let lasting = tree.time_left.map(|left| format!(", enough for {}", roughly(left))).unwrap_or_default();
    format!("{growth} {}{lasting}.", room(limit))
}

pub fn largest_part(total: &Total) -> Option<String> {
    let parts = Category::ALL.into_iter().filter_map(|it| Some((total.breakdown?[it]?.pss, it.names().phrase)));
    let (size, part) = parts.max()?;
    Some(format!(" The largest part of its memory, {}, is in {part}.", marked(bytes(size), total.is_exact())))
}

pub fn older_heap(OlderHeap { bytes: size, pid, among }: OlderHeap) -> String {
    let among = if among > 1 { format!(", the most of {}", counted(among as u64, "process")) } else { String::new() };
    format!("Before tracing, malloc held ~{} in pid {pid}{among}; that has no stacks.", bytes(size))
}
