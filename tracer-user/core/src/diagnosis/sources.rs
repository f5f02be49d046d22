//! The three kinds of evidence that a line holds memory.

use crate::analysis::Measure;
use crate::model::{Levels, ProcessCounters, Site, SiteKind, SiteRole};

pub const MALLOC_LIVE: Measure = |site, levels| (site.kind == SiteKind::Malloc).then_some(levels.live_bytes);
pub const MALLOC_TOTAL: Measure = |site, levels| (site.kind == SiteKind::Malloc).then_some(levels.allocated_bytes);

/// How a line came to be blamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Allocations,
    PythonArenas,
    Faults,
}

impl Source {
    pub fn measure(self, counters: &ProcessCounters) -> Measure {
        match self {
            // A recording from before pages were followed knows only what is live.
            Self::Allocations if counters.resident.is_none() => live,
            Self::Allocations => live_and_resident,
            Self::PythonArenas => |site, levels| (site.role == SiteRole::PythonObjects).then_some(levels.live_bytes),
            Self::Faults => |site, levels| (site.kind == SiteKind::Fault).then_some(levels.resident_bytes),
        }
    }
}

pub fn live(site: &Site, levels: &Levels) -> Option<f32> {
    (site.counts_as_allocation() && site.role == SiteRole::Program).then_some(levels.live_bytes)
}

/// Of a line's mappings, and of those that malloc made for its blocks.
pub fn resident(site: &Site, levels: &Levels) -> Option<f32> {
    let is_own = site.kind == SiteKind::Mmap && matches!(site.role, SiteRole::Program | SiteRole::Allocator);
    // Faults and mappings are both sampled, and the product of their weights can be far more than is mapped.
    is_own.then_some(levels.resident_bytes.min(levels.live_bytes))
}

/// A block that malloc mapped has two sites, and the second tells how much of it is untouched.
fn live_and_resident(site: &Site, levels: &Levels) -> Option<f32> {
    match (site.kind, site.role) {
        (SiteKind::Malloc, _) => Some(levels.live_bytes),
        (_, SiteRole::Allocator) => Some(resident(site, levels)? - levels.live_bytes),
        _ => resident(site, levels),
    }
}
