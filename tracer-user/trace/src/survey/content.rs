//! Digests of samples of a process's large blocks, by which copies in other processes can be recognised.
//!
//! The digests are keyed anew in each run of alloctop, and never leave its memory.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::LazyLock;

use super::layout::LARGE_BLOCK;
use super::residency::Residency;
use crate::allocators::reader::Reader;

const MAX_BLOCKS: usize = 1024;
/// A block has one sample for each this many bytes, within the bounds below.
const BYTES_A_SAMPLE: u64 = 256 << 10;
const MIN_SAMPLES: u64 = 2;
const MAX_SAMPLES: u64 = 32;
/// Of all blocks together. Smaller blocks get what the larger leave.
const SAMPLES_OF_ALL: usize = 2048;
/// A sample is read as two halves: a place is picked in the first, and one half's length from there is digested.
const HALF_WORDS: usize = 256;
/// Blocks differ in their headers, so samples start this far in.
const MARGIN: u64 = 4096;

static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub range: Range<u64>,
    /// Resident, and mapped by nobody else.
    pub private_bytes: u64,
    /// Of the samples that were resident and not all one value.
    pub digests: Vec<u64>,
}

/// The largest of `blocks`, as many as the limits allow.
pub fn sample(memory: &impl Reader, residency: &Residency, mut blocks: Vec<Range<u64>>) -> Vec<Content> {
    blocks.retain(|block| block.end - block.start >= LARGE_BLOCK);
    blocks.sort_by_key(|block| std::cmp::Reverse(block.end - block.start));
    let mut left = SAMPLES_OF_ALL;
    let content = |range: Range<u64>| {
        let offsets = offsets(range.end - range.start);
        left = left.checked_sub(offsets.len())?;
        let digests = offsets.filter_map(|offset| digest(memory, range.start + offset)).collect();
        Some(Content { private_bytes: residency.anonymous_in(range.clone()).uss, range, digests })
    };
    blocks.into_iter().take(MAX_BLOCKS).map_while(content).filter(|content| !content.digests.is_empty()).collect()
}

/// Multiples of a power of two, so that blocks of slightly different sizes are sampled at the same places.
fn offsets(size: u64) -> impl ExactSizeIterator<Item = u64> {
    let samples = (size / BYTES_A_SAMPLE).clamp(MIN_SAMPLES, MAX_SAMPLES);
    let step = (size / samples + 1).next_power_of_two() / 2;
    let step = if size / step > MAX_SAMPLES { step * 2 } else { step };
    (0..(size / step) as u32).map(move |index| MARGIN + u64::from(index) * step)
}

fn digest(memory: &impl Reader, address: u64) -> Option<u64> {
    let mut words = [0_u64; 2 * HALF_WORDS];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    (memory.read(address, bytes) == bytes.len()).then(|| digest_words(&words))?
}

/// The content picks the place, so a copy that lies a few words further into its block gives the same digest.
fn digest_words(words: &[u64; 2 * HALF_WORDS]) -> Option<u64> {
    let rank = |&start: &usize| (words[start] ^ words[start + 1].rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let start = (0..HALF_WORDS).min_by_key(rank)?;
    let digested = &words[start..start + HALF_WORDS];
    // Buffers that were only cleared or filled are alike, and still not copies.
    digested.iter().any(|word| *word != digested[0]).then(|| KEY.hash_one(digested))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shifted_copies_match_and_other_data_does_not() {
        let mut random = fastrand::Rng::with_seed(1);
        let at = |words: &[u64], start: usize| digest_words(words[start..][..2 * HALF_WORDS].try_into().unwrap());
        let mut data = |most: u64| (0..1024).map(|_| random.u64(..=most)).collect::<Vec<_>>();
        let shifted = (0..100).map(|_| data(u64::MAX)).filter(|words| at(words, 0) == at(words, 4)).count();
        assert!(shifted >= 90, "{shifted}");
        assert!((0..100).all(|_| at(&data(1), 0) != at(&data(1), 0)));
        assert_eq!(at(&[0x3ff0_0000_0000_0000; 1024], 0), None);
    }

    #[test]
    fn samples_lie_inside_their_block_and_are_few() {
        for size in [LARGE_BLOCK, 200_000, 1 << 20, (4 << 20) + 4096, 384 << 20, (1 << 40) - 16] {
            let offsets: Vec<_> = offsets(size).collect();
            assert!((2..=32).contains(&offsets.len()), "{size}: {offsets:?}");
            assert!(offsets[offsets.len() - 1] + 4096 <= size);
        }
    }
}
