//! The command line: what was asked for, and how the run ends.

mod arguments;
mod doctor;
mod holders;
mod launched;
mod manuals;
mod offline;
mod outputs;
mod signals;
mod source;
mod time;
mod trace;

use std::io::Write;
use std::process::ExitCode;

use alloctop_core::format::safe;
use anyhow::Result;
pub use arguments::Arguments;
use arguments::Subcommand;

use crate::launch::signals::witness;
use crate::launch::{Unrunnable, elevated, relay};
use crate::output;

const FAILURE: u8 = 1;

pub fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("ALLOCTOP_LOG", "off")).init();
    ExitCode::from(match run(Arguments::read()) {
        Ok(status) => status,
        Err(error) if output::is_closed_pipe(&error) => 0,
        Err(error) => {
            complain(&error);
            error.downcast_ref().map_or(FAILURE, Unrunnable::status)
        }
    })
}

fn run(arguments: Arguments) -> Result<u8> {
    match (arguments.subcommand, &arguments.trace.tracer_for) {
        (None, None) => return trace::run(&arguments.trace),
        (None, Some(link)) => elevated::serve(link, &arguments.trace.settings())?,
        (Some(Subcommand::Offline(command)), _) => offline::run(command)?,
        (Some(Subcommand::Manuals(command)), _) => manuals::run(command)?,
        (Some(Subcommand::Holders(arguments)), _) => return holders::run(&arguments),
        (Some(Subcommand::Doctor), _) => return doctor::run(),
        (Some(Subcommand::Relay(arguments)), _) => relay::run(arguments)?,
        (Some(Subcommand::Witness(arguments)), _) => witness::run(arguments)?,
    }
    Ok(0)
}

/// Errors quote paths and names that others chose, so each line is made safe.
fn complain(error: &anyhow::Error) {
    let text = format!("alloctop: {error:#}");
    say(&text.lines().map(safe).collect::<Vec<_>>().join("\n"));
}

/// One write to stderr, which a launched command shares. Unlike `eprintln!`, it survives a terminal that is gone.
fn say(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}
