//! CPython's allocator for small objects. It gets no probe, but a survey recognises its pools by their headers.

use std::ops::Range;

/// A Python arena has 64 pools, or 63 if its mapping is not aligned to one.
pub const POOLS_IN_ARENA: u64 = 63;
const POOL_HEADER: u64 = 48;

/// One of pymalloc's pools: 4 KiB up to CPython 3.9, and 16 KiB since.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pool {
    pub size: u64,
    arena: u32,
}

impl Pool {
    /// Checks a `struct pool_header`, which stays in place when the pool empties.
    pub fn recognise(address: u64, [used, free_block, _, _, indices, offsets]: [u64; 6]) -> Option<Self> {
        let block = ((indices >> 32) + 1) * 16;
        let (next_offset, size) = (offsets & 0xffff_ffff, (offsets >> 32) + block);
        let valid = block <= 512
            && matches!(size, 4096 | 16384)
            && address.is_multiple_of(size)
            && (POOL_HEADER..=size).contains(&next_offset)
            && (next_offset - POOL_HEADER).is_multiple_of(block)
            && used & 0xffff_ffff <= size / block
            && (free_block == 0 || (address..address + size).contains(&free_block));
        valid.then_some(Self { size, arena: indices as u32 })
    }

    /// The blocks in use, given the pool's words from its header on. Only the header is needed if it [is
    /// full](Self::is_full).
    pub fn blocks(address: u64, words: &[u64]) -> impl Iterator<Item = Range<u64>> + use<> {
        let (block, carved) = (((words[4] >> 32) + 1) * 16, words[5] & 0xffff_ffff);
        let (first, mut is_free) = (address + POOL_HEADER, [false; 1024]);
        let next = |&free: &u64| words.get(free.wrapping_sub(address) as usize / 8).copied();
        for free in std::iter::successors(Some(words[1]), next).take(is_free.len()) {
            is_free.get_mut((free.wrapping_sub(first) / block) as usize).into_iter().for_each(|it| *it = true);
        }
        let count = if words[0] as u32 == 0 { 0 } else { (carved - POOL_HEADER) / block };
        (0..count)
            .filter(move |&index| !is_free[index as usize])
            .map(move |it| first + it * block..first + (it + 1) * block)
    }

    pub fn is_full(header: [u64; 6]) -> bool {
        header[1] == 0
    }
}
