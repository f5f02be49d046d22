//! Compares two runs by what their stacks show, which is the same though pids, addresses and directories differ.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash, Hasher};
use std::io::{self, Write};

use alloctop_core::format::{bytes, count, counted, duration, fit, marked, safe};
use alloctop_core::model::query::Grouping;
use alloctop_core::model::{Ending, Metric, ShownStack, Site, Snapshot};
use foldhash::HashMap;
use serde_json::{Value, json};

use crate::export::metric_name;
use crate::views::json::Frame;
use crate::views::text::{WIDEST_NAME, write_frames};
use crate::views::{ReportOptions, labels};

const SIDES: [&str; 2] = ["before", "after"];

pub struct Comparison<'a> {
    runs: [&'a Snapshot; 2],
    metric: Metric,
    options: &'a ReportOptions,
    totals: Weights,
    /// The largest change first.
    entries: Vec<Entry>,
}

#[derive(Clone, Copy, Default)]
struct Weights {
    of_runs: [u64; 2],
    estimated: [bool; 2],
}

struct Entry {
    weights: Weights,
    /// The run and the site that stand for it: the heaviest of the later run, if that has any.
    shown: (usize, Site),
    shown_weight: u64,
}

impl Weights {
    fn add(&mut self, run: usize, weight: u64, exact: bool) {
        self.of_runs[run] = self.of_runs[run].saturating_add(weight);
        self.estimated[run] |= !exact;
    }

    fn change(&self) -> i128 {
        i128::from(self.of_runs[1]) - i128::from(self.of_runs[0])
    }

    fn is_exact(&self) -> bool {
        self.estimated == [false; 2]
    }
}

impl<'a> Comparison<'a> {
    pub fn new(runs: [&'a Snapshot; 2], metric: Metric, options: &'a ReportOptions, ignore_lines: bool) -> Self {
        let (mut totals, mut entries, mut found) = (Weights::default(), Vec::new(), HashMap::default());
        for (run, snapshot) in runs.iter().enumerate() {
            for (site, figures) in snapshot.sites.rows() {
                let weight = metric.weigh(site, figures);
                if weight == 0 {
                    continue;
                }
                let stack = snapshot.stacks.show(site.stack, options.folding);
                let key = (site.kind, site.role, digest(&stack, options.grouping, ignore_lines));
                let index = *found.entry(key).or_insert(entries.len());
                if index == entries.len() {
                    entries.push(Entry { weights: Weights::default(), shown: (run, *site), shown_weight: weight });
                }
                let entry = &mut entries[index];
                if (run, weight) > (entry.shown.0, entry.shown_weight) {
                    (entry.shown, entry.shown_weight) = ((run, *site), weight);
                }
                entry.weights.add(run, weight, figures.exact);
                totals.add(run, weight, figures.exact);
            }
        }
        entries.retain(|entry| entry.weights.change() != 0);
        entries.sort_by_key(|entry| Reverse(entry.weights.change().abs()));
        Self { runs, metric, options, totals, entries }
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        for (side, run) in SIDES.iter().zip(self.runs) {
            let (processes, time) = (counted(run.processes.len() as u64, "process"), duration(run.time_ns));
            let command = run.processes.rows().first().map(|first| labels::command(&first.info)).unwrap_or_default();
            writeln!(
                out,
                "{side:<6}  {processes} on {} for {time}: {}",
                safe(&run.trace.host),
                fit(&command, WIDEST_NAME)
            )?;
            labels::warnings(run).iter().try_for_each(|warning| writeln!(out, "        ! {warning}"))?;
        }
        let title = metric_name(self.metric).replace('_', " ");
        writeln!(out, "\nChange in {title}: {}", self.sentence(&self.totals))?;
        if !self.totals.is_exact() {
            writeln!(out, "Figures marked ~ are estimates, so small changes may be chance.")?;
        }
        if self.metric == Metric::Live && self.runs.iter().any(|run| run.ending == Some(Ending::AllExited)) {
            writeln!(out, "A job may free its data as it exits; --metric peak compares the most that it held.")?;
        }
        if self.entries.is_empty() {
            return writeln!(out, "No stack differs.");
        }
        for (title, sign) in [("Grew", 1), ("Shrank", -1)] {
            let entries: Vec<_> = self.entries.iter().filter(|entry| entry.weights.change().signum() == sign).collect();
            if !entries.is_empty() {
                writeln!(out, "\n{title} ({} of {})", self.options.top.min(entries.len()), entries.len())?;
            }
            (1..)
                .zip(entries)
                .take(self.options.top)
                .try_for_each(|(rank, entry)| self.write_entry(rank, entry, out))?;
        }
        Ok(())
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let [before, after] = [0, 1].map(|index| {
            let run = self.runs[index];
            let (total, warnings) = (self.totals.of_runs[index], labels::warnings(run));
            json!({"host": run.trace.host, "duration_ns": run.time_ns, "total": total, "warnings": warnings})
        });
        let (metric, change) = (metric_name(self.metric), self.totals.change());
        write!(
            out,
            r#"{{"schema":1,"metric":"{metric}","before":{before},"after":{after},"change":{change},"stacks":["#
        )?;
        for (index, entry) in self.entries.iter().enumerate() {
            write!(out, "{}{}", if index == 0 { "" } else { "," }, self.entry_json(entry))?;
        }
        writeln!(out, "]}}")
    }

    fn stack(&self, entry: &Entry) -> ShownStack<'a> {
        self.runs[entry.shown.0].stacks.show(entry.shown.1.stack, self.options.folding)
    }

    fn sentence(&self, weights: &Weights) -> String {
        let amount = if self.metric == Metric::Count { count } else { bytes };
        let [before, after] = [0, 1].map(|run| marked(amount(weights.of_runs[run]), !weights.estimated[run]));
        let sign = ["-", "", "+"][(weights.change().signum() + 1) as usize];
        let change = format!("{sign}{}", amount(weights.change().unsigned_abs() as u64));
        format!("{}, from {before} to {after}", marked(change, weights.is_exact()))
    }

    fn write_entry(&self, rank: usize, entry: &Entry, out: &mut dyn Write) -> io::Result<()> {
        let stack = self.stack(entry);
        let lead = labels::short_frame(stack.lead());
        writeln!(out, "\n{rank:>3}. {}  [{}]", fit(&lead, WIDEST_NAME), labels::source(&entry.shown.1))?;
        writeln!(out, "     {}", self.sentence(&entry.weights))?;
        write_frames(&stack, self.options, out)
    }

    fn entry_json(&self, entry: &Entry) -> Value {
        let stack = self.stack(entry);
        let frames: Vec<_> = stack.grouped(self.options.grouping).iter().cloned().map(Frame::from).collect();
        let change = entry.weights.change().clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let [before, after] = entry.weights.of_runs;
        json!({
            "kind": labels::kind(entry.shown.1.kind), "exact": entry.weights.is_exact(),
            "before": before, "after": after, "change": change, "lead": Frame::from(stack.lead().clone()),
            "frames": frames,
        })
    }
}

fn digest(stack: &ShownStack, grouping: Grouping, ignore_lines: bool) -> u64 {
    let mut hasher = foldhash::quality::FixedState::with_seed(0).build_hasher();
    for frame in stack.grouped(grouping) {
        let (kind, function, file, line, module) = frame.likeness();
        (kind, function, file, line.filter(|_| !ignore_lines), module).hash(&mut hasher);
    }
    hasher.finish()
}
