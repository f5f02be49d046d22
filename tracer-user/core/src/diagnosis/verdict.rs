//! The one sentence that opens a report. It says that there is no problem only if nothing is seen to grow.

use super::steps::Steps;
use super::subject::Case;
use super::thresholds::{LEAST_RISE_NS, PAUSE_SHARE};
use super::trend::{Rise, Trend};
use super::words::{rate, size, stretch};
use super::{Cause, Diagnosis, Finding, Severity, unexplained};
use crate::format::duration;
use crate::model::totals::Outlook;

/// `findings` are in their final order.
pub fn conclude(case: &Case, findings: Vec<Finding>, tree: &Outlook) -> Diagnosis {
    let time = duration(case.snapshot.time_ns);
    let problem = findings.iter().find(|it| it.severity == Severity::Problem);
    // A leak is a note once its process has gone.
    let growing = || findings.iter().filter(|it| it.bytes_per_second.is_some() && it.cause != Cause::Leak);
    let leading = problem.or(growing().find(|it| it.cause == Cause::Unexplained)).or(growing().next());
    let mut caveats: Vec<_> = levelling(case, &findings).into_iter().collect();
    let unsteady = match leading {
        Some(finding) => Some(finding.summary.clone()),
        None if case.snapshot.time_ns < LEAST_RISE_NS => {
            Some(format!("Too early to tell: {time} is too short to see lasting growth."))
        }
        None => caveats.pop().or_else(|| total(case, tree)).or_else(|| few_steps(case)),
    };
    let is_steady = unsteady.is_none();
    let verdict = unsteady.unwrap_or_else(|| match tree.growth {
        Some(_) => {
            format!("No problem was found: memory stopped growing after {}.", duration(tree.growth_during_ns.end))
        }
        None if findings.iter().any(|it| it.cause == Cause::Leak) => {
            format!("No problem was found in {time}: what grew has exited.")
        }
        None => format!("No problem was found: nothing grew steadily in {time}."),
    });
    Diagnosis { verdict, is_steady, findings, caveats }
}

fn levelling(case: &Case, findings: &[Finding]) -> Option<String> {
    let is_told = |id| {
        let mut telling =
            findings.iter().filter(|it| it.severity == Severity::Problem || it.bytes_per_second.is_some());
        telling.any(|it| it.processes.contains(&id))
    };
    let (mut processes, mut speed, mut during_ns) = (Vec::new(), 0.0, None);
    for subject in case.subjects.iter().filter(|it| case.runs_to_the_end(it) && !is_told(it.id)) {
        let Trend::Levelling(rise) = &subject.trend else { continue };
        let latest = subject.latest_rate(rise);
        // One that has come to a halt is a step.
        if latest > rise.per_second * PAUSE_SHARE {
            processes.push(subject.id);
            speed += latest;
            during_ns.get_or_insert(rise.during_ns.clone());
        }
    }
    let part = unexplained::parts(case, &processes, &during_ns?).first().map(|(name, _)| format!(", mostly in {name}"));
    Some(format!(
        "Memory grows by ~{} in {}{}, but ever more slowly, like a cache that is filling. Trace for longer to see \
         whether it stops.",
        rate(speed),
        case.who(&processes),
        part.unwrap_or_default()
    ))
}

/// Growth of the total that has no finding: that of imports, of mapped files, or of processes too young to be judged.
fn total(case: &Case, tree: &Outlook) -> Option<String> {
    let rise = Rise { during_ns: tree.growth_during_ns.clone(), per_second: tree.growth?.bytes_per_second };
    if case.subjects.iter().any(|subject| subject.has_only_stepped(&rise)) {
        return few_steps(case);
    }
    let why = match unexplained::is_importing(case, &case.subjects, &rise) {
        true => ", mostly while Python imports modules. Trace for longer to see what follows",
        false if unexplained::is_file_cache(case, &rise) => {
            ", mostly in pages of mapped files, which the kernel can take back"
        }
        false => "; the cause is not known",
    };
    case.is_near_the_end(rise.during_ns.end).then(|| format!("Memory grows by ~{}{why}.", rate(rise.per_second)))
}

/// A process that has exited takes no further step.
fn few_steps(case: &Case) -> Option<String> {
    let running = case.subjects.iter().filter(|it| it.exit_ns().is_none() || it.was_killed());
    let stepped = running.filter(|it| case.runs_to_the_end(it)).filter_map(|subject| match subject.steps()? {
        Steps::Few { bytes, during_ns } => Some((subject, bytes, during_ns)),
        Steps::Repeated(rise) => Some((subject, rise.bytes(), rise.during_ns)),
    });
    let (subject, bytes, during_ns) = stepped.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let when = if during_ns.is_empty() { format!("at {}", duration(during_ns.end)) } else { stretch(&during_ns) };
    let part =
        unexplained::parts(case, &[subject.id], &subject.during_ns).first().map(|it| format!(", mostly in {}", it.0));
    Some(format!(
        "Too early to tell: pid {} rose by ~{} {when}{}, and {} is too short to tell a step from lasting growth.",
        case.pid(subject.id),
        size(bytes),
        part.unwrap_or_default(),
        duration(case.snapshot.time_ns)
    ))
}
