//! How often a leak is put down to the bounded queue beside it, over many shapes of both and at every second.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use alloctop_tests::verdicts::in_parallel;
use alloctop_tests::{Job, Report, Tracer, compile, frames, program};
use itertools::Itertools;
use serde_json::Value;

const SECONDS: u32 = 20;
/// Nothing counts as growth before this.
const FIRST_VERDICT: u32 = 6;

#[derive(Debug)]
struct Shape {
    is_python: bool,
    is_launched: bool,
    /// Every block has from `size` to `size + spread` bytes.
    size: u32,
    spread: u32,
    /// Which block makes room: the oldest, any, the oldest in batches, or the oldest before its successor is made.
    eviction: u32,
    length: u32,
    /// The blocks that are replaced in a step, and those that leak. These come together, once in `period` steps.
    pace: u32,
    leak: u32,
    period: u32,
    is_held: bool,
    /// The queue's own line fills it, and no loader.
    fills_itself: bool,
    /// The short-lived blocks of a third line in a step.
    churn: u32,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Outcome {
    Right,
    NotKnown,
    Missed,
    Innocent,
}

/// `ALLOCTOP_SEEDS`, `ALLOCTOP_JOBS` and `ALLOCTOP_KEEP` are as for the generated jobs.
pub fn run() {
    let scratch = tempfile::tempdir().unwrap();
    let directory = env::var_os("ALLOCTOP_KEEP").map_or(scratch.path().into(), PathBuf::from);
    let (seeds, native) = (crate::seeds(1..=200).collect_vec(), compile("bounded_queue.c", &["-g", "-fno-builtin"]));
    let traces = seeds.iter().map(|&seed| (Shape::of(seed), directory.join(format!("queue{seed}.alloctop"))));
    let traces = traces.collect_vec();
    let missing = traces.iter().filter(|(_, path)| !path.exists()).collect_vec();
    in_parallel(&missing, crate::at_once(12), |(shape, path)| shape.record(&native, path));
    let outcomes = in_parallel(&traces, 2, |(shape, path)| {
        let judge = |until: &[&str]| shape.judge(&Report::replay([until, &[path.to_str().unwrap()]].concat()));
        let wrong =
            (FIRST_VERDICT..SECONDS).filter(|second| judge(&["--to", &format!("{second}s")]) == Outcome::Innocent);
        let (wrong, last) = (wrong.collect_vec(), judge(&[]));
        if !wrong.is_empty() || last > Outcome::NotKnown {
            println!("{}: {last:?} at the end, and an innocent line after {wrong:?} s: {shape:?}", path.display());
        }
        (last, !wrong.is_empty())
    });
    let counts = outcomes.iter().map(|it| it.0).counts().into_iter().sorted();
    println!("{} traces end {}", traces.len(), counts.map(|(it, count)| format!("{it:?} {count}")).format(", "));
    println!("{} name an innocent line at an earlier second", outcomes.iter().filter(|it| it.1).count());
}

impl Shape {
    fn of(seed: u32) -> Self {
        let mut random = fastrand::Rng::with_seed(seed.into());
        let mut any = |choices: &[u32]| choices[random.usize(..choices.len())];
        let size = any(&[700, 2000, 4000, 16_000]);
        // Small blocks come in larger numbers, so that every leak is fast enough to see.
        let times = (4000 / size).max(1);
        Self {
            is_python: any(&[0, 0, 0, 1, 1]) == 1,
            is_launched: any(&[0, 1]) == 1,
            size,
            spread: any(&[1, 2, 300]),
            eviction: any(&[0, 0, 1, 2, 3]),
            length: any(&[300, 1000, 2000, 5000]) * times,
            pace: any(&[1, 2, 3, 6, 20, 200]) * times,
            leak: any(&[1, 2, 4]) * times,
            period: any(&[1, 1, 10, 100, 300]),
            is_held: any(&[0, 1]) == 1,
            fills_itself: any(&[0, 1]) == 1,
            churn: any(&[0, 0, 10, 1000]),
        }
    }

    fn source(&self) -> PathBuf {
        program(if self.is_python { "python/bounded_queue.py" } else { "bounded_queue.c" })
    }

    fn record(&self, native: &Path, recording: &Path) {
        let &Self { size, spread, eviction, length, pace, leak, period, is_held, fills_itself, churn, .. } = self;
        let seconds = if self.is_launched { SECONDS } else { 3 * SECONDS };
        let numbers =
            [size, spread, eviction, length, pace, leak, period, is_held.into(), fills_itself.into(), churn, seconds];
        let mut command =
            if self.is_python { vec!["/usr/bin/python3".into(), self.source()] } else { vec![native.into()] };
        command.extend(numbers.map(|it| it.to_string().into()));
        let flags = ["--mode", "auto", "-o", recording.to_str().unwrap()];
        if self.is_launched {
            Tracer::launch(&flags, command).finish();
        } else {
            let job = Job::ready(Command::new(&command[0]).args(&command[1..]));
            Tracer::attach(job.pid(), &[&flags[..], &["-d", &SECONDS.to_string()]].concat()).finish();
        }
    }

    fn judge(&self, report: &Report) -> Outcome {
        let source = self.source();
        let text = fs::read_to_string(&source).unwrap();
        let culprits = text.lines().positions(|it| it.ends_with(" culprit")).map(|it| it + 1).collect_vec();
        let is_own = |frame: &&Value| frame["file"].as_str().is_some_and(|file| source.ends_with(file));
        let of_stack = |it: &Value| match frames(it).iter().find(is_own) {
            Some(frame) if culprits.iter().any(|&line| frame["line"] == line) => Outcome::Right,
            None if frames(it).is_empty() => Outcome::NotKnown,
            _ => Outcome::Innocent,
        };
        let findings = report["findings"].as_array().unwrap().iter();
        let growth = findings.filter(|it| it["severity"] == "problem" || it["cause"] == "unexplained");
        let stacks = growth.flat_map(|it| it["related"].as_array().unwrap().iter().chain([it]));
        let worst = stacks.map(of_stack).minmax().into_option();
        worst.map_or(Outcome::Missed, |(best, worst)| if worst == Outcome::Innocent { worst } else { best })
    }
}
