//! The processes of the JSON report.

use alloctop_core::analysis::{Total, growth};
use alloctop_core::model::{self, HeapTop, Memory, Part, ProcessId, Rank, Snapshot};
use alloctop_core::report::Report;
use serde::Serialize;

use super::memory::{Breakdown, Limit};
use super::source::Source;

pub fn list<'a>(report: &Report<'a>, source: Source<'a>) -> impl Iterator<Item = Process<'a>> {
    report.snapshot.into_iter().flat_map(move |it| it.processes.iter().map(move |(id, _)| Process::new(it, source, id)))
}

#[derive(Serialize)]
pub struct Process<'a> {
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
    allocators: Vec<&'static str>,
    started_ns: u64,
    left_ns: Option<u64>,
    exited: bool,
    exit: Option<Exit>,
    exact: bool,
    gap_ns: Option<u64>,
    coverage: f64,
    lost_events: u64,
    allocations: Option<u64>,
    allocations_low: Option<u64>,
    allocations_high: Option<u64>,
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
        let model::Process { info, counters, .. } = process;
        let (calls, exit) = (counters.calls, info.exit.filter(|exit| !exit.has_only_left()));
        let counted = counters.counted_calls();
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
            allocators: info.allocators.iter().map(|allocator| allocator.name()).collect(),
            started_ns: info.started_ns,
            left_ns: info.exit.filter(|exit| exit.has_only_left()).map(|exit| exit.time_ns),
            exited: exit.is_some(),
            exit: exit.map(|it| Exit {
                time_ns: it.time_ns,
                code: it.code(),
                signal: it.signal(),
                oom_killed: it.oom_killed,
            }),
            exact: counters.exact,
            gap_ns: counters.gap_ns,
            coverage: counters.coverage(),
            lost_events: counters.lost_events,
            allocations: counted.map(|calls| calls.allocations),
            allocations_low: calls.and_then(|calls| calls.allocations_low),
            allocations_high: calls.and_then(|calls| calls.allocations_high),
            frees: counted.map(|calls| calls.frees),
            unmatched_frees: counted.map(|calls| calls.unmatched_frees),
            allocated_bytes: counted.map(|calls| calls.allocated_bytes),
            live_blocks: calls.map(|calls| calls.live_blocks),
            live_bytes: calls.map(|calls| calls.live_bytes),
            peak_live_bytes: calls.map(|calls| calls.peak_live_bytes),
            unknown_blocks: calls.map(|calls| calls.unknown_blocks),
            unknown_bytes: calls.map(|calls| calls.unknown_bytes),
            heap_top: counters.heap_top,
            mapped_bytes: counters.mapped_bytes,
            released_bytes: counters.released_bytes,
            memory: counters.memory,
            census: counters.census.map(|heap| Census {
                in_use: heap.in_use,
                free: heap.free,
                mmapped: heap.mmapped,
                resident_free: counters.resident_free,
                trimmable: counters.trimmable,
            }),
            older_heap_bytes: process.older_heap(),
            surveyed_ns: counters.surveyed_ns,
            breakdown: counters.breakdown.map(|all| Breakdown::new(all, |part| part)),
            copied_since_fork: Total::of(snapshot, process).copied,
            growth_bytes_per_second: growth::of_process(snapshot, process),
            limit: counters.limit.map(Limit::from),
            overhead_ns: counters.overhead_ns,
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
struct Census {
    in_use: u64,
    free: u64,
    mmapped: u64,
    resident_free: Option<u64>,
    trimmable: Option<u64>,
}
