//! Finds the free chunks that pass for used ones, following their links through what the walk has already read.

use std::collections::HashSet;
use std::ops::Range;

use super::arena::{Arena, FASTBINS};
use super::chunks::{Chunk, State};
use crate::allocators::reader::{BoundedReader, ReadAhead};

/// How many links are kept for each arena (128 MiB), and how many more may be fetched one by one for each bin.
const MAX_REMEMBERED: usize = 8 << 20;
const MAX_FETCHED: usize = 1 << 16;

fn bin_of(size: u64) -> usize {
    (size / 16).wrapping_sub(2) as usize
}

/// Since glibc 2.32 a link is stored mixed with its own address.
fn unmangle(chunk: u64, link: u64) -> u64 {
    link ^ ((chunk + 16) >> 12)
}

pub struct Fastbins {
    /// One bit for each bin that held something when the walk began.
    occupied: u32,
    span: Range<u64>,
    /// For each bin, the chunks of its size whose first word could be a link, with that word. In address order.
    links: [Vec<(u64, u64)>; FASTBINS],
    remembered: usize,
}

impl Fastbins {
    pub fn new(memory: &BoundedReader, arena: &Arena) -> Self {
        let heads = arena.fastbin_heads(memory);
        let occupied = heads.iter().enumerate().map(|(bin, head)| u32::from(*head != 0) << bin).sum();
        let ends = arena.segments.first().zip(arena.segments.last());
        let span = ends.map_or(0..0, |(first, last)| first.range.start..last.range.end);
        Self { occupied, span, links: Default::default(), remembered: 0 }
    }

    #[inline]
    pub fn link_if_wanted(&self, buffer: &mut ReadAhead, chunk: u64) -> Option<u64> {
        if self.occupied == 0 {
            return None;
        }
        let bin = bin_of(buffer.words::<2>(chunk)?[1]);
        if bin >= FASTBINS || self.occupied >> bin & 1 == 0 {
            return None;
        }
        let [link, _] = buffer.words(chunk + 16)?;
        // A plain null is too common in live blocks to keep, and only ends a list.
        let unmangled = unmangle(chunk, link);
        (self.could_be_chunk(link) || unmangled == 0 || self.could_be_chunk(unmangled)).then_some(link)
    }

    #[inline]
    fn could_be_chunk(&self, address: u64) -> bool {
        address.is_multiple_of(16) && self.span.contains(&address)
    }

    pub fn remember(&mut self, chunk: u64, size: u64, link: u64) {
        if let Some(links) = self.links.get_mut(bin_of(size)).filter(|_| self.remembered < MAX_REMEMBERED) {
            links.push((chunk, link));
            self.remembered += 1;
        }
    }

    pub fn resolve(&self, memory: &BoundedReader, arena: &Arena, mut found: impl FnMut(Chunk)) {
        for (bin, head) in arena.fastbin_heads(memory).into_iter().enumerate().filter(|(_, head)| *head != 0) {
            // Nothing says which kind of link this glibc uses, but the wrong reading breaks off at once.
            let [plain, mangled] = [false, true].map(|mangled| self.follow(memory, arena, bin, head, mangled));
            for address in if plain.len() > mangled.len() { plain } else { mangled } {
                found(Chunk { address, size: (bin as u64 + 2) * 16, state: State::Fast });
            }
        }
    }

    fn follow(&self, memory: &BoundedReader, arena: &Arena, bin: usize, mut chunk: u64, mangled: bool) -> Vec<u64> {
        let links = &self.links[bin];
        let (mut chain, mut passed, mut fetched) = (Vec::new(), vec![false; links.len()], HashSet::new());
        let mut index = 0;
        while self.could_be_chunk(chunk) {
            let link = match position(links, chunk, index) {
                Some(found) => {
                    index = found;
                    (!std::mem::replace(&mut passed[index], true)).then_some(links[index].1)
                }
                None if fetched.len() < MAX_FETCHED && fetched.insert(chunk) => fetch(memory, arena, bin, chunk),
                None => None,
            };
            let Some(link) = link else { break };
            chain.push(chunk);
            chunk = if mangled { unmangle(chunk, link) } else { link };
        }
        chain
    }
}

/// Blocks are mostly freed in order, so look beside the last one before searching.
fn position(links: &[(u64, u64)], chunk: u64, last: usize) -> Option<usize> {
    let holds = |index: &usize| links.get(*index).is_some_and(|(address, _)| *address == chunk);
    let beside = [last.wrapping_sub(1), last + 1].into_iter().find(holds);
    beside.or_else(|| links.binary_search_by_key(&chunk, |(address, _)| *address).ok())
}

/// The link of a chunk that was freed after the walk passed it, or that ends a list.
fn fetch(memory: &BoundedReader, arena: &Arena, bin: usize, chunk: u64) -> Option<u64> {
    let segment = arena.segments.get(arena.segments.partition_point(|segment| segment.range.end <= chunk))?;
    let [head, link] = memory.words(chunk + 8)?;
    let inside = chunk >= segment.first_chunk && head & !15 <= segment.range.end - chunk;
    (inside && bin_of(head) == bin).then_some(link)
}
