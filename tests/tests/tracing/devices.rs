//! The memory of devices, against what PyTorch's allocator, its stand-in and pyopencl count.

use std::process::Command;

use alloctop_tests::{Job, Report, alloctop, can_trace, needs_root, number, program, python, stdout_of, sum};
use rstest::rstest;
use serde_json::{Value, json};

use crate::stacks::line_marked;
use crate::{Watched, truth};

const MIB: u64 = 1 << 20;

/// The environment, the device of the tensors, and the one that they are reported on.
type Setting = (&'static str, &'static str, &'static str);
const STAND_IN: Setting = ("torch", "meta", "cuda:1");
const GPU: Setting = ("cuda", "cuda", "cuda:0");

fn start(environment: &str, script: &str, arguments: &[&str]) -> Option<Job> {
    Some(Job::ready(Command::new(python(environment)?).arg(program(script)).args(arguments)))
}

/// A job at work, and its tracer.
fn traced(environment: &str, script: &str, arguments: &[&str]) -> Option<(Job, Watched)> {
    let mut job = can_trace().then(|| start(environment, script, arguments))??;
    let tracer = Watched::attach(job.pid(), &["--mode", "auto"], "");
    tracer.wait_for_probes(job.pid());
    job.send("go");
    Some((job, tracer))
}

fn training((environment, device, _): Setting, trouble: &str, width: &str) -> Option<(Job, Watched)> {
    traced(environment, "python/tensors.py", &[device, trouble, width])
}

fn finding(tracer: &Watched, is_it: impl Fn(&Value) -> bool) -> Value {
    let found = |report: Report| report["findings"].as_array()?.iter().find(|it| is_it(it)).cloned();
    alloctop_tests::eventually("a finding", || found(tracer.report()?))
}

fn gist(finding: &Value) -> Value {
    json!([finding["cause"], finding["device"], finding["holder"]["path"], finding["lead"]["line"]])
}

fn line(script: &str, mark: &str) -> u64 {
    line_marked(&program(script), &format!("# {mark}"))
}

fn live_at(report: &Report, pid: u32, line: u64) -> u64 {
    sum(report.sites_of(pid, "device").into_iter().filter(|site| site["lead"]["line"] == line), "live_bytes")
}

fn check_leak(setting: Setting) {
    let Some((mut job, tracer)) = training(setting, "leak", "20") else { return };
    let leak = line("python/tensors.py", "leak");
    assert_eq!(gist(&finding(&tracer, |it| it["holder"].is_object())), json!(["leak", setting.2, "kept", leak]));
    job.send("stop");
    let (truth, report) = (truth(&mut job), tracer.stop());
    let process = report.process(job.pid());
    for field in ["live_bytes", "reserved_bytes", "peak_live_bytes"] {
        assert_eq!(process["devices"][0][field], truth[field], "{field} of {:#}", process["devices"]);
    }
    assert_eq!(json!([process["devices"][0]["device"], process["devices"][0]["exact"]]), json!([setting.2, true]));
    assert_eq!(live_at(&report, job.pid(), leak), number(&truth, "steps") * 2 * MIB);
    assert!(number(process, "live_bytes") < number(&truth, "steps") * MIB / 10, "it is no part of the host's");
    assert_ne!(report["growth"]["state"], "growing");
}

fn check_busy_leak(setting: Setting) {
    let Some((_job, tracer)) = training(setting, "leak", "1500") else { return };
    let found = finding(&tracer, |it| it["device"].is_string() && it["lead"].is_object());
    assert_eq!(json!([found["cause"], found["lead"]["line"]]), json!(["leak", line("python/tensors.py", "leak")]));
}

fn check_cache(setting: Setting) {
    let Some((_job, tracer)) = training(setting, "cache", "20") else { return };
    let found = finding(&tracer, |it| it["device"].is_string() && it["severity"] == "problem");
    assert_eq!(gist(&found), json!(["fragmentation", setting.2, null, null]));
    assert!(found["advice"].to_string().contains("expandable_segments"), "{found:#}");
}

fn check_exhaustion(setting: Setting) {
    let Some((job, tracer)) = training(setting, "full", "20") else { return };
    let found = finding(&tracer, |it| it["holder"].is_object());
    assert_eq!(gist(&found), json!(["out_of_memory", setting.2, "weights", line("python/tensors.py", "full")]));
    let report = tracer.stop();
    let error = &report.process(job.pid())["devices"][0]["out_of_memory"];
    assert_eq!(
        json!([error["count"], error["requested_bytes"], error["live_bytes"]]),
        json!([1, 1_u64 << 40, 240 * MIB])
    );
}

/// It needs no eBPF.
fn check_holders((environment, device, _): Setting) {
    let Some(mut job) = start(environment, "python/tensors.py", &[device, "none", "1"]) else { return };
    job.ask("go", "going");
    job.send("stop");
    let live_bytes = number(&truth(&mut job), "live_bytes");
    let json = stdout_of(alloctop().args(["holders", "--json", "-", "--pid", &job.pid().to_string()]));
    let report = Report::parse(json.as_bytes());
    let weights = report.process(job.pid())["holders"].as_array().unwrap().iter().find(|it| it["path"] == "weights");
    assert_eq!(weights.expect("the holder")["device_bytes"], live_bytes);
    assert!(number(weights.unwrap(), "bytes") < MIB);
}

#[test]
fn pinned_host_memory_is_not_taken_for_shared_segments() {
    needs_root!();
    let script = r#"mount -t tmpfs devices /dev && exec python3 "$0""#;
    let job =
        Job::ready(Command::new("unshare").args(["--mount", "sh", "-c", script]).arg(program("python/pinned.py")));
    let found = finding(&Watched::attach(job.pid(), &["--mode", "light"], ""), |it| it["severity"] == "problem");
    assert_eq!(json!([found["cause"], found["device"]]), json!(["pinned_memory", null]));
    assert!(found["advice"].to_string().contains("pinned batch"), "{found:#}");
}

/// These need the environments of `cargo xtask jobs`.
mod end_to_end {
    use super::*;

    const BUFFERS: &str = "python/buffers.py";

    #[rstest]
    #[case::leak(check_leak)]
    #[case::busy_leak(check_busy_leak)]
    #[case::cache(check_cache)]
    #[case::exhaustion(check_exhaustion)]
    #[case::holders(check_holders)]
    #[ignore = "cargo xtask jobs"]
    fn what_libc10_is_told_is_reported(#[case] check: fn(Setting)) {
        check(STAND_IN);
    }

    #[test]
    #[ignore = "cargo xtask jobs"]
    fn opencl_buffers_last_until_their_last_release() {
        let Some((mut job, tracer)) = traced("opencl", BUFFERS, &["calls"]) else { return };
        let (truth, report) = (truth(&mut job), tracer.stop());
        let device = &report.process(job.pid())["devices"][0];
        assert_eq!(
            json!([device["device"], device["live_bytes"], device["peak_live_bytes"]]),
            json!(["opencl:0", truth["live_bytes"], truth["peak_live_bytes"]])
        );
        let lines = ["buffers", "shared"].map(|mark| live_at(&report, job.pid(), line(BUFFERS, mark)));
        assert_eq!(lines, [7 * 3 * MIB, 4 * 5 * MIB]);
    }

    #[test]
    #[ignore = "cargo xtask jobs"]
    fn what_a_pool_holds_is_not_in_use() {
        let Some((mut job, tracer)) = traced("opencl", BUFFERS, &["pool"]) else { return };
        let truth = truth(&mut job);
        let (reserved, blocks) = (number(&truth, "reserved_bytes"), number(&truth, "in_use") + number(&truth, "held"));
        let expected = json!([reserved / blocks * number(&truth, "in_use"), reserved]);
        tracer.wait_for_process(job.pid(), "the pool", |process| {
            json!([process["devices"][0]["live_bytes"], process["devices"][0]["reserved_bytes"]]) == expected
        });
    }

    #[test]
    #[ignore = "cargo xtask jobs"]
    fn pooled_arrays_in_a_cycle_get_the_cycle() {
        let Some((_job, tracer)) = traced("opencl", BUFFERS, &["cycle"]) else { return };
        let found = finding(&tracer, |it| it["device"].is_string() && it["holder"].is_object());
        assert_eq!(gist(&found), json!(["gc_cycles", "opencl:0", "Field.solver.field", line(BUFFERS, "cycle")]));
    }
}

#[rstest]
#[case::leak(check_leak)]
#[case::busy_leak(check_busy_leak)]
#[case::cache(check_cache)]
#[case::exhaustion(check_exhaustion)]
#[case::holders(check_holders)]
#[ignore = "cargo xtask gpu"]
fn on_a_gpu(#[case] check: fn(Setting)) {
    check(GPU);
}
