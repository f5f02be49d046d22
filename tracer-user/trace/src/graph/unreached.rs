//! What no root leads to: garbage that waits for Python's collector, and memory that is lost.
//!
//! As the collector does, this takes each reference from such an object off the count of its target. What has none left
//! and hangs on no object that has, is garbage. The rest lacks a `free` or a decref.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, EdgeRef, NodeFiltered};

use super::nodes::{Edge, Flags, Graph, NodeId, Tally, TypeId};
use super::paths::PathId;
use super::request::Failure;
use super::walk::{Arrival, Walk};
use crate::runtimes::cpython::objects::Kind;
use crate::runtimes::references::Label;

/// For each node and each edge of the search.
const NODE_BYTES: u64 = 72;
const EDGE_BYTES: u64 = 24;
const MAX_STEPS: usize = 12;
const MAX_CYCLES: usize = 4096;

/// Gives a node to each block that has none. Returns the first of them.
pub fn add(walk: &mut Walk, path: PathId) -> Result<NodeId, Failure> {
    let (first, blocks) = (walk.next_node(), &walk.space.blocks);
    walk.first_of_stage = first;
    // Dicts and tuples may be parts of other objects, and any other block may be.
    for pass in [Pass::Objects, Pass::DictsAndTuples, Pass::Blocks] {
        for (index, start) in blocks.starts() {
            let Some(block) = (!walk.index.has_block(index)).then(|| blocks.find(start)).flatten() else { continue };
            let arrival = Arrival::root(start, path);
            match walk.python.as_mut().and_then(|python| python.object_in(start, block.end - start)) {
                Some(Ok(it)) if pass == Pass::Objects && matches!(it.class.kind, Kind::Dict | Kind::Tuple) => {}
                Some(Ok(object)) => walk.add_object(arrival, Some(block), &object),
                None if pass == Pass::Blocks => walk.add_native(arrival, Some(block)),
                _ => {}
            }
            walk.words_read += 8;
            walk.flush_if_full()?;
        }
        // Every block has its node by then, so there is nothing left to find.
        if pass != Pass::Blocks {
            walk.settle()?;
        }
    }
    Ok(first)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Objects,
    DictsAndTuples,
    Blocks,
}

#[derive(Default)]
pub struct Unreached {
    /// By the type of their heaviest object, and the steps from there round the cycle.
    pub cycles: HashMap<(TypeId, Vec<Label>), Tally>,
    /// What those of them hold on devices that hold anything there.
    pub on_devices: HashMap<(TypeId, Vec<Label>), u64>,
    /// Garbage that a stale word has led to.
    pub misplaced: Vec<NodeId>,
    /// In this read. Some were only missed, as the heap changed.
    pub lost: Vec<NodeId>,
}

impl Unreached {
    /// Behind a hidden reference no step has a name. Such a cycle is counted with the others of its type.
    fn name_unnamed_cycles(&mut self) {
        let is_unnamed = |steps: &[Label]| steps.iter().all(|&step| step == Label::Hidden);
        let unnamed: Vec<_> = self.cycles.extract_if(|(_, steps), _| is_unnamed(steps)).collect();
        for (key, tally) in unnamed {
            let alike = self.cycles.iter().filter(|((class, _), _)| *class == key.0).max_by_key(|(_, it)| it.count);
            let (on_devices, named) = (self.on_devices.remove(&key), alike.map_or(key, |(key, _)| key.clone()));
            on_devices.into_iter().for_each(|bytes| *self.on_devices.entry(named.clone()).or_default() += bytes);
            *self.cycles.entry(named).or_default() += tally;
        }
    }
}

/// The doubtful objects and their native blocks, with the path that each edge leads to.
struct Search<'a> {
    graph: &'a Graph,
    edges: DiGraph<NodeId, PathId>,
    is_garbage: Vec<bool>,
    /// The object of a cycle that each node hangs on.
    owners: Vec<Option<NodeIndex>>,
}

/// `None` if that would take more than `most_bytes`.
pub fn classify(graph: &Graph, first_doubtful: NodeId, first_unreached: NodeId, most_bytes: u64) -> Option<Unreached> {
    let mut places: Vec<Option<NodeIndex>> = Vec::new();
    let place = |places: &[Option<NodeIndex>], id: NodeId| *places.get(id.checked_sub(first_doubtful)? as usize)?;
    let (mut edges, mut left) = (DiGraph::new(), most_bytes);
    let bodies = registered_bodies(graph, first_doubtful);
    for (id, node) in (first_doubtful..).zip(&graph.nodes[first_doubtful as usize..]) {
        let parent = place(&places, node.parent);
        let is_searched = node.flags.contains(Flags::PYTHON) || parent.is_some() || bodies.contains(&id);
        let own = is_searched.then(|| edges.add_node(id));
        parent.zip(own).into_iter().for_each(|(parent, own)| _ = edges.add_edge(parent, own, node.path));
        places.push(own);
        left = left.checked_sub(size_of_val(&own) as u64 + own.map_or(0, |_| NODE_BYTES + EDGE_BYTES))?;
    }
    for edge in &graph.edges {
        if let Some((from, to)) = place(&places, edge.from).zip(place(&places, edge.to)) {
            edges.add_edge(from, to, edge.path);
            left = left.checked_sub(EDGE_BYTES)?;
        }
    }
    let is_garbage = edges.node_weights().map(|&id| graph[id].flags.contains(Flags::PYTHON)).collect();
    let mut search = Search { graph, is_garbage, owners: vec![None; edges.node_count()], edges };
    search.acquit_what_is_held();

    let mut found = Unreached::default();
    let garbage = NodeFiltered::from_fn(&search.edges, |node: NodeIndex| search.is_garbage[node.index()]);
    // Outer cycles come first, and take in those that they hold.
    for component in petgraph::algo::kosaraju_scc(&garbage).into_iter().rev() {
        let is_cycle = component.len() > 1 || search.edges.neighbors(component[0]).any(|next| next == component[0]);
        if is_cycle && search.owners[component[0].index()].is_none() {
            search.add_cycle(&component, first_unreached, &mut found);
        }
    }
    found.name_unnamed_cycles();
    let is_lost = |&id: &NodeId| {
        let is_excused = |it: NodeIndex| search.owners[it.index()].is_some() || search.is_garbage[it.index()];
        !place(&places, id).is_some_and(is_excused) && !graph[id].flags.contains(Flags::PINNED)
    };
    found.lost = (first_unreached..graph.nodes.len() as NodeId).filter(is_lost).collect();
    Some(found)
}

