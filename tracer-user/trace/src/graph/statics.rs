//! Keeps the user's native blocks from leading into what the libraries' globals hold.
//!
//! The entries of a library's table lead to each other, so one stale word in a user's block could claim them all.

use std::ops::Range;

use foldhash::HashSet;

use super::blocks::Block;
use super::nodes::NodeId;
use super::request::Failure;
use super::walk::Walk;

const WORDS_AT_ONCE: usize = 2048;
/// A node of a list or a tree has its links among its first words.
const LINKS: usize = 4;
const MAX_BLOCKS: usize = 1 << 20;

#[derive(Default)]
pub struct Statics {
    near: HashSet<u32>,
    /// The nodes that have turned out to be a library's.
    entered: HashSet<NodeId>,
}

impl Statics {
    pub fn footprint(&self) -> usize {
        (self.near.capacity() + self.entered.capacity()) * 5
    }
}

impl Walk<'_> {
    /// Like [`Self::settle`], and leaves what the libraries' globals hold to be found from those.
    pub fn settle_beside_statics(&mut self) -> Result<(), Failure> {
        self.statics.near = near_globals(self)?;
        self.settle_with_newer()?;
        for id in std::mem::take(&mut self.statics).entered {
            self.space.blocks.find(self.graph[id].address).into_iter().for_each(|block| self.index.clear(block));
            self.graph.discharge(id);
        }
        Ok(())
    }

    /// One block may be near the globals by a stale word of theirs. Two in a row are not.
    pub fn refuses(&mut self, from: NodeId, to: Block) -> bool {
        let is_near = |block: Block| self.statics.near.contains(&block.index);
        let is_refused = is_near(to) && self.space.blocks.find(self.graph[from].address).is_some_and(is_near);
        self.statics.entered.extend(is_refused.then_some(from));
        is_refused
    }
}

/// The indices of the blocks that a global points to, of those that are linked both ways with these, and of what
/// either point to. Those that a Python object has led to already are left out.
fn near_globals(walk: &mut Walk) -> Result<HashSet<u32>, Failure> {
    let (space, mut near, mut expanded) = (walk.space, HashSet::default(), HashSet::default());
    let data = space.files.segments.iter().filter(|it| it.is_writable);
    let mut waiting: Vec<_> = data.map(|segment| (segment.range.clone(), true)).collect();
    while let Some((words, is_global)) = waiting.pop().filter(|_| near.len() < MAX_BLOCKS) {
        for_each_target(walk, words.clone(), |block| {
            let links = || space.memory.words::<LINKS>(block.start).unwrap_or_default();
            near.insert(block.index);
            if (is_global || links().contains(&words.start)) && expanded.insert(block.index) {
                waiting.push((block.start..block.end, false));
            }
        })?;
    }
    Ok(near)
}

/// Of the blocks that have no node yet, and whose starts are among some words.
fn for_each_target(walk: &mut Walk, words: Range<u64>, mut visit: impl FnMut(Block)) -> Result<(), Failure> {
    let (space, mut buffer) = (walk.space, Vec::new());
    for (part, _) in space.heap.residency.anonymous_parts(words.start.next_multiple_of(8)..words.end) {
        for first in part.clone().step_by(WORDS_AT_ONCE * 8) {
            buffer.resize(((part.end - first) as usize / 8).min(WORDS_AT_ONCE), 0_u64);
            space.memory.read(first, bytemuck::cast_slice_mut(&mut buffer));
            let blocks = buffer.iter().filter_map(|&word| space.blocks.find(word).filter(|it| it.start == word));
            blocks.filter(|&it| walk.index.get(Some(it), it.start).is_none()).for_each(&mut visit);
            walk.words_read += buffer.len() as u64;
            walk.flush_if_full()?;
        }
    }
    Ok(())
}
