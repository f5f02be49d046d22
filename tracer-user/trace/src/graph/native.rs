//! Blocks of unknown layout, in which any word that points into a block is taken for a reference.

use std::collections::BTreeMap;
use std::ops::Range;

use super::blocks::Block;
use super::index::NO_NODE;
use super::nodes::{BLOCK, FIRST_NATIVE_TYPE, Flags, Node, NodeId, TypeId};
use super::request::Failure;
use super::walk::{Arrival, Certainty, Referrer, Walk};
use crate::os::memory::LOWEST_ADDRESS;
use crate::runtimes::pytorch;
use crate::runtimes::references::{Keys, Label};

/// A smaller number beside a pointer is not taken for the size of a buffer.
pub const MIN_BUFFER: u64 = 256;
/// The furthest that a block's own pointer lies from its start: behind Python's headers, or aligned in a mapping.
const OBJECT_OFFSETS: [u64; 3] = [0, 16, 32];
const MAX_ALIGNMENT: u64 = 4096;
const MIN_MAPPED: u64 = 128 << 10;
const WORDS_AT_ONCE: usize = 2048;
const MAX_TYPES: usize = 1 << 14;

#[derive(Clone, Copy)]
pub struct NativeType {
    id: TypeId,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Tensor,
    Storage,
    AutogradNode,
    Other,
}

const UNKNOWN: NativeType = NativeType { id: BLOCK, role: Role::Other };

/// What the words of a range may be taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// Pointers to blocks, and to buffers outside the census if a size follows.
    Buffers,
    Blocks,
    /// Only pointers to the starts of blocks, since malloc's own lead to the ends of others.
    Starts,
}

