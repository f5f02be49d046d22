//! What tracing costs, beside the untraced job and the other tools. `cargo xtask bench [SECTION…]` runs it.
//!
//! Machines drift, so whatever is compared is run in turns, and each figure is a median with its range. From
//! six rounds on, that range holds the true median more than 95 times in 100.

mod counts;
mod holders;
mod huge;
mod jobs;
mod loops;
mod queues;
mod scale;
mod tools;
mod train;
mod unseen;
mod verdicts;

use std::fmt::Display;
use std::ops::RangeInclusive;

const INSIDE: &str = "ALLOCTOP_BENCH_ISOLATED";

type Section = (&'static str, fn());

const SECTIONS: [Section; 21] = [
    ("pair", loops::pair),
    ("others", loops::others),
    ("workers", loops::busy_workers),
    ("start", loops::first_seconds),
    ("counts", counts::run),
    ("attach", scale::attach),
    ("scale", scale::ten_times),
    ("huge", huge::run),
    ("ledger", scale::ledger),
    ("holders", holders::run),
    ("train", train::auto_mode),
    ("train-alone", train::alone),
    ("light", train::light_mode),
    ("exact", train::exact_mode),
    ("left-on", train::left_on),
    ("peers", train::peers),
    ("verdicts", verdicts::of_ml_jobs),
    ("small-verdicts", verdicts::of_small_programs),
    ("generated", unseen::generated),
    ("libraries", unseen::on_libraries),
    ("queues", queues::run),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names = SECTIONS.map(|(name, _)| name);
    assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the sections are {names:?}");
    // bpftrace and --gapless probe every user of a library.
    if std::env::var_os(INSIDE).is_none() {
        let copies = tempfile::tempdir().unwrap();
        let status = alloctop_tests::again_in_isolation(copies.path(), &[]).args(&wanted).env(INSIDE, "1").status();
        return assert!(status.unwrap().success());
    }
    for (name, section) in SECTIONS {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            println!("\n## {name}");
            section();
        }
    }
}

/// `ALLOCTOP_ROUNDS` overrides each section's own number.
fn rounds(usual: usize) -> usize {
    std::env::var("ALLOCTOP_ROUNDS").ok().and_then(|text| text.parse().ok()).unwrap_or(usual)
}

/// `ALLOCTOP_JOBS` overrides how many jobs a section runs at once.
fn at_once(usual: usize) -> usize {
    std::env::var("ALLOCTOP_JOBS").ok().and_then(|text| text.parse().ok()).unwrap_or(usual)
}

/// `ALLOCTOP_SEEDS=FIRST-LAST` overrides the seeds of a section's jobs.
fn seeds(usual: RangeInclusive<u32>) -> RangeInclusive<u32> {
    let Ok(text) = std::env::var("ALLOCTOP_SEEDS") else { return usual };
    let ends = text.split_once('-').and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?));
    ends.expect("ALLOCTOP_SEEDS is FIRST-LAST")
}

/// `ALLOCTOP_CASES=a,b` picks some of a section's jobs.
fn is_picked(name: &str) -> bool {
    std::env::var("ALLOCTOP_CASES").ok().is_none_or(|list| list.split(',').any(|it| it == name))
}

/// Values by row, printed in the order in which the rows first came.
#[derive(Default)]
struct Results(indexmap::IndexMap<String, Vec<f64>>);

impl Results {
    fn add(&mut self, row: impl Display, value: f64) {
        self.0.entry(row.to_string()).or_default().push(value);
    }
}

impl Drop for Results {
    fn drop(&mut self) {
        for (row, values) in &mut self.0 {
            values.sort_by(f64::total_cmp);
            let (count, last) = (values.len(), values.len() - 1);
            let median = (values[count / 2] + values[last / 2]) / 2.0;
            let digits = if median < 20.0 { 3 } else { 0 };
            let (least, most) = (values[0], values[last]);
            println!("{row:<64} {median:>10.digits$}  ({least:.digits$} to {most:.digits$}, n={count})");
        }
    }
}
