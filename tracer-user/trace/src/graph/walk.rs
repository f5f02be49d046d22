//! Follows references breadth first, so that each object gets the shortest path from the best root.
//!
//! Certain references come before words that may be pointers, and those before pointers into the middle of a block. A
//! count of references that is used up refutes any further one. Each step is sorted by address before the memory is
//! read, which keeps a large heap to a few sweeps.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use super::blocks::Block;
use super::devices::Handles;
use super::index::{Index, NO_NODE};
use super::native::NativeType;
use super::newer::Unresolved;
use super::nodes::{Edge, Flags, Graph, Node, NodeId, ROOT, UNCOUNTED};
use super::paths::{self, PathId};
use super::request::{Failure, Limits, Sample, Sampling};
use super::space::Space;
use super::statics::Statics;
use crate::runtimes::cpython::objects::{Kind, Python, Shape};
use crate::runtimes::references::{Keys, Label, Reference};

/// From a block's start to the object in it, with the collector's links, a managed dict and a debugging header.
const MAX_OBJECT_OFFSET: u64 = 48;
const MIN_BATCH: usize = 1 << 14;
const WORDS_AT_ONCE: usize = 4096;
const FEW_MEMBERS: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    Object,
    /// Of a C++ object.
    Counted,
    Guess,
    /// A guess that is followed only if nothing else leads there.
    Weak,
}

/// Where references come from.
#[derive(Clone, Copy)]
pub struct Referrer {
    pub node: NodeId,
    pub path: PathId,
    /// Those that the next node inherits.
    pub flags: Flags,
}

impl Referrer {
    pub fn root(path: PathId) -> Self {
        Self { node: ROOT, path, flags: Flags::empty() }
    }
}

/// A reference to something that had not been found when it was read.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub address: u64,
    pub from: NodeId,
    pub path: PathId,
    /// Of two that lead to one object, the earlier names it.
    pub order: u32,
    pub flags: Flags,
    pub certainty: Certainty,
    pub keys: Keys,
}

impl Arrival {
    pub fn root(address: u64, path: PathId) -> Self {
        Self {
            address,
            from: ROOT,
            path,
            order: 0,
            flags: Flags::empty(),
            certainty: Certainty::Guess,
            keys: Keys::Data,
        }
    }
}

pub struct Walk<'a> {
    pub space: &'a Space<'a>,
    pub python: Option<Python<'a>>,
    pub graph: Graph,
    pub index: Index,
    pub sampling: Option<Sampling>,
    limits: &'a Limits<'a>,
    /// The nodes whose references are still to be read.
    pub typed: Vec<(NodeId, Keys)>,
    pub untyped: Vec<NodeId>,
    arrivals: Vec<Arrival>,
    guesses: Vec<Arrival>,
    weak: Vec<Arrival>,
    /// The first node of the present kind of root. What was found earlier is shared with none of these.
    pub first_of_stage: NodeId,
    /// The first node that a stale word may have led to. From there on, counts are kept to tell garbage.
    pub first_doubtful: Option<NodeId>,
    /// The first of those that share nothing with what came before, even if a count has room for it.
    pub first_of_the_rest: NodeId,
    /// The starts and ends of the buffers outside the census that have been counted, and those that may be some.
    pub buffers: BTreeMap<u64, u64>,
    pub guessed_buffers: Vec<(Range<u64>, Referrer)>,
    pub unresolved: Unresolved,
    pub handles: Handles,
    /// Of running frames, to be scanned with the stacks.
    pub operands: Vec<Range<u64>>,
    /// Empty unless the user's native blocks are being followed.
    pub statics: Statics,
    pub native_types: HashMap<u64, NativeType>,
    pub native_roots: HashMap<PathId, NodeId>,
    pub samples: HashMap<u32, Vec<Sample>>,
    pub words_read: u64,
    pub bytes_found: u64,
    references: Vec<Reference>,
}

