//! How much of the heap's growth the [survivors](Survivors) of each site are evidence for.
//!
//! A site whose blocks vary in size leaves too few in any one class to tell, so it is judged by all of them.

use foldhash::HashMap;
use itertools::Itertools;

use super::phases::Phase;
use super::survivors::{MIN_WINDOWS, SAMPLING_MARGIN, SCALE_ERROR, Start, Survivors, Windowed};

/// [`SCALE_ERROR`] for a job that works in short spurts or waits for a core, since windows then mostly see it idle.
/// Only a site whose blocks are proved to pile up, in a class that grows steadily, is allowed so much.
const WORST_SCALE_ERROR: f64 = 16.0;
/// A site with this share of the survivors must answer for all of their excess. Among many small sites that would
/// leave nothing to any, though they are mostly stacks of one line.
const MAJOR_SHARE: f64 = 0.03;
/// Two sites of one class are rivals if each has this share of all survivors.
const RIVAL_SHARE: f64 = 0.1;
/// So many of a site's blocks may be in flight as an epoch ends.
const MAX_IN_FLIGHT: u64 = 2;

/// The sites that left survivors in one size class, and the blocks that it has grown by.
pub type Class<'a> = (&'a HashMap<Phase, Survivors>, u64);

/// What a site may be credited with.
#[derive(Clone, Copy, Debug)]
pub struct Credit {
    /// The share of its survivors that count, and the most blocks that each survivor stands for.
    pub share: f64,
    pub most_for_each: f64,
    /// The last epoch in which it left any, and the last in which it may still have been at work.
    pub last_epoch: u32,
    pub active_until: u32,
    pub are_many: bool,
}

/// A site in all the classes that have grown.
struct Site {
    survivors: Survivors,
    /// The share of them that it seems to keep.
    kept: Option<f64>,
    active_until: u32,
    frees_most: bool,
    /// The variance of it and its rivals, if it has any.
    rivalry: Option<f64>,
    /// It shares a class with another site that left blocks in a calm.
    is_contested: bool,
}

/// The survivors that windows left at the sites that seem to keep them.
#[derive(Default)]
struct Claimed {
    blocks: f64,
    /// Those of them at sites that free most of their blocks.
    of_freeing: f64,
    variance: f64,
    /// Those of them at sites that may still be at work, and when the first of these began.
    of_active: f64,
    start: Option<Start>,
}

/// For each site that has survivors in a class that has grown.
pub fn credits(classes: &[Class], windowed: Windowed) -> HashMap<Phase, Credit> {
    let classes = classes.iter().copied().filter(|&(_, grown)| grown > 0).collect_vec();
    let mut parts: HashMap<Phase, (Vec<&Survivors>, u64)> = HashMap::default();
    for &(members, grown) in &classes {
        for (&site, survivors) in members {
            let (parts, all_grown) = parts.entry(site).or_default();
            parts.push(survivors);
            *all_grown += grown;
        }
    }
    let mut sites: HashMap<_, _> =
        parts.into_iter().map(|(id, (parts, grown))| (id, Site::new(&parts, grown, windowed))).collect();
    let mut claimed = Claimed::default();
    classes.iter().for_each(|&class| claimed.add(class, &sites, windowed));
    for (members, _) in classes {
        let is_rival = |it: &Site| it.survivors.windowed > claimed.of_active * RIVAL_SHARE && it.kept.is_some();
        let rivals = members.keys().map(|id| &sites[id]).filter(|it| is_rival(it)).collect_vec();
        let rivalry = (rivals.len() > 1).then(|| rivals.iter().map(|it| it.survivors.variance).sum());
        let in_calm = members.keys().filter(|id| sites[*id].left_in_calm()).count();
        for &id in members.keys() {
            sites.entry(id).and_modify(|it| {
                it.rivalry = [it.rivalry, rivalry.filter(|_| is_rival(it))].into_iter().flatten().reduce(f64::max);
                it.is_contested |= in_calm > usize::from(it.left_in_calm());
            });
        }
    }
    sites.iter().map(|(&id, site)| (id, site.credit(&claimed, windowed))).collect()
}

