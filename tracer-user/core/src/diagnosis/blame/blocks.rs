//! What the lines' own blocks prove of a rise, once those that may have replaced other blocks are taken off.

use std::ops::Range;

use foldhash::HashMap;
use itertools::{Itertools, izip};

use super::{Attribution, Piece, of, total};
use crate::analysis::{Line, LineHistory, Measure, series};
use crate::diagnosis::sources::{self, MALLOC_LIVE, MALLOC_TOTAL, Source};
use crate::diagnosis::thresholds::*;
use crate::model::SiteKind;

/// What malloc adds to a block on average, which matters up to the second size.
const CHUNK_OVERHEAD: f64 = 16.0;
const SMALL_BLOCK: f64 = 1024.0;

const MALLOC_BLOCKS: Measure = |site, levels| (site.kind == SiteKind::Malloc).then_some(levels.live_blocks);

impl Attribution<'_> {
    /// What the lines' own blocks prove of `part`, and the lines whose blocks may only have replaced others.
    pub(super) fn by_allocations(&self, part: f64) -> (Vec<Piece>, Vec<Line>) {
        let Self { subject, rise, is_estimated, ref during_ns, ref drain, .. } = *self;
        let in_malloc = self.rates(MALLOC_LIVE, during_ns);
        let asked = self.rates(sources::live, &rise.during_ns);
        let is_whole = subject.process.has_whole_census() && subject.counters.census.is_some();
        let heap = self.parts.filter(|_| is_whole).map(|it| it.malloc.max(0.0));

        let taken = self.taken_rates();
        let block_counts: HashMap<_, _> = self.by_line(MALLOC_BLOCKS).map(|it| (it.line, it)).collect();
        let (mut pieces, mut has_rival) = (Vec::new(), false);
        for history in self.by_line(Source::Allocations.measure(subject.counters)) {
            let (line, held) = (&history.line, history.at(rise.during_ns.end));
            let mut rate = history.rate(during_ns);
            // It asks for enough and holds enough to be the growth, which a drifting estimate may hide.
            let could_be_it = of(&taken, line).min(held / self.seconds()) * AGREEMENT >= part;
            has_rival |= could_be_it && rate * AGREEMENT < part;
            // Whoever made an allocator reserve a region is not to blame for what others put in it.
            let takes_more = of(&asked, line) >= rate * NEW_SPACE_SHARE;
            let is_drift = if is_estimated {
                self.may_be_drift(&history)
            } else {
                self.wavers(&history) && block_counts.get(line).is_some_and(|blocks| self.wavers(blocks))
            };
            if !takes_more || rate <= 0.0 || is_drift || self.has_stopped(&history, rate) {
                continue;
            }
            if is_estimated {
                // A later census may have taken back what an earlier one gave.
                rate = rate.min(2.0 * held / self.seconds());
            }
            let blocks = block_counts.get(line).map_or(0.0, |it| it.rate(during_ns));
            rate += if rate < blocks * SMALL_BLOCK { blocks * CHUNK_OVERHEAD } else { 0.0 };
            pieces.push(Piece { rate, source: Source::Allocations, history });
        }

        // Where every call was seen, a line cannot have replaced more blocks than were freed. But those that
        // came between earlier windows go only with a census.
        let older_frees = subject.gain(&rise.during_ns, |counters| Some(counters.calls?.unmatched_frees));
        let older_frees = older_frees.filter(|_| !is_estimated && !subject.process.is_windowed());
        // From end to end like the frees, since a queue's blocks rise only until it has turned over.
        let gained = |it: &LineHistory| (it.line, it.gain(&rise.during_ns));
        let new_blocks: HashMap<_, _> = block_counts.values().map(gained).collect();
        let gross = |&Piece { rate, ref history, .. }: &Piece| {
            let frees_most = of(&taken, &history.line) > rate * 2.0;
            let most_replaced = match (older_frees, of(&new_blocks, &history.line)) {
                // One that frees most of its blocks may seem to gain by the chance of which had their stacks taken.
                (Some(frees), blocks) if blocks > 0.0 && !frees_most => {
                    drain.room_for(history, rate) + rate * frees / blocks
                }
                _ => f64::INFINITY,
            };
            Gross { rate, most_replaced, frees_most }
        };
        let lines: Vec<_> = pieces.iter().map(gross).collect();
        // What the calls have added and the heap has not gained took the place of older blocks.
        let older = subject.process.older_heap();
        let beyond_heap = subject.surveyed_rate(&rise.during_ns, |counters| {
            let calls = counters.calls.filter(|_| is_whole && !is_estimated)?;
            let added = calls.live_bytes.saturating_add(calls.live_blocks.saturating_mul(CHUNK_OVERHEAD as u64));
            Some(added.saturating_add(older?).saturating_sub(counters.census?.held()))
        });
        let taken_earlier = if is_estimated { self.taken_earlier() } else { HashMap::default() };
        let (mut replacing, replaced) = (Vec::new(), drain.rate.max(beyond_heap.unwrap_or(0.0)));
        let beyond_process = self.beyond_process(&pieces);
        let net = net_of_replaced(&lines, part, replaced, has_rival, is_estimated);
        let queued = pieces.iter().zip(&net).filter(|(_, net)| **net == 0.0).map(|(it, _)| drain.gain(&it.history));
        let queued = queued.sum();
        let has_keeper = pieces.iter().any(|it| !self.is_slight(&it.history) && it.rate >= part * LINE_SHARE);
        for (piece, proved, gross) in izip!(&mut pieces, net, &lines) {
            let history = &piece.history;
            let is_refuted = is_estimated
                && (drain.refutes(history, queued)
                    || of(&taken_earlier, &history.line) * 2.0 > history.gain(during_ns));
            // The sample of a long queue's stacks can drift one way for seconds.
            let is_drift = has_keeper && gross.frees_most && self.is_slight(history);
            let has_room = gross.most_replaced.is_finite() && gross.most_replaced * SAMPLED_RATE_ERROR >= gross.rate;
            let near = gross.rate / SAMPLED_RATE_ERROR..gross.rate * SAMPLED_RATE_ERROR;
            let is_excess = has_room && near.contains(&beyond_process);
            let proved = if is_refuted || is_drift || is_excess { 0.0 } else { proved };
            let proved = proved.min(drain.net_of_loads(&piece.history, piece.rate));
            // Its malloc blocks are no part of growth elsewhere.
            let elsewhere = (of(&asked, &piece.history.line) - of(&in_malloc, &piece.history.line)).max(0.0);
            let proved = heap.map_or(proved, |heap| proved.min(elsewhere + heap * AGREEMENT));
            replacing.extend((proved < piece.rate.min(part) / 2.0).then_some(piece.history.line));
            piece.rate = proved;
        }
        let proved = total(&pieces);
        if proved > 0.0 && proved * AGREEMENT >= part {
            pieces.iter_mut().for_each(|piece| piece.rate *= part / proved);
        }
        pieces.retain(|piece| piece.rate > 0.0);
        (pieces, replacing)
    }

    /// How much faster the lines gained than the process, from end to end. The slope of one that leaks in bursts may
    /// understate it, and so leave room for a queue.
    fn beyond_process(&self, pieces: &[Piece]) -> f64 {
        let (start, end) = self.case.times_within(&self.during_ns).minmax().into_option().unwrap_or_default();
        let gained: f64 = pieces.iter().map(|it| it.history.gain(&(start..end))).sum();
        (gained - (self.subject.size_at(end) - self.subject.size_at(start))) / series::seconds((end - start).max(1))
    }

    /// What each line may have allocated between windows before the rise, and a census has given it only since.
    fn taken_earlier(&self) -> HashMap<Line, f64> {
        let first = |it: &LineHistory| it.within(&self.during_ns).first().map_or(0.0, |point| point.1);
        let unknown = self.case.by_line(self.subject, MALLOC_LIVE).into_iter().filter(|it| !it.line.known);
        let handed_out: f64 = unknown.map(|it| series::largest_fall(it.within(&self.during_ns)).min(first(&it))).sum();
        self.by_line(MALLOC_TOTAL).map(|it| (it.line, it.at(self.during_ns.start).min(handed_out))).collect()
    }

    /// Whether the rise of an estimate may be no more than its error.
    pub(super) fn may_be_drift(&self, history: &LineHistory) -> bool {
        self.wavers(history) || self.is_slight(history)
    }

    /// Whether it has gained little of what it holds, but for one step such as a load.
    fn is_slight(&self, history: &LineHistory) -> bool {
        let gain = history.gain(&self.during_ns) - history.largest_step(&self.during_ns);
        gain < history.at(self.during_ns.end) * SLIGHT_GAIN_SHARE
    }

    /// Whether it has gained little more than it has once lost. The sample of a short queue's stacks does that.
    fn wavers(&self, history: &LineHistory) -> bool {
        let levels = history.within(&self.settled_ns());
        let gain = levels.last().zip(levels.first()).map_or(0.0, |(last, first)| last.1 - first.1);
        gain < series::largest_fall(levels) * GAIN_OVER_WAVERING
    }

    /// Whether a line that rose by `rate` has next to nothing of what the process gained lately, like a full queue.
    pub(super) fn has_stopped(&self, history: &LineHistory, rate: f64) -> bool {
        let Range { start, end } = self.rise.during_ns;
        let times =
            [end - self.rise.length_ns() / 3, end].map(|it| self.case.time_before(it).filter(|&it| it >= start));
        let [Some(start_ns), Some(end_ns)] = times else { return false };
        // An estimate moves only with a census.
        let live = self.subject.gain(&(start_ns..end_ns), |counters| Some(counters.calls?.live_bytes));
        let grown = (self.subject.size_at(end_ns) - self.subject.size_at(start_ns)).min(live.unwrap_or(0.0));
        let expected = grown * (rate / self.rise.per_second).min(1.0);
        grown >= self.rise.bytes() * TELLING_GROWTH_SHARE
            && history.gain(&(start_ns..end_ns)) < expected * STOPPED_SHARE
    }
}

