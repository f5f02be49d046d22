//! What a read of a large object graph costs, and whether the target notices.

use std::process::Command;
use std::time::Instant;

use alloctop_tests::{Job, Report, alloctop_path, number, program};

use crate::{Results, rounds};

const PYTHON: &str = "/usr/bin/python3";

fn heap(units: &str) -> Job {
    Job::ready(Command::new(PYTHON).arg(program("holders").join("large_heap.py")).arg(units))
}

/// The longest that the job's ticking thread has waited since this was last asked, in ms.
fn longest_pause(job: &mut Job) -> f64 {
    job.ask("pause", "pause").split(' ').nth(1).unwrap().parse().unwrap()
}

/// A unit is 1 GiB in 10 million objects. `ALLOCTOP_HEAPS` lists other sizes.
pub fn run() {
    let (mut results, sizes) = (Results::default(), std::env::var("ALLOCTOP_HEAPS").unwrap_or("1.1 3.3".into()));
    for units in sizes.split(' ') {
        let mut job = heap(units);
        for flags in (0..rounds(3)).flat_map(|_| [&[][..], &["--max-memory", "64"]]) {
            let mut add = |what, value| results.add(format!("{units} units {}: {what}", flags.join(" ")), value);
            longest_pause(&mut job);
            let (mut command, start) = (Command::new("/usr/bin/time"), Instant::now());
            command.args(["--format", "%U %S %M"]).arg(alloctop_path()).args(["holders", "--json", "-", "--pid"]);
            let output = command.arg(job.pid().to_string()).args(flags).output().unwrap();
            let messages = String::from_utf8(output.stderr).unwrap();
            if !output.status.success() {
                println!("{units} units {}: {messages}", flags.join(" "));
                continue;
            }
            let taken: Vec<f64> = messages.lines().last().unwrap().split(' ').map(|it| it.parse().unwrap()).collect();
            add("time, s", start.elapsed().as_secs_f64());
            add("CPU, s", taken[0] + taken[1]);
            add("peak RSS, MiB", taken[2] / 1024.0);
            add("the target's longest pause, ms", longest_pause(&mut job));
            let report = Report::parse(&output.stdout);
            add("found, MiB", number(&report.process(job.pid())["graph"], "bytes") as f64 / f64::from(1 << 20));
        }
    }
}
