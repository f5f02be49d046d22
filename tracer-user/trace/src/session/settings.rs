//! What to trace, and how.

use std::fs::File;
use std::path::PathBuf;

use alloctop_core::model::Mode;

pub enum Target {
    /// Running processes.
    Pids(Vec<u32>),
    /// A process that waits to exec its command. It does so on reading one byte from the pipe whose other end is
    /// `release`, and exits if that end is closed instead.
    Held { pid: u32, release: File },
    /// Whatever is in this cgroup or below it, for as long as it is.
    Cgroup(PathBuf),
    /// Every process that is visible, but for alloctop itself.
    Everyone,
}

pub struct Settings {
    pub mode: Mode,
    /// The slowdown that tracing may cause, as a fraction. Exact mode's probes are outside it.
    pub budget: f64,
    pub follow: bool,
    pub all_stacks: bool,
    pub gapless: bool,
}
