//! The figures of each process over time, written as the updates come, so that no reading is thinned out.

use std::io::{self, Write};

use crate::snapshot::stretch::fields::Figures;
use crate::snapshot::{ProcessFigures, Snapshot, Update};
use crate::views::format::{fit, safe};

/// The command is in every row, and may be megabytes long.
const WIDEST_COMMAND: usize = 200;

pub fn write_header(out: &mut dyn Write) -> io::Result<()> {
    write!(out, "time_s,unix_time_s,pid,ppid,name,command")?;
    ProcessFigures::fields().iter().try_for_each(|field| write!(out, ",{}", field.name))?;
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
    for (id, figures) in &update.process_figures {
        let info = &snapshot.processes[*id].info;
        if !pids.is_empty() && !pids.contains(&info.pid) {
            continue;
        }
        write!(out, "{times},{},{},{},{}", info.pid, info.ppid, cell(&info.name), cell(&info.command))?;
        for field in ProcessFigures::fields() {
            match field.get(figures) {
                Some(value) if field.signed => write!(out, ",{}", value.cast_signed())?,
                Some(value) => write!(out, ",{value}")?,
                None => write!(out, ",")?,
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Quotes do not stop a spreadsheet from running a formula; a leading apostrophe does.
fn cell(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(8 * WIDEST_COMMAND)];
    let text = fit(&safe(start), WIDEST_COMMAND).replace('"', "\"\"");
    let formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("\"{}{text}\"", if formula { "'" } else { "" })
}
