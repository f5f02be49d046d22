//! The head of the text report: the verdict and the findings.

use std::io::{self, Write};

use alloctop_core::diagnosis::{Finding, Severity};
use alloctop_core::format::{self, fit};
use alloctop_core::merge::Comparison;
use alloctop_core::model::Stacks;

use super::{WIDEST_NAME, write_frames};
use crate::views::{ReportOptions, labels};

const WIDTH: usize = 100;
const INDENT: &str = "     ";

pub fn write_verdict(
    verdict: &str,
    caveats: &[String],
    comparison: &Comparison,
    out: &mut dyn Write,
) -> io::Result<()> {
    const MOST_DIFFERENCES: usize = 8;
    wrap("Verdict: ", verdict, out)?;
    let mut of_ranks = comparison.sentences();
    if let more @ 2.. = comparison.differences.len().saturating_sub(MOST_DIFFERENCES) {
        let rest = format!("The JSON report has {more} more differences.");
        of_ranks.splice(MOST_DIFFERENCES..MOST_DIFFERENCES + more, [rest]);
    }
    of_ranks.iter().chain(caveats).try_for_each(|sentence| wrap("         ", sentence, out))?;
    writeln!(out)
}

/// Each finding comes with who has it.
pub fn write<'a>(
    stacks: &Stacks,
    findings: impl IntoIterator<Item = (&'a Finding, String)>,
    options: &ReportOptions,
    out: &mut dyn Write,
) -> io::Result<()> {
    for ((finding, who), number) in findings.into_iter().zip(1..) {
        let Finding { cause, severity, stack, summary, evidence, related, advice, doubt, .. } = finding;
        let kind = if *severity == Severity::Problem { "PROBLEM" } else { "Note" };
        writeln!(out, "\n{number:>3}. {kind}: {}; {who}", cause.title())?;
        wrap(INDENT, summary, out)?;
        evidence.iter().try_for_each(|fact| wrap("     - ", fact, out))?;
        for related in related {
            let lead = labels::short_frame(stacks.show(related.stack, options.folding).lead());
            wrap("     - ", &format!("{} {}.", fit(&lead, WIDEST_NAME), related.part), out)?;
        }
        advice.iter().try_for_each(|advice| wrap("     Try: ", advice, out))?;
        doubt.iter().try_for_each(|doubt| wrap("     Mind: ", doubt, out))?;
        if let Some(stack) = stack.filter(|_| *severity == Severity::Problem) {
            write_frames(&stacks.show(stack, options.folding), options, out)?;
        }
    }
    Ok(())
}

/// Later lines are indented as far as `head` reaches.
pub fn wrap(head: &str, text: &str, out: &mut dyn Write) -> io::Result<()> {
    let indent = " ".repeat(head.len());
    let heads = std::iter::once(head).chain(std::iter::repeat(&*indent));
    let lines = format::wrap(text, WIDTH - head.len());
    heads.zip(lines).try_for_each(|(head, line)| writeln!(out, "{}", format!("{head}{line}").trim_end()))
}
