//! Files that are well formed, and would take a parser all the stack, time or memory that there is.

use std::process::Command;

use alloctop_tests::{Job, Tracer, compile, functions, needs_root};
use rstest::rstest;

/// `shown` is the name that the function is to have in the end, and `loss` what the last notice says.
#[rstest]
#[case::calls_inlined_a_million_deep(&["-DNAME=_Z4deepv", "-DNESTED=1000000"], "deep()", "lack source lines")]
#[case::a_name_that_takes_for_ever_to_parse(&[&*format!("-DNAME={}", endless())], &endless(), "mangled names")]
fn it_costs_only_what_the_notice_says(#[case] flags: &[&str], #[case] shown: &str, #[case] loss: &str) {
    needs_root!();
    let mut job = Job::ready(&mut Command::new(compile("entangled.c", &[&["-O1", "-fno-builtin"], flags].concat())));
    let tracer = Tracer::attach(job.pid(), &["--mode", "exact", "--stacks", "all"]);
    job.ask("go", "done");
    let report = tracer.stop();
    let site = report.sites().iter().find(|site| site["kind"] == "malloc" && site["live_bytes"] == 4321).unwrap();
    let frames = functions(site);
    let names_libc = frames.iter().any(|frame| frame.starts_with("__libc_start_main"));
    assert!(frames.starts_with(&[shown, "main"]) && names_libc, "{frames:?}");
    let last = report.notices().rev().find(|notice| notice.contains("/entangled took too much time or memory"));
    assert!(last.is_some_and(|notice| notice.contains(loss)), "{:#}", report["notices"]);
}

/// Each `nw` doubles the ways to read what follows.
fn endless() -> String {
    format!("_Z1fIX{}", "nw".repeat(40))
}