/// How fast a line's live bytes rise, and the most of that which can have taken the place of others.
struct Gross {
    rate: f64,
    most_replaced: f64,
    frees_most: bool,
}

/// A queue that is older than the trace rises like a leak until it has turned over. So where lines rise by more than
/// the `measured` growth, or so much is known to be `replaced`, each is left with what it gains even if that excess
/// is all its own. With `has_rival`, a line that is not seen to rise enough may still be all the growth.
fn net_of_replaced(lines: &[Gross], measured: f64, replaced: f64, has_rival: bool, is_estimated: bool) -> Vec<f64> {
    let error = if is_estimated { ESTIMATED_RATE_ERROR } else { SAMPLED_RATE_ERROR };
    let all: f64 = lines.iter().map(|line| line.rate).sum();
    let excess = (all - measured).max(replaced);
    if excess <= 0.0 {
        return lines.iter().map(|line| line.rate).collect();
    }
    // A line that is the excess, or more than all the growth, is a queue if the others have the growth without it.
    let may_be_queue = |line: &Gross| line.most_replaced * error >= line.rate;
    let fits = |line: &Gross| may_be_queue(line) && (line.rate - excess).abs() <= measured * (AGREEMENT - 1.0) / 2.0;
    let is_near = |line: &Gross, rate: f64| (rate / error..rate * error).contains(&line.rate);
    let may_fit = |line: &Gross| may_be_queue(line) && is_near(line, excess);
    let is_unique = lines.iter().filter(|line| fits(line) || may_fit(line)).count() == 1;
    let is_queue = |it: &Gross, error: f64| (is_unique && fits(it)) || (may_be_queue(it) && it.rate > measured * error);
    let queued = |error| lines.iter().filter(|line| is_queue(line, error)).map(|line| line.rate).sum::<f64>();
    let others_suffice = |error| (all - queued(error)) * AGREEMENT >= measured;
    // A leak whose rate is overstated would pass for one, and clear the queue beside it.
    let is_suspect = |it: &Gross| !is_queue(it, error) && may_be_queue(it) && (it.frees_most || is_near(it, replaced));
    let is_settled = others_suffice(error) && !lines.iter().any(is_suspect);
    let excess = if is_settled { (excess - queued(error)).max(0.0) } else { excess };
    let has_others = has_rival || others_suffice(AGREEMENT);
    let net = |it: &Gross| {
        // Windows may have missed the line that has the growth.
        let is_known_queue = is_queue(it, error) && (is_settled || (is_estimated && replaced >= it.rate / 2.0));
        let replaced = if may_be_queue(it) { excess } else { excess.min(it.most_replaced) };
        // One that turns its blocks over, and may be mostly the excess, gains nothing by the others' being understated.
        let replaced =
            replaced + if it.frees_most && excess * 2.0 >= it.rate { (all - it.rate) * (error - 1.0) } else { 0.0 };
        // So little may be the error in what is taken off.
        let is_left = it.rate > replaced * if has_rival { error } else { AGREEMENT };
        if !is_left || is_known_queue || (has_others && is_queue(it, AGREEMENT)) { 0.0 } else { it.rate - replaced }
    };
    lines.iter().map(net).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_has_nothing_though_the_leak_beside_it_is_overstated() {
        let lines = [300.0, 197.0].map(|rate| Gross { rate, most_replaced: 290.0, frees_most: false });
        assert_eq!(net_of_replaced(&lines, 157.0, 290.0, false, false), [0.0, 157.0]);
    }

    #[test]
    fn a_line_that_rises_as_fast_as_blocks_go_is_not_cleared_by_a_leak_that_has_just_burst() {
        let lines = [(114.0, 104.0), (143.0, 140.0)].map(|(rate, most_replaced)| Gross {
            rate,
            most_replaced,
            frees_most: false,
        });
        assert_eq!(net_of_replaced(&lines, 100.0, 104.0, false, false)[0], 0.0);
    }

    #[test]
    fn a_line_that_frees_most_of_its_blocks_is_not_cleared_by_a_leak_as_fast_as_the_excess() {
        let queue = Gross { rate: 179.0, most_replaced: f64::INFINITY, frees_most: true };
        let leak = Gross { rate: 151.0, most_replaced: 178.0, frees_most: false };
        assert_eq!(net_of_replaced(&[queue, leak], 205.0, 100.0, false, false)[0], 0.0);
    }

    #[test]
    fn a_lone_line_that_windows_overstate_has_the_growth_unless_blocks_are_seen_to_go() {
        for (rate, replaced, net) in [(340.0, 0.0, 200.0), (610.0, 0.0, 200.0), (930.0, 650.0, 0.0)] {
            let line = Gross { rate, most_replaced: f64::INFINITY, frees_most: false };
            assert_eq!(net_of_replaced(&[line], 200.0, replaced, false, true), [net], "{rate}");
        }
    }
}
