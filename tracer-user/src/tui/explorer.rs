//! Where the user is in a tree of calls: the cursor, what is unfolded, and the flame graph's zoom.

use std::hash::BuildHasher;

use alloctop_core::analysis::{CallTree, Direction, Route};
use foldhash::HashMap;

use super::navigation::{Motion, Side};

/// Top-down, and until the user says otherwise, a call is unfolded if it weighs one in this many of the whole.
const UNFOLDED_FROM: u64 = 5;

#[derive(Default)]
pub struct Explorer {
    /// `None` until the user moves it.
    cursor: Option<Route>,
    zoom: Route,
    /// The user's choices, by the digest of the route.
    unfolded: HashMap<u64, bool>,
}

/// A row of an outline.
#[derive(Clone, Copy)]
pub struct OutlineRow {
    pub node: usize,
    /// Only a fork indents, or deep stacks would leave no room for names.
    pub indent: usize,
    pub unfolded: bool,
    /// Its parent's row.
    parent: usize,
    digest: u64,
}

fn digest(parent: u64, tree: &CallTree, node: usize) -> u64 {
    foldhash::quality::FixedState::with_seed(0).hash_one((parent, tree.nodes[node].frame))
}

impl Explorer {
    /// The nodes from the root to the cursor.
    pub fn way(&self, tree: &CallTree) -> Vec<usize> {
        self.cursor.as_ref().map_or_else(|| tree.most_telling(), |route| tree.follow(route))
    }

    /// The nodes from the root to the one that fills the flame graph's width.
    pub fn zoomed(&self, tree: &CallTree) -> Vec<usize> {
        tree.follow(&self.zoom)
    }

    /// The rows, and the cursor's.
    pub fn outline(&self, tree: &CallTree) -> (Vec<OutlineRow>, usize) {
        let way = self.way(tree);
        let (mut rows, mut cursor) = (Vec::new(), 0);
        let mut waiting = vec![(OutlineRow { node: 0, indent: 0, unfolded: true, parent: 0, digest: 0 }, 0)];
        while let Some((mut entry, depth)) = waiting.pop() {
            let node = &tree.nodes[entry.node];
            let on_the_way = way.get(depth) == Some(&entry.node);
            let only_child =
                rows.get(entry.parent).is_some_and(|it: &OutlineRow| tree.nodes[it.node].children().len() == 1);
            let is_heavy = tree.direction == Direction::TopDown && node.weight >= tree.nodes[0].weight / UNFOLDED_FROM;
            let by_default = depth == 0 || only_child || is_heavy;
            entry.unfolded =
                (on_the_way && depth + 1 < way.len()) || *self.unfolded.get(&entry.digest).unwrap_or(&by_default);
            cursor = if on_the_way { rows.len() } else { cursor };
            let indent = entry.indent + usize::from(depth > 0 && (node.children().len() > 1 || !only_child));
            for node in node.children().rev().filter(|_| entry.unfolded) {
                let digest = digest(entry.digest, tree, node);
                waiting.push((OutlineRow { node, indent, unfolded: false, parent: rows.len(), digest }, depth + 1));
            }
            rows.push(entry);
        }
        (rows, cursor)
    }

    pub fn step_in_outline(&mut self, tree: &CallTree, motion: Motion) {
        let (rows, cursor) = self.outline(tree);
        // What is open only for the cursor's sake must not close behind it.
        self.unfolded.extend(ancestors(&rows, cursor).skip(1).map(|entry| (entry.digest, true)));
        self.go_to_row(tree, &rows, motion.apply(cursor, rows.len()));
    }

    fn go_to_row(&mut self, tree: &CallTree, rows: &[OutlineRow], row: usize) {
        let mut way: Vec<_> = ancestors(rows, row).map(|entry| entry.node).collect();
        way.reverse();
        self.cursor = Some(tree.route(&way));
    }

    /// `None` toggles. Folding what is folded goes to the fork above it.
    pub fn unfold(&mut self, tree: &CallTree, wanted: Option<bool>) {
        let (rows, mut cursor) = self.outline(tree);
        let entry = rows[cursor];
        if wanted == Some(false) && (!entry.unfolded || tree.nodes[entry.node].children().is_empty()) {
            cursor = entry.parent;
            while cursor > 0 && tree.nodes[rows[cursor].node].children().len() == 1 {
                cursor = rows[cursor].parent;
            }
        } else {
            self.unfolded.insert(entry.digest, wanted.unwrap_or(!entry.unfolded));
        }
        self.go_to_row(tree, &rows, cursor);
    }

    /// Up leads to the caller, and down to the heaviest callee.
    pub fn step_in_flame(&mut self, tree: &CallTree, motion: Motion) {
        let mut way = self.way(tree);
        let depth = way.len() - 1;
        way.extend(std::iter::successors(Some(way[depth]), |&node| tree.nodes[node].children().next()).skip(1));
        way.truncate(motion.apply(depth, way.len()) + 1);
        self.zoom.truncate(way.len() - 1);
        self.cursor = Some(tree.route(&way));
    }

    /// To the nearest call at the same depth or, where the neighbour is shallower, to its end.
    pub fn step_sideways(&mut self, tree: &CallTree, side: Side) {
        let mut way = self.way(tree);
        let depth = way.len();
        let neighbour = |at: usize| {
            let node = if side == Side::On { way[at] + 1 } else { way[at] - 1 };
            tree.nodes[way[at - 1]].children().contains(&node).then_some((at, node))
        };
        let Some((at, node)) = (self.zoomed(tree).len()..depth).rev().find_map(neighbour) else { return };
        way.truncate(at);
        way.extend(std::iter::successors(Some(node), |&node| tree.nodes[node].children().next()).take(depth - at));
        self.cursor = Some(tree.route(&way));
    }

    pub fn zoom_in(&mut self, tree: &CallTree) {
        self.zoom = tree.route(&self.way(tree));
        self.cursor = Some(self.zoom.clone());
    }

    /// Tells whether it was zoomed.
    pub fn zoom_out(&mut self) -> bool {
        !std::mem::take(&mut self.zoom).is_empty()
    }
}

/// A row and those above it, up to the root.
fn ancestors(rows: &[OutlineRow], row: usize) -> impl Iterator<Item = &OutlineRow> {
    std::iter::successors(Some(row), |&row| (row > 0).then(|| rows[row].parent)).map(|row| &rows[row])
}
