//! The fields at the top of the JSON report. Among many recordings, those that differ are `null`.

use alloctop_core::model::{Ending, Targets};
use alloctop_core::report::{self, Node, Report};
use alloctop_core::wording::summary;
use serde::Serialize;

use super::findings::Finding;
use super::memory::{Limit, Tree, nanoseconds};
use super::ranks::Ranks;
use super::source::{Source, rank_numbers};

#[derive(Serialize)]
pub struct Head<'a> {
    host: Option<&'a str>,
    kernel: Option<&'a str>,
    mode: Option<&'static str>,
    all: Option<bool>,
    cgroup: Option<&'a str>,
    started_unix_ns: u64,
    duration_ns: u64,
    ending: Option<&'static str>,
    ending_signal: Option<i32>,
    lost_events: u64,
    notices: Vec<Notice>,
    tree: Option<Tree>,
    verdict: String,
    caveats: Vec<String>,
}

#[derive(Serialize)]
struct Notice {
    time_ns: u64,
    text: String,
}

impl<'a> Head<'a> {
    pub fn new(Report { summary: all, stacks, snapshot, .. }: &'a Report, is_live: bool) -> Self {
        let cgroup =
            |node: &'a Node| if let Targets::Cgroup(path) = &node.trace.targets { Some(&**path) } else { None };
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
            Some(one) => one.notices.iter().map(|it| Notice { time_ns: it.time_ns, text: it.text.clone() }).collect(),
            None => summary::warnings(all).into_iter().map(|text| Notice { time_ns: 0, text }).collect(),
        };
        Self {
            host: all.common(|node| &*node.trace.host),
            kernel: all.common(|node| &*node.trace.kernel),
            mode: all.common(|node| node.trace.mode.name()),
            all: all.common(|node| node.trace.targets == Targets::Everyone),
            cgroup: all.common(cgroup).flatten(),
            started_unix_ns: all.started_unix_ns,
            duration_ns: all.duration_ns,
            ending: all.common(ending),
            ending_signal: all.common(signal).flatten(),
            lost_events: all.lost_events(),
            notices,
            tree: snapshot.map(|snapshot| Tree::new(snapshot, &all.nodes[0].outlook)),
            verdict: summary::verdict(all, stacks),
            caveats: summary::caveats(all, stacks),
        }
    }
}

/// All but the long lists.
#[derive(Serialize)]
pub struct Conclusions<'a> {
    #[serde(flatten)]
    head: Head<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<Host<'a>>,
    findings: Vec<Finding<'a>>,
    #[serde(flatten)]
    ranks: Ranks<'a>,
}

#[derive(Serialize)]
struct Host<'a> {
    host: &'a str,
    recordings: &'a [usize],
    ranks: Option<Vec<u32>>,
    pss: Option<u64>,
    growth_bytes_per_second: Option<f64>,
    limit: Option<Limit>,
    time_left_ns: Option<u64>,
}

impl<'a> Conclusions<'a> {
    pub fn new(report: &'a Report, sources: &[Source<'a>], is_live: bool) -> Self {
        let host = |host: &'a report::Host| Host {
            host: &host.name,
            recordings: &host.nodes,
            ranks: rank_numbers(host.ranks.iter().copied()),
            pss: host.pss,
            growth_bytes_per_second: host.bytes_per_second,
            limit: host.limit.map(Limit::from),
            time_left_ns: host.time_left.map(nanoseconds),
        };
        Self {
            head: Head::new(report, is_live),
            hosts: report.summary.hosts.iter().map(host).collect(),
            findings: report.summary.findings.iter().map(|merged| Finding::new(report, merged, sources)).collect(),
            ranks: Ranks::new(report, sources),
        }
    }
}