impl Claimed {
    fn add(&mut self, (members, grown): Class, sites: &HashMap<Phase, Site>, windowed: Windowed) {
        let kept = members.iter().filter_map(|(id, it)| Some((it, &sites[id], sites[id].kept?))).collect_vec();
        let all: f64 = kept.iter().map(|(it, _, share)| it.windowed * share).sum();
        let fitting = (grown as f64 / all.max(1.0)).min(1.0);
        for (it, site, share) in kept {
            let blocks = it.windowed * share * fitting;
            self.blocks += blocks;
            self.of_freeing += if site.frees_most { blocks } else { 0.0 };
            self.variance += it.variance * fitting;
            if site.active_until >= windowed.epoch {
                self.of_active += blocks;
                let start = Start { survivors: it.start.survivors * share * fitting, ..it.start };
                self.start = Some(self.start.map_or(start, |first| first.first(start)));
            }
        }
    }

    /// So many seem to have replaced older blocks. A queue that another line filled shows only in the time since.
    fn excess(&self, Windowed { gained, .. }: Windowed) -> f64 {
        let since = self.start.map_or(0.0, |start| (self.of_active - start.survivors) - (gained - start.gained));
        since.max(self.blocks - gained)
    }
}

impl Site {
    fn new(classes: &[&Survivors], grown: u64, windowed: Windowed) -> Self {
        let survivors = Survivors::pooled(classes);
        Self {
            kept: survivors.kept(grown, windowed),
            active_until: survivors.active_until(),
            frees_most: survivors.frees_most(windowed.calls_per_seen),
            rivalry: None,
            is_contested: false,
            survivors,
        }
    }

    fn left_in_calm(&self) -> bool {
        self.survivors.calm.is_some() && self.survivors.total().count > MAX_IN_FLIGHT
    }

    fn credit(&self, claimed: &Claimed, windowed: Windowed) -> Credit {
        let (it, all) = (&self.survivors, self.survivors.total().count.max(1) as f64);
        let (seen, most) = self.seen_and_most(claimed, windowed);
        Credit {
            share: seen / all,
            most_for_each: most / all,
            last_epoch: it.by_epoch.keys().copied().max().unwrap_or(0),
            active_until: self.active_until,
            are_many: it.are_many(),
        }
    }

    /// Its part of the sample, and the most blocks that this stands for.
    fn seen_and_most(&self, claimed: &Claimed, windowed: Windowed) -> (f64, f64) {
        let (it, scale) = (&self.survivors, windowed.calls_per_seen);
        let counted = it.total().count as f64 - it.windowed;
        let Some(share) = self.kept else {
            // Even if every older block that the windows saw freed was its own, it has gained the rest.
            let gained = it.windowed - it.margin() - windowed.older_frees;
            let gained = if it.by_epoch.len() >= MIN_WINDOWS { gained.max(0.0) } else { 0.0 };
            let counted = (counted - it.gone.counted as f64 * scale).max(0.0);
            return (counted + gained, counted + gained * scale);
        };
        let own = self.net_of_replaced(it.windowed * share, claimed, windowed);
        let seen = counted * share + own;
        let is_proved = it.by_epoch.len() >= 2 && own > 2.0 * windowed.older_frees;
        let error = if is_proved && it.grows_steadily { WORST_SCALE_ERROR } else { SCALE_ERROR };
        let leeway = if own >= it.windowed / 2.0 { error * (1.0 + it.spread()) } else { 1.0 };
        // In one long epoch, a site may have taken over from another or replaced its blocks. Only windows can tell.
        let is_contested = own == 0.0 && it.calm.is_some() && self.is_contested;
        let unsampled = if is_contested { counted } else { counted.min(it.unsampled() as f64) } * share;
        (seen, unsampled + (seen - unsampled) * scale * leeway)
    }

