//! The lines of a process that grow, and the categories that its growth is in.

use std::ops::Range;

use super::drain::Drain;
use super::sources::Source;
use super::subject::{Case, Subject};
use crate::analysis::{Line, LineHistory, Rise, series, teardown};
use crate::model::{Category, Levels, SiteId, StackId};

/// How fast each part of the breakdown rose, in bytes a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parts {
    pub malloc: f64,
    pub free: f64,
    pub python: f64,
    pub other: f64,
}

impl Parts {
    pub fn of(subject: &Subject, during_ns: &Range<u64>) -> Option<Self> {
        let rate = |category| subject.surveyed_rate(during_ns, |counters| Some(counters.breakdown?[category]?.rss));
        Some(Self {
            malloc: rate(Category::MallocLive).unwrap_or(0.0),
            free: rate(Category::MallocFree).unwrap_or(0.0),
            python: rate(Category::PythonArenas)?,
            other: rate(Category::OtherAnonymous)?,
        })
    }

    pub fn shares(self) -> Vec<(Category, f64)> {
        use Category::{MallocFree, MallocLive, OtherAnonymous, PythonArenas};
        let Self { malloc, free, python, other } = self;
        shares([(MallocLive, malloc), (MallocFree, free), (PythonArenas, python), (OtherAnonymous, other)].into())
    }
}

/// Turns gains into shares, the largest first, and leaves out the slight ones.
pub fn shares(mut gains: Vec<(Category, f64)>) -> Vec<(Category, f64)> {
    let all: f64 = gains.iter().map(|(_, gain)| gain.max(0.0)).sum();
    gains.retain(|(_, gain)| *gain > all / 20.0);
    gains.sort_by(|a, b| b.1.total_cmp(&a.1));
    gains.into_iter().map(|(category, gain)| (category, gain / all)).collect()
}

pub struct Grower {
    pub line: Line,
    pub per_second: f64,
    /// The source that gave it most, and its sites there with what each gained, most first.
    pub source: Source,
    pub sites: Vec<(SiteId, f64)>,
    /// Its own blocks or mappings were seen to last. Otherwise it may only have been the first to need new pages.
    pub keeps_blocks: bool,
}

/// The stack of a line that has half of `rise` by one source.
pub fn main_riser(case: &Case, subject: &Subject, rise: &Rise, source: Source) -> Option<StackId> {
    let measure = source.measure(subject.counters);
    let histories = case.by_line(subject, measure);
    let history = histories.iter().find(|it| it.line.known && it.rate(&rise.during_ns) >= rise.per_second / 2.0)?;
    Some(case.stack(history.gainers(case.snapshot, &rise.during_ns, measure)[0].0))
}

/// Lines that grow though the process's own size hides it, under a saw or beside something that grows faster.
///
/// Only calls that were all seen can tell that. A line that merely takes the place of others, as in a full cache, is
/// left out.
pub fn hidden_growers(case: &Case, subject: &Subject) -> Vec<(Rise, Grower)> {
    let Some(seen_ns) = case.all_seen_ns(subject, &subject.during_ns) else { return Vec::new() };
    let measure = Source::Allocations.measure(subject.counters);
    let histories = case.by_line(subject, measure);
    let grower = |history: &LineHistory| {
        let rise = teardown::trend(history.within(&seen_ns), subject.least(), subject.teardown_ns).rising()?;
        let sites = history.gainers(case.snapshot, &rise.during_ns, measure);
        let (drain, rate) = (Drain::of(case, subject, &rise, &rise.during_ns), rise.per_second);
        let shrinking = drain.room_for(history, rate).max(rate - drain.net_of_loads(history, rate));
        let older_freed = subject.gain(&rise.during_ns, |counters| Some(counters.calls?.unmatched_frees))?;
        let is_new = shrinking < rate / 2.0 && older_freed < new_blocks(case, &sites, &rise.during_ns) / 2.0;
        (is_new && could_hide(subject, &rise)).then(|| {
            let (line, per_second) = (history.line, rise.per_second);
            (rise, Grower { line, per_second, source: Source::Allocations, sites, keeps_blocks: true })
        })
    };
    histories.iter().filter(|history| history.line.known).filter_map(grower).collect()
}

/// Whether the process's size or its heap moved enough at all to hold the rise.
fn could_hide(subject: &Subject, rise: &Rise) -> bool {
    let sizes = [subject.series(|it| it.memory.rss), subject.surveyed(|it| Some(it.census?.held()))];
    sizes.iter().any(|series| {
        let sizes = series::within(series, &rise.during_ns).iter().skip(1).map(|point| point.1);
        sizes.clone().fold(0.0, f64::max) - sizes.fold(f64::MAX, f64::min) >= rise.bytes() / 2.0
    })
}

/// The rise in the live blocks of some sites.
pub fn new_blocks(case: &Case, sites: &[(SiteId, f64)], during_ns: &Range<u64>) -> f64 {
    rise_of(case, sites, during_ns, |levels| levels.live_blocks)
}

/// The rise in a figure of those of them that count as allocations.
pub fn rise_of(case: &Case, sites: &[(SiteId, f64)], during_ns: &Range<u64>, figure: fn(Levels) -> f32) -> f64 {
    let own = sites.iter().filter(|(id, _)| case.snapshot.sites[*id].0.counts_as_allocation());
    let at = |id, time_ns| f64::from(figure(case.snapshot.checkpoints.at(id, time_ns)));
    own.map(|&(id, _)| at(id, during_ns.end) - at(id, during_ns.start)).sum()
}
