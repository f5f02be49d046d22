//! Handlers that allocate on a stack above the one that they interrupt, which the kernel's return probes do not survive.

use std::process::Command;

use alloctop_tests::{Job, Report, Tracer, alloctop, can_trace, compile, isolated, library, skip};
use serde_json::Value;

use crate::{C_FLAGS, Watched, assert_counts, start, truth};

const NOTICE: &str = "alternate stack";

#[track_caller]
fn finishes(mut job: Job, flags: &[&str], without: &str) -> (Report, Value) {
    let tracer = Watched::attach(job.pid(), flags, without);
    job.send("go");
    assert_eq!(job.wait_for("done "), "done 500");
    let truth = truth(&mut job);
    (tracer.stop(), truth)
}

#[track_caller]
fn assert_warned(report: &Report) {
    assert!(report["notices"].to_string().contains(NOTICE), "{:#}", report["notices"]);
    assert_eq!(report.processes()[0]["exact"], false);
}

/// Another tracer of the same library would overrule a declined probe, so these tests have a library of their own.
fn with_session_links(test: impl FnOnce()) {
    isolated(|| {
        let run = alloctop().env("ALLOCTOP_LOG", "info").args(["--batch", "--mode", "exact", "--", "true"]).output();
        if String::from_utf8_lossy(&run.unwrap().stderr).contains("session links") {
            return skip("it needs session links, which came with Linux 6.13");
        }
        test();
    });
}

#[test]
fn one_that_is_set_up_already_keeps_the_probes_away() {
    isolated(|| {
        for without in ["", "multi"] {
            let (report, _) = finishes(start("signal_stacks.c", &["early"]), &[], without);
            assert_warned(&report);
            assert!(report.processes()[0]["allocations"].is_null());
        }
    });
}

#[test]
fn the_usual_alternate_stacks_cost_no_probe() {
    for without in ["", "session"].into_iter().filter(|_| can_trace()) {
        let (report, truth) = finishes(start("signal_stacks.c", &["harmless"]), &[], without);
        assert_counts(&report, &truth);
    }
}

#[test]
fn one_that_is_set_up_under_the_probes_is_survived() {
    with_session_links(|| {
        for way in ["late", "faults", "disarmed"] {
            assert_warned(&finishes(start("signal_stacks.c", &[way]), &[], "").0);
        }
        let mut command = Command::new(compile("signal_stacks.c", C_FLAGS));
        let mut job = Job::spawn(command.arg("faults").env("LD_PRELOAD", library("libjemalloc.so.2")));
        job.wait_for("ready");
        assert_warned(&finishes(job, &[], "").0);

        let mut tracer = Tracer::launch(&[], [compile("signal_stacks.c", C_FLAGS), "late".into()]);
        tracer.job.close_stdin();
        assert_eq!(tracer.job.wait_for("done "), "done 500");
        assert_warned(&tracer.finish());
    });
}

#[test]
fn gapless_loses_only_the_handlers_calls() {
    with_session_links(|| {
        let (report, truth) = finishes(start("signal_stacks.c", &["faults"]), &["--gapless"], "");
        let process = &report.processes()[0];
        assert_eq!((&process["lost_events"], &process["allocations"]), (&500.into(), &500.into()), "{process:#}");
        assert_eq!((&truth["allocations"], &process["exact"]), (&1000.into(), &false.into()));
    });
}