/// pybind11 and nanobind list each C++ object beside its Python object, in a table that holds neither.
fn registered_bodies(graph: &Graph, first_doubtful: NodeId) -> HashSet<NodeId> {
    let is_body = |edge: &&Edge| {
        let (object, body) = (&graph[edge.from], &graph[edge.to]);
        object.parent == body.parent && object.flags.contains(Flags::PYTHON) && !body.flags.contains(Flags::PYTHON)
    };
    let doubtful = |edge: &&Edge| edge.from.min(edge.to) >= first_doubtful;
    graph.edges.iter().filter(doubtful).filter(is_body).map(|edge| edge.to).collect()
}

impl Search<'_> {
    fn id(&self, node: NodeIndex) -> NodeId {
        self.edges[node]
    }

    fn has(&self, node: NodeIndex, flags: Flags) -> bool {
        self.graph[self.id(node)].flags.contains(flags)
    }

    fn acquit_what_is_held(&mut self) {
        let is_held = |&node: &NodeIndex| {
            self.has(node, Flags::PYTHON)
                && (self.has(node, Flags::PINNED) || self.graph.has_references_left(self.id(node)))
        };
        let mut search = Dfs::empty(&self.edges);
        search.stack.extend(self.edges.node_indices().filter(is_held));
        while let Some(node) = search.next(&self.edges) {
            self.is_garbage[node.index()] = false;
        }
    }

    fn add_cycle(&mut self, component: &[NodeIndex], first_unreached: NodeId, found: &mut Unreached) {
        let mut starts: Vec<_> = component.iter().copied().filter(|&node| self.has(node, Flags::INSTANCE)).collect();
        if starts.is_empty() {
            starts = component.into();
        }
        let mut held: HashMap<NodeIndex, u64> = HashMap::default();
        let mut on_devices: u64 = 0;
        let mut waiting: VecDeque<_> = starts.iter().map(|&start| (start, start)).collect();
        while let Some((node, owner)) = waiting.pop_front() {
            if self.owners[node.index()].is_some() {
                continue;
            }
            self.owners[node.index()] = Some(owner);
            let id = self.id(node);
            if self.is_garbage[node.index()] || !self.has(node, Flags::PYTHON) {
                *held.entry(owner).or_default() += self.graph[id].bytes as u64;
                on_devices = on_devices.saturating_add(self.graph.on_devices.by_node.get(&id).copied().unwrap_or(0));
                found.misplaced.extend((id < first_unreached).then_some(id));
            } else if id < first_unreached {
                continue;
            }
            waiting.extend(self.edges.neighbors(node).map(|next| (next, owner)));
        }
        let class = |node| self.graph[self.id(node)].class;
        let Some(&start) = starts.iter().max_by_key(|&&it| (held.get(&it), class(it))) else { return };
        let key = (class(start), self.steps_round(start, component));
        if found.cycles.len() < MAX_CYCLES || found.cycles.contains_key(&key) {
            if on_devices > 0 {
                *found.on_devices.entry(key.clone()).or_default() += on_devices.min(1 << 48);
            }
            *found.cycles.entry(key).or_default() += Tally { count: 1, bytes: held.values().sum() };
        }
    }

    /// The shortest way from a node back to it.
    fn steps_round(&self, start: NodeIndex, component: &[NodeIndex]) -> Vec<Label> {
        let mut came_by: HashMap<_, _> = component.iter().map(|&node| (node, None)).collect();
        let mut waiting = VecDeque::from([start]);
        while let Some(node) = waiting.pop_front().filter(|_| came_by[&start].is_none()) {
            for edge in self.edges.edges(node) {
                if let Some(slot @ None) = came_by.get_mut(&edge.target()) {
                    *slot = Some((node, *edge.weight()));
                    waiting.push_back(edge.target());
                }
            }
        }
        let before = |&(node, _): &(NodeIndex, PathId)| came_by[&node].filter(|_| node != start);
        let (paths, mut steps) = (&self.graph.paths, Vec::new());
        for (from, path) in std::iter::successors(came_by[&start], before) {
            let own = self.graph[self.id(from)].path;
            steps.extend(paths.lineage(path).take_while(|&it| it != own).map(|it| paths[it].label));
        }
        steps.reverse();
        if steps.len() > MAX_STEPS {
            steps.splice(MAX_STEPS.., [Label::Deeper]);
        }
        steps
    }
}
