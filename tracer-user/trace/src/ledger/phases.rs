//! Tells a site's load from its later work. A queue's line fills it fast and then replaces its blocks, and the many
//! survivors of the load must not vouch for the few that follow.

use alloctop_core::model::SiteId;
use foldhash::HashMap;

use super::survivors::MANY_SURVIVORS;

/// A load is over once its site leaves survivors this many times more slowly,
const SLOWDOWN: f64 = 4.0;
/// and those of the load are this many times as many. A leak's next burst is as large as its last.
const LOAD_OVER_LATER: f64 = 10.0;

/// A site during its load or after it. Each is judged as if it were a site of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Phase {
    pub site: SiteId,
    is_later: bool,
}

#[derive(Default)]
pub struct Phases {
    loads: HashMap<SiteId, Load>,
    /// The length of all windows at the last census.
    probed_ns: u64,
}

struct Load {
    survivors: f64,
    /// The length of the windows that left them, and of all windows up to the last of those.
    busy_ns: u64,
    until_ns: u64,
    /// The first epoch after it.
    end: Option<u32>,
}

#[cfg(test)]
impl Phase {
    pub const fn first(site: SiteId) -> Self {
        Self { site, is_later: false }
    }
}

impl Phases {
    pub fn of(&self, site: SiteId, epoch: u32) -> Phase {
        Phase { site, is_later: self.loads.get(&site).and_then(|it| it.end).is_some_and(|end| epoch >= end) }
    }

    /// Takes what each site has `left` from `since_epoch` on, and says whether that ends any load.
    pub fn note_census(&mut self, left: HashMap<SiteId, u64>, since_epoch: u32, probed_ns: u64) -> bool {
        let before_ns = std::mem::replace(&mut self.probed_ns, probed_ns);
        let mut any_ended = false;
        for (site, left) in left {
            let load =
                self.loads.entry(site).or_insert(Load { survivors: 0.0, busy_ns: 0, until_ns: before_ns, end: None });
            let expected = load.survivors * probed_ns.saturating_sub(load.until_ns) as f64 / load.busy_ns.max(1) as f64;
            let is_over = expected.min(load.survivors) >= MANY_SURVIVORS as f64
                && left as f64 <= (expected / SLOWDOWN).min(load.survivors / LOAD_OVER_LATER);
            if is_over && load.end.is_none() {
                (load.end, any_ended) = (Some(since_epoch), true);
            }
            load.survivors += left as f64;
            (load.busy_ns, load.until_ns) = (load.busy_ns + probed_ns.saturating_sub(before_ns), probed_ns);
        }
        any_ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first window after the load, given each one's milliseconds and survivors.
    fn end(windows: &[(u64, u64)]) -> Option<u32> {
        let (mut phases, mut probed_ns) = (Phases::default(), 0);
        for (&(length_ms, left), epoch) in windows.iter().zip(0..) {
            probed_ns += length_ms * 1_000_000;
            phases.note_census((left > 0).then_some((SiteId(0), left)).into_iter().collect(), epoch, probed_ns);
        }
        (0..windows.len() as u32).find(|&epoch| phases.of(SiteId(0), epoch).is_later)
    }

    #[test]
    fn a_load_ends_when_its_site_slows_down() {
        assert_eq!(end(&[(500, 1900), (200, 500), (20, 4), (20, 2)]), Some(2));
        assert_eq!(end(&[(20, 400), (20, 0), (20, 0), (20, 1)]), Some(3));
    }

    #[test]
    fn a_leak_is_no_load_though_its_windows_get_shorter_or_miss_its_bursts() {
        assert_eq!(end(&[(500, 1000), (20, 40), (20, 20), (5, 1), (20, 60)]), None);
        assert_eq!(end(&[(20, 200), (20, 0), (900, 0), (20, 200)]), None);
    }
}
