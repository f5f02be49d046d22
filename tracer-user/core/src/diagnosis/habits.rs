//! What a growing stack was doing, as far as the names in it tell, and the advice that fits that.

use std::collections::BTreeMap;

use super::subject::Case;
use crate::model::{Folding, FrameKind, Origin, ShownFrame, SiteId};

/// Only the sites that gained most are read.
const MOST_SITES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Habit {
    Profiling,
    Compiling,
    KeepingGraphs,
    Python,
    Native,
}

/// Parts of the names of functions, files and libraries.
const SIGNS: [(Habit, &[&str]); 3] = [
    (Habit::Profiling, &["torch::profiler::", "torch::autograd::profiler::", "libkineto", "tracemalloc_"]),
    (
        Habit::Compiling,
        &["llvm::", "llvmlite", "numba/core/", "torch/_inductor/", "jax/_src/compiler", "triton/compiler"],
    ),
    (Habit::KeepingGraphs, &["torch::autograd::SavedVariable", "torch::autograd::generated::", "collect_next_edges"]),
];

pub struct Character {
    pub habit: Habit,
    /// The library that asked for most of the memory, if it is one and not the user's code.
    pub library: Option<String>,
    /// The site that shows the habit best.
    pub site: SiteId,
}

/// `sites` come with their gains, the largest first.
pub fn character(case: &Case, sites: &[(SiteId, f64)]) -> Option<Character> {
    let (mut habits, mut libraries, mut all) = (BTreeMap::new(), BTreeMap::new(), 0.0);
    for &(site, gain) in sites.iter().take(MOST_SITES) {
        let frames = case.snapshot.stacks.show(case.stack(site), Folding::Plumbing).frames;
        let gain = gain.max(0.0);
        all += gain;
        habits.entry(habit(&frames)).or_insert((0.0, site)).0 += gain;
        *libraries.entry(library(&frames)).or_insert(0.0) += gain;
    }
    let (habit, (_, site)) = habits.into_iter().max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
    let library = libraries.into_iter().find(|(_, gain)| *gain > all / 2.0).and_then(|(name, _)| name);
    Some(Character { habit, library: library.map(super::words::foreign), site })
}

fn habit(frames: &[ShownFrame]) -> Habit {
    let shows = |sign: &&str| {
        let mut inside = frames.iter().take_while(|frame| frame.origin != Origin::User);
        inside.any(|frame| {
            let names = [Some(&*frame.function), frame.file, frame.module.map(|module| module.name())];
            names.into_iter().flatten().any(|name| name.contains(sign))
        })
    };
    let plain = if frames.iter().any(|frame| frame.kind == FrameKind::Python) { Habit::Python } else { Habit::Native };
    SIGNS.iter().find(|(_, signs)| signs.iter().any(shows)).map_or(plain, |(habit, _)| *habit)
}

fn library<'a>(frames: &[ShownFrame<'a>]) -> Option<&'a str> {
    let asker = frames.iter().find(|frame| !frame.only_passes_on()).filter(|frame| frame.origin == Origin::Library)?;
    asker.module.filter(|module| !module.interpreter).map(|module| module.name())
}

impl Habit {
    /// Follows "it grows".
    pub fn doing(self) -> &'static str {
        match self {
            Self::Profiling => ", recording profiler events",
            Self::Compiling => ", compiling code",
            Self::KeepingGraphs => ", keeping autograd graphs",
            Self::Python | Self::Native => "",
        }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::Profiling => {
                "A profiler keeps every event until it is stopped. Profile a few steps and stop it, or give it a schedule."
            }
            Self::Compiling => {
                "Compiled code is never unloaded. Compile once, outside the loop, and pass what varies as an argument."
            }
            Self::KeepingGraphs => {
                "A kept tensor keeps the graph behind it. Store `.item()` or `.detach()` of it, or run under `no_grad`."
            }
            Self::Python => {
                "Find what keeps this line's results, or the objects that it works on: a list, dict or cache that \
                 only grows. Bound it, or drop each entry once it is used."
            }
            Self::Native => "Free these blocks once they are used, or bound the container that holds them.",
        }
    }
}
