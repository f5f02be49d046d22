//! The user's line of each stack, and the sites of a process summed by that line.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashMap;

use super::trend::{self, Series};
use crate::format::{fit, safe};
use crate::model::checkpoints::Levels;
use crate::model::{
    Folding, FrameKind, Id, LocationId, Site, SiteFigures, SiteId, SiteKind, Snapshot, StackId, Stacks,
};

const WIDEST_NAME: usize = 60;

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
        let hasher = foldhash::quality::FixedState::with_seed(0);
        let own = |index| {
            let frames = stacks.frames_at(LocationId::new(index));
            let importing = frames.iter().any(|frame| frame.is_import_machinery());
            let frame = frames.iter().min_by_key(|frame| frame.blame_rank())?;
            let key = hasher.hash_one((&frame.function, frame.file, frame.line));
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

/// `data.py:33 (load)`, or as near to that as is known.
pub fn name(stacks: &Stacks, stack: StackId) -> String {
    let shown = stacks.show(stack, Folding::Plumbing);
    let lead = shown.lead();
    let function = fit(&safe(&lead.function), WIDEST_NAME).into_owned();
    let file = lead.file.map(|file| fit(&safe(file.rsplit('/').next().unwrap_or(file)), WIDEST_NAME).into_owned());
    match (file, lead.line, lead.module) {
        (Some(file), Some(line), _) => format!("{file}:{line} ({function})"),
        (Some(file), None, _) => format!("{function} in {file}"),
        (None, _, Some(module)) if !lead.function.starts_with(module.name()) => {
            format!("{function} in {}", fit(&safe(module.name()), WIDEST_NAME))
        }
        _ => function,
    }
}

/// One line's sites in one process, measured in some way at each checkpoint.
pub struct Course {
    pub line: Line,
    pub series: Vec<(u64, f64)>,
    pub sites: Vec<SiteId>,
}

/// What a site adds to its line; `None` if it is of another kind.
pub type Measure = fn(&Site, &Levels) -> Option<f32>;

pub const CALLS: Measure = |site, levels| (site.kind == SiteKind::Malloc).then_some(levels.allocations);

impl Course {
    pub fn rate(&self, during_ns: &Range<u64>) -> f64 {
        trend::rate(self.within(during_ns))
    }

    pub fn within(&self, during_ns: &Range<u64>) -> &Series {
        trend::within(&self.series, during_ns)
    }

    /// As of the last checkpoint at or before a time.
    pub fn at(&self, time_ns: u64) -> f64 {
        self.within(&(0..time_ns)).last().map_or(0.0, |point| point.1)
    }

    /// Its sites with how much each gained, most first.
    pub fn gainers(&self, snapshot: &Snapshot, during_ns: &Range<u64>, measure: Measure) -> Vec<(SiteId, f64)> {
        let gain = |&id: &SiteId| {
            let at = |time_ns| measure(&snapshot.sites[id].0, &snapshot.checkpoints.at(id, time_ns)).unwrap_or(0.0);
            (id, f64::from(at(during_ns.end) - at(during_ns.start)))
        };
        let mut gainers: Vec<_> = self.sites.iter().map(gain).collect();
        gainers.sort_by(|a, b| b.1.total_cmp(&a.1));
        gainers
    }

    pub fn figures(&self, snapshot: &Snapshot) -> SiteFigures {
        let mut sum = SiteFigures { exact: true, ..SiteFigures::default() };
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
    pub fn courses(&self, snapshot: &Snapshot, lines: &Lines, sites: &[SiteId], measure: Measure) -> Vec<Course> {
        let (mut courses, mut found) = (Vec::<Course>::new(), HashMap::default());
        for &id in sites {
            let site = &snapshot.sites[id].0;
            let Some(mut before) = measure(site, &Levels::default()) else { continue };
            let line = lines.of(site.stack);
            let index = *found.entry(line).or_insert_with(|| {
                let series = self.times.iter().map(|&time_ns| (time_ns, 0.0)).collect();
                courses.push(Course { line, series, sites: Vec::new() });
                courses.len() - 1
            });
            courses[index].sites.push(id);
            for (checkpoint, levels) in &self.by_site[id.index()] {
                let now = measure(site, levels).unwrap_or(0.0);
                courses[index].series[*checkpoint as usize].1 += f64::from(now) - f64::from(before);
                before = now;
            }
        }
        for course in &mut courses {
            (1..course.series.len()).for_each(|index| course.series[index].1 += course.series[index - 1].1);
        }
        courses
    }
}
