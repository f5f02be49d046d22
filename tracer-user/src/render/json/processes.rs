//! The processes of the JSON report.

use alloctop_core::analysis::{Total, devices, growth};
use alloctop_core::model::{
    DeviceCounters, Exhaustion, Exit, Heap, Process, ProcessCounters, ProcessId, Rank, Snapshot,
};
use alloctop_core::report::Report;
use serde_json::{Value, json};

use super::holders;
use super::memory::breakdown;
use super::objects::joined;
use super::source::Source;

pub fn list<'a>(report: &Report<'a>, source: Source<'a>) -> impl Iterator<Item = Value> {
    report.snapshot.into_iter().flat_map(move |snapshot| {
        snapshot.processes.iter().map(move |(id, process)| {
            joined([
                identity(snapshot, source, id),
                calls(&process.counters),
                memory(snapshot, process),
                holders::of_process(process, None),
            ])
        })
    })
}

fn identity(snapshot: &Snapshot, source: Source, id: ProcessId) -> Value {
    let info = &snapshot.processes[id].info;
    let exit = info.exit.filter(|exit| !exit.has_only_left()).map(|it: Exit| {
        json!({"time_ns": it.time_ns, "code": it.code(), "signal": it.signal(), "oom_killed": it.oom_killed})
    });
    json!({
        "id": source.id(id),
        "pid": info.pid,
        "ppid": info.ppid,
        "recording": source.recording,
        "host": source.host,
        "rank": snapshot.rank(info).and_then(Rank::global),
        "local_rank": info.rank_variables.local_rank,
        "slurm_procid": info.rank_variables.slurm_procid,
        "name": info.name,
        "command": info.command,
        "allocators": info.allocators,
        "started_ns": info.started_ns,
        "left_ns": info.exit.filter(|exit| exit.has_only_left()).map(|exit| exit.time_ns),
        "exited": exit.is_some(),
        "exit": exit,
    })
}

fn calls(counters: &ProcessCounters) -> Value {
    let (calls, counted) = (counters.calls, counters.counted_calls());
    json!({
        "exact": counters.exact,
        "gap_ns": counters.gap_ns,
        "coverage": counters.coverage(),
        "lost_events": counters.lost_events,
        "allocations": counted.map(|calls| calls.allocations),
        "allocations_low": calls.and_then(|calls| calls.allocations_low),
        "allocations_high": calls.and_then(|calls| calls.allocations_high),
        "frees": counted.map(|calls| calls.frees),
        "unmatched_frees": counted.map(|calls| calls.unmatched_frees),
        "allocated_bytes": counted.map(|calls| calls.allocated_bytes),
        "live_blocks": calls.map(|calls| calls.live_blocks),
        "live_bytes": calls.map(|calls| calls.live_bytes),
        "peak_live_bytes": calls.map(|calls| calls.peak_live_bytes),
        "unknown_blocks": calls.map(|calls| calls.unknown_blocks),
        "unknown_bytes": calls.map(|calls| calls.unknown_bytes),
    })
}

fn memory(snapshot: &Snapshot, process: &Process) -> Value {
    let counters = &process.counters;
    json!({
        "heap_top": counters.heap_top,
        "mapped_bytes": counters.mapped_bytes,
        "released_bytes": counters.released_bytes,
        "memory": counters.memory,
        "census": counters.census.map(|heap| {
            joined([json!(heap), json!({"resident_free": counters.resident_free, "trimmable": counters.trimmable})])
        }),
        "heaps": process.inspections.all().last().filter(|last| !last.heaps.is_empty()).map(|last| {
            Value::from_iter(last.heaps.iter().map(|it| heap(it, last.time_ns)))
        }),
        "devices": (!counters.devices.is_empty()).then(|| Value::from_iter(counters.devices.iter().map(|it| device(process, it)))),
        "older_heap_bytes": process.older_heap(),
        "surveyed_ns": counters.surveyed_ns,
        "breakdown": counters.breakdown.map(|all| breakdown(all, |part| part)),
        "copied_since_fork": Total::of(snapshot, process).copied,
        "growth_bytes_per_second": growth::of_process(snapshot, process),
        "limit": counters.limit,
        "overhead_ns": counters.overhead_ns,
    })
}

fn heap(heap: &Heap, time_ns: u64) -> Value {
    json!({
        "name": heap.name(),
        "allocator": heap.allocator,
        "owner": heap.owner,
        "in_use": heap.figures.map(|it| it.in_use),
        "resident_free": heap.figures.map(|it| it.resident_free),
        "fragmented": heap.figures.map(|it| it.fragmented),
        "surveyed_ns": time_ns,
    })
}

fn device(process: &Process, counters: &DeviceCounters) -> Value {
    let error = |it: Exhaustion| {
        let Exhaustion { time_ns, count, requested_bytes, live_bytes, reserved_bytes, .. } = it;
        json!({"time_ns": time_ns, "count": count, "requested_bytes": requested_bytes, "live_bytes": live_bytes, "reserved_bytes": reserved_bytes})
    };
    json!({
        "device": counters.device.to_string(),
        "live_bytes": counters.live_bytes,
        "reserved_bytes": counters.reserved_bytes,
        "peak_live_bytes": counters.peak_live_bytes,
        "exact": counters.exact,
        "includes_older": !devices::is_partial(process, counters.device),
        "out_of_memory": counters.exhaustion.map(error),
    })
}
