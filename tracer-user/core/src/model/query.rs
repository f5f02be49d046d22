//! Which places hold the memory: sites merged by what they show, and ranked.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;

pub use super::family::{Branch, tree};
use super::{
    Folding, Id, LocationId, Metric, Process, ProcessId, ShownFrame, Site, SiteFigures, SiteKind, Snapshot, StackId,
    Stacks,
};

/// What makes two sites one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    /// The same frames
    #[default]
    Stack,
    /// The same innermost line of the user's code
    Line,
}

/// The sites of one process, kind and role that look the same to the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The one of them that holds most; its stack stands for all.
    pub site: Site,
    pub figures: SiteFigures,
    /// Python was importing a module.
    pub importing: bool,
    /// Equal for places that show the same, whatever their process.
    pub key: u64,
}

impl Place {
    pub fn weight(&self, metric: Metric) -> u64 {
        metric.weigh(&self.site, &self.figures)
    }

    /// Its bytes of unknown fate, unless its live bytes are estimated from them, as they are between windows.
    pub fn unknown_beside_live(&self, process: &Process) -> u64 {
        if self.site.kind == SiteKind::Malloc && process.is_windowed() { 0 } else { self.figures.unknown_bytes }
    }
}

/// A place summed over all the processes that have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedPlace {
    pub place: Place,
    pub processes: Vec<ProcessId>,
}

/// What a stack shows, reduced to what merging needs.
#[derive(Clone, Copy, Debug)]
struct Shape {
    frames: u64,
    lead: u64,
    importing: bool,
}

/// Merges sites into places. It remembers each stack's shape, so a live view pays for a stack only once.
#[derive(Debug)]
pub struct Merger {
    folding: Folding,
    shapes: HashMap<StackId, Shape>,
}

impl Merger {
    pub fn new(folding: Folding) -> Self {
        Self { folding, shapes: HashMap::default() }
    }

    pub fn knows(&self, stack: StackId) -> bool {
        self.shapes.contains_key(&stack)
    }

    pub fn learn(&mut self, stacks: &Stacks, stack: StackId) {
        self.shapes.entry(stack).or_insert_with(|| {
            let shown = stacks.show(stack, self.folding);
            Shape { frames: digest(&shown.frames), lead: digest([shown.lead()]), importing: shown.importing }
        });
    }

    /// Forgets the stacks that pass through locations whose names have changed.
    pub fn forget(&mut self, stacks: &Stacks, renamed: impl IntoIterator<Item = LocationId>) {
        let stale = stacks.passing_through(renamed);
        self.shapes.retain(|stack, _| !stale[stack.index()]);
    }

    /// The places, in the order of their first sites. A site whose stack has not been learnt stays by itself.
    pub fn merge<'a>(&self, sites: impl IntoIterator<Item = &'a (Site, SiteFigures)>, by: Grouping) -> Vec<Place> {
        let mut places: Vec<Place> = Vec::new();
        let mut found = HashMap::default();
        for &(site, figures) in sites {
            let shape = self.shapes.get(&site.stack);
            let importing = shape.is_some_and(|shape| shape.importing);
            let shows = shape.map_or(u64::from(site.stack.0), |shape| match by {
                Grouping::Stack => shape.frames,
                Grouping::Line => shape.lead,
            });
            let key = HASHER.hash_one((shows, site.kind, site.role, importing));
            let holds = (figures.live_bytes, figures.allocated_bytes);
            match found.entry((site.process, key)) {
                Entry::Vacant(entry) => {
                    entry.insert((places.len(), holds));
                    places.push(Place { site, figures, importing, key });
                }
                Entry::Occupied(mut entry) => {
                    let (index, most) = entry.get_mut();
                    places[*index].figures += figures;
                    if holds > *most {
                        (places[*index].site, *most) = (site, holds);
                    }
                }
            }
        }
        places
    }
}

const HASHER: foldhash::quality::FixedState = foldhash::quality::FixedState::with_seed(0);

/// Stands in for the frames themselves: among a million stacks, two collide once in forty million traces.
fn digest<'a>(frames: impl IntoIterator<Item = &'a ShownFrame<'a>>) -> u64 {
    let mut hasher = HASHER.build_hasher();
    for frame in frames {
        let module = frame.module.map(|module| &module.path);
        (frame.kind, &frame.function, frame.file, frame.line, module).hash(&mut hasher);
    }
    hasher.finish()
}

/// Every place of every process. Their figures add up to those of the sites.
pub fn places(snapshot: &Snapshot, folding: Folding, grouping: Grouping) -> Vec<Place> {
    let mut merger = Merger::new(folding);
    for (site, _) in snapshot.sites.rows() {
        merger.learn(&snapshot.stacks, site.stack);
    }
    merger.merge(snapshot.sites.rows(), grouping)
}

/// The places that weigh anything, heaviest first.
pub fn rank<'a>(places: impl IntoIterator<Item = &'a Place>, metric: Metric) -> Vec<Place> {
    let mut ranked: Vec<Place> = places.into_iter().filter(|place| place.weight(metric) > 0).copied().collect();
    ranked.sort_by_cached_key(|place| Reverse(place.weight(metric)));
    ranked
}

/// By the largest share that a place has of any metric, so that each flame graph keeps its wide parts.
pub fn sort_by_share(places: &mut [Place]) {
    let totals = Metric::ALL.map(|metric| places.iter().map(|place| place.weight(metric) as f64).sum::<f64>().max(1.0));
    places.sort_by_cached_key(|place| {
        let shares = Metric::ALL.iter().zip(totals).map(|(&metric, total)| place.weight(metric) as f64 / total);
        // The bits of numbers that are not negative are ordered like the numbers.
        Reverse(shares.fold(0.0, f64::max).to_bits())
    });
}

/// Like [`rank`], with the same place in several processes as one.
pub fn rank_shared<'a>(places: impl IntoIterator<Item = &'a Place>, metric: Metric) -> Vec<SharedPlace> {
    let mut shared: Vec<SharedPlace> = Vec::new();
    let mut found = HashMap::default();
    for place in rank(places, metric) {
        let index = *found.entry(place.key).or_insert(shared.len());
        if let Some(known) = shared.get_mut(index) {
            known.place.figures += place.figures;
            known.processes.push(place.site.process);
        } else {
            shared.push(SharedPlace { place, processes: vec![place.site.process] });
        }
    }
    shared.sort_by_key(|shared| Reverse(shared.place.weight(metric)));
    shared
}
