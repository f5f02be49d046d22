//! Shares a process's growth among its lines, each on evidence about its own memory. What none has stays unshared.

mod blocks;
mod queues;

use std::ops::Range;

use foldhash::HashMap;

use super::drain::Drain;
use super::growers::{Grower, Parts};
use super::sources::{MALLOC_LIVE, MALLOC_TOTAL, Source};
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::{Line, LineHistory, Measure, Rise, series};

const MAX_GROWERS: usize = 32;

/// What is asked of a line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    WhoKeeps,
    WhoUsedFirst,
}

/// A part of a line's growth, in bytes a second.
struct Piece {
    rate: f64,
    source: Source,
    history: LineHistory,
}

struct Attribution<'a> {
    case: &'a Case<'a>,
    subject: &'a Subject<'a>,
    rise: &'a Rise,
    parts: Option<Parts>,
    is_estimated: bool,
    /// The part of the rise in which the lines' figures can be compared.
    during_ns: Range<u64>,
    drain: Drain,
}

/// The lines that `rise` is due to, fastest first. Their rates add up to at most its own.
pub fn growers(case: &Case, subject: &Subject, rise: &Rise, parts: Option<Parts>, question: Question) -> Vec<Grower> {
    let mut growers = share_out(case, subject, rise, parts, question);
    // One window can give a queue blocks that the next takes back, so an estimate must name a line twice in a row.
    if question == Question::WhoKeeps && !growers.is_empty() && !subject.is_all_seen(&rise.during_ns) {
        let Range { start, end } = rise.during_ns;
        let last_ns = case.time_before(end).filter(|&time_ns| time_ns > start).unwrap_or(end);
        let earlier = Rise { during_ns: start..last_ns.saturating_sub(1), ..rise.clone() };
        let before: HashMap<_, _> =
            share_out(case, subject, &earlier, parts, question).iter().map(|it| (it.line, it.per_second)).collect();
        growers.retain(|it| of(&before, &it.line) * MAX_UNDERESTIMATE >= it.per_second);
    }
    growers
}

fn share_out(case: &Case, subject: &Subject, rise: &Rise, parts: Option<Parts>, question: Question) -> Vec<Grower> {
    let attribution = Attribution::new(case, subject, rise, parts);
    let is_estimated = attribution.is_estimated;
    let python = parts.map_or(0.0, |parts| parts.python.clamp(0.0, rise.per_second));
    let (mut pieces, replacing) = attribution.by_allocations(rise.per_second - python);

    let mut arenas = attribution.shares(Source::PythonArenas, python, MIN_PYTHON_ARENA_BYTES);
    let mut touched = attribution.shares(Source::Faults, rise.per_second, 0.0);
    // The pages of a line's blocks may be written by another line, which is not to blame for them.
    let (given, first_touched) = (by_line(&pieces), by_line(&touched));
    let leeway = if is_estimated { MAX_UNDERESTIMATE } else { 1.0 };
    let written_by_others: f64 =
        given.iter().map(|(line, rate)| (rate * leeway - of(&first_touched, line)).max(0.0)).sum();
    let unshared = (rise.per_second - total(&pieces) - total(&arenas)).max(0.0);
    if question == Question::WhoKeeps {
        attribution.hold_to_calls(&mut arenas, false, &replacing);
        attribution.hold_to_calls(&mut touched, parts.is_none_or(|it| it.malloc >= rise.per_second / 2.0), &replacing);
    }
    let mapped = by_line(&arenas);
    for Piece { rate, history: LineHistory { line, .. }, .. } in &mut touched {
        let for_others = if given.contains_key(line) { 0.0 } else { written_by_others };
        *rate = (*rate - of(&given, line) - of(&mapped, line) - for_others).max(0.0);
    }
    let scale = (unshared / total(&touched).max(f64::MIN_POSITIVE)).min(1.0);
    pieces.extend(arenas.into_iter().chain(touched.into_iter().map(|it| Piece { rate: it.rate * scale, ..it })));

    pieces.retain(|piece| piece.rate > 0.0);
    pieces.sort_by(|a, b| a.history.line.cmp(&b.history.line).then(b.rate.total_cmp(&a.rate)));
    let mut lines: Vec<_> = pieces.chunk_by(|a, b| a.history.line == b.history.line).collect();
    lines.sort_by(|a, b| total(b).total_cmp(&total(a)));
    let kept = attribution.kept_rates();
    let grower = |pieces: &[Piece]| {
        let is_telling = |it: &&Piece| it.source == Source::Allocations && it.rate * leeway >= total(pieces);
        let Piece { source, history, .. } = pieces.iter().find(is_telling).unwrap_or(&pieces[0]);
        let sites = history.gainers(case.snapshot, &rise.during_ns, source.measure(subject.counters));
        let (line, per_second) = (history.line, total(pieces));
        // Where every call was seen, its blocks have had their share already.
        let keeps_blocks = *source == Source::Allocations || (is_estimated && of(&kept, &line) * leeway >= per_second);
        Grower { line, per_second, source: *source, sites, keeps_blocks }
    };
    lines.into_iter().take(MAX_GROWERS).map(grower).collect()
}

