//! What the blocks that outlived their windows prove about the sites of one size class.
//!
//! A bounded queue leaves survivors in every window, just as a leak does. They differ in what else happens: the queue's
//! are later found gone, or are more than the heap gained, or come while the class stands still.

use alloctop_core::model::SiteId;
use foldhash::HashMap;

use super::tally::Tally;
use super::turnover::Gone;

/// A site that is seen to free blocks must leave others in this many windows to be believed.
const MIN_WINDOWS: usize = 4;
/// The calls for each seen one are known to within this factor.
const SCALE_ERROR: f64 = 1.5;
/// Or to within this one, for a job that works in short spurts or waits for a core, since windows then mostly see it
/// idle. Only a site whose blocks are proved to pile up, in a class that grows steadily, is allowed so much.
const WORST_SCALE_ERROR: f64 = 16.0;
/// In standard deviations.
const SAMPLING_MARGIN: f64 = 2.0;
/// A site with this share of the survivors must answer for all of their excess. Among many small sites that would
/// leave nothing to any, though they are mostly stacks of one line.
const MAJOR_SHARE: f64 = 0.03;

/// One site's sampled blocks in one class that are not known to be gone, scaled up by their weights.
#[derive(Clone, Default)]
pub struct Survivors {
    pub by_epoch: HashMap<u32, Tally>,
    /// Those that windows left, and the variance that sampling gives this figure.
    pub windowed: f64,
    pub variance: f64,
    pub gone: Gone,
    /// Most of the site's blocks are freed before their window closes.
    pub is_short_lived: bool,
    /// It went on leaving survivors while the census found no more blocks.
    pub replaces: bool,
    /// Its class grew from nearly each census to the next, and so not in bursts that the windows could have missed.
    pub grows_steadily: bool,
}

/// What the windows saw of the whole heap.
#[derive(Clone, Copy)]
pub struct Windowed {
    pub calls_per_seen: f64,
    /// The most blocks that can have piled up inside them.
    pub most_gained: f64,
    pub older_frees: f64,
}

/// The survivors that windows left at the sites that seem to keep them, in all classes that have grown.
#[derive(Clone, Copy, Default)]
pub struct Claimed {
    blocks: f64,
    /// Those of them at sites that free most of their blocks.
    of_freeing: f64,
    variance: f64,
}

/// What a site may be credited with.
#[derive(Clone, Copy, Debug)]
pub struct Credit {
    /// Its part of the sample, in seen blocks.
    pub seen: f64,
    /// The most blocks that this stands for.
    pub most: f64,
}

impl Survivors {
    pub fn add(&mut self, epoch: u32, size: u64, weight: u32, was_window: bool) {
        let weight = f64::from(weight);
        *self.by_epoch.entry(epoch).or_default() += Tally { count: 1, bytes: size }.times(weight);
        if was_window {
            self.windowed += weight;
            self.variance += weight * (weight - 1.0);
        }
    }

    pub fn total(&self) -> Tally {
        let mut total = Tally::default();
        self.by_epoch.values().for_each(|&tally| total += tally);
        total
    }

    fn margin(&self) -> f64 {
        SAMPLING_MARGIN * self.variance.sqrt()
    }

    /// Windows are few, and each sees a different part of a step.
    fn spread(&self) -> f64 {
        1.0 / (self.by_epoch.len().max(1) as f64).sqrt()
    }

    /// The share of them that is still there. A window sees the end of only one block in `calls_per_seen`, so each
    /// that was found gone stands for that many. `None` if most are gone.
    fn share_left(&self, gone: u64, calls_per_seen: f64) -> Option<f64> {
        Some(1.0 - gone as f64 * calls_per_seen / self.total().count.max(1) as f64).filter(|share| *share >= 0.5)
    }

    fn frees_most(&self, calls_per_seen: f64) -> bool {
        self.is_short_lived || self.share_left(self.gone.soon + self.gone.late, calls_per_seen).is_none()
    }

