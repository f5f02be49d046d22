//! mimalloc's heaps. Each copy's variables lead to its arenas, in which version 2 has [`segments`] and version 3 has
//! the pages that its [`page_map`] lists.

use std::ops::Range;

use alloctop_core::model::Allocator;
use itertools::Itertools;

use super::{page_map, segments};
use crate::allocators::reader::words_in;
use crate::allocators::slabs::{Found, Instance, Role, Space, Territory, Visitor};

/// One outcome for each instance, of whatever allocator.
pub fn read(space: &Space, instances: &[Instance], visitor: &mut dyn Visitor) -> Vec<Found> {
    let (mut found, mut older) = (vec![Found::Nothing; instances.len()], Vec::new());
    for (index, instance) in instances.iter().enumerate().filter(|(_, it)| it.allocator == Allocator::Mimalloc) {
        let pointers = words_in(space.memory, instance.data.clone());
        let pointers =
            pointers.filter(|&(_, word)| word.is_multiple_of(4096) && space.is_anonymous(word)).collect_vec();
        let visit = &mut |slab, free: &mut dyn FnMut() -> Vec<u64>| visitor.slab(index, slab, free);
        match page_map::read(space, &instance.data, &pointers, visit) {
            Found::Nothing => {
                older.push(Older { index, arenas: segments::arenas(space, &pointers), ..Older::default() })
            }
            outcome => found[index] = outcome,
        }
    }
    if older.is_empty() {
        return found;
    }
    let arena_of = |address: &u64| older.iter().position(|it| it.arenas.iter().any(|arena| arena.contains(address)));
    let places = segments::places(space).map(|address| (arena_of(&address), address));
    // Those in arenas come first, since they show which layout each copy has.
    let places = places.sorted_by_key(|&(owner, address)| (owner.is_none(), address));
    let (mut reader, mut last) = (segments::Segments::new(space), 0..0);
    for (owner, address) in places {
        let Some(segment) = (!last.contains(&address)).then(|| reader.read(address)).flatten() else { continue };
        let has_layout = || older.iter().position(|it| it.layout.is_some() && it.layout == segment.layout);
        // Until 2.1 there is no arena unless the user asks for one.
        let has_no_arena = || {
            let is_unused = |it: &Older| it.layout.is_none() && it.arenas.is_empty();
            older.iter().position(|it| is_unused(it) && instances[it.index].role != Role::Python)
        };
        let owner = owner.or_else(has_layout).or_else(|| segment.layout.and_then(|_| has_no_arena()));
        let Some(owner) = owner.map(|it| &mut older[it]) else { continue };
        owner.layout = segment.layout.or(owner.layout);
        // A freed segment's header stays, and another segment may since have been put in the rest of it.
        last = if segment.pages.is_empty() { 0..0 } else { segment.range.clone() };
        owner.territory.ranges.push(segment.range.clone());
        owner.territory.unread.extend(segment.layout.is_none().then_some(segment.range));
        owner.territory.metadata.push(segment.header);
        for page in segment.pages {
            visitor.slab(owner.index, page.slab, &mut || page.free_blocks(space));
        }
    }
    for Older { index, arenas, layout, mut territory } in older {
        let is_used = arenas.iter().any(|arena| space.memory.resident_in(arena.clone()).is_some());
        territory.ranges.extend(arenas);
        found[index] = match layout {
            Some(_) => Found::Heap(territory),
            None if is_used => Found::UnknownLayout,
            None => Found::Nothing,
        };
    }
    found
}

/// A copy that is not of version 3.
#[derive(Default)]
struct Older {
    index: usize,
    arenas: Vec<Range<u64>>,
    layout: Option<segments::Layout>,
    territory: Territory,
}
