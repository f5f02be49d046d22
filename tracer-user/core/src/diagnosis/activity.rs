//! What a growing stack was doing, as far as the names in it tell.

use std::collections::BTreeMap;

use super::finding::Activity;
use super::subject::Case;
use crate::analysis::{Folding, Origin, ShownFrame};
use crate::model::{FrameKind, SiteId};

/// Only the sites that gained most are read.
const MAX_SITES: usize = 100;

/// Parts of the names of functions, files and libraries.
const SIGNS: [(Activity, &[&str]); 3] = [
    (Activity::Profiling, &["torch::profiler::", "torch::autograd::profiler::", "libkineto", "tracemalloc_"]),
    (
        Activity::Compiling,
        &["llvm::", "llvmlite", "numba/core/", "torch/_inductor/", "jax/_src/compiler", "triton/compiler"],
    ),
    (
        Activity::KeepingGraphs,
        &["torch::autograd::SavedVariable", "torch::autograd::generated::", "collect_next_edges"],
    ),
];

pub struct Character {
    pub activity: Activity,
    /// The library that asked for most of the memory, if it is one and not the user's code.
    pub library: Option<String>,
    /// The site that shows the activity best.
    pub site: SiteId,
}

/// `sites` come with their gains, the largest first.
pub fn character(case: &Case, sites: &[(SiteId, f64)]) -> Option<Character> {
    let (mut activities, mut libraries, mut all) = (BTreeMap::new(), BTreeMap::new(), 0.0);
    for &(site, gain) in sites.iter().take(MAX_SITES) {
        let frames = case.snapshot.stacks.show(case.stack(site), Folding::Plumbing).frames;
        let gain = gain.max(0.0);
        all += gain;
        activities.entry(activity(&frames)).or_insert((0.0, site)).0 += gain;
        *libraries.entry(library(&frames)).or_insert(0.0) += gain;
    }
    let (activity, (_, site)) = activities.into_iter().max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
    let library = libraries.into_iter().find(|(_, gain)| *gain > all / 2.0).and_then(|(name, _)| name);
    Some(Character { activity, library: library.map(String::from), site })
}

fn activity(frames: &[ShownFrame]) -> Activity {
    let shows = |sign: &&str| {
        let mut inside = frames.iter().take_while(|frame| frame.origin != Origin::User);
        inside.any(|frame| {
            let names = [Some(&*frame.function), frame.file, frame.module.map(|module| module.name())];
            names.into_iter().flatten().any(|name| name.contains(sign))
        })
    };
    let plain =
        if frames.iter().any(|frame| frame.kind == FrameKind::Python) { Activity::Python } else { Activity::Native };
    SIGNS.iter().find(|(_, signs)| signs.iter().any(shows)).map_or(plain, |(activity, _)| *activity)
}

fn library<'a>(frames: &[ShownFrame<'a>]) -> Option<&'a str> {
    let asker = frames.iter().find(|frame| !frame.only_passes_on()).filter(|frame| frame.origin == Origin::Library)?;
    asker.module.filter(|module| !module.interpreter).map(|module| module.name())
}