impl<'a> Walk<'a> {
    pub fn new(
        space: &'a Space<'a>,
        python: Option<Python<'a>>,
        sampling: Option<Sampling>,
        samples: &[Sample],
        limits: &'a Limits<'a>,
    ) -> Self {
        let mut by_block: HashMap<u32, Vec<Sample>> = HashMap::default();
        for sample in samples {
            let block = space
                .blocks
                .find(sample.address)
                .filter(|block| sample.fits(block.start..block.end, space.is_in_slabs(block.start)));
            block.into_iter().for_each(|block| by_block.entry(block.index).or_default().push(*sample));
        }
        let (typed, untyped, arrivals, guesses, weak, buffers, native_types, references) = Default::default();
        Self {
            index: Index::new(if sampling.is_some() { 0 } else { space.blocks.count() }),
            graph: Graph::new(),
            first_of_stage: 0,
            first_doubtful: None,
            first_of_the_rest: 0,
            samples: by_block,
            native_roots: HashMap::default(),
            words_read: 0,
            bytes_found: 0,
            space,
            python,
            sampling,
            limits,
            typed,
            untyped,
            arrivals,
            guesses,
            weak,
            buffers,
            guessed_buffers: Vec::new(),
            unresolved: Unresolved::default(),
            handles: Handles::default(),
            operands: Vec::new(),
            statics: Statics::default(),
            native_types,
            references,
        }
    }

    /// Frees what only the search needed.
    pub fn finish(self) -> (Graph, Option<Python<'a>>, Option<NodeId>) {
        (self.graph, self.python, self.first_doubtful)
    }

    pub fn next_node(&self) -> NodeId {
        self.graph.nodes.len() as NodeId
    }

    /// Ends the read if it is no longer wanted, or takes more than it may.
    pub fn check(&self) -> Result<(), Failure> {
        let queues = [&self.arrivals, &self.guesses, &self.weak].map(|it| size_of_val(&**it)).iter().sum::<usize>()
            + 2 * (size_of_val(&*self.typed) + size_of_val(&*self.untyped))
            + self.references.capacity() * size_of::<Reference>()
            + (self.buffers.len() + self.guessed_buffers.len()) * 80
            + self.unresolved.footprint()
            + self.statics.footprint();
        self.space.memory.expire();
        let footprint = self.graph.footprint() + self.index.footprint() + queues as u64;
        self.limits.check(self.space, footprint, self.words_read, self.bytes_found)
    }

    /// Follows the references of Python's objects, and leaves the native blocks that they lead to unread.
    pub fn settle_objects(&mut self) -> Result<(), Failure> {
        self.flush()?;
        while !self.typed.is_empty() || !self.guesses.is_empty() {
            if self.typed.is_empty() {
                self.arrivals = std::mem::take(&mut self.guesses);
            }
            self.step()?;
        }
        Ok(())
    }

    /// Follows all but the weak guesses.
    pub fn settle_starts(&mut self) -> Result<(), Failure> {
        self.settle_objects()?;
        while !self.untyped.is_empty() {
            let mut nodes = std::mem::take(&mut self.untyped);
            nodes.sort_unstable_by_key(|&node| self.graph[node].address);
            nodes.into_iter().try_for_each(|node| self.expand_native(node))?;
            self.settle_objects()?;
        }
        Ok(())
    }

    /// Follows everything that is left.
    pub fn settle(&mut self) -> Result<(), Failure> {
        self.settle_starts()?;
        while !self.weak.is_empty() {
            self.arrivals = std::mem::take(&mut self.weak);
            self.settle_starts()?;
        }
        Ok(())
    }

    /// Goes one certain reference further.
    pub fn step(&mut self) -> Result<(), Failure> {
        let mut nodes = std::mem::take(&mut self.typed);
        nodes.sort_unstable_by_key(|&(node, _)| self.graph[node].address);
        for (node, keys) in nodes {
            match self.graph[node].flags.contains(Flags::PYTHON) {
                true => self.expand(node, keys)?,
                false => self.expand_native(node)?,
            }
        }
        self.flush()
    }

    /// Whether such nodes would make a step long: those at a path with many members, and long containers.
    fn is_bulk(&self, node: NodeId) -> bool {
        let Node { address, path, flags, .. } = self.graph[node];
        let is_long = || {
            self.python
                .as_ref()
                .and_then(|python| python.length_of(address))
                .is_none_or(|length| length > WORDS_AT_ONCE as u64)
        };
        self.graph.paths[path].members > FEW_MEMBERS
            || flags.contains(Flags::HIDDEN)
            || (flags.contains(Flags::CONTAINER) && is_long())
    }

    pub fn take_bulk(&mut self) -> Vec<(NodeId, Keys)> {
        let (bulk, rest) = std::mem::take(&mut self.typed).into_iter().partition(|&(node, _)| self.is_bulk(node));
        self.typed = rest;
        bulk
    }

