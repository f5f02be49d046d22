//! Support for the tests that run the real binary on real programs. Whatever goes wrong in here panics, with what
//! the processes printed.
//!
//! ```no_run
//! use alloctop_tests::{Job, Tracer, compile, needs_root};
//!
//! needs_root!();
//! let mut job = Job::ready(&mut std::process::Command::new(compile("obedient.c", &["-O2"])));
//! let tracer = Tracer::attach(job.pid(), &["--stacks", "all"]);
//! job.ask("keep", "did keep");
//! assert!(tracer.stop().process(job.pid())["allocations"].as_u64() > Some(0));
//! ```

mod account;
mod cgroup;
mod container;
mod fuzzing;
pub mod glibcs;
mod isolation;
mod job;
pub mod paces;
mod programs;
mod report;
mod terminal;
mod tracer;
pub mod verdicts;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use account::{Account, Sudo};
pub use cgroup::Cgroup;
pub use container::{Image, Isolation, youngest};
pub use fuzzing::{Dice, for_each_case, for_each_seed, fuzz_cases};
pub use isolation::{again_in_isolation, isolated, isolated_with};
pub use job::Job;
pub use nix::sys::signal::Signal;
pub use programs::*;
pub use report::{Report, frames, functions, number, sum};
pub use terminal::Terminal;
pub use tracer::Tracer;

/// How long anything is waited for, unless a test says otherwise. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Says why a test cannot run here; the caller then returns. In CI, where everything must run, it fails the test.
pub fn skip(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "a test may not be skipped in CI: {reason}");
    let line = format!("SKIPPED {}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    // Unlike eprintln!, this is not captured and thrown away when the test passes.
    let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
}

/// Whether the test runs as root. If not, it has been reported as skipped.
pub fn can_trace() -> bool {
    let root = nix::unistd::geteuid().is_root();
    if !root {
        skip("it needs root; `cargo xtask test` runs it through sudo");
    }
    root
}

/// Ends the calling test, as skipped, unless it runs as root.
#[macro_export]
macro_rules! needs_root {
    () => {
        if !$crate::can_trace() {
            return;
        }
    };
}

/// Polls for something that gives no signal of its own.
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A program still runs for a moment after its last line, or for long on a busy machine. This waits until its main
/// thread sleeps or has exited.
pub fn wait_until_idle(pid: u32) {
    let process = procfs::process::Process::new(pid as i32).expect("a living process");
    eventually(&format!("pid {pid} to be idle"), || process.stat().ok().filter(|stat| "SZ".contains(stat.state)));
}

/// A file of `/proc/PID`.
#[track_caller]
pub fn proc_file(pid: u32, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/{name}")).expect("a living process")
}

/// In the order of their names.
pub fn files_in(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> = directory.as_ref().read_dir().expect("a directory").flatten().map(|it| it.path()).collect();
    paths.sort();
    paths
}
