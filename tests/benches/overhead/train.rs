//! `tests/cases/train.py`: a trainer that makes some 300,000 allocations a second, and its two workers.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use alloctop_tests::{Job, case, eventually, number, python};

use crate::jobs::{cpu_seconds, peak_rss_mb};
use crate::tools::Tool;
use crate::{Results, rounds};

/// The job prints a line for each.
const STEPS_A_LINE: f64 = 100.0;

struct Trainer {
    pid: u32,
    lines: Arc<Mutex<Vec<Instant>>>,
}

impl Trainer {
    fn start(python: &Path) -> Self {
        let mut job = Job::spawn(Command::new(python).arg(case("train.py")).args(["--steps", "1000000"]));
        job.wait_for("ready");
        let trainer = Self { pid: job.pid(), lines: Arc::new(Mutex::new(vec![Instant::now()])) };
        let lines = Arc::downgrade(&trainer.lines);
        std::thread::spawn(move || {
            while let (_, Some(lines)) = (job.wait_for("t="), lines.upgrade()) {
                lines.lock().unwrap().push(Instant::now());
            }
        });
        trainer
    }

    fn steps_between(&self, start: Instant, end: Instant) -> f64 {
        let steps_at = |time| {
            eventually("the next line", || {
                let lines = self.lines.lock().unwrap();
                let next = lines.iter().position(|line| *line > time)?;
                let part = (time - lines[next - 1]).div_duration_f64(lines[next] - lines[next - 1]);
                Some((next as f64 + part) * STEPS_A_LINE)
            })
        };
        steps_at(end) - steps_at(start)
    }
}

/// A virtual machine's speed drifts by far more than what is to be measured. So twins run side by side, each is
/// traced in turn, and the geometric mean of the two leads cancels whatever sets them apart.
pub fn attached() {
    let (mut results, Some(python)) = (Results::default(), python("torch")) else { return };
    let twins = [Trainer::start(&python), Trainer::start(&python)];
    for _ in 0..rounds(3) {
        let (mut floor, mut true_calls) = (0.0, 0.0);
        for (tool, seconds) in [(Tool::Floor, 7), (Tool::Exact, 7), (Tool::Auto, 17), (Tool::Light, 12)] {
            let mut lead = |traced: &Trainer, other: &Trainer| {
                let asked = Instant::now();
                let attached = tool.attach(traced.pid);
                let (start, cpu) = (Instant::now(), cpu_seconds(attached.pid()));
                std::thread::sleep(Duration::from_secs(seconds));
                let (end, cpu, rss) = (Instant::now(), cpu_seconds(attached.pid()) - cpu, peak_rss_mb(attached.pid()));
                let report = attached.stop();
                let steps = traced.steps_between(start, end);
                if let Some(report) = report {
                    results.add(format!("{tool:?}: attach, s"), (start - asked).as_secs_f64());
                    results.add(format!("{tool:?}: alloctop's CPU, % of a core"), cpu * 100.0 / seconds as f64);
                    results.add(format!("{tool:?}: alloctop's peak RSS, MB"), rss);
                    results.add(format!("{tool:?}: events lost"), number(&report, "lost_events") as f64);
                    let calls = report.process(traced.pid)["allocations"].as_f64().unwrap_or(0.0);
                    let calls = calls * 1e9 / number(&report, "duration_ns") as f64 * seconds as f64 / steps;
                    match tool {
                        Tool::Exact => true_calls = calls,
                        Tool::Auto => results.add("Auto: calls a step / Exact's", calls / true_calls),
                        _ => {}
                    }
                }
                other.steps_between(start, end) / steps
            };
            let ratio = (lead(&twins[0], &twins[1]) * lead(&twins[1], &twins[0])).sqrt();
            results.add(format!("{tool:?}: time / untraced"), ratio);
            match tool {
                Tool::Floor => floor = ratio,
                Tool::Exact => results.add("Exact: time / Floor", ratio / floor),
                _ => {}
            }
        }
    }
}

/// The tools that must start the job, each in a run of its own.
pub fn peers() {
    let (mut results, Some(python)) = (Results::default(), python("torch")) else { return };
    let (python, script, directory) = (python.to_str().unwrap(), case("train.py"), tempfile::tempdir().unwrap());
    // heaptrack can deadlock a forked worker.
    let steps_per_second = |command: &[&str]| -> Option<f64> {
        let mut run = Command::new("timeout");
        let run = run.arg("60").args(command).arg(&script).args(["--steps", "300"]).current_dir(&directory);
        let printed = String::from_utf8(run.output().unwrap().stdout).ok()?;
        printed.lines().find_map(|line| line.strip_prefix("steps/s ")?.parse().ok())
    };
    let memray = [python, "-m", "memray", "run", "--quiet", "--force", "--follow-fork", "-o", "out"];
    let with_native = [&memray[..], &["--native"]].concat();
    let tools = [
        ("memray", &memray[..]),
        ("memray --native", &with_native),
        ("heaptrack", &["heaptrack", "-o", "out", python]),
    ];
    for _ in 0..rounds(3) {
        let untraced = steps_per_second(&[python]).expect("the untraced job to finish");
        for (name, command) in tools {
            match steps_per_second(command) {
                Some(traced) => results.add(format!("{name}: time / untraced"), untraced / traced),
                None => println!("{name}: the job did not finish within a minute"),
            }
        }
    }
}
