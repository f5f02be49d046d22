//! The commands that read a recording. They need no privileges and none of the traced machine's files.

mod arguments;
mod export;
mod report;
mod view;

use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use alloctop_core::analysis;
use anyhow::Result;

use crate::input::load::{self, Loaded};
use crate::render::diff;

pub use arguments::Command;

use alloctop_core::error::problem;
use alloctop_core::format::safe;

use self::arguments::{Diff, DiffFormat, Reporting, Times};
use crate::output::OutputFile;

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Report(arguments) => report::run(&arguments),
        Command::View(arguments) => view::run(&arguments),
        Command::Diff(arguments) => compare(&arguments),
        Command::Export(arguments) => export::run(&arguments),
    }
}

fn compare(arguments: &Diff) -> Result<()> {
    let Diff { before, after, metric, ignore_lines, reporting: Reporting { output, times, options }, .. } = arguments;
    let mut out = create(output, &[before, after])?;
    let (before, after) = (read(before, times)?.snapshot, read(after, times)?.snapshot);
    let diff = analysis::diff::Diff::new([&before, &after], *metric, options.folding, options.grouping, *ignore_lines);
    match arguments.format {
        DiffFormat::Text => diff::write_text(&diff, options, &mut out)?,
        DiffFormat::Json => diff::write_json(&diff, options, &mut out)?,
    }
    out.commit()
}

fn read(file: &Path, times: &Times) -> Result<Loaded> {
    load::load(file, times.time_range()?, &mut |_, _, _| Ok(())).inspect(|loaded| warn_of_shortfall(file, loaded))
}

fn warn_of_shortfall(file: &Path, loaded: &Loaded) {
    if let Some(shortfall) = &loaded.shortfall {
        warn(&format!("{}: {shortfall}", file.display()));
    }
}

fn is_terminal(output: &Path) -> bool {
    output == Path::new("-") && io::stdout().is_terminal()
}

/// A recording cannot be made again, so a slip of the hand must not replace it.
fn create(output: &Path, inputs: &[impl AsRef<Path>]) -> Result<OutputFile> {
    let identity = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    if identity(output).is_some_and(|output| inputs.iter().any(|input| identity(input.as_ref()) == Some(output))) {
        return Err(problem(format!("{} is the recording itself", output.display()), "Give another path to -o."));
    }
    OutputFile::create(output)
}

fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "alloctop: {}", safe(text));
}
