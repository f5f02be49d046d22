use alloctop_tests::paces::{estimate_over_truth, is_in_range};
use alloctop_tests::{Tracer, needs_root, number, proc_file, sum};

use crate::{Watched, assert_counts, go, start, truth};

#[track_caller]
fn assert_near(found: u64, expected: u64, share: f64) {
    assert!(found.abs_diff(expected) as f64 <= expected as f64 * share, "{found} is not near {expected}");
}

#[test]
fn faults_tell_first_touch_from_copying_and_are_weighed_in_bytes() {
    needs_root!();
    let mut job = start("touches.c", &[]);
    // A budget that keeps the hooks on whatever other tests do to the machine, and stacks on every fault.
    let tracer = Tracer::attach(job.pid(), &["--mode", "light", "--budget", "1000"]);
    let truth = go(&mut job);
    let report = tracer.stop();
    let bytes = number(&truth, "bytes");
    for (function, touched, copied) in [
        ("first_touch", bytes, 0),
        ("one_byte_of_each_huge_page", number(&truth, "huge"), 0),
        ("write_after_reading_zeros", bytes, 0),
        ("write_to_inherited", 0, bytes),
        ("read_into_inherited", 0, bytes),
        ("write_after_the_child_has_gone", 0, 0),
    ] {
        for (kind, expected) in [("fault", touched), ("cow", copied)] {
            let found = sum(report.sites_in(function, kind), "allocated_bytes");
            // A fault inside a system call is matched to its page by time, and emulation is too slow for that.
            if function == "read_into_inherited" && std::env::var_os("ALLOCTOP_EMULATED").is_some() {
                continue;
            }
            // The kernel's own counters lag a little, and a function's stack is memory too.
            assert!(found.abs_diff(expected) < bytes / 25, "{function}, {kind}: {found}, not {expected}");
        }
    }
}

#[test]
fn light_mode_sets_no_probe_and_still_has_the_census() {
    needs_root!();
    let mut job = start("busy.c", &[]);
    let tracer = Watched::attach(job.pid(), &["--mode", "light"], "");
    job.send("go");
    tracer.wait_for_process(job.pid(), "the heap to grow", |it| it["heap_top"]["grown"].as_u64() > Some(500_000));
    let in_use = job.ask("stop", "heap ")[5..].parse().unwrap();
    let report = tracer.stop();
    let process = report.process(job.pid());
    assert!(!proc_file(job.pid(), "maps").contains("[uprobes"));
    assert!(process["allocations"].is_null() && process["live_bytes"].is_null(), "{process:#}");
    assert_near(number(&process["census"], "in_use"), in_use, 0.02);
    assert!(!report.sites_in("main", "brk").is_empty());
}

#[test]
fn auto_mode_traces_a_quiet_process_exactly() {
    needs_root!();
    let mut job = start("calls.c", &["family"]);
    let tracer = Tracer::attach(job.pid(), &["--mode", "auto"]);
    let truth = go(&mut job);
    assert_counts(&tracer.stop(), &truth);
}

#[test]
fn auto_mode_finds_a_leak_under_a_flood_from_windows_and_resumes_when_it_calms() {
    needs_root!();
    let mut job = start("busy.c", &[]);
    let tracer = Watched::attach(job.pid(), &["--mode", "auto"], "");
    job.send("go");
    let in_windows =
        |it: &serde_json::Value| it["coverage"].as_f64() < Some(0.4) && it["live_bytes"].as_u64() > Some(4_000_000);
    tracer.wait_for_process(job.pid(), "some windows", in_windows);
    job.send("stop");
    let truth = truth(&mut job);
    let coverage = std::cell::Cell::new(1.0);
    tracer.wait_for_process(job.pid(), "continuous probing", |it| {
        coverage.set(it["coverage"].as_f64().unwrap().min(coverage.get()));
        it["coverage"].as_f64() > Some(coverage.get() + 0.15)
    });
    // Stacks are sampled by the rate of this second and the last.
    let calm_ns = number(&tracer.report().unwrap(), "duration_ns") + 2_200_000_000;
    tracer.wait_until("two calm seconds", |report| number(report, "duration_ns") > calm_ns);
    job.ask("go", "done");
    let report = tracer.stop();

    let (process, leaked) = (report.process(job.pid()), number(&truth, "live_bytes") + 77_770);
    assert_eq!(process["exact"], false);
    assert_near(number(process, "live_bytes"), leaked, 0.02);
    assert_near(sum(report.sites_in("leak", "malloc"), "live_bytes"), leaked, 0.05);
    assert!(sum(report.sites_in("churn", "malloc"), "live_bytes") < 20_000);
    let allocations = number(&truth, "allocations") + 10;
    match estimate_over_truth(process, allocations) {
        Some(ratio) => assert!((0.75..=1.25).contains(&ratio), "{allocations}: {process:#}"),
        None => assert!(is_in_range(process, allocations), "{allocations}: {process:#}"),
    }
    assert!(report.sites_of(job.pid(), "malloc").iter().all(|site| site["exact"] == false));
    assert!(report.sites_in("leak", "malloc").iter().any(|site| site["live_bytes"] == 77_770));
}
