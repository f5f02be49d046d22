//! The head of the text report: the verdict and the findings.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::{WIDEST_NAME, pids, write_frames};
use crate::diagnosis::{Diagnosis, Finding, Severity};
use crate::format::fit;
use crate::snapshot::Snapshot;
use crate::views::{ReportOptions, labels};

const WIDTH: usize = 100;
const INDENT: &str = "     ";

pub fn write_verdict(diagnosis: &Diagnosis, out: &mut dyn Write) -> io::Result<()> {
    wrap("Verdict: ", &diagnosis.verdict, out)?;
    diagnosis.caveats.iter().try_for_each(|caveat| wrap("         ", caveat, out))?;
    writeln!(out)
}

pub fn write(
    snapshot: &Snapshot,
    diagnosis: &Diagnosis,
    options: &ReportOptions,
    out: &mut dyn Write,
) -> io::Result<()> {
    for (finding, rank) in diagnosis.findings.iter().zip(1..) {
        let Finding { cause, severity, processes, stack, summary, evidence, related, advice, doubt, .. } = finding;
        let kind = if *severity == Severity::Problem { "PROBLEM" } else { "Note" };
        writeln!(out, "\n{rank:>3}. {kind}: {}; {}", cause.title(), pids(snapshot, processes))?;
        wrap(INDENT, summary, out)?;
        evidence.iter().try_for_each(|fact| wrap("     - ", fact, out))?;
        for related in related {
            let lead = labels::short_frame(snapshot.stacks.show(related.stack, options.folding).lead());
            wrap("     - ", &format!("{} {}.", fit(&lead, WIDEST_NAME), related.part), out)?;
        }
        advice.iter().try_for_each(|advice| wrap("     Try: ", advice, out))?;
        doubt.iter().try_for_each(|doubt| wrap("     Mind: ", doubt, out))?;
        if let Some(stack) = stack.filter(|_| *severity == Severity::Problem) {
            write_frames(&snapshot.stacks.show(stack, options.folding), options, out)?;
        }
    }
    Ok(())
}

/// Later lines are indented as far as `head` reaches.
pub fn wrap(head: &str, text: &str, out: &mut dyn Write) -> io::Result<()> {
    let mut line = head.to_owned();
    for word in text.split(' ') {
        if line.len() > head.len() && line.width() + word.width() > WIDTH {
            writeln!(out, "{}", line.trim_end())?;
            line = " ".repeat(head.len());
        }
        line.extend([word, " "]);
    }
    writeln!(out, "{}", line.trim_end())
}
