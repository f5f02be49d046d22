//! Says why memory grows: pure rules over a snapshot, so that better rules improve old recordings too.
//!
//! Each rule looks at one process at a time, and what it sees at the same place in several becomes one finding.
//! `thresholds` holds every number that decides a verdict.

mod allocators;
mod backed;
mod copy_on_write;
mod cycles;
mod duplicated;
mod finding;
mod fragmentation;
mod growth;
mod habits;
mod leak;
mod lines;
mod notes;
mod subject;
#[cfg(test)]
mod tests;
mod thresholds;
mod trend;
mod words;

use std::cmp::Reverse;

pub use finding::{Cause, Diagnosis, Finding, Related, Severity};
pub use lines::name as place_name;
use subject::Case;
use trend::Trend;

use crate::format::duration;
use crate::snapshot::Snapshot;

const MOST_FINDINGS: usize = 32;

pub fn diagnose(snapshot: &Snapshot) -> Diagnosis {
    let case = Case::new(snapshot);
    let (mut findings, garbage) = cycles::find(&case);
    // A heap that waits for the collector is half free after each collection.
    let collecting: Vec<_> = garbage.bytes.keys().copied().collect();
    findings.extend(leak::find(&case, &garbage));
    findings.extend(fragmentation::find(&case, &collecting));
    findings.extend(duplicated::find(&case));
    findings.extend(copy_on_write::find(&case));
    findings.extend(backed::find(&case));
    let places =
        findings.iter().flat_map(|it| it.stack.into_iter().chain(it.related.iter().map(|related| related.stack)));
    let explained: Vec<_> = places.map(|stack| case.lines.of(stack)).collect();
    findings.extend(notes::retained(&case, &explained));
    findings.extend(notes::churn(&case));
    findings.sort_by_key(|finding| (finding.severity, Reverse(finding.bytes)));
    findings.truncate(MOST_FINDINGS);

    let (caveats, is_early) = (caveats(&case, &findings), snapshot.time_ns < thresholds::LEAST_RISE_NS);
    let verdict = match findings.first().filter(|finding| finding.severity == Severity::Problem) {
        Some(problem) => problem.summary.clone(),
        None if is_early => {
            format!("Too early to tell: {} is too short to see lasting growth.", duration(snapshot.time_ns))
        }
        None if findings.iter().any(|it| it.bytes_per_second.is_some()) || !caveats.is_empty() => {
            format!("No problem was found in {}, though memory is not yet steady.", duration(snapshot.time_ns))
        }
        None => format!("No problem was found: nothing grew steadily in {}.", duration(snapshot.time_ns)),
    };
    Diagnosis { verdict, findings, caveats }
}

/// Growth that no finding speaks of.
fn caveats(case: &Case, findings: &[Finding]) -> Vec<String> {
    let is_told = |id| {
        findings
            .iter()
            .any(|it| (it.severity == Severity::Problem || it.bytes_per_second.is_some()) && it.processes.contains(id))
    };
    let (mut levelling, mut unexplained) = (Vec::new(), Vec::new());
    for subject in case.subjects.iter().filter(|subject| !is_told(&subject.id)) {
        match &subject.trend {
            Trend::Flat => {}
            Trend::Levelling(rise) => levelling.push((subject.id, subject.latest_rate(rise))),
            Trend::Rising(rise) => unexplained.push((subject.id, rise.per_second)),
        }
    }
    let told = |growing: Vec<_>, rest: &str| {
        let (processes, rates): (Vec<_>, Vec<f64>) = growing.into_iter().unzip();
        let (who, rate) = (case.who(&processes), words::rate(rates.iter().sum()));
        (!processes.is_empty()).then(|| format!("Memory grows by ~{rate} in {who}, {rest}"))
    };
    let levelling =
        told(levelling, "but ever more slowly, like a cache that is filling. Trace for longer to see it stop.");
    let unexplained =
        told(unexplained, "and that may be free space which its heap will reuse. Trace for longer to tell.");
    levelling.into_iter().chain(unexplained).collect()
}
