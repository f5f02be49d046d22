//! The sampled blocks of one site that outlived their windows, and whether the site seems to keep them.
//!
//! A bounded queue leaves survivors in every window, just as a leak does. They differ in what else happens: the queue's
//! are later found gone, or are more than the heap gained, or come while the class stands still.

use std::cmp::Ordering;

use foldhash::HashMap;
use itertools::Itertools;

use super::tally::Tally;
use super::turnover::Gone;

/// A site that is seen to free blocks must leave others in this many windows to be believed.
pub const MIN_WINDOWS: usize = 4;
/// The calls for each seen one are known to within this factor.
pub const SCALE_ERROR: f64 = 1.5;
/// In standard deviations.
pub const SAMPLING_MARGIN: f64 = 2.0;
pub const MANY_SURVIVORS: u64 = 20;
/// Survivors that came over a longer time than this are no single burst.
const LONGEST_BURST_NS: u64 = 5_000_000_000;

/// One site's sampled blocks that are not known to be gone, scaled up by their weights: in one class, or in several.
#[derive(Clone, Default)]
pub struct Survivors {
    pub by_epoch: HashMap<u32, Tally>,
    /// Those that windows left, and the variance that sampling gives this figure.
    pub windowed: f64,
    pub variance: f64,
    pub gone: Gone,
    /// The last epoch of the process's start-up.
    pub start_up: Option<u32>,
    pub calm: Option<Calm>,
    /// Most of the site's blocks are freed before their window closes.
    pub is_short_lived: bool,
    /// It went on leaving survivors while the census found no more blocks.
    pub replaces: bool,
    pub start: Start,
    /// Its class grew from nearly each census to the next, and so not in bursts that the windows could have missed.
    pub grows_steadily: bool,
}

/// When a site's survivors of calm epochs came, the last of these epochs, and how long the longest was.
#[derive(Clone, Copy)]
pub struct Calm {
    first_ns: u64,
    last_ns: u64,
    epoch: u32,
    length_ns: u64,
}

/// What the windows had seen by the first census that found survivors of a site.
#[derive(Clone, Copy, Default)]
pub struct Start {
    pub epoch: u32,
    pub survivors: f64,
    /// By the whole heap.
    pub gained: f64,
}

/// What the windows saw of the whole heap.
#[derive(Clone, Copy)]
pub struct Windowed {
    pub epoch: u32,
    pub calls_per_seen: f64,
    /// The blocks that piled up inside them, give or take `noise`.
    pub gained: f64,
    pub noise: f64,
    pub older_frees: f64,
}

impl Start {
    /// The earlier of the two, or their sum if they are of one census.
    pub fn first(self, other: Self) -> Self {
        match self.epoch.cmp(&other.epoch) {
            Ordering::Less => self,
            Ordering::Equal => Self { survivors: self.survivors + other.survivors, ..self },
            Ordering::Greater => other,
        }
    }
}

impl Calm {
    fn and(self, other: Self) -> Self {
        Self {
            first_ns: self.first_ns.min(other.first_ns),
            last_ns: self.last_ns.max(other.last_ns),
            epoch: self.epoch.max(other.epoch),
            length_ns: self.length_ns.max(other.length_ns),
        }
    }
}

impl Survivors {
    /// Those of one site in several classes.
    pub fn pooled(classes: &[&Self]) -> Self {
        let count = |is_so: fn(&Self) -> bool| -> u64 {
            classes.iter().filter(|it| is_so(it)).map(|it| it.total().count).sum()
        };
        let mostly = |is_so| count(is_so) * 2 > count(|_| true);
        let mut all = Self {
            calm: classes.iter().filter_map(|it| it.calm).reduce(Calm::and),
            start: classes.iter().map(|it| it.start).reduce(Start::first).unwrap_or_default(),
            replaces: mostly(|it| it.replaces),
            grows_steadily: mostly(|it| it.grows_steadily),
            ..Self::default()
        };
        for it in classes {
            it.by_epoch.iter().for_each(|(&epoch, &left)| *all.by_epoch.entry(epoch).or_default() += left);
            (all.start_up, all.is_short_lived) = (it.start_up, it.is_short_lived);
            all.windowed += it.windowed;
            all.variance += it.variance;
            all.gone += it.gone;
        }
        all
    }

