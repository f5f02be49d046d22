//! The commands that read a recording.

use std::path::PathBuf;

use anyhow::Result;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print the report of a recording
    Report { file: PathBuf },
}

pub fn run(_command: Command) -> Result<()> {
    anyhow::bail!("reading recordings is not built yet")
}
