//! The tracer on the real kernel, against programs that know what they did.

mod allocators;
mod capabilities;
mod containers;
mod counting;
mod debug_files;
mod devices;
mod doctor;
mod entangled;
mod estimates;
mod following;
mod full_maps;
mod fuse;
mod glibcs;
mod heaps;
mod loading;
mod membership;
mod mishaps;
mod modes;
mod overlays;
mod python;
mod ranks;
mod refusals;
mod runtimes;
mod scribbles;
mod signal_stacks;
mod stacks;
mod targets;

use std::process::Command;

use alloctop_tests::{Job, Report, Signal, alloctop, compile, eventually, number};
use serde_json::Value;

/// Keeps the compiler from removing calls or making frame pointers.
const C_FLAGS: &[&str] =
    &["-O2", "-g", "-w", "-fno-builtin", "-fomit-frame-pointer", SIGNED_RETURNS, "-pthread", "-ldl"];
const SIGNED_RETURNS: &str = if cfg!(target_arch = "aarch64") { "-mbranch-protection=standard" } else { "-w" };

/// Starts a program of `tests/programs` and waits until it is ready.
fn start(name: &str, arguments: &[&str]) -> Job {
    Job::ready(Command::new(compile(name, C_FLAGS)).args(arguments))
}

/// Has it do its work, and returns what it says that it did.
fn go(job: &mut Job) -> Value {
    job.send("go");
    truth(job)
}

fn truth(job: &mut Job) -> Value {
    let line = job.wait_for("truth ");
    serde_json::from_str(line.trim_start_matches("truth ")).unwrap()
}

#[track_caller]
fn assert_counts(report: &Report, truth: &Value) {
    let process = report.process(number(truth, "pid") as u32);
    for field in ["allocations", "frees", "unmatched_frees", "allocated_bytes", "live_blocks", "live_bytes"] {
        assert_eq!(process[field], truth[field], "{field} of {process:#}");
    }
    assert_eq!((&process["exact"], &process["coverage"]), (&true.into(), &1.0.into()), "{process:#}");
    assert_eq!(report["lost_events"], 0);
}

/// A tracer whose recording lets a test wait until it has seen something.
struct Watched {
    job: Job,
    directory: tempfile::TempDir,
}

impl Watched {
    /// `without` names kernel features that it must not use.
    fn attach(pid: u32, flags: &[&str], without: &str) -> Self {
        Self::attach_with(alloctop(), pid, flags, without)
    }

    /// `command` runs alloctop.
    fn attach_with(command: Command, pid: u32, flags: &[&str], without: &str) -> Self {
        Self::start(command, &[&["--pid", &pid.to_string()], flags].concat(), without)
    }

    fn start(mut command: Command, flags: &[&str], without: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        command.env("ALLOCTOP_WITHOUT", without).current_dir(&directory);
        command.args(["--json", "report.json", "-o", "run.alloctop"]).args(flags);
        if !flags.contains(&"--mode") {
            command.args(["--mode", "exact"]);
        }
        let mut job = Job::spawn(&mut command);
        job.wait_for_stderr("tracing ");
        Self { job, directory }
    }

    /// Of what it has recorded so far.
    fn report(&self) -> Option<Report> {
        let arguments = ["report", "run.alloctop", "--format", "json"];
        let output = alloctop().args(arguments).current_dir(&self.directory).output().unwrap();
        output.status.success().then(|| Report::parse(&output.stdout))
    }

    fn wait_until(&self, what: &str, holds: impl Fn(&Report) -> bool) {
        eventually(what, || self.report().filter(&holds));
    }

    fn wait_for_process(&self, pid: u32, what: &str, holds: impl Fn(&Value) -> bool) {
        self.wait_until(what, |report| report.processes().iter().any(|it| it["pid"] == pid && holds(it)));
    }

    /// Until its allocator calls are counted.
    fn wait_for_probes(&self, pid: u32) {
        self.wait_for_process(pid, "its probes", |process| process["allocations"].is_u64());
    }

    fn stop(self) -> Report {
        self.job.signal(Signal::SIGINT);
        self.finish()
    }

    /// Waits for alloctop to end, and to succeed.
    fn finish(mut self) -> Report {
        assert!(self.job.wait().success(), "{}", self.job.stderr());
        Report::read(&self.directory.path().join("report.json"))
    }
}
