//! Shares a process's growth among its lines, each on evidence about its own memory. What none has stays unshared.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::growers::{self, Grower, Parts};
use super::sources::{self, Source};
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::{Line, LineHistory, Measure, Rise, series};
use crate::model::SiteKind;

const MAX_GROWERS: usize = 32;
/// What malloc adds to a block on average, which matters up to the second size.
const CHUNK_OVERHEAD: f64 = 16.0;
const SMALL_BLOCK: f64 = 1024.0;

const MALLOC_BLOCKS: Measure = |site, levels| (site.kind == SiteKind::Malloc).then_some(levels.live_blocks);
const MALLOC_LIVE: Measure = |site, levels| (site.kind == SiteKind::Malloc).then_some(levels.live_bytes);
const MALLOC_TOTAL: Measure = |site, levels| (site.kind == SiteKind::Malloc).then_some(levels.allocated_bytes);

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
}

/// The lines that `rise` is due to, fastest first. Their rates add up to at most its own.
pub fn growers(case: &Case, subject: &Subject, rise: &Rise, parts: Option<Parts>, question: Question) -> Vec<Grower> {
    let is_estimated = !subject.is_all_seen(&rise.during_ns);
    let attribution = Attribution { case, subject, rise, parts, is_estimated };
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
    let kept = attribution.mean_rates(MALLOC_LIVE);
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

impl Attribution<'_> {
    fn seconds(&self) -> f64 {
        series::seconds(self.rise.length_ns().max(1))
    }

    fn by_line(&self, measure: Measure) -> impl Iterator<Item = LineHistory> + use<> {
        self.case.by_line(self.subject, measure).into_iter().filter(|history| history.line.known)
    }

    fn rates(&self, measure: Measure, during_ns: &Range<u64>) -> HashMap<Line, f64> {
        self.by_line(measure).map(|history| (history.line, history.rate(during_ns))).collect()
    }

    /// From end to end, for what comes in bursts. The start is left out, since whatever is held then jumps.
    fn mean_rates(&self, measure: Measure) -> HashMap<Line, f64> {
        let (start, end) = (self.rise.during_ns.start + self.rise.length_ns() / 4, self.rise.during_ns.end);
        let seconds = self.seconds() * 0.75;
        self.by_line(measure).map(|it| (it.line, (it.at(end) - it.at(start)).max(0.0) / seconds)).collect()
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

    /// How fast some lines' blocks go in a part of the rise. Those of other lines may be replacing them.
    fn falling(&self, during_ns: &Range<u64>) -> f64 {
        let Self { case, subject, rise, is_estimated, .. } = *self;
        let seen_ns = case.all_seen_ns(subject, during_ns).unwrap_or_default();
        let later_ns = seen_ns.start + (seen_ns.end - seen_ns.start) / 4;
        let takers = self.by_line(MALLOC_TOTAL).filter(|it| it.at(seen_ns.end) > it.at(later_ns));
        let takers: HashSet<_> = takers.map(|it| it.line).collect();
        // Blocks that came between windows have no line.
        let unknown = case.by_line(subject, MALLOC_LIVE).into_iter().filter(|it| !it.line.known);
        let all = unknown.chain(self.by_line(Source::Allocations.measure(subject.counters)));
        let (busy, idle): (Vec<_>, Vec<_>) = all.partition(|it| takers.contains(&it.line));
        // In an estimate, those also fall when a census hands them to a line.
        let lasting = |lines: &[LineHistory]| {
            let lines = lines.iter().filter(|it| it.line.known || !is_estimated);
            lines.map(|it| growers::lasting_fall(it, rise)).sum::<f64>()
        };
        // What a queue was filled with falls only until it has turned over, which is no trend. A census may move it
        // between these lines, so only their sum tells, and only while every call is seen. An estimate's peaks are noise.
        let held = |time_ns| idle.iter().map(|it| it.at(time_ns)).sum::<f64>();
        let times = case.times_within(&seen_ns).take(if is_estimated { 1 } else { usize::MAX });
        let drained = times.map(held).fold(0.0, f64::max) - held(during_ns.end);
        lasting(&busy) + lasting(&idle).max(drained / series::seconds((during_ns.end - during_ns.start).max(1)))
    }

    /// What the lines' own blocks prove of `part`, and the lines whose blocks may only have replaced others.
    fn by_allocations(&self, part: f64) -> (Vec<Piece>, Vec<Line>) {
        let Self { subject, rise, is_estimated, .. } = *self;
        // The first census in the rise also hands out what came before it.
        let first_census =
            subject.process.history.points().find(|it| it.counters.surveyed_ns > Some(rise.during_ns.start));
        let is_early = |time_ns: &u64| *time_ns < rise.during_ns.start + rise.length_ns() / 2;
        let settled_ns = first_census.map(|it| it.time_ns).filter(|time_ns| is_estimated && is_early(time_ns));
        let during_ns = settled_ns.unwrap_or(rise.during_ns.start)..rise.during_ns.end;
        let [blocks, in_malloc] = [MALLOC_BLOCKS, MALLOC_LIVE].map(|measure| self.rates(measure, &during_ns));
        let asked = self.rates(sources::live, &rise.during_ns);
        let is_whole = subject.process.has_whole_census() && subject.counters.census.is_some();
        let heap = self.parts.filter(|_| is_whole).map(|it| it.malloc.max(0.0));

        let taken = self.mean_rates(MALLOC_TOTAL);
        let falling = self.falling(&during_ns);
        let (mut pieces, mut has_rival) = (Vec::new(), false);
        for history in self.by_line(Source::Allocations.measure(subject.counters)) {
            let (line, held) = (&history.line, history.at(rise.during_ns.end));
            let mut rate = history.rate(&during_ns);
            // It asks for enough and holds enough to be the growth, which a drifting estimate may hide.
            let could_be_it = of(&taken, line).min(held / self.seconds()) * AGREEMENT >= part;
            has_rival |= could_be_it && rate * AGREEMENT < part;
            // Whoever made an allocator reserve a region is not to blame for what others put in it.
            let takes_more = of(&asked, line) >= rate * NEW_SPACE_SHARE;
            if !takes_more || rate <= 0.0 || (is_estimated && rate * self.seconds() < held * ESTIMATE_DRIFT_SHARE) {
                continue;
            }
            if is_estimated {
                // A later census may have taken back what an earlier one gave.
                rate = rate.min(2.0 * held / self.seconds());
            }
            let blocks = of(&blocks, line);
            rate += if rate < blocks * SMALL_BLOCK { blocks * CHUNK_OVERHEAD } else { 0.0 };
            pieces.push(Piece { rate, source: Source::Allocations, history });
        }

        // Where every call was seen, a line cannot have replaced more blocks than were freed.
        let older_frees = subject.gain(&rise.during_ns, |counters| Some(counters.calls?.unmatched_frees));
        let older_frees = older_frees.filter(|_| !is_estimated);
        // From end to end like the frees, since a queue's blocks rise only until it has turned over.
        let gained = |it: LineHistory| (it.line, it.at(rise.during_ns.end) - it.at(rise.during_ns.start));
        let new_blocks: HashMap<_, _> = self.by_line(MALLOC_BLOCKS).map(gained).collect();
        let most_replaced = |piece: &Piece| match (older_frees, of(&new_blocks, &piece.history.line)) {
            (Some(frees), blocks) if blocks > 0.0 => falling + piece.rate * frees / blocks,
            _ => f64::INFINITY,
        };
        let lines: Vec<_> = pieces.iter().map(|it| Gross { rate: it.rate, most_replaced: most_replaced(it) }).collect();
        // What the calls have added and the heap has not gained took the place of older blocks.
        let older = subject.process.older_heap();
        let beyond_heap = subject.surveyed_rate(&rise.during_ns, |counters| {
            let calls = counters.calls.filter(|_| is_whole && !is_estimated)?;
            let added = calls.live_bytes.saturating_add(calls.live_blocks.saturating_mul(CHUNK_OVERHEAD as u64));
            Some(added.saturating_add(older?).saturating_sub(counters.census?.held()))
        });
        let (mut replacing, replaced) = (Vec::new(), falling.max(beyond_heap.unwrap_or(0.0)));
        for (piece, proved) in pieces.iter_mut().zip(net_of_replaced(&lines, part, replaced, has_rival)) {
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

    /// New pages go to whoever asks next, and so mostly to a line that frees its blocks while another keeps the old
    /// ones. Such a line gets no more than its own blocks bear out.
    fn hold_to_calls(&self, pieces: &mut [Piece], is_in_heap: bool, replacing: &[Line]) {
        let [taken, kept] = [MALLOC_TOTAL, MALLOC_LIVE].map(|measure| self.mean_rates(measure));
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
            if replacing.contains(line) {
                *rate = 0.0;
            } else if freed > taken / 2.0 && freed >= least_freed {
                // A trace of kept blocks, as a queue may show by chance, bears out nothing.
                let is_telling = self.is_estimated && kept * MAX_UNDERESTIMATE >= self.rise.per_second * LINE_SHARE;
                *rate = rate.min(kept * if is_telling { MAX_UNDERESTIMATE } else { 1.0 });
            }
        }
    }
}

/// How fast a line's live bytes rise, and the most of that which can have taken the place of others.
struct Gross {
    rate: f64,
    most_replaced: f64,
}

/// A queue that is older than the trace rises like a leak until it has turned over. So where lines rise by more than
/// the `measured` growth, or so much is known to be `replaced`, each is left with what it gains even if that excess
/// is all its own. With `has_rival`, a line that is not seen to rise enough may still be all the growth.
fn net_of_replaced(lines: &[Gross], measured: f64, replaced: f64, has_rival: bool) -> Vec<f64> {
    let all: f64 = lines.iter().map(|line| line.rate).sum();
    let excess = (all - measured).max(replaced);
    if excess <= 0.0 {
        return lines.iter().map(|line| line.rate).collect();
    }
    // A line that is the excess, or more than all the growth, is a queue if the others have the growth without it.
    let may_be_queue = |line: &Gross| line.most_replaced * AGREEMENT >= line.rate;
    let fits = |line: &Gross| may_be_queue(line) && (line.rate - excess).abs() <= measured * (AGREEMENT - 1.0) / 2.0;
    let is_unique = lines.iter().filter(|line| fits(line)).count() == 1;
    let is_queue = |it: &Gross| (is_unique && fits(it)) || (may_be_queue(it) && it.rate > measured * AGREEMENT);
    let queued: f64 = lines.iter().filter(|line| is_queue(line)).map(|line| line.rate).sum();
    let is_settled = (all - queued) * AGREEMENT >= measured;
    let excess = if is_settled { (excess - queued).max(0.0) } else { excess };
    let net = |it: &Gross| {
        if (is_settled || has_rival) && is_queue(it) { 0.0 } else { it.rate - excess.min(it.most_replaced) }
    };
    lines.iter().map(|line| net(line).max(0.0)).collect()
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
