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
use crate::analysis::{Members, Outlook, Rise, Steps, Trend, growth, timeline};
use crate::model::{Breakdown, Category, ProcessId};

struct Growing {
    rise: Rise,
    in_steps: bool,
}

/// Whether a finding says what a process's growth is. Space that is being filled may be an allocator's, and is no
/// explanation until it is known to be one block.
fn explains(finding: &Finding) -> bool {
    let is_guess = finding.cause() == Cause::FirstTouch && !finding.doubts.is_empty();
    finding.severity == Severity::Problem || (finding.bytes_per_second.is_some() && !is_guess)
}

pub fn find(case: &Case, findings: &[Finding], tree: &Outlook) -> Option<Finding> {
    let is_told = |id| findings.iter().any(|it| explains(it) && it.processes.contains(&id));
    let observe = |subject| {
        let seen = growing(case, subject)?;
        Some(Observation { subject, bytes: seen.rise.bytes(), seen })
    };
    let open = || case.subjects.iter().filter(|subject| case.runs_to_the_end(subject));
    let observations = open().filter(|subject| !is_told(subject.id)).filter_map(observe).collect();
    if let Some(group) = Cohort::group(observations, |_| ()).first() {
        let Observation { subject, seen, bytes } = group.first();
        let whole = Rise { per_second: group.sum(|it| it.rise.per_second), ..seen.rise.clone() };
        let evidence =
            Evidence::ProcessGrew { rate: seen.rise.per_second, size: subject.size, in_steps: seen.in_steps };
        return Some(describe(case, subject, group.processes(), whole, bytes / subject.least_rise(), evidence));
    }

    // The total may grow though no one process does: by many small rises, by new processes, or by shared pages.
    let rise = tree.growth.clone().filter(|growth| !growth.is_levelling)?.rise;
    let is_accounted =
        findings.iter().any(|it| explains(it) && it.processes.iter().any(|&id| open().any(|it| it.id == id)))
            || open().any(|subject| matches!(subject.trend, Trend::Levelling(_)) || subject.has_only_stepped(&rise))
            || is_importing(case, open(), &rise)
            || is_file_cache(case, &rise);
    if is_accounted || !case.is_near_the_end(rise.during_ns.end) {
        return None;
    }
    let mut all: Vec<_> = open().collect();
    all.sort_by(|a, b| b.size.total_cmp(&a.size));
    let (size, ids) = (tree.total.pss()? as f64, all.iter().map(|subject| subject.id).collect());
    let times_least = rise.bytes() / growth::least_rise(size);
    Some(describe(case, all.first()?, ids, rise, times_least, Evidence::TotalGrew { size }))
}

fn growing(case: &Case, subject: &Subject) -> Option<Growing> {
    let growing = match (&subject.trend, subject.steps()) {
        (Trend::Rising(rise), _) => Growing { rise: rise.clone(), in_steps: false },
        (Trend::Flat, Some(Steps::Repeated(rise))) => Growing { rise, in_steps: true },
        _ => return None,
    };
    (!is_importing(case, [subject], &growing.rise)).then_some(growing)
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

/// `times_least` is the rise over the least that counts.
fn describe(
    case: &Case,
    first: &Subject,
    processes: Vec<ProcessId>,
    rise: Rise,
    times_least: f64,
    evidence: Evidence,
) -> Finding {
    let is_lasting = rise.length_ns() >= LASTING_NS && times_least >= LASTING_OVER_MIN;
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
