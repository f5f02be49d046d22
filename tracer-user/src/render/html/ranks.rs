//! The page's tables of ranks and of hosts.

use alloctop_core::format::bytes;
use alloctop_core::report::{self, Report, Summary};
use alloctop_core::wording::ranks;
use serde::Serialize;
use serde_json::{Value, json};

use super::listing::Listing;

/// Those that differ are the last to go.
const MAX_RANKS: usize = 4096;

pub fn ranks(Report { summary, stacks, .. }: &Report, listing: &Listing) -> Value {
    let (comparison, by_peer) = (&summary.comparison, summary.comparison.by_peer());
    let row = |index: usize| {
        let peer = &comparison.peers[index];
        let (oldest, pid) = peer.processes[0];
        let on_page_clock = |&(ns, size): &(u64, f64)| (ns.saturating_add(summary.offset_ns(peer.node)), size as u64);
        json!({
            "number": peer.rank.map(|rank| rank.number()),
            "name": ranks::numbers(peer.rank),
            "host": summary.is_merged.then(|| &summary.nodes[peer.node].name),
            "pid": pid,
            "process": listing.row(oldest),
            "processes": peer.processes.len(),
            "size": peer.size,
            "growth": peer.bytes_per_second,
            "differs": !by_peer[index].is_empty(),
            "oddity": ranks::oddity(&by_peer[index], comparison.compared[index]),
            "timeline": Vec::from_iter(peer.sizes.iter().filter(|_| peer.size.is_some()).map(on_page_clock)),
        })
    };
    json!({
        "sentences": ranks::sentences(summary, stacks),
        "isByRank": comparison.is_by_rank(),
        "differ": !comparison.differences.is_empty(),
        "rows": Value::from_iter(comparison.by_interest().into_iter().take(MAX_RANKS).map(row)),
        "omitted": comparison.peers.len().saturating_sub(MAX_RANKS),
    })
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

pub fn hosts(summary: &Summary) -> Vec<Host> {
    let row = |host: &report::Host| Host {
        name: ranks::host_name(host),
        ranks: ranks::numbers(host.ranks.iter().copied()),
        modes: ranks::modes(summary, host),
        started: host.nodes.iter().map(|&node| summary.offset_ns(node)).min(),
        pss: host.pss,
        growth: host.bytes_per_second,
        limit: host.limit.map(|limit| format!("{} {}", limit.kind.name(), bytes(limit.bytes))),
        room: host.limit.map(|limit| limit.room),
        time_left: host.time_left.map(|left| left.as_nanos()),
    };
    summary.hosts.iter().map(row).collect()
}