    pub fn referrer(&self, node: NodeId) -> Referrer {
        Referrer { node, path: self.graph[node].path, flags: self.graph[node].flags & (Flags::HIDDEN | Flags::SAMPLED) }
    }

    fn expand(&mut self, node: NodeId, keys: Keys) -> Result<(), Failure> {
        let (Node { address, class, path, flags, .. }, from) = (self.graph[node], self.referrer(node));
        // What such a one seems to hold gets a path of its own.
        let is_checked = flags.contains(Flags::CONTAINER) && !self.is_bulk(node);
        let Some(python) = &mut self.python else { return Ok(()) };
        let Some(object) = python.object(address).filter(|it| it.class.name == class) else { return Ok(()) };
        let mut references = std::mem::take(&mut self.references);
        let shape = match is_checked {
            true => python.present_references(&object, keys, &mut references).unwrap_or_default(),
            false => python.references(&object, keys, &mut references),
        };
        // Classes are roots by their names, so this edge only matters for telling one that is garbage.
        if object.class.is_on_heap && (self.first_doubtful.is_some() || self.is_new(object.class.address)) {
            references.insert(0, Reference::to(object.class.address, Label::Hidden));
        }
        self.graph.code_objects.extend((object.class.kind == Kind::Code).then_some(address));
        // A view's base is reached through its C++ part, and shows nothing to the user.
        let is_shown =
            flags.contains(Flags::MEMBER) || self.graph[self.graph[node].parent].flags.contains(Flags::PYTHON);
        self.note_shape(
            path,
            flags,
            object.class.kind,
            Shape { viewed_bytes: shape.viewed_bytes.filter(|_| is_shown), ..shape },
        );
        let followed = self.follow(from, &references);
        references.clear();
        self.references = references;
        followed
    }

    fn is_new(&self, object: u64) -> bool {
        self.index.get(self.block_of_object(object), object).is_none()
    }

    pub fn follow(&mut self, mut from: Referrer, references: &[Reference]) -> Result<(), Failure> {
        self.words_read += references.len() as u64;
        let own = self.graph[from.node].path;
        for reference in references {
            match *reference {
                Reference::Object { address, label, keys } => self.refer(from, label, address, Certainty::Object, keys),
                Reference::Counted(address) => self.refer(from, Label::Inside, address, Certainty::Counted, Keys::Data),
                Reference::Elements { start, count, stride, label, guard } => {
                    self.elements(from, label, (start, count, stride), guard)?;
                }
                Reference::Storage { address, bytes } => self.claim(from, address, bytes),
                Reference::Words(ref words) => {
                    self.fields(from, if from.path == own { Label::Inside } else { Label::Temporary }, words.clone())?
                }
                Reference::Operands(ref words) => self.operands.push(words.clone()),
                Reference::Internals(ref words) => self.fields(from, Label::Hidden, words.clone())?,
                Reference::Enter(label) if !from.flags.contains(Flags::HIDDEN) => {
                    // A generator that no name leads to gets the path that it has while it runs.
                    let paths = &self.graph.paths;
                    let is_nameless = paths.lineage(from.path).all(|it| {
                        matches!(
                            paths[it].label,
                            Label::Frame(_) | Label::Temporary | Label::Symbol(..) | Label::Area(_)
                        )
                    });
                    from.path = self.graph.paths.child(if is_nameless { paths::ROOT } else { from.path }, label);
                }
                Reference::Enter(_) => {}
            }
        }
        self.flush_if_full()
    }

    fn elements(
        &mut self,
        from: Referrer,
        label: Label,
        (start, count, stride): (u64, u64, u64),
        guard: Option<(u64, u64)>,
    ) -> Result<(), Failure> {
        let memory = self.space.memory;
        // A table that is longer than the memory is none.
        if count.saturating_mul(stride) > self.space.heap.vm.mapped {
            return Ok(());
        }
        let (mut few, mut many) = ([0; 48], Vec::new());
        let (step, sampled) = (stride as usize / 8, self.sample_of(from, count));
        for first in (0..count).step_by(WORDS_AT_ONCE) {
            let length = ((count - first) as usize).min(WORDS_AT_ONCE) * step - (step - 1);
            many.resize(if length > few.len() { length } else { 0 }, 0);
            let words = few.get_mut(..length).unwrap_or(&mut many);
            memory.read(start.wrapping_add(first * stride), bytemuck::cast_slice_mut(words));
            self.words_read += length as u64;
            // A long table may have moved meanwhile, and its old place holds anything.
            if let Some((place, value)) = guard.filter(|_| count > WORDS_AT_ONCE as u64) {
                memory.forget(place);
                if memory.word(place) != Some(value) {
                    break;
                }
            }
            for &address in words.iter().step_by(step) {
                let Some(from) = self.pick(from, sampled, address) else { continue };
                self.refer(from, label, address, Certainty::Object, Keys::Data);
            }
            self.flush_if_full()?;
        }
        Ok(())
    }

