//! What is known of the allocators whose heaps the census cannot read.

use super::growers::{Grower, Parts};
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::{Folding, Rise, ShownFrame, series};
use crate::model::{Allocator, SiteKind};

/// The one that serves the process's `malloc`, unless its heap is read or nothing is known of it.
pub fn of(subject: &Subject) -> Option<Allocator> {
    subject.process.unread_malloc().filter(|&it| it != Allocator::Unknown)
}

/// Whether a line's growth is that allocator taking new space, which it may use for any block or for none.
pub fn takes_space(case: &Case, subject: &Subject, grower: &Grower) -> bool {
    let Some((allocator, &(site, _))) = of(subject).zip(grower.sites.first()) else { return false };
    let is_its_own = |frame: &ShownFrame| {
        let names = [Some(&*frame.function), frame.module.map(|module| module.name())];
        names.into_iter().flatten().any(|name| allocator.prefixes().iter().any(|mark| name.starts_with(mark)))
    };
    case.snapshot.sites[site].0.kind != SiteKind::Malloc
        && case.snapshot.stacks.show(case.stack(site), Folding::Plumbing).frames.iter().any(is_its_own)
}

/// The rate of its live bytes, if every call was seen and enough was allocated to have caused `rise`, yet little of
/// it is live. The rest is then with the allocator.
pub fn lagging_live_rate(subject: &Subject, rise: &Rise, parts: Option<Parts>) -> Option<f64> {
    let during_ns = &rise.during_ns;
    of(subject).filter(|_| subject.is_all_seen(during_ns) && subject.counters.lost_events == 0)?;
    let live = subject.series(|counters| Some(counters.calls?.live_bytes));
    let live_rate = series::median_slope(series::within(&live, during_ns))?.max(0.0);
    let allocated = subject.gain(during_ns, |counters| Some(counters.calls?.allocated_bytes))?;
    let is_in_mappings = parts.is_none_or(|parts| parts.other + parts.malloc > parts.python);
    (is_in_mappings && live_rate < rise.per_second * KEPT_SHARE && allocated >= rise.bytes() * TURNOVER_SHARE)
        .then_some(live_rate)
}
