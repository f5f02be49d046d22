//! Verdicts on real programs, in the default mode. The programs keep their own pace, and each is traced to its end.

use std::collections::BTreeMap;
use std::process::Command;

use alloctop_tests::verdicts::{Case, ML_CASES, OWN_CASES, Start, Trial, assert_right, in_parallel};
use alloctop_tests::{
    Job, Tracer, can_trace, case, functions, library, native_cases, needs_root, number, python, stdout_of,
};

const SECONDS: u32 = 16;
const MIB: f64 = (1 << 20) as f64;

fn trial(name: &str, start: Start, remedy: Option<&'static str>) -> Trial {
    Trial { case: Case::named(name), start, remedy }
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found / expected - 1.0).abs() <= share, "{found} is not near {expected}");
}

/// One test, so that the cases, which mostly sleep, share the machine with nothing else.
#[test]
fn each_small_program_gets_its_verdict() {
    needs_root!();
    // `cargo xtask bench small-verdicts` has every case both ways, with its twin.
    let starts = [Start::Launched, Start::Attached].into_iter().cycle();
    let trials = OWN_CASES.iter().zip(starts).map(|(case, start)| Trial { case, start, remedy: None });
    let reports = assert_right(&trials.collect::<Vec<_>>(), SECONDS, 4);

    let report = |name| &reports[OWN_CASES.iter().position(|case| case.name == name).unwrap()];
    let [leak, holes, copies] = ["mapping_leak", "old_fragmentation", "same_tables"].map(report);
    assert_near(leak["findings"][0]["bytes_per_second"].as_f64().unwrap(), 10.0 * MIB, 0.1);
    assert_near(number(&holes["findings"][0], "bytes") as f64, 2000.0 * 60.0 * 1024.0, 0.02);
    assert!(holes["findings"][0]["summary"].as_str().unwrap().contains("blocks of about 208 B"));
    assert_near(number(&copies["findings"][0], "bytes") as f64, 2.0 * 48.0 * MIB, 0.01);
    assert_eq!(copies["findings"][0]["pids"].as_array().unwrap().len(), 3);
}

#[test]
#[ignore = "cargo xtask jobs"]
fn a_dataloader_and_a_numba_job_are_traced_end_to_end() {
    if !can_trace() || python("torch").and(python("jit")).is_none() {
        return;
    }
    let trials = [trial("dataloader_cow", Start::Attached, None), trial("numba_workers", Start::Launched, None)];
    // Numba's workers fill two cores and so get few windows, and a line is named only on what those have seen.
    for report in assert_right(&trials, 40, 1) {
        // Each has two workers, which grow while their parent does not.
        let workers = report["findings"][0]["pids"].as_array().unwrap();
        assert!(workers.len() == 2 && !workers.contains(&report["processes"][0]["pid"]), "{:#}", report["findings"]);
    }
}

#[test]
#[ignore = "cargo xtask ml"]
fn each_ml_job_and_its_twin_get_their_verdicts() {
    if can_trace() && python("torch").and(python("jit")).is_some() {
        let trials =
            ML_CASES.iter().flat_map(|case| [Start::Launched, Start::Attached].map(|start| case.trials(start)));
        assert_right(&trials.flatten().collect::<Vec<_>>(), 25, 1);
    }
}

/// The twins follow each finding's first piece of advice. These are the others.
#[test]
#[ignore = "cargo xtask ml"]
fn the_other_advice_helps_too() {
    if !can_trace() || python("torch").is_none() {
        return;
    }
    let remedies = [
        ("torch_fragmentation", "MALLOC_MMAP_THRESHOLD_=131072"),
        ("thread_fragmentation", "--trim"),
        ("cycles", "--collect"),
    ];
    assert_right(&remedies.map(|(name, remedy)| trial(name, Start::Launched, Some(remedy))), SECONDS, 3);
}

