//! The head of a report: what was traced, the verdict, and findings that many recordings share.

use std::collections::BTreeSet;

use super::findings::{self, Sentences, mostly};
use super::units::speed;
use super::{holders, processes, ranks, warnings};
use crate::diagnosis::{Cause, Mostly, Verdict};
use crate::format::{bytes, counted, duration, per_minute, safe};
use crate::model::{Stacks, Targets};
use crate::report::{Lead, Merged, Share, Summary};

/// `3 processes on node1 for 20.0s in auto mode`, or `512 processes on 256 hosts, in 256 recordings of 20.0s in …`.
pub fn traced(summary: &Summary) -> String {
    let lengths = || summary.nodes.iter().map(|node| node.duration_ns);
    let [shortest, longest] = [lengths().min(), lengths().max()].map(|ns| duration(ns.unwrap_or(0)));
    let length = if shortest == longest { longest } else { format!("{shortest} to {longest}") };
    let modes: BTreeSet<_> = summary.nodes.iter().map(|node| node.trace.mode.name()).collect();
    let [processes, hosts, recordings] =
        [(summary.processes(), "process"), (summary.hosts.len(), "host"), (summary.nodes.len(), "recording")]
            .map(|(number, noun)| counted(number as u64, noun));
    let place = match summary.only().map(|node| (&node.trace.targets, safe(&node.trace.host))) {
        Some((Targets::Cgroup(path), host)) => format!("of {} on {host} for", safe(path)),
        Some((_, host)) => format!("on {host} for"),
        None => format!("on {hosts}, in {recordings} of"),
    };
    format!("{processes} {place} {length} in {} mode", Vec::from_iter(modes).join(" and "))
}

/// How tracing ended, and what it lost.
pub fn ending(summary: &Summary) -> String {
    let ended = summary.only().map(|node| format!("Tracing {}; ", processes::ending(node.ending)));
    format!("{}{} lost.", ended.unwrap_or_default(), counted(summary.lost_events(), "event"))
}

/// The first problem, or else what grows, or that nothing does and where the memory is.
pub fn verdict(summary: &Summary, stacks: &Stacks) -> String {
    let largest_part = || super::memory::largest_part(&summary.only()?.outlook.total);
    let largest = summary.is_steady().then(|| holders::largest(summary).or_else(largest_part)).flatten();
    lead(summary, stacks) + &largest.unwrap_or_default()
}

fn lead(summary: &Summary, stacks: &Stacks) -> String {
    match &summary.lead {
        None => String::new(),
        Some(Lead::FirstFinding) => finding(summary, stacks, &summary.findings[0]).summary,
        Some(Lead::Node(node, it)) if summary.is_merged => {
            format!("{}: {}", summary.nodes[*node].name, of_node(stacks, it))
        }
        Some(Lead::Node(_, it)) => of_node(stacks, it),
        Some(Lead::AllSteady) => {
            format!("No problem was found in {}.", counted(summary.nodes.len() as u64, "recording"))
        }
    }
}

pub fn of_node(stacks: &Stacks, verdict: &Verdict) -> String {
    match *verdict {
        Verdict::Finding(ref finding) => findings::summary(stacks, finding),
        Verdict::TooEarly { time_ns, at_most, category, wait_ns } => {
            let risen =
                category.map(|it| format!(" Memory has risen{}, but not often enough for a rate.", mostly(Some(it))));
            let (time, wait) = (duration(time_ns), duration(wait_ns - wait_ns % 10_000_000_000));
            format!(
                "Too early to tell after {time}.{}{} Trace for another {wait}.",
                risen.unwrap_or_default(),
                ruled_out(at_most)
            )
        }
        Verdict::Levelling { bytes_per_second, pid, processes, category } => {
            let (rate, who, mostly) = (speed(bytes_per_second), findings::who(pid, processes), mostly(category));
            format!(
                "Memory grows by ~{rate} in {who}{mostly}, but ever more slowly, like a cache that is filling. Trace for \
                 longer to see whether it stops."
            )
        }
        Verdict::Growing { bytes_per_second, mostly } => {
            let why = match mostly {
                Some(Mostly::Imports) => ", mostly while Python imports modules. Trace for longer to see what follows",
                Some(Mostly::MappedFiles) => ", mostly in pages of mapped files, which the kernel can take back",
                None => "; the cause is not known",
            };
            format!("Memory grows by ~{}{why}.", speed(bytes_per_second))
        }
        Verdict::MostlyUnexplained { bytes_per_second } => {
            format!("Memory grows by a further ~{}, whose line is not known.", speed(bytes_per_second))
        }
        Verdict::StoppedGrowing { after_ns } => {
            format!("No problem was found: memory stopped growing after {}.", duration(after_ns))
        }
        Verdict::GrowerExited { time_ns } => {
            format!("No problem was found in {}: what grew has exited.", duration(time_ns))
        }
        Verdict::Ended { time_ns } => format!("No problem was found: nothing grew steadily in {}.", duration(time_ns)),
        Verdict::Steady { time_ns, at_most } => {
            format!("No problem was found: nothing grew steadily in {}.{}", duration(time_ns), ruled_out(at_most))
        }
    }
}

fn ruled_out(at_most: Option<f64>) -> String {
    at_most.map(|rate| format!(" Growth of more than ~{} is ruled out.", speed(rate))).unwrap_or_default()
}

pub fn caveats(summary: &Summary, stacks: &Stacks) -> Vec<String> {
    warnings::remarks(&summary.caveats, |verdict| of_node(stacks, verdict))
}

pub fn warnings(summary: &Summary) -> Vec<String> {
    warnings::remarks(&summary.warnings, warnings::sentence)
}

/// The pids that have a finding or, among many recordings, the ranks and hosts.
pub fn who(summary: &Summary, shares: &[Share]) -> String {
    match shares {
        [only] if !summary.is_merged => processes::pids(only.processes.iter().map(|&(_, pid, rank)| (pid, rank))),
        _ => ranks::who(summary, shares.iter().flat_map(|it| it.processes.iter().map(|&(.., rank)| (it.node, rank)))),
    }
}

/// Among many recordings, the summary is of all that have it, and the rest of the one that has most.
pub fn finding(summary: &Summary, stacks: &Stacks, merged: &Merged) -> Sentences {
    let (mut words, finding) = (findings::sentences(stacks, &merged.finding), &merged.finding);
    if !summary.is_merged {
        return words;
    }
    let (all, first, largest) = (who(summary, &merged.shares), who(summary, &merged.shares[..1]), words.summary);
    words.summary = match (finding.cause(), finding.stack, merged.bytes_per_second.map(per_minute)) {
        _ if merged.shares.len() == 1 => format!("{}: {largest}", ranks::leading(first)),
        // With no line to name, the largest one's own words say which part of memory grows.
        (Cause::Leak | Cause::Unexplained, None, Some(rate)) => {
            format!("Memory grows by {rate} in {all}. The largest share is of {first}: {largest}")
        }
        (cause, _, rate) => {
            words.evidence.insert(0, format!("What follows is of {first}, which has most. {largest}"));
            let rate = rate.map(|rate| format!(", growing by {rate}")).unwrap_or_default();
            let size =
                if merged.bytes > 0 { format!(": ~{} in all{rate}", bytes(merged.bytes)) } else { String::new() };
            let keeper = finding
                .keeper
                .as_ref()
                .map(|it| format!(" In {first}: {}", holders::keeper(it, finding.device().is_some())))
                .unwrap_or_default();
            format!("{}{} in {all}{size}.{keeper}", findings::title(cause), findings::at(stacks, finding))
        }
    };
    words
}
