//! Where in the object graph a line's sampled blocks lie.

use std::iter::successors;

use super::growers::Grower;
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::holders::{self, Reads};
use crate::analysis::{Line, Rise, series};
use crate::model::{GraphSummary, Holder, Origin};

/// The innermost holder that has nearly all of them.
pub fn holder_of<'a>(case: &Case, read: &'a GraphSummary, line: Line) -> Option<&'a Holder> {
    let own = |holder: &'a Holder| holder.origins.iter().filter(move |it| case.lines.of(it.stack) == line);
    let bytes = |holder| own(holder).map(|it| it.bytes).sum::<u64>();
    let has_them = |&holder: &&'a Holder| {
        // One small block may have been freed unseen, and its address used again.
        let is_enough = own(holder).map(|it| it.samples).sum::<u64>() >= MIN_TIED_SAMPLES
            || bytes(holder) as f64 >= holder.counted_bytes as f64 * LINE_SHARE;
        is_enough && share_of(case, &holder.origins, line).is_some_and(|share| share >= TIED_SHARE)
    };
    let candidates = read.holders.iter().filter(|it| it.count == 1 && has_them(it));
    let most = candidates.clone().map(bytes).max()?;
    candidates.into_iter().rfind(|it| bytes(it) as f64 >= most as f64 * TIED_SHARE)
}

/// Of a line's sampled blocks that were found anywhere, the share that is among these.
pub fn share_of(case: &Case, origins: &[Origin], line: Line) -> Option<f64> {
    let own = origins.iter().filter(|origin| case.lines.of(origin.stack) == line);
    let (here, all) = own.fold((0.0, 0.0), |(here, all), it| (here + it.samples as f64, all + it.all_samples as f64));
    (all > 0.0).then(|| here / all)
}

/// Whether they lie in a holder that has had next to nothing of the growth since an earlier read, like a full queue.
/// A read counts every block, so it overrules what sampled calls suggest.
pub fn lie_in_steady_holder(case: &Case, subject: &Subject, rise: &Rise, grower: &Grower) -> bool {
    let Some([earlier @ .., last]) = Reads::of(subject.process).map(|it| it.since(rise.during_ns.start).all) else {
        return false;
    };
    let share = (grower.per_second / rise.per_second).min(1.0);
    // A few small blocks say nothing of a line's mappings and Python objects.
    let inner =
        holder_of(case, last, grower.line).filter(|it| it.counted_bytes as f64 >= rise.bytes() * share * LINE_SHARE);
    // The samples may all be in an old part of something that grows.
    let Some(holder) = successors(inner, |it| last.holders.get(it.parent?)).last() else { return false };
    let sizes = subject.series(series::anonymous);
    earlier.iter().filter(|read| !read.is_sampled && !last.is_sampled).any(|read| {
        let &[first, .., end] = series::within(&sizes, &(read.time_ns..last.time_ns)) else { return false };
        let before = holders::find(read, &holder.path).map_or(0, |it| it.counted_bytes);
        let (grown, gained) = (end.1 - first.1, holder.counted_bytes.abs_diff(before) as f64);
        grown >= rise.bytes() * TELLING_GROWTH_SHARE && gained < grown * share * STOPPED_SHARE
    })
}
