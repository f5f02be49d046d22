//! The blocks in use in a heap, numbered, and found by any address inside them.

use std::cell::Cell;
use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;

use crate::allocators::glibc::heap::{Chunk, State, Visitor};
use crate::allocators::pymalloc::Pool;
use crate::allocators::slabs::{self, Slab};
use crate::os::memory::Memory;

/// Blocks are aligned to this, but for the smallest of some allocators.
const GRANULE: u64 = 16;
const TILE_WORDS: usize = 64;
const TILE_BYTES: u64 = TILE_WORDS as u64 * 64 * GRANULE;
/// A smaller block lies in two tiles at most.
const LARGE: u64 = TILE_BYTES / 2;
/// From a chunk to the pointer that malloc returned.
const CHUNK_HEADER: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub index: u32,
    pub start: u64,
    pub end: u64,
}

/// A bit for the first and for the last granule of each small block. That takes a fiftieth of the heap.
struct Tile {
    first: [u64; TILE_WORDS],
    last: [u64; TILE_WORDS],
    /// The index of the first block in each word.
    indices: [u32; TILE_WORDS],
}

pub struct Blocks {
    tiles: Vec<Tile>,
    by_number: HashMap<u64, usize>,
    /// The number of the tile that was used last, and its index.
    recent: Cell<(u64, usize)>,
    large: Vec<Range<u64>>,
    small: u32,
    bounds: Range<u64>,
    most_bytes: u64,
}

impl Blocks {
    /// It takes no more blocks once it [is full](Self::is_full).
    pub fn new(most_bytes: u64) -> Self {
        let (tiles, by_number, large) = Default::default();
        let bounds = Range { start: u64::MAX, end: 0 };
        Self { tiles, by_number, recent: Cell::new((u64::MAX, 0)), large, small: 0, bounds, most_bytes }
    }

    pub fn footprint(&self) -> u64 {
        (size_of_val(&*self.tiles) + self.by_number.capacity() * 17 + size_of_val(&*self.large)) as u64
    }

    pub fn is_full(&self) -> bool {
        const MAX_TILES: usize = 1 << 19;
        self.footprint() > self.most_bytes || self.tiles.len() > MAX_TILES
    }

    #[inline]
    fn tile(&self, number: u64) -> Option<usize> {
        if self.recent.get().0 != number {
            self.recent.set((number, *self.by_number.get(&number)?));
        }
        Some(self.recent.get().1)
    }

    #[inline]
    fn mark(&mut self, block: Range<u64>, is_used: bool) {
        self.bounds = self.bounds.start.min(block.start)..self.bounds.end.max(block.end);
        if block.end - block.start >= LARGE {
            return self.large.extend(Some(block).filter(|_| self.large.len() as u64 * 16 <= self.most_bytes));
        }
        for (address, is_first) in [(block.start, true), (block.end - 1, false)] {
            let Some(index) = self.tile(address / TILE_BYTES).or_else(|| self.add_tile(address / TILE_BYTES)) else {
                return;
            };
            let (tile, bit) = (&mut self.tiles[index], (address % TILE_BYTES / GRANULE) as usize);
            let word = &mut if is_first { &mut tile.first } else { &mut tile.last }[bit / 64];
            *word = *word & !(1 << (bit % 64)) | u64::from(is_used) << (bit % 64);
        }
    }

    fn add_tile(&mut self, number: u64) -> Option<usize> {
        (!self.is_full()).then_some(())?;
        self.by_number.insert(number, self.tiles.len());
        self.tiles.push(Tile { first: [0; _], last: [0; _], indices: [0; _] });
        Some(self.tiles.len() - 1)
    }

    /// Adds the blocks of Python's pools that lie in a range.
    fn add_pools(&mut self, memory: &Memory, mut pools: Range<u64>) {
        const SMALLEST_POOL: u64 = 4096;
        let mut words = Vec::new();
        while !pools.is_empty() {
            let recognise = |header| Pool::recognise(pools.start, header).map(|pool| (pool, header));
            let Some((pool, header)) = memory.words(pools.start).and_then(recognise) else {
                pools.start += SMALLEST_POOL;
                continue;
            };
            words.clear();
            words.extend(header);
            if !Pool::is_full(header) {
                words.resize(pool.size as usize / 8, 0);
                memory.read(
                    pools.start + size_of_val(&header) as u64,
                    bytemuck::cast_slice_mut(&mut words[header.len()..]),
                );
            }
            Pool::blocks(pools.start, &words).for_each(|block| self.mark(block, true));
            pools.start += pool.size;
        }
    }

    /// Adds Python's blocks to malloc's, and numbers them all.
    pub fn finish_with(&mut self, memory: &Memory, pools: &[Range<u64>]) {
        pools.iter().for_each(|pools| self.add_pools(memory, pools.clone()));
        self.finish();
    }

    pub fn finish(&mut self) {
        for tile in &mut self.tiles {
            for (word, index) in tile.first.iter().zip(&mut tile.indices) {
                *index = self.small;
                self.small += word.count_ones();
            }
        }
        self.large.sort_unstable_by_key(|block| block.start);
    }

    pub fn count(&self) -> usize {
        self.small as usize + self.large.len()
    }

