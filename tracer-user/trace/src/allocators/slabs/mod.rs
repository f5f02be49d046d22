//! The heaps of jemalloc, mimalloc and tcmalloc, which all cut runs of pages into blocks of one size.
//!
//! This module does no I/O. A layout is known by the structures themselves, which must agree with each other, so a file
//! needs no symbols and an unknown version is never misread. The memory changes meanwhile, and may hold anything.

pub mod radix;

use std::ops::Range;

use alloctop_core::model::Allocator;

use super::reader::{ADDRESS_LIMIT, BoundedReader, Reader};
use super::{jemalloc, mimalloc, tcmalloc};

/// One copy of an allocator in one address space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub allocator: Allocator,
    /// The file that it is linked into, unless that is the allocator's own library.
    pub owner: Option<String>,
    /// What its build has before its names.
    pub prefix: String,
    /// The variables among which its roots lie.
    pub data: Range<u64>,
    pub role: Role,
}

impl Instance {
    /// In a process that has loaded its file with this bias.
    pub fn loaded(&self, bias: u64) -> Self {
        let [start, end] = [self.data.start, self.data.end].map(|it| it.wrapping_add(bias).min(ADDRESS_LIMIT));
        Self { data: start..end, ..self.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It serves `malloc`, so it is in use.
    Malloc,
    /// Only its file calls it, if anyone does.
    Bundled,
    /// The interpreter has it inlined, for its objects.
    Python,
}

/// A run of blocks of one size. A large block is a slab of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slab {
    pub first: u64,
    pub block_bytes: u64,
    pub capacity: u64,
    /// Blocks in a thread's cache count as used, as they do in jemalloc's own statistics and in glibc's.
    pub used: u64,
}

impl Slab {
    pub fn range(&self) -> Range<u64> {
        self.first..self.first + self.block_bytes * self.capacity
    }

    /// The index of the block that starts at an address.
    pub fn index_of(&self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.first).filter(|offset| offset.is_multiple_of(self.block_bytes))?;
        Some(offset / self.block_bytes).filter(|&index| index < self.capacity)
    }

    /// The indices of the blocks in lists that are linked by their first words.
    pub fn listed(&self, memory: &BoundedReader, heads: &[u64]) -> Vec<u64> {
        const MAX_COPIED_BLOCK: u64 = 1024;
        const MAX_COPY: u64 = 1 << 20;
        let is_copied = self.block_bytes <= MAX_COPIED_BLOCK && heads.iter().any(|&head| head != 0);
        let mut copy =
            vec![0_u64; if is_copied { (self.block_bytes * self.capacity).min(MAX_COPY) / 8 } else { 0 } as usize];
        let copied = memory.read(self.first, bytemuck::cast_slice_mut(&mut copy)) / 8;
        let next = |&index: &u64| {
            let offset = index * self.block_bytes;
            let link = copy[..copied].get(offset as usize / 8).copied().or_else(|| memory.word(self.first + offset));
            self.index_of(link?)
        };
        let list = |&head: &u64| std::iter::successors(self.index_of(head), next);
        heads.iter().flat_map(list).take(self.capacity as usize).collect()
    }
}

pub trait Visitor {
    /// `heap` is the index of its [`Instance`]. `free` reads the indices of its free blocks, which takes time.
    fn slab(&mut self, heap: usize, slab: Slab, free: &mut dyn FnMut() -> Vec<u64>);
}

/// The address space of one heap. Each list is in order of address, with neighbours joined.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Territory {
    /// Its slabs and its free pages.
    pub ranges: Vec<Range<u64>>,
    /// Its own structures, inside `ranges` or not.
    pub metadata: Vec<Range<u64>>,
    /// Stepped over, because it changed under the read.
    pub unread: Vec<Range<u64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Found {
    #[default]
    Nothing,
    UnknownLayout,
    Heap(Territory),
}

impl Found {
    pub fn territory(&self) -> Option<&Territory> {
        if let Self::Heap(territory) = self { Some(territory) } else { None }
    }
}

/// The memory of a process, and the part of it that a heap can lie in.
pub struct Space<'a> {
    pub memory: &'a BoundedReader<'a>,
    /// Writable anonymous memory in address order, neighbours joined.
    pub anonymous: &'a [Range<u64>],
}

impl Space<'_> {
    pub fn is_anonymous(&self, address: u64) -> bool {
        let area = self.anonymous.get(self.anonymous.partition_point(|area| area.end <= address));
        area.is_some_and(|area| area.start <= address)
    }
}

/// The search follows words that may point anywhere, and a read of a device's mapping would go to its driver.
struct Confined<'a> {
    memory: &'a dyn Reader,
    anonymous: &'a [Range<u64>],
    instances: &'a [Instance],
}

impl Reader for Confined<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let area = self.anonymous.get(self.anonymous.partition_point(|area| area.end <= address));
        let areas = area.into_iter().chain(self.instances.iter().map(|it| &it.data));
        let room = areas.filter(|area| area.contains(&address)).map(|area| area.end - address).max().unwrap_or(0);
        let length = buffer.len().min(room as usize);
        if length == 0 { 0 } else { self.memory.read(address, &mut buffer[..length]) }
    }

    fn resident_from(&self, address: u64) -> Option<Range<u64>> {
        self.memory.resident_from(address)
    }

    fn resident_bytes(&self) -> u64 {
        self.memory.resident_bytes()
    }
}

/// One outcome for each instance.
pub fn read(
    memory: &impl Reader,
    anonymous: &[Range<u64>],
    instances: &[Instance],
    visitor: &mut dyn Visitor,
) -> Vec<Found> {
    let confined = Confined { memory, anonymous, instances };
    let space = &Space { memory: &BoundedReader::new(&confined), anonymous };
    // mimalloc's older segments do not always say whose they are, so all its copies are read together.
    let mut found = mimalloc::heap::read(space, instances, visitor);
    for (index, (instance, found)) in instances.iter().zip(&mut found).enumerate() {
        let visit = &mut |slab, free: &mut dyn FnMut() -> Vec<u64>| visitor.slab(index, slab, free);
        match instance.allocator {
            Allocator::Jemalloc => *found = jemalloc::heap::read(space, &instance.data, visit),
            Allocator::Tcmalloc => *found = tcmalloc::heap::read(space, &instance.data, visit),
            _ => {}
        }
        match found {
            Found::Nothing if instance.role == Role::Malloc => *found = Found::UnknownLayout,
            Found::Heap(Territory { ranges, metadata, unread }) => {
                [ranges, metadata, unread].into_iter().for_each(join)
            }
            _ => {}
        }
    }
    found
}

/// All the address space of some heaps, in order.
pub fn taken(found: &[Found]) -> Vec<Range<u64>> {
    let territories = found.iter().filter_map(Found::territory);
    let mut ranges = territories.flat_map(|it| it.ranges.iter().chain(&it.metadata)).cloned().collect();
    join(&mut ranges);
    ranges
}

/// A [`Visitor`] of one heap.
pub type Visit<'a> = dyn FnMut(Slab, &mut dyn FnMut() -> Vec<u64>) + 'a;

/// Adds a range to a list that is joined whenever it has doubled, since a heap can have millions of slabs.
pub fn add(ranges: &mut Vec<Range<u64>>, range: Range<u64>) {
    const MIN_JOINED: usize = 1 << 12;
    if ranges.len() >= MIN_JOINED && ranges.len() == ranges.capacity() {
        join(ranges);
        ranges.reserve(ranges.len());
    }
    ranges.push(range);
}

fn join(ranges: &mut Vec<Range<u64>>) {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
}
