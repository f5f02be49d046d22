//! How soon a very large process gets its breakdown and its verdict.

use std::process::Command;
use std::time::{Duration, Instant};

use alloctop_tests::{Job, Report, alloctop, compile, functions, library};

use crate::jobs::cpu_seconds;
use crate::{Results, is_picked};

const LONGEST: Duration = Duration::from_secs(150);
const KINDS: [(&str, &str, Option<&str>); 6] = [
    ("chunks", "chunks", None),
    ("arrays", "arrays", None),
    ("mapping", "mapping", None),
    ("jemalloc", "chunks", Some("libjemalloc.so.2")),
    ("tcmalloc", "chunks", Some("libtcmalloc_minimal.so.4")),
    ("mimalloc", "chunks", Some("libmimalloc.so.2")),
];

pub fn run() {
    let (mut results, program) = (Results::default(), compile("huge.c", &["-O1", "-g", "-fno-builtin", "-w"]));
    let sizes = std::env::var("ALLOCTOP_HEAPS").unwrap_or("1,12".into());
    for (gib, (kind, shape, allocator)) in sizes.split(',').flat_map(|gib| KINDS.map(|kind| (gib, kind))) {
        if !is_picked(kind) {
            continue;
        }
        let preload = allocator.map(|file| ("LD_PRELOAD", library(file)));
        let job = Job::ready(Command::new(&program).args([gib, shape]).envs(preload));
        let directory = tempfile::tempdir().unwrap();
        let (recording, began) = (directory.path().join("run"), Instant::now());
        let mut tracer =
            Job::spawn(alloctop().args(["--batch", "--pid", &job.pid().to_string(), "-o"]).arg(&recording));
        tracer.wait_for_stderr("tracing ");
        let seconds_until = |holds: &dyn Fn(&Report) -> bool| loop {
            std::thread::sleep(Duration::from_millis(500));
            let output = alloctop().args(["report", "--format", "json"]).arg(&recording).output().unwrap();
            if output.status.success() && holds(&Report::parse(&output.stdout)) {
                break began.elapsed().as_secs_f64();
            } else if began.elapsed() > LONGEST {
                break f64::INFINITY;
            }
        };
        let mut add = |row: &str, value| results.add(format!("{gib} GiB in {kind}: {row}"), value);
        add("first breakdown, s", seconds_until(&|report| report.process(job.pid())["breakdown"].is_object()));
        let is_right = |it: &serde_json::Value| {
            it["cause"] == "leak"
                && it["severity"] == "problem"
                && it["frames"].is_array()
                && functions(it).contains(&"leak")
        };
        add("the leak and its line, s", seconds_until(&|report| is_right(&report["findings"][0])));
        add("alloctop's CPU until then, s", cpu_seconds(tracer.pid()));
    }
}
