//! A live process that scribbles over its own heap.

use std::process::Command;
use std::sync::atomic::AtomicBool;

use alloctop_tests::{Job, compile, for_each_seed};
use alloctop_trace::survey::Surveyor;

#[test]
fn damage_costs_at_most_the_census_and_only_while_it_lasts() {
    let mut job = Job::spawn(&mut Command::new(compile("scribbler.c", &["-O2", "-w", "-fno-builtin", "-pthread"])));
    let in_use: u64 = job.wait_for("ready ")["ready ".len()..].parse().unwrap();
    let (mut surveyor, mut disturbed) = (Surveyor::new(job.pid()).unwrap(), 0);
    let mut in_use_with = |seed: u64| {
        job.ask(&seed.to_string(), "done");
        let (survey, _) = surveyor.detailed(&AtomicBool::new(false), true).unwrap();
        assert!(survey.breakdown.explained().rss <= survey.vm.rss + (1 << 20), "{survey:?}");
        survey.census.map(|census| census.counters.in_use)
    };
    for_each_seed(300, |seed| disturbed += u64::from(in_use_with(seed + 1) != Some(in_use)));
    assert!(disturbed > 30, "the damage did not show");
    assert_eq!(in_use_with(0), Some(in_use));
}
