//! Targets that damage what alloctop reads of them. It goes on, and is right again once they are.

use std::path::Path;
use std::process::Command;

use alloctop_tests::{Job, Tracer, can_trace, compile, fuzz_cases, needs_root, number, program, python, sum};

use crate::{C_FLAGS, Watched};

#[test]
fn over_its_heap() {
    needs_root!();
    let mut job = Job::spawn(&mut Command::new(compile("scribbler.c", C_FLAGS)));
    let in_use: u64 = job.wait_for("ready ")["ready ".len()..].parse().unwrap();
    let tracer = Watched::attach(job.pid(), &[], "");
    // Each of these tracers surveys it as it ends, and the one above now and then.
    for seed in (0..=fuzz_cases(3)).rev() {
        job.ask(&seed.to_string(), "done");
        Tracer::attach(job.pid(), &["--mode", "light"]).stop();
    }
    tracer.wait_for_process(job.pid(), "the right census", |process| process["census"]["in_use"] == in_use);
    tracer.stop();
}

fn over_its_frames(python: &Path) {
    let (library, rounds) = (compile("scribbler.c", &[C_FLAGS, &["-shared", "-fPIC"]].concat()), fuzz_cases(3000));
    let mut command = Command::new(python);
    let mut job = Job::ready(command.arg(program("python/scribbler.py")).arg(library).arg(rounds.to_string()));
    let tracer = Watched::attach(job.pid(), &["--stacks", "all"], "");
    job.ask("go", "done");
    tracer.wait_for_process(job.pid(), "the calls", |it| {
        it["frees"].as_u64().unwrap_or(0) + number(it, "lost_events") >= rounds
    });
    job.ask("go", "done");
    let report = tracer.stop();
    assert!(report.sites_in("allocate_while_damaged", "malloc").len() > 10, "the damage did not show");
    let large: Vec<_> = report.sites().iter().filter(|site| number(site, "live_bytes") > 3_000_000).collect();
    assert_eq!(sum(report.sites_in("sound_again", "malloc"), "live_bytes"), 3_000_001, "{python:?}: {large:?}");
    job.send("go");
    assert!(job.wait().success());
}

#[test]
fn over_its_python_frames() {
    needs_root!();
    over_its_frames(Path::new("/usr/bin/python3"));
}

#[test]
#[ignore = "cargo xtask ml"]
fn over_the_frames_of_each_python() {
    let pythons = (9..=14).filter_map(|minor| python(&format!("py3.{minor}")));
    pythons.filter(|_| can_trace()).for_each(|it| over_its_frames(&it));
}
