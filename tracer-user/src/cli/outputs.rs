//! The files that a trace leaves behind.

use std::path::Path;

use alloctop_core::model::{Snapshot, Update};
use alloctop_core::report::{Report, ReportOptions};
use anyhow::Result;

use super::arguments::TraceArguments;
use crate::output::OutputFile;
use crate::recorder::Recorder;
use crate::render::{json, text};
use crate::tui::line_of;

pub struct Outputs {
    json: Option<OutputFile>,
    recorder: Option<Recorder>,
    failure_told: bool,
}

impl Outputs {
    /// Fails now if a file cannot be written, and not after hours of tracing.
    pub fn open(arguments: &TraceArguments) -> Result<Self> {
        let json = arguments.json.as_deref().map(OutputFile::create).transpose()?;
        let recorder = arguments.output.as_deref().map(Recorder::create).transpose()?;
        Ok(Self { json, recorder, failure_told: false })
    }

    /// Returns why recording has failed, the first time that it has.
    pub fn record(&mut self, update: &Update) -> Option<String> {
        let recorder = self.recorder.as_mut()?;
        recorder.record(update);
        let failure = recorder.failure().filter(|_| !self.failure_told)?;
        self.failure_told = true;
        Some(failure)
    }

    /// One output's failure does not keep the others from being written.
    pub fn finish(self, snapshot: &Snapshot, options: &ReportOptions) -> [Result<()>; 2] {
        let recorded = self.recorder.map_or(Ok(()), Recorder::finish);
        let reported = self.json.map_or(Ok(()), |mut file| {
            json::write(&Report::of(snapshot, options), &mut file)?;
            file.commit()
        });
        [recorded, reported]
    }
}

pub fn print_text(snapshot: &Snapshot, options: &ReportOptions) -> Result<()> {
    let mut stdout = OutputFile::create(Path::new("-"))?;
    text::write_with_source(
        &Report::of(snapshot, options),
        &|file, line| line_of(Some(snapshot), true, file, line),
        &mut stdout,
    )?;
    stdout.commit()
}
