//! A running alloctop.

use std::ffi::OsStr;
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{Job, Report};

/// alloctop in batch mode, and in exact mode unless a test names another, with its probes in place and a JSON report to come.
pub struct Tracer {
    /// alloctop itself. A command that it launched shares its stdin, stdout and stderr.
    pub job: Job,
    directory: TempDir,
}

impl Tracer {
    pub fn attach(pid: u32, flags: &[&str]) -> Self {
        Self::start([&["--pid", &pid.to_string()], flags].concat())
    }

    pub fn launch(flags: &[&str], command: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let command: Vec<_> = command.into_iter().collect();
        Self::start(flags.iter().chain(&["--"]).map(OsStr::new).chain(command.iter().map(AsRef::as_ref)))
    }

    pub fn start(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let directory = tempfile::tempdir().expect("a directory for the report");
        let json = directory.path().join("report.json");
        let arguments: Vec<_> = arguments.into_iter().collect();
        let mode = if arguments.iter().any(|word| word.as_ref() == "--mode") { &[][..] } else { &["--mode", "exact"] };
        let mut job = Job::spawn(crate::alloctop().args(["--batch", "--json"]).arg(json).args(mode).args(arguments));
        job.wait_for_stderr("tracing ");
        Self { job, directory }
    }

    /// Ends tracing with SIGINT. A launched command would get that signal instead; let it exit and call `finish`.
    pub fn stop(self) -> Report {
        self.job.signal(Signal::SIGINT);
        self.finish()
    }

    /// Waits for alloctop to end by itself, and to succeed.
    pub fn finish(mut self) -> Report {
        let (status, report) = self.wait();
        if !status.success() {
            self.job.fail(&format!("alloctop ended with {status}"));
        }
        report
    }

    /// Waits for alloctop to end, with whatever status.
    pub fn wait(&mut self) -> (ExitStatus, Report) {
        let status = self.job.wait();
        match std::fs::read(self.directory.path().join("report.json")) {
            Ok(json) => (status, Report::parse(&json)),
            Err(error) => self.job.fail(&format!("alloctop ended with {status} and left no report: {error}")),
        }
    }
}
