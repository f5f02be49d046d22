//! mimalloc 3, whose page map leads from each slice of 64 KiB to the descriptor of its page.

use std::ops::Range;

use itertools::Itertools;

use super::page::{Fields, Page, SLICE, SLICE_SHIFT};
use crate::allocators::reader::ReadAhead;
use crate::allocators::slabs::radix::{Entry, Tree};
use crate::allocators::slabs::{Found, Space, Territory, Visit, add};

const TREE: Tree = Tree { page_shift: SLICE_SHIFT, leaf_bits: 13, pointer_mask: u64::MAX };
/// For addresses of 39 to 57 bits.
const ROOT_BYTES: Range<u64> = 8 << 10..(2 << 30) + 1;
const MAX_POINTERS: usize = 4096;

/// `pointers` are the words of `data` that lead to the start of an anonymous page, each with its place.
pub fn read(space: &Space, data: &Range<u64>, pointers: &[(u64, u64)], visit: &mut Visit) -> Found {
    let pointers = || pointers.iter().map(|&(_, word)| word).unique().take(MAX_POINTERS);
    // The first leaf follows the root.
    let root = pointers().find_map(|root| {
        let bytes = space.memory.word(root)?.checked_sub(root)?;
        (bytes.is_power_of_two() && ROOT_BYTES.contains(&bytes)).then(|| root..root + bytes)
    });
    let (ranges, metadata): (Vec<_>, _) = pointers().filter_map(|address| arena(space, data, address)).unzip();
    let Some(root) = root else { return if ranges.is_empty() { Found::Nothing } else { Found::UnknownLayout } };
    let (leaves, mut ahead) = (TREE.leaves(space, root), ReadAhead::new(space.memory));
    // A page's entries may go on in the next leaf, and the very first stands for the null pointer.
    let is_first = |address: u64| address.trailing_zeros() < TREE.leaf_shift();
    let mut plain = None;
    let fits = |entry: Entry| {
        let page = is_first(entry.0).then(|| page(space, entry, &mut ahead))?;
        plain = plain.max(page.as_ref().and_then(|page| page.has_plain_links(space)));
        Some(page.is_some())
    };
    if !TREE.agrees(space, &leaves, fits) || plain == Some(false) {
        return Found::UnknownLayout;
    }
    let mut territory = Territory { ranges, metadata, unread: Vec::new() };
    TREE.walk(space, &leaves, |entry, ahead| {
        // It may have been read while its owner was changing it.
        let again = |ahead: &mut ReadAhead| {
            ahead.forget();
            page(space, entry, ahead)
        };
        if let Some(page) = page(space, entry, ahead).or_else(|| again(ahead)) {
            add(&mut territory.ranges, page.slab.range());
            visit(page.slab, &mut || page.free_blocks(space));
        }
    });
    if territory.ranges.is_empty() { Found::Nothing } else { Found::Heap(territory) }
}

/// Its slices, and those at its start that describe it. It is known by its pointer back into the allocator's variables.
fn arena(space: &Space, data: &Range<u64>, address: u64) -> Option<(Range<u64>, Range<u64>)> {
    const MIN_SLICES: u64 = 512;
    let [_, _, _, parent, first, second, third] = space.memory.words(address)?;
    // Since 3.2 its index comes first.
    let (slices, own) = if first < MIN_SLICES { (second, third) } else { (first, second) };
    let is_arena = data.contains(&parent) && (MIN_SLICES..1 << 24).contains(&slices) && own < slices / 8;
    (is_arena && address.is_multiple_of(SLICE))
        .then(|| (address..address + slices * SLICE, address..address + own * SLICE))
}

/// `None` unless the entry is that of a page's first slice.
fn page(space: &Space, (slice, descriptor): Entry, ahead: &mut ReadAhead) -> Option<Page> {
    let words @ [_, _, counts, _, _, block_bytes, start] = ahead.words(descriptor)?;
    // Since 3.4 it is a number of words from the descriptor.
    let starts = [start, descriptor.wrapping_add((start & 0xffff_ffff) * 8)];
    let first = starts.into_iter().find(|first| (slice..slice + SLICE).contains(first))?;
    let [used, capacity, reserved] = [0, 16, 32].map(|shift| counts >> shift & 0xffff);
    Fields { first, block_bytes, reserved, capacity, used, list_words: [1, 3, 4] }.check(space, descriptor, &words)
}
