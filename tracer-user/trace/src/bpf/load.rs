//! Loads the object into the kernel, and hands out its parts.

use alloctop_ebpf::probe::MAX_PROBES;
use alloctop_ebpf::state::{MAX_RINGS, Options};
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
use super::{btf, multi, requirements};
use crate::os::descriptors;
use crate::os::pages::page_size;
use crate::os::scheduling::CPUS;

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
    pub fn load(follow: bool, all_stacks: bool) -> Result<Self> {
        descriptors::check_limit()?;
        // Before Linux 5.11, maps count as locked memory.
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
        let has_cookies =
            aya::features().bpf_cookie() && aya::features().bpf_perf_link() && !is_switched_off("cookies");
        let cpus = CPUS.next_power_of_two() as u32;
        let rings = cpus.clamp(2, MAX_RINGS as u32);
        let options = Options {
            follow: follow.into(),
            all_stacks: all_stacks.into(),
            rings,
            ring_bytes: ((32 << 20) / rings).max(8 << 20),
            scratch_slots: (cpus * 2).clamp(8, 128),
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
            .map_max_entries("COOKIES", if has_cookies { 1 } else { MAX_PROBES as u32 })
            .load(alloctop_ebpf::arch::object())
            .map_err(|error| requirements::explain("create its maps", error.into()))?;

        // It needs every map, so it comes before any is taken out.
        let multi = (has_cookies && !is_switched_off("multi")).then(|| multi::Loader::new(&ebpf)).and_then(|loader| {
            loader.inspect_err(|error| log::info!("using perf events, for want of multi-uprobe links: {error:#}")).ok()
        });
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
