//! What is known of the allocators whose heaps the census cannot read, and how each is made to give memory back.

use super::growth::Parts;
use super::subject::Subject;
use super::thresholds::*;
use super::trend::{self, Rise};

#[derive(Clone, Copy)]
pub struct Allocator {
    pub name: &'static str,
    pub release: &'static str,
}

const OTHERS: [Allocator; 4] = [
    Allocator {
        name: "jemalloc",
        release: "MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0 in the job's environment makes jemalloc return empty \
                  pages at once, at the price of more page faults.",
    },
    Allocator {
        name: "tcmalloc",
        release: "TCMALLOC_AGGRESSIVE_DECOMMIT=true in the job's environment makes tcmalloc return empty pages at \
                  once, at the price of more page faults.",
    },
    Allocator {
        name: "mimalloc",
        release: "MIMALLOC_PURGE_DELAY=0 (in 2.0, MIMALLOC_DECOMMIT_DELAY=0) in the job's environment makes mimalloc \
                  return empty pages at once, at the price of more page faults.",
    },
    Allocator { name: "musl", release: "musl has no setting for this; it returns only what is wholly free." },
];

/// The one that serves the process's `malloc`, unless that is glibc's.
pub fn of(subject: &Subject) -> Option<Allocator> {
    let name = subject.process.info.allocators.first()?;
    OTHERS.into_iter().find(|allocator| allocator.name == name)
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
