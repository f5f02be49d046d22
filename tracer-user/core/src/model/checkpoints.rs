//! The sites' figures at 16 to 32 evenly spaced moments of the trace.
//!
//! The moments follow from the time alone, and a recording stores its sites at each, so whatever is worked out from
//! them is the same live and recorded.

use super::counters::SiteCounters;
use super::ids::SiteId;
use super::site::Site;
use super::table::Id;

const SECOND_NS: u64 = 1_000_000_000;
const MAX_CHECKPOINTS: u64 = 32;

/// What is remembered of a site's figures, to seven digits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Levels {
    pub allocations: f32,
    pub allocated_bytes: f32,
    pub live_blocks: f32,
    pub live_bytes: f32,
    pub resident_bytes: f32,
    pub collected_bytes: f32,
}

impl From<&SiteCounters> for Levels {
    fn from(counters: &SiteCounters) -> Self {
        Self {
            allocations: counters.allocations as f32,
            allocated_bytes: counters.allocated_bytes as f32,
            live_blocks: counters.live_blocks as f32,
            live_bytes: counters.live_bytes as f32,
            resident_bytes: counters.resident_bytes as f32,
            collected_bytes: counters.collected.bytes as f32,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// A round time. The figures are those of the last update at or before it.
    pub time_ns: u64,
    /// The sites that differ from the checkpoint before, in the order of their ids.
    pub changed: Vec<(SiteId, Levels)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoints {
    kept: Vec<Checkpoint>,
    /// Of each site, at the last checkpoint.
    latest: Vec<Levels>,
}

fn spacing_ns(time_ns: u64) -> u64 {
    time_ns.div_ceil(MAX_CHECKPOINTS * SECOND_NS).next_power_of_two() * SECOND_NS
}

/// The checkpoint that falls between two updates, if one does.
pub fn between(last_ns: u64, next_ns: u64) -> Option<u64> {
    last_ns.max(1).checked_next_multiple_of(spacing_ns(last_ns)).filter(|&time_ns| time_ns < next_ns)
}

impl Checkpoints {
    pub(super) fn take(&mut self, time_ns: u64, sites: &[(Site, SiteCounters)]) {
        self.latest.resize(sites.len(), Levels::default());
        let mut changed = Vec::new();
        for (index, ((_, counters), latest)) in sites.iter().zip(&mut self.latest).enumerate() {
            if std::mem::replace(latest, counters.into()) != *latest {
                changed.push((SiteId::new(index), *latest));
            }
        }
        // Only a damaged recording's time runs backwards.
        let time_ns = self.kept.last().map_or(time_ns, |last| last.time_ns.max(time_ns));
        self.kept.push(Checkpoint { time_ns, changed });
        self.thin(spacing_ns(time_ns));
    }

    /// Merges each checkpoint that is off the spacing into the next.
    fn thin(&mut self, spacing_ns: u64) {
        for mut next in std::mem::take(&mut self.kept) {
            let is_spare =
                |last: &mut Checkpoint| !last.time_ns.is_multiple_of(spacing_ns) || last.time_ns == next.time_ns;
            if let Some(spare) = self.kept.pop_if(is_spare) {
                next.changed.extend(spare.changed);
                next.changed.sort_by_key(|(site, _)| *site);
                next.changed.dedup_by_key(|(site, _)| *site);
                next.changed.shrink_to_fit();
            }
            self.kept.push(next);
        }
    }

    /// Oldest first.
    pub fn all(&self) -> &[Checkpoint] {
        &self.kept
    }

    /// One site as of the last checkpoint at or before a time.
    pub fn at(&self, site: SiteId, time_ns: u64) -> Levels {
        let earlier = self.kept.iter().rev().filter(|checkpoint| checkpoint.time_ns <= time_ns);
        let find = |checkpoint: &Checkpoint| {
            checkpoint.changed.binary_search_by_key(&site, |(id, _)| *id).ok().map(|index| checkpoint.changed[index].1)
        };
        earlier.filter_map(find).next().unwrap_or_default()
    }

    /// The first `sites` sites, by id, as of the last checkpoint at or before a time.
    pub fn all_at(&self, sites: usize, time_ns: u64) -> Vec<Levels> {
        let mut levels = vec![Levels::default(); sites];
        for checkpoint in self.kept.iter().take_while(|checkpoint| checkpoint.time_ns <= time_ns) {
            let wanted = checkpoint.changed.iter().take_while(|(site, _)| site.index() < sites);
            wanted.for_each(|(site, then)| levels[site.index()] = *then);
        }
        levels
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::script::{Call, Script};

    #[test]
    fn a_long_trace_keeps_few_checkpoints_and_each_holds_the_figures_of_its_time() {
        let (mut script, process) = Script::with_process("job");
        let [busy, quiet] = [1, 2].map(|line| script.malloc_site(process, &[Call::Python("f", "a.py", line)]));
        for second in 0..1000 {
            script.site_counters(busy, SiteCounters { live_bytes: second, ..SiteCounters::default() });
            if second == 40 {
                script.site_counters(quiet, SiteCounters { live_bytes: 7, ..SiteCounters::default() });
            }
            script.tick(second * SECOND_NS + 5);
        }
        let checkpoints = &script.snapshot.checkpoints;
        let seconds: Vec<_> = checkpoints.all().iter().map(|checkpoint| checkpoint.time_ns / SECOND_NS).collect();
        assert_eq!(seconds, (1..=31).map(|n| n * 32).collect::<Vec<_>>());
        for second in seconds {
            let expected = [second - 1, if second > 40 { 7 } else { 0 }].map(|bytes| bytes as f32);
            assert_eq!([busy, quiet].map(|site| checkpoints.at(site, second * SECOND_NS).live_bytes), expected);
            let all = checkpoints.all_at(2, second * SECOND_NS);
            assert_eq!([all[0].live_bytes, all[1].live_bytes], expected);
        }
    }
}
