//! A live trace: runs capture, stacks and the ledger on threads of their own, and hands out their updates.

use std::fs::File;

use anyhow::Result;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::snapshot::{Ending, Mode, Update};

pub enum Target {
    /// Running processes.
    Pids(Vec<u32>),
    /// A process that waits to exec its command. It does so on reading one byte from the pipe whose other end is
    /// `release`, and exits if that end is closed instead.
    Held { pid: u32, release: File },
}

pub struct Settings {
    pub mode: Mode,
    pub follow: bool,
    pub all_stacks: bool,
    pub gapless: bool,
}

pub struct Session {
    updates: UnboundedReceiver<Update>,
}

/// Whether this process holds the capabilities that tracing needs.
pub fn is_privileged() -> bool {
    nix::unistd::geteuid().is_root()
}

impl Session {
    /// Returns once the probes are in place. A held process has been released by then, and is never reaped here.
    pub fn start(_target: Target, _settings: &Settings) -> Result<Self> {
        anyhow::bail!("capture is not built yet")
    }

    /// The first update comes at once and the others twice a second. The last has an `ending`; `None` follows it,
    /// once the probes are gone, and comes without it only if tracing failed.
    pub async fn next(&mut self) -> Option<Update> {
        self.updates.recv().await
    }

    /// Asks for the last update. Tracing also ends by itself when the last traced process exits.
    pub fn stop(&self, _ending: Ending) {}
}
