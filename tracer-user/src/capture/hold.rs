//! Holds a command that we started at each system call of its dynamic loader, so that its probes are in place before
//! its first allocation, whichever C library it turns out to map.
//!
//! ptrace does the holding because the kernel lets go by itself if alloctop dies.

use std::fs::File;
use std::io::{Read, Write};

use anyhow::{Context, Result};
use nix::sys::ptrace::{self, Options};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use crate::arch::LOADED_SYSTEM_CALL;

/// A loader that searches a long path for hundreds of libraries makes some thousands.
const MOST_STOPS: usize = 100_000;

/// Releases the process. `is_probed` catches up with what it has mapped, and says whether anything is left to do.
pub fn run_until_probed(pid: u32, mut release: File, mut is_probed: impl FnMut() -> bool) -> Result<()> {
    let pid = Pid::from_raw(pid as i32);
    let seized = ptrace::seize(pid, Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_TRACESYSGOOD);
    release.write_all(&[0]).context("the command's process ended before it was started")?;
    drop(release);
    if let Err(error) = seized {
        log::info!("cannot hold the command while it loads ({error}), so it may begin with a gap");
        return Ok(());
    }
    let (mut executed, mut loaded) = (false, false);
    for stop in 0.. {
        // Not reaped here if it has exited: that is for whoever started it.
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED | WaitPidFlag::WNOWAIT | WaitPidFlag::__WALL;
        let code = match waitid(Id::Pid(pid), flags) {
            Err(nix::Error::EINTR) => continue,
            Ok(WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_EXEC)) => {
                (executed, loaded) = (true, !has_loader(pid));
                None
            }
            Ok(WaitStatus::PtraceSyscall(_)) => {
                loaded |= system_call_number(pid) == Some(LOADED_SYSTEM_CALL);
                None
            }
            Ok(WaitStatus::PtraceEvent(_, signal, 0)) => Some(signal),
            Ok(WaitStatus::Exited(..) | WaitStatus::Signaled(..)) => return hand_back_exit(pid),
            _ => {
                loaded = true;
                None
            }
        };
        // A loader that is not glibc's may never make that call.
        let done = executed && is_probed() && (loaded || stop > 200) || stop >= MOST_STOPS;
        let resumed = match (done, executed) {
            (true, _) => ptrace::detach(pid, code),
            (false, true) => ptrace::syscall(pid, code),
            (false, false) => ptrace::cont(pid, code),
        };
        if done && resumed.is_ok() {
            break;
        }
    }
    Ok(())
}

/// Of the kind that we follow: a static or a 32-bit program has nothing more to wait for.
fn has_loader(pid: Pid) -> bool {
    let mut header = [0; 5];
    let read = File::open(format!("/proc/{pid}/exe")).and_then(|mut program| program.read_exact(&mut header));
    let vector = procfs::process::Process::new(pid.as_raw()).and_then(|process| process.auxv());
    let is_static = vector.is_ok_and(|vector| vector.get(&libc::AT_BASE) == Some(&0));
    !(is_static || (read.is_ok() && header[4] != object::elf::ELFCLASS64))
}

fn system_call_number(pid: Pid) -> Option<u64> {
    std::fs::read_to_string(format!("/proc/{pid}/syscall")).ok()?.split(' ').next()?.parse().ok()
}

/// A tracee's parent hears of its exit only after its tracer has, unless the two are one.
fn hand_back_exit(pid: Pid) -> Result<()> {
    let parent = procfs::process::Process::new(pid.as_raw()).and_then(|process| process.stat()).map(|stat| stat.ppid);
    if parent.is_ok_and(|parent| parent as u32 != std::process::id()) {
        waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::__WALL)?;
    }
    Ok(())
}
