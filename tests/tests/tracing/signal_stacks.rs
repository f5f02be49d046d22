//! Handlers that allocate on a stack above the one that they interrupt. The kernel's return probes kill such a program.

use std::process::Command;

use alloctop_tests::verdicts::in_parallel;
use alloctop_tests::{
    Job, Signal, Tracer, alloctop, can_trace, case, compile, isolated, library, needs_root, proc_file,
};

use crate::{C_FLAGS, Watched, assert_counts, start, truth};

#[track_caller]
fn is_counted_and_unharmed(mut job: Job, flags: &[&str], without: &str) {
    let tracer = Watched::attach(job.pid(), flags, without);
    assert_eq!(job.ask("go", "done "), "done 500");
    let truth = truth(&mut job);
    assert_counts(&tracer.stop(), &truth);
}

#[test]
fn whenever_it_is_set_up_and_whatever_else_is_probed() {
    needs_root!();
    let neighbour = start("calls.c", &["family"]);
    let _tracer = Tracer::attach(neighbour.pid(), &[]);
    for without in ["", "multi"] {
        for way in ["early", "late", "faults", "disarmed"] {
            is_counted_and_unharmed(start("signal_stacks.c", &[way]), &[], without);
        }
    }
}

#[test]
fn on_another_allocator() {
    needs_root!();
    let mut command = Command::new(compile("signal_stacks.c", C_FLAGS));
    let job = Job::ready(command.arg("faults").env("LD_PRELOAD", library("libjemalloc.so.2")));
    is_counted_and_unharmed(job, &[], "");
}

#[test]
fn under_gapless() {
    isolated(|| {
        for without in ["", "multi"] {
            is_counted_and_unharmed(start("signal_stacks.c", &["late"]), &["--gapless"], without);
        }
    });
}

#[test]
fn a_handler_can_unwind_through_the_call_that_it_interrupts_and_nothing_is_mapped() {
    for without in ["", "multi"].into_iter().filter(|_| can_trace()) {
        let mut job = start("signal_stacks.c", &["backtrace"]);
        let tracer = Watched::attach(job.pid(), &[], without);
        assert_eq!(job.ask("go", "whole "), "whole 500");
        assert!(!proc_file(job.pid(), "maps").contains("[uprobes"));
        assert_eq!(tracer.stop().process(job.pid())["exact"], true);
    }
}

/// In the default mode, whose probes come and go under the handler.
#[test]
#[ignore = "cargo xtask ml"]
fn none_dies_in_200_runs_of_each_way_to_attach() {
    isolated(|| {
        let program = compile(case("tracing/alt_stack.c").to_str().unwrap(), C_FLAGS);
        let runs: Vec<_> = itertools::iproduct!(["", "multi"], [false, true]).flat_map(|way| [way; 200]).collect();
        in_parallel(&runs, 8, |&(without, is_launched)| {
            let mut command = alloctop();
            command.env("ALLOCTOP_WITHOUT", without).args(["--batch", "--"]).arg(&program);
            let mut job = Job::ready(&mut if is_launched { command } else { Command::new(&program) });
            let _tracer = (!is_launched).then(|| {
                // With so many at once, an attach can take longer than the program lives.
                job.signal(Signal::SIGSTOP);
                let tracer = Watched::attach(job.pid(), &["--mode", "auto"], without);
                job.signal(Signal::SIGCONT);
                tracer
            });
            assert_eq!(job.wait().code(), Some(0), "without {without:?}, launched: {is_launched}");
        });
    });
}
