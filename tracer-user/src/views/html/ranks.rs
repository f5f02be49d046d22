//! The page's tables of ranks and of hosts.

use alloctop_core::format::bytes;
use alloctop_core::merge::{self, Comparison, Job, Node};
use alloctop_core::model::ProcessId;
use serde::Serialize;

use crate::views::{memory, ranks};

/// Those that differ are the last to go.
const MOST_RANKS: usize = 4096;

#[derive(Serialize)]
pub struct Ranks {
    sentences: Vec<String>,
    differ: bool,
    rows: Vec<Rank>,
    omitted: usize,
}

#[derive(Serialize)]
struct Rank {
    number: Option<u32>,
    name: Option<String>,
    host: Option<String>,
    pid: u32,
    /// The row of its oldest process in the page's list.
    process: Option<usize>,
    processes: usize,
    size: Option<u64>,
    growth: Option<f64>,
    differs: bool,
    oddity: String,
    /// Times on the page's clock, and sizes.
    course: Vec<(u64, u64)>,
}

impl Ranks {
    /// `nodes` is empty for one trace.
    pub fn new(comparison: &Comparison, nodes: &[Node], row_of: impl Fn(ProcessId) -> Option<usize>) -> Self {
        let by_peer = comparison.by_peer();
        let started_unix_ns = nodes.iter().map(|node| node.trace.started_unix_ns).min().unwrap_or(0);
        let row = |index: usize| {
            let peer = &comparison.peers[index];
            let node = nodes.get(peer.node);
            let offset_ns = node.map_or(0, |node| node.trace.started_unix_ns - started_unix_ns);
            let course = peer.course.iter().filter(|_| peer.size.is_some());
            Rank {
                number: peer.rank.map(|rank| rank.number()),
                name: ranks::numbers(peer.rank),
                host: node.map(|node| node.name.clone()),
                pid: ranks::first_pid(peer),
                process: row_of(peer.processes[0].0),
                processes: peer.processes.len(),
                size: peer.size,
                growth: peer.bytes_per_second,
                differs: !by_peer[index].is_empty(),
                oddity: ranks::oddity(&by_peer[index], comparison.compared[index]),
                course: course.map(|&(time_ns, size)| (time_ns.saturating_add(offset_ns), size)).collect(),
            }
        };
        Self {
            sentences: comparison.sentences(),
            differ: !comparison.differences.is_empty(),
            rows: comparison.by_interest().into_iter().take(MOST_RANKS).map(row).collect(),
            omitted: comparison.peers.len().saturating_sub(MOST_RANKS),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    name: String,
    ranks: Option<String>,
    modes: String,
    started: Option<u64>,
    pss: Option<u64>,
    growth: Option<f64>,
    limit: Option<String>,
    room: Option<u64>,
    time_left: Option<u128>,
}

pub fn hosts(job: &Job) -> Vec<Host> {
    let row = |host: &merge::Host| Host {
        name: ranks::host_name(host),
        ranks: ranks::numbers(host.ranks.iter().copied()),
        modes: ranks::modes(job, host),
        started: host.nodes.iter().map(|&node| job.offset_ns(node)).min(),
        pss: host.pss,
        growth: host.bytes_per_second,
        limit: host.limit.map(|limit| format!("{} {}", memory::limit_name(limit.kind), bytes(limit.bytes))),
        room: host.limit.map(|limit| limit.room),
        time_left: host.time_left.map(|left| left.as_nanos()),
    };
    job.hosts.iter().map(row).collect()
}
