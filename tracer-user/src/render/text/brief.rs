//! The text report as it is by default: the answer, in one screen.

use std::io::{self, Write};

use alloctop_core::analysis::{Origin, Total, timeline};
use alloctop_core::diagnosis::{Finding, Keeper};
use alloctop_core::format::{self, bytes, counted, duration, fit, marked, safe};
use alloctop_core::model::Category;
use alloctop_core::report::Report;
use alloctop_core::wording::findings::title;
use alloctop_core::wording::{holders, memory, ranks, summary};
use itertools::Itertools;

use super::SourceLine;
use super::layout::{WIDTH, wrap};
use crate::render::sparkline;

const MAX_LINES: usize = 50;
const MAX_OTHER_FINDINGS: usize = 3;
const MAX_WARNINGS: usize = 2;
const PLOT_WIDTH: usize = 40;
/// A table's heading, its first rows, and the line that counts the rest.
const MIN_TABLE_LINES: usize = 4;
const MAX_TABLE_LINES: usize = 12;

pub fn write(report: &Report, source: SourceLine, out: &mut dyn Write) -> io::Result<()> {
    let mut parts = vec![
        lines(12, |out| super::findings::write_verdict(report, out))?,
        lines(11, |out| write_lead(report, source, out))?,
        lines(2 * MAX_OTHER_FINDINGS + 1, |out| write_other_findings(report, out))?,
        [lines(10, |out| write_memory(report, out))?, lines(3, |out| super::devices::write(&report.summary, 2, out))?]
            .concat(),
        lines(2 * MAX_WARNINGS + 4, |out| write_about(report, out))?,
    ];
    let used = |parts: &[Vec<String>]| parts.iter().filter(|it| !it.is_empty()).map(|it| it.len() + 1).sum::<usize>();
    if used(&parts) + MIN_TABLE_LINES > MAX_LINES {
        parts[2] = lines(2, |out| write_count_of_others(report.summary.findings.len() - 1, out))?;
    }
    let room = MAX_LINES.saturating_sub(used(&parts));
    let tables = lines(room, |out| match report.summary.is_merged {
        true => super::ranks::write_tables(report, (room.saturating_sub(5) / 2).min(MAX_TABLE_LINES), out),
        false => super::processes::write_brief(report, room.min(MAX_TABLE_LINES).saturating_sub(2), out),
    })?;
    parts.insert(4, tables);
    parts.retain(|part| !part.is_empty());
    parts.join(&String::new()).iter().try_for_each(|line| writeln!(out, "{line}"))
}

