//! The census of other heaps than glibc's, against what their allocators and their programs count.

use std::path::Path;
use std::process::Command;

use alloctop_tests::{ALLOCATORS, Job, Report, can_trace, compile, library, needs_root, number, program, python, sum};
use rstest::rstest;
use serde_json::{Value, json};

use crate::stacks::line_marked;
use crate::{C_FLAGS, Watched, truth};

const MIB: u64 = 1 << 20;

fn said(line: &str) -> Value {
    serde_json::from_str(line.split_once(' ').unwrap().1).unwrap()
}

fn preloading(name: &str, library: &Path) -> Job {
    Job::ready(Command::new(compile(name, C_FLAGS)).env("LD_PRELOAD", library))
}

fn surveyed(job: &Job) -> Value {
    let tracer = Watched::attach(job.pid(), &["--mode", "light"], "");
    tracer.wait_for_process(job.pid(), "a survey", |it| it["heaps"].is_array());
    tracer.stop().process(job.pid()).clone()
}

#[track_caller]
fn heap<'a>(process: &'a Value, name: &str) -> &'a Value {
    let found = process["heaps"].as_array().and_then(|heaps| heaps.iter().find(|heap| heap["name"] == name));
    found.unwrap_or_else(|| panic!("no {name} in {:#}", process["heaps"]))
}

#[track_caller]
fn assert_near(what: &str, found: u64, expected: u64, share: f64) {
    assert!((found as f64 / expected as f64 - 1.0).abs() <= share, "{what}: {found} is not near {expected}");
}

fn check_census(name: &str, library: &Path) {
    let mut job = preloading("slabs.c", library);
    for command in ["fill", "thin"] {
        let (in_use, process) = (number(&said(&job.ask(command, "done")), "in_use"), surveyed(&job));
        let what = format!("{} after {command}", library.display());
        let figures = [&heap(&process, name)["in_use"], &process["census"]["in_use"], &process["older_heap_bytes"]];
        figures.into_iter().for_each(|bytes| assert_near(&what, bytes.as_u64().unwrap(), in_use, 0.02));
        let part = |key: &str| number(&process["breakdown"][key], "rss");
        let anonymous = number(&process["breakdown"], "anonymous_private");
        assert!(part("malloc_live") + part("malloc_free") >= anonymous / 100 * 95, "{what}: {process:#}");
    }
}

#[rstest]
fn the_census_is_what_the_allocator_counts(#[values(0, 1, 2)] index: usize) {
    needs_root!();
    let (name, file) = ALLOCATORS[index];
    check_census(name, &library(file));
}

#[test]
#[ignore = "cargo xtask ml"]
fn other_versions_are_read_or_said_to_be_unknown() {
    let library = |environment, file| Some(python(environment)?.ancestors().nth(2)?.join("lib").join(file));
    let Some(unknown) = library("jemalloc4", "libjemalloc.so.2").filter(|_| can_trace()) else { return };
    let mut job = preloading("slabs.c", &unknown);
    job.ask("fill", "done");
    assert!(heap(&surveyed(&job), "jemalloc")["in_use"].is_null());
    check_census("jemalloc", &library("allocators", "libjemalloc.so.2").unwrap());
    check_census("tcmalloc", &library("allocators", "libtcmalloc.so").unwrap());
}

#[rstest]
fn windows_and_the_census_give_live_bytes_by_line(#[values(0, 1, 2)] index: usize) {
    needs_root!();
    let mut job = preloading("busy.c", &library(ALLOCATORS[index].1));
    let tracer = Watched::attach(job.pid(), &["--mode", "auto"], "");
    job.send("go");
    let leaked = |report: &Report| sum(report.sites_in("leak", "malloc"), "live_bytes");
    tracer.wait_until("the leak", |report| leaked(report) > 4 * MIB);
    job.send("stop");
    let (truth, stopped_ns) = (truth(&mut job), number(&tracer.report().unwrap(), "duration_ns"));
    // The report may be a second old, and so may be the start of a survey.
    tracer.wait_for_process(job.pid(), "a survey", |it| it["surveyed_ns"].as_u64() > Some(stopped_ns + 2_000_000_000));
    let report = tracer.stop();
    let process = report.process(job.pid());
    assert_eq!(process["exact"], false);
    assert_near("live bytes", number(process, "live_bytes"), number(&truth, "live_bytes"), 0.25);
    assert!(sum(report.sites_in("churn", "malloc"), "live_bytes") < leaked(&report) / 10);
    let mappings = report.sites_of(job.pid(), "mmap").into_iter().filter(|site| site["allocator_owned"] == false);
    assert_eq!(sum(mappings, "live_bytes"), 0, "its reserves are no memory of the program's");
}

