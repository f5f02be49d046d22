//! Growth that no rule accounts for: how fast it is, and in which part of memory.

use std::iter::once;
use std::ops::Range;

use super::finding::{Cause, Claim, Doubt, Evidence, Finding, Remedy, Severity};
use super::growers;
use super::observations::{Cohort, Observation};
use super::sources::Source;
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::members::evenly;
use crate::analysis::{Least, Members, Outlook, Rise, State, Trend, timeline};
use crate::model::{Breakdown, Category, ProcessId};

/// Whether a finding says what a process's growth is. Space that is being filled may be an allocator's, and is no
/// explanation until it is known to be one block.
fn explains(finding: &Finding) -> bool {
    let is_guess = finding.cause() == Cause::FirstTouch && !finding.doubts.is_empty();
    finding.severity == Severity::Problem || (finding.bytes_per_second.is_some() && !is_guess)
}

pub fn find<'a>(case: &'a Case, findings: &[Finding], tree: &Outlook) -> Option<Finding> {
    let is_told = |id| findings.iter().any(|it| explains(it) && it.processes.contains(&id));
    let observe = |subject: &'a Subject| {
        let seen = subject.rise().filter(|rise| !is_importing(case, [subject], rise))?;
        Some(Observation { subject, bytes: seen.bytes(), seen })
    };
    let open = || case.subjects.iter().filter(|subject| case.runs_to_the_end(subject));
    let observations = open().filter(|subject| !is_told(subject.id)).filter_map(observe).collect();
    if let Some(group) = Cohort::group(observations, |_| ()).first() {
        let Observation { subject, seen, .. } = group.first();
        let whole = Rise { per_second: group.sum(|it| it.per_second), ..seen.clone() };
        let evidence = Evidence::ProcessGrew { share: 1.0, size: subject.size, in_steps: subject.is_in_steps(seen) };
        let is_lasting = is_lasting(&subject.trend, subject.least());
        return Some(describe(case, subject, group.processes(), whole, is_lasting, evidence));
    }

    // The total may grow though no one process does: by many small rises, by new processes, or by shared pages.
    let rise = tree.trend.rising()?;
    let is_accounted =
        findings.iter().any(|it| explains(it) && it.processes.iter().any(|&id| open().any(|it| it.id == id)))
            || open().any(|subject| subject.trend.state == State::Levelling)
            || is_importing(case, open(), &rise)
            || is_file_cache(case, &rise);
    if is_accounted || !case.is_near_the_end(rise.during_ns.end) {
        return None;
    }
    if let Some(copying) = super::copy_on_write::of_total(case, &rise) {
        return Some(copying);
    }
    let mut all: Vec<_> = open().collect();
    all.sort_by(|a, b| b.size.total_cmp(&a.size));
    let (size, ids) = (tree.total.pss()? as f64, all.iter().map(|subject| subject.id).collect());
    let is_lasting = is_lasting(&tree.trend, Least::OfSize(size));
    Some(describe(case, all.first()?, ids, rise, is_lasting, Evidence::TotalGrew { size }))
}

/// Whether it is more than a healthy job's last few steps.
pub fn is_lasting(trend: &Trend, least: Least) -> bool {
    let (length_ns, is_clear) = (trend.rise.length_ns(), trend.high() <= Some(trend.rise.per_second * CLEAR_RATE));
    is_clear && length_ns >= LASTING_NS && trend.rise.bytes() >= least.over(length_ns) * LASTING_OVER_MIN
}

/// Whether a rise of the total is mostly pages of files.
pub fn is_file_cache(case: &Case, rise: &Rise) -> bool {
    let all: Vec<_> = case.subjects.iter().map(|subject| subject.id).collect();
    categories(case, &all, &rise.during_ns).first().is_some_and(|&(it, share)| it == Category::File && share > 0.5)
}

/// Whether Python's imports have most of a rise.
pub fn is_importing<'a>(case: &Case, subjects: impl IntoIterator<Item = &'a Subject<'a>>, rise: &Rise) -> bool {
    let imported = |subject: &Subject, source: Source| {
        let histories =
            case.by_line(subject, source.measure(subject.counters)).into_iter().filter(|it| it.line.importing);
        histories.map(|it| it.at(rise.during_ns.end) - it.at(rise.during_ns.start)).sum::<f64>()
    };
    let most = |subject| imported(subject, Source::Faults).max(imported(subject, Source::Allocations));
    rise.length_ns() < LONGEST_IMPORT_NS && subjects.into_iter().map(most).sum::<f64>() >= rise.bytes() / 2.0
}

fn describe(
    case: &Case,
    first: &Subject,
    processes: Vec<ProcessId>,
    rise: Rise,
    is_lasting: bool,
    evidence: Evidence,
) -> Finding {
    let (severity, categories) =
        (if is_lasting { Severity::Problem } else { Severity::Note }, categories(case, &processes, &rise.during_ns));
    let begun = first.finding(Claim::Unexplained(categories.first().map(|(category, _)| *category)), severity);
    Finding {
        processes,
        bytes: rise.bytes() as u64,
        bytes_per_second: Some(rise.per_second),
        during_ns: rise.during_ns,
        evidence: once(evidence).chain((!categories.is_empty()).then_some(Evidence::Categories(categories))).collect(),
        remedies: vec![Remedy::InspectLines],
        doubts: (!is_lasting).then_some(Doubt::MaySettle).into_iter().collect(),
        ..begun
    }
}

pub fn main_category(case: &Case, processes: &[ProcessId], during_ns: &Range<u64>) -> Option<Category> {
    categories(case, processes, during_ns).first().map(|(category, _)| *category)
}

/// Those that grew in a time, each with its share, the largest first.
fn categories(case: &Case, processes: &[ProcessId], during_ns: &Range<u64>) -> Vec<(Category, f64)> {
    const MOMENTS: usize = 32;
    let moments = evenly(during_ns.start, during_ns.end, MOMENTS);
    let totals = timeline::totals(&Members::with_ids(case.snapshot, processes), &moments);
    let mut surveyed = totals.iter().filter(|total| total.is_whole()).filter_map(|total| total.breakdown);
    let Some((first, last)) = surveyed.next().zip(surveyed.next_back()) else { return Vec::new() };
    let gain = |category: Category| {
        let bytes = |all: Breakdown| all[category].map_or(0, |it| if processes.len() == 1 { it.rss } else { it.pss });
        (category, bytes(last).saturating_sub(bytes(first)) as f64)
    };
    growers::shares(Category::ALL.map(gain).into())
}
