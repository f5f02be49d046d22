//! What to try, in words.

use crate::diagnosis::{Activity, Claim, Finding, Remedy};
use crate::format::bytes;
use crate::model::Allocator;

pub fn advice(remedy: Remedy, finding: &Finding) -> String {
    let keeper = finding.keeper.as_ref();
    let name = keeper.map(|it| super::holders::path(it.name())).unwrap_or_default();
    let fixed = match remedy {
        Remedy::Stop(Activity::Profiling) => {
            "A profiler keeps every event until it is stopped. Profile a few steps and stop it, or give it a schedule."
        }
        Remedy::Stop(Activity::Compiling) => {
            "Compiled code is never unloaded. Compile once, outside the loop, and pass what varies as an argument."
        }
        Remedy::Stop(Activity::KeepingGraphs) => {
            "A kept tensor keeps the graph behind it. Store `.item()` or `.detach()` of it, or run under `no_grad`."
        }
        Remedy::Stop(Activity::Python) => {
            "Find what keeps this line's results, or the objects that it works on: a list, dict or cache that only \
             grows. Bound it, or drop each entry once it is used."
        }
        Remedy::Stop(Activity::Native) => {
            "Free these blocks once they are used, or bound the container that holds them."
        }
        Remedy::BoundContainers => "Look for a list, dict, cache or queue that only grows, and bound it.",
        Remedy::BoundHolder => &format!("Take out of `{name}` what is no longer needed, or give it a limit."),
        Remedy::CopyViews => &format!(
            "A view keeps all of its buffer alive. Put a copy into `{name}`: `.clone()` of a tensor, `.copy()` of an array."
        ),
        Remedy::EndThreads => {
            "Threads pile up, and each keeps its locals. Close or stop whatever starts them once its work is done, or use a pool."
        }
        Remedy::SlowProducer { is_pool: false } => {
            "Give the queue a `maxsize`, so that the producer waits, or make the consumer faster. Check that it still runs."
        }
        Remedy::SlowProducer { is_pool: true } => {
            "A pool takes all the work that it is given and keeps every result. Hand it the work in batches, or hold a \
             semaphore for each task until its result is used."
        }
        Remedy::LowerLimit { fits: true } => "Nothing needs doing. Lower its limit if the memory is needed elsewhere.",
        Remedy::LowerLimit { fits: false } => &format!("Lower the limit of `{name}`."),
        Remedy::AvoidHugePages => {
            "Turn huge pages off for this block with `madvise(MADV_NOHUGEPAGE)`, or for NumPy's arrays with \
             NUMPY_MADVISE_HUGEPAGE=0. Or keep the data in a dense form."
        }
        Remedy::UnlinkFiles => {
            "A file in /dev/shm is memory until it is removed. Unlink each once it is used, or have the parent do so \
             when a worker exits."
        }
        Remedy::DropReference => {
            "No container holds these objects, so there is none to bound. Native code takes a reference to each and never \
             drops it: look for a missing `Py_DECREF` in the extension that makes or gets them."
        }
        Remedy::Free => {
            "No pointer to these blocks is left, so there is no container to bound. A `free` or `delete` is missing: start \
             at the frame that allocates them."
        }
        Remedy::EnableCollector => {
            "If `gc.disable()` or a high `gc.set_threshold()` is in force, call `gc.collect()` now and then."
        }
        Remedy::BreakCycle if keeper.is_some() => &format!(
            "Make one step of `{name}` a weakref, usually the one that leads back, or clear it when you are done."
        ),
        Remedy::ReplaceWorkers => "Until then, replace each worker now and then (in a Pool, `maxtasksperchild`).",
        Remedy::Purge(allocator) => {
            return purge(allocator, if let Claim::Kept(heap) = &finding.claim { &heap.prefix } else { "" });
        }
        Remedy::ExpandSegments => {
            "The free memory lies in pieces that are too small. Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or \
             pad batches to a few fixed shapes."
        }
        Remedy::NeedLess => {
            "The cache had less free than was asked for. Drop what the largest holders no longer need, or take a smaller batch, mixed \
             precision or activation checkpointing."
        }
        Remedy::EmptyPool => "Call the pool's `free_held()` now and then.",
        Remedy::PinLess => {
            "PyTorch rounds each pinned block up to a power of two, and keeps it for reuse. Keep no pinned batch after \
             its copy to the GPU, give batches few sizes, or lower `prefetch_factor`."
        }
        Remedy::FewerContexts => {
            "The driver takes this for each CUDA context and for managed memory. Use the GPU from fewer processes, and \
             set CUDA_MODULE_LOADING=LAZY."
        }
        Remedy::ReleaseArrowPool => {
            "Call `pyarrow.default_memory_pool().release_unused()` now and then, or set \
             ARROW_DEFAULT_MEMORY_POOL=system to have Arrow use malloc."
        }
        Remedy::CopySurvivors => {
            "No setting returns a page that a few surviving blocks hold. Copy what you keep into one buffer, and free the \
             rest."
        }
        Remedy::PreallocateSurvivors => {
            "Keep the small long-lived results from landing between the large short-lived ones: write them into one \
             buffer that is allocated before the loop."
        }
        Remedy::LowerMmapThreshold { hole_bytes, to_bytes } => &format!(
            "The holes are about {} each. If single blocks leave them, MALLOC_MMAP_THRESHOLD_={to_bytes} in the job's \
             environment keeps those out of the heap, at the price of more page faults.",
            bytes(hole_bytes)
        ),
        Remedy::Trim { bytes: size } => {
            &format!("Call malloc_trim(0) now and then; it would return {} now.", bytes(size))
        }
        Remedy::OneArena => {
            "MALLOC_ARENA_MAX=1 lets the threads reuse each other's holes, at the price of a shared lock."
        }
        Remedy::FreezeCollector => {
            "The cyclic collector writes to every object that it visits. Call `gc.freeze()` before the fork."
        }
        Remedy::AvoidRefcounts => {
            "Reading a Python object writes its reference count. Keep the data in one numpy array, tensor or Arrow \
             table, which has no count for each item."
        }
        Remedy::AvoidWrites => {
            "Do not write to inherited data: keep what changes apart from what is only read, or map it as shared \
             memory if the workers may see each other's writes."
        }
        Remedy::ShareBeforePickling => {
            "Put the data in shared memory before the workers start, so that only a handle is pickled: a tensor's \
             `share_memory_()`, or `multiprocessing.shared_memory`."
        }
        Remedy::LoadOnce => {
            "Load the data once, before the fork or into shared memory, and only read it in the workers."
        }
        Remedy::MapFile => "Or keep it in a file that each process maps: `numpy.load(path, mmap_mode=\"r\")`.",
        Remedy::BreakCycle => {
            "Whatever holds these blocks is in a reference cycle. Look for a back reference (to a parent, in a closure \
             or bound method, from a stored exception) and make it a weakref, or clear it."
        }
        Remedy::SaveGarbage => {
            "`gc.set_debug(gc.DEBUG_SAVEALL)` and then `gc.collect()` leaves the cycle's objects in `gc.garbage`."
        }
        Remedy::CollectOften => {
            "Until then, call `gc.collect()` after each step: the collector counts objects, not bytes."
        }
        Remedy::CloneTensors => {
            "A tensor that comes from a worker is a shared segment for as long as it is kept. Keep its `.clone()`."
        }
        Remedy::UnlinkSegments => {
            "Unmap and unlink each segment once it is used (`close()` and `unlink()`), or reuse a fixed set."
        }
        Remedy::ShrinkBlock { is_sure: true } => {
            "This ends once the block is full. Make it smaller if all of it would not fit in memory."
        }
        Remedy::ShrinkBlock { is_sure: false } => {
            "If the block is one array or buffer, this ends once it is full. Make it smaller if all of it would not fit \
             in memory."
        }
        Remedy::ShrinkSegment => "This ends once it is full. Make it smaller if all of it would not fit in memory.",
        Remedy::DropReadPages => {
            "Nothing needs doing: clean pages are dropped before anything is killed. If a scheduler goes by RSS, \
             `madvise(MADV_DONTNEED)` what has been read."
        }
        Remedy::PackObjects => {
            "Many small objects cost far more than their data. Keep the data in one array, and index that."
        }
        Remedy::Stream => "If it need not all be in memory, stream it or map it from a file.",
        Remedy::ReuseBuffer => {
            "This costs time, not memory. If the line is slow, reuse a buffer or work on larger batches."
        }
        Remedy::InspectLines => {
            "Look at which lines lead by page faults and by live bytes, and check whether their results are kept."
        }
    };
    fixed.into()
}

fn purge(allocator: Allocator, prefix: &str) -> String {
    let name = allocator.name();
    let Some(setting) = allocator.purge_setting(prefix) else {
        return format!("{name} has no setting for this; it returns only what is wholly free.");
    };
    format!(
        "{setting} in the job's environment makes {name} return empty pages at once, at the price of more page faults."
    )
}
