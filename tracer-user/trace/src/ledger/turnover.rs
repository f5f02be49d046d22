//! What the windows saw of the end of older blocks, which tells blocks that pile up from blocks that replace others.

use std::ops::AddAssign;

use alloctop_core::model::{SiteId, SizeClass};
use foldhash::{HashMap, HashSet};

use super::blocks::{BlockRecord, EPOCH_MASK};

/// A block that is found gone within this many windows may merely have been in flight.
const IN_FLIGHT_EPOCHS: u32 = 3;
/// What a long epoch left is taken as it is, if that is this many times the older blocks that it freed.
const MOSTLY_NEW: u64 = 8;
/// In standard deviations.
const BALANCE_MARGIN: f64 = 3.0;

/// A site's sampled blocks that outlived their windows and were later found gone, scaled up by their weights.
#[derive(Clone, Copy, Default)]
pub struct Gone {
    pub soon: u64,
    pub late: u64,
    /// Those of both that an epoch left which was no window.
    pub counted: u64,
}

impl AddAssign for Gone {
    fn add_assign(&mut self, more: Self) {
        *self = Self { soon: self.soon + more.soon, late: self.late + more.late, counted: self.counted + more.counted };
    }
}

#[derive(Default)]
pub struct Turnover {
    gone: HashMap<(SiteId, SizeClass), Gone>,
    /// Epochs that were no mere windows, and replaced little. What they left is a count, and no sample.
    long_epochs: HashSet<u32>,
    /// The last epoch of the start-up after a fork or an exec. Those up to it are no sample of what comes later.
    pub start_up: Option<u32>,
    /// How long each epoch lasted in which the process was calm enough to stay probed.
    pub calm_ns: HashMap<u32, u64>,
    /// The length of all windows that have closed.
    pub probed_ns: u64,
    older_frees_now: u64,
    /// Over all windows: the blocks that they left, and the frees of blocks from before them.
    left: u64,
    older_frees: u64,
    /// Blocks in flight make a window gain as often as lose, so the losses tell the noise whatever piles up.
    squared_losses: f64,
}

impl Turnover {
    pub fn note_older_free(&mut self) {
        self.older_frees_now += 1;
    }

    /// A block of an earlier epoch was seen freed, or its address was handed out again.
    pub fn note_gone(&mut self, block: BlockRecord, epoch: u32) {
        let Some(share) = block.share else { return };
        let was_window = self.was_window(block.epoch);
        let gone = self.gone.entry((share.site, SizeClass::of_request(block.size))).or_default();
        let is_soon = epoch.wrapping_sub(block.epoch) & EPOCH_MASK <= IN_FLIGHT_EPOCHS;
        *if is_soon { &mut gone.soon } else { &mut gone.late } += u64::from(share.weight);
        gone.counted += if was_window { 0 } else { share.weight.into() };
    }

    pub fn end_epoch(&mut self, epoch: u32, left: u64, is_long: bool) {
        let older_frees = std::mem::take(&mut self.older_frees_now);
        if self.start_up != Some(epoch) && (!is_long || older_frees * MOSTLY_NEW > left) {
            (self.left, self.older_frees) = (self.left + left, self.older_frees + older_frees);
            self.squared_losses += (older_frees.saturating_sub(left) as f64).powi(2);
        } else if left > 0 {
            self.long_epochs.insert(epoch);
        }
    }

    pub fn gone(&self, site: SiteId, class: SizeClass) -> Gone {
        self.gone.get(&(site, class)).copied().unwrap_or_default()
    }

    pub fn was_window(&self, epoch: u32) -> bool {
        !self.long_epochs.contains(&epoch)
    }

    pub fn older_frees(&self) -> f64 {
        self.older_frees as f64
    }

    /// The blocks that the heap gained inside the windows. Negative if it lost some.
    pub fn gained(&self) -> f64 {
        self.left as f64 - self.older_frees as f64
    }

    /// By how many blocks that may be off.
    pub fn noise(&self) -> f64 {
        BALANCE_MARGIN * (2.0 * self.squared_losses).sqrt()
    }
}
