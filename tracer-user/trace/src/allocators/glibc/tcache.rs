//! Tells the freed blocks in a thread's cache, which the heap shows as in use.

use foldhash::HashSet;

use crate::os::memory::Memory;

/// The chunk of a `tcache_perthread_struct` in 2.32 and 2.33. It begins with counts of 16 bits, which are small.
const CACHE_BYTES: u64 = 0x290;
const LARGE_COUNTS: u64 = 0xff80_ff80_ff80_ff80;

/// The values that may be the key by which glibc marks such a block.
#[derive(Default)]
pub struct Keys(HashSet<u64>);

impl Keys {
    /// Since 2.34 the key is a random word in glibc's data.
    pub fn among(data: impl Iterator<Item = u64>) -> Self {
        Self(data.filter(|word| word >> 48 != 0).collect())
    }

    /// `bytes_at` gives the size of the block that starts at an address. Before 2.32 the links are plain pointers, so
    /// these blocks are at least never taken for lost.
    #[inline]
    pub fn mark(&self, memory: &Memory, block: u64, bytes_at: impl Fn(u64) -> Option<u64>) -> bool {
        let [link, key] = memory.words(block).unwrap_or_default();
        let next = link ^ block >> 12;
        // In 2.32 and 2.33 the key is the address of the cache.
        let has_counts = || memory.word(key).is_some_and(|counts| counts & LARGE_COUNTS == 0);
        let is_key = || self.0.contains(&key) || (bytes_at(key) == Some(CACHE_BYTES) && has_counts());
        key != 0 && next >> 47 == 0 && next.is_multiple_of(16) && (next == 0 || bytes_at(next).is_some()) && is_key()
    }
}
