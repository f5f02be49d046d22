//! Tells the freed blocks in a thread's cache, which the heap shows as in use.

use foldhash::HashSet;

/// The sizes of `tcache_perthread_struct`, up to whichever release has the most bins.
const CACHE_BYTES: std::ops::RangeInclusive<u64> = 0x240..=0x400;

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
    pub fn mark(&self, block: u64, [link, key]: [u64; 2], bytes_at: impl Fn(u64) -> Option<u64>) -> bool {
        let next = link ^ block >> 12;
        // In 2.32 and 2.33 the key is the address of the cache.
        let is_key = || self.0.contains(&key) || bytes_at(key).is_some_and(|bytes| CACHE_BYTES.contains(&bytes));
        key != 0 && next >> 47 == 0 && next.is_multiple_of(16) && (next == 0 || bytes_at(next).is_some()) && is_key()
    }
}
