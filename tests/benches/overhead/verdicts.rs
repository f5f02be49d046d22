//! How often each case gets the right verdict in the default mode.

use std::env;
use std::path::PathBuf;

use alloctop_tests::verdicts::{Case, ML_CASES, OWN_CASES, Start, Trial, in_parallel};
use itertools::Itertools;

use crate::rounds;

pub fn of_ml_jobs() {
    how_often_right(&ML_CASES, 25, 1);
}

pub fn of_small_programs() {
    how_often_right(&OWN_CASES, 20, 8);
}

/// With `ALLOCTOP_KEEP=DIRECTORY` the runs are recorded, and those that already are there are only judged again, which
/// tries a change to the rules in seconds.
fn how_often_right(cases: &'static [Case], seconds: u32, at_once: usize) {
    let starting =
        |start| cases.iter().filter(|case| crate::is_picked(case.name)).flat_map(move |case| case.trials(start));
    let trials: Vec<Trial> = starting(Start::Launched).chain(starting(Start::Attached)).collect();
    let runs: Vec<_> = (1..=rounds(5)).flat_map(|round| trials.iter().map(move |trial| (round, trial))).collect();
    let scratch = tempfile::tempdir().unwrap();
    let directory = env::var_os("ALLOCTOP_KEEP").map_or(scratch.path().into(), PathBuf::from);
    let outcomes = in_parallel(&runs, crate::at_once(at_once), |(round, trial)| {
        let name = format!("{}-{round}.alloctop", trial.to_string().replace(' ', "-"));
        let outcome = trial.run_once(seconds, &directory.join(name));
        if let Err(wrong) = &outcome {
            println!("round {round}, {trial}: {wrong}");
        }
        (trial.to_string(), usize::from(outcome.is_ok()))
    });
    for (trial, right) in outcomes.into_iter().into_grouping_map().sum().into_iter().sorted() {
        println!("{trial:<64} {right:>3} of {}", rounds(5));
    }
}
