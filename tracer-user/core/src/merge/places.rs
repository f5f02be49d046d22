//! The places of many recordings, each summed over all the processes that have it.

use foldhash::HashMap;

use super::stacks::Store;
use crate::model::query::{self, Grouping, Place};
use crate::model::{Folding, ProcessId, Site, SiteFigures, SiteKind, Snapshot, Stacks};

/// Past either limit, the new places of a recording become one for each kind, but for its few heaviest.
const MOST_PLACES: usize = 50_000;
const MOST_CALLS: usize = 1_000_000;
const ALWAYS_KEPT: usize = 10;
const MERGED: &str = "[smaller sites, merged]";

pub struct SummedPlace {
    /// Its site's process means nothing.
    pub place: Place,
    pub processes: usize,
    pub nodes: usize,
    /// The node that had it last, and its pid there.
    pub last: (usize, u32),
}

#[derive(Default)]
pub struct Places {
    store: Store,
    rows: Vec<SummedPlace>,
    by_key: HashMap<u64, usize>,
    nodes: usize,
    pub merged: usize,
}

impl Places {
    pub fn add(&mut self, snapshot: &Snapshot, folding: Folding, grouping: Grouping) {
        let mut places = query::places(snapshot, folding, grouping);
        query::sort_by_share(&mut places);
        let mut new = 0;
        for place in places {
            let index = self.by_key.get(&place.key).copied().unwrap_or_else(|| {
                new += 1;
                self.admit(snapshot, place, new <= ALWAYS_KEPT)
            });
            let (row, process) = (&mut self.rows[index], &snapshot.processes[place.site.process]);
            let unknown_bytes = place.unknown_beside_live(process);
            row.place.figures += SiteFigures { unknown_bytes, ..place.figures };
            row.nodes += usize::from(row.processes == 0 || row.last.0 != self.nodes);
            (row.processes, row.last) = (row.processes + 1, (self.nodes, process.info.pid));
        }
        self.nodes += 1;
    }

    /// Finds an empty row for a new place, or the one that it is merged into.
    fn admit(&mut self, snapshot: &Snapshot, Place { site, importing, key, .. }: Place, is_heavy: bool) -> usize {
        let has_room = is_heavy || (self.rows.len() < MOST_PLACES && self.store.stacks.nodes.len() < MOST_CALLS);
        let (key, stack) = if has_room {
            (key, self.store.copy(&snapshot.stacks, site.stack))
        } else {
            self.merged += 1;
            let kinds = SiteKind::Cow as u64 + 1;
            ((site.role as u64 * kinds + site.kind as u64) * 2 + u64::from(importing), self.store.mark(MERGED))
        };
        *self.by_key.entry(key).or_insert_with(|| {
            let site = Site { process: ProcessId(0), stack, ..site };
            let place = Place { site, figures: SiteFigures { exact: true, ..SiteFigures::default() }, importing, key };
            self.rows.push(SummedPlace { place, processes: 0, nodes: 0, last: (0, 0) });
            self.rows.len() - 1
        })
    }

    pub fn rows(&self) -> &[SummedPlace] {
        &self.rows
    }

    /// The row of one of its own places.
    pub fn of(&self, place: &Place) -> &SummedPlace {
        &self.rows[self.by_key[&place.key]]
    }

    pub fn stacks(&self) -> &Stacks {
        &self.store.stacks
    }
}
