//! `tests/cases/train.py`: a trainer that makes some 300,000 allocations a second, and its two workers.

use std::process::Command;
use std::time::{Duration, Instant};

use alloctop_tests::{Job, case, number, python};

use crate::jobs::{cpu_seconds, peak_rss_mb};
use crate::tools::Tool;
use crate::{Results, rounds};

/// The job prints a line for each.
const STEPS: f64 = 100.0;

/// Seconds for each step, over so many whole lines from the next one on.
fn step_seconds(job: &mut Job, lines: u32) -> f64 {
    // Lines that were printed meanwhile come at once.
    let mut start = Instant::now();
    while job.wait_for("t=").is_empty() || std::mem::replace(&mut start, Instant::now()).elapsed().as_millis() < 20 {}
    (0..lines).for_each(|_| drop(job.wait_for("t=")));
    start.elapsed().as_secs_f64() / (f64::from(lines) * STEPS)
}

/// One job runs throughout, untraced before and after each tool.
pub fn attached() {
    let (mut results, Some(python)) = (Results::default(), python("torch")) else { return };
    let mut job = Job::spawn(Command::new(python).arg(case("train.py")).args(["--steps", "1000000"]));
    let mut before = step_seconds(&mut job, 2);
    for _ in 0..rounds(3) {
        let (mut floor, mut true_calls) = (0.0, 0.0);
        for (tool, lines) in [(Tool::Floor, 1), (Tool::Exact, 1), (Tool::Auto, 5), (Tool::Light, 4)] {
            let start = Instant::now();
            let attached = tool.attach(job.pid());
            results.add(format!("{tool:?}: attach, s"), start.elapsed().as_secs_f64());
            // Past the first symbols and the first survey.
            std::thread::sleep(Duration::from_secs(1));
            let (start, cpu) = (Instant::now(), cpu_seconds(attached.pid()));
            let during = step_seconds(&mut job, lines);
            let (cpu, rss) =
                ((cpu_seconds(attached.pid()) - cpu) / start.elapsed().as_secs_f64(), peak_rss_mb(attached.pid()));
            let report = attached.stop();
            let after = step_seconds(&mut job, 2);
            let ratio = during * 2.0 / (before + after);
            results.add("untraced, steps a second", 1.0 / after);
            results.add(format!("{tool:?}: time / untraced"), ratio);
            before = after;
            let Some(report) = report else {
                floor = ratio;
                continue;
            };
            results.add(format!("{tool:?}: alloctop's CPU, % of a core"), cpu * 100.0);
            results.add(format!("{tool:?}: alloctop's peak RSS, MB"), rss);
            let calls = report.process(job.pid())["allocations"].as_f64().unwrap_or(0.0);
            let calls_per_step = calls * 1e9 / number(&report, "duration_ns") as f64 * during;
            match tool {
                Tool::Exact => {
                    true_calls = calls_per_step;
                    results.add("Exact: time / Floor", ratio / floor);
                    results.add("Exact: events lost", number(&report, "lost_events") as f64);
                }
                Tool::Auto => results.add("Auto: calls a step / Exact's", calls_per_step / true_calls),
                _ => {}
            }
        }
    }
}

/// The tools that must start the job, each in a run of its own.
pub fn peers() {
    let (mut results, Some(python)) = (Results::default(), python("torch")) else { return };
    let (python, script, directory) = (python.to_str().unwrap(), case("train.py"), tempfile::tempdir().unwrap());
    let steps_per_second = |command: &[&str]| {
        let mut whole = Command::new(command[0]);
        let mut job =
            Job::spawn(whole.args(&command[1..]).arg(&script).args(["--steps", "300"]).current_dir(&directory));
        job.set_patience(Duration::from_secs(600));
        let rate: f64 = job.wait_for("steps/s ")[8..].parse().unwrap();
        job.wait();
        rate
    };
    let memray = [python, "-m", "memray", "run", "--quiet", "--force", "--follow-fork", "-o", "out"];
    let with_native = [&memray[..], &["--native"]].concat();
    let tools = [
        ("memray", &memray[..]),
        ("memray --native", &with_native),
        ("heaptrack", &["heaptrack", "-o", "out", python]),
    ];
    for _ in 0..rounds(3) {
        let untraced = steps_per_second(&[python]);
        for (name, command) in tools {
            results.add(format!("{name}: time / untraced"), untraced / steps_per_second(command));
        }
    }
}
