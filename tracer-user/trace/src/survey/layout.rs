//! Draws each arena from the chunks of a heap walk, and finds the blocks that pin its free memory.
//!
//! glibc gives memory back from the top of an arena only, and can merge only neighbouring holes. So a hole is *pinned*
//! by the blocks in use between it and the next hole above, if those are small beside it.

use std::ops::Range;

use alloctop_core::model::{Arena, Cell};

use super::residency::Residency;
use crate::allocators::glibc::heap::{Chunk, State, Visitor, free_share};

const MAX_CELLS: usize = 256;
const FIRST_CELL_BYTES: u64 = 4096;
/// A hole is pinned by blocks that take at most one part in this many of its resident size.
const HOLE_OVER_PINS: u64 = 2;
/// A gap among the pinning blocks counts as a hole of its own from one part in this many of the hole below them.
const HOLE_OVER_GAP: u64 = 16;
/// Past this many pins, a sample of them is kept.
const MAX_PINS: usize = 32_768;
/// Blocks from this size on are worth comparing between processes.
pub const LARGE_BLOCK: u64 = 128 << 10;
pub const MAX_LARGE_BLOCKS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pin {
    /// Of its chunk.
    pub address: u64,
    pub size: u64,
    /// Its part of the hole below it.
    pub pinned: f64,
    /// How many pins it stands for.
    pub weight: u32,
}

#[derive(Debug, Default)]
pub struct Layout {
    pub arenas: Vec<Arena>,
    pub pins: Vec<Pin>,
    /// Chunks in use, directly mapped ones included.
    pub large_blocks: Vec<Range<u64>>,
}

pub struct LayoutBuilder<'a> {
    residency: &'a Residency,
    layout: Layout,
    arena: Arena,
    cells: Cells,
    /// The present arena's segments in address order, each with its offset in the drawing.
    segments: Vec<(Range<u64>, u64)>,
    /// Neighbouring chunks in use that are not drawn yet.
    run: Range<u64>,
    /// The resident bytes of the last hole, and the blocks above it so far.
    hole: u64,
    above: Sample<(u64, u64)>,
    above_bytes: u64,
    squared_holes: f64,
    pins: Sample<Pin>,
}

impl<'a> LayoutBuilder<'a> {
    pub fn new(residency: &'a Residency) -> Self {
        let (layout, arena, cells, segments, run, hole, above, above_bytes, squared_holes, pins) = Default::default();
        Self { residency, layout, arena, cells, segments, run, hole, above, above_bytes, squared_holes, pins }
    }

    pub fn finish(self) -> Layout {
        let weight = self.pins.stride();
        let pins = self.pins.kept.into_iter().map(|pin| Pin { weight: pin.weight.saturating_mul(weight), ..pin });
        Layout { pins: pins.collect(), ..self.layout }
    }

    fn offset(&self, address: u64) -> Option<u64> {
        let (range, offset) = self.segments.get(self.segments.partition_point(|(range, _)| range.end <= address))?;
        Some(offset + address.checked_sub(range.start)?)
    }

    fn draw(&mut self, range: Range<u64>, layer: usize, sign: i64) {
        if let Some(offset) = self.offset(range.start) {
            self.cells.paint(offset..offset + (range.end - range.start), layer, sign);
        }
    }

    fn end_run(&mut self) {
        let run = std::mem::take(&mut self.run);
        self.arena.in_use += run.end - run.start;
        self.draw(run, IN_USE, 1);
    }

    /// Returns its resident bytes.
    fn draw_free(&mut self, range: Range<u64>) -> u64 {
        let (residency, mut resident) = (self.residency, 0);
        for (part, bytes) in residency.anonymous_parts(range).filter(|(_, bytes)| bytes.rss > 0) {
            self.draw(part, FREE, 1);
            resident += bytes.rss;
        }
        self.arena.resident_free += resident;
        resident
    }

    #[inline]
    fn in_use(&mut self, range: Range<u64>) {
        if self.run.end != range.start {
            self.end_run();
            self.run.start = range.start;
        }
        self.run.end = range.end;
    }

    #[inline]
    fn block(&mut self, Chunk { address, size, .. }: Chunk) {
        self.above_bytes += size;
        if self.above_bytes * HOLE_OVER_PINS <= self.hole {
            self.above.offer((address, size));
        } else {
            self.hole = 0;
        }
    }

