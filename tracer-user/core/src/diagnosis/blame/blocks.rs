//! What the lines' own blocks prove of a rise, once those that may have replaced other blocks are taken off.

use std::ops::Range;

use foldhash::HashMap;
use itertools::{Itertools, izip};

use super::queues::{Gross, net_of_replaced};
use super::{Attribution, Piece, of, total};
use crate::analysis::{Line, LineHistory, Measure, series};
use crate::diagnosis::sources::{self, MALLOC_LIVE, MALLOC_TOTAL, Source};
use crate::diagnosis::thresholds::*;
use crate::model::SiteKind;

/// What malloc adds to a block on average, which matters up to the second size.
const CHUNK_OVERHEAD: f64 = 16.0;
const SMALL_BLOCK: f64 = 1024.0;

const MALLOC_BLOCKS: Measure = |site, levels| (site.kind == SiteKind::Malloc).then_some(levels.live_blocks);

struct LineFigures {
    /// How fast the bytes that it has asked for and still holds rise, in blocks and mappings.
    asked: HashMap<Line, f64>,
    /// How fast it takes bytes from malloc, freed or not.
    taken: HashMap<Line, f64>,
    /// How many blocks it holds.
    blocks: HashMap<Line, LineHistory>,
}

impl Attribution<'_> {
    /// What the lines' own blocks prove of `part`, and the lines whose blocks may only have replaced others.
    pub(super) fn by_allocations(&self, part: f64) -> (Vec<Piece>, Vec<Line>) {
        let figures = LineFigures {
            asked: self.rates(sources::live, &self.rise.during_ns),
            taken: self.taken_rates(),
            blocks: self.by_line(MALLOC_BLOCKS).map(|it| (it.line, it)).collect(),
        };
        let (mut pieces, has_rival) = self.rising_lines(part, &figures);
        let net = self.net_rates(&pieces, part, has_rival, &figures);
        let in_malloc = self.rates(MALLOC_LIVE, &self.during_ns);
        let heap = self.parts.filter(|_| self.has_whole_census()).map(|it| it.malloc.max(0.0));
        let mut replacing = Vec::new();
        for (piece, net) in pieces.iter_mut().zip(net) {
            let line = &piece.history.line;
            // Its malloc blocks are no part of growth elsewhere.
            let elsewhere = (of(&figures.asked, line) - of(&in_malloc, line)).max(0.0);
            let proved = heap.map_or(net, |heap| net.min(elsewhere + heap * AGREEMENT));
            replacing.extend((proved < piece.rate.min(part) / 2.0).then_some(*line));
            piece.rate = proved;
        }
        let proved = total(&pieces);
        if proved > 0.0 && proved * AGREEMENT >= part {
            pieces.iter_mut().for_each(|piece| piece.rate *= part / proved);
        }
        pieces.retain(|piece| piece.rate > 0.0);
        (pieces, replacing)
    }

    fn has_whole_census(&self) -> bool {
        self.subject.process.has_whole_census() && self.subject.counters.census.is_some()
    }

    /// Those whose live bytes rise, and whether a line that is not seen to rise enough may still be all of `part`.
    fn rising_lines(&self, part: f64, figures: &LineFigures) -> (Vec<Piece>, bool) {
        let (mut pieces, mut has_rival) = (Vec::new(), false);
        let (resident, missed) = (self.rates(sources::resident, &self.during_ns), self.missed_per_fault());
        for history in self.by_line(Source::Allocations.measure(self.subject.counters)) {
            let (line, held) = (&history.line, history.at(self.rise.during_ns.end));
            let (mut rate, blocks) = (history.rate(&self.during_ns), figures.blocks.get(line));
            // It asks for enough and holds enough to be the growth, which a drifting estimate may hide.
            let could_be_it = of(&figures.taken, line).min(held / self.seconds()) * AGREEMENT >= part;
            has_rival |= could_be_it && rate * AGREEMENT < part;
            // Whoever made an allocator reserve a region is not to blame for what others put in it.
            let takes_more = of(&figures.asked, line) >= rate * NEW_SPACE_SHARE;
            let is_drift = if self.is_estimated {
                self.may_be_drift(&history)
            } else {
                self.wavers(&history) && blocks.is_some_and(|blocks| self.wavers(blocks))
            };
            if !takes_more || rate <= 0.0 || is_drift || self.has_stopped(&history, rate) {
                continue;
            }
            // The pages of its mappings are known only from faults, but no more can be in memory than it asked for.
            rate += (of(&resident, line) * missed).min(of(&figures.asked, line) - rate).max(0.0);
            if self.is_estimated {
                // A later census may have taken back what an earlier one gave.
                rate = rate.min(2.0 * held / self.seconds());
            }
            let blocks = blocks.map_or(0.0, |it| it.rate(&self.during_ns));
            rate += if rate < blocks * SMALL_BLOCK { blocks * CHUNK_OVERHEAD } else { 0.0 };
            pieces.push(Piece { rate, source: Source::Allocations, history });
        }
        (pieces, has_rival)
    }

    /// How much of the measured growth the sampled faults have missed, for each byte that they have seen. Beside a job
    /// with many faults the hooks are mostly off, and can miss most of a line's bursts.
    fn missed_per_fault(&self) -> f64 {
        let touchers = self.case.by_line(self.subject, Source::Faults.measure(self.subject.counters));
        let (seen, all) =
            (touchers.iter().map(|it| it.rate(&self.during_ns).max(0.0)).sum::<f64>(), self.rise.per_second);
        (all / seen.max(all * EXPLAINED_SHARE) - 1.0).max(0.0)
    }

    /// The rate of each piece, less what may have taken the place of other blocks.
    fn net_rates(&self, pieces: &[Piece], part: f64, has_rival: bool, figures: &LineFigures) -> Vec<f64> {
        let Self { is_estimated, ref during_ns, ref drain, .. } = *self;
        let lines = self.gross_rates(pieces, figures);
        let replaced = drain.rate.max(self.beyond_heap().unwrap_or(0.0));
        let net = net_of_replaced(&lines, part, replaced, has_rival, is_estimated);
        let queues = pieces.iter().zip(&net).filter(|(_, net)| **net == 0.0);
        let queued = queues.map(|(it, _)| drain.gain(&it.history)).sum();
        let taken_earlier = is_estimated.then(|| self.taken_earlier());
        let excess = (!is_estimated).then(|| self.beyond_process(pieces));
        let has_keeper = pieces.iter().any(|it| !self.is_slight(&it.history) && it.rate >= part * LINE_SHARE);
        let proved = |(Piece { rate, history, .. }, net, gross): (&Piece, f64, &Gross)| {
            let is_refuted = taken_earlier.as_ref().is_some_and(|earlier| {
                drain.refutes(history, queued) || of(earlier, &history.line) * 2.0 > history.gain(during_ns)
            });
            // The sample of a long queue's stacks can drift one way for seconds.
            let is_drift = has_keeper && gross.frees_most && self.is_slight(history);
            let is_excess = excess.is_some_and(|excess| gross.is_excess(excess));
            if is_refuted || is_drift || is_excess { 0.0 } else { net.min(drain.net_of_loads(history, *rate)) }
        };
        izip!(pieces, net, &lines).map(proved).collect()
    }

    fn gross_rates(&self, pieces: &[Piece], figures: &LineFigures) -> Vec<Gross> {
        let Self { subject, rise, ref drain, .. } = *self;
        // Where every call was seen, a line cannot have replaced more blocks than were freed. But those that
        // came between earlier windows go only with a census.
        let older_frees = subject.gain(&rise.during_ns, |counters| Some(counters.calls?.unmatched_frees));
        let older_frees = older_frees.filter(|_| !self.is_estimated && !subject.process.is_windowed());
        let gross = |&Piece { rate, ref history, .. }: &Piece| {
            let frees_most = of(&figures.taken, &history.line) > rate * 2.0;
            // From end to end like the frees, since a queue's blocks rise only until it has turned over.
            let new_blocks = figures.blocks.get(&history.line).map_or(0.0, |it| it.gain(&rise.during_ns));
            // One that frees most of its blocks may seem to gain by the chance of which had their stacks taken.
            let frees = older_frees.filter(|_| new_blocks > 0.0 && !frees_most);
            let most_replaced =
                frees.map_or(f64::INFINITY, |it| drain.room_for(history, rate) + rate * it / new_blocks);
            Gross { rate, most_replaced, frees_most }
        };
        pieces.iter().map(gross).collect()
    }

    /// How much faster the calls added blocks than the heap gained them. Those took the place of older ones.
    fn beyond_heap(&self) -> Option<f64> {
        let older = self.subject.process.older_heap().filter(|_| self.has_whole_census() && !self.is_estimated)?;
        self.subject.surveyed_rate(&self.rise.during_ns, |counters| {
            let calls = counters.calls?;
            let added = calls.live_bytes.saturating_add(calls.live_blocks.saturating_mul(CHUNK_OVERHEAD as u64));
            Some(added.saturating_add(older).saturating_sub(counters.census?.held()))
        })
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
