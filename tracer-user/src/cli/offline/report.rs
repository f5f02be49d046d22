//! `alloctop report`, of one recording or of many.

use std::io::Write;

use alloctop_core::error::problem;
use alloctop_core::report::{self, Merging, ReportOptions};
use anyhow::Result;

use super::arguments::{Report, ReportFormat, Reporting};
use super::{create, is_terminal, read, warn, warn_of_shortfall};
use crate::input::load::Loaded;
use crate::input::nodes::Nodes;
use crate::input::open::name_of;
use crate::render::{html, json, text};

pub fn run(Report { files, format, reporting: Reporting { output, times, options } }: &Report) -> Result<()> {
    if *format == ReportFormat::Html && is_terminal(output) {
        return Err(problem("the HTML report is for a browser, and stdout is a terminal", "Add -o report.html."));
    }
    let mut out = create(output, files)?;
    if let [file] = &files[..] {
        of_one(&read(file, times)?, *format, options, &mut out)?;
        return out.commit();
    }
    let nodes = Nodes::choose(files, times.time_range()?)?;
    nodes.warnings.iter().for_each(|warning| warn(warning));
    if nodes.is_one {
        let loaded = nodes.chosen[0].load(&mut |_, _, _| Ok(()))?;
        warn_of_shortfall(&nodes.chosen[0].path, &loaded);
        of_one(&loaded, *format, options, &mut out)?;
    } else {
        of_many(&nodes, *format, options, &mut out)?;
    }
    out.commit()
}

fn of_one(loaded: &Loaded, format: ReportFormat, options: &ReportOptions, out: &mut dyn Write) -> Result<()> {
    let report = report::Report::of(&loaded.snapshot, options);
    write(&report, format, Some(&loaded.sites_stored_ns), json::Writer::default(), out)
}

fn of_many(nodes: &Nodes, format: ReportFormat, options: &ReportOptions, out: &mut dyn Write) -> Result<()> {
    let (mut merging, mut document) = (Merging::new(options), json::Writer::default());
    const MAX_APART: usize = 8;
    if format == ReportFormat::Html && nodes.chosen.len() <= MAX_APART {
        merging.keep_sites_apart();
    }
    nodes.for_each(|node| {
        let loaded = node.load(&mut |_, _, _| Ok(()))?;
        warn_of_shortfall(&node.path, &loaded);
        let report = report::Report::of(&loaded.snapshot, options);
        // JSON lists every site, so it writes them as they come. The others sum them.
        if format == ReportFormat::Json {
            document.add(&name_of(&node.path), &report, out)?;
        }
        merging.add(&node.name, report, format != ReportFormat::Json);
        Ok(())
    })?;
    write(&merging.finish(nodes.warnings.clone()), format, None, document, out)
}

fn write(
    report: &report::Report,
    format: ReportFormat,
    sites_stored_ns: Option<&[u64]>,
    document: json::Writer,
    out: &mut dyn Write,
) -> Result<()> {
    Ok(match format {
        ReportFormat::Text => {
            text::write_with_source(report, &|file, line| crate::tui::line_of(report.snapshot, false, file, line), out)
        }
        ReportFormat::Json => document.finish(report, out),
        ReportFormat::Html => html::write(report, sites_stored_ns, out),
    }?)
}
