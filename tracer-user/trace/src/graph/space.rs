//! A process's address space as one read sees it: its blocks, its loaded files, its threads and the rest.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use alloctop_core::model::{Allocator, Part};
use itertools::Itertools;

use super::blocks::{Block, Blocks};
use super::files::Files;
use super::threads::Thread;
use crate::allocators::glibc::header::{chunk_in_use, is_of_another_size};
use crate::allocators::glibc::tcache;
use crate::allocators::reader::without;
use crate::allocators::slabs::{self, Found};
use crate::os::memory::{LINE, Memory};
use crate::survey::{Backing, Kind, OpenHeap};

/// A smaller block is taken to be in memory as a whole.
const MIN_PARTLY_RESIDENT: u64 = 16 << 10;
/// How far the main heap is taken to have grown during a read.
const MAX_HEAP_GAIN: u64 = 1 << 30;
/// Most words that lead into free memory are stale, so only this many get a second look.
const MAX_SECOND_LOOKS: u32 = 1 << 14;

pub struct Space<'a> {
    pub heap: &'a OpenHeap,
    pub memory: &'a Memory<'a>,
    pub files: &'a Files<'a>,
    pub blocks: Blocks,
    pub threads: Vec<Thread>,
    /// Anonymous memory that is none of those, in order of address.
    pub other: Vec<Range<u64>>,
    pools: Vec<Range<u64>>,
    /// The other allocators' address space, in order.
    slabs: Vec<Range<u64>>,
    pub tcache_keys: tcache::Keys,
    /// Some of its anonymous pages are another process's too.
    shares_pages: bool,
    second_looks: Cell<u32>,
    count_slabs: &'a CountSlabs<'a>,
    /// The blocks in slabs at the last later census.
    later_blocks: RefCell<Option<Blocks>>,
}

/// Takes a census of the slabs alone.
pub type CountSlabs<'a> = dyn Fn() -> Option<Blocks> + 'a;

impl<'a> Space<'a> {
    pub fn new(
        heap: &'a OpenHeap,
        memory: &'a Memory,
        files: &'a Files,
        mut blocks: Blocks,
        pid: u32,
        count_slabs: &'a CountSlabs,
    ) -> Self {
        blocks.finish_with(memory, &heap.contents.python_pools);
        let threads = super::threads::of(pid, heap, memory, &blocks);
        let mut unknown = heap.contents.other.clone();
        let known = without(std::slice::from_ref(&(0..u64::MAX)), &mut unknown);
        let stacks = threads.iter().filter_map(|thread| thread.stack.clone());
        let mut taken: Vec<_> = files.segments.iter().map(|it| it.range.clone()).chain(stacks).chain(known).collect();
        let is_libc = |file: u32| files.all[file as usize].binary.has_libc();
        let data = files.segments.iter().filter(|it| it.is_writable && is_libc(it.file));
        let data = data.flat_map(|it| heap.residency.anonymous_parts(it.range.start & !7..it.range.end));
        let words = data.flat_map(|(range, _)| range.step_by(8)).take(1 << 20).filter_map(|it| memory.word(it));
        let anonymous = heap.residency.total(Kind::Anonymous);
        Self {
            other: without(&heap.areas.anonymous, &mut taken),
            pools: heap.contents.python_pools.iter().cloned().sorted_by_key(|it| it.start).collect(),
            slabs: slabs::taken(&heap.slabs),
            tcache_keys: tcache::Keys::among(words),
            shares_pages: anonymous.uss < anonymous.rss,
            second_looks: Cell::new(0),
            count_slabs,
            later_blocks: RefCell::default(),
            heap,
            memory,
            files,
            blocks,
            threads,
        }
    }

