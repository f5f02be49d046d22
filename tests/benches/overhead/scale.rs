//! Many workers, many children, many stacks, many blocks.

use std::time::Instant;

use alloctop_tests::{Tracer, number};

use crate::jobs::{Loops, cpu_seconds, peak_rss_mb};
use crate::tools::{Tool, example};
use crate::{Results, rounds};

pub fn attach() {
    let mut results = Results::default();
    let (crowd, mut parent) = (Loops::start(64, "idle"), Loops::start(0, "idle"));
    for _ in 0..rounds(5) {
        let start = Instant::now();
        let tracer = Tracer::attach(crowd.0.pid(), &[]);
        results.add("attach to 64 workers, s", start.elapsed().as_secs_f64());
        let start = Instant::now();
        tracer.stop();
        results.add("detach from them and report, s", start.elapsed().as_secs_f64());
    }
    let tracer = Tracer::attach(parent.0.pid(), &[]);
    parent.run("children", 100);
    let report = tracer.stop();
    let gaps: Vec<f64> = report.processes()[1..].iter().map(|child| number(child, "gap_ns") as f64 / 1e6).collect();
    gaps.iter().for_each(|&gap| results.add("a child's gap, ms", gap));
    results.add("share of gaps within 5 ms", gaps.iter().filter(|&&gap| gap <= 5.0).count() as f64 / gaps.len() as f64);
}

/// In auto mode, at a tenth of the size and at the whole.
pub fn ten_times() {
    let mut results = Results::default();
    let loads = [
        ("idle workers", "", 1000),
        ("short-lived children", "c", 100_000),
        ("distinct stacks", "distinct", 1_000_000),
    ];
    for (name, command, most) in loads {
        for size in [most / 10, most] {
            let mut job = Loops::start(if command.is_empty() { size as usize } else { 0 }, "idle");
            // A budget that lets every stack through.
            let budget = if command == "distinct" { "1000" } else { "5" };
            let tracer = Tracer::attach(job.0.pid(), &["--mode", "auto", "--budget", budget]);
            match command {
                "" => std::thread::sleep(std::time::Duration::from_secs(10)),
                _ => drop(job.run(command, size)),
            }
            results.add(format!("{size} {name}: alloctop's CPU, s"), cpu_seconds(tracer.job.pid()));
            results.add(format!("{size} {name}: alloctop's peak RSS, MB"), peak_rss_mb(tracer.job.pid()));
            drop(tracer);
        }
    }
    let mut job = Loops::start(0, "idle");
    let untraced = job.run("c", 10_000);
    let attached = Tool::Auto.attach(job.0.pid());
    results.add("a storm of forks, Auto: time / untraced", job.run("c", 10_000) / untraced);
    attached.stop();
}

pub fn ledger() {
    assert!(example("ledger_bench").status().unwrap().success());
}
