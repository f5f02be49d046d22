//! The jobs of `tests/cases`, the verdict that each deserves, and a way to try them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;

use crate::{Job, Report, Tracer, case, frames, native_cases, python};

#[derive(Clone, Copy)]
enum Program {
    /// A script of its own, and the environment that it needs.
    Ml(&'static str),
    Native,
    Plain,
}

/// What a finding must blame.
#[derive(Clone, Copy)]
enum Blame {
    /// The line that is marked as the case's culprit.
    Culprit,
    /// The same, but only if the job is traced from its start.
    EarlyCulprit,
    /// The same, or no line at all.
    CulpritOrNone,
    /// The line that holds this text.
    Line(&'static str),
    Anything,
}

pub struct Case {
    pub name: &'static str,
    program: Program,
    /// The first is the first problem. No problem of another cause may be found.
    problems: &'static [(&'static str, Blame)],
    notes: &'static [(&'static str, Blame)],
}

const fn sick(name: &'static str, program: Program, problems: &'static [(&'static str, Blame)]) -> Case {
    Case { name, program, problems, notes: &[] }
}

const fn healthy(name: &'static str, program: Program, notes: &'static [(&'static str, Blame)]) -> Case {
    Case { name, program, problems: &[], notes }
}

use Blame::{Anything, Culprit, CulpritOrNone, EarlyCulprit, Line};
use Program::{Ml, Native, Plain};

pub static ML_CASES: [Case; 10] = [
    sick("numba_workers", Ml("jit"), &[("leak", Culprit)]),
    Case { notes: &[("retained", EarlyCulprit)], ..sick("jax_keys", Ml("jit"), &[("leak", Line("keys[touched"))]) },
    sick("torch_fragmentation", Ml("torch"), &[("fragmentation", Culprit)]),
    sick("gc_cycles", Ml("torch"), &[("gc_cycles", Line("the held bytes"))]),
    sick("dataloader_spawn", Ml("torch"), &[("duplicated", EarlyCulprit)]),
    sick("dataloader_cow", Ml("torch"), &[("copy_on_write", Culprit)]),
    sick("profiler_left_on", Ml("torch"), &[("leak", Anything)]),
    sick("kept_batches", Ml("torch"), &[("shared_memory", Culprit)]),
    sick("kept_losses", Ml("torch"), &[("leak", Culprit)]),
    healthy("train", Ml("torch"), &[]),
];

pub static OWN_CASES: [Case; 30] = [
    sick("hidden_leak", Native, &[("leak", Culprit)]),
    sick("thread_leak", Native, &[("leak", Culprit)]),
    sick("mapping_leak", Native, &[("leak", Culprit)]),
    sick("fast_queue", Native, &[("leak", CulpritOrNone)]),
    sick("long_queue", Native, &[("leak", CulpritOrNone)]),
    sick("slow_queue", Native, &[("leak", CulpritOrNone)]),
    sick("thread_fragmentation", Native, &[("fragmentation", Culprit)]),
    sick("old_fragmentation", Native, &[("fragmentation", Anything)]),
    sick("leak_beside_fragmentation", Native, &[("fragmentation", Line("realloc(last")), ("leak", Culprit)]),
    sick("segments", Native, &[("shared_memory", Culprit)]),
    sick("inherited", Native, &[("copy_on_write", Culprit)]),
    sick("same_tables", Native, &[("duplicated", Anything)]),
    healthy("different_tables", Native, &[]),
    healthy("lazy_block", Native, &[("first_touch", Culprit)]),
    healthy("mapped_file", Native, &[("file_cache", Anything)]),
    healthy("churn", Native, &[("churn", Culprit)]),
    healthy("reserved", Native, &[]),
    healthy("filling_cache", Native, &[]),
    healthy("memoising", Native, &[]),
    healthy("full_cache", Native, &[]),
    sick("objects", Plain, &[("leak", Culprit)]),
    sick("cycles", Plain, &[("gc_cycles", Culprit)]),
    sick("busy_cycles", Plain, &[("gc_cycles", Culprit)]),
    sick("cycles_and_leak", Plain, &[("gc_cycles", Culprit), ("leak", Line("the second cause"))]),
    sick("kept_segments", Plain, &[("shared_memory", Culprit)]),
    // Beside jobs with many page faults the hooks are off for most of its one short burst.
    sick("collector", Plain, &[("copy_on_write", CulpritOrNone)]),
    healthy("cleared_list", Plain, &[]),
    healthy("steady_dataset", Plain, &[("retained", EarlyCulprit)]),
    sick("short_queue", Native, &[("leak", CulpritOrNone)]),
    sick("temporary_blocks", Native, &[("leak", CulpritOrNone)]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Launched,
    /// At the job's `ready` line.
    Attached,
}

#[derive(Clone, Copy)]
pub struct Trial {
    pub case: &'static Case,
    pub start: Start,
    /// A flag of the job's or a `NAME=VALUE` for its environment, with which it must have no problem.
    pub remedy: Option<&'static str>,
}

impl Case {
    pub fn named(name: &str) -> &'static Self {
        ML_CASES.iter().chain(&OWN_CASES).find(|case| case.name == name).expect("a case of that name")
    }

    /// The case, and if it is sick its healthy twin.
    pub fn trials(&'static self, start: Start) -> Vec<Trial> {
        let twin = (!self.problems.is_empty()).then_some(Some("--fixed"));
        [None].into_iter().chain(twin).map(|remedy| Trial { case: self, start, remedy }).collect()
    }

    fn source(&self) -> PathBuf {
        match self.program {
            Ml(_) => case(&format!("{}.py", self.name)),
            Native => case("native.c"),
            Plain => case("plain.py"),
        }
    }

    fn line(&self, blame: Blame) -> Option<u64> {
        let is_it = |line: &str| match (blame, line.split_once(" culprit")) {
            (Line(text), _) => line.contains(text),
            (_, Some((_, names))) => names.is_empty() || names.split(' ').any(|name| name == self.name),
            _ => false,
        };
        let source = std::fs::read_to_string(self.source()).expect("the case's source");
        let found = || source.lines().position(is_it).expect("the line to blame") as u64 + 1;
        (!matches!(blame, Anything)).then(found)
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{:?}", self.case.name, self.remedy.map(|it| format!("{it} ")).unwrap_or_default(), self.start)
    }
}

impl Trial {
    /// Traces the job in the default mode until it ends. Returns the report, or what is wrong with its findings.
    pub fn run(&self, seconds: u32) -> Result<Report, String> {
        self.trace(seconds, &["--mode", "auto"])
    }

    /// Like [`Self::run`], but judges the recording at that path if there is one, and else leaves one there.
    pub fn run_once(&self, seconds: u32, recording: &Path) -> Result<Report, String> {
        let path = recording.display().to_string();
        if !recording.exists() {
            return self.trace(seconds, &["--mode", "auto", "--group-by", "line", "-o", &path]);
        }
        self.judged(Report::replay([&path, "--group-by", "line"]))
    }

    fn trace(&self, seconds: u32, flags: &[&str]) -> Result<Report, String> {
        let (source, name) = (self.case.source().display().to_string(), self.case.name.to_owned());
        let mut command = match self.case.program {
            Ml(environment) => vec![python(environment).ok_or("no environment")?.display().to_string(), source],
            Native => vec![native_cases().display().to_string(), name],
            Plain => vec!["/usr/bin/python3".into(), source, name],
        };
        command.extend(["--seconds".into(), seconds.to_string()]);
        match self.remedy {
            Some(variable) if variable.contains('=') => drop(command.splice(0..0, ["env".into(), variable.into()])),
            flag => command.extend(flag.map(String::from)),
        }
        let (mut tracer, _job) = match self.start {
            Start::Launched => (Tracer::launch(flags, &command), None),
            Start::Attached => {
                let job = Job::ready(Command::new(&command[0]).args(&command[1..]));
                (Tracer::attach(job.pid(), flags), Some(job))
            }
        };
        tracer.job.set_patience(Duration::from_secs(600));
        self.judged(tracer.finish())
    }

    fn judged(&self, report: Report) -> Result<Report, String> {
        let findings = report["findings"].as_array().expect("a list of findings");
        let problems: Vec<_> = findings.iter().filter(|finding| finding["severity"] == "problem").collect();
        let (wanted, notes) =
            if self.remedy.is_some() { (&[][..], &[][..]) } else { (self.case.problems, self.case.notes) };
        let is_late = |blame| matches!(blame, EarlyCulprit) && self.start == Start::Attached;
        let fits = |finding: &Value, &(cause, blame): &(&str, Blame)| {
            let abstains = matches!(blame, CulpritOrNone) && finding["lead"].is_null();
            let line = self.case.line(blame).filter(|_| !is_late(blame) && !abstains);
            finding["cause"] == cause && line.is_none_or(|line| self.blames(finding, line))
        };
        let is_innocent = |it: &Value| wanted.iter().any(|want| matches!(want.1, CulpritOrNone) && !fits(it, want));
        let is_right = problems.first().zip(wanted.first()).is_none_or(|(first, wanted)| fits(first, wanted))
            && problems.iter().all(|problem| wanted.iter().any(|(cause, _)| problem["cause"] == *cause))
            && wanted.iter().all(|wanted| problems.iter().any(|problem| fits(problem, wanted)))
            && problems.iter().all(|problem| !is_innocent(problem))
            && notes.iter().all(|note| is_late(note.1) || findings.iter().any(|finding| fits(finding, note)));
        let told = findings.iter().map(|it| format!("\n    {} {}: {}", it["severity"], it["cause"], it["summary"]));
        if is_right {
            return Ok(report);
        }
        Err(format!("{} {}{}", report["verdict"], report["caveats"], told.collect::<String>()))
    }

    /// The innermost frame in the case's own file is at that line, or is a helper that the line called.
    fn blames(&self, finding: &Value, line: u64) -> bool {
        let file = self.case.source().file_name().expect("a file name").display().to_string();
        let is_own = |frame: &&Value| frame["file"].as_str().is_some_and(|path| path.ends_with(&file));
        frames(finding)
            .iter()
            .filter(is_own)
            .find(|frame| frame["function"] != "written")
            .is_some_and(|frame| frame["line"] == line)
    }
}

/// Runs each trial once, and returns their reports in the same order. Trials that share a core starve each other, so
/// `at_once` must leave the machine time to spare.
pub fn assert_right(trials: &[Trial], seconds: u32, at_once: usize) -> Vec<Report> {
    let outcomes = in_parallel(trials, at_once, |trial| trial.run(seconds).map_err(|why| format!("{trial}: {why}")));
    let (reports, wrong): (Vec<_>, Vec<_>) = outcomes.into_iter().partition_result();
    assert!(wrong.is_empty(), "wrong verdicts:\n{}", wrong.join("\n"));
    reports
}

/// Most cases sleep between their steps, so several can run at once.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], at_once: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let waiting = Mutex::new(items.iter().zip(&mut results));
    let next = || waiting.lock().expect("no panic under the lock").next();
    std::thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| std::iter::from_fn(next).for_each(|(item, result)| *result = Some(work(item))));
        }
    });
    results.into_iter().flatten().collect()
}
