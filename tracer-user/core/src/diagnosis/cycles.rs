//! Large blocks that wait for Python's cyclic collector.

use foldhash::HashMap;

use super::finding::{Claim, Evidence, Finding, Remedy, Severity};
use super::observations::{Cohort, Observation};
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::{Line, LineHistory, Measure, series};
use crate::model::{Frees, ProcessId, SiteKind, StackId};

/// A large block can be seen as a call, as its mapping, or as the part of the heap that it took. Whichever saw most
/// of a line's blocks speaks for it.
const VIEWS: [Measure; 3] = [
    |site, levels| site.counts_as_allocation().then_some(levels.collected_bytes),
    |site, levels| (site.kind == SiteKind::Mmap).then_some(levels.collected_bytes),
    |site, levels| (site.kind == SiteKind::Brk).then_some(levels.collected_bytes),
];

struct Waiting {
    line: Line,
    stack: StackId,
    collected: Frees,
    freed: Frees,
    mean_size: f64,
}

/// What the findings account for, so that no other rule tells of it again.
#[derive(Default)]
pub struct Garbage {
    pub lines: Vec<Line>,
    /// What waits on average.
    pub bytes: HashMap<ProcessId, f64>,
}

pub fn find(case: &Case) -> (Vec<Finding>, Garbage) {
    let mut observations = Vec::new();
    for subject in &case.subjects {
        let mut own: Vec<_> = VIEWS.into_iter().flat_map(|view| observe(case, subject, view)).collect();
        own.sort_by(|a, b| a.seen.line.cmp(&b.seen.line).then(b.bytes.total_cmp(&a.bytes)));
        own.dedup_by_key(|observation| observation.seen.line);
        // Several lines may feed one cycle, so it is their sum that must matter.
        let waiting: f64 = own.iter().map(|observation| observation.bytes).sum();
        let blocks = own.iter().map(|it| it.bytes * it.seen.collected.blocks as f64 / it.seen.collected.bytes as f64);
        let least = own.first().map_or(0.0, |it| it.seen.mean_size * WAITING_SHARE).max(MIN_WAITING_BYTES);
        if waiting >= least && blocks.sum::<f64>() >= MIN_WAITING_BLOCKS {
            let most = own.iter().map(|observation| observation.bytes).fold(0.0, f64::max);
            observations.extend(own.into_iter().filter(|observation| observation.bytes >= most * LINE_SHARE));
        }
    }
    let groups = Cohort::group(observations, |seen| seen.line);
    let mut garbage = Garbage { lines: groups.iter().map(|it| it.first().seen.line).collect(), ..Garbage::default() };
    for observation in groups.iter().flat_map(|group| &group.0) {
        *garbage.bytes.entry(observation.subject.id).or_default() += observation.bytes;
    }
    (groups.iter().map(describe).collect(), garbage)
}

fn observe<'a>(case: &Case, subject: &'a Subject<'a>, view: Measure) -> Vec<Observation<'a, Waiting>> {
    let observation = |history: &LineHistory| {
        // An interpreter that exits collects all that it still has.
        let series = history.within(&subject.during_ns);
        let first_ns = series.iter().find(|point| point.1 > 0.0)?.0;
        let counters = history.counters(case.snapshot);
        let (collected, freed) = (counters.collected, counters.large_frees);
        let allocated = |time_ns| {
            history.sites.iter().map(|&id| case.snapshot.checkpoints.at(id, time_ns).allocations).sum::<f32>()
        };
        let goes_on = allocated(subject.during_ns.end) > allocated(first_ns);
        if !goes_on || (collected.bytes as f64) < freed.bytes as f64 * COLLECTED_SHARE || collected.bytes == 0 {
            return None;
        }
        // Little's law: what waits on average is what passes through, times how long each block stays.
        let start_ns = series.iter().map(|point| point.0).take_while(|&ns| allocated(ns) == 0.0).last();
        let during_ns = start_ns.unwrap_or(subject.during_ns.start)..subject.exit_ns().unwrap_or(subject.during_ns.end);
        let block_seconds = collected.lifetime_us as f64 / 1e6;
        let waiting = block_seconds / series::seconds(during_ns.end.saturating_sub(during_ns.start).max(1));
        let sizes = subject.series(|counters| counters.memory.rss);
        let sizes = series::within(&sizes, &during_ns);
        let mean_size = sizes.iter().map(|point| point.1).sum::<f64>() / sizes.len().max(1) as f64;
        let bytes = (waiting * collected.bytes as f64 / collected.blocks.max(1) as f64).min(mean_size);
        let stack = case.stack(history.gainers(case.snapshot, &(0..subject.during_ns.end), view)[0].0);
        Some(Observation { subject, bytes, seen: Waiting { line: history.line, stack, collected, freed, mean_size } })
    };
    let histories = case.by_line(subject, view);
    histories.iter().filter(|history| history.line.known && !history.line.importing).filter_map(observation).collect()
}

fn describe(group: &Cohort<Waiting>) -> Finding {
    let &Observation { bytes, seen: Waiting { stack, collected, freed, mean_size, .. }, .. } = group.first();
    let blocks = collected.blocks.max(1);
    let (block_bytes, lifetime_ns) = (collected.bytes / blocks, (collected.lifetime_us / blocks).saturating_mul(1000));
    let mut finding = group.finding(Claim::Garbage { block_bytes, lifetime_ns }, Severity::Problem);
    finding.stack = Some(stack);
    finding.evidence = vec![
        Evidence::Collected { collected, share: collected.bytes as f64 / freed.bytes as f64 },
        Evidence::ShareOfMeanSize { share: bytes / mean_size, mean_size },
    ];
    finding.remedies = vec![Remedy::BreakCycle, Remedy::SaveGarbage, Remedy::CollectOften];
    finding
}
