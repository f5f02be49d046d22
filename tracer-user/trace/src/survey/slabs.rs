//! Adds up the slabs of the allocators other than glibc's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use alloctop_core::model::{Blocks, Census, Heap, HeapFigures, NoCensus, Part, SizeClass};

use super::census::TOLERATED_UNREAD;
use super::layout::{LARGE_BLOCK, MAX_LARGE_BLOCKS};
use super::residency::Residency;
use crate::allocators::reader::without;
use crate::allocators::slabs::{Found, Instance, Role, Slab, Territory, Visitor};

/// What [`Blocks::bytes`] has for each block besides what the program can use.
const HEADER_BYTES: u64 = 8;
/// Large blocks may have any size, and the ledger needs only a few of those.
const MAX_BLOCK_SIZES: usize = 1 << 12;

pub struct SlabCensus<'a> {
    residency: &'a Residency,
    sums: Vec<Sum>,
    large_blocks: Vec<Range<u64>>,
}

#[derive(Clone, Default)]
struct Sum {
    in_use: u64,
    live: Part,
    /// Resident and free, in slabs that are partly in use.
    fragmented: u64,
    classes: BTreeMap<SizeClass, Blocks>,
    block_sizes: BTreeSet<u64>,
}

/// What the heaps come to.
#[derive(Default)]
pub struct Totals {
    /// Those that are in use.
    pub heaps: Vec<Heap>,
    pub malloc_live: Part,
    pub python_live: Part,
    pub free: Part,
    pub rounding: Rounding,
    pub large_blocks: Vec<Range<u64>>,
    in_use: u64,
    unread: u64,
    sizes: Vec<Blocks>,
}

/// Tells the size class of a block from what was asked for.
#[derive(Debug, Default)]
pub struct Rounding(Vec<(Vec<Range<u64>>, BTreeSet<u64>)>);

impl Rounding {
    /// Whatever its allocator's classes, a block in use has the smallest of the sizes in use that will hold it.
    pub fn class_of(&self, address: u64, request: u64) -> SizeClass {
        let holds = |ranges: &[Range<u64>]| {
            ranges.get(ranges.partition_point(|it| it.end <= address)).is_some_and(|it| it.start <= address)
        };
        match self.0.iter().find(|(ranges, _)| holds(ranges)) {
            None => SizeClass::of_request(request),
            Some((_, sizes)) => {
                let rounded = sizes.range(request..).next().filter(|&&size| size / 2 <= request.max(16));
                SizeClass::of_chunk(rounded.copied().unwrap_or(request))
            }
        }
    }
}

impl<'a> SlabCensus<'a> {
    pub fn new(residency: &'a Residency, heaps: usize) -> Self {
        Self { residency, sums: vec![Sum::default(); heaps], large_blocks: Vec::new() }
    }

    pub fn finish(self, instances: &[Instance], found: Vec<Found>) -> Totals {
        let resident = |ranges: &[Range<u64>]| {
            ranges.iter().fold(Part::default(), |sum, range| sum + self.residency.anonymous_in(range.clone()))
        };
        let mut totals = Totals { large_blocks: self.large_blocks, ..Totals::default() };
        for ((instance, found), sum) in instances.iter().zip(found).zip(self.sums) {
            let Instance { allocator, owner, prefix, role, .. } = instance.clone();
            let Territory { ranges, mut metadata, mut unread } = match found {
                Found::Nothing => continue,
                Found::UnknownLayout => {
                    totals.heaps.push(Heap { allocator, owner, prefix, figures: None });
                    continue;
                }
                Found::Heap(territory) => territory,
            };
            let (unread_part, sorted) = (resident(&unread), without(&without(&ranges, &mut unread), &mut metadata));
            let (in_use, free) =
                (sum.in_use.saturating_add(unread_part.rss), resident(&sorted).saturating_sub(sum.live));
            let live = sum.live + unread_part + resident(&without(&metadata, &mut unread));
            *if role == Role::Python { &mut totals.python_live } else { &mut totals.malloc_live } += live;
            totals.free += free;
            (totals.in_use, totals.unread) = (totals.in_use.saturating_add(in_use), totals.unread + unread_part.rss);
            let figures = HeapFigures { in_use, resident_free: free.rss, fragmented: sum.fragmented.min(free.rss) };
            totals.heaps.push(Heap { allocator, owner, prefix, figures: Some(figures) });
            // No probe sees Python's objects come.
            if role != Role::Python {
                totals.sizes.extend(sum.classes.into_values());
                totals.rounding.0.push((ranges, sum.block_sizes));
            }
        }
        totals
    }
}

impl Visitor for SlabCensus<'_> {
    fn slab(&mut self, heap: usize, slab: Slab, _: &mut dyn FnMut() -> Vec<u64>) {
        let (sum, bytes) = (&mut self.sums[heap], slab.used * slab.block_bytes);
        if bytes == 0 {
            return;
        }
        let is_large = slab.capacity == 1 && bytes >= LARGE_BLOCK && self.large_blocks.len() < MAX_LARGE_BLOCKS;
        self.large_blocks.extend(is_large.then(|| slab.range()));
        let resident = self.residency.anonymous_in(slab.range());
        let share = |part: u64| {
            (u128::from(part) * u128::from(bytes.min(resident.rss)) / u128::from(resident.rss.max(1))) as u64
        };
        sum.live += Part { rss: share(resident.rss), pss: share(resident.pss), uss: share(resident.uss) };
        sum.fragmented += resident.rss.saturating_sub(bytes);
        sum.in_use = sum.in_use.saturating_add(bytes);
        let class = SizeClass::of_chunk(slab.block_bytes);
        let blocks = sum.classes.entry(class).or_insert(Blocks { class, count: 0, bytes: 0 });
        blocks.count += slab.used;
        blocks.bytes = blocks.bytes.saturating_add(bytes + slab.used * HEADER_BYTES);
        sum.block_sizes.extend(Some(slab.block_bytes).filter(|_| sum.block_sizes.len() < MAX_BLOCK_SIZES));
    }
}

impl Totals {
    pub fn any_read(&self) -> bool {
        self.heaps.iter().any(|heap| heap.figures.is_some())
    }

    /// Adds them to glibc's census. Their free memory counts only where it is resident, since they reserve much more.
    pub fn add_to(&self, glibc: Result<Census, NoCensus>, mapped: u64) -> Result<Census, NoCensus> {
        let mut census = match glibc {
            Err(NoCensus::NoGlibc) if self.any_read() => Census::default(),
            glibc => glibc?,
        };
        if self.unread > self.in_use / TOLERATED_UNREAD || self.in_use / 2 > mapped {
            return Err(NoCensus::Unsettled);
        }
        census.counters.in_use += self.in_use;
        census.counters.free += self.free.rss;
        census.resident_free += self.free.rss;
        census.unread += self.unread;
        census.sizes.extend(&self.sizes);
        census.sizes.sort_by_key(|blocks| blocks.class);
        census.sizes.dedup_by(|next, first| {
            if next.class == first.class {
                (first.count, first.bytes) = (first.count + next.count, first.bytes.saturating_add(next.bytes));
            }
            next.class == first.class
        });
        Ok(census)
    }
}