impl<'a> Attribution<'a> {
    fn new(case: &'a Case, subject: &'a Subject, rise: &'a Rise, parts: Option<Parts>) -> Self {
        let is_estimated = !subject.is_all_seen(&rise.during_ns);
        // The first census in the rise also hands out what came before it.
        let first_census =
            subject.process.history.points().find(|it| it.counters.surveyed_ns > Some(rise.during_ns.start));
        let is_early = |time_ns: &u64| *time_ns < rise.during_ns.start + rise.length_ns() / 2;
        let settled_ns = first_census.map(|it| it.time_ns).filter(|time_ns| is_estimated && is_early(time_ns));
        let during_ns = settled_ns.unwrap_or(rise.during_ns.start)..rise.during_ns.end;
        Self { case, subject, rise, parts, is_estimated, drain: Drain::of(case, subject, rise, &during_ns), during_ns }
    }

    fn seconds(&self) -> f64 {
        series::seconds(self.rise.length_ns().max(1))
    }

    fn by_line(&self, measure: Measure) -> impl Iterator<Item = LineHistory> + use<> {
        self.case.by_line(self.subject, measure).into_iter().filter(|history| history.line.known)
    }

    fn rates(&self, measure: Measure, during_ns: &Range<u64>) -> HashMap<Line, f64> {
        self.by_line(measure).map(|history| (history.line, history.rate(during_ns))).collect()
    }

    /// The rise without its start, since whatever is held then jumps.
    fn settled_ns(&self) -> Range<u64> {
        self.rise.during_ns.start + self.rise.length_ns() / 4..self.rise.during_ns.end
    }

    /// From end to end, for what comes in bursts.
    fn mean_rates(&self, measure: Measure, gain: impl Fn(&LineHistory, f64) -> f64) -> HashMap<Line, f64> {
        let rate = |it: &LineHistory| gain(it, it.gain(&self.settled_ns())).max(0.0) / (self.seconds() * 0.75);
        self.by_line(measure).map(|history| (history.line, rate(&history))).collect()
    }

    fn taken_rates(&self) -> HashMap<Line, f64> {
        self.mean_rates(MALLOC_TOTAL, |_, gain| gain)
    }

    /// One step alone does not count in an estimate, since a queue's first blocks make one too. Nor does a rise that is
    /// over, one that may be drift, or what may have replaced other blocks.
    fn kept_rates(&self) -> HashMap<Line, f64> {
        self.mean_rates(MALLOC_LIVE, |history, gain| {
            if self.has_stopped(history, gain / self.seconds()) || (self.is_estimated && self.may_be_drift(history)) {
                return 0.0;
            }
            let step = history.largest_step(&self.settled_ns());
            let gain = if self.is_estimated && step > gain * ONE_STEP_SHARE { gain - step } else { gain };
            if self.drain.share(history) < 0.5 { self.drain.net_of_loads(history, gain) } else { 0.0 }
        })
    }

    /// The surveys measured `part`, and a source only says whose it is. Little evidence is not blown up.
    fn shares(&self, source: Source, part: f64, least_bytes: f64) -> Vec<Piece> {
        let piece = |history: LineHistory| Piece { rate: history.rate(&self.rise.during_ns), source, history };
        let mut pieces: Vec<_> = self.by_line(source.measure(self.subject.counters)).map(piece).collect();
        pieces.retain(|piece| piece.rate > 0.0);
        let seen = total(&pieces);
        pieces.retain(|_| seen * self.seconds() >= least_bytes);
        pieces.iter_mut().for_each(|piece| piece.rate *= part / seen.max(part * EXPLAINED_SHARE));
        pieces
    }

    /// New pages go to whoever asks next, and so mostly to a line that frees its blocks while another keeps the old
    /// ones. Such a line gets no more than its own blocks bear out.
    fn hold_to_calls(&self, pieces: &mut [Piece], is_in_heap: bool, replacing: &[Line]) {
        let (taken, kept) = (self.taken_rates(), self.kept_rates());
        // Without a census, windows give no live figures, and only blocks that were seen to end count as freed.
        let seen_gone = |history: &LineHistory| {
            let counters = history.counters(self.case.snapshot);
            let seen = counters.sizes.iter().map(|&count| count as f64).sum::<f64>();
            (1.0 - (counters.live_blocks as f64 + counters.unknown_blocks as f64) / seen.max(1.0)).max(0.0)
        };
        let gone: HashMap<_, _> = self.by_line(MALLOC_TOTAL).map(|it| (it.line, seen_gone(&it))).collect();
        for Piece { rate, history: LineHistory { line, .. }, .. } in pieces {
            let (taken, kept) = (of(&taken, line), of(&kept, line));
            let freed = if self.subject.counters.calls.is_some() { taken - kept } else { taken * of(&gone, line) };
            let least_freed = *rate * if is_in_heap { FREED_IN_HEAP_SHARE } else { FREED_BESIDE_HEAP };
            // A list that grows replaces its own array, which says nothing of its items.
            if is_in_heap && replacing.contains(line) {
                *rate = 0.0;
            } else if freed > taken / 2.0 && freed >= least_freed {
                // A trace of kept blocks, as a queue may show by chance, bears out nothing.
                let is_telling = self.is_estimated && kept * MAX_UNDERESTIMATE >= self.rise.per_second * LINE_SHARE;
                *rate = rate.min(kept * if is_telling { MAX_UNDERESTIMATE } else { 1.0 });
            }
        }
    }
}

fn total(pieces: &[Piece]) -> f64 {
    pieces.iter().map(|piece| piece.rate).sum()
}

fn by_line(pieces: &[Piece]) -> HashMap<Line, f64> {
    pieces.iter().map(|piece| (piece.history.line, piece.rate)).collect()
}

fn of(rates: &HashMap<Line, f64>, line: &Line) -> f64 {
    rates.get(line).copied().unwrap_or(0.0)
}
