//! Targets that a probe could trip over. Each must finish with the right output.

use std::process::Command;

use alloctop_tests::{Job, Report, Tracer, can_trace, compile, needs_root, number, program, skip};
use rstest::rstest;
use serde_json::Value;

use crate::{Watched, assert_counts, start, truth};

#[track_caller]
fn finishes(way: &str, flags: &[&str], without: &str, done: u32) -> (Report, Value) {
    let mut job = start("awkward.c", &[way]);
    let tracer = Watched::attach(job.pid(), flags, without);
    assert_eq!(job.ask("go", "done "), format!("done {done}"));
    let truth = truth(&mut job);
    let report = tracer.stop();
    assert!(job.finish().success());
    (report, truth)
}

#[rstest]
#[case::a_longjmp_out_of_the_allocator("longjmp")]
#[case::handlers_that_allocate_inside_the_allocator_on_either_stack("handlers")]
#[case::coroutines_on_stacks_of_their_own("coroutines")]
#[case::a_seccomp_filter_that_kills_for_any_call_it_does_not_list("seccomp")]
#[case::a_seccomp_filter_that_comes_late("late_seccomp")]
fn is_counted_and_unharmed(#[case] way: &str) {
    for without in ["", "multi"].into_iter().filter(|_| can_trace()) {
        let (report, truth) = finishes(way, &[], without, 200);
        assert_counts(&report, &truth);
    }
}

#[test]
fn a_thousand_forks_a_second() {
    for mode in ["exact", "auto"].into_iter().filter(|_| can_trace()) {
        let (report, _) = finishes("forks", &["--mode", mode], "", 2000);
        let exited_well = report.processes().iter().filter(|process| process["exit"]["code"] == 7);
        assert_eq!(exited_well.count(), 2000, "{mode}");
    }
}

#[test]
fn go_with_cgo() {
    needs_root!();
    let directory = tempfile::tempdir().unwrap();
    let built = directory.path().join("cgo");
    let mut go = Command::new("go");
    go.env("GOCACHE", directory.path()).env("GOPATH", directory.path()).env("CGO_ENABLED", "1");
    assert!(go.args(["build", "-o"]).arg(&built).arg(program("cgo.go")).status().unwrap().success());
    let mut job = Job::ready(&mut Command::new(built));
    let tracer = Tracer::attach(job.pid(), &[]);
    assert_eq!(job.ask("", "total "), "total 4321000");
    assert!(job.wait().success());
    let report = tracer.finish();
    // Each thread that Go starts allocates a little too.
    let process = report.process(job.pid());
    assert!((4_321_000..4_400_000).contains(&number(process, "allocated_bytes")), "{process:#}");
    assert!((1000..1100).contains(&number(process, "frees")) && process["exact"] == true, "{process:#}");
    assert!(!report.sites_in("from_go", "malloc").is_empty());
}

#[test]
fn a_32_bit_program_gets_no_probe_and_a_notice() {
    needs_root!();
    let narrow = compile("narrow.c", &["-m32", "-O1", "-w", "-static", "-nostdlib", "-fno-builtin", "-fno-pie"]);
    if Command::new(&narrow).stdin(std::process::Stdio::null()).output().is_err() {
        return skip("this kernel runs no 32-bit programs");
    }
    let mut job = Job::ready(&mut Command::new(&narrow));
    let attached = Tracer::attach(job.pid(), &[]);
    job.ask("go", "right");
    let mut launched = Tracer::launch(&[], [narrow]);
    launched.job.ask("go", "right");
    for report in [attached.finish(), launched.finish()] {
        assert!(report.processes()[0]["allocations"].is_null());
        report.assert_notice("no 64-bit C library");
    }
}
