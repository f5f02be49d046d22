//! A radix tree of two levels that leads from a page to the descriptor of its slab. All three allocators keep one.

use std::ops::Range;

use itertools::Itertools;

use super::Space;
use crate::allocators::reader::{ReadAhead, words_in};

/// So many of a leaf's descriptors are asked whether it is one.
const SAMPLE: usize = 8;
/// A heap of a terabyte has a few thousand leaves, and a file's variables may hold any number of other pointers.
const MAX_CANDIDATES: usize = 1 << 14;
const ENTRIES_AT_ONCE: u64 = 8192;

#[derive(Clone, Copy)]
pub struct Tree {
    pub page_shift: u32,
    pub leaf_bits: u32,
    /// The bits of an entry that are its descriptor's address.
    pub pointer_mask: u64,
}

#[derive(Clone, Copy)]
pub struct Leaf {
    pub address: u64,
    /// Of the page that its first entry is for.
    pub first_page: u64,
}

/// An entry: the address of its page, and that of the descriptor.
pub type Entry = (u64, u64);

impl Tree {
    pub fn leaf_shift(&self) -> u32 {
        self.page_shift + self.leaf_bits
    }

    /// Finds a root that lies somewhere in `data`. Its words lead to leaves whose descriptors name the pages that they
    /// are listed under, and those pages all put the root's start in one place. `start` reads what a descriptor names.
    pub fn find_leaves(&self, space: &Space, data: &Range<u64>, start: impl Fn(u64) -> Option<u64>) -> Vec<Leaf> {
        let candidates =
            words_in(space.memory, data.clone()).filter(|&(_, word)| word % 8 == 0 && space.is_anonymous(word));
        let witnessed = candidates.take(MAX_CANDIDATES).flat_map(|(slot, address)| {
            let entries = self.entries(space, Leaf { address, first_page: 0 }, 0..1 << self.leaf_bits).take(SAMPLE);
            let start = &start;
            entries.filter_map(move |(offset, descriptor)| {
                let page =
                    start(descriptor).filter(|&start| space.is_anonymous(start))? >> self.page_shift << self.page_shift;
                let first_page = page.checked_sub(offset).filter(|it| it.trailing_zeros() >= self.leaf_shift())?;
                let root =
                    slot.checked_sub((first_page >> self.leaf_shift()) * 8).filter(|root| data.contains(root))?;
                Some((root, Leaf { address, first_page }))
            })
        });
        let by_root = witnessed.into_group_map();
        let Some(root) = by_root.iter().max_by_key(|&(root, leaves)| (leaves.len(), *root)).map(|(&root, _)| root)
        else {
            return Vec::new();
        };
        const ADDRESS_BITS: u32 = 48;
        self.leaves(space, root..data.end.min(root + (8 << (ADDRESS_BITS - self.leaf_shift()))))
    }

    pub fn leaves(&self, space: &Space, root: Range<u64>) -> Vec<Leaf> {
        let leaf = |(slot, address)| Leaf { address, first_page: ((slot - root.start) / 8) << self.leaf_shift() };
        let slots = words_in(space.memory, root.clone()).filter(|&(_, word)| word % 8 == 0 && space.is_anonymous(word));
        slots.take(MAX_CANDIDATES).map(leaf).collect()
    }

    /// Those that differ from the one before.
    pub fn entries<'a>(
        &self,
        space: &'a Space,
        leaf: Leaf,
        indices: Range<u64>,
    ) -> impl Iterator<Item = Entry> + use<'a> {
        let Self { page_shift, pointer_mask, .. } = *self;
        let words = words_in(space.memory, leaf.address + indices.start * 8..leaf.address + indices.end * 8);
        let entry =
            move |(slot, word)| (leaf.first_page + (((slot - leaf.address) / 8) << page_shift), word & pointer_mask);
        words.map(entry).filter(|entry: &Entry| entry.1 != 0).dedup_by(|a, b| a.1 == b.1)
    }

    /// Shows each entry to `visit`, with a reader that the order of the descriptors suits.
    pub fn walk(&self, space: &Space, leaves: &[Leaf], mut visit: impl FnMut(Entry, &mut ReadAhead)) {
        let mut ahead = ReadAhead::new(space.memory);
        for (&leaf, first) in
            leaves.iter().cartesian_product((0..1 << self.leaf_bits).step_by(ENTRIES_AT_ONCE as usize))
        {
            let entries = self.entries(space, leaf, first..first + ENTRIES_AT_ONCE).sorted_unstable_by_key(|it| it.1);
            ahead.forget();
            entries.for_each(|entry| visit(entry, &mut ahead));
        }
    }

    /// Whether a layout makes sense of nearly all of the first entries. `fits` has no answer for a stale one.
    pub fn agrees(&self, space: &Space, leaves: &[Leaf], fits: impl FnMut(Entry) -> Option<bool>) -> bool {
        const ASKED: usize = 256;
        let entries = leaves.iter().flat_map(|&leaf| self.entries(space, leaf, 0..1 << self.leaf_bits));
        let answers = entries.filter_map(fits).take(ASKED).collect_vec();
        answers.iter().filter(|&&fits| !fits).count() <= answers.len() / 8
    }
}
