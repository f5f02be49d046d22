//! The JSON report. Its fields are a public interface: add to them, and never change one.

mod findings;
mod job;
mod memory;
mod processes;
mod ranks;
mod sites;

use std::io::{self, BufWriter, Write};

use serde::{Serialize, Serializer};

use self::findings::{Concerned, Finding};
pub use self::job::JobWriter;
use self::memory::Tree;
use self::ranks::Ranks;
pub(crate) use self::sites::Frame;
use alloctop_core::diagnosis::{Diagnosis, diagnose};
use alloctop_core::merge::Comparison;
use alloctop_core::model::{Ending, Id, ProcessId, Reach, Snapshot};

use self::sites::sorted_places;
use super::{ReportOptions, labels};

const SCHEMA: u32 = 1;

pub fn write(snapshot: &Snapshot, options: &ReportOptions, out: &mut dyn Write) -> io::Result<()> {
    write_as(ending(snapshot.ending), snapshot, options, out)
}

/// For a live trace, where the lack of an ending is no mishap.
pub fn write_so_far(snapshot: &Snapshot, options: &ReportOptions, out: &mut dyn Write) -> io::Result<()> {
    write_as(snapshot.ending.map_or("running", |_| ending(snapshot.ending)), snapshot, options, out)
}

/// Sites are written as they are made, so the memory needed does not grow with the depth of their stacks.
fn write_as(ending: &'static str, snapshot: &Snapshot, options: &ReportOptions, out: &mut dyn Write) -> io::Result<()> {
    let (places, diagnosis) = (sorted_places(snapshot, options), diagnose(snapshot));
    let (comparison, ranks) = (Comparison::of(snapshot, &diagnosis), snapshot.working_ranks());
    let source = Source { recording: 0, host: &snapshot.trace.host, first_id: 0 };
    let process = |&id: &ProcessId| (source, (id, snapshot.processes[id].info.pid, ranks[id.index()]));
    let findings = diagnosis.findings.iter().map(|finding| {
        Finding::new(&snapshot.stacks, finding, Concerned::new(finding.processes.iter().map(process)), options)
    });
    let report = Report {
        schema: SCHEMA,
        recording: Recording { ending, ..Recording::new(snapshot, &diagnosis) },
        processes: Streamed(processes::list(snapshot, source)),
        sites: Streamed(sites::list(snapshot, source, &places, options)),
        findings: findings.collect(),
        ranks: Ranks::new(&comparison, &[source]),
    };
    let mut out = BufWriter::with_capacity(1 << 16, out);
    serde_json::to_writer(&mut out, &report)?;
    writeln!(out)?;
    out.flush()
}

/// Where a recording's processes stand among those of all that the report has.
#[derive(Clone, Copy)]
struct Source<'a> {
    recording: usize,
    host: &'a str,
    first_id: usize,
}

impl Source<'_> {
    fn id(self, process: ProcessId) -> usize {
        self.first_id + process.index()
    }
}

fn cgroup(reach: &Reach) -> Option<&str> {
    if let Reach::Cgroup(path) = reach { Some(path) } else { None }
}

fn ending_signal(ending: Option<Ending>) -> Option<i32> {
    if let Some(Ending::Signal(number)) = ending { Some(number) } else { None }
}

fn ending(ending: Option<Ending>) -> &'static str {
    match ending {
        Some(Ending::AllExited) => "all_exited",
        Some(Ending::DurationReached) => "duration",
        Some(Ending::Signal(_)) => "signal",
        Some(Ending::Quit) => "quit",
        Some(Ending::StretchEnded) => "stretch",
        None => "abrupt",
    }
}

struct Streamed<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Streamed<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

#[derive(Serialize)]
struct Report<'a, Processes, Sites> {
    schema: u32,
    #[serde(flatten)]
    recording: Recording<'a>,
    processes: Processes,
    sites: Sites,
    findings: Vec<Finding<'a>>,
    #[serde(flatten)]
    ranks: Ranks<'a>,
}

/// What belongs to one trace on one host.
#[derive(Serialize)]
struct Recording<'a> {
    host: &'a str,
    kernel: &'a str,
    mode: &'static str,
    all: bool,
    cgroup: Option<&'a str>,
    started_unix_ns: u64,
    duration_ns: u64,
    ending: &'static str,
    ending_signal: Option<i32>,
    lost_events: u64,
    notices: Vec<Notice<'a>>,
    tree: Tree,
    verdict: &'a str,
    caveats: &'a [String],
}

impl<'a> Recording<'a> {
    fn new(snapshot: &'a Snapshot, diagnosis: &'a Diagnosis) -> Self {
        Self {
            host: &snapshot.trace.host,
            kernel: &snapshot.trace.kernel,
            mode: labels::mode(snapshot.trace.mode),
            all: snapshot.trace.reach == Reach::Everyone,
            cgroup: cgroup(&snapshot.trace.reach),
            started_unix_ns: snapshot.trace.started_unix_ns,
            duration_ns: snapshot.time_ns,
            ending: ending(snapshot.ending),
            ending_signal: ending_signal(snapshot.ending),
            lost_events: snapshot.lost_events,
            notices: snapshot
                .notices
                .iter()
                .map(|notice| Notice { time_ns: notice.time_ns, text: &notice.text })
                .collect(),
            tree: Tree::new(snapshot),
            verdict: &diagnosis.verdict,
            caveats: &diagnosis.caveats,
        }
    }
}

#[derive(Serialize)]
struct Notice<'a> {
    time_ns: u64,
    text: &'a str,
}
