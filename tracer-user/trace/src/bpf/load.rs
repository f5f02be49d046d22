//! Loads the object into the kernel, and hands out its parts.

use alloctop_ebpf::probe::MAX_PROBES;
use alloctop_ebpf::state::{MAX_PROCESSES, MAX_RINGS, MAX_THREADS, Options};
use anyhow::{Context, Result};
use aya::maps::{ArrayOfMaps, Map, MapData, RingBuf};
use aya::sys::BpfHelper;
use aya::{Ebpf, EbpfLoader};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};

use super::event_rings::Reader;
use super::fault_hooks::FaultHooks;
use super::hooks::Hooks;
use super::lifecycle_ring::LifecycleRing;
use super::object::{Plain, duplicate, is_switched_off, take};
use super::prober::Prober;
use super::processes::{Adopter, ProcessMap};
use super::pythons::PythonMap;
use super::resident::ResidentSums;
use super::{btf, multi, requirements};
use crate::os::descriptors;
use crate::os::pages::{EXACT_COUNTS, page_size};

/// Maps are allocated whole, since a later allocation in the kernel fails once the cgroup is at its limit.
const THREADS_FOR_A_CPU: u32 = 2048;

/// The prober loads its programs when they are first needed, and each map that they name must be open still. So the
/// other parts must live as long as it does.
pub struct Programs {
    pub prober: Prober,
    /// They are attached already.
    pub hooks: Hooks,
    pub fault_hooks: FaultHooks,
    pub reader: Reader,
    pub ring: LifecycleRing,
    pub adopter: Adopter,
    /// Two handles on one map.
    pub processes: [ProcessMap; 2],
    pub pythons: PythonMap,
}

impl Programs {
    pub fn load(follow: bool, all_stacks: bool, sees_every_call: bool) -> Result<Self> {
        descriptors::check_limit()?;
        // Before Linux 5.11, maps count as locked memory.
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
        let has_cookies =
            aya::features().bpf_cookie() && aya::features().bpf_perf_link() && !is_switched_off("cookies");
        // Not only those that alloctop may use, since the programs run on the job's.
        let cpus = aya::util::nr_cpus().map_or(1, |cpus| cpus as u32);
        // Within the budget few processes are probed at once, and none for long.
        let (rings, ring_bytes) = match sees_every_call {
            true if cpus <= 2 => (2, 16 << 20),
            true => (cpus.next_power_of_two().min(MAX_RINGS as u32), 8 << 20),
            false => (if cpus > 16 { 4 } else { 2 }, 4 << 20),
        };
        let options = Options {
            follow: follow.into(),
            all_stacks: all_stacks.into(),
            rings,
            ring_bytes,
            cpus,
            scratch_slots: (cpus.next_power_of_two() * 2).clamp(8, 128),
            page_bytes: page_size() as u32,
            has_cookies: has_cookies.into(),
            has_task_pt_regs: requirements::has_helper(BpfHelper::BPF_FUNC_task_pt_regs).unwrap_or(true).into(),
        };
        let (btf, offsets) = btf::read(&options)?;
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .override_global("KERNEL", &Plain(offsets), true)
            .override_global("OPTIONS", &Plain(options), true)
            .map_max_entries("SCRATCH", options.scratch_slots)
            .map_max_entries("THREADS", (cpus * THREADS_FOR_A_CPU).clamp(MAX_PROCESSES as u32, MAX_THREADS as u32))
            .map_max_entries("COOKIES", if has_cookies { 1 } else { MAX_PROBES as u32 })
            .load(alloctop_ebpf::arch::object())
            .map_err(|error| requirements::explain("create its maps", error.into()))?;

        // It needs every map, so it comes before any is taken out.
        let multi = (has_cookies && !is_switched_off("multi")).then(|| multi::Loader::new(&ebpf)).and_then(|loader| {
            loader.inspect_err(|error| log::info!("using perf events, for want of multi-uprobe links: {error:#}")).ok()
        });
        match offsets.has_split_counts().then(|| ResidentSums::load(&mut ebpf, &btf)) {
            Some(Ok(sums)) => _ = EXACT_COUNTS.set(Box::new(move |thread| sums.of(thread))),
            other => log::info!("reading RSS from /proc, for want of per-CPU sums: {:?}", other.and_then(Result::err)),
        }
        Ok(Self {
            reader: Reader::new(create_rings(&mut ebpf, &options)?)?,
            hooks: Hooks::attach(&mut ebpf, &btf)?,
            adopter: Adopter::load(&mut ebpf, &btf)?,
            fault_hooks: FaultHooks::load(&mut ebpf)?,
            ring: LifecycleRing(take(&mut ebpf, "LIFECYCLE")?),
            processes: [duplicate(&ebpf, "PROCESSES")?, take(&mut ebpf, "PROCESSES")?].map(ProcessMap),
            pythons: PythonMap::take(&mut ebpf)?,
            prober: Prober::new(ebpf, multi, has_cookies)?,
        })
    }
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
