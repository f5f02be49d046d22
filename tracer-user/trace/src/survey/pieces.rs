//! Chooses the memory of a large process that its surveys only sample.
//!
//! That is what was wholly resident when the process was found to be large. It is cut into pieces, and the start of each
//! stands for the rest. Memory that comes later is read in full, since that is where growth shows.

use std::ops::Range;

use super::maps::Mapping;
use super::residency::Residency;
use crate::allocators::reader::without;

/// So much is read in full, which takes up to half a second.
pub const MOST_READ: u64 = 2 << 30;
const LARGEST: u64 = 16 << 20;
const SMALLEST: u64 = 4 << 20;

/// The pieces to add, if there is more than `most_read` outside those that there are. Each lies in one mapping.
pub fn more(pieces: &[Range<u64>], mappings: &[Mapping], residency: &Residency, most_read: u64) -> Vec<Range<u64>> {
    let resident = mappings.iter().flat_map(|mapping| {
        let extents =
            std::iter::successors(residency.extent_from(mapping.range.start), |it| residency.extent_from(it.end));
        let inside = extents.take_while(|extent| extent.start < mapping.range.end);
        inside.map(|extent| extent.start.max(mapping.range.start)..extent.end.min(mapping.range.end))
    });
    let is_large = |range: &Range<u64>| range.end - range.start >= SMALLEST;
    let unsampled = without(&Vec::from_iter(resident.filter(is_large)), &mut pieces.to_vec());
    let cut = |range: Range<u64>| {
        range.clone().step_by(LARGEST as usize).map(move |start| start..range.end.min(start + LARGEST))
    };
    let more: Vec<_> = unsampled.into_iter().flat_map(cut).filter(is_large).collect();
    if more.iter().map(|it| it.end - it.start).sum::<u64>() > most_read { more } else { Vec::new() }
}
