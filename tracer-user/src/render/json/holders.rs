//! What holds each process's memory, for the JSON report and for `alloctop holders`.

use std::cmp::Reverse;
use std::io::{self, Write};

use alloctop_core::analysis::holders::Holdings;
use alloctop_core::diagnosis::Keeper;
use alloctop_core::model::{Cycle, Holder, Process, Snapshot, TypeTotal};
use itertools::Itertools;
use serde_json::{Value, json};

use super::objects::joined;

/// The document of `alloctop holders`.
pub fn write_holders(snapshot: &Snapshot, top: Option<usize>, out: &mut dyn Write) -> io::Result<()> {
    let process = |it: &Process| joined([json!({"pid": it.info.pid, "command": it.info.command}), of_process(it, top)]);
    let processes = Value::from_iter(snapshot.processes.rows().iter().map(process));
    writeln!(out, "{}", json!({"schema": super::writer::SCHEMA, "processes": processes}))
}

pub fn of_process(process: &Process, top: Option<usize>) -> Value {
    let holdings = Holdings::of(process);
    let (graph, most) = (holdings.as_ref().map(|it| &it.graph), top.unwrap_or(usize::MAX));
    let holders = holdings.as_ref().map(|Holdings { graph, holder_rates, .. }| {
        let largest =
            graph.holders.iter().zip(holder_rates).sorted_by_key(|(it, _)| Reverse((it.bytes, it.device_bytes)));
        Value::from_iter(largest.take(most).map(|(it, &rate)| holder(it, graph.is_sampled, rate)))
    });
    let types = holdings.as_ref().map(|Holdings { graph, type_rates, .. }| {
        let with_rate = |(it, rate)| joined([total(it), json!({"bytes_per_second": rate})]);
        Value::from_iter(graph.types.iter().zip(type_rates).take(most).map(with_rate))
    });
    let cycles = graph.and_then(|it| it.cycles.as_ref()).map(|cycles| Value::from_iter(cycles.iter().map(cycle)));
    let lost = graph.and_then(|it| it.lost.as_ref());
    json!({
        "graph": graph.map(|it| json!({"time_ns": it.time_ns, "exact": !it.is_sampled, "bytes": it.bytes, "private_bytes": it.private_bytes})),
        "holders": holders,
        "types": types,
        "unreachable_bytes": lost.map(|it| it.bytes),
        "unreachable_types": lost.map(|it| Value::from_iter(it.contents.iter().map(total))),
        "cycles": cycles,
    })
}

fn cycle(Cycle { path, type_name, count, bytes, device_bytes }: &Cycle) -> Value {
    let device_bytes = Some(device_bytes).filter(|&&bytes| bytes > 0);
    json!({"path": path, "type": type_name, "count": count, "bytes": bytes, "device_bytes": device_bytes})
}

fn total(total: &TypeTotal) -> Value {
    json!({"type": total.name, "count": total.count, "bytes": total.bytes})
}

fn holder(holder: &Holder, is_sampled: bool, rate: Option<f64>) -> Value {
    let uses = holder.uses.iter().flat_map(|uses| &uses.lines).map(|(file, line)| json!({"file": file, "line": line}));
    json!({
        "path": holder.path,
        "type": holder.type_name,
        "count": holder.count,
        "length": holder.length,
        "capacity": holder.capacity,
        "bytes": holder.bytes,
        "device_bytes": Some(holder.device_bytes).filter(|&bytes| bytes > 0),
        "bytes_per_second": rate,
        "exact": !is_sampled && !holder.is_estimate,
        "private_bytes": holder.private_bytes.min(holder.bytes),
        "shared_bytes": holder.shared_bytes,
        "shared_with": holder.shared_with,
        "viewed_bytes": holder.viewed_bytes,
        "autograd": holder.has_autograd,
        "contents": Value::from_iter(holder.contents.iter().map(total)),
        "used_at": Value::from_iter(uses),
    })
}

/// The fields that a finding has of it.
pub fn keeper(keeper: Option<&Keeper>, rate: Option<f64>) -> Value {
    let named = keeper.and_then(|keeper| match keeper {
        Keeper::Holder(it) => Some(holder(it, false, rate)),
        Keeper::Cycle(it) => Some(cycle(it)),
        Keeper::Nothing(_) => None,
    });
    json!({"holder": named, "unreachable": matches!(keeper, Some(Keeper::Nothing(_)))})
}
