//! Recordings: the updates of a trace, in a file.

use std::path::Path;

use anyhow::Result;

use crate::snapshot::Update;

pub struct Recorder;

impl Recorder {
    pub fn create(_path: &Path) -> Result<Self> {
        anyhow::bail!("recording is not built yet")
    }

    pub fn record(&mut self, _update: &Update) {}

    pub fn failure(&self) -> Option<String> {
        None
    }

    pub fn finish(self) -> Result<()> {
        Ok(())
    }
}