    /// The share of them that the site keeps, if it keeps any.
    fn kept_share(&self, calls_per_seen: f64) -> Option<f64> {
        let Gone { soon, late, .. } = self.gone;
        // A site may leak on one path and free on another. Its blocks in flight are then found gone at once, if ever.
        let leaks_too = self.by_epoch.len() >= MIN_WINDOWS && soon <= self.total().count;
        match self.frees_most(calls_per_seen) {
            _ if self.replaces => None,
            false => self.share_left(soon + late, calls_per_seen),
            true => self.share_left(late, calls_per_seen).filter(|_| leaks_too),
        }
    }

    /// The same, unless they are far more than the heap or their class can have gained.
    fn kept(&self, grown: u64, windowed: Windowed) -> Option<f64> {
        let share = self.kept_share(windowed.calls_per_seen)?;
        let least = (self.windowed - self.margin()) * share;
        let scaled = least * windowed.calls_per_seen * (1.0 - SAMPLING_MARGIN * self.spread()).max(0.0);
        (least <= 2.0 * windowed.most_gained.max(0.0) && scaled <= 2.0 * SCALE_ERROR * grown as f64).then_some(share)
    }
}

impl Claimed {
    /// Adds the sites of a class that has `grown` by so many blocks.
    pub fn add(&mut self, sites: &HashMap<SiteId, Survivors>, grown: u64, windowed: Windowed) {
        let mut class = Self::default();
        for (it, share) in sites.values().filter_map(|it| Some((it, it.kept(grown, windowed)?))) {
            class.blocks += it.windowed * share;
            class.of_freeing += if it.frees_most(windowed.calls_per_seen) { it.windowed * share } else { 0.0 };
            class.variance += it.variance;
        }
        let share = (grown as f64 / class.blocks.max(1.0)).min(1.0);
        self.blocks += class.blocks * share;
        self.of_freeing += class.of_freeing * share;
        self.variance += class.variance * share;
    }
}

/// The sites that have evidence of their own for a part of the `grown` blocks of a class.
pub fn credits(
    sites: &HashMap<SiteId, Survivors>,
    grown: u64,
    windowed: Windowed,
    claimed: Claimed,
) -> HashMap<SiteId, Credit> {
    let scale = windowed.calls_per_seen;
    // So many of the survivors replaced older blocks.
    let excess = claimed.blocks - windowed.most_gained;
    let credit = |it: &Survivors| {
        let counted = it.total().count as f64 - it.windowed;
        let Some(share) = it.kept(grown, windowed) else {
            // Even if every older block that the windows saw freed was its own, it has gained the rest.
            let gained = it.windowed - it.margin() - windowed.older_frees;
            let gained = if it.by_epoch.len() >= MIN_WINDOWS { gained.max(0.0) } else { 0.0 };
            let counted = (counted - it.gone.counted as f64 * scale).max(0.0);
            return Credit { seen: counted + gained, most: counted + gained * scale };
        };
        let mut own = it.windowed * share;
        // The excess falls first on the sites that are known to free blocks, and they get no benefit of the doubt.
        let frees_most = it.frees_most(scale);
        let excess = if frees_most { excess } else { excess - claimed.of_freeing };
        if (frees_most || excess > claimed.variance.sqrt()) && own >= claimed.blocks * MAJOR_SHARE {
            let margin = SAMPLING_MARGIN * (claimed.variance - it.variance).max(0.0).sqrt();
            // It replaced no more than were freed, though sampling may have overstated it by as much again.
            own = (own - (excess + margin).clamp(0.0, 2.0 * windowed.older_frees)).max(0.0);
        }
        let seen = counted * share + own;
        let is_proved = it.by_epoch.len() >= 2 && own > 2.0 * windowed.older_frees;
        let error = if is_proved && it.grows_steadily { WORST_SCALE_ERROR } else { SCALE_ERROR };
        let leeway = if own >= it.windowed / 2.0 { error * (1.0 + it.spread()) } else { 1.0 };
        Credit { seen, most: seen * scale * leeway }
    };
    sites.iter().map(|(&site, it)| (site, credit(it))).filter(|(_, credit)| credit.seen > 0.0).collect()
}
