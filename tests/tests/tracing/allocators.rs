//! Allocators other than a shared glibc, each against the program's own count.

use std::path::{Path, PathBuf};
use std::process::Command;

use alloctop_tests::{
    Job, Report, Tracer, can_trace, compile, compile_with, functions, library, needs_root, number, output_of,
    stdout_of, sum,
};
use rstest::rstest;
use serde_json::json;

use crate::stacks::site_of;
use crate::{C_FLAGS, Watched, assert_counts, go, truth};

const JEMALLOC: &str = "libjemalloc.so.2";
const KEPT_FROM_NEW: u64 = 48 << 20;

fn as_cpp(flags: &[&str]) -> Command {
    Command::new(compile_with("g++", "allocators.c", &[C_FLAGS, flags].concat()))
}

fn preloading(library: impl AsRef<Path>) -> Command {
    let mut command = as_cpp(&[]);
    command.env("LD_PRELOAD", library.as_ref());
    command
}

/// `said` is what the program is to say of itself.
#[track_caller]
fn counts_match(mut command: Command, without: &str, allocators: &[&str], said: &str) -> Report {
    let mut job = Job::ready(&mut command);
    let tracer = Watched::attach(job.pid(), &["--stacks", "all"], without);
    assert_eq!(job.ask("go", "extensions"), said);
    let truth = truth(&mut job);
    let report = tracer.stop();
    assert_counts(&report, &truth);
    assert_eq!(report.process(job.pid())["allocators"], json!(allocators));
    assert!(job.finish().success());
    report
}

/// Each block once: what the allocator mapped to hold them is its own, and `new` leads to its caller.
#[track_caller]
fn assert_new_is_explained(report: &Report) {
    for size in [4321, KEPT_FROM_NEW] {
        let names = functions(site_of(report, size));
        let callers: Vec<_> = names.iter().filter(|name| !name.starts_with("operator new")).take(2).collect();
        assert!(callers[0].starts_with("keep_from_new") && *callers[1] == "main", "{names:?}");
    }
    let mappings = report.sites().iter().filter(|site| site["kind"] == "mmap" && site["allocator_owned"] == false);
    assert_eq!(sum(mappings, "allocated_bytes"), 0, "{:#}", report["sites"]);
}

fn said_on(name: &str) -> String {
    format!("extensions of {name}, caught {}", if name == "mimalloc" { 0 } else { 3 })
}

#[rstest]
#[case::jemalloc(JEMALLOC, "jemalloc")]
#[case::tcmalloc("libtcmalloc_minimal.so.4", "tcmalloc")]
#[case::mimalloc("libmimalloc.so.2", "mimalloc")]
fn preloaded(#[case] file: &str, #[case] name: &str) {
    for without in ["", "multi"].into_iter().filter(|_| can_trace()) {
        assert_new_is_explained(&counts_match(preloading(library(file)), without, &[name, "glibc"], &said_on(name)));
    }
}

#[test]
fn a_build_with_endbr64_whose_entry_points_lead_to_one_another() {
    for calls in ["-Wl,-z,ibtplt", "-fno-plt"].into_iter().filter(|_| can_trace()) {
        let bump =
            compile("bump.cpp", &["-O2", "-fno-builtin", "-shared", "-fPIC", "-fcf-protection=full", "-s", calls]);
        let said = "extensions of tcmalloc, caught 3";
        assert_new_is_explained(&counts_match(preloading(bump), "", &["tcmalloc", "glibc"], said));
    }
}

#[test]
fn linked_into_the_program() {
    let builds = [
        (&["-l:libjemalloc_pic.a"][..], &["jemalloc", "glibc"][..], "jemalloc"),
        (&["-static", "-ljemalloc"], &["jemalloc"], "jemalloc"),
        (&["-static", "-ltcmalloc_minimal"], &["tcmalloc"], "tcmalloc"),
        (&["-no-pie", "-lmimalloc"], &["mimalloc", "glibc"], "mimalloc"),
        (&["-static"], &["glibc"], "none"),
        (&["-static-pie"], &["glibc"], "none"),
    ];
    for (flags, allocators, extensions) in builds.into_iter().filter(|_| can_trace()) {
        println!("{flags:?}");
        assert_new_is_explained(&counts_match(as_cpp(flags), "", allocators, &said_on(extensions)));
    }
}

