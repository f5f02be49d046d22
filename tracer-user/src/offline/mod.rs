//! The commands that read a recording. They need no privileges and none of the traced machine's files.

mod arguments;
pub mod diff;
pub mod load;
mod view;

use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use arguments::Command;

use self::arguments::{Diff, DiffFormat, Export, ExportFormat, Report, ReportFormat, Reporting, Times};
use self::load::Loaded;
use crate::diagnosis::diagnose;
use crate::error::problem;
use crate::export::{Profile, csv, folded, perf, pprof, speedscope};
use crate::output::OutputFile;
use crate::snapshot::Snapshot;
use crate::views::format::safe;
use crate::views::{self, labels};

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Report(arguments) => report(&arguments),
        Command::View(arguments) => view::run(&arguments),
        Command::Diff(arguments) => compare(&arguments),
        Command::Export(arguments) => export(&arguments),
    }
}

fn report(Report { files, format, reporting: Reporting { output, times, options } }: &Report) -> Result<()> {
    let file = only(files)?;
    if *format == ReportFormat::Html && is_terminal(output) {
        return Err(problem("the HTML report is for a browser, and stdout is a terminal", "Add -o report.html."));
    }
    let mut out = create(output, &[file])?;
    let Loaded { snapshot, sites_stored_ns, .. } = read(file, times)?;
    match format {
        ReportFormat::Text => views::text::write(&snapshot, options, &mut out)?,
        ReportFormat::Json => views::json::write(&snapshot, options, &mut out)?,
        ReportFormat::Html => {
            views::html::write(&snapshot, &diagnose(&snapshot), options, Some(&sites_stored_ns), &mut out)?;
        }
    }
    out.commit()
}

fn compare(arguments: &Diff) -> Result<()> {
    let Diff { before, after, metric, ignore_lines, reporting: Reporting { output, times, options }, .. } = arguments;
    let mut out = create(output, &[before, after])?;
    let (before, after) = (open(before, times)?, open(after, times)?);
    let comparison = diff::Comparison::new([&before, &after], *metric, options, *ignore_lines);
    match arguments.format {
        DiffFormat::Text => comparison.write_text(&mut out)?,
        DiffFormat::Json => comparison.write_json(&mut out)?,
    }
    out.commit()
}

fn export(Export { files, format, metric, pids, output, folding, native, times }: &Export) -> Result<()> {
    let file = only(files)?;
    let binary = matches!(format, ExportFormat::Perf | ExportFormat::Pprof);
    if binary && is_terminal(output) {
        return Err(problem("this format is not text, and stdout is a terminal", "Give a file to -o."));
    }
    let mut out = create(output, &[file])?;
    if *format == ExportFormat::Csv {
        csv::write_header(&mut out)?;
    }
    let mut timeline = perf::Timeline::new(*metric);
    let Loaded { snapshot, .. } = load::load(file, times.stretch()?, &mut |snapshot, update, start_ns| {
        match format {
            ExportFormat::Csv => csv::write_rows(snapshot, update, start_ns, pids, &mut out)?,
            ExportFormat::Perf => timeline.follow(snapshot, update),
            _ => {}
        }
        Ok(())
    })?;
    check_pids(&snapshot, pids)?;
    let profile = Profile { snapshot: &snapshot, metric: *metric, folding: *folding, pids };
    match format {
        ExportFormat::Perf => perf::write(&profile, timeline, *native, &mut out)?,
        ExportFormat::Pprof => pprof::write(&profile, &mut out)?,
        ExportFormat::Folded => folded::write(&profile, &mut out)?,
        ExportFormat::Speedscope => speedscope::write(&profile, &mut out)?,
        ExportFormat::Csv => {}
    }
    out.commit()?;
    // Most of these formats have no place for a warning.
    let warnings = if *format == ExportFormat::Csv { labels::warnings(&snapshot) } else { profile.warnings() };
    warnings.iter().for_each(|warning| warn(warning));
    if let Some(why) = profile.why_empty().filter(|_| *format != ExportFormat::Csv) {
        warn(&format!("the export has no stacks: {why}"));
    }
    Ok(())
}

fn open(file: &Path, times: &Times) -> Result<Snapshot> {
    Ok(read(file, times)?.snapshot)
}

fn read(file: &Path, times: &Times) -> Result<Loaded> {
    let loaded = load::load(file, times.stretch()?, &mut |_, _, _| Ok(()))?;
    if let Some(shortfall) = &loaded.shortfall {
        warn(&format!("{}: {shortfall}", file.display()));
    }
    Ok(loaded)
}

fn is_terminal(output: &Path) -> bool {
    output == Path::new("-") && io::stdout().is_terminal()
}

fn only(files: &[PathBuf]) -> Result<&Path> {
    match files {
        [file] => Ok(file),
        _ => Err(problem("this version reads one recording at a time", "Give one FILE, or compare two with `diff`.")),
    }
}

/// A recording cannot be made again, so a slip of the hand must not replace it.
fn create(output: &Path, inputs: &[&Path]) -> Result<OutputFile> {
    let identity = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    if identity(output).is_some_and(|output| inputs.iter().any(|input| identity(input) == Some(output))) {
        return Err(problem(format!("{} is the recording itself", output.display()), "Give another path to -o."));
    }
    OutputFile::create(output)
}

fn check_pids(snapshot: &Snapshot, pids: &[u32]) -> Result<()> {
    const MOST_LISTED: usize = 10;
    let known = || snapshot.processes.rows().iter().map(|process| process.info.pid);
    let Some(missing) = pids.iter().find(|&&pid| !known().any(|known| known == pid)) else { return Ok(()) };
    let listed: Vec<_> = known().take(MOST_LISTED).map(|pid| pid.to_string()).collect();
    let more = if snapshot.processes.len() > MOST_LISTED { " and more, which `alloctop report` lists" } else { "" };
    Err(problem(format!("pid {missing} is not in what was read"), format!("It has {}{more}.", listed.join(", "))))
}

fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "alloctop: {}", safe(text));
}
