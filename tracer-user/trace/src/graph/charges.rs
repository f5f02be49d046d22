//! Makes the nodes for what a walk has found, and charges memory to them and to their paths.

use std::ops::Range;

use super::blocks::Block;
use super::index::NO_NODE;
use super::nodes::{Flags, MANY, Node, NodeId, ROOT, Sighting, Tally, TypeId, UNCOUNTED};
use super::paths::{self, PathId};
use super::walk::{Arrival, Certainty, Referrer, Walk};
use crate::runtimes::cpython::objects::{Kind, Object, Shape};
use crate::runtimes::references::Label;

/// Leaves get no nodes at a path that has had this many members.
const MANY_MEMBERS: u64 = 64;
/// A leaf of up to this size that has very many references is left to the roots.
const SMALL_LEAF: u64 = 512;
/// A block that is so many times what its owner needs was freed after the census, and another put in its place.
const MAX_SLACK: u64 = 32;

impl Walk<'_> {
    #[inline]
    pub fn note_shape(&mut self, path: PathId, flags: Flags, kind: Kind, Shape { length, viewed_bytes }: Shape) {
        let paths = &mut self.graph.paths;
        match length {
            Some(length) if flags.contains(Flags::MEMBER) => {
                paths[path].length = Some(paths[path].length.unwrap_or(0).saturating_add(length));
            }
            Some(length @ 1..) if kind.is_container() && !flags.contains(Flags::HIDDEN) => {
                let extras = paths.extras(path);
                extras.inner_length = extras.inner_length.saturating_add(length);
            }
            _ => {}
        }
        if let Some(bytes) = viewed_bytes {
            let extras = paths.extras(path);
            (extras.views, extras.viewed_bytes) = (extras.views + 1, extras.viewed_bytes.saturating_add(bytes));
        }
    }

    pub fn add_object(&mut self, mut arrival: Arrival, block: Option<Block>, object: &Object) {
        let Some(python) = &mut self.python else { return };
        let (address, class, is_early) = (object.address, &object.class, self.first_doubtful.is_none());
        let leaf = python.as_leaf(object);
        let is_static = block.is_none() && self.space.files.contains(address);
        let range = match block {
            Some(block) => block.start..block.end,
            None => address..address.saturating_add(if is_static { 0 } else { python.least_bytes(object) }),
        };
        if block.is_none() && !self.space.could_hold_block(&range) {
            return;
        }
        let is_popular = object.references >= Some(MANY.into()) && range.end - range.start <= SMALL_LEAF;
        let is_pinned = is_static || object.references.is_none() || (is_popular && leaf.is_some() && is_early);
        let is_element =
            arrival.flags.contains(Flags::MEMBER) && self.graph.paths[arrival.path].label == Label::Element;
        if let Some(name) =
            (class.kind == Kind::Type && !is_element && is_early).then(|| python.class_name(address)).flatten()
        {
            let path = self.graph.paths.child(paths::ROOT, Label::Class(name));
            arrival = Arrival { from: ROOT, path, flags: Flags::MEMBER | Flags::PINNED, ..arrival };
        }
        arrival.flags |= Flags::PYTHON | if is_pinned { Flags::PINNED } else { Flags::empty() };
        arrival.flags.set(Flags::INSTANCE, class.is_on_heap && class.kind != Kind::Type);
        arrival.flags.set(Flags::CONTAINER, class.kind.is_container());
        let (from, path) = (arrival.from, arrival.path);
        let is_among_many = self.graph.paths[path].members >= MANY_MEMBERS || arrival.flags.contains(Flags::HIDDEN);
        self.graph.paths[path].members += u64::from(arrival.flags.contains(Flags::MEMBER) && class.kind != Kind::Cell);
        leaf.into_iter().for_each(|shape| self.note_shape(path, arrival.flags, class.kind, shape));

        let is_sole = object.references == Some(1) && arrival.certainty == Certainty::Object && !is_pinned;
        if leaf.is_some() && is_sole && is_among_many && is_early && self.sampling.is_none() {
            self.index.set(block, address, NO_NODE);
            let bytes = self.count_bytes(from, path, block, range);
            return *self.graph.leaves.entry((path, class.name)).or_default() += Tally { count: 1, bytes };
        }
        let node =
            self.add_node(Arrival { address, ..arrival }, block, class.name, Some(object.references.unwrap_or(0)));
        self.charge(Referrer { node, path, flags: arrival.flags }, block, range);
        self.typed.extend(leaf.is_none().then_some((node, arrival.keys)));
    }

    /// A module, or its dict. Its references are read when its turn comes.
    pub fn add_root(&mut self, path: PathId, address: u64) -> Option<NodeId> {
        let (block, object) = (self.block_of_object(address), self.python.as_mut()?.object(address)?);
        self.index.get(block, address).is_none().then_some(())?;
        let waiting = self.typed.len();
        self.add_object(Arrival { flags: Flags::PINNED, ..Arrival::root(address, path) }, block, &object);
        self.typed.drain(waiting..).next().map(|(node, _)| node)
    }

    pub fn add_node(&mut self, arrival: Arrival, block: Option<Block>, class: TypeId, count: Option<u32>) -> NodeId {
        let (Arrival { address, from, path, flags, certainty, .. }, id) = (arrival, self.next_node());
        let left = count.map(|count| count.saturating_sub(self.is_counted(from, certainty).into()));
        let references = left.map_or(UNCOUNTED, |left| if left < UNCOUNTED.into() { left as u8 } else { MANY });
        self.graph
            .many
            .extend(left.filter(|_| references == MANY && self.first_doubtful.is_some()).map(|left| (id, left)));
        self.graph.nodes.push(Node { address, retained: 0, bytes: 0.0, parent: from, path, class, flags, references });
        self.index.set(block, address, id);
        id
    }

    /// Adds memory to a node's own.
    #[inline]
    pub fn charge(&mut self, to: Referrer, block: Option<Block>, range: Range<u64>) -> u64 {
        let bytes = self.count_bytes(to.node, to.path, block, range);
        self.graph.nodes[to.node as usize].bytes += bytes as f32;
        bytes
    }

    #[inline]
    fn count_bytes(&mut self, node: NodeId, path: PathId, block: Option<Block>, range: Range<u64>) -> u64 {
        let resident = self.space.resident(self.space.as_it_is_now(range));
        self.graph.nodes[node as usize].retained += resident.rss;
        self.graph.paths[path].bytes += resident.rss;
        self.graph.paths[path].private_bytes += resident.uss;
        self.bytes_found += resident.rss;
        for sample in block.and_then(|block| self.samples.get(&block.index)).into_iter().flatten() {
            self.graph.sightings.push(Sighting { stack: sample.stack, bytes: resident.rss, node, path });
        }
        resident.rss
    }

    /// Takes a block as a part of its owner.
    #[inline]
    pub fn claim(&mut self, owner: Referrer, address: u64, bytes: u64) {
        let fits = |block: &Block| {
            let room = block.end - address;
            room >= bytes && (bytes == 0 || room / MAX_SLACK <= bytes.max(SMALL_LEAF))
        };
        let block = self.space.blocks.find(address).filter(fits);
        let is_nothing = block.is_none() && (address == 0 || bytes == 0 || self.space.files.contains(address));
        let range = block.map_or(address..address.saturating_add(bytes), |block| block.start..block.end);
        match self.index.get(block, address).map(|id| (id, self.graph.nodes.get(id as usize))) {
            None => {}
            // A stale word has led there first.
            Some((id, Some(node))) if node.references == UNCOUNTED && node.retained > 0 && bytes > 0 => {
                self.graph.discharge(id);
            }
            Some((id, _)) if self.counts_as_edge(id, address, Certainty::Object) => {
                let path = self.graph.paths.child(owner.path, Label::Inside);
                return self.link(owner.node, id, path, Certainty::Object);
            }
            Some(_) => return,
        }
        if is_nothing || !self.space.could_hold_block(&range) {
            return;
        }
        self.index.set(block, address, NO_NODE);
        if block.is_none() && bytes >= super::native::MIN_BUFFER {
            self.buffers.insert(range.start, range.end);
        }
        // The owner may be a frame that is a step further than its node.
        self.charge(Referrer { path: self.graph[owner.node].path, ..owner }, block, range);
    }
}
