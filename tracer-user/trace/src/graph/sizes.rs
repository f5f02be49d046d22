//! How much each path holds: alone, and together with others.

use foldhash::HashMap;

use super::dominators;
use super::nodes::{Flags, Graph, NodeId, ROOT};
use super::paths::{self, PathId};
use super::request::{Failure, Sampling};

/// Each is indexed by path, and includes the paths that follow from it.
pub struct Sizes {
    /// All that was found there first.
    pub counted: Vec<u64>,
    /// The part of that which would be freed with the path's members.
    pub retained: Vec<u64>,
    /// For a path and another that leads to some of the same objects, what those hold.
    pub shared: HashMap<(PathId, PathId), u64>,
    /// How many objects each node stands for, if not one.
    pub weights: Option<Vec<u32>>,
}

impl Sizes {
    /// The nodes from `reached` on must have no edges. Each other one gets its retained size.
    pub fn of(
        graph: &mut Graph,
        reached: NodeId,
        sampling: Option<Sampling>,
        most_bytes: u64,
    ) -> Result<Self, Failure> {
        let dominators =
            dominators::of(&graph.nodes[..reached as usize], &graph.edges, most_bytes).ok_or(Failure::TooLarge)?;
        let weights = sampling.map(|it| scale_up(graph, &dominators, it.one_in as u32));
        for id in (1..reached as usize).rev() {
            graph.nodes[dominators[id] as usize].retained += graph.nodes[id].retained;
        }

        // What others hold too is taken out of the paths between its own and its dominator's.
        let Graph { nodes, paths, edges, .. } = graph;
        let mut changes: Vec<i64> = paths.all.iter().map(|path| path.bytes as i64).collect();
        for (node, &dominator) in nodes.iter().zip(&dominators).filter(|(node, dominator)| node.parent != **dominator) {
            let holder = nodes[dominator as usize].path;
            if holder != node.path {
                let first = if node.flags.contains(Flags::MEMBER) { paths[node.path].parent } else { node.path };
                changes[first as usize] -= node.retained as i64;
                changes[holder as usize] += node.retained as i64;
            }
        }
        edges.sort_unstable();
        edges.dedup_by_key(|edge| (edge.to, edge.path));
        let mut shared: HashMap<_, u64> = HashMap::default();
        for edge in edges.iter() {
            let node = &nodes[edge.to as usize];
            if node.path != edge.path && node.retained > 0 && (shared.len() < 1 << 16 || node.retained >= 1 << 16) {
                *shared.entry((node.path, edge.path)).or_default() += node.retained;
            } else if let Some(bytes) = shared.get_mut(&(node.path, edge.path)) {
                *bytes += node.retained;
            }
        }
        let counted = paths.totals(paths.all.iter().map(|path| path.bytes).collect());
        let retained =
            paths.totals(changes).into_iter().zip(&counted).map(|(it, &most)| (it.max(0) as u64).min(most)).collect();
        Ok(Self { counted, retained, shared, weights })
    }

    pub fn weight(&self, node: NodeId) -> u64 {
        self.weights.as_ref().and_then(|weights| weights.get(node as usize)).map_or(1, |&weight| weight.into())
    }
}

/// An element of the sample stands for many, and so does whatever it alone holds. What the elements share does not.
fn scale_up(graph: &mut Graph, dominators: &[NodeId], one_in: u32) -> Vec<u32> {
    let mut weights = vec![1; dominators.len()];
    let mut added: HashMap<PathId, (u64, u64)> = HashMap::default();
    for (id, &dominator) in dominators.iter().enumerate().skip(1) {
        let node = graph.nodes[id];
        let is_picked = node.flags.contains(Flags::SAMPLED) && !graph[node.parent].flags.contains(Flags::SAMPLED);
        if (is_picked && !node.flags.contains(Flags::PINNED)) || (dominator != ROOT && weights[dominator as usize] > 1)
        {
            weights[id] = one_in;
            graph.nodes[id].retained *= u64::from(one_in);
            let (members, bytes) = added.entry(node.path).or_default();
            *members += u64::from(node.flags.contains(Flags::MEMBER)) * u64::from(one_in - 1);
            *bytes += node.retained * u64::from(one_in - 1);
        }
    }
    for (id, (members, bytes)) in added.into_iter().filter(|&(id, _)| id != paths::ROOT) {
        let path = &mut graph.paths[id];
        let scale = |figure: &mut u64, more: u64, of: u64| {
            *figure = (*figure as f64 * (1.0 + more as f64 / of.max(1) as f64)) as u64
        };
        let (old_members, old_bytes) = (path.members, path.bytes);
        path.length.iter_mut().for_each(|length| scale(length, members, old_members));
        scale(&mut path.private_bytes, bytes, old_bytes);
        (path.members, path.bytes) = (old_members + members, old_bytes + bytes);
        if let Some(it) = graph.paths.extras.get_mut(&id) {
            let figures = [
                &mut it.inner_length,
                &mut it.views,
                &mut it.viewed_bytes,
                &mut it.device_bytes,
                &mut it.autograd_nodes,
                &mut it.guessed_bytes,
            ];
            figures.into_iter().for_each(|figure| scale(figure, bytes, old_bytes));
        }
    }
    weights
}
