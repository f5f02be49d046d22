//! The command of `alloctop -- COMMAND`, from its fork to its exit status.

use std::ffi::{OsString, c_int};
use std::fs::File;
use std::path::Path;

use anyhow::{Result, bail};
use tokio::sync::watch;

use super::{complain, say};
use crate::launch::signals::{ExitState, Forwarder, Witnesses};
use crate::launch::{Child, Console, Program, State, Streams, signal_mask};
use crate::tui;

pub struct Launched {
    child: Child,
    exit: watch::Receiver<ExitState>,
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
    /// Also returns the pipe that releases it. If it can have no terminal of its own it shares ours, and has no log.
    pub fn hold(program: Program, words: &[OsString], beside: Beside) -> Result<(Self, File)> {
        signal_mask::block_all()?;
        let (console, streams) = match beside {
            Beside::Tui => match Console::open() {
                Ok((console, streams)) => (Some(console), streams),
                Err(error) => {
                    complain(&error.context("the command runs without the TUI"));
                    (None, Streams::default())
                }
            },
            Beside::DataOnStdout => (None, Streams::stdout_to_stderr()?),
            Beside::Nothing => (None, Streams::default()),
        };
        let (child, release) = program.hold(streams)?;
        // They come after it, so that whatever they get was sent while it existed.
        let witnesses = Witnesses::start(child.pid(), words)
            .map_err(|error| complain(&error.context("a signal to the whole job may reach the command twice")))
            .ok();
        let exit = Forwarder::start(child, witnesses, tui::suspend)?;
        Ok((Self { child, exit, console }, release))
    }

    pub fn pid(&self) -> u32 {
        self.child.pid()
    }

    /// Where its output goes while the TUI is open.
    pub fn log(&self) -> Option<&Path> {
        self.console.as_ref().map(Console::log)
    }

    /// Returns once it has exited and a signal has asked the job to end.
    pub async fn ending_signal(&mut self) -> c_int {
        let exit = self.exit.wait_for(|exit| exit.ended_by.is_some()).await.map(|exit| *exit);
        match exit.ok().and_then(|exit| exit.ended_by) {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    /// Its status, if a signal has killed it.
    pub fn killed(&self) -> Option<u8> {
        match self.child.state() {
            State::Ended { status, signal: Some(_) } => Some(status),
            _ => None,
        }
    }

    /// Call it only once the TUI has closed.
    pub fn show_output(&mut self) {
        self.console.iter_mut().for_each(Console::flush);
    }

    pub async fn wait(mut self) -> Result<u8> {
        if let Some(console) = self.console.as_mut().filter(|_| !matches!(self.child.state(), State::Ended { .. })) {
            say(&format!("alloctop: tracing has ended; waiting for the command, pid {}", self.child.pid()));
            console.pass_input();
        }
        let _ = self.exit.wait_for(|exit| exit.has_exited).await;
        self.show_output();
        let State::Ended { status, .. } = self.child.state() else { bail!("cannot wait for the command") };
        self.child.reap();
        Ok(status)
    }
}
