//! The breakdown against programs of known composition, and against `smaps_rollup`.

use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use alloctop_core::model::{Breakdown, Category, Survey};
use alloctop_tests::{Job, wait_until_idle};
use alloctop_trace::survey::{SharingSource, Surveyor};

use crate::target::{MIB, Program, assert_near, beside_the_tests, directory_from, numbers, present, rollup, survey};

/// Libraries' pages change hands as other tests start and stop, and older kernels' counters run a little behind.
const SLACK: u64 = MIB;

fn by_each_source(pid: u32) -> [Survey; 2] {
    [SharingSource::best(), SharingSource::Smaps]
        .map(|source| Surveyor::new(pid).unwrap().with_sharing(source).full(&AtomicBool::new(false)).unwrap())
}

#[track_caller]
fn assert_agrees_with_the_kernel(pid: u32, survey: &Survey) {
    let (explained, pss) = (survey.breakdown.explained(), rollup(pid, "Pss:"));
    assert_near("rss", explained.rss, rollup(pid, "Rss:"), SLACK);
    assert_near("pss", explained.pss, pss, SLACK + pss / 100);
    assert_near("total pss", survey.memory.pss.unwrap(), pss, SLACK + pss / 100);
    assert_near("uss", survey.memory.uss.unwrap(), rollup(pid, "Private_"), SLACK);
    assert_near("unexplained", survey.breakdown.unexplained.unsigned_abs(), 0, SLACK);
}

