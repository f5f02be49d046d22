//! jemalloc 5's heap. Its radix tree leads to a descriptor for each extent, whether that is in use or free.

use std::ops::Range;

use itertools::iproduct;

use crate::allocators::reader::{ADDRESS_LIMIT, ReadAhead};
use crate::allocators::slabs::radix::{Entry, Tree};
use crate::allocators::slabs::{Found, Slab, Space, Territory, Visit, add};

const DESCRIPTOR_BYTES: u64 = 128;
/// Where a slab's descriptor has a bit for each block, which is set while the block is free.
const BITMAP: u64 = 64;
const IS_SLAB: u64 = 1 << 12;

/// A build chooses its page size and its smallest alignment.
const PAGE_SHIFTS: [u32; 3] = [12, 14, 16];
const QUANTUM_SHIFTS: [u32; 2] = [4, 3];
/// The bits of a descriptor that hold its state, from 5.3 on, in 5.1 and 5.2, and in 5.0. Its size class and the number
/// of its free blocks follow.
const STATE_BITS: [(u32, u32); 3] = [(17, 20), (16, 18), (15, 17)];

#[derive(Clone, Copy)]
struct Layout {
    page_shift: u32,
    quantum_shift: u32,
    state_bits: (u32, u32),
}

enum Extent {
    Free,
    Used(Slab),
    /// It does not fit the layout.
    Unsound,
}

pub fn read(space: &Space, data: &Range<u64>, visit: &mut Visit) -> Found {
    let trees = PAGE_SHIFTS.map(|page_shift| Tree {
        page_shift,
        leaf_bits: (48 - page_shift).div_ceil(2),
        pointer_mask: (1 << 48) - 64,
    });
    let start = |descriptor| space.memory.word(descriptor + 8);
    let mut trees = trees.into_iter().map(|tree| (tree, tree.find_leaves(space, data, start)));
    let Some((tree, leaves)) = trees.find(|(_, leaves)| !leaves.is_empty()) else { return Found::Nothing };
    let layouts = iproduct!(STATE_BITS, QUANTUM_SHIFTS);
    let mut layouts =
        layouts.map(|(state_bits, quantum_shift)| Layout { page_shift: tree.page_shift, quantum_shift, state_bits });
    let agrees = |layout: &Layout| {
        let mut ahead = ReadAhead::new(space.memory);
        tree.agrees(space, &leaves, |entry| match layout.extent(entry, &mut ahead)?.1 {
            Extent::Free => None,
            extent => Some(matches!(extent, Extent::Used(_))),
        })
    };
    let Some(layout) = layouts.find(agrees) else { return Found::UnknownLayout };

    let mut territory = Territory::default();
    tree.walk(space, &leaves, |entry @ (_, descriptor), ahead| {
        let Some((range, extent)) = layout.extent(entry, ahead) else { return };
        match extent {
            Extent::Free => {}
            Extent::Used(slab) => visit(slab, &mut || free_blocks(ahead, descriptor, slab.capacity).collect()),
            Extent::Unsound => add(&mut territory.unread, range.clone()),
        }
        add(&mut territory.ranges, range);
        add(&mut territory.metadata, descriptor..descriptor + DESCRIPTOR_BYTES);
    });
    Found::Heap(territory)
}

impl Layout {
    /// `None` unless the entry is that of an extent's first page.
    fn extent(&self, (page, descriptor): Entry, ahead: &mut ReadAhead) -> Option<(Range<u64>, Extent)> {
        let ([bits, first, size], page_bytes) = (ahead.words(descriptor)?, 1 << self.page_shift);
        let bytes = size & !(page_bytes - 1);
        (first & !(page_bytes - 1) == page && (1..ADDRESS_LIMIT).contains(&bytes)).then_some(())?;
        let field = |from: u32, width: u32| bits >> from & ((1 << width) - 1);
        let (state, class) = self.state_bits;
        let extent = match self.class_bytes(field(class, 8)) {
            None => Extent::Free,
            // Under another version's layout, an extent in use may seem to be in any state.
            Some(_) if field(state, class - state) != 0 => Extent::Unsound,
            Some(block_bytes) if bits & IS_SLAB != 0 => {
                let (capacity, free) = (bytes / block_bytes, field(class + 8, self.page_shift - 2));
                let is_sound = bytes.is_multiple_of(block_bytes) && capacity <= page_bytes / 8 && first == page;
                // The bitmap and the count are not changed in one step.
                let is_counted = |ahead| (free_blocks(ahead, descriptor, capacity).count() as u64).abs_diff(free) <= 1;
                match is_sound && free <= capacity && is_counted(ahead) {
                    true => Extent::Used(Slab { first, block_bytes, capacity, used: capacity - free }),
                    false => Extent::Unsound,
                }
            }
            // A large block may start anywhere in one more page.
            Some(block_bytes) if [0, page_bytes].contains(&bytes.wrapping_sub(block_bytes)) => {
                Extent::Used(Slab { first, block_bytes, capacity: 1, used: 1 })
            }
            Some(_) => Extent::Unsound,
        };
        Some((page..page + bytes, extent))
    }

    /// There are four classes for each doubling. A free extent has one that is too large for any block.
    fn class_bytes(&self, class: u64) -> Option<u64> {
        let Some(class) = class.checked_sub((self.quantum_shift - 3).into()) else { return Some(8) };
        let (quanta, doublings) = if class < 4 { (class + 1, 0) } else { (class % 4 + 5, class as u32 / 4 - 1) };
        (doublings < 48).then(|| quanta << (self.quantum_shift + doublings))
    }
}

fn free_blocks(ahead: &mut ReadAhead, descriptor: u64, capacity: u64) -> impl Iterator<Item = u64> {
    let words = (0..if capacity > 1 { capacity.div_ceil(64) } else { 0 }).map(move |index| {
        (index * 64, ahead.words(descriptor + BITMAP + index * 8).map_or(0, |[word]: [u64; 1]| word))
    });
    words.flat_map(|(first, word)| {
        let rests = std::iter::successors(Some(word), |&rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(move |rest| first + u64::from(rest.trailing_zeros()))
    })
}
