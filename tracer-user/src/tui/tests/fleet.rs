//! A scripted job with something for every view: sixteen workers, one of which leaks until the OOM killer ends another.

use alloctop_core::analysis::{Outlook, Weighing};
use alloctop_core::diagnosis::{
    Activity, Claim, Diagnosis, Evidence, Finding, Focus, Panel, Remedy, Role, Severity, Verdict,
};
use alloctop_core::model::script::Call::Python;
use alloctop_core::model::script::Script;
use alloctop_core::model::{
    Arena, Cell, Exit, Inspection, Mapped, Pins, ProcessId, SiteCounters, SiteId, SizeClass, Snapshot, StackId,
};

use crate::render::sample::{self, MIB, SECOND, TENSOR};

pub const LEAKER: ProcessId = ProcessId(7);
pub const SECONDS: u64 = 60;
const LOADER: &str = "/env/lib/python3.12/site-packages/torch/utils/data/worker.py";
/// The first worker's, and the next of each after it.
const CACHE: SiteId = SiteId(2);
const SITES_A_WORKER: u32 = 2;

pub fn fleet() -> Script {
    let mut script = Script::new();
    let trainer = script.process(4000, None, "/env/bin/python train.py --workers 16");
    let main = Python("<module>", "/job/train.py", 80);
    let step = |line| [TENSOR, Python("step", "/job/train.py", line), main];
    script.allocate(trainer, &step(52), sample::holding(90 * MIB, 9000, true));
    script.allocate(trainer, &step(55), sample::holding(MIB, 700, true));
    let mut workers = Vec::new();
    for second in 0..=SECONDS {
        if second == 4 {
            for rank in 0..16 {
                let id =
                    script.process(4001 + rank, Some(trainer), &format!("/env/bin/python worker.py --rank {rank}"));
                let fetch = |inner| [TENSOR, inner, Python("_worker_loop", LOADER, 349), main];
                let cache = fetch(Python("Images.__getitem__", "/job/data.py", 33));
                script.malloc_site(id, &cache);
                let batch = fetch(Python("collate", "/job/data.py", 48));
                script.allocate(id, &batch, sample::holding(8 * MIB, 20_000, true));
                workers.push(id);
            }
        }
        if second == 20 {
            for pid in 4100..4103 {
                let id = script.process(pid, Some(trainer), "nvidia-smi");
                script.exit(id, Exit { time_ns: 20 * SECOND, status: Some(0), oom_killed: false });
            }
        }
        if second == 50 {
            let killed = Exit { time_ns: 50 * SECOND, status: Some(libc::SIGKILL), oom_killed: true };
            script.exit(workers.pop().unwrap(), killed);
        }
        script.counters(trainer, sample::counters(second + 1, 313_000, 91 * MIB));
        for (&id, rank) in workers.iter().zip(0..) {
            let cached = if id == LEAKER { (second - 3) * 16 * MIB } else { 2 * MIB };
            script.counters(id, sample::counters(second, 2000, 8 * MIB + cached));
            let (sizes, lifetimes) = ([0, 0, 0, 10, 90, 0], [0, 0, 3, 1, 0, 0]);
            let counters = SiteCounters { sizes, lifetimes, ..sample::holding(cached, cached / MIB, true) };
            script.site_counters(SiteId(CACHE.0 + rank * SITES_A_WORKER), counters);
        }
        if second % 10 == 9 {
            let sizes = [("model", 80), ("model.layers", 78), ("model.layers[…].buffers", 3), ("vocabulary", 9)];
            script.graph(trainer, &sizes.map(|(path, mib)| (path, mib * MIB)));
            let cached = (second - 3) * 16 * MIB;
            script.graph(LEAKER, &[("dataset", cached + MIB), ("dataset.cache", cached)]);
        }
        if second == 58 {
            script.next.inspections.push((trainer, pinned_heap(script.snapshot.sites[SiteId(1)].0.stack)));
        }
        script.tick(second * SECOND);
    }
    script
}

fn pinned_heap(pin: StackId) -> Inspection {
    let cell = |index: u8| match index {
        0..20 => Cell { in_use: 255, resident_free: 0, pins: 0 },
        20..80 => Cell { in_use: 10, resident_free: 245, pins: u8::from(index.is_multiple_of(5)) },
        _ => Cell::default(),
    };
    let (bytes, in_use, resident_free, pinned) = (400 * MIB, 90 * MIB, 230 * MIB, 220 * MIB);
    let cells = (0..100).map(cell).collect();
    let main = Arena { main: true, bytes, in_use, resident_free, pinned, hole_bytes: 20 * MIB, cells };
    let speck = Arena { bytes: MIB, in_use: MIB, cells: vec![cell(0)], ..Arena::default() };
    let pins = Pins { blocks: 12, bytes: 12 * 80, pinned };
    Inspection {
        abandoned: None,
        time_ns: 58 * SECOND,
        arenas: vec![main, speck],
        pins_by_size: vec![(SizeClass(80), pins)],
        pins_by_stack: vec![(pin, pins)],
        mapped: vec![Mapped { name: "/data/shard-*".into(), count: 4, resident: 45 * MIB, ..Mapped::default() }],
        ..Inspection::default()
    }
}

/// Made by hand, so that the screens do not change with the rules.
pub fn diagnosis(snapshot: &Snapshot) -> Diagnosis {
    let stack = |site| snapshot.sites[site].0.stack;
    let leak = Finding {
        claim: Claim::Leak { is_live: true, is_spread: false, activity: Activity::Python, library: None },
        severity: Severity::Problem,
        processes: vec![LEAKER],
        pid: 4007,
        bytes: 900 * MIB,
        bytes_per_second: Some(16.0 * MIB as f64),
        during_ns: 5 * SECOND..SECONDS * SECOND,
        stack: Some(stack(CACHE)),
        keeper: None,
        evidence: vec![Evidence::LineRose(880.0 * MIB as f64)],
        related: vec![(stack(SiteId(3)), Role::Grows { rate: MIB as f64 })],
        remedies: vec![Remedy::BoundContainers],
        doubts: Vec::new(),
        focus: Focus { site: Some((stack(CACHE), Weighing::Growth)), panel: Panel::Sites, is_inspected: false },
    };
    let pinned = Finding {
        claim: Claim::Pinned { in_threads: false, block_bytes: None },
        severity: Severity::Note,
        processes: vec![ProcessId(0)],
        pid: 4000,
        bytes: 220 * MIB,
        stack: Some(stack(SiteId(1))),
        related: Vec::new(),
        focus: Focus { site: None, panel: Panel::Heap, is_inspected: true },
        ..leak.clone()
    };
    let (verdict, outlook) = (Verdict::Finding(leak.clone().into()), Outlook::of_tree(snapshot));
    Diagnosis { verdict, findings: vec![leak, pinned], caveat: None, unexplained: 0.0, outlook }
}
