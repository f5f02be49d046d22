//! Keeps the capabilities that a user gave alloctop from changing the command.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use alloctop_trace::os::privileges;
use nix::errno::Errno;
use nix::unistd::{getegid, geteuid, getgid, getuid};
use procfs::process::Process;

/// The command's ambient and inheritable sets; `None` if there is nothing to give up.
pub struct KeptCapabilities(Option<(u64, u64)>);

impl KeptCapabilities {
    pub fn find() -> Self {
        let status = Process::myself().and_then(|me| me.status()).ok().filter(|it| it.euid != 0 && it.capprm != 0);
        let others = !privileges::for_tracing_only();
        Self(status.map(|status| (status.capamb.unwrap_or(0) & others, status.capinh & others)))
    }

    /// It allocates nothing, so a forked child may call it.
    pub fn assume(&self) -> nix::Result<()> {
        const VERSION_3: u32 = 0x2008_0522;
        let Some((ambient, inheritable)) = self.0 else { return Ok(()) };
        let mut header = [VERSION_3, 0];
        let halves = [0, 32].map(|shift| [ambient, ambient, inheritable].map(|set| (set >> shift) as u32));
        // SAFETY: the kernel takes a version and a pid, and then the effective, permitted and inheritable sets twice.
        Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), halves.as_ptr()) })?;
        // Capabilities from a file close a process to its own user, and so to a tracer without CAP_SYS_PTRACE.
        if is_one_user() { nix::sys::prctl::set_dumpable(true) } else { Ok(()) }
    }
}

fn is_one_user() -> bool {
    getuid() == geteuid() && getgid() == getegid()
}

/// Our environment as we were given it. Where our file has capabilities, the C library has since taken
/// `LD_LIBRARY_PATH`, `MALLOC_ARENA_MAX` and others off its list, which the command needs and we never use.
pub fn given_environment() -> Vec<(OsString, OsString)> {
    // SAFETY: the call takes no pointer.
    let was_filtered = unsafe { libc::getauxval(libc::AT_SECURE) } != 0 && is_one_user();
    let stat = was_filtered.then(|| Process::myself().and_then(|me| me.stat()).ok()).flatten();
    let place = stat.and_then(|stat| stat.env_start.zip(stat.env_end)).filter(|&(start, end)| 0 < start && start < end);
    let Some((start, end)) = place else { return std::env::vars_os().collect() };
    // SAFETY: the kernel put the strings there, at the top of our stack, and nothing in alloctop writes to them.
    let strings = unsafe { std::slice::from_raw_parts(start as *const u8, (end - start) as usize) };
    let split = |entry: &[u8]| {
        let equals = entry.iter().position(|&byte| byte == b'=')?;
        Some((OsStr::from_bytes(&entry[..equals]).into(), OsStr::from_bytes(&entry[equals + 1..]).into()))
    };
    strings.split(|&byte| byte == 0).filter_map(split).collect()
}
