//! What is known of the allocators whose heaps the census cannot read, and how each is made to give memory back.

use super::growth::{Grower, Parts};
use super::subject::{Case, Subject};
use super::thresholds::*;
use super::trend::{self, Rise};
use crate::model::{Folding, ShownFrame, SiteKind};

#[derive(Clone, Copy)]
pub struct Allocator {
    pub name: &'static str,
    pub release: &'static str,
    /// How its library's name begins and, for when it is linked in, those of its functions.
    marks: &'static [&'static str],
}

const OTHERS: [Allocator; 4] = [
    Allocator {
        name: "jemalloc",
        release: "MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0 in the job's environment makes jemalloc return empty \
                  pages at once, at the price of more page faults.",
        marks: &["libjemalloc", "je_"],
    },
    Allocator {
        name: "tcmalloc",
        release: "TCMALLOC_AGGRESSIVE_DECOMMIT=true in the job's environment makes tcmalloc return empty pages at \
                  once, at the price of more page faults.",
        marks: &["libtcmalloc", "tcmalloc::"],
    },
    Allocator {
        name: "mimalloc",
        release: "MIMALLOC_PURGE_DELAY=0 (in 2.0, MIMALLOC_DECOMMIT_DELAY=0) in the job's environment makes mimalloc \
                  return empty pages at once, at the price of more page faults.",
        marks: &["libmimalloc", "mi_", "_mi_"],
    },
    Allocator {
        name: "musl",
        release: "musl has no setting for this; it returns only what is wholly free.",
        marks: &["alloc_group", "__libc_malloc_impl"],
    },
];

/// The one that serves the process's `malloc`, unless that is glibc's.
pub fn of(subject: &Subject) -> Option<Allocator> {
    let name = subject.process.info.allocators.first()?.name();
    OTHERS.into_iter().find(|allocator| allocator.name == name)
}

/// Whether a line's growth is that allocator taking new space, which it may use for any block or for none.
pub fn takes_space(case: &Case, subject: &Subject, grower: &Grower) -> bool {
    let Some((allocator, &(site, _))) = of(subject).zip(grower.sites.first()) else { return false };
    let is_its_own = |frame: &ShownFrame| {
        let names = [Some(&*frame.function), frame.module.map(|module| module.name())];
        names.into_iter().flatten().any(|name| allocator.marks.iter().any(|mark| name.starts_with(mark)))
    };
    case.snapshot.sites[site].0.kind != SiteKind::Malloc
        && case.snapshot.stacks.show(case.stack(site), Folding::Plumbing).frames.iter().any(is_its_own)
}

/// The rate of its live bytes, if every call was seen and enough was allocated to have caused `rise`, yet little of
/// it is live. The rest is then with the allocator.
pub fn lagging_live_rate(subject: &Subject, rise: &Rise, parts: Option<Parts>) -> Option<f64> {
    let during_ns = &rise.during_ns;
    of(subject).filter(|_| subject.coverage(during_ns) >= ALL_SEEN_SHARE && subject.figures.lost_events == 0)?;
    let live = subject.series(|figures| Some(figures.calls?.live_bytes));
    let live_rate = trend::median_slope(trend::within(&live, during_ns))?.max(0.0);
    let allocated = subject.gain(during_ns, |figures| Some(figures.calls?.allocated_bytes))?;
    let is_in_mappings = parts.is_none_or(|parts| parts.other + parts.malloc > parts.python);
    (is_in_mappings && live_rate < rise.per_second * KEPT_SHARE && allocated >= rise.bytes() * TURNOVER_SHARE)
        .then_some(live_rate)
}
