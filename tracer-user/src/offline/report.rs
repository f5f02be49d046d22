//! `alloctop report`, of one recording or of many.

use std::io::Write;

use alloctop_core::diagnosis::diagnose;
use alloctop_core::error::problem;
use alloctop_core::merge::{Merging, Places};
use anyhow::Result;

use super::arguments::{Report, ReportFormat, Reporting};
use super::input::name_of;
use super::load::Loaded;
use super::nodes::Nodes;
use super::{create, is_terminal, read, warn, warn_of_shortfall};
use crate::views::{ReportOptions, html, json, labels, text};

pub fn run(Report { files, format, reporting: Reporting { output, times, options } }: &Report) -> Result<()> {
    if *format == ReportFormat::Html && is_terminal(output) {
        return Err(problem("the HTML report is for a browser, and stdout is a terminal", "Add -o report.html."));
    }
    let mut out = create(output, files)?;
    if let [file] = &files[..] {
        of_one(&read(file, times)?, *format, options, &mut out)?;
        return out.commit();
    }
    let nodes = Nodes::choose(files, times.stretch()?)?;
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
    let Loaded { snapshot, sites_stored_ns, .. } = loaded;
    Ok(match format {
        ReportFormat::Text => text::write(snapshot, options, out),
        ReportFormat::Json => json::write(snapshot, options, out),
        ReportFormat::Html => html::write(snapshot, &diagnose(snapshot), options, Some(sites_stored_ns), out),
    }?)
}

fn of_many(nodes: &Nodes, format: ReportFormat, options: &ReportOptions, out: &mut dyn Write) -> Result<()> {
    let (mut merging, mut places) = (Merging::default(), Places::default());
    // JSON lists every site, so it writes them as they come. The others sum them.
    let mut document = (format == ReportFormat::Json).then(|| json::JobWriter::new(options));
    nodes.for_each(|node| {
        let loaded = node.load(&mut |_, _, _| Ok(()))?;
        warn_of_shortfall(&node.path, &loaded);
        let (snapshot, diagnosis) = (&loaded.snapshot, diagnose(&loaded.snapshot));
        merging.add(&node.name, snapshot, &diagnosis, &labels::warnings(snapshot));
        match &mut document {
            Some(document) => document.add(&name_of(&node.path), snapshot, &diagnosis, out)?,
            None => places.add(snapshot, options.folding, options.grouping),
        }
        Ok(())
    })?;
    let job = merging.finish(nodes.warnings.clone());
    Ok(match document {
        Some(document) => document.finish(&job, out),
        None if format == ReportFormat::Html => html::write_job(&job, &places, options, out),
        None => text::write_job(&job, &places, options, out),
    }?)
}
