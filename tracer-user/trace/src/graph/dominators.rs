//! Which node each one would be freed with: its immediate dominator, by Lengauer and Tarjan's algorithm.
//!
//! petgraph's algorithm takes quadratic time on a doubly linked list, and a hash map for each node. Only the nodes that
//! lead to one with several references take part here. In most heaps those are few.

use super::nodes::{Edge, Flags, Node, NodeId, ROOT};

const NONE: u32 = u32::MAX;
/// For each node that takes part, and for each of their edges.
const NODE_BYTES: u64 = 56;
const EDGE_BYTES: u64 = 8;

/// For each node its neighbours in one direction.
struct Adjacency {
    ends: Vec<u32>,
    neighbours: Vec<u32>,
}

impl Adjacency {
    fn new(nodes: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        let mut ends = vec![0; nodes + 1];
        pairs.clone().for_each(|(node, _)| ends[node as usize + 1] += 1);
        (1..ends.len()).for_each(|node| ends[node] += ends[node - 1]);
        let mut neighbours = vec![0; ends[nodes] as usize];
        // Each start moves on until it is an end.
        for (node, neighbour) in pairs {
            neighbours[ends[node as usize] as usize] = neighbour;
            ends[node as usize] += 1;
        }
        Self { ends, neighbours }
    }

    fn of(&self, node: u32) -> &[u32] {
        let start = node.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.neighbours[start as usize..self.ends[node as usize] as usize]
    }
}

/// `None` if that would take more than `most_bytes`.
pub fn of(nodes: &[Node], edges: &[Edge], most_bytes: u64) -> Option<Vec<NodeId>> {
    let parent = |node: NodeId| {
        Some(&nodes[node as usize]).filter(|it| !it.flags.contains(Flags::PINNED)).map_or(ROOT, |it| it.parent)
    };
    let mut numbers = vec![NONE; nodes.len()];
    let mut core = vec![ROOT];
    numbers[ROOT as usize] = 0;
    for mut node in edges.iter().flat_map(|edge| [edge.from, edge.to]) {
        while numbers[node as usize] == NONE {
            numbers[node as usize] = core.len() as u32;
            core.push(node);
            node = parent(node);
        }
    }
    let bytes = nodes.len() as u64 * 4 + core.len() as u64 * NODE_BYTES + edges.len() as u64 * EDGE_BYTES;
    (bytes <= most_bytes).then_some(())?;
    let pairs = core[1..].iter().map(|&node| (parent(node), node)).chain(edges.iter().map(|edge| (edge.from, edge.to)));
    let found = lengauer_tarjan(core.len(), pairs.map(|(from, to)| (numbers[from as usize], numbers[to as usize])));
    for (node, number) in (0..).zip(&mut numbers) {
        *number = found.get(*number as usize).map_or(parent(node), |&it| core[it as usize]);
    }
    Some(numbers)
}

/// Node 0 leads to all others.
fn lengauer_tarjan(count: usize, edges: impl Iterator<Item = (u32, u32)> + Clone) -> Vec<u32> {
    // From here on, nodes go by their place in a depth-first search.
    let (successors, mut places) = (Adjacency::new(count, edges.clone()), vec![NONE; count]);
    let (mut nodes, mut parents, mut stack) = (vec![0], vec![0], vec![(0_u32, 0_u32)]);
    places[0] = 0;
    while let Some((node, next)) = stack.last_mut() {
        let (node, successor) = (*node, successors.of(*node).get(*next as usize));
        *next += 1;
        match successor {
            None => _ = stack.pop(),
            Some(&it) if places[it as usize] != NONE => {}
            Some(&it) => {
                places[it as usize] = nodes.len() as u32;
                nodes.push(it);
                parents.push(places[node as usize]);
                stack.push((it, 0));
            }
        }
    }
    drop((successors, stack));
    let predecessors = Adjacency::new(count, edges.map(|(from, to)| (places[to as usize], places[from as usize])));
    let all = || (0..count as u32).collect();
    let mut forest = Forest { ancestors: vec![NONE; count], best: all(), semis: all(), chain: Vec::new() };
    // The nodes that wait at their semidominator are a linked list.
    let (mut dominators, mut first_waiting, mut next_waiting) = (vec![0; count], vec![NONE; count], vec![NONE; count]);
    for node in (1..count).rev() {
        for &predecessor in predecessors.of(node as u32) {
            let best = forest.evaluate(predecessor);
            forest.semis[node] = forest.semis[node].min(forest.semis[best]);
        }
        next_waiting[node] = std::mem::replace(&mut first_waiting[forest.semis[node] as usize], node as u32);
        forest.ancestors[node] = parents[node];
        let mut waiting = std::mem::replace(&mut first_waiting[parents[node] as usize], NONE);
        while waiting != NONE {
            let (best, index) = (forest.evaluate(waiting), waiting as usize);
            dominators[index] = if forest.semis[best] < forest.semis[index] { best as u32 } else { parents[node] };
            waiting = next_waiting[index];
        }
    }
    for node in 1..count {
        if dominators[node] != forest.semis[node] {
            dominators[node] = dominators[dominators[node] as usize];
        }
    }
    places.into_iter().map(|place| nodes[dominators[place as usize] as usize]).collect()
}

struct Forest {
    ancestors: Vec<u32>,
    best: Vec<u32>,
    semis: Vec<u32>,
    chain: Vec<u32>,
}

impl Forest {
    /// The node with the least semidominator on the way up from this one, which is shortened.
    fn evaluate(&mut self, node: u32) -> usize {
        let Self { ancestors, best, semis, chain } = self;
        let mut top = node;
        while ancestors[top as usize] != NONE && ancestors[ancestors[top as usize] as usize] != NONE {
            chain.push(top);
            top = ancestors[top as usize];
        }
        while let Some(lower) = chain.pop().map(|it| it as usize) {
            let upper = ancestors[lower] as usize;
            if semis[best[upper] as usize] < semis[best[lower] as usize] {
                best[lower] = best[upper];
            }
            ancestors[lower] = ancestors[upper];
        }
        best[node as usize] as usize
    }
}

#[cfg(test)]
mod tests {
    use petgraph::algo::dominators::simple_fast;
    use petgraph::graph::DiGraph;

    use super::super::nodes::Graph;
    use super::*;

    #[test]
    fn dominators_are_those_that_petgraph_finds() {
        alloctop_tests::for_each_seed(500, |seed| {
            let (mut random, mut graph) = (fastrand::Rng::with_seed(seed), Graph::new());
            let (count, reach) = (random.u32(1..60), random.u32(1..8));
            for node in 1..count {
                let parent = random.u32(node.saturating_sub(reach)..node);
                graph.nodes.push(Node { parent, flags: Flags::empty(), ..graph[ROOT] });
            }
            let edges: Vec<_> = (0..random.u32(..count))
                .map(|_| Edge { from: random.u32(..count), to: random.u32(..count), path: 0 })
                .collect();
            let tree = (0..count).map(|node| (graph[node].parent, node));
            let theirs = DiGraph::<(), ()>::from_edges(tree.chain(edges.iter().map(|it| (it.from, it.to))));
            let theirs = simple_fast(&theirs, ROOT.into());
            let theirs =
                (0..count).map(|node| theirs.immediate_dominator(node.into()).map_or(ROOT, |it| it.index() as u32));
            assert_eq!(of(&graph.nodes, &edges, u64::MAX).unwrap(), theirs.collect::<Vec<_>>());
        });
    }
}
