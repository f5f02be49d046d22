//! What holds the memory of real programs, against what those programs and other tools say of themselves.

mod harmless;
mod native;
mod python;
mod traces;

use std::path::{Path, PathBuf};
use std::process::Command;

use alloctop_tests::{Job, Report, alloctop, program, stdout_of};
use serde_json::Value;

const MIB: u64 = 1 << 20;
/// The system's, whose executable is not position-independent.
const SYSTEM_PYTHON: &str = "/usr/bin/python3";

fn script(python: impl AsRef<Path>, name: &str) -> Command {
    let mut command = Command::new(python.as_ref());
    command.arg(program("holders").join(name));
    command
}

fn every_python() -> impl Iterator<Item = PathBuf> {
    alloctop_tests::PYTHONS.into_iter().filter_map(|version| alloctop_tests::python(&format!("py{version}")))
}

fn command(pids: &[u32]) -> Command {
    let mut command = alloctop();
    command.arg("holders").args(pids.iter().map(|pid| format!("--pid={pid}")));
    command
}

/// The entry of a job in the JSON of `alloctop holders`.
fn read(job: &Job, flags: &[&str]) -> Value {
    let json = stdout_of(command(&[job.pid()]).args(["--json", "-"]).args(flags));
    Report::parse(json.as_bytes()).process(job.pid()).clone()
}

fn holders(process: &Value) -> &[Value] {
    process["holders"].as_array().unwrap_or_else(|| panic!("no holders in {process:#}"))
}

#[track_caller]
fn holder<'a>(process: &'a Value, path: &str) -> &'a Value {
    let paths = || holders(process).iter().map(|it| it["path"].as_str().unwrap()).collect::<Vec<_>>();
    holders(process).iter().find(|it| it["path"] == path).unwrap_or_else(|| panic!("no {path} among {:#?}", paths()))
}

/// The JSON after the first word of a line.
fn said(line: &str) -> Value {
    serde_json::from_str(line.split_once(' ').unwrap().1).unwrap()
}

#[track_caller]
fn assert_near(what: &str, found: &Value, expected: u64, share: f64) {
    let ratio = found.as_f64().unwrap_or(f64::NAN) / expected as f64;
    assert!((ratio - 1.0).abs() <= share, "{what}: {found} is not near {expected}");
}
