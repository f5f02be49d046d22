//! A scripted job for the page to show, and a diagnosis of it that does not depend on the rules.

use alloctop_core::analysis::{Outlook, Weighing};
use alloctop_core::diagnosis::{
    Activity, Claim, Diagnosis, Doubt, Evidence, Finding, Focus, Panel, Remedy, Role, Severity, Verdict,
};
use alloctop_core::model::script::Call::{Native, Python};
use alloctop_core::model::script::{MIB, SECOND, Script};
use alloctop_core::model::{
    Arena, Breakdown, CallCounters, Cell, Ending, Exit, HeapTop, Inspection, Mapped, Memory, Notice, Part, Pins,
    ProcessCounters, ProcessId, SiteCounters, SiteId, SiteKind, SiteRole, SizeClass, Snapshot,
};

pub const HOSTILE: &str = "</script><img src=x onerror=alert(1)><!--\"'&amp;${alert(2)}\u{202e}\x1b[2J";
/// As every view spells it.
pub const HOSTILE_SHOWN: &str = "</script><img src=x onerror=alert(1)><!--\"'&amp;${alert(2)}\\u{202e}\\u{1b}[2J";

/// Twenty seconds. The trainer fills a cache until second 10, and the first worker leaks from then on. The second
/// worker, with the hostile names, is born in second 4 and OOM-killed in second 16.
pub fn job() -> Script {
    use SiteKind::*;
    use SiteRole::*;
    let mut script = Script::new();
    script.next.trace.as_mut().unwrap().host = HOSTILE.into();
    script.next.notices.push(Notice { time_ns: 0, text: HOSTILE.into() });
    let trainer = script.process(100, None, "python train.py");
    let worker = script.process(101, Some(trainer), "python worker.py");
    let (main, tensor) = (Python("main", "/job/train.py", 40), Native("alloc_tensor", "/env/lib/libc10.so"));
    let (cache, load) =
        ([tensor, Python("cache", "/job/train.py", 12), main], [tensor, Python("load", "/job/data.py", 7), main]);
    let step = [Python("step", "/job/train.py", 52), main];
    let filling: fn(u64) -> u64 = |second| second.min(10) * 20 * MIB;
    let leaking: fn(u64) -> u64 = |second| second.saturating_sub(10) * 30 * MIB;
    let steady: fn(u64) -> u64 = |second| second * MIB;
    let mut sites = vec![
        (script.site(trainer, Malloc, Program, &cache), 1, filling, true),
        (script.site(worker, Malloc, Program, &load), 2, leaking, true),
        (script.site(trainer, Malloc, Program, &step), 9000, steady, false),
        (script.site(trainer, Mmap, Allocator, &cache), 1, filling, true),
        (script.site(trainer, Brk, Allocator, &cache), 3, steady, true),
        (script.site(trainer, Fault, Program, &step), 256, filling, false),
        (script.site(worker, Cow, Program, &load), 512, leaking, false),
    ];
    for second in 1..=20 {
        if second == 5 {
            let hostile = script.process(102, Some(trainer), HOSTILE);
            let calls = [Native(HOSTILE, HOSTILE), Python(HOSTILE, HOSTILE, 1)];
            sites.push((script.site(hostile, Mmap, Program, &calls), 1, |_| 50 * MIB, true));
        }
        for &(site, calls, live, exact) in &sites {
            let (allocations, live_bytes) = (second * calls, live(second));
            let counters = SiteCounters {
                exact,
                allocations,
                allocated_bytes: 2 * live_bytes,
                live_blocks: live_bytes / MIB,
                live_bytes,
                peak_bytes: live_bytes + MIB,
                sizes: [allocations, 0, 0, 0, 3 * allocations, 0],
                ..SiteCounters::default()
            };
            script.site_counters(site, counters);
        }
        script.counters(trainer, counters(second, 9001, filling(second) + steady(second), false));
        script.counters(worker, counters(second, 2, leaking(second), true));
        match second {
            5..16 => script.counters(ProcessId(2), counters(second, 0, 0, true)),
            16 => script.exit(ProcessId(2), Exit { time_ns: 16 * SECOND, status: Some(9), oom_killed: true }),
            _ => {}
        }
        if second % 10 == 0 {
            script.next.inspections.push((trainer, inspection(&script.snapshot, second)));
        }
        script.next.ending = (second == 20).then_some(Ending::DurationReached);
        script.tick(second * SECOND);
    }
    script
}

