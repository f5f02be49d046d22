//! A bounded queue turns its blocks over beside a leak, and must not be blamed for it.

use itertools::{iproduct, izip};

use super::diagnose;
use super::finding::{Cause, Finding};
use super::tests::{LINE, holding, verdict};
use crate::model::script::{Call, MIB, SECOND, Script};
use crate::model::{CallCounters, CensusCounters, ProcessCounters, SiteCounters, SiteKind, SiteRole, Snapshot};
use crate::wording::sites;

pub(super) const QUEUE: [Call; 1] = [Call::Python("remember", "/job/job.py", 5)];
pub(super) const LOADER: [Call; 1] = [Call::Python("fill", "/job/job.py", 3)];

/// Every call is seen for a minute. [`LINE`] keeps 100 blocks of 64 KiB a second, while [`QUEUE`] puts `queued` in the
/// place of older ones, and is the first to touch all new pages.
fn leak_beside_an_old_queue(queued: u64) -> Snapshot {
    const BLOCK: u64 = 64 << 10;
    let (mut script, process) = Script::with_process("job");
    let [leak, queue] = [LINE, QUEUE].map(|it| script.malloc_site(process, &it));
    let faults = script.site(process, SiteKind::Fault, SiteRole::Program, &QUEUE);
    for second in 0..60 {
        let (leaked, replaced) = (second * 100, second * queued);
        let mut counters = holding(second, 10_000 * MIB + leaked * BLOCK);
        let live_bytes = (leaked + replaced) * BLOCK;
        counters.calls = Some(CallCounters { unmatched_frees: replaced, live_bytes, ..CallCounters::default() });
        counters.census = counters.memory.rss.map(|in_use| CensusCounters { in_use, ..CensusCounters::default() });
        script.counters(process, counters);
        for (site, blocks) in [(leak, leaked), (queue, replaced)] {
            let bytes = blocks * BLOCK;
            let live = SiteCounters { live_blocks: blocks, live_bytes: bytes, ..SiteCounters::default() };
            script.site_counters(site, SiteCounters { allocations: blocks, allocated_bytes: bytes, ..live });
        }
        script.site_counters(faults, SiteCounters { resident_bytes: leaked * BLOCK, ..SiteCounters::default() });
        script.tick(second * SECOND);
    }
    script.snapshot
}

#[test]
fn a_queue_that_is_older_than_the_trace_is_never_blamed() {
    for queued in [5, 20, 50, 70, 80, 90, 100, 110, 120, 150, 200, 1500] {
        let snapshot = leak_beside_an_old_queue(queued);
        let diagnosis = diagnose(&snapshot);
        let expected = match queued {
            // Sampled stacks may put equal rates so far apart.
            80..=120 => "Memory grows by ~375 MiB/min in pid 1, mostly in malloc's live blocks; the line is not known.",
            _ => "Live memory grows by ~375 MiB/min in pid 1 at job.py:7 (log).",
        };
        assert_eq!(verdict(&snapshot), expected, "{queued}");
        assert_eq!(diagnosis.findings.len(), 1, "{diagnosis:#?}");
        let related = &diagnosis.findings[0].related;
        assert!(related.iter().all(|it| sites::name(&snapshot.stacks, it.0) == "job.py:7 (log)"), "{related:?}");
    }
}

/// Every call is seen from the tenth second on. [`LINE`] keeps 200 blocks a second, and [`QUEUE`] replaces as many of
/// those that a third line has filled it with. The census moves these to no line as the windows end.
#[test]
fn a_queue_gets_no_share_while_it_replaces_what_it_was_filled_with() {
    const BLOCK: u64 = 40_000;
    for (exact_from, seconds) in [0, 10].into_iter().flat_map(|from| (14..30).map(move |seconds| (from, seconds))) {
        let (mut script, process) = Script::with_process("job");
        let sites = [&LINE[..], &QUEUE, &LOADER, &[Call::Cut("no stack")]].map(|it| script.malloc_site(process, it));
        for second in 0..=seconds {
            let seen = u64::saturating_sub(second, exact_from);
            let counters = holding(second, (20_000 + second * 200) * BLOCK);
            script.counters(process, ProcessCounters { probed_ns: seen * SECOND, ..counters });
            let (filled, unseen) = (20_000 - seen * 200, second.min(exact_from) * 200);
            let moved = if exact_from > 0 && second > exact_from { filled } else { 0 };
            let taken = [seen * 200, seen * 200, 20_000, 0];
            for (index, live_blocks) in [seen * 200, seen * 200, filled - moved, unseen + moved].into_iter().enumerate()
            {
                let (live_bytes, allocated_bytes) = (live_blocks * BLOCK, taken[index] * BLOCK);
                script.site_counters(
                    sites[index],
                    SiteCounters { live_blocks, live_bytes, allocated_bytes, ..Default::default() },
                );
            }
            script.tick(second * SECOND);
        }
        assert_eq!(diagnose(&script.snapshot).findings[0].cause(), Cause::Leak);
        assert!(blamed(&script.snapshot).iter().all(|it| it == "job.py:7 (log)"), "{exact_from}, {seconds}");
    }
}

#[test]
fn a_queue_that_has_become_full_gets_no_share_of_the_growth_that_goes_on() {
    let (mut script, process) = Script::with_process("job");
    let sites = [LINE, QUEUE].map(|it| script.malloc_site(process, &it));
    for second in 0..=12 {
        let mib = [4 * second, 2 * second.min(8)];
        script.counters(process, holding(second, (100 + mib[0] + mib[1]) * MIB));
        for (site, live_blocks) in sites.into_iter().zip(mib) {
            script
                .site_counters(site, SiteCounters { live_blocks, live_bytes: live_blocks * MIB, ..Default::default() });
        }
        script.tick(second * SECOND);
    }
    assert_eq!(blamed(&script.snapshot), ["job.py:7 (log)"]);
}

