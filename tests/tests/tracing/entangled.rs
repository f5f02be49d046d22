//! Files that are well formed, and would take a parser all the stack, time or memory that there is.

use std::process::Command;

use alloctop_tests::{Job, Tracer, compile, functions, needs_root};

/// `shown` is the name that the function is to have in the end, and `loss` what the last notice says.
#[track_caller]
fn assert_costs_only(flags: &[&str], shown: &str, loss: &str) {
    needs_root!();
    let mut job = Job::ready(&mut Command::new(compile("entangled.c", &[&["-O1", "-fno-builtin"], flags].concat())));
    let tracer = Tracer::attach(job.pid(), &["--mode", "exact", "--stacks", "all"]);
    job.ask("go", "done");
    let report = tracer.stop();
    let site = report.sites().iter().find(|site| site["kind"] == "malloc" && site["live_bytes"] == 4321).unwrap();
    let frames = functions(site);
    let names_libc = frames.iter().any(|frame| frame.starts_with("__libc_start_main"));
    assert!(frames.starts_with(&[shown, "main"]) && names_libc, "{frames:?}");
    let notices = report["notices"].as_array().unwrap().iter().map(ToString::to_string);
    let last = notices.rev().find(|notice| notice.contains("/entangled took too much time or memory"));
    assert!(last.is_some_and(|notice| notice.contains(loss)), "{:#}", report["notices"]);
}

#[test]
fn calls_that_are_inlined_a_million_deep_cost_the_lines() {
    assert_costs_only(&["-DNAME=_Z4deepv", "-DNESTED=1000000"], "deep()", "lack source lines");
}

#[test]
fn a_name_that_takes_for_ever_to_parse_stays_mangled() {
    // Each `nw` doubles the ways to read what follows.
    let name = format!("_Z1fIX{}", "nw".repeat(40));
    assert_costs_only(&[&format!("-DNAME={name}")], &name, "mangled names");
}
