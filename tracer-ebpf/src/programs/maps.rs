//! The maps, and safe access to their values.

use alloctop_ebpf::probe::{MAX_PROBES, Probe};
use alloctop_ebpf::python::PythonLayout;
use alloctop_ebpf::state::{LIFECYCLE_RING_BYTES, MAX_PROCESSES, MAX_RINGS, MAX_THREADS, Process, counter, tuning};
use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, HashMap, LruHashMap, PerCpuArray, RingBuf};
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::btf_map;
use aya_ebpf::programs::ProbeContext;
use bytemuck::Zeroable;

use crate::bpf::{add, current_ids, current_task, read_kernel, reread};
use crate::calls::Calls;
use crate::stopwatch::Stopwatch;

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Thread {
    pub calls: Calls,
    pub creation: crate::devices::Creation,
    pub fault: Fault,
    pub stopwatch: Stopwatch,
}

/// A thread's last fault, if that was a write and has had no page yet.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Fault {
    /// 0 if there is none.
    pub address: u64,
    /// When the kernel faulted on the thread's behalf; 0 if the thread did so itself.
    pub in_kernel_ns: u64,
    pub was_present: u64,
}

/// Counts by a hash of caller and size, so that rare calls stand out of a flood.
#[repr(C)]
pub struct RecentCalls {
    pub on_host: [u32; 256],
    pub on_devices: [u32; 32],
}

pub const SAMPLED_APART: usize = 1024;

/// The loader makes them, in other sizes. This one must be a multiple of any page's.
#[btf_map]
pub static RINGS: ArrayOfMaps<RingBuf<u8, { 64 << 10 }>, MAX_RINGS> = ArrayOfMaps::new();
#[btf_map]
pub static LIFECYCLE: RingBuf<u8, LIFECYCLE_RING_BYTES> = RingBuf::new();
#[btf_map]
pub static PROCESSES: HashMap<u32, Process, MAX_PROCESSES> = HashMap::new();
/// A process is too large for the stack, so new ones are copied from here.
#[btf_map]
pub static BLANK_PROCESS: Array<Process, 1> = Array::new();
/// By a process's serial. Two that come to share one only take fewer stacks of their rare calls.
#[btf_map]
pub static RECENT_CALLS: Array<RecentCalls, SAMPLED_APART> = Array::new();
#[btf_map]
pub static THREADS: HashMap<u32, Thread, MAX_THREADS> = HashMap::new();
#[btf_map]
pub static BLANK_THREAD: Array<Thread, 1> = Array::new();
/// By attach cookie.
#[btf_map]
pub static PROBES: Array<Probe, MAX_PROBES> = Array::new();
/// By the id of a probe's event in tracefs, where the kernel keeps no cookies.
#[btf_map]
pub static COOKIES: HashMap<u32, u32, MAX_PROBES> = HashMap::new();
/// Pids, in alloctop's namespace, that the next walk over all tasks is to adopt.
#[btf_map]
pub static WANTED: HashMap<u32, u8, MAX_PROCESSES> = HashMap::new();
/// By image.
#[btf_map]
pub static PYTHONS: HashMap<u32, PythonLayout, MAX_PROCESSES> = HashMap::new();
/// Hashes of the code objects whose texts have been sent.
#[btf_map]
pub static KNOWN_CODE: LruHashMap<u64, u8, 32768> = LruHashMap::new();
#[btf_map]
pub static COUNTERS: Array<u64, { counter::COUNT }> = Array::new();
#[btf_map]
pub static TUNING: Array<u64, { tuning::COUNT }> = Array::new();
/// For every process on the machine, since each of them pays.
#[btf_map]
pub static FAULT_HOOK_RUNS: PerCpuArray<u64, 1> = PerCpuArray::new();

#[inline(always)]
pub fn value<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the kernel keeps a map's values allocated while a program runs. Other CPUs may write them meanwhile:
    // counts that matter are atomic, and the rest only guide sampling.
    pointer.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn current_process() -> Option<&'static mut Process> {
    value(PROCESSES.get_ptr_mut(current_ids().0))
}

#[inline(always)]
pub fn known_thread() -> Option<&'static mut Thread> {
    value(THREADS.get_ptr_mut(current_ids().1))
}

/// `None` only if the map is full.
#[inline(always)]
pub fn current_thread() -> Option<&'static mut Thread> {
    known_thread().or_else(|| {
        if THREADS.insert(current_ids().1, BLANK_THREAD.get(0)?, BPF_NOEXIST.into()).is_err() {
            count(counter::LOST_THREADS);
        }
        known_thread()
    })
}

#[inline(always)]
pub fn tuned(index: u32) -> u64 {
    TUNING.get(index).map_or(0, |&value| value)
}

#[inline(always)]
pub fn probe_of(context: &ProbeContext) -> Option<&'static Probe> {
    if option!(has_cookies) != 0 {
        // SAFETY: the helper gets this program's own context.
        return PROBES.get(unsafe { bpf_get_attach_cookie(context.as_ptr()) } as u32);
    }
    // While a probe's handlers run, the task points to a structure that begins with that probe.
    let probe: u64 = read_kernel(field!(current_task(), task_uprobes, uprobes_handled));
    PROBES.get(*value(COOKIES.get_ptr_mut(field!(probe, uprobe_event, event_id as u32)))?)
}

#[inline(always)]
pub fn count(counter: u32) {
    if let Some(cell) = value(COUNTERS.get_ptr_mut(counter)) {
        add(cell, 1);
    }
}

/// One that no other caller gets, or 0 if other CPUs get in between again and again.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn new_serial() -> u64 {
    let Some(last) = value(COUNTERS.get_ptr_mut(counter::LAST_SERIAL)) else { return 0 };
    for _ in 0..64 {
        let before = reread(last);
        add(last, 1);
        if reread(last) == before + 1 {
            return before + 1;
        }
    }
    0
}
