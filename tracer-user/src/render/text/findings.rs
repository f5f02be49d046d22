//! The head of the text report: the verdict and the findings.

use std::io::{self, Write};

use alloctop_core::format::{counted, fit};
use alloctop_core::report::Report;
use alloctop_core::wording::findings::{Sentences, title};
use alloctop_core::wording::{ranks, summary};

use super::layout::{WIDEST_NAME, wrap, write_frames};

pub fn write_verdict(Report { summary: all, stacks, .. }: &Report, out: &mut dyn Write) -> io::Result<()> {
    const MAX_DIFFERENCES: usize = 8;
    wrap("Verdict: ", &summary::verdict(all, stacks), out)?;
    let mut of_ranks = ranks::sentences(all, stacks);
    if let more @ 2.. = all.comparison.differences.len().saturating_sub(MAX_DIFFERENCES) {
        let rest = format!("The JSON report has {more} more differences.");
        of_ranks.splice(MAX_DIFFERENCES..MAX_DIFFERENCES + more, [rest]);
    }
    of_ranks.iter().chain(&summary::caveats(all, stacks)).try_for_each(|sentence| wrap("         ", sentence, out))?;
    writeln!(out)
}

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let (all, options) = (&report.summary, report.options);
    let most = if all.is_merged { options.top.saturating_mul(2).max(1) } else { usize::MAX };
    for (merged, number) in all.findings.iter().take(most).zip(1..) {
        let (finding, who) = (&merged.finding, summary::who(all, &merged.shares));
        let Sentences { summary, evidence, related, advice, doubt } = summary::finding(all, &report.stacks, merged);
        let kind = if finding.is_problem() { "PROBLEM" } else { "Note" };
        writeln!(out, "\n{number:>3}. {kind}: {}; {who}", title(finding.cause()))?;
        wrap("     ", &summary, out)?;
        evidence.iter().try_for_each(|fact| wrap("     - ", fact, out))?;
        for (stack, role) in related {
            wrap("     - ", &format!("{} {role}.", fit(&report.show(stack).lead().label(), WIDEST_NAME)), out)?;
        }
        advice.iter().try_for_each(|advice| wrap("     Try: ", advice, out))?;
        doubt.iter().try_for_each(|doubt| wrap("     Caveat: ", doubt, out))?;
        if let Some(stack) = finding.stack.filter(|_| finding.is_problem()) {
            write_frames(&report.show(stack), options, out)?;
        }
    }
    if let more @ 1.. = all.findings.len().saturating_sub(most) {
        writeln!(out, "\n… and {}, which a higher --top shows", counted(more as u64, "smaller finding"))?;
    }
    Ok(())
}
