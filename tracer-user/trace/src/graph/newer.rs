//! Blocks that another allocator than glibc's has handed out since the census, as it has the head of any list that grows.
//!
//! They have no headers that would tell them from stale words, so the words are put aside until a second census.

use super::native::Trust;
use super::nodes::NodeId;
use super::request::Failure;
use super::walk::{Certainty, Referrer, Walk};
use crate::runtimes::references::{Keys, Label};

const MAX_WORDS: usize = 1 << 17;

#[derive(Default)]
pub struct Unresolved {
    words: Vec<(Referrer, Label, u64)>,
    /// Those whose blocks are not known, each with the first of its words that has not been read.
    pub tensors: Vec<(NodeId, u64)>,
}

impl Unresolved {
    #[inline]
    pub fn add(&mut self, from: Referrer, label: impl Fn() -> Label, address: u64) {
        self.words.extend((self.words.len() < MAX_WORDS).then(|| (from, label(), address)));
    }

    pub fn footprint(&self) -> usize {
        size_of_val(&*self.words) + size_of_val(&*self.tensors)
    }
}

impl Walk<'_> {
    /// Follows everything that is left, and then what has been put aside.
    pub fn settle_with_newer(&mut self) -> Result<(), Failure> {
        self.settle()?;
        let Unresolved { words, tensors } = std::mem::take(&mut self.unresolved);
        if (words.is_empty() && tensors.is_empty()) || self.space.count_slabs_again().is_none() {
            return Ok(());
        }
        for (from, label, address) in words.into_iter().filter(|it| self.space.newer_block(it.2).is_some()) {
            let (from, label) = self.source(from, label);
            self.refer_to(from, label, (None, address), Certainty::Guess, Keys::Data);
        }
        for (node, first) in tensors {
            let end = self.space.newer_block(self.graph[node].address).map_or(0, |block| block.end);
            self.scan(self.referrer(node), first..end, Trust::Buffers, |_| Label::Inside)?;
        }
        self.settle()
    }
}
