//! The plain-text report.

mod findings;
mod roll;

use std::io::{self, BufWriter, Write};

use super::columns::{Column, align, lay_out};
use super::format::{bytes, counted, duration, fit, marked, safe};
use super::{ReportOptions, labels, memory};
use crate::diagnosis::{Diagnosis, diagnose};
use crate::snapshot::query::{self, Branch, Grouping, Place, SharedPlace};
use crate::snapshot::totals::{Outlook, Total};
use crate::snapshot::{FrameKind, Metric, Origin, Process, ProcessId, Reach, ShownStack, Snapshot};

/// Of a whole machine's processes, only the first get a row in the breakdown.
const MOST_BROKEN_DOWN: usize = 10;
const MOST_PIDS: usize = 6;
pub const WIDEST_NAME: usize = 100;

pub fn write(snapshot: &Snapshot, options: &ReportOptions, out: &mut dyn Write) -> io::Result<()> {
    let mut report = Report { snapshot, options, out: BufWriter::new(out) };
    let places = query::places(snapshot, options.folding, options.grouping);
    let outlook = Outlook::of_tree(snapshot);
    let (diagnosis, tree) = (diagnose(snapshot), roll::listed(snapshot));
    let rows: Vec<_> = tree.iter().map(|branch| &snapshot.processes[branch.process]).collect();
    findings::write_verdict(&diagnosis, &mut report.out)?;
    report.summary(&places, &outlook)?;
    findings::write(snapshot, &diagnosis, options, &mut report.out)?;
    report.breakdown(&rows, &outlook, &diagnosis)?;
    report.processes(&tree, &rows)?;
    report.places(&places)?;
    report.out.flush()
}

struct Report<'a> {
    snapshot: &'a Snapshot,
    options: &'a ReportOptions,
    out: BufWriter<&'a mut dyn Write>,
}

impl Report<'_> {
    fn summary(&mut self, places: &[Place], outlook: &Outlook) -> io::Result<()> {
        let Snapshot { trace, processes, .. } = self.snapshot;
        let mut traced = counted(processes.len() as u64, "process");
        if let Reach::Cgroup(path) = &trace.reach {
            traced = format!("{traced} of {}", safe(path));
        }
        let (time, mode) = (duration(self.snapshot.time_ns), labels::mode(trace.mode));
        writeln!(self.out, "alloctop traced {traced} on {} for {time} in {mode} mode.", safe(&trace.host))?;
        let lost = counted(self.snapshot.lost_events, "event");
        writeln!(self.out, "Tracing {}; {lost} lost.", labels::ending(self.snapshot.ending))?;
        let estimated = |process: &Process| !process.figures.exact || process.figures.breakdown.is_some();
        if places.iter().any(|place| !place.figures.exact)
            || processes.rows().iter().any(estimated)
            || outlook.growth.is_some()
        {
            writeln!(self.out, "Figures marked ~ are estimates.")?;
        }
        labels::warnings(self.snapshot).iter().try_for_each(|warning| writeln!(self.out, "! {warning}"))
    }

    fn processes(&mut self, tree: &[Branch], rows: &[&Process]) -> io::Result<()> {
        use Column::{
            Allocations, Frees, HeapFree, HeapMoved, InUse, Live, LiveBlocks, Mapped, Peak, Pid, Rss, Unknown,
        };
        let processes = &self.snapshot.processes;
        let lines = if rows.iter().any(|process| process.figures.calls.is_some()) {
            lay_out(
                [Pid, Allocations, Frees, LiveBlocks, Live, Unknown, Peak, HeapMoved, Mapped, InUse, Rss],
                rows,
                "  ",
            )
        } else {
            lay_out([Pid, InUse, HeapFree, HeapMoved, Mapped, Rss], rows, "  ")
        };
        let growths = roll::growth_column(self.snapshot, rows);
        let lines: Vec<_> = lines.into_iter().zip(growths).map(|(line, growth)| line + &growth).collect();
        writeln!(self.out, "\n{}COMMAND", lines[0])?;
        for (line, branch) in lines[1..].iter().zip(tree) {
            let info = &processes[branch.process].info;
            // The usual one goes without saying.
            let is_usual = info.allocators.iter().all(|name| name == "glibc");
            let allocators = if is_usual { String::new() } else { format!("  [{}]", info.allocators.join(", ")) };
            writeln!(self.out, "{line}{}{}", fit(&labels::branch(branch, info), WIDEST_NAME), safe(&allocators))?;
        }
        if let more @ 1.. = processes.len() - tree.len() {
            writeln!(self.out, "… and {more} smaller ones, which the JSON report lists")?;
        }
        Ok(())
    }

    fn breakdown(&mut self, processes: &[&Process], tree: &Outlook, diagnosis: &Diagnosis) -> io::Result<()> {
        let (most, whole, name) = match self.snapshot.trace.reach {
            Reach::Everyone => (MOST_BROKEN_DOWN, "all", "all processes"),
            _ => (usize::MAX, "tree", "the tree"),
        };
        let surveyed = processes.iter().filter(|process| process.figures.breakdown.is_some()).take(most);
        let mut rows: Vec<_> =
            surveyed.map(|it| (it.info.pid.to_string(), memory::cells(&Total::of(self.snapshot, it)))).collect();
        if rows.is_empty() {
            return writeln!(self.out, "\nNo process was surveyed, so there is no breakdown of memory.");
        }
        if self.snapshot.processes.len() > 1 {
            rows.push((whole.into(), memory::cells(&tree.total)));
        }
        let names = std::iter::once("PID".into()).chain(rows.iter().map(|(name, _)| name.clone())).collect();
        let titles = memory::KINDS.iter().map(|kind| kind.title).chain(memory::REST.map(|(_, title)| title));
        let figures = titles.enumerate().map(|(index, title)| {
            std::iter::once(title.into()).chain(rows.iter().map(|(_, cells)| cells[index].clone())).collect()
        });
        writeln!(self.out, "\nMemory by PSS, at each process's last survey")?;
        for line in align(std::iter::once(names).chain(figures).map(|cells| (cells, 0)), "  ") {
            writeln!(self.out, "{}", line.trim_end())?;
        }
        let when = if memory::is_past(self.snapshot) {
            "At the largest that was surveyed while it ran, after"
        } else {
            "After"
        };
        let (time, size) = (duration(tree.total.time_ns), memory::size(&tree.total));
        writeln!(self.out, "\n{when} {time}, {name}: {size}. {}", memory::freshness(&tree.total))?;
        findings::wrap("", &memory::prospect(tree, diagnosis), &mut self.out)?;
        memory::older_heap(self.snapshot.processes.rows()).iter().try_for_each(|older| writeln!(self.out, "{older}"))
    }

    fn places(&mut self, places: &[Place]) -> io::Result<()> {
        if places.is_empty() {
            return writeln!(self.out, "\nNo stacks were taken. Memory that is older than the trace has none.");
        }
        let (imports, running): (Vec<&Place>, Vec<&Place>) = places.iter().partition(|place| place.importing);
        let top = self.options.top;
        self.list("Top by live bytes", &running, Metric::Live, top)?;
        self.list("Top by number of allocations", &running, Metric::Count, top)?;
        self.list("Top by heap growth", &running, Metric::HeapGrowth, top.div_ceil(2))?;
        self.list("Top by bytes first touched", &running, Metric::Faults, top.div_ceil(2))?;
        self.list("Top by bytes copied on write", &running, Metric::Cow, top.div_ceil(2))?;
        let (mut live, mut calls, mut exact) = (0_u64, 0_u64, true);
        for place in imports.iter().filter(|place| place.site.counts_as_allocation()) {
            live = live.saturating_add(place.figures.live_bytes);
            calls = calls.saturating_add(place.figures.allocations);
            exact &= place.figures.exact;
        }
        if calls > 0 {
            let (live, calls) = (marked(bytes(live), exact), marked(counted(calls, "allocation"), exact));
            writeln!(self.out, "\nSet apart: Python's imports made {calls}, and hold {live}, mappings included.")?;
        }
        self.list("Top by live bytes, during imports", &imports, Metric::Live, top.div_ceil(2))
    }

    fn list(&mut self, title: &str, places: &[&Place], metric: Metric, most: usize) -> io::Result<()> {
        let ranked = query::rank_shared(places.iter().copied(), metric);
        if !ranked.is_empty() && most > 0 {
            writeln!(self.out, "\n{title} ({} of {})", most.min(ranked.len()), ranked.len())?;
        }
        ranked.iter().take(most).zip(1..).try_for_each(|(shared, rank)| self.entry(rank, shared))
    }

    fn entry(&mut self, rank: usize, SharedPlace { place, processes }: &SharedPlace) -> io::Result<()> {
        let stack = self.snapshot.stacks.show(place.site.stack, self.options.folding);
        let lead = labels::short_frame(stack.lead());
        writeln!(self.out, "\n{rank:>3}. {}  [{}]", fit(&lead, WIDEST_NAME), labels::source(&place.site))?;
        writeln!(
            self.out,
            "     {}; {}",
            labels::figures(self.snapshot, place, processes),
            pids(self.snapshot, processes)
        )?;
        write_frames(&stack, self.options, &mut self.out)
    }
}

