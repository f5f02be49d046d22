//! The recordings of each host together, since a limit of memory is the host's and not the job's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::node::{Node, ran_together};
use crate::model::{Limit, LimitKind, Rank};

pub struct Host {
    /// As the host gave it, and so not safe to print.
    pub name: String,
    pub nodes: Vec<usize>,
    pub ranks: BTreeSet<Rank>,
    /// These sums are `None` if its recordings never ran at once.
    pub pss: Option<u64>,
    pub bytes_per_second: Option<f64>,
    /// The one that it will meet first, or else the one with the least room.
    pub limit: Option<Limit>,
    pub time_left: Option<Duration>,
}

pub fn of(nodes: &[Node]) -> Vec<Host> {
    let mut by_name: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    nodes.iter().enumerate().for_each(|(index, node)| by_name.entry(&node.trace.host).or_default().push(index));
    let mut hosts: Vec<_> = by_name.into_iter().map(|(name, indices)| Host::new(name, indices, nodes)).collect();
    hosts.sort_by_key(|host| (host.time_left.unwrap_or(Duration::MAX), host.limit.map_or(u64::MAX, |it| it.room)));
    hosts
}

impl Host {
    fn new(name: &str, indices: Vec<usize>, nodes: &[Node]) -> Self {
        let own = || indices.iter().map(|&index| &nodes[index]);
        let together = ran_together(own().map(Node::span_ns));
        let summed = || own().filter(|_| together);
        // Nothing says which cgroup a limit is of, so those of one size are taken to be the same.
        let mut by_size: BTreeMap<Option<u64>, f64> = BTreeMap::new();
        for node in summed().filter(|node| node.outlook.is_running) {
            let rate = node.outlook.present_rate().unwrap_or(0.0);
            *by_size.entry(node.outlook.total.limit.map(|(limit, _)| limit.bytes)).or_default() += rate;
        }
        let of_all: f64 = by_size.values().sum();
        let prospects = own().filter_map(|node| {
            let (limit, _) = node.outlook.total.limit?;
            let under_it = by_size.get(&Some(limit.bytes)).copied().unwrap_or(0.0);
            let bytes_per_second = if limit.kind == LimitKind::Machine { of_all } else { under_it };
            let is_filling = node.outlook.is_running && bytes_per_second > 0.0;
            Some((limit, node.outlook.total.time_left(bytes_per_second).filter(|_| is_filling)))
        });
        let (limit, left) = prospects.min_by_key(|(limit, left)| (left.unwrap_or(Duration::MAX), limit.room)).unzip();
        Self {
            name: name.into(),
            ranks: own().flat_map(|node| node.ranks.iter().copied()).collect(),
            pss: summed().filter_map(|node| node.outlook.total.pss()).reduce(u64::saturating_add),
            bytes_per_second: summed().filter_map(|node| node.outlook.present_rate()).reduce(|a, b| a + b),
            limit,
            time_left: left.flatten(),
            nodes: indices,
        }
    }
}
