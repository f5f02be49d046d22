//! What a stopped alloctop cannot do itself: pass a SIGSTOP on, and go on when the command does.

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};
use procfs::process::Process;

/// Only a parent is told when a process stops, so a witness has to look.
pub const LOOK_EVERY_MS: u16 = 200;

/// The two are held by their directories in `/proc`, which never come to mean another process.
pub struct Watch {
    alloctop: Process,
    command: Process,
    /// Both have been stopped since alloctop last ran.
    pub together: bool,
    /// alloctop alone was stopped at the last look.
    was_alone: bool,
}

impl Watch {
    pub fn new(command: i32) -> Option<Self> {
        let (alloctop, command) = (Process::new(getppid().as_raw()).ok()?, Process::new(command).ok()?);
        Some(Self { alloctop, command, together: false, was_alone: false })
    }

    pub fn look(&mut self) {
        let was_alone = std::mem::take(&mut self.was_alone);
        if !self.alloctop.stat().is_ok_and(|stat| stat.state == 'T') {
            self.together = false;
            return;
        }
        // Its first thread may have exited.
        let Ok(threads) = self.command.tasks() else { return };
        let state = threads.flatten().filter_map(|thread| Some(thread.stat().ok()?.state)).find(|&state| state != 'Z');
        match state {
            Some('T' | 't') => self.together = true,
            _ if self.together => _ = kill(Pid::from_raw(self.alloctop.pid), Signal::SIGCONT),
            // A second look spares a job whose processes are being stopped or continued one by one.
            Some(_) if was_alone => _ = kill(Pid::from_raw(self.command.pid), Signal::SIGSTOP),
            _ => self.was_alone = true,
        }
    }
}
