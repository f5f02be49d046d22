//! Loads the eBPF programs, and owns them and their maps.

mod btf;
pub mod checkup;
mod closing;
mod descriptors;
mod fault_hooks;
mod multi;
mod perf_events;
mod probes;
mod requirements;
mod shortfalls;
mod tracefs;
mod trials;

use std::collections::BTreeMap;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};

use alloctop_ebpf::python::PythonLayout;
use alloctop_ebpf::state::{MOST_PROCESSES, MOST_RINGS, Options, Process, counter, tuning};
use anyhow::{Context, Result};
use aya::maps::{Array, ArrayOfMaps, HashMap, Map, MapData, RingBuf};
use aya::programs::links::FdLink;
use aya::programs::{FEntry, FExit, Iter, Program, ProgramError, RawTracePoint};
use aya::{Btf, Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
pub use closing::Links;
pub use fault_hooks::FaultHooks;
pub use probes::{Prober, Scope};
pub use requirements::check_requirements;

use crate::arch;

/// Set to a comma-separated list of `multi` and `fexit` to do without those kernel features.
const WITHOUT_VARIABLE: &str = "ALLOCTOP_WITHOUT";
const SYSTEM_CALLS_BEFORE: [&str; 2] = ["munmap", "mremap"];
const SYSTEM_CALLS_AFTER: [&str; 6] = ["mmap", "mprotect", "munmap", "brk", "mremap", "madvise"];

/// Lets aya carry a type whose being plain data `bytemuck` has checked.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Plain<T>(T);

// SAFETY: `bytemuck::Pod` asks at least as much as `aya::Pod` does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub struct Kernel {
    ebpf: Ebpf,
    pub prober: Prober,
    /// Tracepoints and system call hooks.
    hooks: Vec<FdLink>,
    hook_programs: Vec<String>,
    logger: EbpfLogger<&'static dyn log::Log>,
    processes: HashMap<MapData, u32, Plain<Process>>,
    wanted: HashMap<MapData, u32, u8>,
    pythons: HashMap<MapData, u32, Plain<PythonLayout>>,
    any_python: bool,
    /// By image: those that the map had no room for.
    waiting_pythons: BTreeMap<u32, PythonLayout>,
    missed_pythons: u64,
    /// `None` if children are not followed.
    sought_children: Option<u64>,
    loaded: std::time::Instant,
    counters: Array<MapData, u64>,
    tuning: Array<MapData, u64>,
}

/// The parts that other threads work with.
pub struct Handles {
    pub events: Vec<RingBuf<MapData>>,
    pub news: RingBuf<MapData>,
    pub fault_hooks: FaultHooks,
}

/// What went missing without any one process to charge it to.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Misses {
    pub news: u64,
    pub children: u64,
    pub faults: u64,
    /// Times that a thread found no room. What it did then is counted among the lost calls and faults.
    pub threads: u64,
    /// Times that an interpreter found no room.
    pub pythons: u64,
    /// The kernel skips a hook that is already running on that CPU, as a preempted one is.
    pub hooks: u64,
}

fn is_switched_off(feature: &str) -> bool {
    std::env::var(WITHOUT_VARIABLE).is_ok_and(|list| list.split(',').any(|item| item == feature))
}

