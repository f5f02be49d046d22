//! The tables of ranks and of hosts, in the words that the text report and the HTML report share.

use std::collections::BTreeSet;

use alloctop_core::format::{bytes, counted, duration, fit, listed, safe};
use alloctop_core::merge::{Difference, Host, Job, Peer, SummedPlace, Way};
use alloctop_core::model::rank::Rank;

use super::{labels, memory};

const WIDEST_HOST: usize = 64;

/// `512 processes on 256 hosts, in 256 recordings of 20.0s in auto mode`.
pub fn traced(job: &Job) -> String {
    let lengths = || job.nodes.iter().map(|node| node.duration_ns);
    let [shortest, longest] = [lengths().min(), lengths().max()].map(|ns| duration(ns.unwrap_or(0)));
    let length = if shortest == longest { longest } else { format!("{shortest} to {longest}") };
    let modes: BTreeSet<_> = job.nodes.iter().map(|node| labels::mode(node.trace.mode)).collect();
    let [processes, hosts, recordings] =
        [(job.processes(), "process"), (job.hosts.len(), "host"), (job.nodes.len(), "recording")]
            .map(|(number, noun)| counted(number as u64, noun));
    format!("{processes} on {hosts}, in {recordings} of {length} in {} mode", Vec::from_iter(modes).join(" and "))
}

/// The host that will be full first, if any will.
pub fn prospect(job: &Job) -> Option<String> {
    let host = job.hosts.first()?;
    let (limit, left) = (host.limit?, memory::roughly(host.time_left?));
    let (name, room, size) = (memory::limit_name(limit.kind), bytes(limit.room), bytes(limit.bytes));
    Some(format!("{} will be full first: {room} of its {name}'s {size} is left, enough for {left}.", host_name(host)))
}

pub fn host_name(host: &Host) -> String {
    fit(&safe(&host.name), WIDEST_HOST).into()
}

/// The modes of its recordings.
pub fn modes(job: &Job, host: &Host) -> String {
    listed(host.nodes.iter().map(|&node| labels::mode(job.nodes[node].trace.mode)).collect::<BTreeSet<_>>(), 3)
}

/// `0-7`, for a column of ranks.
pub fn numbers(ranks: impl IntoIterator<Item = Rank>) -> Option<String> {
    Rank::describe(ranks).map(|words| words.replace("ranks ", "").replace("rank ", ""))
}

pub fn first_pid(peer: &Peer) -> u32 {
    peer.processes[0].1
}

/// How a rank differs, in a few words. Findings count from 1.
pub fn oddity(differences: &[&Difference], compared: bool) -> String {
    let ways = differences.iter().map(|difference| match difference.way {
        Way::Has(finding) => format!("has finding {}", finding + 1),
        Way::Lacks(finding) => format!("lacks finding {}", finding + 1),
        Way::Faster => "grows faster".into(),
        Way::Slower => "grows more slowly".into(),
    });
    if compared { listed(ways, 3) } else { "not compared".into() }
}

/// The processes that have a place.
pub fn holders(job: &Job, place: &SummedPlace) -> String {
    let ((node, pid), processes) = (place.last, counted(place.processes as u64, "process"));
    match (place.processes, place.nodes) {
        (1, _) => format!("pid {pid} on {}", job.nodes[node].name),
        (_, 1) => format!("{processes} on {}", job.nodes[node].name),
        (_, nodes) => format!("{processes} of {nodes} recordings"),
    }
}
