//! The plain-text report. Its length does not depend on the number of processes or recordings.

mod brief;
mod devices;
mod findings;
mod holders;
mod layout;
mod processes;
mod ranks;
mod sites;

use std::io::{self, BufWriter, Write};

use alloctop_core::report::Report;
use alloctop_core::wording::{self, summary};
pub use holders::write_alone as write_holders;
use layout::wrap;
pub use layout::write_stack;

/// Gives the text of a line of a file, safe to print.
pub type SourceLine<'a> = &'a dyn Fn(&str, u32) -> Option<String>;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    write_with_source(report, &|_, _| None, out)
}

pub fn write_with_source(report: &Report, source: SourceLine, out: &mut dyn Write) -> io::Result<()> {
    let out = &mut BufWriter::new(out);
    if report.options.full { write_full(report, out) } else { brief::write(report, source, out) }?;
    out.flush()
}

fn write_full(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    findings::write_verdict(report, out)?;
    writeln!(out, "alloctop traced {}.\n{}", summary::traced(&report.summary), summary::ending(&report.summary))?;
    if report.has_estimates() {
        writeln!(out, "Figures marked ~ are estimates.")?;
    }
    wording::ranks::prospect(&report.summary).iter().try_for_each(|prospect| wrap("", prospect, out))?;
    devices::write(&report.summary, report.options.top, out)?;
    summary::warnings(&report.summary).iter().try_for_each(|warning| writeln!(out, "! {warning}"))?;
    findings::write(report, out)?;
    holders::write(&report.summary, report.options.top, out)?;
    ranks::write_tables(report, report.options.top.saturating_mul(2), out)?;
    processes::write(report, out)?;
    sites::write(report, out)
}
