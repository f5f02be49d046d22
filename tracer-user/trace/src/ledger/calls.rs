//! One process's calls of the malloc family, and the blocks that they leave live.

use alloctop_core::model::{CallCounters, SiteKind, SiteRole};
use foldhash::HashMap;

use super::blocks::{BlockRecord, Blocks, EPOCH_MASK};
use super::events::{Block, Outcome};
use super::sites::{Context, WeightedSite};
use super::tally::Tally;
use super::turnover::Turnover;

/// Blocks of unknown fate that are remembered for each process.
pub const MAX_UNKNOWN_BLOCKS: u64 = 200_000;

#[derive(Default)]
pub struct Calls {
    /// Of the calls that were seen, with no estimate for the others.
    pub counters: CallCounters,
    pub blocks: Blocks,
    pub epoch: u32,
    pub turnover: Turnover,
    /// Some have gone unseen, and there is no telling how many.
    pub incomplete: bool,
    just_freed: [u64; 8],
    /// The address that each running realloc was given, and its block if we knew it.
    reallocating: HashMap<u32, (u64, Option<BlockRecord>)>,
}

impl Calls {
    #[inline]
    pub fn allocate(&mut self, context: &mut Context, Block { address, size, caller, sample }: Block) {
        let share = context.own.allocate(context.sites, (SiteKind::Malloc, SiteRole::Program), caller, sample, size);
        self.put(context, address, BlockRecord { size, epoch: self.epoch, share, since_ns: context.time_ns });
        if let Some(share) = share {
            context.own.hold(context.sites, share, size);
        }
        let counters = &mut self.counters;
        counters.allocations += 1;
        counters.allocated_bytes = counters.allocated_bytes.saturating_add(size);
        counters.live_blocks += 1;
        counters.live_bytes += size;
    }

    #[inline]
    pub fn free(&mut self, context: &mut Context, address: u64, collecting: bool) {
        let block = self.blocks.remove(address);
        // Newer glibcs start a thread's first free over again, once they have made its cache.
        if block.is_some() || !self.just_freed.contains(&address) {
            self.count_free(context, block, collecting);
            let frees = self.counters.frees + self.counters.unmatched_frees;
            self.just_freed[frees as usize % self.just_freed.len()] = address;
        }
    }

    pub fn begin_realloc(&mut self, context: &mut Context, call: u32, address: u64) {
        let block = self.blocks.remove(address);
        if let Some((_, Some(abandoned))) = self.reallocating.insert(call, (address, block)) {
            self.incomplete |= abandoned.epoch == self.epoch;
            self.release(context, abandoned);
        }
    }

    pub fn end_realloc(&mut self, context: &mut Context, call: u32, outcome: Outcome<Block>) {
        let (address, old) = self.reallocating.remove(&call).unwrap_or((0, None));
        match (outcome, old) {
            (Outcome::Failed, None) => {}
            (Outcome::Failed, Some(old)) => self.put(context, address, old),
            (Outcome::Gone, _) => self.count_free(context, old, false),
            (Outcome::Replaced(block), _) => {
                self.count_free(context, old, false);
                self.allocate(context, block);
            }
        }
    }

    /// Any block may be freed unseen now, and must not pass for a leak. Returns those that were live.
    pub fn end_epoch(&mut self, is_long: bool) -> Tally {
        self.turnover.end_epoch(self.epoch, self.counters.live_blocks, is_long);
        (self.epoch, self.just_freed) = ((self.epoch + 1) & EPOCH_MASK, [0; 8]);
        let counters = &mut self.counters;
        let (count, bytes) = (std::mem::take(&mut counters.live_blocks), std::mem::take(&mut counters.live_bytes));
        counters.unknown_blocks += count;
        counters.unknown_bytes += bytes;
        Tally { count, bytes }
    }

    /// After an exec nothing is live, and the totals stay.
    pub fn restart(&mut self) {
        let counters =
            CallCounters { live_blocks: 0, live_bytes: 0, unknown_blocks: 0, unknown_bytes: 0, ..self.counters };
        *self = Self { counters, epoch: self.epoch, incomplete: self.incomplete, ..Self::default() };
    }

    /// Frees the tables of a process that has exited, and keeps its last figures.
    pub fn forget_blocks(&mut self) {
        (self.blocks, self.reallocating, self.turnover) = Default::default();
    }

    /// If there are too many of unknown fate: those without a stack tell nothing that the census does not, and of the
    /// rest, the older half goes.
    pub fn forget_old_blocks(&mut self, context: &mut Context) {
        if self.counters.unknown_blocks <= MAX_UNKNOWN_BLOCKS {
            return;
        }
        let age = |block: &BlockRecord| self.epoch.wrapping_sub(block.epoch) & EPOCH_MASK;
        let mut ages: Vec<u32> = self.blocks.sampled().map(|(_, block)| age(&block)).collect();
        let kept = MAX_UNKNOWN_BLOCKS as usize / 2;
        let oldest = if ages.len() > kept { *ages.select_nth_unstable(kept).1 } else { u32::MAX };
        for block in self.blocks.extract(|block| age(block) > 0 && (block.share.is_none() || age(block) >= oldest)) {
            self.release(context, block);
        }
    }

    /// A block of unknown fate may have made way for another, which would seldom have the same size.
    pub fn block_at(&self, address: u64, chunk_bytes: u64) -> Option<WeightedSite> {
        const MAX_PADDING: u64 = 64;
        let block = self.blocks.get(address)?;
        block.share.filter(|_| block.epoch == self.epoch || chunk_bytes.wrapping_sub(block.size) < MAX_PADDING)
    }

    /// An address that is handed out again proves that its old block was freed.
    #[inline]
    fn put(&mut self, context: &mut Context, address: u64, block: BlockRecord) {
        if let Some(old) = self.blocks.insert(address, block) {
            self.incomplete |= old.epoch == self.epoch;
            if old.epoch != self.epoch {
                self.turnover.note_gone(old, self.epoch);
            }
            self.release(context, old);
        }
    }

    #[inline]
    fn count_free(&mut self, context: &mut Context, block: Option<BlockRecord>, collecting: bool) {
        let Some(block) = block else {
            self.counters.unmatched_frees += 1;
            return self.turnover.note_older_free();
        };
        if block.epoch != self.epoch {
            self.turnover.note_older_free();
            self.turnover.note_gone(block, self.epoch);
        }
        self.counters.frees += 1;
        self.release(context, block);
        // In a later epoch the address may have had another block meanwhile, so the lifetime is not known.
        if let Some(share) = block.share.filter(|_| block.epoch == self.epoch) {
            let lifetime_ns = context.time_ns.saturating_sub(block.since_ns);
            context.own.note_free(context.sites, share, block.size, lifetime_ns, collecting);
        }
    }

    #[inline]
    fn release(&mut self, context: &mut Context, BlockRecord { size, epoch, share, .. }: BlockRecord) {
        if epoch == self.epoch {
            self.counters.live_blocks -= 1;
            self.counters.live_bytes -= size;
            share.inspect(|&share| context.own.release(context.sites, share, size));
        } else {
            self.counters.unknown_blocks -= 1;
            self.counters.unknown_bytes -= size;
            share.inspect(|&share| context.own.release_unknown(context.sites, share, size));
        }
    }
}
