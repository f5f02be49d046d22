//! Processes that map more than one Python runtime, or none that can be read.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use alloctop_tests::{
    Job, Report, Tracer, alloctop, can_trace, compile, eventually, frames, library, needs_root, obedient, output_of,
    proc_file, program,
};
use serde_json::Value;

use crate::Watched;
use crate::stacks::line_marked;

/// Debian's has the runtime linked in, and its libpython is a second copy.
const PYTHON: &str = "/usr/bin/python3";

fn libpython() -> PathBuf {
    let name = "import sys; print(f'libpython3.{sys.version_info.minor}.so.1.0', end='')";
    library(&output_of(Command::new(PYTHON).args(["-c", name])))
}

fn script() -> PathBuf {
    program("python/two_runtimes.py")
}

fn innermost_line(report: &Report, size: u64) -> Option<u64> {
    let is_it = |site: &&Value| (site["kind"] == "mmap" || site["kind"] == "malloc") && site["allocated_bytes"] == size;
    frames(report.sites().iter().find(is_it)?).iter().find(|frame| frame["language"] == "python")?["line"].as_u64()
}

fn notices_on_python(report: &Report) -> Vec<&str> {
    report.notices().filter(|text| text.contains("Python")).collect()
}

fn keep_in_parent_and_child(job: &mut Job) {
    job.ask("keep 3145728", "did ");
    job.ask("fork", "forked");
    job.ask("5242880", "did ");
}

fn assert_both_have_frames(report: &Report) {
    let line = Some(line_marked(&script(), "# keeps"));
    assert_eq!([3 << 20, 5 << 20].map(|size| innermost_line(report, size)), [line; 2]);
    assert_eq!(notices_on_python(report), [""; 0]);
}

#[test]
fn a_second_runtime_is_mapped_before_or_after_the_attach() {
    for (before, after) in [("load", "wait"), ("wait", "load")].into_iter().filter(|_| can_trace()) {
        let mut job = Job::spawn(Command::new(PYTHON).arg(script()));
        job.ask(before, "did ");
        let tracer = Tracer::attach(job.pid(), &[]);
        job.ask(after, "did ");
        assert!(proc_file(job.pid(), "maps").contains("/libpython3."));
        keep_in_parent_and_child(&mut job);
        assert_both_have_frames(&tracer.stop());
    }
}

#[test]
fn a_launched_python_loads_a_second_runtime_or_starts_with_it() {
    for preloaded in [PathBuf::new(), libpython()].into_iter().filter(|_| can_trace()) {
        let preload = format!("LD_PRELOAD={}", preloaded.display());
        let script = script();
        let flags = ["--batch", "--mode", "exact", "--", "env", &preload, PYTHON, script.to_str().unwrap()];
        let mut tracer = Watched::start(alloctop(), &flags, "");
        // Only `env` is held while it loads, and a Python may run for a moment before its file has been read.
        eventually("a first Python frame", || {
            tracer.job.ask("warm", "did ");
            tracer.report().filter(|it| it.sites().iter().flat_map(frames).any(|frame| frame["language"] == "python"))
        });
        tracer.job.ask("load", "did ");
        keep_in_parent_and_child(&mut tracer.job);
        tracer.job.close_stdin();
        assert_both_have_frames(&tracer.finish());
    }
}

/// `started` names the copies that run. If none does, `flags` must end the trace.
fn host_of_two(started: &str, flags: &[&str]) -> Report {
    let directory = tempfile::tempdir().unwrap();
    let copy = directory.path().join("libcopy.so");
    fs::copy(libpython(), &copy).unwrap();
    let code = "print('ready', flush=True)\ninput()\nkept = bytearray(3000000)\nprint('did it', flush=True)\ninput()";
    let mut host = Command::new(compile("python/two_libraries.c", &[]));
    let mut job = Job::ready(host.arg(libpython()).arg(copy).args([started, code]).env("PYTHONHOME", "/usr"));
    let tracer = Tracer::attach(job.pid(), flags);
    if started.is_empty() {
        return tracer.finish();
    }
    job.ask("go", "did ");
    tracer.stop()
}

#[test]
fn of_two_libraries_the_one_that_was_started_is_read() {
    for started in ["0", "1"].into_iter().filter(|_| can_trace()) {
        let report = host_of_two(started, &[]);
        assert_eq!((innermost_line(&report, 3_000_001), notices_on_python(&report)), (Some(3), vec![]), "{started}");
    }
}

#[test]
fn a_python_without_frames_gets_a_notice_that_says_why() {
    needs_root!();
    let assert_told = |report: Report, why: &str| {
        let notices = notices_on_python(&report);
        assert!(notices.len() == 1 && notices[0].contains(why), "{notices:?}");
    };
    assert_told(host_of_two("01", &[]), "two Pythons run in one process");
    assert_told(host_of_two("", &["-d", "4"]), "it has not been started");

    let directory = tempfile::tempdir().unwrap();
    let pypy = directory.path().join("pypy3");
    std::os::unix::fs::symlink(obedient(), &pypy).unwrap();
    let job = Job::ready(&mut Command::new(pypy));
    assert_told(Tracer::attach(job.pid(), &["-d", "4"]).finish(), "pypy3 has no CPython");
}
