//! Usage, outputs, and the ways in which tracing ends.

use std::fs;
use std::process::Command;

use alloctop_tests::{Job, Report, Signal, Tracer, alloctop, assert_fails, needs_root, number, obedient};

fn start() -> Job {
    Job::ready(&mut Command::new(obedient()))
}

#[test]
fn bad_usage_exits_with_2_and_says_what_to_type() {
    for (arguments, advice) in [
        (&["--pid", "0"][..], "--pid"),
        (&["--cgroup", "nowhere", "--no-follow"], "needs --pid or a command"),
        (&["--cgroup", "nowhere", "--pid", "99999999"], "cannot be used with"),
        (&["--pid", "99999999,x"], "--pid"),
        (&["--pid", "99999999", "--", "true"], "cannot be used with"),
        (&["-d", "0s", "--", "true"], "such as 90s"),
        (&["-d", "soon", "--", "true"], "such as 90s"),
        (&["--mode", "fast", "--", "true"], "exact"),
        (&["--json", "same", "-o", "./same", "--", "true"], "give each its own"),
        (&["--json", "-", "-o", "/dev/stdout", "--", "true"], "give each its own"),
    ] {
        assert!(assert_fails(alloctop().args(arguments), 2, advice).stdout.is_empty(), "{arguments:?}");
    }
}

#[test]
fn an_unwritable_output_is_found_before_anything_runs() {
    let directory = tempfile::tempdir().unwrap();
    for flag in ["--json", "--output"] {
        let arguments = [flag, "missing/out", "--", "touch", "ran"];
        let output = assert_fails(alloctop().current_dir(&directory).args(arguments), 1, "cannot write");
        assert!(output.stderr.starts_with(b"alloctop: cannot write missing/out"), "{output:?}");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }
}

#[test]
fn each_signal_writes_the_outputs_and_spares_the_job() {
    needs_root!();
    let mut job = start();
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let mut tracer = Tracer::attach(job.pid(), &["--full"]);
        job.ask("keep", "did keep");
        tracer.job.signal(signal);
        let (status, report) = tracer.wait();
        assert!(status.success());
        assert_eq!(report["ending_signal"], signal as i32);
        assert_eq!(number(report.process(job.pid()), "live_bytes"), 4 << 20);
        assert!(tracer.job.stdout().contains("keep_a_block"));
    }
    assert_eq!(job.ask("count", "interrupts"), "interrupts: 0.");
}

#[test]
fn tracing_ends_at_the_duration_or_with_the_last_process() {
    needs_root!();
    let mut jobs = [start(), start()];
    let pids = format!("{},{},{0}", jobs[0].pid(), jobs[1].pid());
    let report = Tracer::start(["-p", &pids, "-d", "300ms"]).finish();
    assert_eq!((report["ending"].as_str(), report.processes().len()), (Some("duration"), 2));
    assert!(number(&report, "duration_ns") >= 300_000_000);

    let tracer = Tracer::start(["-p", &pids]);
    jobs.iter_mut().for_each(|job| job.send("exit 3"));
    let report = tracer.finish();
    assert_eq!(report["ending"], "all_exited");
    assert_eq!(report.process(jobs[1].pid())["exit"]["code"], 3);
}

#[test]
fn one_failed_output_does_not_cost_the_others() {
    needs_root!();
    let (job, directory) = (start(), tempfile::tempdir().unwrap());
    let arguments = ["-p", &job.pid().to_string(), "-d", "100ms", "--json", "/dev/full", "-o", "kept.alloctop"];
    let output = assert_fails(alloctop().current_dir(&directory).args(arguments), 1, "cannot write /dev/full");
    assert!(String::from_utf8_lossy(&output.stdout).contains("\nalloctop traced 1 process"));
    assert!(fs::metadata(directory.path().join("kept.alloctop")).unwrap().len() > 0);
}

#[test]
fn a_closed_pipe_is_quiet() {
    needs_root!();
    let (job, directory) = (start(), tempfile::tempdir().unwrap());
    for json in ["-", "report.json"] {
        let (_, closed) = std::io::pipe().unwrap();
        let arguments = ["-p", &job.pid().to_string(), "-d", "100ms", "--json", json];
        let output = alloctop().current_dir(&directory).args(arguments).stdout(closed).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && said.starts_with("tracing ") && said.lines().count() == 1, "{said}");
    }
    assert_eq!(Report::read(&directory.path().join("report.json"))["schema"], 1);
}
