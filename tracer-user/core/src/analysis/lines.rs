//! The user's line of each stack, and the sites of a process summed by that line.

use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;

use super::frames::digest;
use super::series::{self, Series};
use super::trend;
use crate::model::{
    FrameKind, Id, Levels, LocationId, Site, SiteCounters, SiteId, SiteKind, Snapshot, StackId, Stacks,
};

/// Equal for stacks that are blamed on the same line, in whatever process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line {
    key: u64,
    pub importing: bool,
    /// False for a mark that stands in for stacks that were not taken.
    pub known: bool,
}

/// Works out every stack's line in one pass over the tree of stacks.
pub struct Lines(Vec<(Line, u8)>);

impl Lines {
    pub fn new(stacks: &Stacks) -> Self {
        let own = |index| {
            let frames = stacks.frames_at(LocationId::new(index));
            let importing = frames.iter().any(|frame| frame.is_import_machinery());
            let frame = frames.iter().min_by_key(|frame| frame.blame_rank())?;
            let key = digest([frame.key()]);
            Some((Line { key, importing, known: frame.kind != FrameKind::Cut }, frame.blame_rank()))
        };
        let of_locations: Vec<_> = (0..stacks.locations.len()).filter_map(own).collect();
        let mut lines: Vec<(Line, u8)> = Vec::with_capacity(stacks.nodes.len());
        for node in stacks.nodes.rows() {
            let own = of_locations[node.location.index()];
            let outer = node.caller.map_or(own, |caller| lines[caller.index()]);
            let (line, rank) = if own.1 <= outer.1 { own } else { outer };
            lines.push((Line { importing: own.0.importing || outer.0.importing, ..line }, rank));
        }
        Self(lines)
    }

    pub fn of(&self, stack: StackId) -> Line {
        self.0[stack.index()].0
    }
}

/// One line's sites in one process, measured in some way at each checkpoint.
pub struct LineHistory {
    pub line: Line,
    pub series: Vec<(u64, f64)>,
    pub sites: Vec<SiteId>,
}

/// What a site adds to its line; `None` if it is of another kind.
pub type Measure = fn(&Site, &Levels) -> Option<f32>;

pub const CALLS: Measure = |site, levels| (site.kind == SiteKind::Malloc).then_some(levels.allocations);

impl LineHistory {
    pub fn rate(&self, during_ns: &Range<u64>) -> f64 {
        trend::rate(self.within(during_ns))
    }

    pub fn within(&self, during_ns: &Range<u64>) -> &Series {
        series::within(&self.series, during_ns)
    }

    /// As of the last checkpoint at or before a time.
    pub fn at(&self, time_ns: u64) -> f64 {
        self.within(&(0..time_ns)).last().map_or(0.0, |point| point.1)
    }

    /// From end to end, and zero if it has fallen.
    pub fn gain(&self, during_ns: &Range<u64>) -> f64 {
        (self.at(during_ns.end) - self.at(during_ns.start)).max(0.0)
    }

    /// Of those that make up [`Self::gain`].
    pub fn largest_step(&self, during_ns: &Range<u64>) -> f64 {
        let start_ns = self.within(&(0..during_ns.start)).last().map_or(0, |point| point.0);
        series::largest_step(self.within(&(start_ns..during_ns.end)))
    }

    /// Its sites with how much each gained, most first.
    pub fn gainers(&self, snapshot: &Snapshot, during_ns: &Range<u64>, measure: Measure) -> Vec<(SiteId, f64)> {
        let gain = |&id: &SiteId| {
            let at = |time_ns| measure(&snapshot.sites[id].0, &snapshot.checkpoints.at(id, time_ns)).unwrap_or(0.0);
            (id, f64::from(at(during_ns.end) - at(during_ns.start)))
        };
        self.sites.iter().map(gain).sorted_by(|a, b| b.1.total_cmp(&a.1)).collect()
    }

    pub fn counters(&self, snapshot: &Snapshot) -> SiteCounters {
        let mut sum = SiteCounters::zero();
        self.sites.iter().for_each(|&id| sum += snapshot.sites[id].1);
        sum
    }
}

/// For each site of a process, the checkpoints at which it changed.
pub struct Changes {
    pub times: Vec<u64>,
    by_site: Vec<Vec<(u32, Levels)>>,
}

impl Changes {
    pub fn new(snapshot: &Snapshot) -> Self {
        let (checkpoints, mut by_site) = (snapshot.checkpoints.all(), vec![Vec::new(); snapshot.sites.len()]);
        for (checkpoint, index) in checkpoints.iter().zip(0..) {
            checkpoint.changed.iter().for_each(|(site, levels)| by_site[site.index()].push((index, *levels)));
        }
        Self { times: checkpoints.iter().map(|checkpoint| checkpoint.time_ns).collect(), by_site }
    }

    /// In the order of their first sites.
    pub fn by_line(&self, snapshot: &Snapshot, lines: &Lines, sites: &[SiteId], measure: Measure) -> Vec<LineHistory> {
        let (mut histories, mut found) = (Vec::<LineHistory>::new(), HashMap::default());
        for &id in sites {
            let site = &snapshot.sites[id].0;
            let Some(mut before) = measure(site, &Levels::default()) else { continue };
            let line = lines.of(site.stack);
            let index = *found.entry(line).or_insert_with(|| {
                let series = self.times.iter().map(|&time_ns| (time_ns, 0.0)).collect();
                histories.push(LineHistory { line, series, sites: Vec::new() });
                histories.len() - 1
            });
            histories[index].sites.push(id);
            for (checkpoint, levels) in &self.by_site[id.index()] {
                let now = measure(site, levels).unwrap_or(0.0);
                histories[index].series[*checkpoint as usize].1 += f64::from(now) - f64::from(before);
                before = now;
            }
        }
        for history in &mut histories {
            (1..history.series.len()).for_each(|index| history.series[index].1 += history.series[index - 1].1);
        }
        histories
    }
}
