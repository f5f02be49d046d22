//! `alloctop doctor`: what this kernel and these privileges allow, and how to get the rest.

use std::io::{self, Write};
use std::path::Path;

use alloctop_core::format::{safe, wrap};
use alloctop_trace::doctor::{self, Check, Outcome};
use anyhow::Result;

use super::FAILURE;
use crate::output::{OutputFile, is_closed_pipe};

const OUTCOME_WIDTH: usize = 11;
const SUBJECT_WIDTH: usize = 15;
const TEXT_WIDTH: usize = 74;

/// Returns the exit status, which tells the verdict even to a reader who has left.
pub fn run() -> Result<u8> {
    let checks = doctor::run();
    let any = |outcome| checks.iter().any(|check| check.outcome == outcome);
    let verdict = match (any(Outcome::Failed), any(Outcome::Limited)) {
        (true, _) => "Tracing will not work like this. Recordings can be read all the same.",
        (false, true) => "Tracing will work, within the limits above.",
        (false, false) => "Tracing will work.",
    };
    let print = || {
        let mut stdout = OutputFile::create(Path::new("-"))?;
        checks.iter().try_for_each(|check| write_entry(check, &mut stdout))?;
        writeln!(stdout, "\n{verdict}")?;
        stdout.commit()
    };
    match print() {
        Err(error) if !is_closed_pipe(&error) => Err(error),
        _ => Ok(if any(Outcome::Failed) { FAILURE } else { 0 }),
    }
}

fn write_entry(check: &Check, out: &mut dyn Write) -> io::Result<()> {
    let outcome = match check.outcome {
        Outcome::Good => "ok",
        Outcome::Limited => "limited",
        Outcome::Failed => "FAILED",
        Outcome::Untried => "not tried",
    };
    let mut head = format!("{outcome:OUTCOME_WIDTH$}{:SUBJECT_WIDTH$}", check.subject);
    for line in check.finding.lines().chain(check.remedy.as_deref()).flat_map(|it| wrap(&safe(it), TEXT_WIDTH)) {
        writeln!(out, "{head}{line}")?;
        head = " ".repeat(head.len());
    }
    Ok(())
}