impl Kernel {
    pub fn load(follow: bool, all_stacks: bool) -> Result<(Self, Handles)> {
        descriptors::check_limit()?;
        let (btf, offsets) = btf::read()?;
        let cpus = super::CPUS.next_power_of_two() as u32;
        let rings = cpus.clamp(2, MOST_RINGS as u32);
        let options = Options {
            follow: follow.into(),
            all_stacks: all_stacks.into(),
            rings,
            ring_bytes: ((32 << 20) / rings).max(8 << 20),
            scratch_slots: (cpus * 2).clamp(8, 128),
        };
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .override_global("KERNEL", &Plain(offsets), true)
            .override_global("OPTIONS", &Plain(options), true)
            .map_max_entries("SCRATCH", options.scratch_slots)
            .load(alloctop_ebpf::object())
            .map_err(|error| requirements::explain("create its maps", error.into()))?;

        // Loading a program needs every map that it names to be open, so the maps are taken out last.
        let prober = Prober::new(&mut ebpf)?;
        let events = create_rings(&mut ebpf, &options)?;
        let (hooks, hook_programs) = attach_hooks(&mut ebpf, &btf)?.into_iter().unzip();
        program::<Iter>(&mut ebpf, "adopt_wanted")?.load("task", &btf).map_err(refused("adopt_wanted"))?;
        let fault_hooks = FaultHooks::load(&mut ebpf)?;
        let handles = Handles { events, news: take(&mut ebpf, "NEWS")?, fault_hooks };
        let kernel = Self {
            prober,
            hooks,
            hook_programs,
            logger: EbpfLogger::init(&mut ebpf)?,
            processes: take(&mut ebpf, "PROCESSES")?,
            wanted: take(&mut ebpf, "WANTED")?,
            pythons: take(&mut ebpf, "PYTHONS")?,
            any_python: false,
            waiting_pythons: BTreeMap::new(),
            missed_pythons: 0,
            sought_children: follow.then_some(0),
            loaded: std::time::Instant::now(),
            counters: take(&mut ebpf, "COUNTERS")?,
            tuning: take(&mut ebpf, "TUNING")?,
            ebpf,
        };
        Ok((kernel, handles))
    }

    /// Starts tracing these processes. Each that is alive and not traced yet is reported as born.
    pub fn adopt(&mut self, pids: &[u32]) -> Result<()> {
        pids.chunks(MOST_PROCESSES).try_for_each(|pids| self.adopt_some(pids))
    }

    fn adopt_some(&mut self, pids: &[u32]) -> Result<()> {
        for &pid in pids {
            self.wanted.insert(pid, 0, 0).context("too many processes to trace")?;
        }
        let walk = program::<Iter>(&mut self.ebpf, "adopt_wanted")?;
        let link = walk.attach()?;
        let mut tasks = walk.take_link(link)?.into_file()?;
        // The kernel breaks off a long walk that has written nothing, and asks to be called again.
        while matches!(tasks.read(&mut [0]), Err(error) if error.kind() == std::io::ErrorKind::WouldBlock) {}
        for pid in pids {
            let _ = self.wanted.remove(pid);
        }
        Ok(())
    }

    pub fn process(&self, key: u32) -> Option<Process> {
        self.processes.get(&key, 0).ok().map(|process| process.0)
    }

    pub fn forget(&mut self, key: u32) {
        let _ = self.processes.remove(&key);
    }

    pub fn set_python(&mut self, image: u32, layout: Option<PythonLayout>) {
        if layout.is_some() && !std::mem::replace(&mut self.any_python, true) {
            self.tune(tuning::ANY_PYTHON, 1);
        }
        self.waiting_pythons.remove(&image);
        match layout {
            Some(layout) if self.pythons.insert(image, Plain(layout), 0).is_ok() => {}
            Some(layout) => {
                self.waiting_pythons.insert(image, layout);
                self.missed_pythons += 1;
            }
            None => _ = self.pythons.remove(&image),
        }
    }

    pub fn retry_pythons(&mut self) {
        self.waiting_pythons.retain(|&image, &mut layout| self.pythons.insert(image, Plain(layout), 0).is_err());
    }

    /// Whether more children have been `lost` since this was last true, and the map has room again.
    pub fn may_find_children(&mut self, lost: u64) -> bool {
        const NO_PID: u32 = u32::MAX;
        let is_due = self.sought_children.is_some_and(|sought| sought < lost)
            && self.processes.insert(NO_PID, Plain(bytemuck::Zeroable::zeroed()), 0).is_ok();
        if is_due {
            self.forget(NO_PID);
            self.sought_children = Some(lost);
        }
        is_due
    }

    /// `index` is one of [`alloctop_ebpf::state::tuning`].
    pub fn tune(&mut self, index: u32, value: u64) {
        let _ = self.tuning.set(index, value, 0);
    }

