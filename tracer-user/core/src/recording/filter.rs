//! A trace without some of its processes, as though they had not been traced.

use crate::model::{Copies, Id, Inspection, ProcessId, ProcessInfo, Site, SiteId, Update};

/// Turns the updates of the whole trace into those of the rest.
#[derive(Default)]
pub struct ProcessFilter {
    /// In order.
    left_out: Vec<ProcessId>,
    /// The new id of each site of the whole trace.
    sites: Vec<Option<SiteId>>,
    sites_kept: usize,
}

impl ProcessFilter {
    pub fn without(mut left_out: Vec<ProcessId>) -> Self {
        left_out.sort_unstable();
        Self { left_out, ..Self::default() }
    }

    pub fn apply(&mut self, update: &mut Update) {
        if self.left_out.is_empty() {
            return;
        }
        let process = |id: ProcessId| self.left_out.binary_search(&id).err().map(|gone| ProcessId(id.0 - gone as u32));
        renumber(&mut update.processes, process);
        renumber(&mut update.mappings, process);
        renumber(&mut update.process_counters, process);
        renumber(&mut update.inspections, process);
        renumber(&mut update.graphs, process);
        for (_, ProcessInfo { parent, .. }) in &mut update.processes {
            *parent = parent.and_then(process);
        }
        for (_, Inspection { copies, .. }) in &mut update.inspections {
            *copies = copies.iter().filter_map(|it| Some(Copies { original: process(it.original)?, ..*it })).collect();
        }
        for site in std::mem::take(&mut update.sites) {
            let kept = process(site.process).map(|process| Site { process, ..site });
            self.sites.push(kept.map(|_| SiteId::new(self.sites_kept)));
            self.sites_kept += usize::from(kept.is_some());
            update.sites.extend(kept);
        }
        renumber(&mut update.site_counters, |id| self.sites[id.index()]);
    }
}

fn renumber<I: Copy, T>(rows: &mut Vec<(I, T)>, new_id: impl Fn(I) -> Option<I>) {
    rows.retain_mut(|(id, _)| new_id(*id).map(|new| *id = new).is_some());
}