    /// One in how many of the pointers of a container of this length is followed.
    #[inline]
    pub fn sample_of(&self, from: Referrer, length: u64) -> Option<u64> {
        self.sampling.filter(|it| length >= it.least_length && !from.flags.contains(Flags::SAMPLED)).map(|it| it.one_in)
    }

    /// The choice goes by address, so two containers that share their elements have the same sample.
    #[inline]
    pub fn pick(&self, from: Referrer, one_in: Option<u64>, address: u64) -> Option<Referrer> {
        use std::hash::BuildHasher;
        let Some(one_in) = one_in.filter(|_| self.space.blocks.find_large(address).is_none()) else {
            return Some(from);
        };
        let is_picked = foldhash::quality::FixedState::with_seed(0).hash_one(address).is_multiple_of(one_in);
        is_picked.then_some(Referrer { flags: from.flags | Flags::SAMPLED, ..from })
    }

    /// If the address is too far into its block, that block has been freed since the census.
    #[inline]
    pub fn block_of_object(&self, address: u64) -> Option<Block> {
        self.space.blocks.find(address).filter(|block| address - block.start <= MAX_OBJECT_OFFSET)
    }

    #[inline]
    fn block_for(&self, address: u64, certainty: Certainty) -> Option<Block> {
        match certainty {
            Certainty::Object | Certainty::Counted => self.block_of_object(address),
            Certainty::Guess | Certainty::Weak => self.space.blocks.find(address),
        }
    }

    #[inline]
    pub fn refer(&mut self, from: Referrer, label: Label, address: u64, certainty: Certainty, keys: Keys) {
        if address != 0 {
            self.refer_to(from, label, (self.block_for(address, certainty), address), certainty, keys);
        }
    }

    #[inline]
    pub fn refer_to(
        &mut self,
        from: Referrer,
        label: Label,
        (block, address): (Option<Block>, u64),
        certainty: Certainty,
        keys: Keys,
    ) {
        let known = self.index.get(block, address);
        if known.is_some_and(|node| !self.counts_as_edge(node, address, certainty)) {
            return;
        }
        let label = if from.flags.contains(Flags::HIDDEN) { Label::Hidden } else { label };
        let path = self.graph.paths.child(from.path, label);
        if let Some(node) = known {
            return self.link(from.node, node, path, certainty);
        }
        let flags = match label {
            Label::Hidden => Flags::HIDDEN,
            Label::Inside => Flags::empty(),
            _ => Flags::MEMBER,
        };
        // An object may only borrow what a field points to, and its padding may be left over from a pointer.
        let is_field = self.graph[from.node].flags.contains(Flags::PYTHON);
        let queue = match certainty {
            Certainty::Weak => &mut self.weak,
            Certainty::Guess if is_field => &mut self.guesses,
            _ => &mut self.arrivals,
        };
        let (order, flags) = (queue.len() as u32, from.flags | flags);
        queue.push(Arrival { address, from: from.node, path, order, flags, certainty, keys });
    }

    #[inline]
    pub fn counts_as_edge(&self, id: NodeId, address: u64, certainty: Certainty) -> bool {
        let Some(node) = self.graph.nodes.get(id as usize).filter(|it| !it.flags.contains(Flags::PINNED)) else {
            return false;
        };
        let first = if node.references == UNCOUNTED { self.first_of_stage } else { self.first_of_the_rest };
        let is_credible = match certainty {
            // The referrer may be a copy that has since replaced the object's container.
            Certainty::Object if self.first_doubtful.is_none_or(|first| id < first) => {
                node.flags.contains(Flags::PYTHON) && self.graph.has_references_left(id)
            }
            // A library's table may only have borrowed it, which its count then tells.
            Certainty::Object if id < first && node.references != UNCOUNTED => {
                return node.flags.contains(Flags::PYTHON)
                    && address == node.address
                    && self.graph.has_references_left(id);
            }
            Certainty::Object => node.flags.contains(Flags::PYTHON),
            Certainty::Counted => !node.flags.contains(Flags::PYTHON),
            Certainty::Guess => self.graph.has_references_left(id),
            Certainty::Weak => false,
        };
        is_credible && address == node.address && id >= first
    }

