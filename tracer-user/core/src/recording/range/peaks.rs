//! What each site held when its process held most, within a time range.
//!
//! The trace knows only the peak of the whole run. Where that was set inside the range it is the range's peak
//! too; elsewhere the highest moment that the updates show must stand in.

use foldhash::{HashMap, HashSet};

use crate::model::{Id, ProcessId, SiteCounters, SiteId, Snapshot, Update};

#[derive(Default)]
pub(super) struct Peaks {
    processes: HashMap<ProcessId, Watch>,
    /// For each site, by how much its live bytes stand above the start; negative if below.
    rises: Vec<i128>,
    rises_at_highest: Vec<u64>,
}

#[derive(Default)]
struct Watch {
    rise: i128,
    highest: i128,
    changed_since_highest: HashSet<SiteId>,
}

impl Peaks {
    pub fn watch(&mut self, update: &Update, whole: &Snapshot, start: &[SiteCounters]) {
        self.rises.resize(start.len(), 0);
        self.rises_at_highest.resize(start.len(), 0);
        let mut moved = HashSet::default();
        for (id, counters) in &update.site_counters {
            let site = &whole.sites[*id].0;
            let rise = i128::from(counters.live_bytes) - i128::from(start[id.index()].live_bytes);
            let change = rise - std::mem::replace(&mut self.rises[id.index()], rise);
            if change != 0 && site.counts_as_allocation() {
                let watch = self.processes.entry(site.process).or_default();
                watch.rise += change;
                watch.changed_since_highest.insert(*id);
                moved.insert(site.process);
            }
        }
        for process in moved {
            let watch = self.processes.entry(process).or_default();
            if watch.rise > watch.highest {
                watch.highest = watch.rise;
                for id in watch.changed_since_highest.drain() {
                    self.rises_at_highest[id.index()] = self.rises[id.index()].try_into().unwrap_or(0);
                }
            }
        }
    }

    /// The sites whose peak in the time range is above 0.
    pub fn of_sites(&self, whole: &Snapshot, start: &[SiteCounters]) -> Vec<(SiteId, u64)> {
        let sites = || whole.sites.iter().zip(start);
        let peaked_inside: HashSet<_> = sites()
            .filter(|((_, (_, now)), start)| now.peak_bytes != start.peak_bytes)
            .map(|((_, (site, _)), _)| site.process)
            .collect();
        let peaks = sites().map(|((id, (site, now)), start)| match peaked_inside.contains(&site.process) {
            true => (id, now.peak_bytes.saturating_sub(start.live_bytes)),
            false => (id, self.rises_at_highest[id.index()]),
        });
        peaks.filter(|(_, peak)| *peak > 0).collect()
    }
}
