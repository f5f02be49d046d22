//! A scripted training job for the views' tests.

use alloctop_core::model::script::Call::{self, Cut, Native, Python};
use alloctop_core::model::script::Script;
pub use alloctop_core::model::script::{MIB, SECOND};
use alloctop_core::model::{
    Breakdown, CallCounters, CensusCounters, Exit, HeapTop, Limit, LimitKind, Memory, Notice, Part, ProcessCounters,
    ProcessId, SiteCounters, SiteKind, SiteRole,
};

const INTERPRETER: &str = "/env/bin/python3.12";
const TORCH: &str = "/env/lib/python3.12/site-packages/torch/lib/libc10.so";
pub const TENSOR: Call = Native("c10::alloc_cpu(unsigned long)", TORCH);
const EVAL: Call = Native("_PyEval_EvalFrameDefault", INTERPRETER);
const START: Call = Native("_start", INTERPRETER);

pub fn holding(live_bytes: u64, allocations: u64, exact: bool) -> SiteCounters {
    let (live_blocks, allocated_bytes) = (live_bytes.div_ceil(MIB), live_bytes + allocations * 64);
    SiteCounters { exact, allocations, allocated_bytes, live_blocks, live_bytes, ..Default::default() }
}

pub fn counters(seconds: u64, calls_a_second: u64, live_bytes: u64) -> ProcessCounters {
    let (allocations, live_blocks) = (seconds * calls_a_second, live_bytes.div_ceil(MIB));
    let calls = CallCounters {
        allocations,
        frees: allocations - live_blocks,
        allocated_bytes: allocations * 64 + live_bytes,
        live_blocks,
        live_bytes,
        peak_live_bytes: live_bytes,
        ..CallCounters::default()
    };
    let grown = live_bytes / 2;
    ProcessCounters {
        calls: Some(calls),
        exact: true,
        gap_ns: Some(0),
        traced_ns: seconds * SECOND,
        probed_ns: seconds * SECOND,
        heap_top: Some(HeapTop { first: 0x5555_0000_0000, last: 0x5555_0000_0000 + grown, grown, shrunk: 0 }),
        mapped_bytes: 8 * MIB,
        memory: Memory { rss: Some(100 * MIB + live_bytes), ..Memory::default() },
        census: Some(CensusCounters { in_use: 30 * MIB + live_bytes, free: 12 * MIB, mmapped: 0 }),
        resident_free: Some(10 * MIB),
        trimmable: Some(4 * MIB),
        breakdown: Some(breakdown(live_bytes)),
        surveyed_ns: Some(seconds * SECOND),
        limit: Some(Limit { kind: LimitKind::Cgroup, bytes: 8192 * MIB, room: 4800 * MIB }),
        overhead_ns: seconds * calls_a_second * 100,
        ..ProcessCounters::default()
    }
}

/// Three processes share 30 MiB of heap and 45 MiB of files.
fn breakdown(live_bytes: u64) -> Breakdown {
    let part = |own: u64, shared: u64| Part { rss: own + shared, pss: own + shared / 3, uss: own };
    Breakdown {
        parts: [(live_bytes, 30 * MIB), (10 * MIB, 0), (8 * MIB, 0), (6 * MIB, 0), (0, 0), (0, 45 * MIB)]
            .map(|(own, shared)| Some(part(own, shared))),
        unexplained: MIB as i64,
        anonymous_private: live_bytes + 24 * MIB,
        anonymous_shared: 30 * MIB,
        ..Breakdown::default()
    }
}