/// The lines that the leaks found so far blame.
pub(super) fn blamed(snapshot: &Snapshot) -> Vec<String> {
    let findings = diagnose(snapshot).findings;
    let stacks = findings.iter().filter(|it| it.cause() == Cause::Leak).flat_map(Finding::stacks);
    stacks.map(|it| sites::name(&snapshot.stacks, it)).collect()
}

/// Every call is seen. A line loads a queue for some seconds. Then [`QUEUE`] replaces its blocks, and [`LINE`] keeps 200
/// a second. The sample of their stacks overstates one and understates the other.
#[test]
fn neither_a_queue_nor_the_line_that_has_loaded_it_is_blamed_at_any_time() {
    const BLOCK: u64 = 40_000;
    let mut wrong = Vec::new();
    for (loading, length, pace, percent) in iproduct!([0, 2, 5], [1000, 3000], [100, 200, 400, 1000], [92, 100, 108]) {
        let (mut script, process) = Script::with_process("job");
        let sites = [LINE, QUEUE, LOADER].map(|it| script.malloc_site(process, &it));
        for second in 0..=40_u64 {
            let (loaded, running) = (length.min(length * (second + 1) / (loading + 1)), second.saturating_sub(loading));
            let (leaked, queued) = (running * 200, running * pace);
            script.counters(process, holding(second, (loaded + leaked) * BLOCK));
            let taken = [leaked * (200 - percent) / 100, queued * percent / 100, loaded];
            let live = [taken[0], queued.min(length) * percent / 100, loaded.saturating_sub(queued)];
            for (site, taken, live_blocks) in izip!(sites, taken, live) {
                let (live_bytes, allocated_bytes) = (live_blocks * BLOCK, taken * BLOCK);
                let counters = SiteCounters { live_blocks, live_bytes, allocated_bytes, ..Default::default() };
                script.site_counters(site, counters);
            }
            let lines = blamed(script.tick(second * SECOND));
            // A load looks like a leak until two checkpoints show its blocks go. Each is taken at the update after it.
            let is_right = |line: &String| line == "job.py:7 (log)" || (line == "job.py:3 (fill)" && running <= 2);
            let is_late = second == 40 && pace > 200 && lines.is_empty();
            if is_late || !lines.iter().all(is_right) {
                wrong.push(format!("{loading} s, {length} at {pace}, {percent}%, after {second} s: {lines:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// The levels are those that sampled stacks gave queues of 500, 1,000 and 8,000 blocks.
#[test]
fn the_wavering_sample_of_a_short_queue_is_no_growth() {
    const BLOCK: u64 = 4000;
    let samples = [
        (500, [0, 514, 400, 477, 419, 576, 646, 530, 700, 700]),
        (1000, [921, 921, 886, 864, 1032, 928, 1016, 936, 1240, 1240]),
        (8000, [7004, 6988, 7208, 7200, 7476, 7736, 7900, 8104, 8232, 8232]),
    ];
    for (length, levels) in samples {
        let (mut script, process) = Script::with_process("job");
        let sites = [LINE, QUEUE].map(|it| script.malloc_site(process, &it));
        for (second, queued) in (0..).zip(levels) {
            script.counters(process, holding(second, (queued.min(1) * length + second * 200) * BLOCK));
            for (site, live_blocks, taken) in izip!(sites, [second * 200, queued], [second * 200, second * 1000]) {
                let (live_bytes, allocated_bytes) = (live_blocks * BLOCK, taken * BLOCK);
                let counters = SiteCounters { live_blocks, live_bytes, allocated_bytes, ..Default::default() };
                script.site_counters(site, counters);
            }
            script.tick(second * SECOND);
        }
        assert_eq!(blamed(&script.snapshot), ["job.py:7 (log)"], "{length}");
    }
}

/// The queue is older than the trace, and has turned over after six seconds.
#[test]
fn a_queue_gets_nothing_of_what_the_slope_of_a_leak_in_bursts_leaves_over() {
    const BLOCK: u64 = 4000;
    let (mut script, process) = Script::with_process("job");
    let sites = [LINE, QUEUE].map(|it| script.malloc_site(process, &it));
    for second in 1..=20 {
        let (leaked, queued) = ((second + 1) / 3 * 1200, second * 200 - 100);
        let mut counters = holding(second, (1000 + leaked) * BLOCK);
        let (unmatched_frees, live_bytes) = (queued.min(1000), (leaked + queued.min(1000)) * BLOCK);
        counters.calls = Some(CallCounters { unmatched_frees, live_bytes, ..CallCounters::default() });
        script.counters(process, counters);
        for (site, live_blocks, taken) in izip!(sites, [leaked, queued.min(1000)], [leaked, queued]) {
            let (live_bytes, allocated_bytes) = (live_blocks * BLOCK, taken * BLOCK);
            script.site_counters(site, SiteCounters { live_blocks, live_bytes, allocated_bytes, ..Default::default() });
        }
        let lines = blamed(script.tick(second * SECOND));
        assert!(
            lines.iter().all(|it| it == "job.py:7 (log)") && (second < 20 || !lines.is_empty()),
            "{second}: {lines:?}"
        );
    }
}