fn pids(snapshot: &Snapshot, processes: &[ProcessId]) -> String {
    let pid = |&id: &ProcessId| snapshot.processes[id].info.pid.to_string();
    let named = processes.iter().take(MOST_PIDS).map(pid).collect::<Vec<_>>().join(", ");
    match processes.len() {
        1 => format!("pid {named}"),
        all if all > MOST_PIDS => format!("pids {named} and {} more", all - MOST_PIDS),
        _ => format!("pids {named}"),
    }
}

/// The frames under an entry of a list, as many as the options allow.
pub fn write_frames(stack: &ShownStack, options: &ReportOptions, out: &mut dyn Write) -> io::Result<()> {
    if options.grouping == Grouping::Line || options.frames == 0 {
        return Ok(());
    }
    let mut next = 0;
    for depth in telling_frames(stack, options.frames) {
        write_gap(depth - next, out)?;
        next = depth + 1;
        let frame = &stack.frames[depth];
        let mark = if frame.origin == Origin::User { '>' } else { ' ' };
        let line = format!("{}  {}", fit(&safe(&frame.function), WIDEST_NAME), labels::whereabouts(frame));
        writeln!(out, "     {mark} {}", line.trim_end())?;
    }
    write_gap(stack.frames.len() - next, out)
}

fn write_gap(frames: usize, out: &mut dyn Write) -> io::Result<()> {
    if frames == 0 { Ok(()) } else { writeln!(out, "       … {}", counted(frames as u64, "frame")) }
}

/// The depths of the frames that say most about a stack, innermost first.
fn telling_frames(stack: &ShownStack, most: usize) -> Vec<usize> {
    let lead = labels::lead_depth(stack);
    let mut depths: Vec<usize> = (0..stack.frames.len()).collect();
    depths.sort_by_key(|&depth| match &stack.frames[depth] {
        _ if depth == lead => 0,
        frame if frame.kind == FrameKind::Cut => 1,
        _ if depth < 3 || depth + 1 == lead => 2,
        frame if frame.origin == Origin::User => 3,
        frame if frame.kind == FrameKind::Python => 4,
        _ => 5,
    });
    depths.truncate(most);
    depths.sort_unstable();
    depths
}