#[test]
fn musl_shared_and_static() {
    for linking in ["-pie", "-static"].into_iter().filter(|_| can_trace()) {
        let program = compile_with("musl-gcc", "allocators.c", &[C_FLAGS, &[linking]].concat());
        counts_match(Command::new(program), "", &["musl"], "extensions of none, caught 0");
    }
}

#[test]
fn a_launched_program_is_traced_from_its_allocators_first_call() {
    for (flag, name) in [("-ljemalloc", "jemalloc"), ("-lmimalloc", "mimalloc")].into_iter().filter(|_| can_trace()) {
        let mut tracer = Tracer::launch(&["--stacks", "all"], [as_cpp(&[flag]).get_program()]);
        tracer.job.close_stdin();
        let truth = truth(&mut tracer.job);
        let report = tracer.finish();
        let process = &report.processes()[0];
        assert_eq!(process["allocators"], json!([name, "glibc"]));
        let seen = [&process["exact"], &process["gap_ns"], &process["unmatched_frees"]];
        assert_eq!(json!(seen), json!([true, 0, 0]), "{process:#}");
        // What it does not count is the start of libstdc++ and of three threads.
        let uncounted = number(process, "live_bytes") - number(&truth, "live_bytes");
        assert!((60_000..100_000).contains(&uncounted), "{process:#}");
    }
}

/// Debian's jemalloc with `own_` before each public name, as `--with-jemalloc-prefix` would have built it.
fn prefixed_jemalloc(directory: &Path) -> PathBuf {
    let (original, renamed) = (library("libjemalloc_pic.a"), directory.join("libown.a"));
    let names = stdout_of(Command::new("nm").args(["--defined-only", "--extern-only", "-j"]).arg(&original));
    let public = names.lines().filter(|name| name.starts_with(char::is_lowercase) && !name.contains([':', '.']));
    let renames = public.map(|name| format!("--redefine-sym={name}=own_{name}"));
    let renames: std::collections::BTreeSet<_> = renames.filter(|it| !it.contains("=je_")).collect();
    output_of(Command::new("objcopy").args(renames).arg(original).arg(&renamed));
    renamed
}

#[test]
fn three_in_one_process_one_prefixed_and_one_loaded_later() {
    needs_root!();
    let directory = tempfile::tempdir().unwrap();
    let (program, archive) = (directory.path().join("several"), prefixed_jemalloc(directory.path()));
    let source = alloctop_tests::program("several.c");
    output_of(Command::new("gcc").args([source, archive]).args(C_FLAGS).args(["-lm", "-o"]).arg(&program));
    let mut job = Job::ready(&mut Command::new(program));
    let tracer = Watched::attach(job.pid(), &["--stacks", "all"], "");
    job.ask("go", "loaded");
    tracer.wait_for_process(job.pid(), "mimalloc", |it| it["allocators"].to_string().contains("mimalloc"));
    job.ask("go", "done");
    let report = tracer.stop();

    let process = report.process(job.pid());
    assert_eq!(process["allocators"][0], "glibc");
    assert_eq!(process["allocators"].as_array().unwrap().len(), 3);
    for (function, kept) in [("from_glibc", 1000), ("from_jemalloc", 2000), ("from_mimalloc", 3000)] {
        let sites = report.sites_in(function, "malloc");
        let figures = ["allocations", "live_bytes"].map(|field| sum(sites.clone(), field));
        assert_eq!(figures, [200, 100 * kept], "{function}");
    }
    let destroyed = site_of(&report, 500_000);
    assert_eq!((number(destroyed, "live_bytes"), number(&report, "lost_events")), (0, 1));
    assert_eq!(process["exact"], false);
    report.assert_notice("was loaded while traced");
}

#[test]
fn one_without_symbols_is_explained_by_its_mappings_and_faults() {
    needs_root!();
    let mut job = Job::ready(&mut as_cpp(&["-static", "-ljemalloc", "-s"]));
    let tracer = Tracer::attach(job.pid(), &[]);
    let truth = go(&mut job);
    let report = tracer.stop();
    let process = report.process(job.pid());
    assert!(process["live_bytes"].is_null() && process["allocators"] == json!([]), "{process:#}");
    let mappings = report.sites_of(job.pid(), "mmap").into_iter().filter(|site| site["allocator_owned"] == false);
    let (mapped, live) = (sum(mappings, "live_bytes"), number(&truth, "live_bytes"));
    assert!((live * 9 / 10..live * 2).contains(&mapped), "{mapped} bytes are mapped for {live}");
    report.assert_notice("with symbols");
}
