//! `alloctop export`, of one recording or of many.

use std::io::{self, Write};

use alloctop_core::analysis::{self, Gains, Profile, Warning};
use alloctop_core::error::problem;
use alloctop_core::format::listed;
use alloctop_core::model::Snapshot;
use alloctop_core::report::Remarks;
use alloctop_core::wording::{sites, warnings};
use anyhow::Result;

use super::arguments::{Export, ExportFormat};
use super::{create, is_terminal, warn, warn_of_shortfall};
use crate::input::load::{self, Loaded, Observer};
use crate::input::nodes::Nodes;
use crate::render::export::{csv, folded, perf, pprof, speedscope};

pub fn run(arguments: &Export) -> Result<()> {
    let Export { files, format, output, times, .. } = arguments;
    if matches!(format, ExportFormat::Perf | ExportFormat::Pprof) && is_terminal(output) {
        return Err(problem("this format is not text, and stdout is a terminal", "Give a file to -o."));
    }
    let (mut out, time_range) = (create(output, files)?, times.time_range()?);
    let nodes = (files.len() > 1).then(|| Nodes::choose(files, time_range)).transpose()?;
    if let Some(nodes) = &nodes {
        check_pids(nodes.pids(), &arguments.pids)?;
        nodes.warnings.iter().for_each(|warning| warn(warning));
    }
    if *format == ExportFormat::Csv {
        csv::write_header(&mut out)?;
    }
    let warnings = match &nodes {
        None => of_one(arguments, |observe| load::load(&files[0], time_range, observe), &mut out)?,
        Some(nodes) if nodes.is_one => of_one(arguments, |observe| nodes.chosen[0].load(observe), &mut out)?,
        Some(nodes) => of_many(arguments, nodes, &mut out)?,
    };
    out.commit()?;
    // Most of these formats have no place for a warning.
    warnings.iter().for_each(|warning| warn(warning));
    Ok(())
}

/// Returns the warnings.
fn of_one(export: &Export, load: impl FnOnce(Observer) -> Result<Loaded>, out: &mut dyn Write) -> Result<Vec<String>> {
    let (Loaded { snapshot, .. }, gains) = export.follow(load, out)?;
    check_pids(snapshot.processes.rows().iter().map(|process| process.info.pid), &export.pids)?;
    let profile = export.profile(&snapshot);
    match export.format {
        ExportFormat::Perf => perf::write(&profile, gains, export.native, out)?,
        ExportFormat::Pprof => pprof::write(&profile, out)?,
        ExportFormat::Folded => folded::write(&profile, out)?,
        ExportFormat::Speedscope => speedscope::write(&profile, out)?,
        ExportFormat::Csv => {}
    }
    Ok(warnings::sentences(&export.warnings(&profile)).into_iter().chain(export.emptiness(&profile)).collect())
}

/// What a format must remember from one recording to the next.
enum Exporter {
    Perf(perf::JobWriter),
    Pprof(pprof::Writer),
    Speedscope(speedscope::Writer),
    Folded,
    Csv,
}

fn of_many(export: &Export, nodes: &Nodes, out: &mut dyn Write) -> Result<Vec<String>> {
    let mut exporter = match export.format {
        ExportFormat::Perf => {
            Exporter::Perf(perf::JobWriter::new(export.native, nodes.started_unix_ns(), nodes.chosen.len()))
        }
        ExportFormat::Pprof => Exporter::Pprof(pprof::Writer::new(export.metric)),
        ExportFormat::Speedscope => Exporter::Speedscope(speedscope::Writer::default()),
        ExportFormat::Folded => Exporter::Folded,
        ExportFormat::Csv => Exporter::Csv,
    };
    let (mut remarks, mut emptiness) = (Remarks::default(), Vec::new());
    nodes.for_each(|node| {
        let (loaded, gains) = export.follow(|observe| node.load(observe), out)?;
        warn_of_shortfall(&node.path, &loaded);
        let profile = export.profile(&loaded.snapshot);
        remarks.add_warnings(&node.name, export.warnings(&profile));
        emptiness.push(export.emptiness(&profile));
        Ok(match &mut exporter {
            Exporter::Perf(writer) => writer.add(&profile, gains, &node.name),
            Exporter::Pprof(writer) => writer.add(&profile, out),
            Exporter::Speedscope(writer) => writer.add(&profile, Some(&node.name), out),
            Exporter::Folded => folded::write_node(&profile, Some(&node.name), out),
            Exporter::Csv => Ok(()),
        }?)
    })?;
    let warnings = warnings::remarks(&remarks.finish(), warnings::sentence);
    match exporter {
        Exporter::Perf(writer) => writer.finish(export.metric, out),
        Exporter::Pprof(writer) => writer.finish(&[&nodes.warnings[..], &warnings].concat(), out),
        Exporter::Speedscope(writer) => writer.finish(export.metric, &format!("{} nodes", nodes.chosen.len()), out),
        Exporter::Folded | Exporter::Csv => io::Result::Ok(()),
    }?;
    let all_empty = emptiness.into_iter().reduce(|first, next| next.and(first)).flatten();
    Ok(warnings.into_iter().chain(all_empty).collect())
}

impl Export {
    /// Loads a recording for the formats that need each of its updates.
    fn follow(&self, load: impl FnOnce(Observer) -> Result<Loaded>, out: &mut dyn Write) -> Result<(Loaded, Gains)> {
        let mut gains = Gains::new(self.metric);
        let loaded = load(&mut |snapshot, update, start_ns| {
            match self.format {
                ExportFormat::Csv => csv::write_rows(snapshot, update, start_ns, &self.pids, out)?,
                ExportFormat::Perf => gains.follow(snapshot, update),
                _ => {}
            }
            Ok(())
        })?;
        Ok((loaded, gains))
    }

    fn profile<'a>(&'a self, snapshot: &'a Snapshot) -> Profile<'a> {
        Profile { snapshot, metric: self.metric, folding: self.folding, pids: &self.pids }
    }

    fn warnings(&self, profile: &Profile) -> Vec<Warning> {
        if self.format == ExportFormat::Csv { analysis::warnings::of(profile.snapshot) } else { profile.warnings() }
    }

    fn emptiness(&self, profile: &Profile) -> Option<String> {
        let why = sites::why_empty(profile).filter(|_| self.format != ExportFormat::Csv)?;
        Some(format!("the export has no stacks: {why}"))
    }
}

fn check_pids(known: impl Iterator<Item = u32> + Clone, pids: &[u32]) -> Result<()> {
    const MAX_LISTED: usize = 10;
    let Some(missing) = pids.iter().find(|&&pid| !known.clone().any(|known| known == pid)) else { return Ok(()) };
    let more = if known.clone().count() > MAX_LISTED { ", which `alloctop report` lists" } else { "" };
    Err(problem(
        format!("pid {missing} is not in what was read"),
        format!("It has {}{more}.", listed(known, MAX_LISTED)),
    ))
}