    fn free(&mut self, range: Range<u64>) {
        let resident = self.draw_free(range.clone());
        if (range.end - range.start) * HOLE_OVER_GAP >= self.hole {
            self.close_hole();
        }
        self.hole += resident;
    }

    fn close_hole(&mut self) {
        let (hole, weight) = (std::mem::take(&mut self.hole), self.above.stride());
        if hole > 0 && !self.above.kept.is_empty() {
            self.arena.pinned += hole;
            self.squared_holes += (hole as f64).powi(2);
            let pinned = hole as f64 / (self.above.kept.len() as f64 * f64::from(weight));
            for index in 0..self.above.kept.len() {
                let (address, size) = self.above.kept[index];
                self.pins.offer(Pin { address, size, pinned, weight });
                self.draw(address..address + 1, PINS, weight.into());
            }
        }
        self.above.clear();
        self.above_bytes = 0;
    }
}

impl Visitor for LayoutBuilder<'_> {
    fn segment(&mut self, range: Range<u64>) {
        self.end_run();
        self.close_hole();
        self.segments.push((range.clone(), self.arena.bytes));
        self.arena.bytes += range.end - range.start;
        self.cells.cover(self.arena.bytes);
    }

    #[inline]
    fn chunk(&mut self, chunk: Chunk) {
        let range = chunk.address..chunk.address + chunk.size;
        let is_large = chunk.size >= LARGE_BLOCK && matches!(chunk.state, State::InUse | State::Mapped);
        if is_large && self.layout.large_blocks.len() < MAX_LARGE_BLOCKS {
            self.layout.large_blocks.push(range.clone());
        }
        match chunk.state {
            State::InUse => {
                self.in_use(range);
                self.block(chunk);
            }
            State::Bookkeeping | State::Foreign | State::Unread => self.in_use(range),
            State::Free => self.free(range),
            State::Top { .. } => {
                self.close_hole();
                self.draw_free(range);
            }
            State::Fast => {
                self.end_run();
                self.arena.in_use = self.arena.in_use.saturating_sub(chunk.size);
                self.draw(range.clone(), IN_USE, -1);
                self.draw_free(range);
            }
            State::Mapped => {}
        }
    }

    /// Its holes are drawn as one. The sample's pins stand only for themselves.
    fn skipped(&mut self, range: Range<u64>, sample: &[Chunk]) {
        let share = free_share(sample);
        let free_from = range.end - ((range.end - range.start) as f64 * share) as u64;
        self.close_hole();
        self.in_use(range.start..free_from);
        let free = self.draw_free(free_from..range.end);
        self.arena.pinned += if (1.0 - share) * HOLE_OVER_PINS as f64 <= share { free } else { 0 };
    }

    fn arena_done(&mut self) {
        self.end_run();
        self.close_hole();
        let arena = std::mem::take(&mut self.arena);
        self.layout.arenas.push(Arena {
            main: self.layout.arenas.is_empty(),
            hole_bytes: (std::mem::take(&mut self.squared_holes) / arena.pinned.max(1) as f64) as u64,
            cells: std::mem::take(&mut self.cells).finish(arena.bytes),
            ..arena
        });
        self.segments.clear();
    }
}

const IN_USE: usize = 0;
const FREE: usize = 1;
const PINS: usize = 2;

/// Sums for each layer over extents that double in size as the arena turns out to be larger.
#[derive(Default)]
struct Cells {
    doublings: u32,
    sums: Vec<[i64; 3]>,
}

impl Cells {
    fn width(&self) -> u64 {
        FIRST_CELL_BYTES << self.doublings
    }

    fn cover(&mut self, bytes: u64) {
        while bytes.div_ceil(self.width()) > MAX_CELLS as u64 {
            let merged = |pair: &[[i64; 3]]| std::array::from_fn(|layer| pair.iter().map(|sums| sums[layer]).sum());
            self.sums = self.sums.chunks(2).map(merged).collect();
            self.doublings += 1;
        }
        self.sums.resize(bytes.div_ceil(self.width()) as usize, [0; 3]);
    }

    fn paint(&mut self, mut range: Range<u64>, layer: usize, times: i64) {
        let width = self.width();
        while let Some(sums) = self.sums.get_mut((range.start / width) as usize).filter(|_| !range.is_empty()) {
            let end = (range.start + 1).next_multiple_of(width).min(range.end);
            sums[layer] += (end - range.start) as i64 * times;
            range.start = end;
        }
    }