    #[inline]
    pub fn link(&mut self, from: NodeId, to: NodeId, path: PathId, certainty: Certainty) {
        if self.is_counted(from, certainty) {
            self.graph.account_for(to);
        }
        // A local that is a second name, as `self` and every argument is, lasts only as long as its call.
        self.graph.edges.extend((from != ROOT).then_some(Edge { to, path, from }));
    }

    /// A stale word must not account for the reference that keeps an object from being garbage.
    #[inline]
    pub fn is_counted(&self, from: NodeId, certainty: Certainty) -> bool {
        match certainty {
            Certainty::Object | Certainty::Counted => true,
            Certainty::Guess => self.first_doubtful.is_none() || self.graph[from].flags.contains(Flags::PYTHON),
            Certainty::Weak => false,
        }
    }

    #[inline]
    pub fn flush_if_full(&mut self) -> Result<(), Failure> {
        // The more are sorted together, the fewer pages are read twice.
        let most = (self.limits.most_bytes() / 16) as usize / size_of::<Arrival>();
        if self.arrivals.len() >= (self.space.blocks.count() / 8).min(most).max(MIN_BATCH) {
            return self.flush();
        }
        if self.limits.is_due(self.words_read) { self.check() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        let mut arrivals = std::mem::take(&mut self.arrivals);
        arrivals.sort_unstable_by_key(|it| (it.address, it.order));
        for batch in arrivals.chunks(WORDS_AT_ONCE) {
            batch.iter().for_each(|arrival| self.arrive(*arrival));
            self.words_read += batch.len() as u64;
            self.limits.is_due(self.words_read).then(|| self.check()).transpose()?;
        }
        arrivals.clear();
        self.arrivals = arrivals;
        Ok(())
    }

    #[inline]
    fn arrive(&mut self, arrival: Arrival) {
        let Arrival { address, certainty, .. } = arrival;
        let is_lasting = |_: &Block| certainty == Certainty::Object || self.space.lasting_block(address).is_some();
        let block = self.block_for(address, certainty).filter(is_lasting);
        if let Some(node) = self.index.get(block, address) {
            if self.counts_as_edge(node, address, certainty) {
                self.link(arrival.from, node, arrival.path, certainty);
            }
            return;
        }
        let found = match (&mut self.python, block, certainty) {
            (None, ..) | (.., Certainty::Counted) => None,
            (_, Some(block), Certainty::Guess | Certainty::Weak) if self.space.is_linked_in_slab(block) => None,
            (Some(python), Some(block), Certainty::Guess | Certainty::Weak) => {
                python.object_in(block.start, block.end - block.start)
            }
            (Some(python), ..) => {
                // What was read a moment ago may be older than the object.
                let again = |python: &mut Python| {
                    self.space.memory.forget(address);
                    python.object(address)
                };
                match python.object(address).or_else(|| again(python)) {
                    None if certainty == Certainty::Object => return,
                    object => object.map(Ok),
                }
            }
        };
        match found {
            None => self.add_native(arrival, block),
            // It waits in a free list.
            Some(Err(dead)) if dead == address => self.index.set(block, address, NO_NODE),
            Some(Err(_)) => self.add_native(arrival, block),
            // Only its function holds it, and has the names for its cells.
            Some(Ok(it))
                if certainty != Certainty::Object && self.python.as_mut().is_some_and(|py| py.is_closure(&it)) => {}
            Some(Ok(object)) if object.address == address => self.add_object(arrival, block, &object),
            // The collector's links point before an object.
            Some(Ok(object)) if object.address > address => {
                if !self.python.as_ref().is_some_and(|python| python.is_tracked(&object)) {
                    self.add_native(arrival, block);
                }
            }
            Some(Ok(object)) if certainty == Certainty::Weak => self.add_object(arrival, block, &object),
            Some(Ok(_)) => self.refer_weakly(arrival),
        }
    }

    pub fn refer_weakly(&mut self, arrival: Arrival) {
        self.weak.push(Arrival { certainty: Certainty::Weak, ..arrival });
    }
}
