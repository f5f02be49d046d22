//! The processes that alloctop consists of.

use std::ffi::CStr;
use std::os::fd::RawFd;
use std::panic;

use nix::sys::prctl;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::ForkResult;
use procfs::process::{MMPermissions, Process, Stat};

/// The name of the child that reads the targets' symbols and debug information.
pub const HELPER: &CStr = c"alloctop-names";
/// The name of the child that holds the probes' definitions, where they are set with perf events.
pub const PROBE_HOLDER: &CStr = c"alloctop-probes";

/// One of ours and its helper. `None` if `/proc` hides it.
pub fn with_helper(pid: u32) -> Option<Vec<Stat>> {
    let process = Process::new(pid as i32).ok()?;
    let children = process.tasks().ok()?.flatten().flat_map(|thread| thread.children().unwrap_or_default());
    let stats = children.filter_map(|child| Process::new(child as i32).ok()?.stat().ok());
    Some(stats.filter(|stat| stat.comm.as_bytes() == HELPER.to_bytes()).chain([process.stat().ok()?]).collect())
}

/// Gives back what this process has freed, which glibc would keep for each thread.
pub fn trim_heap() {
    // SAFETY: the call takes no pointer.
    unsafe { libc::malloc_trim(0) };
}

/// Forks a child that has every signal blocked from its birth. Ctrl-C reaches the whole process group, and a child that
/// ran our handler would report it a second time.
///
/// # Safety
/// As for [`nix::unistd::fork`].
pub unsafe fn fork_with_signals_blocked() -> nix::Result<ForkResult> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: the caller answers for what the child does.
    let forked = unsafe { nix::unistd::fork() };
    if !matches!(forked, Ok(ForkResult::Child)) {
        let _ = before.thread_set_mask();
    }
    forked
}

/// For a forked child: takes a name, and closes and unmaps all that it has inherited but the descriptors in `kept`.
pub fn close_inherited(name: &CStr, kept: &[RawFd]) -> anyhow::Result<()> {
    prctl::set_name(name)?;
    // It may outlive alloctop for a moment, and would keep the user's file system from being unmounted.
    std::env::set_current_dir("/")?;
    // The TUI's hook would reset the terminal.
    std::mem::forget(panic::take_hook());
    panic::set_hook(Box::new(|_| {}));
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    // SAFETY: the child never uses them again. A copy of a link's descriptor would keep its probes in the target.
    open.into_iter().filter(|it| !kept.contains(it)).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
    for shared in Process::myself()?.maps()?.into_iter().filter(|mapping| mapping.perms.contains(MMPermissions::SHARED))
    {
        let (start, end) = shared.address;
        // SAFETY: these are the event rings and the targets' files, which only the parent's threads read.
        unsafe { libc::munmap(start as *mut _, (end - start) as usize) };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use nix::sys::signal::Signal;
    use nix::sys::wait::{WaitStatus, waitpid};

    use super::*;

    #[test]
    fn only_the_child_has_signals_blocked() {
        let is_blocked = || SigSet::thread_get_mask().is_ok_and(|mask| mask.contains(Signal::SIGINT));
        // SAFETY: the child makes two system calls.
        let ForkResult::Parent { child } = unsafe { fork_with_signals_blocked() }.unwrap() else {
            // SAFETY: this call takes no pointer.
            unsafe { libc::_exit(is_blocked().into()) }
        };
        assert_eq!((waitpid(child, None), is_blocked()), (Ok(WaitStatus::Exited(child, 1)), false));
    }
}
