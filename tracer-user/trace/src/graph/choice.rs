//! Chooses the paths that are listed as holders, and checks each against the process as it is by now.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;

use super::nodes::{Flags, Graph, NodeId, ROOT};
use super::paths::{self, PathId, Paths};
use super::sizes::Sizes;
use crate::runtimes::cpython::objects::{Kind, Python};
use crate::runtimes::references::{Area, Keys, Label, Reference};

const MAX_HOLDERS: usize = 128;
/// A holder has at least this much, and at least one part in so many of all.
const MIN_BYTES: u64 = 1024;
const MAX_PARTS: u64 = 4096;
/// Elements are listed apart from their container if they are long containers themselves.
const LONG: u64 = 32;

/// The memory that a holder has together with others.
#[derive(Default)]
pub struct Sharing {
    pub counted_elsewhere: u64,
    /// The paths of the others, each with what it shares.
    pub others: BTreeMap<PathId, u64>,
    /// For a second name of an object, the first.
    pub alias_of: Option<PathId>,
}

pub struct Choice {
    /// In order, so each comes before those inside it.
    pub listed: Vec<PathId>,
    pub floor: u64,
    pub sharing: HashMap<PathId, Sharing>,
    /// For each path, its member that holds most.
    pub examples: Vec<NodeId>,
    pub device_bytes: Vec<u64>,
    /// Of the listed paths that lead to one bounded container.
    pub capacities: HashMap<PathId, u64>,
}

impl Choice {
    pub fn new(graph: &Graph, sizes: &Sizes, reached: NodeId, mut python: Option<&mut Python>) -> Self {
        let paths = &graph.paths;
        let mut examples = vec![ROOT; paths.all.len()];
        for (id, node) in (0..reached).zip(&graph.nodes).filter(|(_, node)| node.flags.contains(Flags::MEMBER)) {
            let best = &mut examples[node.path as usize];
            // A cell holds a little more than its content, and stands for it.
            if *best == ROOT
                || node.retained > graph[*best].retained
                || (node.parent == *best
                    && node.flags.contains(Flags::PYTHON)
                    && paths[node.path].label != Label::Deeper)
            {
                *best = id;
            }
        }
        let on_devices = (0..paths.all.len() as PathId).map(|id| paths.extras.get(&id).map_or(0, |it| it.device_bytes));
        let device_bytes = paths.totals(on_devices.collect());
        let least = (sizes.counted[paths::ROOT as usize] / MAX_PARTS).max(MIN_BYTES);
        let sharing = sharing(paths, sizes, least);
        let weight = |id: PathId| {
            let elsewhere = sharing.get(&id).map_or(0, |it| it.counted_elsewhere);
            sizes.counted[id as usize] + device_bytes[id as usize] + elsewhere
        };
        let is_unreached = |id| paths.lineage(id).any(|it| paths[it].label == Label::Area(Area::Unreached));
        let is_container = |id: PathId| {
            let (path, example) = (&paths[id], &graph[examples[id as usize]]);
            path.length >= Some(path.members.saturating_mul(LONG)) && example.flags.contains(Flags::CONTAINER)
        };
        let is_holder = |id: PathId| match paths[id].label {
            Label::Module(_) | Label::Frame(_) | Label::Deeper => false,
            Label::Class(_) => paths[id].members > 1,
            Label::Element => {
                let kept_by_container = sizes.retained[paths[id].parent as usize];
                is_container(id) || kept_by_container < sizes.retained[id as usize] / 2
            }
            _ => true,
        };
        let heavy =
            (1..paths.all.len() as PathId).filter(|&id| weight(id) >= least && is_holder(id) && !is_unreached(id));
        let mut listed = heavy.sorted_by_key(|&id| (Reverse(weight(id)), id)).collect_vec();
        let floor = listed.get(MAX_HOLDERS).map_or(least, |&first_left_out| weight(first_left_out));
        listed.truncate(MAX_HOLDERS);
        listed.sort_unstable();
        let mut checked = HashMap::default();
        let mut stands = |id: PathId| {
            let check =
                || python.as_deref_mut().is_none_or(|python| still_stands(graph, python, id, examples[id as usize]));
            *checked.entry(id).or_insert_with(check)
        };
        listed.retain(|&id| paths.lineage(id).all(&mut stands));
        let capacity = |&id: &PathId| {
            let node = Some(&graph[examples[id as usize]]).filter(|_| paths[id].members == 1)?;
            let owner = matches!(paths[id].label, Label::Attribute(_)).then(|| graph[node.parent].address);
            Some((id, python.as_deref_mut()?.capacity(node.address, owner)?))
        };
        let capacities = listed.iter().filter_map(capacity).collect();
        Self { listed, floor, sharing, examples, device_bytes, capacities }
    }
}

/// Without the elements at its end.
fn container(paths: &Paths, path: PathId) -> PathId {
    paths.lineage(path).find(|&it| !matches!(paths[it].label, Label::Element | Label::Deeper)).unwrap_or(paths::ROOT)
}

fn sharing(paths: &Paths, sizes: &Sizes, least: u64) -> HashMap<PathId, Sharing> {
    let mut all: HashMap<PathId, Sharing> = HashMap::default();
    // A reference back to an object from inside it shares nothing.
    let pairs = sizes.shared.iter().filter(|&(&(own, other), &bytes)| bytes >= least && !paths.is_within(other, own));
    for (&(own, other), &bytes) in pairs.sorted() {
        let (own_name, other_name) = (container(paths, own), container(paths, other));
        if other_name == paths::ROOT || paths.is_within(own, other_name) {
            continue;
        }
        for holder in paths.lineage(own).take_while(|&it| !paths.is_within(other, it)) {
            *all.entry(holder).or_default().others.entry(other_name).or_default() += bytes;
        }
        let sharer = all.entry(other_name).or_default();
        sharer.counted_elsewhere += bytes;
        *sharer.others.entry(own_name).or_default() += bytes;
        sharer.alias_of = (other == other_name && paths[other].members == 0).then_some(own);
    }
    all
}

/// An object is read a moment after the reference to it, and its address may have been used again by then. So a step
/// that was seen only once must still lead to an object of its type.
fn still_stands(graph: &Graph, python: &mut Python, path: PathId, example: NodeId) -> bool {
    let (label, mut node) = (graph.paths[path].label, graph[example]);
    // The step leads to the cell, and not to its content.
    while node.parent != ROOT && graph[node.parent].path == path {
        node = graph[node.parent];
    }
    let owner = graph[node.parent];
    if graph.paths[path].members != 1 || !node.flags.contains(Flags::PYTHON) || !owner.flags.contains(Flags::PYTHON) {
        return true;
    }
    let is_alike = |python: &mut Python, address| python.object(address).is_some_and(|it| it.class.name == node.class);
    if label == Label::Element {
        return is_alike(python, node.address);
    }
    let Some(object) = python.object(owner.address).filter(|it| it.class.name == owner.class) else { return false };
    let keys = match (object.class.kind, label) {
        (Kind::Dict, Label::Global(_)) => Keys::Globals,
        _ => Keys::Attributes,
    };
    let mut references = Vec::new();
    python.references(&object, keys, &mut references);
    references.iter().any(
        |it| matches!(*it, Reference::Object { address, label: own, .. } if own == label && is_alike(python, address)),
    )
}
