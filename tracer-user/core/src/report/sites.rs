//! The sites of many recordings, each summed over all the processes that have it.

use foldhash::HashMap;

use super::stacks::Store;
use crate::analysis::{Folding, Grouping, MergedSite, SiteKey, sites};
use crate::model::{Id, ProcessId, Site, Snapshot};

/// Past either limit, the new sites of a recording become one for each kind, but for its few heaviest.
const MAX_SITES: usize = 50_000;
const MAX_CALLS: usize = 1_000_000;
const ALWAYS_KEPT: usize = 10;
/// The one frame of what stands for them.
pub const MERGED: &str = "[smaller sites, merged]";

/// The processes that have a site.
#[derive(Clone)]
pub enum Owners {
    Processes(Vec<ProcessId>),
    /// `last` is the node that had it last, and its pid there.
    Counted {
        processes: usize,
        nodes: usize,
        last: (usize, u32),
    },
}

#[derive(Default)]
pub struct Summed {
    /// The process of each means nothing.
    pub sites: Vec<MergedSite>,
    pub owners: Vec<Owners>,
    pub left_out: usize,
    /// Each node keeps sites of its own.
    pub by_node: bool,
    by_key: HashMap<SiteKey, usize>,
}

impl Summed {
    pub fn add(&mut self, node: usize, snapshot: &Snapshot, folding: Folding, grouping: Grouping, store: &mut Store) {
        let (own, mut new) = (sites::merged(snapshot, folding, grouping), 0);
        for merged in sites::by_share(&own).into_iter().map(|index| &own[index]) {
            let key = SiteKey { process: self.by_node.then(|| ProcessId::new(node)), ..merged.key };
            let index = self.by_key.get(&key).copied().unwrap_or_else(|| {
                new += 1;
                let has_room =
                    new <= ALWAYS_KEPT || (self.sites.len() < MAX_SITES && store.stacks.nodes.len() < MAX_CALLS);
                self.left_out += usize::from(!has_room);
                let stack = if has_room { store.copy(&snapshot.stacks, merged.site.stack) } else { store.mark(MERGED) };
                self.row(if has_room { key } else { SiteKey { frames: 0, ..key } }, Site { stack, ..merged.site })
            });
            self.sites[index].absorb(merged.counters, merged.unknown_bytes);
            if let Owners::Counted { processes, nodes, last } = &mut self.owners[index] {
                *nodes += usize::from(*processes == 0 || last.0 != node);
                (*processes, *last) = (*processes + 1, (node, snapshot.processes[merged.site.process].info.pid));
            }
        }
    }

    fn row(&mut self, key: SiteKey, site: Site) -> usize {
        *self.by_key.entry(key).or_insert_with(|| {
            self.sites.push(MergedSite::empty(key, site));
            self.owners.push(Owners::Counted { processes: 0, nodes: 0, last: (0, 0) });
            self.sites.len() - 1
        })
    }
}
