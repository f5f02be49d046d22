//! Saving what is on the screen: the form, and the writing.

use std::path::Path;
use std::sync::Arc;

use alloctop_core::analysis::Profile;
use alloctop_core::model::{Ending, Metric, Snapshot};
use alloctop_core::recording::rebuild::rebuild;
use alloctop_core::report::{Report, ReportOptions};
use alloctop_core::wording::sites;
use anyhow::Result;
use strum::VariantArray;

use super::navigation::Side;
use crate::output::{OutputFile, unwritable};
use crate::recorder::Writer;
use crate::render::export::{folded, pprof, speedscope};
use crate::render::{html, json, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub enum Format {
    Recording,
    Html,
    Text,
    Json,
    Pprof,
    Speedscope,
    Folded,
}

impl Format {
    /// Its name, what it is for, and how its files' names end.
    pub fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Recording => ("Recording", "for alloctop view, report, diff and export", ".alloctop"),
            Self::Html => ("HTML report", "one page, for a colleague", ".html"),
            Self::Text => ("Text report", "for a bug report", ".txt"),
            Self::Json => ("JSON report", "for scripts", ".json"),
            Self::Pprof => ("pprof", "for go tool pprof", ".pb.gz"),
            Self::Speedscope => ("speedscope", "for its flame graphs", ".speedscope.json"),
            Self::Folded => ("Folded stacks", "for flame graph tools", ".folded"),
        }
    }

    pub fn is_profile(self) -> bool {
        matches!(self, Self::Pprof | Self::Speedscope | Self::Folded)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Form {
    pub formats: &'static [Format],
    pub format: Format,
    pub path: String,
}

impl Form {
    /// A recording that is being viewed needs no saving.
    pub fn new(shown: &Snapshot, is_recording: bool) -> Self {
        let formats = &Format::VARIANTS[usize::from(is_recording)..];
        let pid = shown.processes.rows().first().map_or(0, |process| process.info.pid);
        let seconds = shown.time_ns / 1_000_000_000;
        Self { formats, format: formats[0], path: format!("alloctop-{pid}-{seconds}s{}", formats[0].words().2) }
    }

    pub fn choose(&mut self, way: Side) {
        let former = self.format.words().2;
        self.format = way.around(self.formats, self.format);
        if let Some(stem) = self.path.strip_suffix(former) {
            self.path = format!("{stem}{}", self.format.words().2);
        }
    }
}

pub struct Order {
    pub format: Format,
    pub path: String,
    pub snapshot: Arc<Snapshot>,
    /// Stands in if the snapshot has no ending, which a report would take for a crash.
    pub cut_by: Option<Ending>,
    pub sites_stored_ns: Option<Vec<u64>>,
    pub options: ReportOptions,
    pub metric: Metric,
    pub pids: Vec<u32>,
}

impl Order {
    /// Returns what to tell the user.
    pub fn carry_out(mut self) -> Result<String> {
        let path = Path::new(&self.path);
        if self.snapshot.ending.is_none() {
            Arc::make_mut(&mut self.snapshot).ending = self.cut_by;
        }
        let (snapshot, options) = (&*self.snapshot, &self.options);
        let profile = Profile { snapshot, metric: self.metric, folding: options.folding, pids: &self.pids };
        let report = || Report::of(snapshot, options);
        let write = |write: &dyn Fn(&mut OutputFile) -> std::io::Result<()>| {
            let mut out = OutputFile::create(path)?;
            write(&mut out)?;
            out.commit()
        };
        match self.format {
            Format::Recording => record(snapshot, path).map_err(|error| unwritable(&self.path, &error)),
            Format::Html => write(&|out| html::write(&report(), self.sites_stored_ns.as_deref(), out)),
            Format::Text => write(&|out| text::write(&report(), out)),
            Format::Json => write(&|out| json::write(&report(), out)),
            Format::Pprof => write(&|out| pprof::write(&profile, out)),
            Format::Speedscope => write(&|out| speedscope::write(&profile, out)),
            Format::Folded => write(&|out| folded::write(&profile, out)),
        }?;
        let empty = sites::why_empty(&profile).filter(|_| self.format.is_profile());
        Ok(format!("Saved {}{}", self.path, empty.map(|why| format!(", with no stacks: {why}")).unwrap_or_default()))
    }
}

fn record(snapshot: &Snapshot, path: &Path) -> std::io::Result<()> {
    let mut writer = Writer::create(path)?;
    rebuild(snapshot).iter().try_for_each(|update| writer.append(update))?;
    writer.finish()
}
