//! What the blocks that outlived their windows prove about the sites of one size class.
//!
//! A bounded queue leaves survivors in every window, just as a leak does. They differ in what else happens: the queue's
//! are later found gone, or are more than the heap gained, or come while the class stands still.

use alloctop_core::model::SiteId;
use foldhash::HashMap;
use itertools::Itertools;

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
/// Two sites of one class are rivals if each has this share of all survivors.
const RIVAL_SHARE: f64 = 0.1;
/// So many of a site's blocks may be in flight as an epoch ends.
const MAX_IN_FLIGHT: u64 = 2;
const MANY_SURVIVORS: u64 = 20;
/// Survivors that came over a longer time than this are no single burst.
const LONGEST_BURST_NS: u64 = 5_000_000_000;

/// One site's sampled blocks in one class that are not known to be gone, scaled up by their weights.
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

/// The survivors that windows left at the sites that seem to keep them, in all classes that have grown.
#[derive(Clone, Copy, Default)]
pub struct Claimed {
    blocks: f64,
    /// Those of them at sites that free most of their blocks.
    of_freeing: f64,
    variance: f64,
    /// Those of them at sites that may still be at work, and when the first of these began.
    of_active: f64,
    start: Option<Start>,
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

    /// One of them came at `time_ns`, in a calm epoch of that length.
    pub fn note_calm(&mut self, time_ns: u64, epoch: u32, length_ns: u64) {
        let calm = self.calm.get_or_insert(Calm { first_ns: time_ns, last_ns: time_ns, epoch, length_ns });
        (calm.first_ns, calm.last_ns) = (calm.first_ns.min(time_ns), calm.last_ns.max(time_ns));
        (calm.epoch, calm.length_ns) = (calm.epoch.max(epoch), calm.length_ns.max(length_ns));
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
    fn unsampled(&self) -> u64 {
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

    fn margin(&self) -> f64 {
        SAMPLING_MARGIN * self.variance.sqrt()
    }

    /// Windows are few, and each sees a different part of a step.
    fn spread(&self) -> f64 {
        1.0 / (self.by_epoch.len().max(1) as f64).sqrt()
    }

    /// A block or two are in flight as each window closes, and may hide that so many took the place of older ones.
    fn in_flight(&self) -> f64 {
        SAMPLING_MARGIN / self.spread()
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
        // What the heap gained before the site began, as when another line filled its queue, bears out none of them.
        let fits = |start: Start| {
            least - start.survivors * share <= 2.0 * (windowed.gained - start.gained + windowed.noise).max(0.0)
        };
        (fits(Start::default()) && fits(self.start) && scaled <= 2.0 * SCALE_ERROR * grown as f64).then_some(share)
    }
}

impl Claimed {
    /// Adds the sites of a class that has `grown` by so many blocks.
    pub fn add(&mut self, sites: &HashMap<SiteId, Survivors>, grown: u64, windowed: Windowed) {
        let kept = sites.values().filter_map(|it| Some((it, it.kept(grown, windowed)?))).collect_vec();
        let all: f64 = kept.iter().map(|(it, share)| it.windowed * share).sum();
        let fitting = (grown as f64 / all.max(1.0)).min(1.0);
        for (it, share) in kept {
            let blocks = it.windowed * share * fitting;
            self.blocks += blocks;
            self.of_freeing += if it.frees_most(windowed.calls_per_seen) { blocks } else { 0.0 };
            self.variance += it.variance * fitting;
            if it.active_until() >= windowed.epoch {
                self.of_active += blocks;
                let start = Start { survivors: it.start.survivors * share * fitting, ..it.start };
                match &mut self.start {
                    Some(first) if first.epoch == start.epoch => first.survivors += start.survivors,
                    Some(first) if first.epoch < start.epoch => {}
                    first => *first = Some(start),
                }
            }
        }
    }

    /// So many seem to have replaced older blocks. A queue that another line filled shows only in the time since.
    fn excess(&self, Windowed { gained, .. }: Windowed) -> f64 {
        let since = self.start.map_or(0.0, |start| (self.of_active - start.survivors) - (gained - start.gained));
        since.max(self.blocks - gained)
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
    let apparent = claimed.excess(windowed);
    let excess = if apparent > windowed.noise { apparent } else { 0.0 };
    let is_rival = |it: &Survivors| it.windowed > claimed.of_active * RIVAL_SHARE && it.kept(grown, windowed).is_some();
    let rivals = sites.values().filter(|it| is_rival(it)).collect_vec();
    // Noise, or one rival's unlucky sample, may hide that so many of their blocks replaced older ones.
    let margin = SAMPLING_MARGIN * rivals.iter().map(|it| it.variance).sum::<f64>().sqrt();
    let hidden =
        |it: &Survivors| ((apparent - claimed.of_freeing).max(0.0) + margin + it.in_flight()).min(windowed.older_frees);
    let left_in_calm = |it: &Survivors| it.calm.is_some() && it.total().count > MAX_IN_FLIGHT;
    let in_calm = sites.values().filter(|it| left_in_calm(it)).count();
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
        if (frees_most || excess > claimed.variance.sqrt()) && own >= claimed.of_active * MAJOR_SHARE {
            let margin = SAMPLING_MARGIN * (claimed.variance - it.variance).max(0.0).sqrt();
            // Part of the excess is measured only from its first census on.
            let excess = excess * it.windowed / (it.windowed - it.start.survivors).max(it.windowed / 2.0).max(1.0);
            // It replaced no more than were freed, though sampling may have overstated it by as much again.
            own = (own - (excess + margin).clamp(0.0, 2.0 * windowed.older_frees)).max(0.0);
        } else if rivals.len() > 1 && is_rival(it) && hidden(it) >= own / 2.0 {
            own = 0.0;
        }
        if own >= claimed.of_active / 2.0 && own <= it.in_flight().min(windowed.older_frees) {
            own = 0.0;
        }
        let seen = counted * share + own;
        let is_proved = it.by_epoch.len() >= 2 && own > 2.0 * windowed.older_frees;
        let error = if is_proved && it.grows_steadily { WORST_SCALE_ERROR } else { SCALE_ERROR };
        let leeway = if own >= it.windowed / 2.0 { error * (1.0 + it.spread()) } else { 1.0 };
        // In one long epoch, a site may have taken over from another or replaced its blocks. Only windows can tell.
        let is_contested = own == 0.0 && it.calm.is_some() && in_calm > usize::from(left_in_calm(it));
        let unsampled = if is_contested { counted } else { counted.min(it.unsampled() as f64) } * share;
        Credit { seen, most: unsampled + (seen - unsampled) * scale * leeway }
    };
    sites.iter().map(|(&site, it)| (site, credit(it))).filter(|(_, credit)| credit.seen > 0.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each of two sites of one class may have, if three windows left `each` blocks of both.
    fn most(each: u32, older_frees: f64) -> [f64; 2] {
        let mut survivors = Survivors::default();
        (0..each).for_each(|index| survivors.add(index % 3, 4000, 1, true));
        let sites: HashMap<_, _> = [0, 1].map(|site| (SiteId(site), survivors.clone())).into_iter().collect();
        let gained = f64::from(2 * each) - older_frees;
        let (windowed, mut claimed) =
            (Windowed { epoch: 3, calls_per_seen: 100.0, gained, noise: 8.0, older_frees }, Claimed::default());
        claimed.add(&sites, 100 * u64::from(each), windowed);
        let credits = credits(&sites, 100 * u64::from(each), windowed, claimed);
        [0, 1].map(|site| credits.get(&SiteId(site)).map_or(0.0, |it| it.most))
    }

    #[test]
    fn what_a_queue_took_at_start_up_is_not_scaled_up_once_later_windows_refute_it() {
        let mut queue = Survivors { start_up: Some(0), ..Survivors::default() };
        (0..13).for_each(|_| queue.add(0, 4000, 1, false));
        (0..3).for_each(|_| queue.add(1, 4000, 1, true));
        let sites: HashMap<_, _> = [(SiteId(0), queue)].into_iter().collect();
        let windowed = Windowed { epoch: 2, calls_per_seen: 50.0, gained: 2.0, noise: 0.0, older_frees: 3.0 };
        let claimed = Claimed { blocks: 5.0, of_active: 5.0, ..Claimed::default() };
        assert_eq!(credits(&sites, 2000, windowed, claimed)[&SiteId(0)].most, 13.0);
    }

    #[test]
    fn two_survivors_beside_as_many_frees_are_not_scaled_up() {
        let mut queue = Survivors::default();
        (0..2).for_each(|_| queue.add(1, 4000, 1, true));
        let sites: HashMap<_, _> = [(SiteId(0), queue)].into_iter().collect();
        let is_credited = |older_frees| {
            // Blocks in flight make up for the frees.
            let windowed = Windowed { epoch: 2, calls_per_seen: 100.0, gained: 2.0, noise: 0.0, older_frees };
            !credits(&sites, 600, windowed, Claimed { blocks: 2.0, of_active: 2.0, ..Claimed::default() }).is_empty()
        };
        assert_eq!([0.0, 2.0].map(is_credited), [true, false]);
    }

    #[test]
    fn a_block_in_flight_does_not_hide_that_a_rival_replaced_one() {
        let sites = [1, 2].into_iter().map(|blocks| {
            let mut survivors = Survivors::default();
            (0..blocks).for_each(|_| survivors.add(1, 4000, 1, true));
            (SiteId(blocks), survivors)
        });
        let (sites, mut claimed): (HashMap<_, _>, _) = (sites.collect(), Claimed::default());
        let windowed = Windowed { epoch: 2, calls_per_seen: 100.0, gained: 3.0, noise: 0.0, older_frees: 1.0 };
        claimed.add(&sites, 200, windowed);
        assert!(!credits(&sites, 200, windowed, claimed).contains_key(&SiteId(1)));
    }

    #[test]
    fn noise_does_not_pass_a_queue_for_a_second_leak_of_the_same_size() {
        assert_eq!(most(7, 7.0), [0.0; 2]);
        assert!(most(7, 0.0).into_iter().chain(most(70, 7.0)).all(|most| most >= 700.0));
    }
}
