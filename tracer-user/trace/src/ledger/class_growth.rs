//! Whose the growth of one size class is, by the blocks that outlived their windows.

use alloctop_core::model::SiteId;
use foldhash::HashMap;

use super::credits::Credit;
use super::layers::{Claim, Layers};
use super::phases::Phase;
use super::survivors::{Start, Survivors, Windowed};
use super::tally::Tally;
use super::turnover::Gone;

/// A class grows steadily once it has risen at this many censuses, and at nine in ten.
const MIN_RISES: u32 = 3;
/// A class that grows this many times slower or faster than when a site was seen at work grows for another reason.
const MAX_CHANGE_OF_PACE: f64 = 10.0;

#[derive(Default)]
pub struct Attribution {
    pub by_site: Vec<(SiteId, Tally)>,
    /// Growth that no site accounts for.
    pub rest: Tally,
}

/// The blocks of one size that are newer than the trace.
#[derive(Default)]
pub struct ClassGrowth {
    layers: Layers,
    /// The sites that got less than their claim at the last census.
    capped: HashMap<Phase, Capped>,
    /// What each site got then.
    got: HashMap<Phase, f64>,
    /// All blocks of the size, at the last census.
    count: Option<u64>,
    /// The intervals between censuses since it first grew, and those in which it grew.
    intervals: u32,
    rises: u32,
    activity: HashMap<Phase, Activity>,
    /// The newer blocks at the last census, its time, and the blocks a nanosecond that had come since the one before.
    last: (u64, u64),
    pace: f64,
    fastest: HashMap<Phase, Fastest>,
}

/// The highest pace since a site first left survivors, and since it last did.
#[derive(Default)]
struct Fastest {
    since_first: f64,
    since_last: f64,
}

/// In how many intervals between censuses a site left survivors, and in how many of those the class stood still.
#[derive(Default)]
struct Activity {
    intervals: u32,
    standstills: u32,
    start: Start,
}

impl Activity {
    /// Once may be a burst that came just after its census.
    fn replaces(&self) -> bool {
        self.standstills >= 2 && self.standstills * 4 >= self.intervals
    }
}

struct Capped {
    claim: f64,
    got: f64,
}

impl ClassGrowth {
    /// `since_epoch` is that of the census before.
    pub fn note_pace(&mut self, newer: u64, time_ns: u64, since_epoch: u32, sites: &HashMap<Phase, Survivors>) {
        let (before, before_ns) = std::mem::replace(&mut self.last, (newer, time_ns));
        let pace = newer.saturating_sub(before) as f64 / time_ns.saturating_sub(before_ns).max(1) as f64;
        let pace_before = std::mem::replace(&mut self.pace, pace);
        for (&site, survivors) in sites {
            let fastest = self.fastest.entry(site).or_default();
            // Its window may have been open at the census before.
            let before = if survivors.any_since(since_epoch) { pace_before } else { fastest.since_last };
            *fastest = Fastest { since_first: pace.max(fastest.since_first), since_last: pace.max(before) };
        }
    }

    /// Whether nothing speaks for the site having made the newest blocks.
    fn has_stopped(&self, site: Phase, credit: &Credit, since_epoch: u32) -> bool {
        let has_slowed = self.fastest.get(&site).is_some_and(|it| it.since_last > self.pace * MAX_CHANGE_OF_PACE);
        let is_absent = credit.are_many && credit.last_epoch < since_epoch;
        credit.active_until < since_epoch || (is_absent && has_slowed)
    }

    /// A census has found `count` blocks, `newer` of them newer than the trace, and `known` from the present epoch.
    /// `epochs` are those of the census before it, and its own. Tells the sites what the counts so far say of them.
    pub fn note_census(
        &mut self,
        [count, newer, known]: [u64; 3],
        epochs: [u32; 2],
        windowed: Windowed,
        sites: &mut HashMap<Phase, Survivors>,
    ) {
        // A site that is at work in this epoch has no survivors yet, and its pace must not be held against it.
        self.layers.rise_or_fall_to(newer, epochs, if known > 0 { 0.0 } else { self.pace });
        let Some(before) = self.count.replace(count) else { return };
        self.rises += u32::from(count > before);
        self.intervals += u32::from(self.rises > 0);
        let grows_steadily = self.rises >= MIN_RISES && self.rises * 10 >= self.intervals * 9;
        for (&site, survivors) in sites {
            // Each of these windows left at least one block, whatever the weights.
            let windows = survivors.by_epoch.keys().filter(|&&epoch| epoch >= epochs[0]).count() as u64;
            if windows > 0 {
                let start = Start { epoch: windowed.epoch, survivors: survivors.windowed, gained: windowed.gained };
                let activity = self.activity.entry(site).or_insert(Activity { start, ..Activity::default() });
                activity.intervals += 1;
                activity.standstills += u32::from(count.abs_diff(before) < windows);
            }
            survivors.grows_steadily = grows_steadily;
            survivors.start = self.activity.get(&site).map_or(Start::default(), |activity| activity.start);
            survivors.replaces = self.activity.get(&site).is_some_and(Activity::replaces);
        }
    }

