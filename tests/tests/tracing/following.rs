use std::cell::Cell;
use std::process::Command;

use alloctop_tests::{Job, Signal, Tracer, can_trace, compile, isolated, needs_root, number};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::{C_FLAGS, Watched, assert_counts, go, start, truth};

const LATER_CHILDREN: usize = 5;

fn born(job: &mut Job) -> u32 {
    job.wait_for("born ").split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn older_and_later_children_of_every_kind_are_counted_apart() {
    for without in ["", "multi"].into_iter().filter(|_| can_trace()) {
        let mut job = Job::spawn(Command::new(compile("family.c", C_FLAGS)).arg("wait"));
        let mut children = vec![born(&mut job), born(&mut job)];
        let tracer = Watched::attach(job.pid(), &[], without);
        job.send("go");
        children.extend((0..LATER_CHILDREN).map(|_| born(&mut job)));
        let mut truths = Vec::new();
        for &child in &children {
            tracer.wait_for_probes(child);
            kill(Pid::from_raw(child as i32), Signal::SIGUSR1).unwrap();
            truths.push(truth(&mut job));
        }
        for &child in &children {
            tracer.wait_for_process(child, "a child's exit", |process| process["exited"] == true);
        }
        let report = tracer.stop();
        truths.iter().for_each(|truth| assert_counts(&report, truth));
        assert_eq!(report.processes().len(), children.len() + 2, "with the parent, and the orphan's");
        for &child in &children[2..] {
            let ppid = number(report.process(child), "ppid") as u32;
            assert!(ppid == job.pid() || report.process(ppid)["ppid"] == job.pid());
        }
        assert!(report.processes().iter().any(|it| it["command"].as_str().unwrap().ends_with("wait posix_spawn")));
        assert_eq!(report.process(job.pid())["exited"], false);
    }
}

#[test]
fn gapless_misses_no_call_of_a_child_that_allocates_at_once() {
    isolated(|| {
        for without in ["", "multi"] {
            let mut job = start("family.c", &["hurry"]);
            let tracer = Watched::attach(job.pid(), &["--gapless"], without);
            job.send("go");
            let truths: Vec<_> = (0..LATER_CHILDREN).map(|_| truth(&mut job)).collect();
            let report = tracer.stop();
            for truth in &truths {
                assert_counts(&report, truth);
                assert_eq!(report.process(number(truth, "pid") as u32)["gap_ns"], 0);
            }
        }
    });
}

#[test]
fn a_reused_pid_is_a_new_process() {
    isolated(|| {
        let mut job = start("lives.c", &["twins"]);
        let tracer = Tracer::attach(job.pid(), &["--gapless"]);
        job.ask("go", "done");
        let report = tracer.stop();
        let twins = report.processes().iter().filter(|process| process["pid"] == 5000);
        assert_eq!(twins.map(|twin| number(twin, "live_bytes")).collect::<Vec<_>>(), [100, 200]);
    });
}

#[test]
fn exec_drops_the_live_figures_and_keeps_the_totals() {
    for turn in ["exec", "exec in a thread"].into_iter().filter(|_| can_trace()) {
        let mut job = start("lives.c", &[turn]);
        let tracer = Watched::attach(job.pid(), &[], "");
        job.ask("go", "executed");
        tracer.wait_for_process(job.pid(), "the exec", |it| it["command"].as_str().unwrap().ends_with(" after"));
        // The first thread dies in the other's exec, and takes the probes with it. Coverage falls until they are back.
        let earlier = Cell::new(1.0);
        tracer.wait_for_process(job.pid(), "its probes", |it| {
            let coverage = it["coverage"].as_f64().unwrap();
            coverage > earlier.replace(coverage) || coverage == 1.0
        });
        go(&mut job);
        let report = tracer.stop();
        let process = report.process(job.pid());
        // After such a break the live figures are those of the census, which counts malloc's own cache too.
        let expected = if process["exact"] == true { 333..334 } else { 333..1100 };
        assert!(expected.contains(&number(process, "live_bytes")), "{turn}: {process:#}");
        assert!(process["exact"] == true || turn != "exec");
        // Making a thread allocates too.
        assert!((10_333..11_000).contains(&number(process, "allocated_bytes")), "{turn}: {process:#}");
        assert_eq!(report.processes().len(), 1);
    }
}

#[test]
fn a_child_that_is_not_followed_loses_the_breakpoints_it_inherited() {
    for without in ["", "multi"].into_iter().filter(|_| can_trace()) {
        let mut job = start("lives.c", &["unfollowed"]);
        let tracer = Watched::attach(job.pid(), &["--no-follow"], without);
        job.ask("go", "clean");
        assert_eq!(tracer.stop().processes().len(), 1);
    }
}

#[test]
fn another_user_of_the_same_library_has_no_breakpoint() {
    needs_root!();
    let (traced, mut bystander) = (start("lives.c", &["idle"]), start("lives.c", &["unfollowed"]));
    let tracer = Tracer::attach(traced.pid(), &[]);
    bystander.ask("go", "failed: !malloc_is_untouched");
    assert_eq!(tracer.stop().processes().len(), 1);
}
