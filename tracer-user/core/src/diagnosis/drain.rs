//! The blocks that some lines have lost, whose place those of another line may have taken.

use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;

use super::sources::{MALLOC_LIVE, MALLOC_TOTAL, Source};
use super::subject::{Case, Subject};
use super::thresholds::AGREEMENT;
use crate::analysis::{Least, Line, LineHistory, Rise, Trend, series, trend};

pub struct Drain {
    /// In bytes a second.
    pub rate: f64,
    /// What the lines that no longer allocate have lost, in the time in which every call was seen.
    bytes: f64,
    seen_ns: Range<u64>,
    loads: Vec<Load>,
}

/// A line that loaded data while every call was seen, and has finished.
struct Load {
    line: Line,
    freed: f64,
    is_draining: bool,
}

impl Load {
    fn of(live: &LineHistory, taken: &LineHistory, seen_ns: &Range<u64>) -> Option<Self> {
        let levels = live.within(seen_ns);
        let &[.., before, last] = levels else { return None };
        let taken_since = |time_ns| taken.at(last.0) - taken.at(time_ns);
        let (peak_ns, peak) = levels.iter().copied().reduce(|most, it| if it.1 > most.1 { it } else { most })?;
        let has_kept_most = peak * 2.0 >= taken_since(levels[0].0);
        (has_kept_most && taken_since(levels[0].0) > 0.0 && taken_since(before.0) <= 0.0).then(|| Self {
            line: live.line,
            // Its true peak lay between two checkpoints.
            freed: peak + taken_since(peak_ns) - last.1,
            is_draining: peak > before.1 && before.1 > last.1,
        })
    }
}

impl Drain {
    /// `during_ns` is a part of the rise.
    pub fn of(case: &Case, subject: &Subject, rise: &Rise, during_ns: &Range<u64>) -> Self {
        let is_estimated = !subject.is_all_seen(&rise.during_ns);
        let seen_ns = last_seen_ns(case, subject, during_ns).unwrap_or_default();
        let later_ns = seen_ns.start.midpoint(seen_ns.end);
        let taken = case.by_line(subject, MALLOC_TOTAL).into_iter().filter(|it| it.line.known);
        let taken: HashMap<_, _> = taken.map(|it| (it.line, it)).collect();
        let live = case.by_line(subject, MALLOC_LIVE);
        let loads = live.iter().filter_map(|it| Load::of(it, taken.get(&it.line)?, &seen_ns)).collect();
        // Blocks that came between windows have no line.
        let unknown = live.into_iter().filter(|it| !it.line.known);
        let known = case.by_line(subject, Source::Allocations.measure(subject.counters));
        let all = unknown.chain(known.into_iter().filter(|it| it.line.known));
        let (busy, idle): (Vec<_>, Vec<_>) =
            all.partition(|it| taken.get(&it.line).is_some_and(|it| it.at(seen_ns.end) > it.at(later_ns)));
        // In an estimate, those also fall when a census hands them to a line.
        let lasting = |lines: &[LineHistory]| {
            let lines = lines.iter().filter(|it| it.line.known || !is_estimated);
            lines.map(|it| lasting_fall(it, rise)).sum::<f64>()
        };
        // What a queue was filled with falls only until it has turned over, which is no trend. A census may move it
        // between these lines, so only their sum tells, and only while every call is seen. An estimate's peaks are noise.
        let held = |time_ns| idle.iter().map(|it| it.at(time_ns)).sum::<f64>();
        let levels = case.times_within(&seen_ns).map(|time_ns| (time_ns, held(time_ns)));
        let levels = levels.take(if is_estimated { 1 } else { usize::MAX });
        let (peak_ns, peak) = levels.reduce(|most, it| if it.1 > most.1 { it } else { most }).unwrap_or_default();
        let (first_ns, last_ns) = case.times_within(&seen_ns).minmax().into_option().unwrap_or_default();
        let bytes = peak - held(last_ns);
        let drained = bytes / series::seconds((last_ns - peak_ns).max(1));
        // Blocks from between windows go only with a census. Until then the other lines outgrow the process.
        let (stretch_ns, sizes) = (first_ns..last_ns, subject.series(series::anonymous));
        let grown = trend::rate(series::within(&sizes, &stretch_ns)).max(rise.per_second);
        let excess = (busy.iter().map(|it| it.rate(&stretch_ns)).sum::<f64>() - grown).max(0.0);
        let bytes = if is_estimated { bytes.max(excess * series::seconds(last_ns - first_ns)) } else { bytes };
        Self { rate: lasting(&busy) + lasting(&idle).max(drained), bytes, seen_ns: stretch_ns, loads }
    }

    /// The most that it makes room for of a line that rises by `rate`. Rates alone would not tell, once a queue has
    /// turned over.
    pub fn room_for(&self, history: &LineHistory, rate: f64) -> f64 {
        self.rate.max(rate * self.share(history))
    }

    /// The share of a line's gain that can have replaced other lines' blocks.
    pub fn share(&self, history: &LineHistory) -> f64 {
        self.share_of(self.bytes, history)
    }

    /// What a line gained while every call was seen.
    pub fn gain(&self, history: &LineHistory) -> f64 {
        history.gain(&self.seen_ns)
    }

    /// Whether most of that can have replaced other blocks, though known queues have taken the place of `queued` bytes.
    pub fn refutes(&self, history: &LineHistory, queued: f64) -> bool {
        self.gain(history) > 0.0 && self.share_of((self.bytes - queued).max(0.0), history) >= 0.5
    }

    /// What is left of `rate` if the line has replaced all that loads have freed. Their own rise is a part of the
    /// measured growth, so comparing rates with that cannot tell which line has.
    pub fn net_of_loads(&self, history: &LineHistory, rate: f64) -> f64 {
        let (own, others): (Vec<_>, Vec<_>) = self.loads.iter().partition(|it| it.line == history.line);
        let share = self.share_of(others.iter().map(|it| it.freed).sum(), history);
        if own.iter().any(|it| it.is_draining) || share * AGREEMENT >= 1.0 { 0.0 } else { rate * (1.0 - share) }
    }

    fn share_of(&self, bytes: f64, history: &LineHistory) -> f64 {
        // A queue's level wavers with the sample of its stacks.
        let wavering = series::largest_fall(history.within(&self.seen_ns)).min(bytes);
        ((bytes + wavering) / self.gain(history).max(1.0)).min(1.0)
    }
}

/// The last stretch in which every call was seen. One that is over says little of a rise that is much longer.
fn last_seen_ns(case: &Case, subject: &Subject, during_ns: &Range<u64>) -> Option<Range<u64>> {
    let over = || {
        let steps = case.times_within(during_ns).tuple_windows().map(|(start_ns, end_ns)| start_ns..end_ns);
        let end_ns = steps.filter(|step| subject.is_all_seen(step)).last()?.end;
        let seen_ns = case.all_seen_ns(subject, &(during_ns.start..end_ns + 1))?;
        (seen_ns.end - seen_ns.start >= (during_ns.end - during_ns.start) / 3).then_some(seen_ns)
    };
    case.all_seen_ns(subject, during_ns).or_else(over)
}

/// In bytes a second.
fn lasting_fall(history: &LineHistory, rise: &Rise) -> f64 {
    let mirrored: Vec<_> = history.within(&rise.during_ns).iter().map(|&(time_ns, bytes)| (time_ns, -bytes)).collect();
    Trend::of(&mirrored, Least::Bytes(rise.bytes() / 20.0)).rising().map_or(0.0, |fall| fall.per_second)
}
