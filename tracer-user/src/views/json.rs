//! The JSON report. Its fields are a public interface: add to them, and never change one.

mod findings;
mod job;
mod memory;
mod ranks;

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};

use serde::{Serialize, Serializer};

use self::findings::{Concerned, Finding};
pub use self::job::JobWriter;
use self::memory::{Breakdown, Limit, Part, Tree};
use self::ranks::Ranks;
use super::{ReportOptions, labels};
use crate::diagnosis::{Diagnosis, diagnose};
use crate::merge::Comparison;
use crate::snapshot::query::{self, Grouping, Place};
use crate::snapshot::rank::Rank;
use crate::snapshot::totals::Total;
use crate::snapshot::{self, Ending, FrameKind, Id, Metric, Origin, ProcessId, Reach, ShownFrame, SiteRole, Snapshot};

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
        processes: Streamed(processes(snapshot, source)),
        sites: Streamed(sites(snapshot, source, &places, options)),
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

fn sorted_places(snapshot: &Snapshot, options: &ReportOptions) -> Vec<Place> {
    let mut places = query::places(snapshot, options.folding, options.grouping);
    places.sort_by_cached_key(|place| Reverse((place.weight(Metric::Live), place.figures.allocated_bytes)));
    places
}

fn processes<'a>(snapshot: &'a Snapshot, source: Source<'a>) -> impl Iterator<Item = Process<'a>> + Clone {
    (0..snapshot.processes.len()).map(move |index| Process::new(snapshot, source, ProcessId::new(index)))
}

fn sites<'a>(
    snapshot: &'a Snapshot,
    source: Source<'a>,
    places: &[Place],
    options: &ReportOptions,
) -> impl Iterator<Item = Site<'a>> + Clone {
    places.iter().map(move |place| Site::new(snapshot, source, place, options))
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

#[derive(Serialize)]
struct Process<'a> {
    id: usize,
    pid: u32,
    ppid: u32,
    recording: usize,
    host: &'a str,
    rank: Option<u32>,
    local_rank: Option<u32>,
    slurm_procid: Option<u32>,
    name: &'a str,
    command: &'a str,
    allocators: &'a [String],
    started_ns: u64,
    left_ns: Option<u64>,
    exited: bool,
    exit: Option<Exit>,
    exact: bool,
    gap_ns: Option<u64>,
    coverage: f64,
    lost_events: u64,
    allocations: Option<u64>,
    frees: Option<u64>,
    unmatched_frees: Option<u64>,
    allocated_bytes: Option<u64>,
    live_blocks: Option<u64>,
    live_bytes: Option<u64>,
    peak_live_bytes: Option<u64>,
    unknown_blocks: Option<u64>,
    unknown_bytes: Option<u64>,
    heap_top: Option<HeapTop>,
    mapped_bytes: u64,
    released_bytes: u64,
    memory: Memory,
    census: Option<Census>,
    older_heap_bytes: Option<u64>,
    surveyed_ns: Option<u64>,
    breakdown: Option<Breakdown<Part>>,
    copied_since_fork: Option<u64>,
    growth_bytes_per_second: Option<f64>,
    limit: Option<Limit>,
    overhead_ns: u64,
}

impl<'a> Process<'a> {
    fn new(snapshot: &'a Snapshot, source: Source<'a>, id: ProcessId) -> Self {
        let process = &snapshot.processes[id];
        let snapshot::Process { info, figures, .. } = process;
        let (calls, exit) = (figures.calls, info.exit.filter(|exit| !exit.has_only_left()));
        let snapshot::Memory { rss, pss, uss } = figures.memory;
        Self {
            id: source.id(id),
            pid: info.pid,
            ppid: info.ppid,
            recording: source.recording,
            host: source.host,
            rank: snapshot.rank(info).and_then(Rank::global),
            local_rank: info.rank_variables.local_rank,
            slurm_procid: info.rank_variables.slurm_procid,
            name: &info.name,
            command: &info.command,
            allocators: &info.allocators,
            started_ns: info.started_ns,
            left_ns: info.exit.filter(|exit| exit.has_only_left()).map(|exit| exit.time_ns),
            exited: exit.is_some(),
            exit: exit.map(|exit| {
                let (code, signal) = labels::exit_cause(&exit);
                Exit { time_ns: exit.time_ns, code, signal, oom_killed: exit.oom_killed }
            }),
            exact: figures.exact,
            gap_ns: figures.gap_ns,
            coverage: figures.coverage(),
            lost_events: figures.lost_events,
            allocations: calls.map(|calls| calls.allocations),
            frees: calls.map(|calls| calls.frees),
            unmatched_frees: calls.map(|calls| calls.unmatched_frees),
            allocated_bytes: calls.map(|calls| calls.allocated_bytes),
            live_blocks: calls.map(|calls| calls.live_blocks),
            live_bytes: calls.map(|calls| calls.live_bytes),
            peak_live_bytes: calls.map(|calls| calls.peak_live_bytes),
            unknown_blocks: calls.map(|calls| calls.unknown_blocks),
            unknown_bytes: calls.map(|calls| calls.unknown_bytes),
            heap_top: figures.heap_top.map(|snapshot::HeapTop { first, last, grown, shrunk }| HeapTop {
                first,
                last,
                grown,
                shrunk,
            }),
            mapped_bytes: figures.mapped_bytes,
            released_bytes: figures.released_bytes,
            memory: Memory { rss, pss, uss },
            census: figures.census.map(|heap| Census {
                in_use: heap.in_use,
                free: heap.free,
                mmapped: heap.mmapped,
                resident_free: figures.resident_free,
                trimmable: figures.trimmable,
            }),
            older_heap_bytes: process.older_heap(),
            surveyed_ns: figures.surveyed_ns,
            breakdown: figures.breakdown.map(|all| Breakdown::new(all, Part::from)),
            copied_since_fork: Total::of(snapshot, process).copied,
            growth_bytes_per_second: process.growth(snapshot).map(|growth| growth.bytes_per_second),
            limit: figures.limit.map(Limit::from),
            overhead_ns: figures.overhead_ns,
        }
    }
}

