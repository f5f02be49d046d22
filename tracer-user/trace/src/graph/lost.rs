//! Tells lost blocks from those that a read has only missed.
//!
//! Pointers move during a read, and a busy program uses one address for block after block. A lost block is missed by
//! two reads in a row, stays allocated, and never changes.

use std::hash::BuildHasher;
use std::time::Duration;

use super::blocks::Blocks;
use super::nodes::{Graph, NodeId};
use crate::os::memory::Memory;

/// The fingerprints that are kept of one process.
const MAX_REMEMBERED: usize = 4 << 20;
const FINGERPRINT_WORDS: usize = 32;
/// The blocks are looked at again until that refutes no more, with this pause between the looks.
const MAX_LOOKS: usize = 64;
const PAUSE: Duration = Duration::from_millis(15);
/// A loop makes the same blocks again, and its thread may be waiting for a core. So the looks go on for a while after
/// the last that refuted any: this many, unless that would take more fingerprints than this.
const QUIET_LOOKS: usize = 20;
const QUIET_FINGERPRINTS: usize = 200_000;

/// Less is a trifle, and no loop remakes more so exactly. In between, it must be this share of what a read missed.
const DOUBTED_BYTES: std::ops::Range<f64> = 16_384.0..1_048_576.0;
const CLEAR_SHARE: f64 = 0.9;

/// What the last read found no root for: its time, and the sorted fingerprints.
#[derive(Default)]
pub struct Suspects(Option<(u64, Vec<u64>)>);

impl Suspects {
    pub fn are_any(&self) -> bool {
        self.0.as_ref().is_some_and(|(_, prints)| !prints.is_empty())
    }

    /// Takes the `unreached` nodes of a new read, and returns the lost ones and the age of the last read. `census`
    /// gives the blocks that are in use by now.
    pub fn confirm(
        &mut self,
        (graph, memory, blocks): (&Graph, &Memory, &Blocks),
        unreached: Option<&[NodeId]>,
        time_ns: u64,
        census: impl FnOnce() -> Option<Blocks>,
    ) -> Option<(Vec<NodeId>, u64)> {
        let print = |id: NodeId| fingerprint(memory, blocks, graph[id].address);
        let earlier = self.0.take();
        let unreached = unreached.filter(|it| it.len() <= MAX_REMEMBERED)?;
        let mut lost: Vec<_> = unreached.iter().map(|&id| (id, print(id))).collect();
        let mut prints: Vec<_> = lost.iter().map(|&(_, print)| print).collect();
        prints.sort_unstable();
        self.0 = Some((time_ns, prints));
        let (earlier_ns, known) = earlier.or(lost.is_empty().then_some((time_ns, Vec::new())))?;
        lost.retain(|(_, print)| known.binary_search(print).is_ok());
        if !lost.is_empty() {
            let now = census()?;
            let extent = |blocks: &Blocks, id: NodeId| blocks.find(graph[id].address).map(|it| (it.start, it.end));
            lost.retain(|&(id, _)| extent(&now, id) == extent(blocks, id));
        }
        let mut quiet = 0;
        for _ in 0..MAX_LOOKS {
            let before = lost.len();
            if before == 0 || quiet >= (QUIET_FINGERPRINTS / before).clamp(2, QUIET_LOOKS) {
                // Where the read missed far more than this, the rest may be a waiting loop's too.
                let bytes: f64 = lost.iter().map(|&(id, _)| f64::from(graph[id].bytes)).sum();
                let missed: f64 = unreached.iter().map(|&id| f64::from(graph[id].bytes)).sum();
                let is_clear = !DOUBTED_BYTES.contains(&bytes) || bytes >= missed * CLEAR_SHARE;
                return is_clear.then(|| (lost.into_iter().map(|(id, _)| id).collect(), time_ns - earlier_ns));
            }
            std::thread::sleep(PAUSE);
            memory.forget_all();
            lost.retain(|&(id, known)| print(id) == known);
            quiet = if before - lost.len() <= before / 1000 { quiet + 1 } else { 0 };
        }
        None
    }
}

/// Of its first words, without the collector's links before it and the next block's header behind it.
fn fingerprint(memory: &Memory, blocks: &Blocks, address: u64) -> u64 {
    let mut words = [0_u64; FINGERPRINT_WORDS];
    let length = blocks.find(address).map_or(0, |block| ((block.end - address) as usize / 8).saturating_sub(1));
    let words = &mut words[..length.min(FINGERPRINT_WORDS)];
    memory.read(address, bytemuck::cast_slice_mut(words));
    foldhash::quality::FixedState::with_seed(0).hash_one((address, words))
}
