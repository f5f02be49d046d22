use std::fs;

use alloctop_tests::{Signal, Tracer, can_trace, compile, eventually, needs_root, number, proc_file, sum};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{C_FLAGS, Watched, assert_counts, go, start};

/// With all that the kernel offers, as on Linux 5.15, and as on 5.10.
const KERNELS: [&str; 3] = ["", "multi,fexit", "cookies"];

fn page_bytes() -> u64 {
    // SAFETY: the call takes no pointer.
    unsafe { nix::libc::sysconf(nix::libc::_SC_PAGESIZE) as u64 }
}

#[rstest]
#[case::every_function_with_nested_tail_and_failed_calls("calls.c", &["family"])]
#[case::threads_that_free_and_resize_each_others_blocks_and_then_end("calls.c", &["threads"])]
#[case::a_signal_handler_that_allocates_inside_malloc("calls.c", &["signals"])]
#[case::new_and_delete("operators.cpp", &[])]
fn counts_match(#[case] program: &str, #[case] arguments: &[&str]) {
    for without in KERNELS.into_iter().filter(|_| can_trace()) {
        let mut job = start(program, arguments);
        let tracer = Watched::attach(job.pid(), &[], without);
        let truth = go(&mut job);
        assert_counts(&tracer.stop(), &truth);
    }
}

#[test]
fn a_launched_program_is_traced_from_its_first_allocation_and_still_catches_bad_alloc() {
    needs_root!();
    let mut tracer = Tracer::launch(&["--stacks", "all"], [compile("operators.cpp", C_FLAGS)]);
    tracer.job.close_stdin();
    tracer.job.wait_for("caught");
    let report = tracer.finish();
    let process = &report.processes()[0];
    assert_eq!((&process["gap_ns"], &process["unmatched_frees"]), (&0.into(), &0.into()), "{process:#}");
    // libstdc++ sets aside a pool of 71 or 72 KiB for exceptions while the loader runs its constructors.
    let is_the_loaders = |site: &&Value| site["kind"] == "malloc" && site["frames"].to_string().contains("ld-linux");
    let before_main = report.sites().iter().filter(is_the_loaders);
    assert!((72_704..80_000).contains(&sum(before_main, "live_bytes")));
    assert_eq!(sum(report.sites_of(number(process, "pid") as u32, "malloc"), "allocations"), process["allocations"]);
}

#[test]
fn mappings_that_overlap_split_and_move_and_the_heap_top() {
    for without in KERNELS.into_iter().filter(|_| can_trace()) {
        let mut job = start("mappings.c", &[]);
        let tracer = Watched::attach(job.pid(), &["--stacks", "all"], without);
        let truth = go(&mut job);
        let report = tracer.stop();
        let process = report.process(job.pid());

        let (owned, own): (Vec<_>, Vec<_>) =
            report.sites_of(job.pid(), "mmap").into_iter().partition(|site| site["allocator_owned"] == true);
        let for_the_block = (8 << 20) + page_bytes();
        assert_eq!(sum(own, "live_bytes"), number(&truth, "mapped"));
        assert_eq!(sum(owned, "live_bytes"), for_the_block);
        assert_eq!(sum(report.sites_in("large_block", "mmap"), "live_bytes"), for_the_block);
        assert_eq!(process["mapped_bytes"], number(&truth, "mapped") + for_the_block);
        assert_eq!(process["released_bytes"], 10 * page_bytes());

        let expected = json!({"first": truth["first"], "last": truth["last"], "grown": 105_000, "shrunk": 30_000});
        assert_eq!(process["heap_top"], expected);
        let pushed = report.sites_in("push_break", "brk");
        assert_eq!((sum(pushed.clone(), "allocated_bytes"), sum(pushed, "live_bytes")), (105_000, 75_000));
    }
}

