//! Tries the kernel's probes on alloctop itself, since its version does not tell which fixes it has.

use std::fs;
use std::hint::black_box;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;

use alloctop_ebpf::state::counter;
use anyhow::{Context, Result, ensure};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::ForkResult;
use procfs::process::{MMapPath, Process};

use super::probes::Handler;
use super::{Kernel, Links, Scope};
use crate::arch::{RETURN_PROBE_SYSTEM_CALL, empty_function};
use crate::capture::target::has_seccomp_filter;
use crate::{cpu_time, own_processes};

fn call_probed() {
    black_box(empty_function as extern "C" fn())();
}

/// Sets a probe on one of alloctop's own functions, in alloctop or a child that it has forked.
pub fn probe_own(kernel: &mut Kernel, function: extern "C" fn(), handler: Handler, pid: u32) -> Result<Links> {
    let (address, maps) = (function as usize as u64, Process::myself()?.maps()?);
    let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&address)).context("it is not mapped")?;
    // The first takes privileges. The second is another file if the loader was run by name, so it is checked.
    let files = [format!("/proc/self/map_files/{:x}-{:x}", map.address.0, map.address.1), "/proc/self/exe".into()];
    let is_ours = |file: &&String| match fs::metadata(file) {
        Ok(_) if file.ends_with("exe") => fs::read_link(file).is_ok_and(|path| map.pathname == MMapPath::Path(path)),
        status => status.is_ok(),
    };
    let file = files.iter().find(is_ours).context("alloctop cannot open its own file")?;
    let place = [(address - map.address.0 + map.offset, 0)];
    kernel.set_probes(Path::new(file), &[(handler, &place)], Scope::Process(pid))
}

fn probe_own_function(kernel: &mut Kernel, handler: Handler, pid: u32) -> Option<Links> {
    probe_own(kernel, empty_function, handler, pid).ok()
}

/// In their first kernels, a multi-uprobe link set for a process misses the calls of all its threads but the first.
pub fn probes_see_all_threads(kernel: &mut Kernel) -> Result<()> {
    let hits = |kernel: &Kernel| kernel.counters.get(&counter::TRIAL_HITS, 0).unwrap_or(0);
    let before = hits(kernel);
    let links = probe_own(kernel, empty_function, Handler::Trial, std::process::id())?;
    let _ = std::thread::spawn(call_probed).join();
    kernel.prober.close(links);
    ensure!(hits(kernel) > before, "a probe was set, and missed a call");
    Ok(())
}

pub fn has_sessions(kernel: &mut Kernel) -> bool {
    probe_own_function(kernel, Handler::TrialSession, std::process::id())
        .map(|links| kernel.prober.close(links))
        .is_some()
}

/// What the kernel's traps cost for one call, on average over malloc's two and free's one.
pub fn probe_cost_ns(kernel: &mut Kernel) -> Option<f64> {
    const CALLS: u32 = 200;
    let time_calls = || {
        let mut batches = [0; 9].map(|_| cpu_time::taken_by(|| (0..CALLS).for_each(|_| call_probed())).1);
        batches.sort();
        batches[batches.len() / 2].as_nanos() as f64 / f64::from(CALLS)
    };
    // A container's filter would let the return probe crash alloctop itself.
    if has_seccomp_filter(std::process::id()) && !kernel.is_safe_under_seccomp() {
        return None;
    }
    let entry = probe_own_function(kernel, Handler::Trial, std::process::id())?;
    let like_free = time_calls();
    let exit = probe_own_function(kernel, Handler::TrialReturn, std::process::id());
    let like_malloc = time_calls();
    kernel.prober.close([entry].into_iter().chain(exit).collect());
    Some((like_free + like_malloc) / 2.0)
}

/// In some kernels from 6.11 on, a return probe makes a system call that a seccomp filter can refuse, and the
/// process then crashes.
pub fn return_probes_pass_seccomp(kernel: &mut Kernel) -> bool {
    let Ok((wait, mut release)) = std::io::pipe() else { return false };
    // SAFETY: the child makes only system calls that are safe after a fork, and never returns.
    let child = match unsafe { own_processes::fork_deaf() } {
        Ok(ForkResult::Child) => call_under_filter(wait.as_raw_fd(), release.as_raw_fd()),
        Ok(ForkResult::Parent { child }) => child,
        Err(_) => return false,
    };
    let links = probe_own_function(kernel, Handler::TrialReturn, child.as_raw() as u32);
    let probed = links.is_some() && release.write_all(&[0]).is_ok();
    drop(release);
    let survived = waitpid(child, None) == Ok(WaitStatus::Exited(child, 0));
    kernel.prober.close(links.unwrap_or_default());
    probed && survived
}

fn call_under_filter(wait: i32, release: i32) -> ! {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, RETURN_PROBE_SYSTEM_CALL),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_KILL_PROCESS),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let mut byte = 0_u8;
    // SAFETY: the pointers are to this function's own variables, and the process ends here.
    unsafe {
        libc::close(release);
        libc::read(wait, (&raw mut byte).cast(), 1);
        // Being killed by the filter must leave no core file.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        // Without CAP_SYS_ADMIN, a filter takes this first.
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        let failed = libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const filter);
        call_probed();
        libc::_exit(failed)
    }
}
