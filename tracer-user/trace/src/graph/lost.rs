//! Tells lost blocks from those that a read has only missed.
//!
//! Pointers move during a read, and a busy program uses one address for block after block. A lost block is missed by
//! two reads in a row, stays allocated, and never changes. A loop can remake a few of its blocks so exactly that they
//! pass for lost, so those of one type and size count only if more of them stay than go.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::blocks::Blocks;
use super::nodes::{Flags, Graph, NodeId};
use super::space::Space;
use crate::os::memory::Memory;
use crate::runtimes::cpython::objects::Python;

/// The fingerprints that are kept of one process.
const MAX_REMEMBERED: usize = 4 << 20;
const FINGERPRINT_WORDS: usize = 32;
/// The blocks are looked at again until that refutes no more, with this pause between the looks.
const MAX_LOOKS: usize = 64;
const PAUSE: Duration = Duration::from_millis(15);
/// A loop's thread may be waiting for a core. So the looks go on for a while after the last that refuted any: this
/// many, unless that would take more fingerprints than this.
const QUIET_LOOKS: usize = 20;
const QUIET_FINGERPRINTS: usize = 200_000;

/// A hash of a block's size and, for a Python object, its type.
type Sort = u32;

/// What the last read found no root for.
#[derive(Default)]
pub struct Suspects(Option<Missed>);

#[derive(Default)]
struct Missed {
    time_ns: u64,
    /// Sorted.
    prints: Vec<u64>,
    counts: HashMap<Sort, u32>,
}

#[derive(Clone, Copy)]
struct Suspect {
    id: NodeId,
    print: u64,
    sort: Sort,
    was_missed_before: bool,
}

impl Suspects {
    pub fn are_any(&self) -> bool {
        self.0.as_ref().is_some_and(|missed| !missed.prints.is_empty())
    }

    /// Takes the `unreached` nodes of a new read, and returns the lost ones and the age of the last read. `census`
    /// gives the blocks that are in use by now.
    pub fn confirm(
        &mut self,
        (graph, space @ Space { memory, blocks, .. }, python): (&Graph, &Space, Option<&Python>),
        unreached: Option<&[NodeId]>,
        time_ns: u64,
        census: impl FnOnce() -> Option<Blocks>,
    ) -> Option<(Vec<NodeId>, u64)> {
        let earlier = self.0.take();
        let unreached = unreached.filter(|it| it.len() <= MAX_REMEMBERED)?;
        let print = |id: NodeId| fingerprint(memory, blocks, graph[id].address);
        let extent = |blocks: &Blocks, id: NodeId| blocks.find(graph[id].address).map(|it| (it.start, it.end));
        let suspect = |&id: &NodeId| {
            let (node, print) = (&graph[id], print(id));
            let class = python.filter(|_| node.flags.contains(Flags::PYTHON)).map(|it| it.type_of(node.address));
            let sort = hash((class, extent(blocks, id).map(|(start, end)| end - start))) as Sort;
            let was_missed_before = earlier.as_ref().is_some_and(|it| it.prints.binary_search(&print).is_ok());
            Suspect { id, print, sort, was_missed_before }
        };
        let mut suspects: Vec<_> = unreached.iter().map(suspect).collect();
        let mut prints: Vec<_> = suspects.iter().map(|it| it.print).collect();
        prints.sort_unstable();
        self.0 = Some(Missed { time_ns, prints, counts: count(&suspects) });
        let earlier = earlier.or(suspects.is_empty().then(|| Missed { time_ns, ..Missed::default() }))?;

        let mut standing = Standing { gone: earlier.counts, stayed: HashMap::default() };
        for suspect in suspects.iter().filter(|it| it.was_missed_before) {
            standing.gone.entry(suspect.sort).and_modify(|gone| *gone = gone.saturating_sub(1));
            *standing.stayed.entry(suspect.sort).or_default() += 1;
        }
        standing.keep(&mut suspects, |_| true);
        if !suspects.is_empty() {
            let now = census()?;
            standing.keep(&mut suspects, |it| extent(&now, it.id) == extent(blocks, it.id));
            let held = held_by_newer(space, &now, suspects.iter().map(|it| graph[it.id].address));
            suspects.retain(|it| blocks.find(graph[it.id].address).is_none_or(|block| !held.contains(&block.index)));
        }
        let mut quiet = 0;
        for _ in 0..MAX_LOOKS {
            let before = suspects.len();
            if before == 0 || quiet >= (QUIET_FINGERPRINTS / before).clamp(2, QUIET_LOOKS) {
                let lost = suspects.iter().filter(|it| it.was_missed_before).map(|it| it.id);
                return Some((lost.collect(), time_ns - earlier.time_ns));
            }
            std::thread::sleep(PAUSE);
            memory.forget_all();
            standing.keep(&mut suspects, |it| print(it.id) == it.print);
            quiet = if before - suspects.len() <= before / 1000 { quiet + 1 } else { 0 };
        }
        None
    }
}