fn counters(second: u64, calls: u64, live_bytes: u64, exact: bool) -> ProcessCounters {
    let own = |size| Part { rss: size, pss: size, uss: size };
    let file = Part { rss: 60 * MIB, pss: 20 * MIB, uss: 0 };
    let calls =
        CallCounters { allocations: second * calls, live_bytes, peak_live_bytes: live_bytes, ..Default::default() };
    ProcessCounters {
        calls: Some(calls),
        exact,
        heap_top: Some(HeapTop { first: 1 << 40, last: (1 << 40) + second * MIB, grown: second * MIB, shrunk: 0 }),
        memory: Memory { rss: Some(live_bytes + 65 * MIB), pss: Some(live_bytes + 25 * MIB), uss: None },
        surveyed_ns: Some(second * SECOND),
        breakdown: Some(Breakdown {
            parts: [own(live_bytes), own(5 * MIB), own(0), own(0), own(0), file].map(Some),
            ..Breakdown::default()
        }),
        ..ProcessCounters::default()
    }
}

/// A quarter of the heap is in use, half is pinned, and the rest is given back.
fn inspection(snapshot: &Snapshot, second: u64) -> Inspection {
    let (quarter, stack) = (second * MIB, snapshot.sites[SiteId(2)].0.stack);
    let hole = Cell { in_use: 0, resident_free: 255, pins: 3 };
    let cells = vec![Cell { in_use: 255, ..Cell::default() }, hole, hole, Cell::default()];
    let (bytes, resident_free) = (4 * quarter, 2 * quarter);
    let pins = Pins { blocks: 6, bytes: 384, pinned: resident_free };
    let arena = Arena { main: true, bytes, in_use: quarter, resident_free, pinned: pins.pinned, hole_bytes: 0, cells };
    Inspection {
        abandoned: None,
        heaps: Vec::new(),
        time_ns: second * SECOND,
        arenas: vec![arena],
        pins_by_size: vec![(SizeClass(64), pins)],
        pins_by_stack: vec![(stack, pins)],
        mapped: vec![Mapped { name: HOSTILE.into(), count: 1, ..Mapped::default() }],
        copies: Vec::new(),
    }
}

pub fn diagnosis(snapshot: &Snapshot) -> Diagnosis {
    let stack = |site| snapshot.sites[SiteId(site)].0.stack;
    let library = Some(HOSTILE.into());
    let leak = Finding {
        keeper: None,
        claim: Claim::Leak { is_live: true, is_spread: false, activity: Activity::Native, library },
        severity: Severity::Problem,
        processes: vec![ProcessId(1)],
        pid: 101,
        bytes: 300 * MIB,
        bytes_per_second: None,
        during_ns: 10 * SECOND..20 * SECOND,
        stack: Some(stack(1)),
        evidence: vec![Evidence::LongExited],
        related: vec![(stack(2), Role::MadeTheCopy)],
        remedies: vec![Remedy::Stream],
        doubts: vec![Doubt::FewSurveys],
        focus: Focus { site: Some((stack(1), Weighing::Growth)), panel: Panel::Sites, is_inspected: false },
    };
    let holes = Finding {
        claim: Claim::Pinned { in_threads: false, block_bytes: None },
        processes: vec![ProcessId(0)],
        pid: 100,
        during_ns: 0..8 * SECOND,
        focus: Focus { site: None, panel: Panel::Heap, is_inspected: true },
        ..leak.clone()
    };
    let (verdict, caveat) = (
        Verdict::Finding(leak.clone().into()),
        Some(Verdict::TooEarly { time_ns: SECOND, at_most: None, category: None, wait_ns: 30 * SECOND }),
    );
    Diagnosis { verdict, findings: vec![leak, holes], caveat, unexplained: 0.0, outlook: Outlook::of_tree(snapshot) }
}
