//! `alloctop export`, of one recording or of many.

use std::io::Write;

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

fn of_many(export: &Export, nodes: &Nodes, out: &mut dyn Write) -> Result<Vec<String>> {
    // These formats must remember something from one recording to the next. A writer that gets none writes nothing.
    let mut perf = perf::JobWriter::new(export.native, nodes.started_unix_ns(), nodes.chosen.len());
    let (mut pprof, mut speedscope) = (pprof::Writer::new(export.metric), speedscope::Writer::default());
    let (mut remarks, mut emptiness) = (Remarks::default(), Vec::new());
    nodes.for_each(|node| {
        let (loaded, gains) = export.follow(|observe| node.load(observe), out)?;
        warn_of_shortfall(&node.path, &loaded);
        let profile = export.profile(&loaded.snapshot);
        remarks.add_warnings(&node.name, export.warnings(&profile));
        emptiness.push(export.emptiness(&profile));
        Ok(match export.format {
            ExportFormat::Perf => perf.add(&profile, gains, &node.name),
            ExportFormat::Pprof => pprof.add(&profile, out),
            ExportFormat::Speedscope => speedscope.add(&profile, Some(&node.name), out),
            ExportFormat::Folded => folded::write_node(&profile, Some(&node.name), out),
            ExportFormat::Csv => Ok(()),
        }?)
    })?;
    let warnings = warnings::remarks(&remarks.finish(), warnings::sentence);
    match export.format {
        ExportFormat::Perf => perf.finish(export.metric, out)?,
        ExportFormat::Pprof => pprof.finish(&[&nodes.warnings[..], &warnings].concat(), out)?,
        ExportFormat::Speedscope => speedscope.finish(export.metric, &format!("{} nodes", nodes.chosen.len()), out)?,
        ExportFormat::Folded | ExportFormat::Csv => {}
    }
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
    let remedy = format!("It has {}{more}.", listed(known, MAX_LISTED));
    Err(problem(format!("pid {missing} is not in what was read"), remedy))
}
