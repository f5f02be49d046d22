//! A trace finds the holders by itself, and its recording keeps them.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use alloctop_tests::verdicts::in_parallel;
use alloctop_tests::{
    Job, Report, Signal, Tracer, alloctop, can_trace, case, eventually, needs_root, python, stdout_of,
};
use rstest::rstest;
use serde_json::Value;

use crate::{SYSTEM_PYTHON, assert_near, holder, holders, script};

/// The report of a recording that is still being written, once its first finding is as wanted.
fn once(recording: &Path, what: &str, is_ready: impl Fn(&Value) -> bool) -> Report {
    eventually(what, || {
        std::thread::sleep(Duration::from_millis(500));
        let output = alloctop().args(["report", "--format", "json"]).arg(recording).output().unwrap();
        output.status.success().then(|| Report::parse(&output.stdout)).filter(|report| is_ready(&report["findings"][0]))
    })
}

/// The report of a trace that lasts `seconds`, and then until the graph has been read often enough for rates. On a busy
/// machine the budget makes that take minutes.
fn with_rates(job: &Job, flags: &[&str], seconds: u64) -> Report {
    const MAX_SECONDS: u64 = 540;
    const STEP: u64 = 5;
    let directory = tempfile::tempdir().unwrap();
    let recording = directory.path().join("run.alloctop");
    let tracer = Tracer::attach(job.pid(), &[&["--mode", "auto", "-o", recording.to_str().unwrap()], flags].concat());
    std::thread::sleep(Duration::from_secs(seconds - STEP));
    let has_rates = (seconds..MAX_SECONDS).step_by(STEP as usize).any(|_| {
        std::thread::sleep(Duration::from_secs(STEP));
        Report::replay([&recording]).process(job.pid())["holders"][0]["bytes_per_second"].is_number()
    });
    assert!(has_rates, "gave up waiting for three reads of the graph");
    tracer.stop()
}

#[rstest]
fn a_growing_holder_is_named_and_outlives_its_job(#[values("auto", "light")] mode: &str) {
    needs_root!();
    const PATH: &str = "trainer.callbacks[…].outputs";
    let (job, directory) = (Job::ready(&mut script(SYSTEM_PYTHON, "growing.py")), tempfile::tempdir().unwrap());
    let recording = directory.path().join("run.alloctop");
    let mut tracer = Tracer::attach(job.pid(), &["--mode", mode, "-o", recording.to_str().unwrap()]);
    once(&recording, "a holder", |finding| !finding["holder"].is_null());
    job.signal(Signal::SIGKILL);
    let (_, report) = tracer.wait();
    let (finding, process) = (&report["findings"][0], report.process(job.pid()));
    assert_eq!([&finding["cause"], &finding["holder"]["path"], &finding["holder"]["type"]], ["leak", PATH, "list"]);
    assert_eq!(finding["holder"]["used_at"][0]["line"], 14);
    assert!(finding["lead"].is_null() || finding["lead"]["line"] == 14, "{finding:#}");
    let rate = process["growth_bytes_per_second"].as_f64().or(finding["bytes_per_second"].as_f64()).unwrap();
    assert_near("its rate", &holder(process, PATH)["bytes_per_second"], rate as u64, 0.2);
    let growing = holders(process).iter().filter(|it| it["bytes_per_second"].as_f64() > Some(0.0));
    growing.for_each(|it| {
        assert!(it["path"].as_str().is_some_and(|path| PATH.starts_with(path) || path.starts_with(PATH)), "{it}")
    });

    assert_eq!(Report::replay([&recording]).process(job.pid())["holders"], process["holders"]);
    let text = stdout_of(alloctop().arg("report").arg(&recording));
    assert!(text.contains("growing.py:14   self.outputs.append("), "{text}");
    assert!(text.contains(PATH) && !text.contains("SECRET") && !report.to_string().contains("SECRET"), "{text}");
}

#[test]
#[ignore = "cargo xtask ml"]
fn each_job_gets_its_holder() {
    let Some(python) = python("torch").filter(|_| can_trace()) else { return };
    let jobs = [
        ("arrow_batches", "batches"),
        ("busy_neighbour", "failures"),
        ("epoch_workers", "losses"),
        ("filling_cache", "tile"),
        ("idle_threads", "Writer.drain() local self"),
        ("logging_handlers", "log.handlers"),
        ("metric_state", "auroc.preds"),
        ("pending_tasks", "waiting"),
        ("pinned_view", "sample"),
        ("pool_backlog", "results._items"),
        ("snapshots", "snapshots"),
        ("../gc_cycles", "State.patches[…].state"),
        ("missing_decref", ""),
        ("large_and_flat", "`index.vectors`"),
    ];
    let wrong = in_parallel(&jobs, 2, |&(name, path)| {
        let job = Job::ready(Command::new(&python).arg(case(&format!("jobs/{name}.py"))).args(["--seconds", "600"]));
        let report = match name {
            // One that does not grow is read seldom, and one read tells what is largest.
            "large_and_flat" => Tracer::attach(job.pid(), &["--mode", "auto", "--duration", "60"]).finish(),
            _ => with_rates(&job, &[], 60),
        };
        let mut findings = report["findings"].as_array().unwrap().iter();
        let is_right = match name {
            "missing_decref" => findings.any(|it| it["unreachable"] == true && it["lead"]["line"] == 8),
            "large_and_flat" => report["verdict"].as_str().unwrap().contains(path),
            _ => findings.any(|it| it["holder"]["path"] == path && it["unreachable"] == false),
        };
        (!is_right).then(|| format!("{name}: {}\n", report["verdict"]))
    });
    assert_eq!(String::from_iter(wrong.into_iter().flatten()), "");
}

#[test]
#[ignore = "cargo xtask ml"]
fn healthy_jobs_show_no_loss_and_no_growing_holder() {
    let Some((torch, jit)) = python("torch").zip(python("jit")).filter(|_| can_trace()) else { return };
    let jobs = [(&torch, "torch"), (&torch, "pandas"), (&jit, "jax")];
    for (python, library) in jobs {
        let job = Job::ready(script(python, "healthy.py").arg(library));
        let report = with_rates(&job, &["--budget", "50"], 40);
        let process = report.process(job.pid());
        assert!(
            process["unreachable_bytes"].as_u64().unwrap() < 256 << 10,
            "{library}: {}",
            process["unreachable_types"]
        );
        holders(process).iter().for_each(|it| assert_eq!(it["bytes_per_second"], 0.0, "{library}: {it}"));
        assert!(
            report["findings"].as_array().unwrap().iter().all(|it| it["severity"] == "note"),
            "{}",
            report["verdict"]
        );
    }
}
