//! The command of `alloctop -- COMMAND`, from its fork to its exit status.

use std::fs::File;
use std::path::Path;

use anyhow::Result;

use super::say;
use super::signals::{Caught, Signals};
use crate::launch::{Child, Console, Program, Streams};

pub struct Launched {
    child: Child,
    /// Its terminal, if the TUI has ours.
    console: Option<Console>,
}

/// What its stdout and stderr must make way for.
pub enum Beside {
    Tui,
    DataOnStdout,
    Nothing,
}

impl Launched {
    /// Also returns the pipe that releases it.
    pub fn hold(program: Program, beside: Beside) -> Result<(Self, File)> {
        let (console, streams) = match beside {
            Beside::Tui => Console::open().map(|(console, streams)| (Some(console), streams))?,
            Beside::DataOnStdout => (None, Streams::stdout_to_stderr()?),
            Beside::Nothing => (None, Streams::default()),
        };
        let (child, release) = program.hold(streams)?;
        Ok((Self { child, console }, release))
    }

    pub fn pid(&self) -> u32 {
        self.child.pid()
    }

    /// Where its output goes while the TUI is open.
    pub fn log(&self) -> Option<&Path> {
        self.console.as_ref().map(Console::log)
    }

    /// A Ctrl-C that the terminal gave it as well is not sent a second time.
    pub fn pass_on(&self, caught: Caught) {
        if !(caught.typed && self.child.shares_our_group()) {
            self.child.signal(caught.signal);
        }
    }

    /// Call it only once the TUI has closed.
    pub fn show_output(&mut self) {
        self.console.iter_mut().for_each(Console::flush);
    }

    pub async fn wait(mut self, signals: &Signals) -> Result<u8> {
        if let Some(status) = self.child.try_wait()? {
            self.show_output();
            return Ok(status);
        }
        if let Some(console) = &mut self.console {
            say(&format!("alloctop: tracing has ended; waiting for the command, pid {}", self.child.pid()));
            console.pass_input();
        }
        let status = loop {
            tokio::select! {
                status = self.child.wait() => break status,
                caught = signals.next() => self.pass_on(caught),
            }
        };
        self.show_output();
        status
    }
}
