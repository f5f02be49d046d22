//! Growth that no rule accounts for: how fast it is, and in which part of memory.

use std::ops::Range;

use super::growth::Source;
use super::steps::Steps;
use super::subject::{Case, Sighting, Subject, Together};
use super::thresholds::*;
use super::trend::{Rise, Trend};
use super::words::{percent, rate, size, stretch};
use super::{Cause, Finding, Severity};
use crate::format::duration;
use crate::model::ProcessId;
use crate::model::members::{Members, evenly};
use crate::model::survey::{Breakdown, Category};
use crate::model::totals::Outlook;

const IN_FILES: &str = "pages of mapped files";

struct Growing {
    rise: Rise,
    in_steps: bool,
}

/// Whether a finding says what a process's growth is. Space that is being filled may be an allocator's, and is no
/// explanation until it is known to be one block.
fn explains(finding: &Finding) -> bool {
    let is_guess = finding.cause == Cause::FirstTouch && finding.doubt.is_some();
    finding.severity == Severity::Problem || (finding.bytes_per_second.is_some() && !is_guess)
}

pub fn find(case: &Case, findings: &[Finding], tree: &Outlook) -> Option<Finding> {
    let is_told = |id| findings.iter().any(|it| explains(it) && it.processes.contains(&id));
    let sight = |subject| {
        let seen = growing(case, subject)?;
        Some(Sighting { subject, bytes: seen.rise.bytes(), seen })
    };
    let open = || case.subjects.iter().filter(|subject| case.runs_to_the_end(subject));
    let sightings = open().filter(|subject| !is_told(subject.id)).filter_map(sight).collect();
    if let Some(group) = Together::group(sightings, |_| ()).first() {
        let Sighting { subject, seen, bytes } = group.first();
        let whole = Rise { per_second: group.sum(|it| it.rise.per_second), ..seen.rise.clone() };
        let (pid, how) = (case.pid(subject.id), if seen.in_steps { "in steps" } else { "steadily" });
        let (speed, when) = (rate(seen.rise.per_second), stretch(&seen.rise.during_ns));
        let evidence = format!("Pid {pid} grew {how} by ~{speed} {when}, to {}.", size(subject.size));
        return Some(describe(case, group.processes(), whole, bytes / subject.least_rise(), evidence));
    }

    // The total may grow though no one process does: by many small rises, by new processes, or by shared pages.
    let rise = Rise { during_ns: tree.growth_during_ns.clone(), per_second: tree.growth?.bytes_per_second };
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
    let (total, speed, when) = (tree.total.pss()? as f64, rate(rise.per_second), stretch(&rise.during_ns));
    let evidence = format!("The total PSS grew by ~{speed} {when}, to ~{}.", size(total));
    let times_least = rise.bytes() / (total * LEAST_RISE_SHARE).max(LEAST_RISE_BYTES);
    all.first()?;
    Some(describe(case, all.iter().map(|subject| subject.id).collect(), rise, times_least, evidence))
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
    parts(case, &all, &rise.during_ns).first().is_some_and(|&(name, share)| name == IN_FILES && share > 0.5)
}

/// Whether Python's imports have most of a rise.
pub fn is_importing<'a>(case: &Case, subjects: impl IntoIterator<Item = &'a Subject<'a>>, rise: &Rise) -> bool {
    let imported = |subject: &Subject, source: Source| {
        let courses = case.courses(subject, source.measure(subject)).into_iter().filter(|it| it.line.importing);
        courses.map(|it| it.at(rise.during_ns.end) - it.at(rise.during_ns.start)).sum::<f64>()
    };
    let most = |subject| imported(subject, Source::Faults).max(imported(subject, Source::Allocations));
    rise.length_ns() < LONGEST_IMPORT_NS && subjects.into_iter().map(most).sum::<f64>() >= rise.bytes() / 2.0
}

/// `times_least` is the rise over the least that counts.
fn describe(case: &Case, processes: Vec<ProcessId>, rise: Rise, times_least: f64, evidence: String) -> Finding {
    let is_lasting = rise.length_ns() >= LASTING_NS && times_least >= LASTING_OVER_LEAST;
    let parts = parts(case, &processes, &rise.during_ns);
    let part = parts.first().map(|(name, _)| format!(", mostly in {name}")).unwrap_or_default();
    let shares = parts.iter().map(|(name, share)| format!("{} in {name}", percent(*share, 1.0)));
    let shares = shares.reduce(|one, next| format!("{one}, {next}"));
    let (speed, who) = (rate(rise.per_second), case.who(&processes));
    Finding {
        cause: Cause::Unexplained,
        severity: if is_lasting { Severity::Problem } else { Severity::Note },
        processes,
        bytes: rise.bytes() as u64,
        bytes_per_second: Some(rise.per_second),
        stack: None,
        summary: format!("Memory grows by ~{speed} in {who}{part}; the cause is not known."),
        evidence: [evidence]
            .into_iter()
            .chain(shares.map(|it| format!("By the surveys, the growth is {it}.")))
            .collect(),
        related: Vec::new(),
        advice: vec![
            "Look at which lines lead by page faults and by live bytes, and check whether their results are kept."
                .into(),
        ],
        doubt: (!is_lasting).then(|| {
            format!("It was seen for {}, and may still settle. Trace for longer.", duration(rise.length_ns()))
        }),
        during_ns: rise.during_ns,
    }
}

/// The parts of memory that grew in a time, each with its share, the largest first.
pub fn parts(case: &Case, processes: &[ProcessId], during_ns: &Range<u64>) -> Vec<(&'static str, f64)> {
    const MOMENTS: usize = 32;
    let totals = Members::with_ids(case.snapshot, processes).totals(&evenly(during_ns.start, during_ns.end, MOMENTS));
    let mut surveyed = totals.iter().filter(|total| total.is_whole()).filter_map(|total| total.breakdown);
    let Some((first, last)) = surveyed.next().zip(surveyed.next_back()) else { return Vec::new() };
    let gain = |category: Category| {
        let bytes = |all: Breakdown| all[category].map_or(0, |it| if processes.len() == 1 { it.rss } else { it.pss });
        (category.names().phrase, bytes(last).saturating_sub(bytes(first)) as f64)
    };
    let mut parts = Category::ALL.map(gain).to_vec();
    let all: f64 = parts.iter().map(|(_, bytes)| bytes).sum();
    parts.retain(|(_, bytes)| *bytes > all / 20.0);
    parts.sort_by(|a, b| b.1.total_cmp(&a.1));
    parts.into_iter().map(|(name, bytes)| (name, bytes / all)).collect()
}