/// At most so many, without blank ones at either end.
fn lines(most: usize, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Vec<String>> {
    let mut text = Vec::new();
    write(&mut text)?;
    let mut lines: Vec<_> = String::from_utf8_lossy(&text).trim_matches('\n').lines().map(String::from).collect();
    if lines.len() > most {
        lines.truncate(most);
        lines.last_mut().into_iter().for_each(|last| *last = format!("{} …", fit(last, WIDTH - 2)));
    }
    Ok(lines)
}

/// The user's lines behind the finding that the verdict tells of, and what to try.
fn write_lead(report: &Report, source: SourceLine, out: &mut dyn Write) -> io::Result<()> {
    let Some(merged) = report.summary.leading() else { return Ok(()) };
    for (role, file, line) in places(report, &merged.finding) {
        let name = fit(&safe(file.rsplit('/').next().unwrap_or(&file)), 40).into_owned();
        let text =
            format!("  {role} {name}:{line}{}", source(&file, line).map(|it| format!("   {it}")).unwrap_or_default());
        writeln!(out, "{}", fit(&text, WIDTH))?;
    }
    let words = summary::finding(&report.summary, &report.stacks, merged);
    words.advice.iter().take(2).try_for_each(|advice| wrap("  Try: ", advice, out))?;
    words.doubt.iter().try_for_each(|doubt| wrap("  Caveat: ", doubt, out))
}

fn places(report: &Report, finding: &Finding) -> Vec<(&'static str, String, u32)> {
    let stack = finding.stack.map(|stack| report.show(stack));
    let lead = stack.as_ref().map(|stack| stack.lead()).filter(|lead| lead.origin == Origin::User);
    let blamed = lead.and_then(|lead| Some(("Line:", lead.file?.to_owned(), lead.line?)));
    let uses = if let Some(Keeper::Holder(holder)) = &finding.keeper { holder.uses.as_ref() } else { None };
    let used = uses.and_then(|uses| uses.lines.first()).map(|(file, line)| ("Used:", file.clone(), *line));
    let used = used.filter(|used| blamed.as_ref().is_none_or(|it| (&it.1, it.2) != (&used.1, used.2)));
    blamed.into_iter().chain(used).collect()
}

fn write_other_findings(Report { summary: all, stacks, .. }: &Report, out: &mut dyn Write) -> io::Result<()> {
    let others = all.findings.iter().filter(|it| all.leading().is_none_or(|lead| !std::ptr::eq(lead, *it)));
    for merged in others.clone().take(MAX_OTHER_FINDINGS) {
        let kind = if merged.finding.is_problem() { "Another problem" } else { "Note" };
        let words = summary::finding(all, stacks, merged).summary;
        let text = format!("{kind}: {}. {words}", title(merged.finding.cause()));
        lines(2, |out| format::wrap(&text, WIDTH - 2).iter().try_for_each(|line| writeln!(out, "{line}")))?
            .iter()
            .zip(["", "  "])
            .try_for_each(|(line, indent)| writeln!(out, "{indent}{line}"))?;
    }
    write_count_of_others(others.count().saturating_sub(MAX_OTHER_FINDINGS), out)
}

fn write_count_of_others(count: usize, out: &mut dyn Write) -> io::Result<()> {
    if count == 0 { Ok(()) } else { writeln!(out, "--full has {}.", counted(count as u64, "more finding")) }
}

fn write_memory(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let Some((snapshot, node)) = report.snapshot.zip(report.summary.only()) else {
        return ranks::prospect(&report.summary).iter().try_for_each(|prospect| wrap("", prospect, out));
    };
    let largest = (!report.summary.is_steady()
        && report.summary.leading().is_none_or(|it| it.finding.keeper.is_none()))
    .then(|| holders::largest(&report.summary));
    wrap("", &(memory::outlook(node) + &largest.flatten().unwrap_or_default()), out)?;
    let (history, total) = (timeline::history(snapshot), &node.outlook.total);
    let of = |total: &Total, category: Category| Some(total.breakdown?[category]?.pss);
    let highest = history.iter().filter_map(Total::pss).max().unwrap_or(0);
    let is_shown = |it: &Category| history.iter().any(|then| of(then, *it) > Some(highest / 200));
    let sizes = |category| history.iter().map(|then| of(then, category).filter(|_| then.is_whole())).collect_vec();
    let parts = Category::ALL.into_iter().filter(is_shown).map(|it| (it, sizes(it))).collect_vec();
    // One scale serves all, so that the part that grows most rises most.
    let spans = parts.iter().filter_map(|(_, sizes)| sizes.iter().flatten().minmax().into_option());
    let span = spans.map(|(low, high)| high - low).fold(highest / 100, u64::max);
    for (category, sizes) in parts {
        let size = of(total, category).map_or(format::UNMEASURED.into(), |it| marked(bytes(it), total.is_exact()));
        let line = format!("  {:<17}{size:>10}  {}", category.names().label, sparkline(&sizes, PLOT_WIDTH, span));
        writeln!(out, "{}", line.trim_end())?;
    }
    let end = duration(snapshot.time_ns);
    if highest == 0 { Ok(()) } else { writeln!(out, "{:31}0s{end:>width$}", "", width = PLOT_WIDTH - 2) }
}

fn write_about(Report { summary: all, .. }: &Report, out: &mut dyn Write) -> io::Result<()> {
    let warnings = summary::warnings(all);
    for warning in warnings.iter().take(MAX_WARNINGS) {
        lines(2, |out| wrap("! ", warning, out))?.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    }
    if let more @ 1.. = warnings.len().saturating_sub(MAX_WARNINGS) {
        writeln!(out, "! --full has {}.", counted(more as u64, "more warning"))?;
    }
    let about = format!("alloctop traced {}. {}", summary::traced(all), summary::ending(all));
    wrap("", &format!("{about} Figures marked ~ are estimates. --full adds the evidence and the stacks."), out)
}
