//! The plain-text report.

mod findings;
mod job;
mod places;
mod ranks;
mod roll;

use std::io::{self, BufWriter, Write};

use alloctop_core::model::survey::Category;

pub use self::job::write as write_job;
use alloctop_core::diagnosis::{Diagnosis, diagnose};
use alloctop_core::format::{counted, duration, fit, safe};
use alloctop_core::merge::Comparison;
use alloctop_core::model::query::{self, Branch, Grouping, Place, SharedPlace};
use alloctop_core::model::totals::{Outlook, Total};
use alloctop_core::model::{FrameKind, Origin, Process, Reach, ShownStack, Snapshot};

use super::columns::{Column, align, lay_out};
use super::{ReportOptions, labels, memory};

/// Of a whole machine's processes, only the first get a row in the breakdown.
const MOST_BROKEN_DOWN: usize = 10;
pub const WIDEST_NAME: usize = 100;

pub fn write(snapshot: &Snapshot, options: &ReportOptions, out: &mut dyn Write) -> io::Result<()> {
    let mut report = Report { snapshot, out: BufWriter::new(out) };
    let places = query::places(snapshot, options.folding, options.grouping);
    let outlook = Outlook::of_tree(snapshot);
    let (diagnosis, tree) = (diagnose(snapshot), roll::listed(snapshot));
    let rows: Vec<_> = tree.iter().map(|branch| &snapshot.processes[branch.process]).collect();
    let comparison = Comparison::of(snapshot, &diagnosis);
    findings::write_verdict(&diagnosis.verdict, &diagnosis.caveats, &comparison, &mut report.out)?;
    report.summary(&places, &outlook)?;
    let told = diagnosis.findings.iter().map(|finding| (finding, labels::pids(snapshot, &finding.processes)));
    findings::write(&snapshot.stacks, told, options, &mut report.out)?;
    ranks::write_ranks(&comparison, &[], options, &mut report.out)?;
    report.breakdown(&rows, &outlook, &diagnosis)?;
    report.processes(&tree, &rows)?;
    let describe = |SharedPlace { place, processes }: &SharedPlace| {
        format!("{}; {}", labels::figures(snapshot, place, processes), labels::pids(snapshot, processes))
    };
    places::write(&snapshot.stacks, &places, &describe, options, &mut report.out)?;
    report.out.flush()
}

struct Report<'a> {
    snapshot: &'a Snapshot,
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
            let is_usual = info.allocators.iter().all(|allocator| allocator.has_census());
            let allocators = if is_usual {
                String::new()
            } else {
                format!("  [{}]", info.allocators.iter().map(|it| it.name()).collect::<Vec<_>>().join(", "))
            };
            let rank = self.snapshot.rank(info).map(|rank| format!("  [{rank}]")).unwrap_or_default();
            writeln!(self.out, "{line}{}{rank}{}", fit(&labels::branch(branch, info), WIDEST_NAME), safe(&allocators))?;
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
        let titles =
            Category::ALL.iter().map(|category| category.names().title).chain(memory::REST.map(|(_, title)| title));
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
