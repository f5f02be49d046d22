//! A comparison of two runs, as text or as JSON.

use std::io::{self, Write};

use alloctop_core::analysis::diff::Change;
use alloctop_core::analysis::{Diff, Weights};
use alloctop_core::format::{bytes, count, counted, duration, fit, marked, safe, signed_bytes};
use alloctop_core::model::{Ending, Metric};
use alloctop_core::report::ReportOptions;
use alloctop_core::wording::{holders, processes, warnings};
use serde_json::json;

use super::json::Frame;
use super::text::write_stack;

const WIDEST_COMMAND: usize = 100;

pub fn write_text(diff: &Diff, options: &ReportOptions, out: &mut dyn Write) -> io::Result<()> {
    for (side, run) in ["before", "after"].into_iter().zip(diff.runs) {
        let (processes, time) = (counted(run.processes.len() as u64, "process"), duration(run.time_ns));
        let command = run.processes.rows().first().map(|first| processes::command(&first.info)).unwrap_or_default();
        let (host, command) = (safe(&run.trace.host), fit(&command, WIDEST_COMMAND));
        writeln!(out, "{side:<6}  {processes} on {host} for {time}: {command}")?;
        warnings::of(run).iter().try_for_each(|warning| writeln!(out, "        ! {warning}"))?;
    }
    writeln!(out, "\nChange in {}: {}", diff.metric.name().replace('_', " "), sentence(diff, &diff.totals))?;
    if !diff.totals.is_exact() {
        writeln!(out, "Figures marked ~ are estimates, so small changes may be chance.")?;
    }
    if diff.metric == Metric::Live && diff.runs.iter().any(|run| run.ending == Some(Ending::AllExited)) {
        writeln!(out, "A job may free its data as it exits; --metric peak compares the most that it held.")?;
    }
    if !diff.holders.is_empty() {
        writeln!(out, "\nHolders that differ ({} of {})", options.top.min(diff.holders.len()), diff.holders.len())?;
    }
    for (path, [before, after]) in diff.holders.iter().take(options.top) {
        let change = signed_bytes(i128::from(*after) - i128::from(*before));
        writeln!(out, "{change:>11}  {}, from {} to {}", holders::path(path), bytes(*before), bytes(*after))?;
    }
    if diff.changes.is_empty() {
        return writeln!(out, "No stack differs.");
    }
    for (title, sign) in [("Grew", 1), ("Shrank", -1)] {
        let changes: Vec<_> = diff.changes.iter().filter(|change| change.weights.change().signum() == sign).collect();
        if !changes.is_empty() {
            writeln!(out, "\n{title} ({} of {})", options.top.min(changes.len()), changes.len())?;
        }
        for (Change { weights, shown: (run, site) }, number) in changes.into_iter().take(options.top).zip(1..) {
            let stack = diff.runs[*run].stacks.show(site.stack, options.folding);
            write_stack((number, site, &stack), &sentence(diff, weights), options, out)?;
        }
    }
    Ok(())
}

fn sentence(diff: &Diff, weights: &Weights) -> String {
    let amount = if diff.metric == Metric::Count { count } else { bytes };
    let [before, after] = [0, 1].map(|run| marked(amount(weights.of_runs[run]), !weights.estimated[run]));
    let sign = ["-", "", "+"][(weights.change().signum() + 1) as usize];
    let change = format!("{sign}{}", amount(weights.change().unsigned_abs() as u64));
    format!("{}, from {before} to {after}", marked(change, weights.is_exact()))
}

pub fn write_json(diff: &Diff, options: &ReportOptions, out: &mut dyn Write) -> io::Result<()> {
    let [before, after] = [0, 1].map(|index| {
        let (run, total) = (diff.runs[index], diff.totals.of_runs[index]);
        json!({"duration_ns": run.time_ns, "host": run.trace.host, "total": total, "warnings": warnings::of(run)})
    });
    let (metric, change) = (diff.metric.name(), diff.totals.change());
    write!(out, r#"{{"schema":1,"metric":"{metric}","before":{before},"after":{after},"change":{change},"stacks":["#)?;
    for (index, Change { weights, shown: (run, site) }) in diff.changes.iter().enumerate() {
        let stack = diff.runs[*run].stacks.show(site.stack, options.folding);
        let frames: Vec<_> = stack.grouped(options.grouping).iter().map(Frame::from).collect();
        let mut entry = json!({
            "kind": site.kind.name(), "exact": weights.is_exact(), "before": weights.of_runs[0], "after": weights.of_runs[1],
            "change": weights.change().clamp(i64::MIN.into(), i64::MAX.into()) as i64,
            "lead": Frame::from(stack.lead()), "frames": frames,
        });
        entry.sort_all_objects();
        write!(out, "{}{entry}", if index == 0 { "" } else { "," })?;
    }
    let holders = diff.holders.iter().map(|(path, [before, after])| {
        json!({"path": path, "before": before, "after": after, "change": after.wrapping_sub(*before) as i64})
    });
    writeln!(out, r#"],"holders":{}}}"#, serde_json::Value::from_iter(holders))
}
