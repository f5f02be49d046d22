//! The object graph, as the tree in which its nodes were found and the edges that are left over.
//!
//! Most objects are strings and numbers with one reference. Where many lie at one path they get no node, and are only
//! added to their owner's.

use alloctop_core::model::StackId;
use foldhash::HashMap;

use super::devices::OnDevices;
use super::paths::{self, PathId, Paths};

pub type NodeId = u32;
/// Stands for all roots.
pub const ROOT: NodeId = 0;

/// An index into Python's names of types or, from [`FIRST_NATIVE_TYPE`] on, into the C++ types.
pub type TypeId = u16;
pub const FIRST_NATIVE_TYPE: TypeId = 1 << 15;
/// A block of which nothing more is known.
pub const BLOCK: TypeId = TypeId::MAX;

/// In [`Node::references`]: its references are not counted, or are too many to be kept there.
pub const UNCOUNTED: u8 = u8::MAX - 1;
pub const MANY: u8 = u8::MAX;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u8 {
        const PYTHON = 1;
        /// A native block that counts towards the type of its Python owner.
        const OWNED = 1 << 1;
        /// Its path's last step leads to it, and not to something that it is a part of.
        const MEMBER = 1 << 2;
        /// No single holder can free it, so the edges to it are not kept.
        const PINNED = 1 << 3;
        /// What it leads to stays at its path.
        const HIDDEN = 1 << 4;
        /// It was found through a sample of a container's elements.
        const SAMPLED = 1 << 5;
        /// Of a class that is not built in.
        const INSTANCE = 1 << 6;
        const CONTAINER = 1 << 7;
    }
}

#[derive(Clone, Copy)]
pub struct Node {
    pub address: u64,
    /// Its own bytes and its leaves', until the dominators add the rest.
    pub retained: u64,
    pub bytes: f32,
    /// Always a lower id.
    pub parent: NodeId,
    pub path: PathId,
    pub class: TypeId,
    pub flags: Flags,
    /// How much of its reference count no edge accounts for.
    pub references: u8,
}

impl Node {
    pub const ROOT: Self = Self {
        address: 0,
        retained: 0,
        bytes: 0.0,
        parent: ROOT,
        path: paths::ROOT,
        class: BLOCK,
        flags: Flags::PINNED,
        references: 0,
    };
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub to: NodeId,
    /// The path that `to` would have by this edge.
    pub path: PathId,
    pub from: NodeId,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        *self = Self { count: self.count + other.count, bytes: self.bytes + other.bytes };
    }
}

/// A block that the ledger knows the stack of, and where it was found.
pub struct Sighting {
    pub stack: StackId,
    pub bytes: u64,
    pub node: NodeId,
    pub path: PathId,
}

pub struct Graph {
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    pub paths: Paths,
    pub leaves: HashMap<(PathId, TypeId), Tally>,
    /// The rest of the counts of those with [`MANY`], where the search for garbage needs them.
    pub many: HashMap<NodeId, u32>,
    pub sightings: Vec<Sighting>,
    /// Mangled.
    pub native_types: Vec<String>,
    pub code_objects: Vec<u64>,
    pub on_devices: OnDevices,
}

impl Graph {
    pub fn new() -> Self {
        let (edges, leaves, many, sightings, native_types, code_objects) = Default::default();
        Self {
            nodes: vec![Node::ROOT],
            edges,
            paths: Paths::new(),
            leaves,
            many,
            sightings,
            native_types,
            code_objects,
            on_devices: OnDevices::default(),
        }
    }

    pub fn footprint(&self) -> u64 {
        let tables = self.leaves.capacity() * 25 + self.many.capacity() * 9 + size_of_val(&*self.code_objects);
        (size_of_val(&*self.nodes) + size_of_val(&*self.edges) + tables) as u64 + self.paths.footprint()
    }

    /// Takes a node out of its path's figures.
    pub fn move_to(&mut self, id: NodeId, new: PathId) {
        let node = &mut self.nodes[id as usize];
        let path = &mut self.paths[std::mem::replace(&mut node.path, new)];
        path.bytes = path.bytes.saturating_sub(std::mem::take(&mut node.retained));
        path.private_bytes = path.private_bytes.min(path.bytes);
    }

    /// For a block that turns out to be another's.
    pub fn discharge(&mut self, id: NodeId) {
        self.move_to(id, self[id].path);
        self.nodes[id as usize].bytes = 0.0;
    }

    /// Takes one reference off those that are unaccounted for.
    #[inline]
    pub fn account_for(&mut self, id: NodeId) {
        match &mut self.nodes[id as usize].references {
            &mut UNCOUNTED => {}
            &mut MANY => self.many.get_mut(&id).into_iter().for_each(|left| *left = left.saturating_sub(1)),
            left => *left = left.saturating_sub(1),
        }
    }

    #[inline]
    pub fn has_references_left(&self, id: NodeId) -> bool {
        let left = self.nodes[id as usize].references;
        left > 0 && (left != MANY || self.many.get(&id) != Some(&0))
    }
}

impl std::ops::Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }
}
