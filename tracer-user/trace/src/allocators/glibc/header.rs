//! Tells from the headers around it whether one chunk is in use, without a walk of the heap.

const PREV_INUSE: u64 = 1;
const IS_MMAPPED: u64 = 2;
const FLAGS: u64 = 7;
/// Malloc maps any larger block.
const SIZES: std::ops::RangeInclusive<u64> = 32..=32 << 20;

/// Of a chunk in a heap. One with a mapping of its own has other sizes.
pub fn is_of_another_size(header: u64, bytes: u64) -> bool {
    header & IS_MMAPPED == 0 && header & !FLAGS != bytes
}

/// The size of the chunk whose block starts at an address. A chunk that was merged with its free neighbours leaves its
/// header behind, but then disagrees with one of them.
pub fn chunk_in_use(block: u64, word: impl Fn(u64) -> Option<u64>, is_in_heap: impl Fn(u64) -> bool) -> Option<u64> {
    let header = word(block.checked_sub(8)?).filter(|header| header & IS_MMAPPED == 0)?;
    let bytes = Some(header & !FLAGS).filter(|bytes| SIZES.contains(bytes) && bytes.is_multiple_of(16))?;
    let next = word(block + bytes - 8)?;
    let follows_free_chunk = || {
        let before = word(block.checked_sub(16)?)?;
        Some(word(block.checked_sub(before)?.checked_sub(8)?)? & !FLAGS == before)
    };
    // One in a fast bin or a thread's cache counts as in use, and begins with a link that is mixed with its address.
    let link = word(block)? ^ block >> 12;
    let is_cached = link == 0 || (link.is_multiple_of(16) && is_in_heap(link));
    let is_in_use = next & PREV_INUSE != 0 && next >> 47 == 0 && !is_cached;
    (is_in_use && (header & PREV_INUSE != 0 || follows_free_chunk()?)).then_some(bytes)
}
