//! Asks `/proc` about processes.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use alloctop_core::error::problem;
use anyhow::{Result, bail, ensure};
use foldhash::{HashMap, HashSet};
use nix::time::ClockId;
use procfs::FromRead;
use procfs::process::{Process, Stat, StatFlags, Status, all_processes};

use super::privileges::SYS_PTRACE;

const MAX_COMMAND_BYTES: u64 = 4096;

pub(super) fn stat(pid: u32) -> Option<Stat> {
    Process::new(pid.try_into().ok()?).ok()?.stat().ok()
}

/// procfs's own reader fails on a name that is not UTF-8, such as one that the kernel has cut inside a character.
pub fn status(pid: u32) -> Option<Status> {
    Status::from_read(read_lossy(format!("/proc/{pid}/status"))?.as_bytes()).ok()
}

/// For the kernel's text files that quote names, which need not be UTF-8.
pub fn read_lossy(path: impl AsRef<Path>) -> Option<String> {
    std::fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// One word of a file such as `/proc/PID/mem` or `pagemap`.
pub fn read_word(file: &File, offset: u64) -> Option<u64> {
    let mut word = [0; 8];
    file.read_exact_at(&mut word, offset).ok()?;
    Some(u64::from_ne_bytes(word))
}

/// Refuses a pid that cannot be traced.
pub fn check(pid: u32) -> Result<()> {
    let find = "Find the job's pid with `pgrep -af NAME`; it must be the pid that alloctop's own container sees.";
    let Some((stat, status)) = stat(pid).zip(status(pid)) else {
        bail!(problem(format!("there is no process with pid {pid}"), find));
    };
    let tgid = status.tgid as u32;
    ensure!(tgid != std::process::id(), problem(format!("pid {pid} is alloctop itself"), find));
    let use_process = format!("Use --pid {tgid}: it covers every thread.");
    ensure!(tgid == pid, problem(format!("{pid} is a thread of process {tgid}"), use_process));
    let is_kernel_thread = stat.flags & StatFlags::PF_KTHREAD.bits() != 0;
    ensure!(!is_kernel_thread, problem(format!("pid {pid} is a kernel thread, which has no heap"), find));
    ensure!(living_thread(pid).is_some(), problem(format!("process {pid} has already exited"), find));
    Ok(())
}

/// Refuses a process that the kernel does not let us look into.
pub fn check_access(pid: u32) -> Result<()> {
    let root = std::fs::read_link(format!("/proc/{}/root", living_thread(pid).unwrap_or(pid)));
    if !root.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied) {
        return Ok(());
    }
    Err(if SYS_PTRACE.is_held() {
        problem(
            format!("a security module does not let alloctop look into process {pid}"),
            "In Docker, add --security-opt apparmor=unconfined, or label=disable for SELinux.",
        )
    } else {
        problem(
            format!("process {pid} is another user's or has privileges of its own, and alloctop lacks CAP_SYS_PTRACE"),
            "Run it with sudo, or give it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH.",
        )
    })
}

