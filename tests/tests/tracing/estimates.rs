//! Counts from windows, against the programs' own. How often an estimate is right is left to the benchmarks.
//!
//! Each has a C library of its own, since other tests' probes on the same file would make its traps slower.

use alloctop_tests::paces::{Pace, estimate_over_truth, is_in_range};
use alloctop_tests::{Report, isolated, number};
use serde_json::Value;

use crate::{Watched, truth};

/// Traces it until it has idled for a while. Also returns the report from when it had just begun to.
fn trace(pace: Pace) -> (Value, Report) {
    let mut job = pace.start();
    let tracer = Watched::attach(job.pid(), &["--mode", "auto"], "");
    tracer.wait_for_process(job.pid(), "a first census", |it| it["census"].is_object());
    job.send("go");
    assert_eq!(number(&truth(&mut job), "allocations"), pace.calls);
    let after = |time_ns: u64| {
        tracer.wait_until("an update", |report| number(report, "duration_ns") > time_ns + 1_500_000_000);
        tracer.report().unwrap()
    };
    let idle = after(number(&tracer.report().unwrap(), "duration_ns"));
    after(number(&idle, "duration_ns"));
    (idle.processes()[0].clone(), tracer.stop())
}

#[test]
fn a_burst_that_keeps_its_blocks_is_counted_by_the_census() {
    isolated(|| {
        for kept_percent in [100, 80] {
            let (_, report) = trace(Pace { kept_percent, ..Pace::steady(1_500_000, 0) });
            let process = &report.processes()[0];
            let ratio = estimate_over_truth(process, 1_500_000).unwrap_or_else(|| panic!("{process:#}"));
            assert!((0.98..1.02).contains(&ratio) && process["exact"] == false, "{process:#}");
            for site in report.sites().iter().filter(|site| site["kind"] == "malloc") {
                assert!(number(site, "allocations") >= number(site, "live_blocks"), "{site:#}");
            }
        }
    });
}

#[test]
fn a_tight_loop_gets_a_range_that_stays_put_while_it_idles() {
    isolated(|| {
        let bursts = Pace { burst: 100_000, sleep_us: 20_000, ..Pace::steady(10_000_000, 0) };
        for pace in [Pace::steady(100_000_000, 0), bursts] {
            let (idle, report) = trace(pace);
            let process = &report.processes()[0];
            assert_eq!(estimate_over_truth(process, pace.calls), None, "{process:#}");
            assert!(is_in_range(process, pace.calls), "{process:#}");
            assert_eq!(idle["allocations_low"], process["allocations_low"]);
            assert!(report.sites().iter().all(|site| site["kind"] != "malloc" || site["allocations"].is_null()));
        }
    });
}

#[test]
fn a_short_burst_is_not_multiplied_by_the_idling_after_it() {
    isolated(|| {
        let (_, report) = trace(Pace::steady(50_000, 0));
        let process = &report.processes()[0];
        match estimate_over_truth(process, 50_000) {
            Some(ratio) => assert!((0.75..=1.25).contains(&ratio), "{process:#}"),
            None => assert!(is_in_range(process, 50_000), "{process:#}"),
        }
    });
}

#[test]
fn a_steady_program_is_estimated_and_gains_nothing_while_it_idles() {
    isolated(|| {
        let (idle, report) = trace(Pace { spin_ns: 30_000, ..Pace::steady(600_000, 0) });
        let process = &report.processes()[0];
        let ratio = estimate_over_truth(process, 600_000).unwrap_or_else(|| panic!("{process:#}"));
        assert!((0.75..=1.25).contains(&ratio), "{process:#}");
        assert_eq!(idle["allocations"], process["allocations"]);
    });
}
