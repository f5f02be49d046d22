//! When each site gained the weight that it has at the end.
//!
//! perf can only add samples up, so weight that was gained and lost again gets none: a fall takes back the latest
//! gains. What is left sums to the final weight exactly.

use crate::model::{Id, Metric, SiteId, Snapshot, Update};

/// A site's gains are merged into at most this many equal spans of time.
const MAX_SPANS: u64 = 128;

pub struct Gains {
    metric: Metric,
    /// For each site, times and the weights reached by then. Both rise.
    levels: Vec<Vec<(u64, u64)>>,
    end_ns: u64,
}

impl Gains {
    pub fn new(metric: Metric) -> Self {
        Self { metric, levels: Vec::new(), end_ns: 0 }
    }

    /// Follows an update that `snapshot` has taken in.
    pub fn follow(&mut self, snapshot: &Snapshot, update: &Update) {
        self.levels.resize(snapshot.sites.len(), Vec::new());
        self.end_ns = self.end_ns.max(update.time_ns);
        for (id, counters) in &update.site_counters {
            let weight = self.metric.weigh(&snapshot.sites[*id].0, counters);
            let levels = &mut self.levels[id.index()];
            let below = levels.partition_point(|&(_, level)| level < weight);
            let reached_ns = levels.get(below).map_or(self.end_ns, |&(time_ns, _)| time_ns);
            levels.truncate(below);
            levels.extend((weight > 0).then_some((reached_ns, weight)));
            if levels.len() as u64 > 2 * MAX_SPANS {
                merge(levels, self.end_ns / MAX_SPANS + 1);
            }
        }
    }

    /// Time, site and gain. Spans are widened until there are `most` of them, or one for each site.
    pub fn finish(mut self, wanted: impl Fn(SiteId) -> bool, most: usize) -> Vec<(u64, SiteId, u64)> {
        let sites = self.levels.iter_mut().enumerate().map(|(index, levels)| (SiteId::new(index), levels));
        let mut sites: Vec<_> = sites.filter(|(id, _)| wanted(*id)).collect();
        let mut spans = MAX_SPANS;
        while spans > 0 && sites.iter().map(|(_, levels)| levels.len()).sum::<usize>() > most {
            sites.iter_mut().for_each(|(_, levels)| merge(levels, (self.end_ns / spans).saturating_add(1)));
            spans /= 2;
        }
        let mut gains = Vec::new();
        for (id, levels) in sites {
            let before = std::iter::once(0).chain(levels.iter().map(|&(_, level)| level));
            gains.extend(levels.iter().zip(before).map(|(&(time_ns, level), before)| (time_ns, id, level - before)));
        }
        gains
    }
}

/// Keeps the last level of each span.
fn merge(levels: &mut Vec<(u64, u64)>, span_ns: u64) {
    levels.dedup_by(|later, kept| {
        let same = later.0 / span_ns == kept.0 / span_ns;
        if same {
            *kept = *later;
        }
        same
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SiteCounters;
    use crate::model::script::{Call, Script};

    fn gains(live: impl IntoIterator<Item = u64>, most: usize) -> Vec<(u64, u64)> {
        let (mut script, mut gains) = (Script::new(), Gains::new(Metric::Live));
        let process = script.process(1, None, "job");
        let site = script.malloc_site(process, &[Call::Cut("[cut]")]);
        for (time_ns, live_bytes) in (1..).zip(live) {
            script.site_counters(site, SiteCounters { live_bytes, ..SiteCounters::default() });
            script.tick(time_ns);
            gains.follow(&script.snapshot, script.updates.last().unwrap());
        }
        gains.finish(|_| true, most).into_iter().map(|(time_ns, _, gain)| (time_ns, gain)).collect()
    }

    #[test]
    fn a_fall_takes_back_the_latest_gains() {
        assert_eq!(gains([10, 50, 90, 30, 30, 45], 100), [(1, 10), (2, 20), (6, 15)]);
        assert_eq!(gains([10, 50, 0], 100), []);
    }

    #[test]
    fn a_long_rise_keeps_its_sum_and_its_shape_in_few_samples() {
        let gains = gains((1..=10_000).map(|step| 3 * step), 20);
        assert_eq!(gains.iter().map(|(_, gain)| gain).sum::<u64>(), 30_000);
        assert_eq!(gains.len(), 16);
        assert!(gains.iter().all(|(_, gain)| (1500..2250).contains(gain)), "{gains:?}");
    }
}