fn lives(stat: Stat) -> bool {
    stat.flags & StatFlags::PF_EXITING.bits() == 0
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// That of a thread that waits in the kernel.
pub fn stack_pointer(pid: u32, thread: u32) -> Option<u64> {
    let call = read_lossy(format!("/proc/{pid}/task/{thread}/syscall"))?;
    u64::from_str_radix(call.split_ascii_whitespace().nth_back(1)?.strip_prefix("0x")?, 16).ok()
}

/// The head of a thread's list of robust mutexes, which glibc keeps in the thread's descriptor.
pub fn robust_list(thread: u32) -> Option<u64> {
    let (mut head, mut length) = (0_usize, 0_usize);
    // SAFETY: the kernel writes one word to each of the two.
    let result = unsafe { libc::syscall(libc::SYS_get_robust_list, thread, &raw mut head, &raw mut length) };
    (result == 0 && head != 0).then_some(head as u64)
}

pub fn thread_lives(thread: u32) -> bool {
    stat(thread).is_some_and(lives)
}

/// The first thread if it lives, else another.
pub fn living_thread(pid: u32) -> Option<u32> {
    const MAX_LISTINGS: usize = 64;
    let (process, mut earlier) = (Process::new(pid.try_into().ok()?).ok()?, None);
    // A listed thread may start another and exit, so none lives only if two listings in a row agree.
    for _ in 0..MAX_LISTINGS {
        let mut exiting = Vec::new();
        for task in process.tasks().ok()?.flatten() {
            if task.stat().is_ok_and(lives) {
                return Some(task.tid as u32);
            }
            exiting.push(task.tid);
        }
        // The count includes those that were gone before they could be opened.
        let is_whole = process.stat().ok()?.num_threads == exiting.len() as i64;
        if is_whole && earlier.as_ref() == Some(&exiting) {
            break;
        }
        earlier = Some(exiting);
    }
    None
}

/// The process, its parent, and so on. Pids that are reused meanwhile could make a loop, hence the bound.
fn lineage(pid: u32) -> impl Iterator<Item = Stat> {
    std::iter::successors(stat(pid), |child| stat(child.ppid as u32)).take(1024)
}

/// Those of `pids` that do not descend from another of them.
pub fn eldest(pids: &[u32]) -> Vec<u32> {
    pids.iter().copied().filter(|&pid| !lineage(pid).skip(1).any(|elder| pids.contains(&(elder.pid as u32)))).collect()
}

/// Never alloctop itself, which may well have been started by one of them.
pub fn children_of(parents: &[u32]) -> Vec<u32> {
    let processes = all_processes().into_iter().flatten().flatten().filter_map(|process| process.stat().ok());
    let children = processes.filter(|stat| parents.contains(&(stat.ppid as u32))).map(|stat| stat.pid as u32);
    children.filter(|&pid| pid != std::process::id()).collect()
}

/// `roots`, their children, and so on. Each generation is looked for only when it is asked for.
pub fn generations(roots: Vec<u32>) -> impl Iterator<Item = Vec<u32>> {
    let (mut roots, mut parents, mut seen) = (Some(roots), Vec::new(), HashSet::default());
    std::iter::from_fn(move || {
        parents = roots.take().unwrap_or_else(|| children_of(&parents));
        parents.retain(|&pid| seen.insert(pid));
        (!parents.is_empty()).then(|| parents.clone())
    })
}

pub fn with_descendants(pid: u32) -> HashSet<u32> {
    generations(vec![pid]).flatten().collect()
}

/// Those of `pids` that can be traced, parents before their children. alloctop's own children are never among them.
pub fn by_generation(pids: &[u32]) -> Vec<Vec<u32>> {
    const DEEPEST: usize = 32;
    let with_parent = |&pid: &u32| Some((pid, check(pid).ok().and(stat(pid))?.ppid as u32));
    let parents: HashMap<u32, u32> =
        pids.iter().filter_map(with_parent).filter(|&(_, ppid)| ppid != std::process::id()).collect();
    let mut generations = vec![Vec::new(); DEEPEST];
    for (&pid, ppid) in &parents {
        let elders = std::iter::successors(parents.get(ppid), |elder| parents.get(elder));
        generations[elders.take(DEEPEST - 1).count()].push(pid);
    }
    generations.retain(|generation| !generation.is_empty());
    generations
}

pub fn command(pid: u32) -> Option<String> {
    command_of_thread(pid).or_else(|| command_of_thread(living_thread(pid)?))
}

fn command_of_thread(pid: u32) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(format!("/proc/{pid}/cmdline")).ok()?.take(MAX_COMMAND_BYTES).read_to_end(&mut bytes).ok()?;
    let command = String::from_utf8_lossy(&bytes).trim_end_matches('\0').replace('\0', " ");
    (!command.is_empty()).then_some(command)
}

/// A time since 1970 before which it had mapped nothing: the birth of the process that ran its program.
pub fn executed_after_ns(pid: u32) -> Option<i64> {
    let ran_it = lineage(pid).find(|stat| stat.flags & StatFlags::PF_FORKNOEXEC.bits() == 0)?;
    let now_ns = |clock: ClockId| clock.now().ok().map(|time| Duration::from(time).as_nanos() as i64);
    // The clock that stamps files may lag by a tick.
    let born_ns = ran_it.starttime.saturating_sub(1) * (1_000_000_000 / procfs::ticks_per_second());
    Some(now_ns(ClockId::CLOCK_REALTIME)? - now_ns(ClockId::CLOCK_BOOTTIME)? + born_ns as i64)
}

/// Whether it is using a CPU, or waiting for one, just now.
pub fn is_running(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| stat.state == 'R')
}

/// Whether so many threads of these processes and their descendants are running, or waiting for a core.
pub fn runs_on(cores: usize, pids: &[u32]) -> bool {
    let threads = generations(pids.to_vec()).flatten().filter_map(|pid| Process::new(pid as i32).ok()?.tasks().ok());
    let running = threads.flatten().flatten().filter(|thread| thread.stat().is_ok_and(|stat| stat.state == 'R'));
    running.take(cores).count() == cores
}

pub fn gained_privileges(pid: u32) -> bool {
    let vector = Process::new(pid as i32).and_then(|process| process.auxv());
    vector.is_ok_and(|vector| vector.get(&libc::AT_SECURE).is_some_and(|&secure| secure != 0))
}

pub fn shares_memory_with_parent(pid: u32) -> bool {
    const KCMP_VM: i32 = 1;
    // SAFETY: the call takes no pointers.
    stat(pid).is_some_and(|stat| unsafe { libc::syscall(libc::SYS_kcmp, pid, stat.ppid, KCMP_VM, 0, 0) } == 0)
}
