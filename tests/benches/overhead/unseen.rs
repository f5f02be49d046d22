//! How often the verdict is right on jobs that the rules were not tuned on, attached late for two minutes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use alloctop_tests::verdicts::in_parallel;
use alloctop_tests::{Job, Report, Tracer, case, files_in, frames, python, stdout_of};
use itertools::Itertools;
use serde_json::{Value, json};

const SECONDS: &str = "120";
const SYSTEM_PYTHON: &str = "/usr/bin/python3";

/// Each with its cause, and a part of its holder's path. A job with a cause has a healthy twin.
const LIBRARY_JOBS: [(&str, Option<&str>, Option<&str>); 12] = [
    ("added_sinks", Some("leak"), Some("logger._core")),
    ("cached_method", Some("leak"), Some("Report.total")),
    ("child_loggers", Some("leak"), Some("manager.loggerDict")),
    ("cookie_jar", None, None),
    ("first_tokens", Some("leak"), Some("vectors")),
    ("hidden_states", Some("leak"), Some("features")),
    ("open_figures", Some("leak"), Some("Gcf.figs")),
    ("path_labels", Some("leak"), Some("LATENCY")),
    ("preloaded_app", Some("copy_on_write"), None),
    ("step_outputs", Some("leak"), Some("model.outputs")),
    ("summed_loss", Some("leak"), Some("model.total")),
    ("warming_cache", None, None),
];

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Outcome {
    Right,
    NotKnown,
    Missed,
    Wrong,
    FalseAlarm,
}

struct Trial {
    name: String,
    python: PathBuf,
    source: PathBuf,
    flags: Vec<&'static str>,
    /// As `generate.py` prints it.
    answer: Value,
}

pub fn generated() {
    let directory = tempfile::tempdir().unwrap();
    let trial = |seed: u32| {
        let (name, source) = (format!("seed{seed}"), directory.path().join(format!("seed{seed}.py")));
        let answer = stdout_of(Command::new(SYSTEM_PYTHON).arg(case("generate.py")).arg(seed.to_string()).arg(&source));
        Trial { name, python: SYSTEM_PYTHON.into(), source, flags: Vec::new(), answer: answer.parse().unwrap() }
    };
    run(&crate::seeds(1..=63).map(trial).collect_vec(), 6);
}

pub fn on_libraries() {
    let python = python("libraries").expect("the environment for these jobs");
    let trials = LIBRARY_JOBS.into_iter().flat_map(|(name, cause, holder)| {
        let source = case(&format!("libraries/{name}.py"));
        let is_marked = |line: &str| line.ends_with("# culprit") || line.ends_with("# holder");
        let lines = fs::read_to_string(&source).unwrap().lines().positions(is_marked).map(|it| it + 1).collect_vec();
        let trial = |suffix, flags: &[_], answer| {
            let (name, flags) = (format!("{name}{suffix}"), [&["--seconds", "600"], flags].concat());
            Trial { name, python: python.clone(), source: source.clone(), flags, answer }
        };
        let twin = cause.map(|_| trial("-fixed", &["--fixed"], json!({})));
        [trial("", &[], json!({"cause": cause, "holder": holder, "lines": lines}))].into_iter().chain(twin)
    });
    run(&trials.collect_vec(), 3);
}

/// `ALLOCTOP_JOBS`, `ALLOCTOP_CASES` and `ALLOCTOP_KEEP` are as for the other verdicts.
fn run(trials: &[Trial], at_once: usize) {
    let scratch = tempfile::tempdir().unwrap();
    let directory = env::var_os("ALLOCTOP_KEEP").map_or(scratch.path().into(), PathBuf::from);
    let trials = trials.iter().filter(|trial| crate::is_picked(&trial.name)).collect_vec();
    let outcomes = in_parallel(&trials, crate::at_once(at_once), |trial| {
        let report = trial.report(&directory.join(format!("{}.alloctop", trial.name)));
        let outcome = trial.judge(&report);
        if outcome != Outcome::Right {
            println!("{} {outcome:?} {}\n    {}", trial.name, trial.answer, report["verdict"]);
        }
        (trial.answer["cause"].is_null(), outcome)
    });
    for (is_healthy, outcomes) in outcomes.into_iter().into_group_map().into_iter().sorted() {
        let counts =
            outcomes.iter().counts().into_iter().sorted().map(|(outcome, count)| format!("{outcome:?} {count}"));
        println!("{} {} jobs: {}", outcomes.len(), if is_healthy { "healthy" } else { "faulty" }, counts.format(", "));
    }
}

impl Trial {
    fn report(&self, recording: &Path) -> Report {
        let path = recording.to_str().unwrap();
        if recording.exists() {
            return Report::replay([path, "--group-by", "line"]);
        }
        let job = Job::ready(Command::new(&self.python).arg(&self.source).args(&self.flags));
        let mut tracer =
            Tracer::attach(job.pid(), &["--mode", "auto", "--group-by", "line", "-d", SECONDS, "-o", path]);
        tracer.job.set_patience(Duration::from_secs(600));
        let (report, left_behind) = (tracer.finish(), format!("/dev/shm/job_{}_", job.pid()));
        drop(job);
        let files = files_in("/dev/shm").into_iter().filter(|file| file.to_string_lossy().starts_with(&left_behind));
        files.for_each(|file| fs::remove_file(file).unwrap());
        report
    }

    fn judge(&self, report: &Report) -> Outcome {
        let findings = report["findings"].as_array().unwrap().iter();
        let problems = findings.filter(|it| it["severity"] == "problem").map(|it| self.judge_problem(it)).collect_vec();
        let is_cleared = report["verdict"].as_str().unwrap().starts_with("No problem");
        match (self.answer["cause"].is_null(), problems.first()) {
            (true, Some(_)) => Outcome::FalseAlarm,
            (true, None) if is_cleared => Outcome::Right,
            (false, None) if is_cleared => Outcome::Missed,
            (_, None) => Outcome::NotKnown,
            (false, Some(_)) if problems.contains(&Outcome::Wrong) => Outcome::Wrong,
            (false, Some(&first)) => first,
        }
    }

    /// Whatever it names must be right, and it must name a line or a holder where the job has one.
    fn judge_problem(&self, problem: &Value) -> Outcome {
        let (name, lines) =
            (self.source.file_name().unwrap(), self.answer["lines"].as_array().map_or(&[][..], |it| it));
        let is_own = |frame: &&Value| frame["file"].as_str().is_some_and(|file| Path::new(file).ends_with(name));
        let line = frames(problem).iter().find(is_own).map(|frame| lines.contains(&frame["line"]));
        let holder = problem["holder"]["path"].as_str().zip(self.answer["holder"].as_str());
        let is_lost = (problem["unreachable"] == true).then(|| self.answer["lost"] == true);
        let named = [line.filter(|_| !lines.is_empty()), holder.map(|(path, right)| path.contains(right)), is_lost];
        match problem["cause"].as_str() {
            Some("unexplained") => Outcome::NotKnown,
            cause if cause != self.answer["cause"].as_str() || named.contains(&Some(false)) => Outcome::Wrong,
            _ if lines.is_empty() || named.contains(&Some(true)) => Outcome::Right,
            _ => Outcome::NotKnown,
        }
    }
}
