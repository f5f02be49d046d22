//! The figures of each process over time, written as the updates come, so that no reading is thinned out.

use std::io::{self, Write};

use alloctop_core::format::{fit, safe};
use alloctop_core::model::fields::{Counters, Field};
use alloctop_core::model::{ProcessCounters, Rank, RankVariables, Snapshot, Update};

/// The command is in every row, and may be megabytes long.
const WIDEST_COMMAND: usize = 200;
/// No column ever moves, so the host and the ranks follow the figures that are older than they are.
const OLDER_FIGURES: usize = 64;
/// Those that are left empty where the windows give only a range.
const COUNTS: [&str; 4] = ["allocations", "frees", "unmatched_frees", "allocated_bytes"];

pub fn write_header(out: &mut dyn Write) -> io::Result<()> {
    write!(out, "time_s,unix_time_s,pid,ppid,name,command")?;
    let (older, newer) = ProcessCounters::fields().split_at(OLDER_FIGURES);
    older.iter().try_for_each(|field| write!(out, ",{}", field.name))?;
    write!(out, ",host,rank,local_rank,slurm_procid")?;
    newer.iter().try_for_each(|field| write!(out, ",{}", field.name))?;
    writeln!(out)
}

/// A row for each process that has figures in `update`, which `snapshot` has taken in. Its times count from
/// `start_ns` of the whole trace. No `pids` means all.
pub fn write_rows(
    snapshot: &Snapshot,
    update: &Update,
    start_ns: u64,
    pids: &[u32],
    out: &mut dyn Write,
) -> io::Result<()> {
    let seconds = |since_ns: u64| {
        let ms = since_ns.saturating_add(update.time_ns) / 1_000_000;
        format!("{}.{:03}", ms / 1000, ms % 1000)
    };
    let times = format!("{},{}", seconds(start_ns), seconds(snapshot.trace.started_unix_ns));
    let ((older, newer), host) = (ProcessCounters::fields().split_at(OLDER_FIGURES), cell(&snapshot.trace.host));
    for (id, counters) in &update.process_counters {
        let info = &snapshot.processes[*id].info;
        if !pids.is_empty() && !pids.contains(&info.pid) {
            continue;
        }
        write!(out, "{times},{},{},{},{}", info.pid, info.ppid, cell(&info.name), cell(&info.command))?;
        write_figures(older, counters, out)?;
        write!(out, ",{host}")?;
        let RankVariables { local_rank, slurm_procid, .. } = info.rank_variables;
        for number in [snapshot.rank(info).and_then(Rank::global), local_rank, slurm_procid] {
            write!(out, ",{}", number.map(|number| number.to_string()).unwrap_or_default())?;
        }
        write_figures(newer, counters, out)?;
        writeln!(out)?;
    }
    Ok(())
}

fn write_figures(fields: &[Field<ProcessCounters>], counters: &ProcessCounters, out: &mut dyn Write) -> io::Result<()> {
    let is_shown = |field: &Field<_>| counters.counted_calls().is_some() || !COUNTS.contains(&field.name.as_str());
    fields.iter().try_for_each(|field| match field.get(counters).filter(|_| is_shown(field)) {
        Some(value) if field.signed => write!(out, ",{}", value.cast_signed()),
        Some(value) => write!(out, ",{value}"),
        None => write!(out, ","),
    })
}

/// Quotes do not stop a spreadsheet from running a formula; a leading apostrophe does.
fn cell(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(8 * WIDEST_COMMAND)];
    let text = fit(&safe(start), WIDEST_COMMAND).replace('"', "\"\"");
    let formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("\"{}{text}\"", if formula { "'" } else { "" })
}
