//! Processes that alloctop comes to while they are still starting.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use alloctop_tests::{Job, can_trace, compile, eventually, needs_root, proc_file};
use nix::sys::stat::Mode;
use serde_json::json;

use crate::membership::keeps_some;
use crate::{C_FLAGS, Watched, assert_counts};

/// `member.c`, whose loader waits to read a preloaded library from a pipe, and so has not mapped libc yet.
struct Stalled {
    job: Job,
    pipe: File,
    _directory: tempfile::TempDir,
}

impl Stalled {
    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("slow.so");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        let job = Job::spawn(Command::new(compile("member.c", C_FLAGS)).env("LD_PRELOAD", &path));
        let open = || File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&path).ok();
        let pipe = eventually("the loader", open);
        assert!(!proc_file(job.pid(), "maps").contains("libc.so"));
        Self { job, pipe, _directory: directory }
    }

    /// The loader finds the library empty, and goes on without it.
    fn release(self) -> Job {
        let Self { mut job, pipe, .. } = self;
        drop(pipe);
        job.wait_for("ready");
        job
    }
}

#[test]
fn a_process_that_has_yet_to_map_libc_is_probed_once_it_has() {
    for (mode, without) in [("exact", ""), ("exact", "multi"), ("auto", "")].into_iter().filter(|_| can_trace()) {
        let stalled = Stalled::start();
        let pid = stalled.job.pid();
        let tracer = Watched::attach(pid, &["--mode", mode], without);
        let mut job = stalled.release();
        let truth = keeps_some(&mut job, &tracer, pid);
        let report = tracer.stop();
        assert_eq!(report.process(pid)["allocations"], truth["allocations"], "{mode}");
        assert!(!report.has_notice("no 64-bit C library"), "{:#}", report["notices"]);
    }
}

#[test]
fn a_long_wait_for_libc_gets_a_notice_and_then_probes() {
    needs_root!();
    let stalled = Stalled::start();
    let pid = stalled.job.pid();
    let tracer = Watched::attach(pid, &[], "");
    tracer.wait_until("a notice", |report| report.has_notice("has not loaded a C library"));
    let mut job = stalled.release();
    let truth = keeps_some(&mut job, &tracer, pid);
    assert_counts(&tracer.stop(), &truth);
}

/// Attaches to a launcher that has no symbols, and has it become `member.c`.
fn after_a_launcher(mode: &str) -> (Job, Watched) {
    let launcher = compile("launcher.c", &["-O1", "-w", "-static", "-s"]);
    let mut job = Job::spawn(Command::new(launcher).arg(compile("member.c", C_FLAGS)));
    job.wait_for("waiting");
    let tracer = Watched::attach(job.pid(), &["--mode", mode], "");
    tracer.wait_until("a notice", |report| report.has_notice("/launcher has no 64-bit C library"));
    job.ask("go", "ready");
    tracer.wait_for_process(job.pid(), "the exec", |process| process["allocators"] == json!(["glibc"]));
    (job, tracer)
}

#[test]
fn what_a_program_without_libc_becomes_is_probed() {
    for mode in ["exact", "auto"].into_iter().filter(|_| can_trace()) {
        let (mut job, tracer) = after_a_launcher(mode);
        let pid = job.pid();
        let truth = keeps_some(&mut job, &tracer, pid);
        let report = tracer.stop();
        assert_eq!(report.process(pid)["allocations"], truth["allocations"], "{mode}");
        assert!(!report.has_notice("member has"), "{:#}", report["notices"]);
    }
}

#[test]
fn light_mode_sets_no_probe_after_a_program_without_libc() {
    needs_root!();
    let (job, tracer) = after_a_launcher("light");
    let report = tracer.stop();
    assert!(report.process(job.pid())["allocations"].is_null(), "{:#}", report.process(job.pid()));
}