    /// Shares the growth among the sites of its survivors, and returns the total at the sizes that they asked for.
    /// `since_epoch` is that of the census before, and `all_seen` if every call since then was seen.
    pub fn attribute(
        &mut self,
        growth: Tally,
        sites: &HashMap<Phase, Survivors>,
        credits: &HashMap<Phase, Credit>,
        (since_epoch, all_seen): (u32, bool),
        into: &mut Attribution,
    ) -> Tally {
        let mut capped = std::mem::take(&mut self.capped);
        let mut claims = Vec::new();
        for (&site, survivors) in sites {
            let Some(credit @ &Credit { active_until: until, .. }) = credits.get(&site) else { continue };
            // Only new evidence reopens a claim. Else a line that has finished would grow as the coverage falls.
            if credit.last_epoch >= since_epoch {
                capped.remove(&site);
            }
            // What piled up while a site was at work that has finished is no other's, even if it has gone since.
            let share =
                if credit.share == 0.0 && self.has_stopped(site, credit, since_epoch) { 1.0 } else { credit.share };
            let max_pace = self.fastest.get(&site).map_or(f64::MAX, |it| it.since_first * MAX_CHANGE_OF_PACE);
            let claim =
                |(&epoch, it): (&u32, &Tally)| Claim { site, epoch, count: it.count as f64 * share, until, max_pace };
            claims.extend(survivors.by_epoch.iter().map(claim).filter(|claim| claim.count > 0.0));
        }
        let (mut total, mut claimed, got) = (Tally::default(), 0.0, std::mem::take(&mut self.got));
        // An estimate that drifted while calls are counted would hide what they show.
        let is_settled = all_seen && got.values().sum::<f64>() <= growth.count as f64;
        for (site, claim) in self.layers.share(growth.count, &claims) {
            let (seen, credit) = (sites[&site].total(), &credits[&site]);
            let open = capped.get(&site).map_or(claim, |last| claim.min(last.got + (claim - last.claim).max(0.0)));
            let mut count = open.min(credit.most_for_each * seen.count as f64);
            if self.has_stopped(site, credit, since_epoch) {
                count = count.min(got.get(&site).copied().unwrap_or(0.0));
            }
            let Gone { soon, late, .. } = sites[&site].gone;
            count = got.get(&site).copied().filter(|_| is_settled && soon + late == 0).unwrap_or(count);
            self.got.insert(site, count);
            self.capped.extend((count < claim).then_some((site, Capped { claim, got: count })));
            let share = seen.times(count / seen.count.max(1) as f64);
            // Bytes with no block to hold them would read as a mistake.
            into.by_site.extend((share.bytes > 0).then_some((site.site, Tally { count: share.count.max(1), ..share })));
            total += share;
            claimed += count;
        }
        let rest = growth.less(growth.times(claimed / growth.count.max(1) as f64));
        into.rest += rest;
        total += rest;
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::credits::credits;

    const LINE: Phase = Phase::first(SiteId(0));

    /// The line's blocks after each census, given its survivors' epochs, the blocks in all, and the calls per seen one.
    fn shares(censuses: &[(&[u32], u64, f64)]) -> Vec<u64> {
        let mut class_growth = ClassGrowth::default();
        let census = |(&(epochs, count, calls_per_seen), epoch): (&(&[u32], u64, f64), u32)| {
            let (mut survivors, mut attribution) = (Survivors::default(), Attribution::default());
            epochs.iter().for_each(|&epoch| (0..10).for_each(|_| survivors.add(epoch, 16, 1, true)));
            let mut sites: HashMap<_, _> = [(LINE, survivors)].into_iter().collect();
            let windowed =
                Windowed { epoch, calls_per_seen, gained: 10.0 * epochs.len() as f64, noise: 0.0, older_frees: 0.0 };
            class_growth.note_census([count, count, 0], [epoch, epoch + 1], windowed, &mut sites);
            let credits = credits(&[(&sites, count)], windowed);
            class_growth.attribute(
                Tally { count, bytes: count * 16 },
                &sites,
                &credits,
                (epoch, false),
                &mut attribution,
            );
            attribution.by_site[0].1.count
        };
        censuses.iter().zip(0..).map(census).collect()
    }

    #[test]
    fn a_line_that_has_finished_does_not_grow_as_the_coverage_falls() {
        assert_eq!(shares(&[(&[0], 9000, 10.0), (&[0], 9000, 20.0), (&[0], 9000, 40.0)]), [300, 300, 300]);
    }

    #[test]
    fn a_line_gains_from_new_blocks_and_from_new_survivors() {
        assert_eq!(shares(&[(&[0], 9000, 10.0), (&[0], 9100, 20.0), (&[0, 2], 9100, 20.0)]), [300, 400, 1024]);
    }

    #[test]
    fn an_estimate_stands_still_while_every_call_is_seen() {
        let mut class_growth = ClassGrowth::default();
        let mut survivors = Survivors::default();
        (0..10).for_each(|_| survivors.add(0, 16, 1, true));
        let mut sites: HashMap<_, _> = [(LINE, survivors)].into_iter().collect();
        let shares = [(0, 20.0), (1, 10.0), (1, 5.0)].map(|(epoch, calls_per_seen)| {
            let windowed = Windowed { epoch: 1, calls_per_seen, gained: 10.0, noise: 0.0, older_frees: 0.0 };
            class_growth.note_census([9000, 9000, 0], [epoch, 1], windowed, &mut sites);
            let (credits, mut into) = (credits(&[(&sites, 9000)], windowed), Attribution::default());
            class_growth.attribute(Tally { count: 9000, bytes: 0 }, &sites, &credits, (epoch, epoch == 1), &mut into);
            into.by_site[0].1.count
        });
        assert_eq!(shares, [600; 3]);
    }

    #[test]
    fn a_fall_takes_first_from_what_the_line_did_not_get() {
        assert_eq!(shares(&[(&[0], 9000, 10.0), (&[0], 5000, 20.0), (&[0], 200, 20.0)]), [300, 300, 200]);
    }
}
