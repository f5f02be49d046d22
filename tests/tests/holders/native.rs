//! Programs without Python.

use std::process::Command;

use alloctop_tests::{
    ALLOCATORS, Job, assert_fails, can_trace, compile, compile_with, library, needs_root, number, sum, wait_until_idle,
};
use rstest::rstest;

use crate::{assert_near, command, holder, read, said};

const FLAGS: [&str; 4] = ["-O1", "-fno-builtin", "-pthread", "-w"];

#[test]
fn globals_stacks_and_thread_locals_hold_what_the_program_gave_them() {
    needs_root!();
    for linking in ["-pie", "-no-pie", "-static"] {
        let job = Job::idle(&mut Command::new(compile("holders/native.cpp", &[&FLAGS[..], &[linking]].concat())));
        let process = read(&job, &[]);
        let expected = [
            ("store::entries", 2_000_000),
            ("queue", 4_000_000),
            ("interior", 1_000_000),
            ("thread-local scratch", 1_400_000),
            ("(the main thread's stack)", 5_000_000),
            ("(other threads' stacks)", 3_000_000),
        ];
        for (path, bytes) in expected {
            assert_near(&format!("{path} with {linking}"), &holder(&process, path)["bytes"], bytes, 0.1);
        }
        let entries = process["types"].as_array().unwrap().iter().find(|it| it["type"] == "store::Entry");
        assert_eq!(entries.unwrap()["count"], 1000);
    }
}

#[test]
fn lost_blocks_are_those_that_leak_sanitizer_finds() {
    needs_root!();
    let mut sanitized =
        Job::ready(&mut Command::new(compile("holders/native.cpp", &[&FLAGS[..], &["-fsanitize=leak"]].concat())));
    sanitized.close_stdin();
    let summary = sanitized.wait_for_stderr("SUMMARY");
    let [bytes, blocks] = summary.split(' ').filter_map(|word| word.parse().ok()).collect::<Vec<u64>>()[..] else {
        panic!("{summary}")
    };

    let process = read(&Job::idle(&mut Command::new(compile("holders/native.cpp", &FLAGS))), &[]);
    // A word that is left in a block which is used again can keep one of them from being lost.
    assert_near("blocks", &sum(process["unreachable_types"].as_array().unwrap(), "count").into(), blocks, 0.01);
    assert_near("bytes", &process["unreachable_bytes"], bytes, 0.03);
}

#[rstest]
fn a_list_whose_head_is_newer_than_the_census_is_held(
    #[values(None, Some(0), Some(1), Some(2))] allocator: Option<usize>,
) {
    needs_root!();
    let preload = allocator.map(|index| ("LD_PRELOAD", library(ALLOCATORS[index].1)));
    let process = read(&Job::ready(Command::new(compile("holders/pushing.c", &FLAGS)).envs(preload)), &[]);
    assert!(number(holder(&process, "head"), "bytes") >= 50_000 * 1000, "{process:#}");
    assert_eq!(process["unreachable_bytes"], 0);
}

#[test]
fn other_allocators_blocks_have_holders_and_can_be_lost() {
    for (name, file) in ALLOCATORS.into_iter().filter(|_| can_trace()) {
        let mut job = Job::ready(Command::new(compile("slabs.c", &FLAGS)).env("LD_PRELOAD", library(file)));
        let [_, _, truth] = ["fill", "thin", "lose"].map(|command| said(&job.ask(command, "done")));
        wait_until_idle(job.pid());
        let process = read(&job, &[]);
        assert_near(name, &holder(&process, "small")["bytes"], number(&truth, "small"), 0.02);
        assert_near(name, &holder(&process, "large")["bytes"], number(&truth, "touched"), 0.05);
        assert_near(name, &process["unreachable_bytes"], number(&truth, "lost"), 0.05);
    }
}

#[test]
fn a_program_on_an_unknown_allocator_is_not_known() {
    needs_root!();
    let unknown = compile("bump.cpp", &["-O2", "-fno-builtin", "-shared", "-fPIC"]);
    let job = Job::ready(Command::new(compile("holders/native.cpp", &FLAGS)).env("LD_PRELOAD", unknown));
    assert_fails(&mut command(&[job.pid()]), 1, "is not known: it uses no allocator whose heap alloctop can read");
}

#[test]
fn rusts_statics_are_named_too() {
    needs_root!();
    let rustc = std::path::Path::new(env!("CARGO")).with_file_name("rustc");
    let program = compile_with(rustc.to_str().unwrap(), "holders/statics.rs", &["-O", "--edition=2024"]);
    let process = read(&Job::idle(&mut Command::new(program)), &[]);
    for (name, megabytes) in [("LIST", 1), ("TREE", 2), ("TABLE", 3), ("SCRATCH", 4)] {
        let is_it = |it: &&serde_json::Value| it["path"].as_str().unwrap().contains(&format!("statics::{name}"));
        let found = crate::holders(&process).iter().find(is_it).unwrap_or_else(|| panic!("no {name}: {process:#}"));
        assert_near(name, &found["bytes"], megabytes * 1_000_000, 0.1);
    }
    assert_near("lost", &process["unreachable_bytes"], 5_000_000, 0.03);
}
