//! The hooks on system calls, forks, execs and exits, which stay on for the whole trace.

use std::os::fd::{AsFd, AsRawFd, RawFd};

use alloctop_ebpf::state::counter;
use anyhow::Result;
use aya::maps::{Array, MapData};
use aya::programs::links::FdLink;
use aya::programs::{BtfTracePoint, FEntry, FExit, RawTracePoint};
use aya::{Btf, Ebpf};
use aya_log::EbpfLogger;

use super::links::{Closer, Links};
use super::object::{duplicate, is_switched_off, program, refused};
use crate::arch;
use crate::os::pace;

pub const WITHOUT_FEXIT: &str = "every system call on this machine takes 0.1 to 0.2 µs longer while alloctop runs";
const SYSTEM_CALLS_BEFORE: [&str; 2] = ["munmap", "mremap"];
const SYSTEM_CALLS_AFTER: [&str; 6] = ["mmap", "mprotect", "munmap", "brk", "mremap", "madvise"];

/// What went missing without any one process to charge it to.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Misses {
    pub lifecycle_events: u64,
    pub children: u64,
    pub faults: u64,
    /// Times that a thread found no room. What it did then is counted among the lost calls and faults.
    pub threads: u64,
    /// The kernel skips a hook that is already running on that CPU, as a preempted one is.
    pub hooks: u64,
}

/// A link, and its program's descriptor.
type Hook = (FdLink, RawFd);

pub struct Hooks {
    /// First, so that the links are gone before anything else is dropped.
    closer: Closer,
    links: Links,
    programs: Vec<RawFd>,
    logger: EbpfLogger<&'static dyn log::Log>,
    counters: Array<MapData, u64>,
    /// Without it, every system call on the machine is hooked.
    pub has_fexit: bool,
}

impl Hooks {
    pub(super) fn attach(ebpf: &mut Ebpf, btf: &Btf) -> Result<Self> {
        let narrow = if is_switched_off("fexit") { None } else { Some(attach_narrow_hooks(ebpf, btf)) };
        let has_fexit = matches!(narrow, Some(Ok(_)));
        let mut hooks = match narrow {
            Some(Ok(hooks)) => hooks,
            unavailable => {
                log::info!("hooking every system call, for want of fexit: {:?}", unavailable.and_then(Result::err));
                vec![after_any_call(ebpf, btf)?, tracepoint(ebpf, "before_any_call", "sys_enter")?]
            }
        };
        for event in ["exit", "exec", "fork"] {
            hooks.push(tracepoint(ebpf, &format!("on_{event}"), &format!("sched_process_{event}"))?);
        }
        let (mut links, programs) = (Links::default(), hooks.iter().map(|&(_, program)| program).collect());
        hooks.into_iter().for_each(|(link, _)| links.push(link));
        let (logger, counters) = (EbpfLogger::init(ebpf)?, duplicate(ebpf, "COUNTERS")?);
        Ok(Self { closer: Closer::default(), links, programs, logger, counters, has_fexit })
    }

    pub fn misses(&mut self) -> Misses {
        self.logger.flush();
        let count = |index| self.counters.get(&index, 0).unwrap_or(0);
        Misses {
            lifecycle_events: count(counter::LOST_LIFECYCLE_EVENTS),
            children: count(counter::LOST_CHILDREN),
            faults: count(counter::LOST_FAULTS),
            threads: count(counter::LOST_THREADS),
            hooks: self.programs.iter().filter_map(|&program| skipped_runs(program)).sum(),
        }
    }

    /// In the background.
    pub fn remove(&mut self) {
        self.closer.close(std::mem::take(&mut self.links));
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        self.remove();
    }
}

fn skipped_runs(program: RawFd) -> Option<u64> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{program}")).ok()?;
    info.lines().find_map(|line| line.strip_prefix("recursion_misses:"))?.trim().parse().ok()
}

fn tracepoint(ebpf: &mut Ebpf, name: &str, tracepoint: &str) -> Result<Hook> {
    let hook = program::<RawTracePoint>(ebpf, name)?;
    pace::wait();
    hook.load().map_err(refused(name))?;
    let link = hook.attach(tracepoint).map_err(refused(name))?;
    Ok((hook.take_link(link)?.into(), hook.fd()?.as_fd().as_raw_fd()))
}

fn after_any_call(ebpf: &mut Ebpf, btf: &Btf) -> Result<Hook> {
    const NAME: &str = "after_any_call";
    let hook = program::<BtfTracePoint>(ebpf, NAME)?;
    pace::wait();
    hook.load("sys_exit", btf).map_err(refused(NAME))?;
    let link = hook.attach().map_err(refused(NAME))?;
    Ok((hook.take_link(link)?.into(), hook.fd()?.as_fd().as_raw_fd()))
}

fn attach_narrow_hooks(ebpf: &mut Ebpf, btf: &Btf) -> Result<Vec<Hook>> {
    let mut hooks = Vec::new();
    macro_rules! attach {
        ($kind:ty, $when:literal, $calls:expr) => {
            for call in $calls {
                let name = format!("{}_{call}", $when);
                let hook = program::<$kind>(ebpf, &name)?;
                pace::wait();
                hook.load(&format!("{}{call}", arch::SYSTEM_CALL_PREFIX), btf)?;
                let link = hook.attach()?;
                hooks.push((hook.take_link(link)?.into(), hook.fd()?.as_fd().as_raw_fd()));
            }
        };
    }
    attach!(FExit, "after", SYSTEM_CALLS_AFTER);
    attach!(FEntry, "before", SYSTEM_CALLS_BEFORE);
    Ok(hooks)
}
