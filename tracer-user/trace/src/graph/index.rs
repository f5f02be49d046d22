//! Which blocks and objects have been found, and as which nodes.

use foldhash::HashMap;

use super::blocks::Block;
use super::nodes::NodeId;

/// For what is a part of another node, or is free after all.
pub const NO_NODE: NodeId = NodeId::MAX;

pub struct Index {
    /// By block, with 0 for none. It is empty if only a sample will be found.
    by_block: Vec<NodeId>,
    /// For the rest: static objects, other allocators' blocks, and what is newer than the census.
    by_address: HashMap<u64, NodeId>,
}

impl Index {
    pub fn new(blocks: usize) -> Self {
        Self { by_block: vec![0; blocks], by_address: HashMap::default() }
    }

    /// A table that grows has its old room and its new for a moment.
    pub fn footprint(&self) -> u64 {
        (size_of_val(&*self.by_block) + self.by_address.capacity() * 17 * 3) as u64
    }

    /// `block` is the one that holds the address, if any does.
    #[inline]
    pub fn get(&self, block: Option<Block>, address: u64) -> Option<NodeId> {
        match block.and_then(|block| self.by_block.get(block.index as usize)) {
            Some(&node) => (node != 0).then_some(node),
            None => self.by_address.get(&block.map_or(address, |block| block.start)).copied(),
        }
    }

    pub fn has_block(&self, index: u32) -> bool {
        self.by_block.get(index as usize) != Some(&0)
    }

    pub fn clear(&mut self, block: Block) {
        self.by_address.remove(&block.start);
        self.by_block.get_mut(block.index as usize).into_iter().for_each(|slot| *slot = 0);
    }

    #[inline]
    pub fn set(&mut self, block: Option<Block>, address: u64, node: NodeId) {
        match block.and_then(|block| self.by_block.get_mut(block.index as usize)) {
            Some(slot) => *slot = node,
            None => _ = self.by_address.insert(block.map_or(address, |block| block.start), node),
        }
    }
}
