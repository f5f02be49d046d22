//! The heap of gperftools' tcmalloc, from 2.7 on. Its page map leads to a descriptor for each span of pages.

use std::ops::Range;

use itertools::Itertools;

use crate::allocators::reader::{ADDRESS_LIMIT, ReadAhead, words_in};
use crate::allocators::slabs::radix::{Entry, Tree};
use crate::allocators::slabs::{Found, Slab, Space, Territory, Visit, add};

/// A build chooses its page size.
const PAGE_SHIFTS: [u32; 3] = [13, 15, 16];
const MAX_CLASSES: usize = 128;

enum Span {
    Free,
    /// With the head of its free list.
    Used(Slab, u64),
    Unsound,
}

pub fn read(space: &Space, data: &Range<u64>, visit: &mut Visit) -> Found {
    let mut trees = PAGE_SHIFTS.into_iter().map(|page_shift| {
        let tree = Tree { page_shift, leaf_bits: (48 - page_shift).div_ceil(2), pointer_mask: (1 << 48) - 8 };
        (tree, tree.find_leaves(space, data, |descriptor| space.memory.word(descriptor)?.checked_mul(1 << page_shift)))
    });
    let Some((tree, leaves)) = trees.find(|(_, leaves)| !leaves.is_empty()) else { return Found::Nothing };
    let Some(classes) = class_sizes(space, data) else { return Found::UnknownLayout };
    let mut ahead = ReadAhead::new(space.memory);
    let fits = |entry| Some(!matches!(span(&tree, &classes, entry, &mut ahead)?.1, Span::Unsound));
    if !tree.agrees(space, &leaves, fits) {
        return Found::UnknownLayout;
    }
    let mut territory = Territory::default();
    tree.walk(space, &leaves, |entry, ahead| {
        let Some((range, span)) = span(&tree, &classes, entry, ahead) else { return };
        match span {
            Span::Free => {}
            Span::Used(slab, head) => visit(slab, &mut || slab.listed(space.memory, &[head])),
            Span::Unsound => add(&mut territory.unread, range.clone()),
        }
        add(&mut territory.ranges, range);
    });
    Found::Heap(territory)
}

/// The table of the block size of each class, which is known by its first entries.
fn class_sizes(space: &Space, data: &Range<u64>) -> Option<Vec<u32>> {
    let halves =
        words_in(space.memory, data.clone()).flat_map(|(at, word)| [(at, word as u32), (at + 4, (word >> 32) as u32)]);
    let is_start = |sizes: [u32; 4]| matches!(sizes, [8, 16, 32, 48] | [8, 16, 24, 32]);
    let ((first, _), ..) = halves.tuple_windows().find(|(a, b, c, d)| is_start([a, b, c, d].map(|it| it.1)))?;
    let mut sizes = vec![0; MAX_CLASSES];
    space.memory.read(first - 4, bytemuck::cast_slice_mut(&mut sizes));
    Some(sizes)
}

/// `None` unless the entry is that of a span's first page.
fn span(tree: &Tree, classes: &[u32], (page, descriptor): Entry, ahead: &mut ReadAhead) -> Option<(Range<u64>, Span)> {
    let [start, pages, _, _, free, bits] = ahead.words(descriptor)?;
    (start == page >> tree.page_shift && (1..ADDRESS_LIMIT >> tree.page_shift).contains(&pages)).then_some(())?;
    let (bytes, used, class, place) = (pages << tree.page_shift, bits & 0xffff, bits >> 16 & 0xff, bits >> 24 & 3);
    let span = match (place, classes.get(class as usize).map(|&size| u64::from(size))) {
        (1 | 2, _) if used == 0 => Span::Free,
        (0, _) if class == 0 && used == 0 => {
            Span::Used(Slab { first: page, block_bytes: bytes, capacity: 1, used: 1 }, 0)
        }
        (0, Some(block_bytes @ 8..)) if (used.max(1)..=0xffff).contains(&(bytes / block_bytes)) => {
            let slab = Slab { first: page, block_bytes, capacity: bytes / block_bytes, used };
            if free == 0 || slab.index_of(free).is_some() { Span::Used(slab, free) } else { Span::Unsound }
        }
        _ => Span::Unsound,
    };
    Some((page..page + bytes, span))
}