impl Walk<'_> {
    /// By the first word of an object.
    #[inline]
    fn native_type(&mut self, table: u64) -> NativeType {
        if !table.is_multiple_of(8) || !self.space.files.contains(table) {
            return UNKNOWN;
        }
        if let Some(&known) = self.native_types.get(&table) {
            return known;
        }
        let names = &mut self.graph.native_types;
        let name = self.space.files.type_of(self.space.memory, table).filter(|_| names.len() < MAX_TYPES);
        let found = name.map_or(UNKNOWN, |name| {
            let role = match &name {
                name if pytorch::is_tensor(name) => Role::Tensor,
                name if pytorch::is_storage(name) => Role::Storage,
                name if pytorch::is_autograd_node(name) => Role::AutogradNode,
                _ => Role::Other,
            };
            names.push(name);
            NativeType { id: FIRST_NATIVE_TYPE + names.len() as TypeId - 1, role }
        });
        if self.native_types.len() < 8 * MAX_TYPES {
            self.native_types.insert(table, found);
        }
        found
    }

    fn class_of_owner(&self, from: NodeId) -> Option<TypeId> {
        let Node { flags, class, .. } = self.graph[from];
        flags.intersects(Flags::PYTHON | Flags::OWNED).then_some(class).filter(|&class| class != BLOCK)
    }

    pub fn add_native(&mut self, mut arrival: Arrival, block: Option<Block>) {
        let space = self.space;
        let start = block.map_or(arrival.address, |block| block.start);
        let bytes_at =
            |address| space.blocks.find(address).filter(|it| it.start == address).map(|it| it.end - it.start);
        if block.is_some() && !space.is_in_slabs(start) && space.tcache_keys.mark(space.memory, start, bytes_at) {
            return self.index.set(block, start, NO_NODE);
        }
        let NativeType { id, role } = self.native_type(space.memory.word(start).unwrap_or(0));
        let is_counted = matches!(role, Role::Tensor | Role::Storage);
        let is_inside =
            block.is_some_and(|block| arrival.address != start && !is_aligned_start(block, arrival.address));
        let extent = block.map(|block| block.start..block.end).or_else(|| space.newer_block(start));
        match arrival.certainty {
            Certainty::Guess if is_inside => return self.refer_weakly(arrival),
            _ if extent.is_none() && !is_counted => return,
            Certainty::Weak => arrival.address = start,
            _ => {}
        }
        if role == Role::Other && block.is_some_and(|block| self.refuses(arrival.from, block)) {
            return;
        }
        let owner = self.class_of_owner(arrival.from);
        arrival.flags.set(Flags::OWNED, owner.is_some());
        let count = is_counted.then(|| pytorch::counts(space.memory, start)).flatten().map(|(count, _)| count);
        let node = self.add_node(arrival, block, owner.unwrap_or(id), count);
        self.graph.paths[arrival.path].members += u64::from(arrival.flags.contains(Flags::MEMBER));
        self.charge(self.referrer(node), block, extent.unwrap_or(0..0));
        if role == Role::AutogradNode {
            self.graph.paths.extras(arrival.path).autograd_nodes += 1;
        }
        // A tensor's data must be claimed before a stale word can lead to it.
        if is_counted { self.typed.push((node, Keys::Data)) } else { self.untyped.push(node) }
    }

    pub fn expand_native(&mut self, node: NodeId) -> Result<(), Failure> {
        let (space, address, from) = (self.space, self.graph[node].address, self.referrer(node));
        let (memory, block) =
            (space.memory, space.lasting_block(address).filter(|it| address - it.start <= MAX_ALIGNMENT));
        let mut words = block.map(|block| address..block.end).or_else(|| space.newer_block(address)).unwrap_or(0..0);
        match self.native_type(memory.word(address).unwrap_or(0)).role {
            Role::Tensor if let Some((_, fields)) = pytorch::counts(memory, address) => {
                self.refer(from, Label::Inside, memory.word(fields).unwrap_or(0), Certainty::Counted, Keys::Data);
                let is_newer = words.is_empty() && space.may_be_newer_in_slab(address);
                words.start = fields.wrapping_add(8);
                self.unresolved.tensors.extend(is_newer.then_some((node, words.start)));
            }
            Role::Storage if let Some(storage) = pytorch::Storage::read(memory, address) => {
                let is_borrowed = storage.context != storage.data && self.space.blocks.find(storage.data).is_some();
                if let Some(device) = storage.device {
                    self.graph.on_devices.add(node, device, storage.bytes);
                } else if !is_borrowed {
                    self.claim(from, storage.data, storage.bytes);
                }
                // Its context follows its data, and leads to the owner of data that is borrowed.
                words.start = pytorch::counts(memory, address).map_or(words.end, |(_, fields)| fields.wrapping_add(8));
                return self.scan(from, words, Trust::Blocks, |_| Label::Inside);
            }
            _ => {}
        }
        self.scan(from, words, Trust::Buffers, |_| Label::Inside)
    }

    /// The fields of a Python object. They may also point to objects in another allocator's blocks.
    pub fn fields(&mut self, from: Referrer, label: Label, words: Range<u64>) -> Result<(), Failure> {
        self.scan(from, words, if label == Label::Inside { Trust::Buffers } else { Trust::Blocks }, |_| label)
    }

    /// `label` names the word at an address.
    #[inline]
    pub fn scan(
        &mut self,
        from: Referrer,
        words: Range<u64>,
        trust: Trust,
        label: impl Fn(u64) -> Label,
    ) -> Result<(), Failure> {
        let (space, start) = (self.space, words.start.saturating_add(7) & !7);
        let count = words.end.saturating_sub(start) / 8;
        let sampled = self.sample_of(from, count);
        if count <= 64 {
            return self.scan_part(from, (start, &mut [0; 64][..count as usize]), (trust, sampled), &label);
        }
        let mut buffer = vec![0; WORDS_AT_ONCE.min(count as usize)];
        // Most of a large block may never have been touched.
        let whole = Some(start..start + count * 8).filter(|_| count <= WORDS_AT_ONCE as u64);
        let resident = space.heap.residency.anonymous_parts(start..start + count * 8).map(|(range, _)| range);
        for part in whole.clone().into_iter().chain(resident.filter(|_| whole.is_none())) {
            for first in part.clone().step_by(WORDS_AT_ONCE * 8) {
                let words = &mut buffer[..((part.end - first) as usize / 8).min(WORDS_AT_ONCE)];
                self.scan_part(from, (first, words), (trust, sampled), &label)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn scan_part(
        &mut self,
        from: Referrer,
        (start, words): (u64, &mut [u64]),
        (trust, sampled): (Trust, Option<u64>),
        label: &impl Fn(u64) -> Label,
    ) -> Result<(), Failure> {
        const HIGHEST: u64 = 1 << 57;
        let (space, is_python) = (self.space, self.graph[from.node].flags.contains(Flags::PYTHON));
        space.memory.read(start, bytemuck::cast_slice_mut(words));
        self.words_read += words.len() as u64;
        for (index, &address) in words.iter().enumerate().filter(|(_, word)| (LOWEST_ADDRESS..HIGHEST).contains(word)) {
            self.note_handle(from.node, address);
            let label = || label(start + index as u64 * 8);
            let Some(block) = space.blocks.find(address) else {
                let bytes = words.get(index + 1).filter(|bytes| (MIN_BUFFER..HIGHEST).contains(bytes));
                let may_be_object = || {
                    space.is_other(&(address..address + 16)) || space.is_in_pool(address) || space.is_in_slabs(address)
                };
                let is_object = is_python && may_be_object() && self.is_object(address);
                let is_newer = || trust != Trust::Starts && space.newer_block(address).is_some();
                match bytes.filter(|_| trust == Trust::Buffers) {
                    _ if is_object || is_newer() => {
                        let (from, label) = self.source(from, label());
                        let certainty = if label == Label::Temporary { Certainty::Weak } else { Certainty::Guess };
                        self.refer_to(from, label, (None, address), certainty, Keys::Data)
                    }
                    bytes => {
                        if trust != Trust::Starts && space.may_be_newer_in_slab(address) {
                            self.unresolved.add(from, label, address);
                        }
                        bytes.into_iter().for_each(|bytes| self.guess_buffer(from, label, address..address + bytes));
                    }
                }
                continue;
            };
            let may_be_start = OBJECT_OFFSETS.contains(&(address - block.start)) || is_aligned_start(block, address);
            let is_refused = trust == Trust::Starts && address != block.start;
            let is_known = !may_be_start && self.index.get(Some(block), address).is_some();
            let Some(from) = self.pick(from, sampled, address).filter(|_| !is_refused && !is_known) else { continue };
            let (from, label) = self.source(from, label());
            // Even the bottom of a running frame's stack may be stale.
            let certainty = if may_be_start && label != Label::Temporary { Certainty::Guess } else { Certainty::Weak };
            self.refer_to(from, label, (Some(block), address), certainty, Keys::Data);
        }
        self.flush_if_full()
    }

    /// A native root gets a node, since its words hold together what they lead to.
    #[inline]
    pub fn source(&mut self, from: Referrer, label: Label) -> (Referrer, Label) {
        if !matches!(label, Label::Symbol(..) | Label::ThreadLocal(..) | Label::Area(_)) {
            return (from, label);
        }
        let (path, graph) = (self.graph.paths.child(from.path, label), &mut self.graph);
        let node = *self.native_roots.entry(path).or_insert_with(|| {
            graph.nodes.push(Node { path, flags: Flags::MEMBER | Flags::OWNED, ..Node::ROOT });
            graph.nodes.len() as NodeId - 1
        });
        (Referrer { node, path, ..from }, Label::Inside)
    }

    fn is_object(&mut self, address: u64) -> bool {
        self.python.as_mut().is_some_and(|python| python.object(address).is_some())
    }

    /// A mapping, or a block of a library's own allocator.
    fn guess_buffer(&mut self, from: Referrer, label: impl Fn() -> Label, buffer: Range<u64>) {
        if buffer.start.is_multiple_of(16) && self.space.could_hold_buffer(&buffer) {
            let (owner, _) = self.source(from, label());
            self.guessed_buffers.push((buffer, owner));
        }
    }

    /// The smallest come first, since a number that is no size seldom makes one that fits between them. Of those with
    /// one start, the largest that fits is taken.
    pub fn claim_guessed_buffers(&mut self) {
        let mut guessed = std::mem::take(&mut self.guessed_buffers);
        let mut taken: BTreeMap<_, _> = self.buffers.iter().map(|(&start, &end)| (start, (end, None))).collect();
        guessed.sort_by_key(|(buffer, _)| buffer.end - buffer.start);
        for (buffer, owner) in guessed {
            let fits = taken.range(..buffer.end).next_back().is_none_or(|(&start, &(end, guess))| {
                end <= buffer.start || (start == buffer.start && end < buffer.end && Option::is_some(&guess))
            });
            taken.extend(fits.then_some((buffer.start, (buffer.end, Some(owner)))));
        }
        for (buffer, owner) in taken.into_iter().filter_map(|(start, (end, owner))| Some((start..end, owner?))) {
            self.graph.paths.extras(owner.path).guessed_bytes += self.charge(owner, None, buffer);
        }
    }
}

/// Whether it could be what `posix_memalign` returned for a block with a mapping of its own.
fn is_aligned_start(block: Block, address: u64) -> bool {
    let offset = address - block.start + 16;
    block.end - block.start >= MIN_MAPPED
        && offset.is_power_of_two()
        && offset <= MAX_ALIGNMENT
        && address.is_multiple_of(offset)
}
