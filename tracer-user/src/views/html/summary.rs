//! The words at the head of the page: what was traced, the verdict and the findings.

use std::time::{Duration, UNIX_EPOCH};

use alloctop_core::diagnosis::{self, Diagnosis};
use alloctop_core::format::{counted, duration};
use alloctop_core::merge::Job;
use alloctop_core::model::survey::Category;
use alloctop_core::model::totals::Outlook;
use alloctop_core::model::{LIFETIME_BOUNDS_NS, SIZE_BOUNDS, Snapshot};
use serde::Serialize;

use super::processes::Roster;
use super::stacks::{Stack, Stacks};
use super::text;
use crate::views::{labels, memory, ranks};

const MOST_WARNINGS: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    command: String,
    traced: String,
    verdict: String,
    outlook: String,
    warnings: Vec<String>,
    caveats: Vec<String>,
    about: Vec<String>,
    duration: u64,
    process_count: usize,
    unlisted: usize,
    kinds: [&'static str; 6],
    size_bounds: [u64; 5],
    lifetime_bounds: [u64; 5],
}

impl Summary {
    pub fn new(snapshot: &Snapshot, diagnosis: &Diagnosis, roster: &Roster) -> Self {
        let Snapshot { trace, processes, .. } = snapshot;
        let started = date(trace.started_unix_ns);
        let (traced, host) = (counted(processes.len() as u64, "process"), text(&trace.host));
        let (time, mode) = (duration(snapshot.time_ns), labels::mode(trace.mode));

        let mut warnings = labels::warnings(snapshot);
        if warnings.len() > MOST_WARNINGS {
            let rest = warnings.drain(MOST_WARNINGS..).len();
            warnings.push(format!("{rest} more are in the text report"));
        }
        let lost = counted(snapshot.lost_events, "event");
        let about = [
            Some(format!("Tracing {}; {lost} lost.", labels::ending(snapshot.ending))),
            memory::older_heap(processes.rows()),
            Some(format!(
                "The kernel was {}. alloctop {} wrote this page.",
                text(&trace.kernel),
                env!("CARGO_PKG_VERSION")
            )),
        ];
        Self {
            command: processes.rows().first().map(|root| text(&labels::command(&root.info))).unwrap_or_default(),
            traced: format!("{traced} on {host}, traced for {time} in {mode} mode from {started}"),
            verdict: diagnosis.verdict.clone(),
            outlook: outlook(snapshot, diagnosis),
            warnings,
            caveats: diagnosis.caveats.clone(),
            about: about.into_iter().flatten().collect(),
            duration: snapshot.time_ns,
            process_count: processes.len(),
            unlisted: processes.len() - roster.branches.len(),
            kinds: Category::ALL.map(|category| category.names().label),
            size_bounds: SIZE_BOUNDS,
            lifetime_bounds: LIFETIME_BOUNDS_NS,
        }
    }

    pub fn of_job(job: &Job) -> Self {
        let about = [
            format!("{} lost.", counted(job.lost_events(), "event")),
            "The report of one recording alone has its timeline, its processes and its heap map.".into(),
            format!("alloctop {} wrote this page.", env!("CARGO_PKG_VERSION")),
        ];
        Self {
            command: job.root.as_ref().map(|root| text(&labels::command(root))).unwrap_or_default(),
            traced: format!("{}, from {}", ranks::traced(job), date(job.started_unix_ns)),
            verdict: job.verdict.clone(),
            outlook: ranks::prospect(job).unwrap_or_default(),
            warnings: job.warnings.clone(),
            caveats: job.caveats.clone(),
            about: about.into(),
            duration: job.duration_ns,
            process_count: job.processes(),
            unlisted: job.processes(),
            kinds: Category::ALL.map(|category| category.names().label),
            size_bounds: SIZE_BOUNDS,
            lifetime_bounds: LIFETIME_BOUNDS_NS,
        }
    }
}

fn date(unix_ns: u64) -> String {
    let date = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(unix_ns));
    date.to_string().replace('T', " ").replace('Z', " UTC")
}

fn outlook(snapshot: &Snapshot, diagnosis: &Diagnosis) -> String {
    let tree = Outlook::of_tree(snapshot);
    if tree.total.pss().is_none() {
        return format!("{} {}", memory::freshness(&tree.total), memory::prospect(&tree, diagnosis));
    }
    let when = if memory::is_past(snapshot) { "At its largest, after" } else { "After" };
    let (time, size) = (duration(tree.total.time_ns), memory::size(&tree.total));
    format!("{when} {time}, the job held {size}. {}", memory::prospect(&tree, diagnosis))
}

#[derive(Serialize)]
pub struct Finding {
    cause: &'static str,
    title: &'static str,
    severity: &'static str,
    summary: String,
    evidence: Vec<String>,
    advice: Vec<String>,
    doubt: Option<String>,
    who: String,
    pids: Vec<u32>,
    /// Those of them that the page lists.
    processes: Vec<usize>,
    during: [u64; 2],
    stack: Option<Stack>,
    related: Vec<(String, Stack)>,
}

impl Finding {
    /// With no processes yet.
    pub fn new(finding: &diagnosis::Finding, who: String, stacks: &mut Stacks) -> Self {
        Self {
            cause: finding.cause.name(),
            title: finding.cause.title(),
            severity: finding.severity.name(),
            summary: finding.summary.clone(),
            evidence: finding.evidence.clone(),
            advice: finding.advice.clone(),
            doubt: finding.doubt.clone(),
            who,
            pids: Vec::new(),
            processes: Vec::new(),
            during: [finding.during_ns.start, finding.during_ns.end],
            stack: finding.stack.map(|stack| stacks.add(stack)),
            related: finding.related.iter().map(|related| (related.part.clone(), stacks.add(related.stack))).collect(),
        }
    }
}

pub fn findings(snapshot: &Snapshot, diagnosis: &Diagnosis, roster: &Roster, stacks: &mut Stacks) -> Vec<Finding> {
    let findings = diagnosis.findings.iter().map(|finding| Finding {
        pids: finding.processes.iter().map(|&id| snapshot.processes[id].info.pid).collect(),
        processes: finding.processes.iter().filter_map(|&id| roster.row(id)).collect(),
        ..Finding::new(finding, labels::pids(snapshot, &finding.processes), stacks)
    });
    findings.collect()
}
