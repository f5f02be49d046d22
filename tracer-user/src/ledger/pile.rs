//! Whose the growth of one size class is, by the blocks that outlived their windows.

use foldhash::HashMap;

use super::estimate::{Attribution, Tally};
use super::layers::{Layers, Survivors};
use crate::snapshot::SiteId;

/// A site gets at most this many times what its survivors would scale up to. The rest belongs to places not seen.
const MOST_EXCESS: f64 = 4.0;

/// Blocks that outlived their windows, by site and era.
pub type Outlived = HashMap<(SiteId, u32), Tally>;

/// The blocks of one size that are newer than the trace.
#[derive(Default)]
pub struct Pile {
    pub layers: Layers,
    /// The sites that got less than their claim at the last census.
    capped: HashMap<SiteId, Capped>,
}

struct Capped {
    claim: f64,
    got: f64,
}

impl Pile {
    /// Shares the growth among the sites of its survivors, and returns the total at the sizes that they asked for.
    /// `since_era` is that of the census before.
    pub fn attribute(
        &mut self,
        growth: Tally,
        outlived: &Outlived,
        calls_per_seen: f64,
        since_era: u32,
        into: &mut Attribution,
    ) -> Tally {
        let mut by_site: HashMap<SiteId, Tally> = HashMap::default();
        let mut capped = std::mem::take(&mut self.capped);
        for (&(site, era), &tally) in outlived {
            *by_site.entry(site).or_default() += tally;
            // Only new evidence reopens a claim. Else a line that has finished would grow as the coverage falls.
            if era >= since_era {
                capped.remove(&site);
            }
        }
        let survivors = outlived.iter().map(|(&(site, era), tally)| Survivors { site, era, count: tally.count });
        let (mut total, mut claimed) = (Tally::default(), 0.0);
        for (site, claim) in self.layers.share(growth.count, &survivors.collect::<Vec<_>>()) {
            let seen = by_site[&site];
            let open = capped.get(&site).map_or(claim, |last| claim.min(last.got + (claim - last.claim).max(0.0)));
            let count = open.min(seen.count as f64 * calls_per_seen * MOST_EXCESS);
            self.capped.extend((count < claim).then_some((site, Capped { claim, got: count })));
            let share = seen.times(count / seen.count.max(1) as f64);
            // Bytes with no block to hold them would read as a mistake.
            into.by_site.extend((share.bytes > 0).then_some((site, Tally { count: share.count.max(1), ..share })));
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

    const LINE: SiteId = SiteId(0);

    /// The line's blocks after each census, given its survivors' eras, the blocks in all, and the calls per seen one.
    fn shares(censuses: &[(&[u32], u64, f64)]) -> Vec<u64> {
        let mut pile = Pile::default();
        let census = |(&(eras, count, calls_per_seen), era): (&(&[u32], u64, f64), u32)| {
            let outlived = eras.iter().map(|&era| ((LINE, era), Tally { count: 10, bytes: 160 })).collect();
            let mut attribution = Attribution::default();
            pile.layers.rise_or_fall_to(count, [era, era + 1]);
            pile.attribute(Tally { count, bytes: count * 16 }, &outlived, calls_per_seen, era, &mut attribution);
            attribution.by_site[0].1.count
        };
        censuses.iter().zip(0..).map(census).collect()
    }

    #[test]
    fn a_line_that_has_finished_does_not_grow_as_the_coverage_falls() {
        assert_eq!(shares(&[(&[0], 9000, 10.0), (&[0], 9000, 20.0), (&[0], 9000, 40.0)]), [400, 400, 400]);
    }

    #[test]
    fn a_line_gains_from_new_blocks_and_from_new_survivors() {
        assert_eq!(shares(&[(&[0], 9000, 10.0), (&[0], 9100, 20.0), (&[0, 2], 9100, 20.0)]), [400, 500, 1600]);
    }

    #[test]
    fn a_fall_takes_first_from_what_the_line_did_not_get() {
        assert_eq!(shares(&[(&[0], 9000, 10.0), (&[0], 5000, 20.0), (&[0], 300, 20.0)]), [400, 400, 300]);
    }
}
