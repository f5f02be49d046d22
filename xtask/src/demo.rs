//! Traces the job in `bin/demo-job.rs`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::{self, cargo};
use crate::shell::{self, say};

pub fn run(flags: &[OsString]) -> Result<()> {
    say("building alloctop and the demo job");
    let built = cargo::build(cargo().args(["build", "--workspace", "--bins"]))?;
    if !shell::is_root() {
        say("alloctop will run its tracer, and nothing else, through sudo");
    }
    say("one of the job's three workers leaks: select it, and press Enter twice to see where");
    let mut alloctop = Command::new(cargo::binary(&built, "alloctop")?);
    Err(alloctop.args(flags).arg("--").arg(cargo::binary(&built, "demo-job")?).exec()).context("cannot run alloctop")
}