/// A trainer and two workers that leak at `data.py:33`, after 20 seconds.
pub fn training() -> Script {
    let mut script = Script::new();
    let trainer = script.process(100, None, "/env/bin/python train.py --steps 800");
    let workers = [101, 102].map(|pid| script.process(pid, Some(trainer), "/env/bin/python train.py --steps 800"));
    add_trainer_sites(&mut script, trainer);
    let calls = [TENSOR, Python("Images.__getitem__", "/job/data.py", 33), EVAL, START];
    for (worker, leak) in workers.into_iter().zip([200, 100]) {
        script.allocate(worker, &calls, holding(leak * MIB, leak, true));
    }
    for second in 1..=20 {
        script.counters(trainer, counters(second, 313_000, (40 + second) * MIB));
        script.counters(workers[0], counters(second, 2000, second * 10 * MIB));
        script.counters(workers[1], counters(second, 1000, second * 5 * MIB));
        script.tick(second * SECOND);
    }
    script
}

fn add_trainer_sites(script: &mut Script, trainer: ProcessId) {
    let main = Python("<module>", "/job/train.py", 80);
    let forward = |inner: Call<'static>, plumbing: Call<'static>| {
        let layer = Python("Conv2d.forward", "/env/lib/python3.12/site-packages/torch/nn/conv.py", 548);
        [inner, layer, plumbing, Python("step", "/job/train.py", 52), EVAL, main, EVAL, START]
    };
    script.allocate(trainer, &forward(TENSOR, EVAL), holding(24 * MIB, 9000, true));
    script.allocate(trainer, &forward(TENSOR, Native("PyObject_Call", INTERPRETER)), holding(6 * MIB, 1000, true));
    script.allocate(trainer, &forward(Native("c10::TensorImpl::make", TORCH), EVAL), holding(MIB, 6_000_000, false));
    script.allocate(trainer, &[Native("worker_loop", TORCH), Cut("[no unwind table]")], holding(2 * MIB, 40, true));
    let import = Python("_find_and_load", "<frozen importlib._bootstrap>", 1360);
    let importing = [Native("init_module", TORCH), import, Python("<module>", "/job/train.py", 3), EVAL, START];
    script.allocate(trainer, &importing, holding(27 * MIB, 50_000, true));
    let objects = [Native("_PyObject_Malloc", INTERPRETER), Python("log", "/job/train.py", 61), EVAL, main, START];
    let arenas = script.site(trainer, SiteKind::Mmap, SiteRole::PythonObjects, &objects);
    script.site_counters(arenas, holding(8 * MIB, 8, true));
    for (kind, size) in [(SiteKind::Fault, 64 * MIB), (SiteKind::Cow, 3 * MIB)] {
        let faults = script.site(trainer, kind, SiteRole::Program, &[Python("fill", "/job/train.py", 70), main, START]);
        let (allocations, allocated_bytes) = (size / 4096, size);
        script.site_counters(faults, SiteCounters { allocations, allocated_bytes, ..Default::default() });
    }
    let top = script.site(trainer, SiteKind::Brk, SiteRole::Allocator, &forward(TENSOR, EVAL));
    script.site_counters(top, holding(30 * MIB, 12, true));
}

/// A second later: events were lost, a worker was killed, and a process with a hostile name was never probed.
pub fn troubled() -> Script {
    let mut script = training();
    let mut hit = counters(21, 313_000, 2 * MIB);
    (hit.exact, hit.lost_events) = (false, 1234);
    hit.calls = hit.calls.map(|calls| CallCounters { unknown_blocks: 60, unknown_bytes: 60 * MIB, ..calls });
    script.counters(ProcessId(0), hit);
    script.next.lost_events = 1234;
    script.exit(ProcessId(1), Exit { time_ns: 21 * SECOND, status: Some(libc::SIGKILL), oom_killed: true });
    let hostile = script.process(103, Some(ProcessId(2)), "sh\x1b[2J\n-c");
    script.counters(hostile, ProcessCounters::default());
    let unknown = SiteCounters { unknown_blocks: 5, unknown_bytes: 5 * MIB, ..holding(400 * MIB, 400, false) };
    script.allocate(ProcessId(0), &[Python("evil\x1b]0;title\x07", "/job/\u{202e}yp.a", 1)], unknown);
    script.next.notices.push(Notice { time_ns: 21 * SECOND, text: "pid 103 is static, so its calls go unseen".into() });
    script.tick(21 * SECOND);
    script
}