fn parts(b: &Breakdown) -> [(&'static str, u64); 6] {
    std::array::from_fn(|it| (["live", "free", "python", "other", "shared", "file"][it], b.parts[it].unwrap().rss))
}

/// The program also has huge pages, zero pages of both sizes, an untouched block and a terabyte in reserve.
#[test]
fn each_part_of_a_c_program_has_its_known_size() {
    let program = Program::build(&[]);
    let mut target = program.start("");
    let (pid, _) = target.run("nothing");
    let before = parts(&target.survey().breakdown);
    target.run("parts");
    for survey in by_each_source(pid) {
        assert_agrees_with_the_kernel(pid, &survey);
        for (index, mebibytes) in [48, 32, 0, 24, 12, 20].into_iter().enumerate() {
            let (name, bytes) = parts(&survey.breakdown)[index];
            // Where huge pages are always on, the edges of a touched range round outwards.
            assert_near(name, bytes - before[index].1, mebibytes * MIB, SLACK + rounding());
        }
    }
}

fn rounding() -> u64 {
    let setting = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    if setting.contains("[always]") { 4 * MIB } else { 0 }
}

#[test]
fn mapped_chunks_are_told_from_the_plain_mappings_they_merged_with() {
    let mut target = Program::build(&[]).start("");
    target.run("nothing");
    let before = target.survey().breakdown;
    target.run("mapped");
    let after = target.survey().breakdown;
    let slack = SLACK / 4 + 4 * rounding();
    let grown = |category| after[category].unwrap().rss - before[category].unwrap().rss;
    assert_near("live", grown(Category::MallocLive), 73 * MIB, slack);
    assert_near("other", grown(Category::OtherAnonymous), 5 * MIB, slack);
}

#[test]
fn a_forked_child_shows_what_it_copied_and_stays_shared() {
    let program = Program::build(&[]);
    let mut target = program.start("");
    let (parent, _) = target.run("parts fragment thread");
    let (child, _) = target.run("fork");
    target.run("nothing");
    let state = || [parent, child].map(|pid| (rollup(pid, "Private_Dirty:"), rollup(pid, "Anonymous:"), present(pid)));
    let before = state();
    for pid in [parent, child] {
        for survey in by_each_source(pid) {
            assert_agrees_with_the_kernel(pid, &survey);
            let Breakdown { anonymous_private, anonymous_shared, .. } = survey.breakdown;
            assert_near("copied", anonymous_private, 10 * MIB, SLACK);
            assert_near("shared", anonymous_shared, rollup(pid, "Anonymous:") - 10 * MIB, SLACK);
            let live = survey.breakdown[Category::MallocLive].unwrap();
            assert_near("live pss", live.pss, (live.rss + 10 * MIB) / 2, SLACK);
        }
    }
    assert_eq!(state(), before, "the survey changed the processes' pages");
}

fn check_python(python: &std::path::Path) {
    let mut job = Job::spawn(Command::new(python).arg(beside_the_tests("objects.py")));
    let (pools, name) = (numbers(&job.wait_for("ready"))[0], python.display().to_string());
    wait_until_idle(job.pid());
    let found = survey(job.pid());
    assert_agrees_with_the_kernel(job.pid(), &found);
    assert_near(&name, found.breakdown[Category::PythonArenas].unwrap().rss, pools, pools / 50);
    // The large objects, the list of the small ones, and up to 6 MiB of the interpreter's own.
    assert_near(&name, found.breakdown[Category::MallocLive].unwrap().rss, (48 + 8 + 3) * MIB, 3 * MIB + rounding());

    job.send("fork");
    let child = numbers(&job.wait_for("child"))[0] as u32;
    wait_until_idle(child);
    let forked = survey(child);
    assert_agrees_with_the_kernel(child, &forked);
    assert_near(&name, forked.breakdown[Category::PythonArenas].unwrap().uss, pools / 2, pools / 10);
    assert_near(&name, forked.breakdown[Category::MallocLive].unwrap().uss, 0, 2 * MIB);
}

#[test]
fn the_hosts_python_arenas_are_found() {
    check_python("python3".as_ref());
}

#[test]
#[ignore = "needs the Python environments in ALLOCTOP_ENVS"]
fn every_pythons_arenas_are_found() {
    for minor in 9..=14 {
        check_python(&directory_from("ALLOCTOP_ENVS").join(format!("py3.{minor}/bin/python")));
    }
}

fn family(pid: u32) -> Vec<u32> {
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    numbers(&children).into_iter().flat_map(|child| family(child as u32)).chain([pid]).collect()
}

/// Prints each case's last figures and costs under `--nocapture`.
#[test]
#[ignore = "needs the Python environments in ALLOCTOP_ENVS, and takes two minutes"]
fn the_real_cases_growth_is_explained() {
    let jit = ["numba_workers", "gc_cycles", "jax_keys"].map(|case| ("jit", case));
    let torch = ["torch_fragmentation", "dataloader_spawn", "dataloader_cow", "train"].map(|case| ("torch", case));
    for (environment, case) in jit.into_iter().chain(torch) {
        let length = if case == "train" { ["--steps", "9000"] } else { ["--seconds", "30"] };
        let python = directory_from("ALLOCTOP_ENVS").join(environment).join("bin/python");
        let job = Job::ready(Command::new(python).arg(alloctop_tests::case(&format!("{case}.py"))).args(length));
        let rounds: Vec<Vec<Survey>> = (0..20).map(|_| survey_family(job.pid())).collect();
        let sums = |figure: fn(&Survey) -> u64| rounds.iter().map(move |round| round.iter().map(figure).sum::<u64>());
        let pss = sums(|survey| survey.memory.pss.unwrap());
        let (least, most) = (pss.clone().min().unwrap(), pss.max().unwrap());
        assert!(least > 0, "{case} ended early");
        let growth = most - least;
        let mut unexplained: Vec<_> = sums(|survey| survey.breakdown.unexplained.unsigned_abs()).collect();
        unexplained.sort_unstable();
        let missing = sums(|survey| survey.census.is_none().into()).sum::<u64>();
        println!("{case}: PSS grew {growth}; unexplained, median {} and worst {}", unexplained[10], unexplained[19]);
        for survey in rounds.last().unwrap() {
            println!("  {:?} MiB {:?}", parts(&survey.breakdown).map(|(name, bytes)| (name, bytes / MIB)), survey.cost);
        }
        assert!(missing <= 1, "{case}: {missing} surveys had no census");
        // The healthy job has no growth to take a share of.
        assert!(unexplained[10] < if case == "train" { most / 100 } else { growth / 20 }, "{case}");
    }
}

/// Workers come and go, so some surveys fail.
fn survey_family(pid: u32) -> Vec<Survey> {
    std::thread::sleep(Duration::from_millis(500));
    family(pid).into_iter().filter_map(|pid| Surveyor::new(pid).ok()?.full(&AtomicBool::new(false)).ok()).collect()
}