/// The indices of the suspects' blocks that a newer block in a slab leads to. A slab has no headers, so the walk could
/// not follow such a block, and a list that grows at its head would pass for lost.
fn held_by_newer(space: &Space, now: &Blocks, suspects: impl Iterator<Item = u64>) -> HashSet<u32> {
    const MAX_WORDS: u64 = 512;
    let suspects: HashSet<_> = suspects.filter_map(|address| Some(space.blocks.find(address)?.index)).collect();
    let newer = now.starts().filter(|&(_, start)| space.is_in_slabs(start) && space.blocks.find(start).is_none());
    let (mut unread, mut held): (Vec<_>, HashSet<_>) =
        (newer.filter_map(|it| now.find(it.1)).collect(), HashSet::default());
    while let Some(block) = unread.pop() {
        let most = if space.blocks.find(block.start).is_some() { u64::MAX } else { MAX_WORDS };
        let words = (block.start..block.end).step_by(8).take(most as usize).filter_map(|at| space.memory.word(at));
        let targets = words.filter_map(|word| space.blocks.find(word));
        unread.extend(targets.filter(|target| suspects.contains(&target.index) && held.insert(target.index)));
    }
    held
}

/// For each sort, how many suspects of either read have gone or changed, and how many of both are still there.
struct Standing {
    gone: HashMap<Sort, u32>,
    stayed: HashMap<Sort, u32>,
}

impl Standing {
    /// Drops the suspects that have changed, and then those of a sort that mostly does.
    fn keep(&mut self, suspects: &mut Vec<Suspect>, is_unchanged: impl Fn(&Suspect) -> bool) {
        for suspect in suspects.extract_if(.., |it| !is_unchanged(it)) {
            *self.gone.entry(suspect.sort).or_default() += 1;
            self.stayed.entry(suspect.sort).and_modify(|stayed| *stayed -= u32::from(suspect.was_missed_before));
        }
        let of = |counts: &HashMap<Sort, u32>, sort| counts.get(&sort).copied().unwrap_or(0);
        suspects.retain(|it| of(&self.stayed, it.sort) > of(&self.gone, it.sort));
    }
}

fn count(suspects: &[Suspect]) -> HashMap<Sort, u32> {
    let mut counts = HashMap::default();
    suspects.iter().for_each(|it| *counts.entry(it.sort).or_default() += 1);
    counts
}

fn hash(value: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::with_seed(0).hash_one(value)
}

/// Of its first words, without the collector's links before it and the next block's header behind it.
fn fingerprint(memory: &Memory, blocks: &Blocks, address: u64) -> u64 {
    let mut words = [0_u64; FINGERPRINT_WORDS];
    let length = blocks.find(address).map_or(0, |block| ((block.end - address) as usize / 8).saturating_sub(1));
    let words = &mut words[..length.min(FINGERPRINT_WORDS)];
    memory.read(address, bytemuck::cast_slice_mut(words));
    hash((address, words))
}
