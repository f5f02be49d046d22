//! Reads what holds the memory of a process now, with no probe and no eBPF.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use alloctop_core::error::problem;
use alloctop_core::model::{GraphSummary, ProcessInfo};
use anyhow::Result;

use crate::graph::{Control, Failure, Memo, Reader, Request};
use crate::inventory::Files;
use crate::os::process;

/// Between the two reads that must agree on what is lost, so that what was in flight has moved on.
const PAUSE: Duration = Duration::from_millis(200);
/// A heap that moves too fast for one read has mostly settled by the next.
const MAX_ATTEMPTS: usize = 3;

#[derive(Default)]
pub struct Holders {
    files: Files,
    reader: Reader,
}

/// Refuses a pid that cannot be read, and describes any other.
pub fn describe(pid: u32) -> Result<ProcessInfo> {
    process::check(pid)?;
    process::check_access(pid)?;
    let status = process::status(pid);
    let (ppid, name) = status.map(|it| (it.ppid as u32, it.name)).unwrap_or_default();
    Ok(ProcessInfo { pid, ppid, name, command: process::command(pid).unwrap_or_default(), ..ProcessInfo::default() })
}

pub fn children_of(pids: &[u32]) -> Vec<u32> {
    process::children_of(pids)
}

impl Holders {
    /// `progress` is told which read this is, from 0, and the share of it that is done.
    pub fn read(&mut self, pid: u32, most_bytes: Option<u64>, progress: &dyn Fn(usize, f64)) -> Result<GraphSummary> {
        let (mut memo, cancel) = (Memo::default(), AtomicBool::new(false));
        let mut read = |number: usize, memo: &mut Memo| {
            let code = self.files.scan(process::living_thread(pid).unwrap_or(pid)).ok_or(Failure::Gone)?;
            let files = code.into_iter().map(|code| (code.binary, code.bias)).collect();
            let control = Control { cancel: &cancel, progress: &|share| progress(number, share), most_bytes };
            let mut attempt = || {
                self.reader.read(
                    &Request { pid, files: Vec::clone(&files), samples: Vec::new(), buffers: Vec::new() },
                    memo,
                    &control,
                )
            };
            let is_passing = |it: &Result<_, Failure>| it.as_ref().is_err_and(Failure::may_pass);
            (1..MAX_ATTEMPTS).map(|_| attempt()).find(|it| !is_passing(it)).unwrap_or_else(attempt)
        };
        let first = read(0, &mut memo).map_err(|failure| explain(pid, failure))?;
        if !memo.has_candidates() {
            return Ok(first);
        }
        std::thread::sleep(PAUSE);
        Ok(read(1, &mut memo).unwrap_or(first))
    }
}

fn explain(pid: u32, failure: Failure) -> anyhow::Error {
    let remedy = match &failure {
        Failure::Unreadable(_) => "Run alloctop with sudo, or give it CAP_SYS_PTRACE.",
        Failure::TooLarge => {
            "It may use a quarter of the room under the process's limit, and a third of the process's size."
        }
        Failure::Gone => "Record a trace with `alloctop --pid N -o FILE`, which keeps the last answer.",
        _ if failure.may_pass() => "Try again in a moment.",
        _ => "A trace with `alloctop --pid N` can still tell which lines allocate.",
    };
    problem(format!("what holds the memory of pid {pid} is not known: {failure}"), remedy)
}
