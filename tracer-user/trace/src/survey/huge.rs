//! Estimates how much of a process's transparent huge pages is empty. One write makes a whole one resident.

use std::ops::Range;

use super::pagemap::ResidentMemory;
use crate::allocators::reader::Reader;
use crate::os::pages::page_size;

const MAX_SAMPLES: usize = 192;
const SAMPLE_WORDS: usize = 128;
/// Shares no factor with the number of small pages in a huge one, so the samples fall on all of them in turn.
const STRIDE: u64 = 197;

/// `None` without the right to see page frames, which tell a huge page from small ones.
pub fn empty_bytes(memory: &ResidentMemory) -> Option<u64> {
    let (page, small_pages) = (page_size(), page_size() / 8);
    let huge = page * small_pages;
    let starts = |part: Range<u64>| (part.start.div_ceil(huge)..part.end / huge).map(move |index| index * huge);
    let parts = memory.residency.anonymous_parts(0..u64::MAX).filter(|(_, part)| part.rss > 0);
    let candidates: Vec<_> = parts.flat_map(|(range, _)| starts(range)).collect();
    let step = candidates.len().div_ceil(MAX_SAMPLES).max(1);
    let mut empty = 0;
    for (index, &start) in (1..).zip(candidates.iter().step_by(step)) {
        let [first, second] = memory.pagemap.frames(start)?;
        let mut words = [0_u64; SAMPLE_WORDS];
        let is_empty = first.is_multiple_of(small_pages)
            && second == first + 1
            && memory.read(start + index * STRIDE % small_pages * page, bytemuck::cast_slice_mut(&mut words)) > 0
            && words == [0; SAMPLE_WORDS];
        empty += u64::from(is_empty);
    }
    Some(empty * huge * candidates.len() as u64 / candidates.len().div_ceil(step).max(1) as u64)
}
