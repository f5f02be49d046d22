//! One of mimalloc's pages, which is a slab with three free lists.

use crate::allocators::slabs::{Slab, Space};

pub const SLICE_SHIFT: u32 = 16;
pub const SLICE: u64 = 1 << SLICE_SHIFT;

/// The fields of its descriptor, wherever a version keeps them.
pub struct Fields {
    pub first: u64,
    pub block_bytes: u64,
    /// The blocks that there is room for, and those that have been cut so far.
    pub reserved: u64,
    pub capacity: u64,
    pub used: u64,
    /// The words that head its owner's two lists, and the one for other threads, which has flags in its low bits.
    pub list_words: [usize; 3],
}

pub struct Page {
    pub slab: Slab,
    descriptor: u64,
    list_words: [usize; 3],
    lists: [u64; 3],
    delayed: Vec<u64>,
}

impl Fields {
    /// `None` unless they agree with each other.
    pub fn check(self, space: &Space, descriptor: u64, words: &[u64]) -> Option<Page> {
        let Self { first, block_bytes, reserved, capacity, used, list_words } = self;
        let fits = block_bytes.checked_mul(reserved).is_some_and(|bytes| (8..1 << 47).contains(&bytes));
        (fits && used <= capacity && capacity <= reserved && space.is_anonymous(first)).then_some(())?;
        let (slab, lists) = (Slab { first, block_bytes, capacity, used }, list_words.map(|index| words[index] & !3));
        lists.iter().all(|&head| head == 0 || slab.index_of(head).is_some()).then_some(())?;
        // What other threads have freed counts as used until the page's owner next looks.
        let used = used.saturating_sub(slab.listed(space.memory, &lists[2..]).len() as u64);
        Some(Page { slab: Slab { used, ..slab }, descriptor, list_words, lists, delayed: Vec::new() })
    }
}

impl Page {
    /// Takes off those of its blocks that wait in their heap's own list. That is in order of address.
    pub fn free_delayed(&mut self, list: &[u64]) {
        let from = &list[list.partition_point(|&block| block < self.slab.first)..];
        self.delayed = from.iter().map_while(|&block| self.slab.index_of(block)).collect();
        self.slab.used = self.slab.used.saturating_sub(self.delayed.len() as u64);
    }

    /// Whether the first link of its lists is an address, if it has one. A secure or a debug build encodes them.
    pub fn has_plain_links(&self, space: &Space) -> Option<bool> {
        let link = space.memory.word(*self.lists.iter().find(|&&head| head != 0)?)?;
        Some(link == 0 || self.slab.index_of(link).is_some())
    }

    /// A block that has been handed out since its list was read may link to blocks in use, so the heads are read again.
    pub fn free_blocks(&self, space: &Space) -> Vec<u64> {
        const MAX_TRIES: usize = 4;
        let (mut lists, mut listed) = (self.lists, Vec::new());
        for _ in (0..MAX_TRIES).filter(|_| self.lists != [0; 3]) {
            listed = self.slab.listed(space.memory, &lists);
            let now = space.memory.words::<8>(self.descriptor).map(|words| self.list_words.map(|it| words[it] & !3));
            match now.filter(|&now| now != lists) {
                Some(now) => lists = now,
                None => break,
            }
        }
        [listed, self.delayed.clone()].concat()
    }
}
