//! How often each case gets the right verdict in the default mode.

use std::collections::BTreeMap;
use std::sync::Mutex;

use alloctop_tests::verdicts::{ML_CASES, OWN_CASES, Start, Trial, in_parallel};

use crate::rounds;

/// `ALLOCTOP_JOBS` sets how many cases run at once, and `ALLOCTOP_CASES` a part of the names to keep.
pub fn how_often_right() {
    let jobs = std::env::var("ALLOCTOP_JOBS").ok().and_then(|text| text.parse().ok()).unwrap_or(2);
    let wanted = std::env::var("ALLOCTOP_CASES").unwrap_or_default();
    let cases = ML_CASES.iter().chain(&OWN_CASES).filter(|case| case.name.contains(&wanted));
    let trials: Vec<Trial> =
        cases.flat_map(|case| [Start::Launched, Start::Attached].map(|it| case.trials(it))).flatten().collect();
    let right = Mutex::new(BTreeMap::<_, usize>::new());
    for round in 1..=rounds(10) {
        in_parallel(&trials, jobs, |trial| {
            let outcome = trial.run(25);
            if let Err(wrong) = &outcome {
                println!("round {round}, {trial}: {wrong}");
            }
            *right.lock().unwrap().entry(trial.to_string()).or_default() += usize::from(outcome.is_ok());
        });
    }
    for (trial, right) in right.into_inner().unwrap() {
        println!("{trial:<64} {right:>3} of {}", rounds(10));
    }
}
