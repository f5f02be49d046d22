//! One process's calls of the malloc family, and the blocks that they leave live.

use alloctop_core::model::{CallFigures, SiteKind, SiteRole};
use foldhash::HashMap;

use super::blocks::{Blocks, ERA_MASK, Held};
use super::estimate::Tally;
use super::sites::{Entry, Share};
use super::turnover::Turnover;
use super::{Block, Outcome};

/// Blocks of unknown fate that are remembered for each process.
const MOST_UNKNOWN_BLOCKS: u64 = 200_000;

#[derive(Default)]
pub struct Calls {
    /// Of the calls that were seen, with no estimate for the others.
    pub figures: CallFigures,
    pub blocks: Blocks,
    pub era: u32,
    pub turnover: Turnover,
    /// Some have gone unseen, and there is no telling how many.
    pub incomplete: bool,
    just_freed: [u64; 8],
    /// The address that each running realloc was given, and its block if we knew it.
    reallocating: HashMap<u32, (u64, Option<Held>)>,
}

impl Calls {
    #[inline]
    pub fn allocate(&mut self, entry: &mut Entry, Block { address, size, caller, sample }: Block) {
        let share = entry.book.allocate(entry.sites, (SiteKind::Malloc, SiteRole::Program), caller, sample, size);
        self.put(entry, address, Held { size, era: self.era, share, since_ns: entry.time_ns });
        if let Some(share) = share {
            entry.book.hold(entry.sites, share, size);
        }
        let figures = &mut self.figures;
        figures.allocations += 1;
        figures.allocated_bytes = figures.allocated_bytes.saturating_add(size);
        figures.live_blocks += 1;
        figures.live_bytes += size;
    }

    #[inline]
    pub fn free(&mut self, entry: &mut Entry, address: u64, collecting: bool) {
        let block = self.blocks.remove(address);
        // Newer glibcs start a thread's first free over again, once they have made its cache.
        if block.is_some() || !self.just_freed.contains(&address) {
            self.count_free(entry, block, collecting);
            let frees = self.figures.frees + self.figures.unmatched_frees;
            self.just_freed[frees as usize % self.just_freed.len()] = address;
        }
    }

    pub fn begin_realloc(&mut self, entry: &mut Entry, call: u32, address: u64) {
        let block = self.blocks.remove(address);
        if let Some((_, Some(abandoned))) = self.reallocating.insert(call, (address, block)) {
            self.incomplete |= abandoned.era == self.era;
            self.release(entry, abandoned);
        }
    }

    pub fn end_realloc(&mut self, entry: &mut Entry, call: u32, outcome: Outcome<Block>) {
        let (address, old) = self.reallocating.remove(&call).unwrap_or((0, None));
        match (outcome, old) {
            (Outcome::Failed, None) => {}
            (Outcome::Failed, Some(old)) => self.put(entry, address, old),
            (Outcome::Gone, _) => self.count_free(entry, old, false),
            (Outcome::Replaced(block), _) => {
                self.count_free(entry, old, false);
                self.allocate(entry, block);
            }
        }
    }

    /// Any block may be freed unseen now, and must not pass for a leak. Returns those that were live.
    pub fn end_era(&mut self, is_long: bool) -> Tally {
        self.turnover.end_era(self.era, self.figures.live_blocks, is_long);
        (self.era, self.just_freed) = ((self.era + 1) & ERA_MASK, [0; 8]);
        let figures = &mut self.figures;
        let (count, bytes) = (std::mem::take(&mut figures.live_blocks), std::mem::take(&mut figures.live_bytes));
        figures.unknown_blocks += count;
        figures.unknown_bytes += bytes;
        Tally { count, bytes }
    }

    /// After an exec nothing is live, and the totals stay.
    pub fn restart(&mut self) {
        let figures =
            CallFigures { live_blocks: 0, live_bytes: 0, unknown_blocks: 0, unknown_bytes: 0, ..self.figures };
        *self = Self { figures, era: self.era, incomplete: self.incomplete, ..Self::default() };
    }

    /// Frees the tables of a process that has exited, and keeps its last figures.
    pub fn forget_blocks(&mut self) {
        (self.blocks, self.reallocating, self.turnover) = Default::default();
    }

    /// If there are too many of unknown fate: those without a stack tell nothing that the census does not, and of the
    /// rest, the older half goes.
    pub fn forget_old_blocks(&mut self, entry: &mut Entry) {
        if self.figures.unknown_blocks <= MOST_UNKNOWN_BLOCKS {
            return;
        }
        let age = |block: &Held| self.era.wrapping_sub(block.era) & ERA_MASK;
        let mut ages: Vec<u32> =
            self.blocks.iter().filter(|block| block.share.is_some()).map(|block| age(&block)).collect();
        let kept = MOST_UNKNOWN_BLOCKS as usize / 2;
        let oldest = if ages.len() > kept { *ages.select_nth_unstable(kept).1 } else { u32::MAX };
        for block in self.blocks.extract(|block| age(block) > 0 && (block.share.is_none() || age(block) >= oldest)) {
            self.release(entry, block);
        }
    }

    /// A block of unknown fate may have made way for another, which would seldom have the same size.
    pub fn block_at(&self, address: u64, chunk_bytes: u64) -> Option<Share> {
        const MOST_PADDING: u64 = 64;
        let block = self.blocks.get(address)?;
        block.share.filter(|_| block.era == self.era || chunk_bytes.wrapping_sub(block.size) < MOST_PADDING)
    }

    /// An address that is handed out again proves that its old block was freed.
    #[inline]
    fn put(&mut self, entry: &mut Entry, address: u64, block: Held) {
        if let Some(old) = self.blocks.insert(address, block) {
            self.incomplete |= old.era == self.era;
            if old.era != self.era {
                self.turnover.note_gone(old, self.era);
            }
            self.release(entry, old);
        }
    }

    #[inline]
    fn count_free(&mut self, entry: &mut Entry, block: Option<Held>, collecting: bool) {
        let Some(block) = block else {
            self.figures.unmatched_frees += 1;
            return self.turnover.note_older_free();
        };
        if block.era != self.era {
            self.turnover.note_older_free();
            self.turnover.note_gone(block, self.era);
        }
        self.figures.frees += 1;
        self.release(entry, block);
        // In a later era the address may have had another block meanwhile, so the lifetime is not known.
        if let Some(share) = block.share.filter(|_| block.era == self.era) {
            let lifetime_ns = entry.time_ns.saturating_sub(block.since_ns);
            entry.book.note_free(entry.sites, share, block.size, lifetime_ns, collecting);
        }
    }

    #[inline]
    fn release(&mut self, entry: &mut Entry, Held { size, era, share, .. }: Held) {
        if era == self.era {
            self.figures.live_blocks -= 1;
            self.figures.live_bytes -= size;
            share.inspect(|&share| entry.book.release(entry.sites, share, size));
        } else {
            self.figures.unknown_blocks -= 1;
            self.figures.unknown_bytes -= size;
            share.inspect(|&share| entry.book.release_unknown(entry.sites, share, size));
        }
    }
}