/// `smaps` counts page by page, where the kernel's own counters may leave out what each CPU has not handed in.
#[test]
fn rss_is_what_the_page_tables_hold() {
    needs_root!();
    let mut job = start("touches.c", &[]);
    go(&mut job);
    let report = Tracer::attach(job.pid(), &["--mode", "light"]).stop();
    let kib = |name: &str, key: &str| -> u64 {
        let text = proc_file(job.pid(), name);
        text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok()).unwrap()
    };
    // Before Linux 6.2 a thread hands in its counts after 64 faults, and nothing can sum them.
    let is_by_thread = fs::read("/sys/kernel/btf/vmlinux").unwrap().windows(14).any(|name| name == b"task_rss_stat\0");
    let (rss, slack) = (number(&report.process(job.pid())["memory"], "rss"), if is_by_thread { 4 << 20 } else { 0 });
    assert!(rss.abs_diff(kib("smaps_rollup", "Rss:") << 10) <= slack, "{rss}, and {} KiB", kib("smaps_rollup", "Rss:"));
}

#[test]
fn a_threads_stack_is_no_mapping_of_the_programs_and_its_own_stack_is() {
    needs_root!();
    let mut job = start("recorded.c", &[]);
    let tracer = Watched::attach(job.pid(), &[], "");
    job.send("stacks");
    // Linux 5.18 brought that kind of release.
    let released = if job.wait_for("re") == "released" { page_bytes() } else { 0 };
    let report = tracer.stop();
    let process = report.process(job.pid());
    assert_eq!([number(process, "mapped_bytes"), number(process, "released_bytes")], [1 << 20, released]);
}

#[test]
fn lost_events_are_counted_and_a_lost_free_is_no_leak() {
    needs_root!();
    let mut job = start("calls.c", &["flood"]);
    let tracer = Watched::attach(job.pid(), &["--stacks", "all"], "");
    job.ask("go", "kept");
    tracer.job.signal(Signal::SIGSTOP);
    job.ask("go", "flooded");
    tracer.job.signal(Signal::SIGCONT);
    tracer.wait_until("the loss to be noticed", |report| report["lost_events"] != 0);
    let truth = go(&mut job);
    let report = tracer.stop();

    let process = report.process(job.pid());
    let calls = |of| number(of, "allocations") + number(of, "frees") + number(of, "unmatched_frees");
    assert_eq!(calls(process) + number(&report, "lost_events"), calls(&truth));
    assert_eq!(process["exact"], false);
    assert_eq!(process["live_bytes"], 777, "only what was allocated after the loss is known to be live");
    let freed_unseen = report.sites_in("keep_for_a_while", "malloc");
    assert_eq!(sum(freed_unseen.clone(), "live_bytes"), 0);
    // One of them is known to be gone if the last block got its address.
    assert!([4_950_000, 5_000_000].contains(&sum(freed_unseen, "unknown_bytes")));
    assert!(report.sites_of(job.pid(), "malloc").iter().all(|site| site["exact"] == false));
}

#[test]
fn a_process_whose_first_thread_exits_is_still_traced_but_not_exactly() {
    needs_root!();
    let mut job = start("calls.c", &["headless"]);
    let tracer = Watched::attach(job.pid(), &[], "");
    job.ask("go", "alone");
    tracer.wait_for_process(job.pid(), "new probes", |it| it["exact"] == false && it["coverage"].as_f64() > Some(0.9));
    go(&mut job);
    assert_eq!(sum(tracer.stop().sites_in("keep_for_good", "malloc"), "live_bytes"), 777);
}

#[test]
fn probes_follow_from_thread_to_thread_when_the_first_was_gone_before_we_came() {
    // Many in a row exit while their probes are being set.
    for passes in [1, 20].into_iter().filter(|_| can_trace()) {
        let mut job = start("relay.c", &[]);
        let tracer = Watched::attach(job.pid(), &[], "");
        for _ in 0..passes {
            job.ask("pass", "ready");
        }
        eventually("the last thread's calls", || {
            job.ask("keep", "kept");
            (sum(tracer.report()?.sites_in("keep_for_good", "malloc"), "allocations") > 0).then_some(())
        });
        let report = tracer.stop();
        assert_eq!(report.process(job.pid())["exact"], false);
        assert!(!report.has_notice("not traced"), "{:#}", report["notices"]);
    }
}
