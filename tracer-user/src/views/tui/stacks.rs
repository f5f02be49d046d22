//! The selected process's stacks, merged and ranked a slice at a time so that keys never wait for them.

use std::cmp::Reverse;
use std::time::Instant;

use super::keys::Motion;
use crate::snapshot::query::{self, Grouping, Merger, Place};
use crate::snapshot::{Folding, Metric, ProcessId, Snapshot, Update};
use crate::views::ReportOptions;

pub struct Ranking {
    pub metric: Metric,
    pub places: Vec<Place>,
    pub cursor: usize,
}

impl Ranking {
    fn new(metric: Metric) -> Self {
        Self { metric, places: Vec::new(), cursor: 0 }
    }

    pub fn selected(&self) -> Option<&Place> {
        self.places.get(self.cursor)
    }

    pub fn step(&mut self, motion: Motion) {
        self.cursor = motion.apply(self.cursor, self.places.len());
    }

    /// A cursor that the user has moved stays with its place.
    fn replace(&mut self, places: Vec<Place>) {
        let followed = self.selected().filter(|_| self.cursor > 0);
        let found = followed.and_then(|followed| places.iter().position(|place| place.key == followed.key));
        self.cursor = found.unwrap_or(self.cursor).min(places.len().saturating_sub(1));
        self.places = places;
    }
}

pub struct TopStacks {
    pub folding: Folding,
    pub grouping: Grouping,
    /// Whether the rankings hold what imports allocated, in place of the rest.
    pub imports: bool,
    pub rankings: [Ranking; 2],
    /// All of the process's places, ranked or not.
    pub places: Vec<Place>,
    process: Option<ProcessId>,
    merger: Merger,
    merging: bool,
}

impl TopStacks {
    pub fn new(options: &ReportOptions) -> Self {
        Self {
            folding: options.folding,
            grouping: options.grouping,
            imports: false,
            rankings: [Metric::Live, Metric::Count].map(Ranking::new),
            places: Vec::new(),
            process: None,
            merger: Merger::new(options.folding),
            merging: false,
        }
    }

    /// Some stacks have not been merged yet, so a place's figures may be only a part.
    pub fn is_merging(&self) -> bool {
        self.merging
    }

    pub fn ranks_faults(&self) -> bool {
        self.rankings[0].metric == Metric::Faults
    }

    pub fn rank_faults(&mut self, faults: bool) {
        let metrics = if faults { [Metric::Faults, Metric::Cow] } else { [Metric::Live, Metric::Count] };
        self.rankings = metrics.map(Ranking::new);
    }

    pub fn cycle_folding(&mut self) {
        self.folding = match self.folding {
            Folding::Plumbing => Folding::Libraries,
            Folding::Libraries => Folding::None,
            Folding::None => Folding::Plumbing,
        };
        self.forget_all();
    }

    pub fn toggle_grouping(&mut self) {
        self.grouping = if self.grouping == Grouping::Stack { Grouping::Line } else { Grouping::Stack };
    }

    pub fn forget_all(&mut self) {
        self.merger = Merger::new(self.folding);
    }

    /// `snapshot` has taken the update in already.
    pub fn forget_renamed(&mut self, snapshot: &Snapshot, update: &Update) {
        if !update.names.is_empty() {
            self.merger.forget(&snapshot.stacks, update.names.iter().map(|(location, _)| *location));
        }
    }

    pub fn refresh(&mut self, snapshot: &Snapshot, process: Option<ProcessId>, deadline: Option<Instant>) {
        if std::mem::replace(&mut self.process, process) != process {
            self.rankings.iter_mut().for_each(|ranking| ranking.cursor = 0);
        }
        let sites = snapshot.sites.rows().iter().filter(|(site, _)| Some(site.process) == process);
        let mut unmerged: Vec<_> = sites.clone().filter(|(site, _)| !self.merger.knows(site.stack)).collect();
        unmerged.sort_by_cached_key(|(_, figures)| Reverse((figures.live_bytes, figures.allocations)));
        let in_time = unmerged.iter().take_while(|_| deadline.is_none_or(|deadline| Instant::now() < deadline));
        // Some progress is made even where finding the work took all the time.
        let least = unmerged.len().min(100);
        let slice = unmerged[..least].iter().chain(in_time.skip(least));
        self.merging = slice.map(|(site, _)| self.merger.learn(&snapshot.stacks, site.stack)).count() < unmerged.len();

        self.places = self.merger.merge(sites, self.grouping);
        for ranking in &mut self.rankings {
            let listed = self.places.iter().filter(|place| place.importing == self.imports);
            ranking.replace(query::rank(listed, ranking.metric));
        }
    }
}