    /// Those of its `kept` survivors of windows that cannot have taken the place of older blocks.
    fn net_of_replaced(&self, kept: f64, claimed: &Claimed, windowed: Windowed) -> f64 {
        let (it, apparent) = (&self.survivors, claimed.excess(windowed));
        let excess = if apparent > windowed.noise { apparent } else { 0.0 };
        // The excess falls first on the sites that are known to free blocks, and they get no benefit of the doubt.
        let excess = if self.frees_most { excess } else { excess - claimed.of_freeing };
        // Noise, or one rival's unlucky sample, may hide that so many of their blocks replaced older ones.
        let hidden = |variance: f64| {
            let margin = SAMPLING_MARGIN * variance.sqrt() + it.in_flight();
            ((apparent - claimed.of_freeing).max(0.0) + margin).min(windowed.older_frees)
        };
        let net = if (self.frees_most || excess > claimed.variance.sqrt()) && kept >= claimed.of_active * MAJOR_SHARE {
            let margin = SAMPLING_MARGIN * (claimed.variance - it.variance).max(0.0).sqrt();
            // Part of the excess is measured only from its first census on.
            let excess = excess * it.windowed / (it.windowed - it.start.survivors).max(it.windowed / 2.0).max(1.0);
            // It replaced no more than were freed, though sampling may have overstated it, the more so the fewer it took.
            let overstated = (it.windowed / (it.windowed - it.margin()).max(1.0)).max(2.0);
            (kept - (excess + margin).clamp(0.0, overstated * windowed.older_frees)).max(0.0)
        } else if self.rivalry.is_some_and(|variance| hidden(variance) >= kept / 2.0) {
            0.0
        } else {
            kept
        };
        // The excess is no more exact than the blocks in flight allow, and neither is what it leaves of a queue.
        let is_in_doubt = net < kept / 2.0 || net >= claimed.of_active / 2.0;
        if is_in_doubt && net <= it.in_flight().min(windowed.older_frees) { 0.0 } else { net }
    }
}

#[cfg(test)]
mod tests {
    use alloctop_core::model::SiteId;

    use super::*;

    /// So many blocks from each of the first windows.
    fn left(blocks: &[u32]) -> Survivors {
        let mut survivors = Survivors::default();
        blocks.iter().zip(1..).for_each(|(&count, epoch)| (0..count).for_each(|_| survivors.add(epoch, 4000, 1, true)));
        survivors
    }

    /// The most blocks that each of the sites of one class may have.
    fn most<const N: usize>(sites: [Survivors; N], grown: u64, [gained, noise, older_frees]: [f64; 3]) -> [f64; N] {
        let epoch = sites.iter().flat_map(|it| it.by_epoch.keys()).max().unwrap() + 1;
        let sites: HashMap<_, _> = (0..).map(|index| Phase::first(SiteId(index))).zip(sites).collect();
        let windowed = Windowed { epoch, calls_per_seen: 100.0, gained, noise, older_frees };
        let credits = credits(&[(&sites, grown)], windowed);
        std::array::from_fn(|index| Phase::first(SiteId(index as u32)))
            .map(|id| (credits[&id].most_for_each * sites[&id].total().count as f64).round())
    }

    #[test]
    fn what_a_queue_took_at_start_up_is_not_scaled_up_once_later_windows_refute_it() {
        let mut queue = Survivors { start_up: Some(0), ..left(&[3]) };
        (0..13).for_each(|_| queue.add(0, 4000, 1, false));
        assert_eq!(most([queue, left(&[2])], 2000, [2.0, 0.0, 3.0])[0], 13.0);
    }

    #[test]
    fn two_survivors_beside_as_many_frees_are_not_scaled_up() {
        // Blocks in flight make up for the frees.
        let is_credited = |older_frees| most([left(&[2])], 600, [2.0, 0.0, older_frees])[0] > 0.0;
        assert_eq!([0.0, 2.0].map(is_credited), [true, false]);
    }

    #[test]
    fn a_block_in_flight_does_not_hide_that_a_rival_replaced_one() {
        assert_eq!(most([left(&[1]), left(&[2])], 200, [3.0, 0.0, 1.0])[0], 0.0);
    }

    #[test]
    fn a_free_that_a_window_misses_leaves_a_queue_nothing() {
        let [queue, leak] = most([left(&[1; 4]), left(&[3; 4])], 1200, [13.0, 0.0, 3.0]);
        assert!(queue == 0.0 && leak >= 1200.0, "{queue}, {leak}");
    }

    #[test]
    fn a_queue_has_nothing_though_its_few_samples_overstate_it_threefold() {
        let mut queue = Survivors::default();
        (0..5).for_each(|_| queue.add(1, 4000, 25, true));
        assert_eq!(most([queue, left(&[28])], 3000, [28.0, 0.0, 42.0])[0], 0.0);
    }

    #[test]
    fn noise_does_not_pass_a_queue_for_a_second_leak_of_the_same_size() {
        let most = |times: u32, older_frees| {
            let (site, blocks) = (left(&[3 * times, 2 * times, 2 * times]), 7 * times);
            most([site.clone(), site], 100 * u64::from(blocks), [f64::from(2 * blocks) - older_frees, 8.0, older_frees])
        };
        assert_eq!(most(1, 7.0), [0.0; 2]);
        assert!(most(1, 0.0).into_iter().chain(most(10, 7.0)).all(|most| most >= 700.0));
    }
}