    /// Whether every pointer in the process could be seen, so that what none leads to is lost.
    pub fn is_whole(&self) -> bool {
        const TOLERATED_UNREAD: u64 = 1000;
        let is_read = |found: &Found| found.territory().map_or(*found == Found::Nothing, |it| it.unread.is_empty());
        self.heap.vm.swap == 0
            && self.knows_malloc()
            && self.heap.slabs.iter().all(is_read)
            && self.heap.contents.heap.ok().is_none_or(|heap| heap.unread <= heap.arena_bytes / TOLERATED_UNREAD)
    }

    /// Whether the heap that serves `malloc` has been read. An unknown `malloc` is as likely to be a profiler's that
    /// passes its calls on.
    pub fn knows_malloc(&self) -> bool {
        let with_malloc =
            self.files.all.iter().filter_map(|it| it.binary.allocators.as_ref()).filter(|it| it.defines_malloc);
        let replaces_glibc =
            with_malloc.into_iter().any(|it| !matches!(it.families[0], Allocator::Glibc | Allocator::Unknown));
        let any_read = self.heap.slabs.iter().any(|found| found.territory().is_some());
        match replaces_glibc {
            true => any_read && !self.heap.slabs.contains(&Found::UnknownLayout),
            false => self.heap.contents.heap.is_ok(),
        }
    }

    /// Whether a block at this address would have no header.
    #[inline]
    pub fn is_in_slabs(&self, address: u64) -> bool {
        self.slabs.get(self.slabs.partition_point(|it| it.end <= address)).is_some_and(|it| it.start <= address)
    }

    #[inline]
    pub fn resident(&self, range: Range<u64>) -> Part {
        let (bytes, residency) = (range.end - range.start, &self.heap.residency);
        let whole = |bytes, is_private| Part { rss: bytes, pss: bytes, uss: if is_private { bytes } else { 0 } };
        if bytes < MIN_PARTLY_RESIDENT {
            let first = || residency.anonymous_in(range.start..range.start.saturating_add(16));
            return whole(bytes, !self.shares_pages || first().uss == first().rss);
        }
        match residency.anonymous_in(range.clone()) + residency.sum(Kind::SharedMemory, range.clone()) {
            // It has been mapped or moved since the pages were listed.
            Part { rss: 0, .. } if self.backing(&range).is_none() && self.memory.word(range.start).is_some() => {
                whole(bytes.min(self.heap.vm.anonymous), true)
            }
            part => part,
        }
    }

    /// A large block of malloc's may have been freed since the census, and a small one put in its place. The header of
    /// its chunk tells, and lies before those that Python puts before an object.
    #[inline]
    pub fn as_it_is_now(&self, range: Range<u64>) -> Range<u64> {
        const MIN_CHECKED: u64 = 64 << 10;
        let bytes = range.end - range.start;
        let is_mallocs = || {
            self.backing(&range) == Some(Backing::Anonymous)
                && !self.is_other(&(range.start..range.start + 1))
                && !self.is_in_slabs(range.start)
        };
        if bytes < MIN_CHECKED || !is_mallocs() {
            return range;
        }
        let sizes = [8, 24, 40].map(|offset| self.memory.word(range.start.wrapping_sub(offset)).map(|it| it & !7));
        match sizes[0] {
            Some(now) if !sizes.iter().flatten().any(|size| (bytes..2 * bytes).contains(size)) => {
                range.start..range.start + now.min(bytes)
            }
            _ => range,
        }
    }

    /// Whether a block that the census lacks could lie there. What is left of a freed object may have any length.
    #[inline]
    pub fn could_hold_block(&self, range: &Range<u64>) -> bool {
        const LARGEST_IN_POOL: u64 = 512;
        let bytes = range.end - range.start;
        bytes <= LARGEST_IN_POOL || (bytes <= self.heap.vm.mapped && !self.is_in_pool(range.start))
    }

    #[inline]
    pub fn is_in_pool(&self, address: u64) -> bool {
        self.pools.get(self.pools.partition_point(|it| it.end <= address)).is_some_and(|it| it.start <= address)
    }