    fn finish(self, bytes: u64) -> Vec<Cell> {
        let cell = |(index, sums): (usize, &[i64; 3])| {
            let width = self.width().min(bytes - index as u64 * self.width());
            let share = |layer: usize| (sums[layer] as f64 * 255.0 / width as f64).round() as u8;
            let in_use = share(IN_USE);
            Cell { in_use, resident_free: share(FREE).min(255 - in_use), pins: sums[PINS].clamp(0, 255) as u8 }
        };
        self.sums.iter().enumerate().map(cell).collect()
    }
}

/// All that is offered, or once that is too much, one in every two, four, and so on.
struct Sample<T> {
    kept: Vec<T>,
    halvings: u32,
    offered: u64,
}

impl<T> Default for Sample<T> {
    fn default() -> Self {
        Self { kept: Vec::new(), halvings: 0, offered: 0 }
    }
}

impl<T> Sample<T> {
    fn stride(&self) -> u32 {
        1 << self.halvings.min(31)
    }

    /// Drawn by a hash, since every other block of a heap is often of one kind.
    fn keeps(&mut self, halvings: u32) -> bool {
        self.offered += 1;
        let stirred = self.offered.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (stirred ^ stirred >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9).leading_zeros() >= halvings
    }

    #[inline]
    fn offer(&mut self, item: T) {
        if self.halvings == 0 || self.keeps(self.halvings) {
            self.kept.push(item);
        }
        if self.kept.len() > MAX_PINS {
            self.kept = std::mem::take(&mut self.kept).into_iter().filter(|_| self.keeps(1)).collect();
            self.halvings += 1;
        }
    }

    fn clear(&mut self) {
        self.kept.clear();
        self.halvings = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::survey::residency::{Kind, Run, Weight};

    const KIB: u64 = 1024;

    /// One arena of these chunks, resident up to `resident` bytes.
    fn drawn(chunks: &[(u64, State)], resident: u64) -> Layout {
        let mut residency = Residency::default();
        residency.push(Run { range: 0..resident, kind: Kind::Anonymous, weight: Weight::PRIVATE });
        let (mut builder, mut address) = (LayoutBuilder::new(&residency), 0);
        builder.segment(0..chunks.iter().map(|(size, _)| size).sum());
        for &(size, state) in chunks {
            builder.chunk(Chunk { address, size, state });
            address += size;
        }
        builder.arena_done();
        builder.finish()
    }

    #[test]
    fn a_hole_is_pinned_by_the_small_blocks_above_it_and_only_while_it_is_resident() {
        let (free, used, top) = (State::Free, State::InUse, State::Top { at_break: true });
        let pinned = [(1024 * KIB - 128, free), (32, used), (64, free), (32, used)];
        let under_a_large_block = [(512 * KIB, free), (512 * KIB, used)];
        let chunks = [&pinned[..], &under_a_large_block, &pinned, &[(1024 * KIB, top)]].concat();
        let layout = drawn(&chunks, 2048 * KIB);
        let pins: Vec<_> = layout.pins.iter().map(|pin| (pin.address, pin.pinned as u64)).collect();
        assert_eq!(pins, [(1024 * KIB - 128, 512 * KIB - 32), (1024 * KIB - 32, 512 * KIB - 32)]);
        let arena = &layout.arenas[0];
        assert_eq!((arena.in_use, arena.resident_free), (512 * KIB + 128, 1536 * KIB - 64));
        let cells = [0, 63, 100, 200].map(|index| arena.cells[index]).map(|it| (it.in_use, it.resident_free, it.pins));
        assert_eq!(cells, [(0, 255, 0), (1, 254, 2), (255, 0, 0), (0, 0, 0)]);
    }

    #[test]
    fn a_sample_of_very_many_pins_still_adds_up_for_each_size() {
        let pair = [(4048, State::Free), (48, State::InUse), (4000, State::Free), (96, State::InUse)];
        let layout = drawn(&pair.repeat(100_000), u64::MAX);
        assert!(layout.pins.len() <= MAX_PINS);
        for (size, hole) in [(48, 4048.0), (96, 4000.0)] {
            let pins = layout.pins.iter().filter(|pin| pin.size == size);
            let pinned: f64 = pins.map(|pin| pin.pinned * f64::from(pin.weight)).sum();
            assert!((pinned / (hole * 100_000.0) - 1.0).abs() < 0.03, "{size}: {pinned}");
        }
    }
}