    pub fn add(&mut self, epoch: u32, size: u64, weight: u32, was_window: bool) {
        let weight = f64::from(weight);
        *self.by_epoch.entry(epoch).or_default() += Tally { count: 1, bytes: size }.times(weight);
        if was_window {
            self.windowed += weight;
            self.variance += weight * (weight - 1.0);
        }
    }

    /// One of them came at `time_ns`, in a calm epoch of that length.
    pub fn note_calm(&mut self, time_ns: u64, epoch: u32, length_ns: u64) {
        let calm = Calm { first_ns: time_ns, last_ns: time_ns, epoch, length_ns };
        self.calm = Some(self.calm.map_or(calm, |it| it.and(calm)));
    }

    /// The last epoch whose survivors are no sample of the site's later work: those of start-up, or of one burst in a
    /// calm. A burst is what ends a calm, so it is seen however rare it is.
    fn last_unsampled(&self) -> Option<u32> {
        let burst = self.calm.filter(|it| it.last_ns - it.first_ns < (it.length_ns / 2).min(LONGEST_BURST_NS));
        self.start_up.max(burst.map(|it| it.epoch))
    }

    pub fn total(&self) -> Tally {
        let mut total = Tally::default();
        self.by_epoch.values().for_each(|&tally| total += tally);
        total
    }

    /// The last epoch in which the site may still have been at work: twice its longest break after its last survivor.
    pub fn active_until(&self) -> u32 {
        if let Some(epoch) = self.last_unsampled().filter(|&epoch| !self.any_since(epoch + 1)) {
            return epoch;
        }
        let epochs = self.by_epoch.keys().copied().sorted_unstable().collect_vec();
        let longest_break = epochs.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(1);
        epochs.last().filter(|_| self.are_many()).map_or(u32::MAX, |last| last.saturating_add(2 * longest_break))
    }

    /// Those that are no sample, if it has later ones too.
    pub fn unsampled(&self) -> u64 {
        let last = self.last_unsampled().filter(|&epoch| self.any_since(epoch + 1));
        self.by_epoch.iter().filter(|(epoch, _)| Some(**epoch) <= last).map(|(_, left)| left.count).sum()
    }

    /// Enough in each window for their absence from another to mean something.
    pub fn are_many(&self) -> bool {
        self.total().count >= MANY_SURVIVORS * self.by_epoch.len() as u64
    }

    pub fn any_since(&self, epoch: u32) -> bool {
        self.by_epoch.keys().any(|&own| own >= epoch)
    }

    pub fn margin(&self) -> f64 {
        SAMPLING_MARGIN * self.variance.sqrt()
    }

    /// Windows are few, and each sees a different part of a step.
    pub fn spread(&self) -> f64 {
        1.0 / (self.by_epoch.len().max(1) as f64).sqrt()
    }

    /// A block or two are in flight as each window closes, and may hide that so many took the place of older ones.
    pub fn in_flight(&self) -> f64 {
        SAMPLING_MARGIN / self.spread()
    }

    /// The share of them that is still there. A window sees the end of only one block in `calls_per_seen`, so each
    /// that was found gone stands for that many. `None` if most are gone.
    fn share_left(&self, gone: u64, calls_per_seen: f64) -> Option<f64> {
        Some(1.0 - gone as f64 * calls_per_seen / self.total().count.max(1) as f64).filter(|share| *share >= 0.5)
    }

    pub fn frees_most(&self, calls_per_seen: f64) -> bool {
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

    /// The same, unless they are far more than the heap or their classes can have gained.
    pub fn kept(&self, grown: u64, windowed: Windowed) -> Option<f64> {
        let share = self.kept_share(windowed.calls_per_seen)?;
        let least = (self.windowed - self.margin()) * share;
        let scaled = least * windowed.calls_per_seen * (1.0 - SAMPLING_MARGIN * self.spread()).max(0.0);
        // What the heap gained before the site began, as when another line filled its queue, bears out none of them.
        let fits = |start: Start| {
            least - start.survivors * share <= 2.0 * (windowed.gained - start.gained + windowed.noise).max(0.0)
        };
        (fits(Start::default()) && fits(self.start) && scaled <= 2.0 * SCALE_ERROR * grown as f64).then_some(share)
    }
}
