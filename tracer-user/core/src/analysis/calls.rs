//! Sites summed into a tree of calls, for the outlines and the flame graph.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use super::frames::Origin;
use super::paths::{FrameId, Label, PathId, Paths};
use super::ranking::{Leaf, Ranking};
use crate::model::ProcessId;

/// Bottom-up, stacks share no nodes, so the callers of what weighs less than this share of the whole are left out.
const FINEST: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    TopDown,
    BottomUp,
}

pub struct Node {
    /// `None` for the root.
    pub frame: Option<FrameId>,
    pub weight: u64,
    pub exact: bool,
    /// One of those that have this frame.
    pub process: ProcessId,
    /// Heaviest first.
    children: Range<u32>,
    /// It has callers that are not in the tree.
    pub pruned: bool,
}

/// The frames from the root to a node. It names the same node in the next tree of the same direction.
pub type Route = Vec<FrameId>;

pub struct CallTree {
    pub direction: Direction,
    /// The root comes first.
    pub nodes: Vec<Node>,
    labels: Vec<Arc<Label>>,
}

impl Node {
    fn new(frame: Option<FrameId>, sum: &Leaf) -> Self {
        Self { frame, weight: sum.weight, exact: sum.exact, process: sum.process, children: 0..0, pruned: false }
    }

    pub fn children(&self) -> Range<usize> {
        self.children.start as usize..self.children.end as usize
    }
}

fn summed(one: Leaf, other: Leaf) -> Leaf {
    Leaf { weight: one.weight.saturating_add(other.weight), exact: one.exact && other.exact, ..one }
}

impl CallTree {
    pub fn new(paths: &Paths, ranking: &Ranking, direction: Direction) -> Self {
        let all = Leaf { path: 0, weight: ranking.total.0, exact: ranking.total.1, process: ProcessId(0) };
        let mut tree = Self { direction, nodes: vec![Node::new(None, &all)], labels: paths.labels.clone() };
        match direction {
            Direction::TopDown => tree.grow_down(paths, &ranking.leaves),
            Direction::BottomUp => tree.grow_up(paths, &ranking.leaves),
        }
        tree
    }

    fn grow_down(&mut self, paths: &Paths, leaves: &[Leaf]) {
        const NONE: u32 = u32::MAX;
        let mut sums: Vec<Option<Leaf>> = vec![None; paths.steps.len()];
        let add = |sum: &mut Option<Leaf>, leaf: Leaf| *sum = Some(sum.map_or(leaf, |sum| summed(sum, leaf)));
        leaves.iter().for_each(|leaf| add(&mut sums[leaf.path as usize], *leaf));
        // Each path's callees are linked in a list; the last slot is the root's.
        let (mut first, mut next) = (vec![NONE; sums.len() + 1], vec![NONE; sums.len()]);
        for (path, step) in paths.steps.iter().enumerate().rev() {
            let Some(sum) = sums[path] else { continue };
            step.caller.into_iter().for_each(|caller| add(&mut sums[caller as usize], sum));
            next[path] = std::mem::replace(&mut first[step.caller.map_or(next.len(), |it| it as usize)], path as u32);
        }
        let (mut waiting, mut callees) = (vec![(0, sums.len())], Vec::new());
        while let Some((parent, path)) = waiting.pop() {
            let linked = |path: PathId| Some(path as usize).filter(|_| path != NONE);
            let listed = std::iter::successors(linked(first[path]), |&path| linked(next[path]));
            callees.extend(listed.filter_map(|path| Some((paths.steps[path].frame, sums[path]?, path))));
            self.adopt(parent, &mut callees, &mut waiting);
        }
    }

    /// Each node stands for a run of the leaves, whose paths are walked outwards in place.
    fn grow_up(&mut self, paths: &Paths, leaves: &[Leaf]) {
        let least = self.nodes[0].weight / FINEST;
        let frame_of = |path: PathId| paths.steps[path as usize].frame;
        let mut walkers: Vec<_> = leaves.iter().map(|leaf| (Some(frame_of(leaf.path)), *leaf)).collect();
        let (mut waiting, mut callers) = (vec![(0, 0..walkers.len())], Vec::new());
        while let Some((parent, run)) = waiting.pop() {
            let (mut start, walkers) = (run.start, &mut walkers[run]);
            if self.nodes[parent].weight < least {
                self.nodes[parent].pruned = walkers.iter().any(|(frame, _)| frame.is_some());
                continue;
            }
            walkers.sort_unstable_by_key(|(frame, _)| *frame);
            for alike in walkers.chunk_by_mut(|one, next| one.0 == next.0) {
                let sum = alike.iter().map(|(_, leaf)| *leaf).reduce(summed);
                callers.extend(alike[0].0.zip(sum).map(|(frame, sum)| (frame, sum, start..start + alike.len())));
                start += alike.len();
                for (frame, leaf) in alike {
                    let caller = paths.steps[leaf.path as usize].caller;
                    (*frame, leaf.path) = (caller.map(frame_of), caller.unwrap_or(leaf.path));
                }
            }
            self.adopt(parent, &mut callers, &mut waiting);
        }
    }

    fn adopt<T>(&mut self, parent: usize, children: &mut Vec<(FrameId, Leaf, T)>, waiting: &mut Vec<(usize, T)>) {
        children.sort_unstable_by_key(|(frame, sum, _)| (Reverse(sum.weight), *frame));
        self.nodes[parent].children = self.nodes.len() as u32..(self.nodes.len() + children.len()) as u32;
        for (frame, sum, rest) in children.drain(..) {
            waiting.push((self.nodes.len(), rest));
            self.nodes.push(Node::new(Some(frame), &sum));
        }
    }

    pub fn label(&self, node: usize) -> Option<&Label> {
        Some(&self.labels[self.nodes[node].frame? as usize])
    }

    /// The nodes along a route, from the root on, as far as it leads.
    pub fn follow(&self, route: &[FrameId]) -> Vec<usize> {
        let mut frames = route.iter();
        let next = |&node: &usize| {
            let frame = frames.next().copied();
            frame.and_then(|_| self.nodes[node].children().find(|&child| self.nodes[child].frame == frame))
        };
        std::iter::successors(Some(0), next).collect()
    }

    pub fn route(&self, nodes: &[usize]) -> Route {
        nodes.iter().filter_map(|&node| self.nodes[node].frame).collect()
    }

    /// Top-down, the way to the user's innermost line along the heaviest calls, or else to where they first part.
    pub fn most_telling(&self) -> Vec<usize> {
        let mut way: Vec<_> = std::iter::successors(Some(0), |&node| self.nodes[node].children().next()).collect();
        let is_users = |&node: &usize| self.label(node).is_some_and(|label| label.origin == Origin::User);
        let fork = || way.iter().position(|&node| self.nodes[node].children.len() != 1);
        let depth = match self.direction {
            Direction::TopDown => way.iter().rposition(is_users).or_else(fork).unwrap_or(0),
            Direction::BottomUp => 1,
        };
        way.truncate(depth + 1);
        way
    }
}
