//! Writes sites as they are made, so the memory needed grows neither with their stacks nor with the recordings.

use std::io::{self, BufWriter, Write};

use alloctop_core::report::Report;
use serde::Serialize;
use serde_json::json;

use super::head::{conclusions, head};
use super::objects::joined;
use super::source::Source;
use super::{processes, sites};
use crate::output::Spool;

pub(super) const SCHEMA: u32 = 1;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    Writer::default().finish(report, out)
}

/// For a live trace, where the lack of an ending is no mishap.
pub fn write_so_far(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    Writer { is_live: true, ..Writer::default() }.finish(report, out)
}

/// Each of many recordings is added in turn, and its processes are held until all the sites are written.
#[derive(Default)]
pub struct Writer {
    is_live: bool,
    has_begun: bool,
    sites: List,
    processes: List,
    recordings: List,
    held_processes: Spool,
    held_recordings: Spool,
}

/// The items of an array, without its brackets.
#[derive(Default)]
struct List {
    length: usize,
}

impl List {
    fn extend(&mut self, items: impl IntoIterator<Item: Serialize>, out: &mut impl Write) -> io::Result<()> {
        for item in items {
            out.write_all(if self.length > 0 { b"," } else { b"" })?;
            serde_json::to_writer(&mut *out, &item)?;
            self.length += 1;
        }
        Ok(())
    }
}

impl Writer {
    /// `report` is that of the recording alone.
    pub fn add(&mut self, file: &str, report: &Report, out: &mut dyn Write) -> io::Result<()> {
        let (out, host) = (&mut BufWriter::with_capacity(1 << 16, out), &report.summary.nodes[0].trace.host);
        let source = Source { recording: self.recordings.length, host, first_id: self.processes.length };
        self.write_sites(report, source, out)?;
        self.processes.extend(processes::list(report, source), &mut self.held_processes)?;
        let listed = joined([json!({"id": source.recording, "file": file}), head(report, false)]);
        self.recordings.extend([listed], &mut self.held_recordings)?;
        out.flush()
    }

    /// `report` is of one recording, or else of those that were added, in their order.
    pub fn finish(mut self, report: &Report, out: &mut dyn Write) -> io::Result<()> {
        let (out, sources) = (&mut BufWriter::with_capacity(1 << 16, out), Source::of_each(&report.summary));
        self.write_sites(report, sources[0], out)?;
        write!(out, r#"],"processes":["#)?;
        self.held_processes.pour(out)?;
        self.processes.extend(processes::list(report, sources[0]), out)?;
        if report.summary.is_merged {
            write!(out, r#"],"recordings":["#)?;
            self.held_recordings.pour(out)?;
        }
        let rest = serde_json::to_vec(&conclusions(report, &sources, self.is_live))?;
        // Its opening brace has long been written.
        out.write_all(&[b"],", &rest[1..], b"\n"].concat())?;
        out.flush()
    }

    fn write_sites(&mut self, report: &Report, source: Source, out: &mut impl Write) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            write!(out, r#"{{"schema":{SCHEMA},"sites":["#)?;
        }
        self.sites.extend(sites::list(report, source), out)
    }
}