#[test]
fn a_heap_that_is_not_what_its_names_promise_is_unknown() {
    needs_root!();
    let job = preloading("slabs.c", &compile("bump.cpp", &["-O2", "-fno-builtin", "-shared", "-fPIC"]));
    let tracer = Watched::attach(job.pid(), &["--mode", "light"], "");
    tracer.wait_until("a notice", |report| report.has_notice("whose heap alloctop cannot read"));
    let report = tracer.stop();
    let process = report.process(job.pid());
    assert_eq!(json!([process["heaps"][1]["in_use"], process["older_heap_bytes"]]), json!([null, null]));
}

/// These need the wheels of `cargo xtask jobs`.
mod end_to_end {
    use super::*;

    fn start(environment: &str, what: &str, variables: &[(&str, &str)]) -> Option<Job> {
        let mut command = Command::new(python(environment).filter(|_| can_trace())?);
        Some(Job::ready(command.arg(program("python/columns.py")).arg(what).envs(variables.iter().copied())))
    }

    fn problem(report: &Report) -> Option<&Value> {
        report["findings"].as_array()?.first().filter(|it| it["severity"] == "problem")
    }

    #[rstest]
    #[case("columns", "arrays", "mimalloc", "mimalloc in libarrow")]
    #[case("columns", "arrays", "jemalloc", "jemalloc in libarrow")]
    #[case("arrow21", "arrays", "mimalloc", "mimalloc in libarrow")]
    #[case("columns", "frames", "system", "jemalloc in _polars_runtime")]
    #[ignore = "cargo xtask jobs"]
    fn a_wheels_own_allocator_is_counted_and_its_leak_gets_a_line_and_a_holder(
        #[case] environment: &str,
        #[case] what: &str,
        #[case] pool: &str,
        #[case] name: &str,
    ) {
        let Some(mut job) = start(environment, what, &[("ARROW_DEFAULT_MEMORY_POOL", pool)]) else { return };
        let tracer = Watched::attach(job.pid(), &["--mode", "auto"], "");
        job.send("go");
        tracer.wait_until("a holder", |report| problem(report).is_some_and(|it| it["holder"].is_object()));
        let finding = problem(&tracer.report().unwrap()).unwrap().clone();
        let line = line_marked(&program("python/columns.py"), &format!("# {what}"));
        assert_eq!(
            json!([finding["cause"], finding["holder"]["path"], finding["lead"]["line"]]),
            json!(["leak", "kept", line])
        );
        let (kept, report) = (number(&said(&job.ask("stop", "kept")), "bytes"), tracer.stop());
        assert_near(name, number(heap(report.process(job.pid()), name), "in_use"), kept, 0.02);
    }

    #[test]
    #[ignore = "cargo xtask jobs"]
    fn reading_one_file_again_and_again_is_no_leak() {
        let Some(mut job) = start("arrow21", "parquet", &[]) else { return };
        let tracer = Watched::attach(job.pid(), &["--mode", "auto"], "");
        job.send("go");
        tracer.wait_until("a problem", |report| problem(report).is_some());
        let report = tracer.stop();
        let finding = problem(&report).unwrap();
        assert_eq!(finding["cause"], "fragmentation");
        assert!(finding["summary"].as_str().unwrap().starts_with("mimalloc in libarrow keeps"), "{finding:#}");
        assert!(finding["advice"].to_string().contains("release_unused"), "{finding:#}");
    }
}