    /// The census's block around an address, unless malloc has since merged or split its chunk.
    #[inline]
    pub fn lasting_block(&self, address: u64) -> Option<Block> {
        let has_changed = |block: &Block| {
            let header = || self.memory.word(block.start - 8);
            !self.is_in_pool(address)
                && !self.is_in_slabs(address)
                && header().is_some_and(|it| is_of_another_size(it, block.end - block.start))
        };
        self.blocks.find(address).filter(|block| !has_changed(block))
    }

    /// The block that malloc has put at an address since the census, as it has the head of any list that grows.
    pub fn newer_block(&self, address: u64) -> Option<Range<u64>> {
        if let Some(block) = self.later_blocks.borrow().as_ref().and_then(|blocks| blocks.find(address)) {
            return (block.start == address).then_some(block.start..block.end);
        }
        let look = || {
            let bytes = chunk_in_use(address, |place| self.memory.word(place), |place| self.is_in_heap(place))?;
            Some(address..address + bytes)
        };
        (address.is_multiple_of(16) && self.is_in_heap(address) && !self.is_in_slabs(address) && self.knows_malloc())
            .then_some(())?;
        look().or_else(|| {
            // The cache may be older than the pointer.
            (self.second_looks.replace(self.second_looks.get().saturating_add(1)) < MAX_SECOND_LOOKS).then_some(())?;
            [address - 16, address + LINE as u64].into_iter().for_each(|place| self.memory.forget(place));
            look()
        })
    }

    /// Whether its first word leads to another block, as in tcmalloc's caches. That would pass for a reference count.
    #[inline]
    pub fn is_linked_in_slab(&self, block: Block) -> bool {
        let link = || self.memory.word(block.start).filter(|&link| self.is_in_slabs(link));
        self.is_in_slabs(block.start)
            && link().is_some_and(|link| self.blocks.find(link).is_some_and(|it| it.start == link))
    }

    /// Of an address that is in no block of the census.
    #[inline]
    pub fn may_be_newer_in_slab(&self, address: u64) -> bool {
        let is_unknown = || self.is_other(&(address..address + 1)) || self.backing(&(address..address + 1)).is_none();
        !self.slabs.is_empty() && address.is_multiple_of(16) && (self.is_in_slabs(address) || is_unknown())
    }

    pub fn count_slabs_again(&self) -> Option<()> {
        self.later_blocks.replace(Some((self.count_slabs)()?));
        self.memory.forget_all();
        Some(())
    }

    fn is_in_heap(&self, address: u64) -> bool {
        let mappings = &self.heap.mappings;
        let Some(last) = mappings[..mappings.partition_point(|it| it.range.start <= address)].last() else {
            return false;
        };
        match address.checked_sub(last.range.end) {
            Some(beyond) => beyond < MAX_HEAP_GAIN && last.name == "[heap]",
            None if last.backing != Backing::Anonymous => false,
            None => {
                !self.is_other(&(address..address + 1)) && !self.is_in_pool(address) && !self.files.contains(address)
            }
        }
    }

    fn backing(&self, range: &Range<u64>) -> Option<Backing> {
        let mappings = &self.heap.mappings;
        let mapping = mappings.get(mappings.partition_point(|it| it.range.end <= range.start))?;
        mapping.range.contains(&range.start).then_some(mapping.backing)
    }

    #[inline]
    pub fn is_other(&self, range: &Range<u64>) -> bool {
        let area = self.other.get(self.other.partition_point(|it| it.end <= range.start));
        area.is_some_and(|it| it.start <= range.start && range.end <= it.end)
    }

    /// Whether a buffer could lie there that no census knows of.
    pub fn could_hold_buffer(&self, range: &Range<u64>) -> bool {
        let is_shared = |range: &Range<u64>| self.backing(range) == Some(Backing::SharedMemory);
        self.is_other(range)
            || (is_shared(range) && is_shared(&(range.end - 1..range.end)) && !self.files.contains(range.start))
    }
}