#[test]
#[ignore = "cargo xtask ml"]
fn a_profiler_that_is_left_on_leads_by_count() {
    let Some(python) = python("torch").filter(|_| can_trace()) else { return };
    let job = Job::ready(Command::new(python).arg(case("profiler_left_on.py")).args(["--seconds", "16"]));
    // Windows give so short a trace only a range, and its sites no counts.
    let report = Tracer::attach(job.pid(), &["--mode", "exact"]).finish();
    let passes_on = |name: &&str| name.starts_with("operator new") || name.contains("std::") || name.contains("malloc");
    let mut by_asker = BTreeMap::new();
    for site in report.sites().iter().filter(|site| site["kind"] == "malloc") {
        *by_asker.entry(functions(site).into_iter().find(|name| !passes_on(name))).or_insert(0) +=
            number(site, "allocations");
    }
    let leader = by_asker.iter().max_by_key(|(_, calls)| **calls).and_then(|(name, _)| *name).unwrap();
    assert!(leader.contains("profiler::") || leader.contains("RecordFunction"), "{leader}");
    assert!(report["verdict"].as_str().unwrap().contains("profiler"));
}

#[test]
#[ignore = "cargo xtask ml"]
fn advice_fits_the_allocator() {
    needs_root!();
    let allocators = [
        ("jemalloc", "libjemalloc.so.2", "MALLOC_CONF="),
        ("tcmalloc", "libtcmalloc_minimal.so.4", "TCMALLOC_"),
        ("mimalloc", "libmimalloc.so.2", "MIMALLOC_"),
    ];
    let program = native_cases();
    let cases = [
        ("sparse_survivors", "exact", "fragmentation", "copy what you keep"),
        ("sparse_survivors", "light", "fragmentation", "copy what you keep"),
        ("lone_leak", "exact", "leak", "free"),
    ];
    let runs = itertools::iproduct!(allocators, cases);
    in_parallel(&runs.collect::<Vec<_>>(), 3, |&((name, file, setting), (case, mode, cause, words))| {
        let preload = format!("LD_PRELOAD={}", library(file).display());
        let command = ["env", &preload, program.to_str().unwrap(), case, "--seconds", "12"];
        let finding = Tracer::launch(&["--mode", mode], command).finish()["findings"][0].clone();
        let advice = finding["advice"].as_str().unwrap_or_default();
        assert!(finding["cause"] == cause && advice.to_lowercase().contains(words), "{name}, {mode}: {finding:#}");
        // No setting returns a page that is in use, and glibc's do nothing here.
        assert!([setting, "malloc_trim", "MALLOC_ARENA_MAX"].iter().all(|it| !advice.contains(it)), "{advice}");
    });
}

#[test]
#[ignore = "cargo xtask ml"]
fn each_further_remedy_halves_the_memory_of_its_case() {
    let Some(python) = python("torch") else { return };
    let remedies = [
        ("recycled_workers", None, "--fixed"),
        ("mapped_dataset", None, "--fixed"),
        ("dropped_file_pages", None, "--fixed"),
        ("found_cycles", None, "--fixed"),
        ("one_arena", None, "MALLOC_ARENA_MAX=1"),
        ("returned_pages", Some("libjemalloc.so.2"), "MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0"),
        ("returned_pages", Some("libtcmalloc_minimal.so.4"), "TCMALLOC_AGGRESSIVE_DECOMMIT=true"),
        ("returned_pages", Some("libmimalloc.so.2"), "MIMALLOC_DECOMMIT_DELAY=0"),
    ];
    for (name, allocator, remedy) in remedies {
        let [without, with] = ["", remedy].map(|remedy| {
            let mut job = Command::new(&python);
            job.arg(case("remedies.py")).args([name, remedy]).envs(remedy.split_once('='));
            stdout_of(job.envs(allocator.map(|file| ("LD_PRELOAD", library(file))))).trim().parse::<u64>().unwrap()
        });
        assert!(with < without / 2, "{name} with {remedy}: {with} bytes against {without}");
    }
}
