//! Holds a command that we started at each system call of its dynamic loader, so that its probes are in place before
//! its first allocation, whichever C library it turns out to map.
//!
//! ptrace does the holding because the kernel lets go by itself if alloctop dies.

use std::ffi::c_int;
use std::fs::File;
use std::io::{Read, Write};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use crate::arch::LOADED_SYSTEM_CALL;

/// A loader that searches a long path for hundreds of libraries makes some thousands.
const MAX_STOPS: usize = 100_000;
const EXEC_STOP: c_int = libc::SIGTRAP | libc::PTRACE_EVENT_EXEC << 8;
const SYSTEM_CALL_STOP: c_int = libc::SIGTRAP | 0x80;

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
        let signal = match wait(pid, libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT | libc::__WALL) {
            Err(Errno::EINTR) => continue,
            Ok((libc::CLD_TRAPPED, EXEC_STOP)) => {
                (executed, loaded) = (true, !has_loader(pid));
                0
            }
            Ok((libc::CLD_TRAPPED, SYSTEM_CALL_STOP)) => {
                loaded |= system_call_number(pid) == Some(LOADED_SYSTEM_CALL);
                0
            }
            Ok((libc::CLD_TRAPPED, signal @ ..0x80)) => signal,
            Ok((libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED, _)) => return hand_back_exit(pid),
            // A signal has stopped it, and the kernel stops it again when we let go.
            _ => {
                loaded = true;
                0
            }
        };
        // A loader that is not glibc's may never make that call.
        let done = executed && is_probed() && (loaded || stop > 200) || stop >= MAX_STOPS;
        let request = match (done, executed) {
            (true, _) => libc::PTRACE_DETACH,
            (false, true) => libc::PTRACE_SYSCALL,
            (false, false) => libc::PTRACE_CONT,
        };
        // SAFETY: these requests take no pointer. nix's wrappers cannot deliver a real-time signal.
        let is_resumed = unsafe { libc::ptrace(request, pid.as_raw(), 0_usize, signal as usize) } == 0;
        if done && is_resumed {
            break;
        }
    }
    Ok(())
}

/// The `si_code` and `si_status` of `waitid`, or zeros if nothing has happened. nix's wrapper fails on real-time
/// signals.
pub fn wait(pid: Pid, flags: c_int) -> nix::Result<(c_int, c_int)> {
    // SAFETY: zeros are a valid `siginfo_t`, and the call fills in those of a child.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(libc::P_PID, pid.as_raw().cast_unsigned(), &mut info, flags))?;
        Ok((info.si_code, info.si_status()))
    }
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

/// A tracee's parent learns of its exit only after its tracer has, unless the two are one.
fn hand_back_exit(pid: Pid) -> Result<()> {
    if super::process::stat(pid.as_raw() as u32).is_some_and(|stat| stat.ppid as u32 != std::process::id()) {
        wait(pid, libc::WEXITED | libc::__WALL)?;
    }
    Ok(())
}