#[derive(Serialize)]
struct Exit {
    time_ns: u64,
    code: Option<i32>,
    signal: Option<i32>,
    oom_killed: bool,
}

#[derive(Serialize)]
struct HeapTop {
    first: u64,
    last: u64,
    grown: u64,
    shrunk: u64,
}

#[derive(Serialize)]
struct Memory {
    rss: Option<u64>,
    pss: Option<u64>,
    uss: Option<u64>,
}

#[derive(Serialize)]
struct Census {
    in_use: u64,
    free: u64,
    mmapped: u64,
    resident_free: Option<u64>,
    trimmable: Option<u64>,
}

#[derive(Serialize)]
struct Site<'a> {
    pid: u32,
    process_id: usize,
    host: &'a str,
    rank: Option<u32>,
    kind: &'static str,
    exact: bool,
    allocator_owned: bool,
    thread_arena: bool,
    python_objects: bool,
    importing: bool,
    cut: Option<String>,
    allocations: u64,
    allocated_bytes: u64,
    live_blocks: u64,
    live_bytes: u64,
    peak_bytes: u64,
    unknown_blocks: u64,
    unknown_bytes: u64,
    large_frees: Frees,
    collected: Frees,
    lead: Frame<'a>,
    frames: Vec<Frame<'a>>,
}

impl<'a> Site<'a> {
    fn new(
        snapshot: &'a Snapshot,
        source: Source<'a>,
        Place { site, figures, importing, .. }: &Place,
        options: &ReportOptions,
    ) -> Self {
        let stack = snapshot.stacks.show(site.stack, options.folding);
        let lead = Frame::from(stack.lead().clone());
        let process = &snapshot.processes[site.process].info;
        Self {
            pid: process.pid,
            process_id: source.id(site.process),
            host: source.host,
            rank: snapshot.rank(process).and_then(Rank::global),
            kind: labels::kind(site.kind),
            exact: figures.exact,
            allocator_owned: site.role.allocator_owned(),
            thread_arena: site.role == SiteRole::ThreadArena,
            python_objects: site.role == SiteRole::PythonObjects,
            importing: *importing,
            cut: stack.cut().map(String::from),
            allocations: figures.allocations,
            allocated_bytes: figures.allocated_bytes,
            live_blocks: figures.live_blocks,
            live_bytes: figures.live_bytes,
            peak_bytes: figures.peak_bytes,
            unknown_blocks: figures.unknown_blocks,
            unknown_bytes: figures.unknown_bytes,
            large_frees: figures.large_frees.into(),
            collected: figures.collected.into(),
            frames: match options.grouping {
                Grouping::Stack => stack.frames.into_iter().map(Frame::from).collect(),
                Grouping::Line => vec![lead.clone()],
            },
            lead,
        }
    }
}

#[derive(Serialize)]
struct Frees {
    blocks: u64,
    bytes: u64,
    lifetime_us: u64,
}

impl From<snapshot::Frees> for Frees {
    fn from(snapshot::Frees { blocks, bytes, lifetime_us }: snapshot::Frees) -> Self {
        Self { blocks, bytes, lifetime_us }
    }
}

#[derive(Clone, Serialize)]
pub(crate) struct Frame<'a> {
    function: std::borrow::Cow<'a, str>,
    file: Option<&'a str>,
    line: Option<u32>,
    module: Option<&'a str>,
    language: &'static str,
    user: bool,
}

impl<'a> From<ShownFrame<'a>> for Frame<'a> {
    fn from(frame: ShownFrame<'a>) -> Self {
        Self {
            function: frame.function,
            file: frame.file,
            line: frame.line,
            module: frame.module.map(|module| &*module.path),
            language: if frame.kind == FrameKind::Python { "python" } else { "native" },
            user: frame.origin == Origin::User,
        }
    }
}