    #[inline]
    pub fn find(&self, address: u64) -> Option<Block> {
        self.bounds.contains(&address).then_some(())?;
        let small = self.small_from(address).filter(|block| address < block.end);
        small.or_else(|| self.find_large(address))
    }

    #[inline]
    pub fn find_large(&self, address: u64) -> Option<Block> {
        let index = self.large.partition_point(|block| block.end <= address);
        let Range { start, end } = *self.large.get(index).filter(|block| block.start <= address)?;
        Some(Block { index: self.small + index as u32, start, end })
    }

    /// The last small block that starts at or before an address, if that is near.
    #[inline]
    fn small_from(&self, address: u64) -> Option<Block> {
        let (mut word, bit) = (address / GRANULE / 64, address / GRANULE % 64);
        let mut mask = u64::MAX >> (63 - bit);
        let tile_of = |word: u64| Some((&self.tiles[self.tile(word / TILE_WORDS as u64)?], word as usize % TILE_WORDS));
        let lowest = word.saturating_sub(LARGE / GRANULE / 64);
        let (firsts, index) = loop {
            let (tile, place) = tile_of(word)?;
            if let firsts @ 1.. = tile.first[place] & mask {
                break (firsts, tile.indices[place] + firsts.count_ones() - 1);
            }
            (word > lowest).then_some(())?;
            (word, mask) = (word - 1, u64::MAX);
        };
        let start = (word * 64 + u64::from(firsts.ilog2())) * GRANULE;
        let mut mask = u64::MAX << firsts.ilog2();
        for word in word..=word + LARGE / GRANULE / 64 {
            let (tile, place) = tile_of(word)?;
            if let lasts @ 1.. = tile.last[place] & std::mem::replace(&mut mask, u64::MAX) {
                return Some(Block {
                    index,
                    start,
                    end: (word * 64 + u64::from(lasts.trailing_zeros()) + 1) * GRANULE,
                });
            }
        }
        None
    }

    /// The start of each block, with its index. The small ones are in order of address.
    pub fn starts(&self) -> impl Iterator<Item = (u32, u64)> {
        let words = self.by_number.iter().sorted_unstable().flat_map(|(&number, &index)| {
            let Tile { first, indices, .. } = &self.tiles[index];
            (number * TILE_BYTES..).step_by(64 * GRANULE as usize).zip(first.iter().zip(indices))
        });
        let small = words.flat_map(|(address, (&bits, &index))| {
            let rests = std::iter::successors(Some(bits), |&rest| Some(rest & rest.wrapping_sub(1)));
            (index..).zip(
                rests.take_while(|&rest| rest != 0).map(move |it| address + u64::from(it.trailing_zeros()) * GRANULE),
            )
        });
        small.chain((self.small..).zip(self.large.iter().map(|block| block.start)))
    }
}

impl Visitor for Blocks {
    #[inline]
    fn chunk(&mut self, Chunk { address, size, state }: Chunk) {
        let start = address + CHUNK_HEADER;
        match state {
            // A block reaches into the header of the next.
            State::InUse | State::Fast => self.mark(start..start + size, state == State::InUse),
            State::Mapped => self.mark(start..address + size, true),
            _ => {}
        }
    }
}

impl slabs::Visitor for Blocks {
    fn slab(&mut self, _: usize, slab: Slab, free: &mut dyn FnMut() -> Vec<u64>) {
        if slab.used == 0 || self.is_full() {
            return;
        }
        let mut is_used = vec![true; slab.capacity as usize];
        for index in if slab.used < slab.capacity { free() } else { Vec::new() } {
            is_used.get_mut(index as usize).into_iter().for_each(|it| *it = false);
        }
        // Blocks that share a granule count as one.
        let starts = (slab.first..).step_by(slab.block_bytes as usize).zip(is_used).filter(|(_, is_used)| *is_used);
        let blocks =
            starts.map(|(start, _)| start & !(GRANULE - 1)..(start + slab.block_bytes).next_multiple_of(GRANULE));
        let blocks =
            blocks.coalesce(|low, high| if high.start < low.end { Ok(low.start..high.end) } else { Err((low, high)) });
        blocks.for_each(|block| self.mark(block, true));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_address_leads_to_the_block_that_holds_it() {
        alloctop_tests::for_each_seed(30, |seed| {
            let (mut random, mut blocks) = (fastrand::Rng::with_seed(seed), Blocks::new(u64::MAX));
            let (mut address, mut used) = (1 << 20, Vec::new());
            for _ in 0..200 {
                let most = [2, 70, 2100, 9000][random.usize(..4)];
                let block = address..address + GRANULE * random.u64(1..most);
                address = block.end;
                if random.bool() {
                    blocks.mark(block.clone(), true);
                    used.push(block);
                }
            }
            blocks.finish();
            let starts: HashMap<_, _> = blocks.starts().map(|(index, start)| (start, index)).collect();
            assert_eq!((starts.values().unique().count(), blocks.count()), (used.len(), used.len()));
            let edges = used.iter().flat_map(|it| [it.start - 1, it.start, it.end - 1, it.end]).collect_vec();
            for address in edges.into_iter().chain((0..2000).map(|_| random.u64(..address))) {
                let holding = used.iter().find(|block| block.contains(&address));
                let expected = holding.map(|it| Block { index: starts[&it.start], start: it.start, end: it.end });
                assert_eq!(blocks.find(address), expected, "{address:#x}");
            }
        });
    }
}