    pub fn misses(&mut self) -> Misses {
        self.logger.flush();
        let count = |index| self.counters.get(&index, 0).unwrap_or(0);
        let hooks = self.hook_programs.iter().filter_map(|name| skipped_runs(self.ebpf.program(name)?)).sum();
        Misses {
            news: count(counter::LOST_NEWS),
            children: count(counter::LOST_CHILDREN),
            faults: count(counter::LOST_FAULTS),
            threads: count(counter::LOST_THREADS),
            pythons: self.missed_pythons,
            hooks,
        }
    }

    pub fn remove_hooks(&mut self) {
        self.prober.close(std::mem::take(&mut self.hooks).into());
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.remove_hooks();
    }
}

fn skipped_runs(program: &Program) -> Option<u64> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", program.fd().ok()?.as_fd().as_raw_fd())).ok()?;
    info.lines().find_map(|line| line.strip_prefix("recursion_misses:"))?.trim().parse().ok()
}

fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(ebpf.program_mut(name).with_context(|| format!("the eBPF object has no program {name}"))?.try_into()?)
}

fn take<M: TryFrom<Map, Error = aya::maps::MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    Ok(ebpf.take_map(name).with_context(|| format!("the eBPF object has no map {name}"))?.try_into()?)
}

fn refused(name: &str) -> impl Fn(ProgramError) -> anyhow::Error {
    move |error| requirements::explain(&format!("load the program {name}"), error.into())
}

fn create_rings(ebpf: &mut Ebpf, options: &Options) -> Result<Vec<RingBuf<MapData>>> {
    let mut table: ArrayOfMaps<_, MapData> =
        ebpf.map_mut("RINGS").context("the eBPF object has no rings")?.try_into()?;
    let mut create = |index| -> Result<_> {
        let shape = aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, options.ring_bytes, 0);
        let ring = MapData::create(shape, "EVENTS", None)?;
        table.set(index, &ring, 0)?;
        Ok(Map::RingBuf(ring).try_into()?)
    };
    (0..options.rings)
        .map(|index| create(index).map_err(|error| requirements::explain("create its rings", error)))
        .collect()
}

type Hook = (FdLink, String);

fn attach_hooks(ebpf: &mut Ebpf, btf: &Btf) -> Result<Vec<Hook>> {
    let narrow = if is_switched_off("fexit") { None } else { Some(attach_narrow_hooks(ebpf, btf)) };
    let mut hooks = match narrow {
        Some(Ok(hooks)) => hooks,
        unavailable => {
            log::info!("hooking every system call, for want of fexit: {:?}", unavailable.and_then(Result::err));
            vec![tracepoint(ebpf, "after_any_call", "sys_exit")?, tracepoint(ebpf, "before_any_call", "sys_enter")?]
        }
    };
    for event in ["exit", "exec", "fork"] {
        hooks.push(tracepoint(ebpf, &format!("on_{event}"), &format!("sched_process_{event}"))?);
    }
    Ok(hooks)
}

fn tracepoint(ebpf: &mut Ebpf, name: &str, tracepoint: &str) -> Result<Hook> {
    let hook = program::<RawTracePoint>(ebpf, name)?;
    hook.load().map_err(refused(name))?;
    let link = hook.attach(tracepoint).map_err(refused(name))?;
    Ok((hook.take_link(link)?.into(), name.into()))
}

fn attach_narrow_hooks(ebpf: &mut Ebpf, btf: &Btf) -> Result<Vec<Hook>> {
    let mut hooks = Vec::new();
    macro_rules! attach {
        ($kind:ty, $when:literal, $calls:expr) => {
            for call in $calls {
                let name = format!("{}_{call}", $when);
                let hook = program::<$kind>(ebpf, &name)?;
                hook.load(&format!("{}{call}", arch::SYSTEM_CALL_PREFIX), btf)?;
                let link = hook.attach()?;
                hooks.push((hook.take_link(link)?.into(), name));
            }
        };
    }
    attach!(FExit, "after", SYSTEM_CALLS_AFTER);
    attach!(FEntry, "before", SYSTEM_CALLS_BEFORE);
    Ok(hooks)
}
