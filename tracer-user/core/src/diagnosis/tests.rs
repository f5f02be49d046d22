//! The rules on scripted traces, for what real programs would take hours to show.

use super::diagnose;
use super::finding::{Cause, Finding, Severity};
use crate::analysis::Outlook;
use crate::analysis::holders::Holdings;
use crate::model::Category::{self, *};
use crate::model::script::{Call, MIB, SECOND, Script};
use crate::model::{
    Arena, Breakdown, CallCounters, Copies, Exit, Frees, Inspection, Memory, Origin, Part, ProcessCounters, ProcessId,
    Resident, SiteCounters, SiteKind, SiteRole, Snapshot, Uses,
};
use crate::wording::findings::{Sentences, sentences};
use crate::wording::summary;

/// All of it private, and nothing in the other categories.
fn breakdown<const N: usize>(sizes: [(Category, u64); N]) -> Breakdown {
    let all = [PythonArenas, OtherAnonymous, SharedMemory, File].map(|category| (category, 0)).into_iter().chain(sizes);
    Breakdown::of(all.map(|(category, bytes)| (category, Part { rss: bytes, pss: bytes, uss: bytes })))
}

/// A process whose heap holds `bytes`, surveyed just now.
pub(super) fn holding(second: u64, bytes: u64) -> ProcessCounters {
    ProcessCounters {
        calls: Some(CallCounters { live_bytes: bytes, ..CallCounters::default() }),
        traced_ns: second * SECOND,
        probed_ns: second * SECOND,
        memory: Memory { rss: Some(bytes), ..Memory::default() },
        resident: Some(Resident { anonymous: bytes, writable: bytes, ..Resident::default() }),
        breakdown: Some(breakdown([(MallocLive, bytes)])),
        surveyed_ns: Some(second * SECOND),
        ..ProcessCounters::default()
    }
}

/// Workers of 500 MiB, in which one line holds `leaked` MiB at each of `seconds`.
fn job(workers: u32, calls: &[Call], seconds: impl Iterator<Item = u64>, leaked: impl Fn(u64) -> u64) -> Script {
    let mut script = Script::new();
    let workers: Vec<_> = (0..workers).map(|pid| script.process(100 + pid, None, "python job.py")).collect();
    let sites: Vec<_> = workers.iter().map(|&id| script.malloc_site(id, calls)).collect();
    for second in seconds {
        for (&worker, &site) in workers.iter().zip(&sites) {
            let (live_blocks, live_bytes) = (leaked(second), leaked(second) * MIB);
            script.counters(worker, holding(second, 500 * MIB + live_bytes));
            script.site_counters(site, SiteCounters { live_blocks, live_bytes, ..SiteCounters::default() });
        }
        script.tick(second * SECOND);
    }
    script
}

pub(super) const LINE: [Call; 1] = [Call::Python("log", "/job/job.py", 7)];

pub(super) fn verdict(snapshot: &Snapshot) -> String {
    summary::of_node(&snapshot.stacks, &diagnose(snapshot).verdict)
}

/// The first finding, and its words.
fn first(snapshot: &Snapshot) -> (Finding, Sentences) {
    let finding = diagnose(snapshot).findings.remove(0);
    let words = sentences(&snapshot.stacks, &finding);
    (finding, words)
}

fn causes(script: &Script) -> Vec<(Cause, Severity)> {
    diagnose(&script.snapshot).findings.iter().map(|finding| (finding.cause(), finding.severity)).collect()
}

#[test]
fn the_same_line_in_many_workers_is_one_finding_with_their_summed_rate() {
    let snapshot = job(16, &LINE, 0..100, |second| second).snapshot;
    let diagnosis = diagnose(&snapshot);
    let [finding] = &diagnosis.findings[..] else { panic!("{diagnosis:#?}") };
    assert_eq!((finding.processes.len(), finding.bytes_per_second), (16, Some(16.0 * MIB as f64)));
    assert_eq!(verdict(&snapshot), "Live memory grows by ~960 MiB/min in 16 processes at job.py:7 (log).");
    assert_eq!(finding.doubts, []);
}

#[test]
fn a_blocks_size_is_what_was_asked_for_however_much_of_it_is_resident() {
    for (resident_mib, told) in [(8, "of ~10.0 MiB on average."), (2, "of ~10.0 MiB on average, mostly untouched.")] {
        let (mut script, process) = Script::with_process("job");
        let block = script.malloc_site(process, &LINE);
        let mapping = script.site(process, SiteKind::Mmap, SiteRole::Allocator, &LINE);
        for second in 0..60 {
            let (live_bytes, resident_bytes) = (second * 10 * MIB, second * resident_mib * MIB);
            let counters = SiteCounters { live_blocks: second, live_bytes, ..SiteCounters::default() };
            script.counters(process, holding(second, 100 * MIB + resident_bytes));
            script.site_counters(block, counters);
            script.site_counters(mapping, SiteCounters { resident_bytes, ..counters });
            script.tick(second * SECOND);
        }
        let evidence = first(&script.snapshot).1.evidence.concat();
        assert!(evidence.contains(told), "{evidence}");
    }
}

#[test]
fn a_line_has_the_pages_of_its_blocks_though_half_of_the_faults_are_missed() {
    for (asked_mib, resident_mib) in [(6, 6), (20, 6), (20, 10)] {
        let (mut script, process) = Script::with_process("job");
        let block = script.malloc_site(process, &LINE);
        let mapping = script.site(process, SiteKind::Mmap, SiteRole::Allocator, &LINE);
        let faults =
            script.site(process, SiteKind::Fault, SiteRole::Program, &[Call::Python("fill", "/job/job.py", 9)]);
        for second in 0..60 {
            let counters =
                SiteCounters { live_blocks: second, live_bytes: second * asked_mib * MIB, ..Default::default() };
            script.counters(process, holding(second, (100 + second * 10) * MIB));
            script.site_counters(block, counters);
            script.site_counters(mapping, SiteCounters { resident_bytes: second * resident_mib * MIB / 2, ..counters });
            script.site_counters(faults, SiteCounters { resident_bytes: second * 5 * MIB, ..Default::default() });
            script.tick(second * SECOND);
        }
        let rate = diagnose(&script.snapshot).findings[0].bytes_per_second.unwrap() / MIB as f64;
        assert_eq!(rate.round(), resident_mib as f64, "of {asked_mib} MiB a second");
    }
}

#[test]
fn no_more_of_a_mapping_is_resident_than_is_mapped() {
    let (mut script, process) = Script::with_process("job");
    let site = script.site(process, SiteKind::Mmap, SiteRole::Program, &LINE);
    for second in 0..30 {
        let (live_bytes, resident_bytes) = (14 * MIB, 377 * MIB);
        script.counters(process, holding(second, 600 * MIB));
        script.site_counters(site, SiteCounters { live_blocks: 700, live_bytes, resident_bytes, ..Default::default() });
        script.tick(second * SECOND);
    }
    assert_eq!(causes(&script), []);
}

#[test]
fn a_leak_that_begins_on_the_third_day_is_found() {
    const DAY: u64 = 86_400;
    let script = job(1, &LINE, (0..3 * DAY).step_by(60), |second| second.saturating_sub(5 * DAY / 2) / 60);
    let finding = &diagnose(&script.snapshot).findings[0];
    assert_eq!((finding.cause(), finding.stack.is_some()), (Cause::Leak, true));
    assert!(finding.during_ns.start > 2 * DAY * SECOND);
}

#[test]
fn a_short_trace_says_that_it_is_short() {
    assert!(verdict(&job(1, &LINE, 0..4, |second| 50 * second).snapshot).starts_with("Too early to tell"));
    let doubt = first(&job(1, &LINE, 0..12, |second| 50 * second).snapshot).1.doubt;
    assert!(doubt.unwrap().contains("It was seen for 11.0s"));
}

#[test]
fn an_import_is_no_leak_until_it_has_gone_on_for_minutes() {
    let importing =
        [Call::Python("<module>", "/job/big.py", 3), Call::Python("_load", "<frozen importlib._bootstrap>", 1)];
    assert_eq!(causes(&job(1, &importing, 0..60, |second| second)), []);
    assert_eq!(causes(&job(1, &importing, 0..600, |second| second)), [(Cause::Leak, Severity::Problem)]);
}

#[test]
fn a_worker_that_grew_and_left_long_ago_is_a_note_unless_it_was_killed_for_it() {
    for (oom_killed, severity) in [(false, Severity::Note), (true, Severity::Problem)] {
        let mut script = job(1, &LINE, 0..20, |second| 10 * second);
        script.exit(ProcessId(0), Exit { time_ns: 20 * SECOND, status: Some(9), oom_killed });
        (20..100).for_each(|second| _ = script.tick(second * SECOND));
        assert_eq!(causes(&script), [(Cause::Leak, severity)]);
    }
}

#[test]
fn workers_that_replace_each_other_do_not_add_up() {
    let (mut script, parent) = Script::with_process("job");
    for epoch in 0..5 {
        let worker = script.process(2 + epoch as u32, Some(parent), "job");
        for second in epoch * 10 + 1..=epoch * 10 + 10 {
            [parent, worker].into_iter().for_each(|id| script.counters(id, holding(second, 300 * MIB)));
            let (stack, original_stack) = (None, None);
            let copies =
                Copies { original: parent, blocks: 1, bytes: 200 * MIB, samples: 9, matches: 9, stack, original_stack };
            let inspection = Inspection { time_ns: second * SECOND, copies: vec![copies], ..Inspection::default() };
            script.next.inspections.push((worker, inspection));
            script.tick(second * SECOND);
        }
        script.exit(worker, Exit { time_ns: script.snapshot.time_ns, status: Some(0), oom_killed: false });
    }
    let finding = &diagnose(script.tick(51 * SECOND)).findings[0];
    assert_eq!((finding.cause(), finding.bytes), (Cause::Duplicated, 200 * MIB));
}

#[test]
fn a_worker_that_is_surveyed_between_its_siblings_exit_and_its_own_still_had_a_copy() {
    let (mut script, first) = Script::with_process("job");
    let workers = [2, 3].map(|pid| script.process(pid, None, "job"));
    let exit = |second| Exit { time_ns: second * SECOND - 1, status: Some(0), oom_killed: false };
    for second in 1..=20 {
        let (stack, original_stack) = (None, None);
        let copy =
            Copies { original: first, blocks: 1, bytes: 48 * MIB, samples: 9, matches: 9, stack, original_stack };
        workers.into_iter().for_each(|id| script.counters(id, holding(second, 50 * MIB)));
        if second < 20 {
            script.counters(first, holding(second, 50 * MIB));
            let inspection = Inspection { time_ns: second * SECOND, copies: vec![copy], ..Inspection::default() };
            script.next.inspections.extend(workers.map(|id| (id, inspection.clone())));
        } else {
            script.exit(first, exit(second));
            script
                .next
                .inspections
                .push((workers[0], Inspection { time_ns: second * SECOND, ..Inspection::default() }));
        }
        script.tick(second * SECOND);
    }
    workers.into_iter().for_each(|id| script.exit(id, exit(21)));
    let finding = &diagnose(script.tick(21 * SECOND)).findings[0];
    assert_eq!((finding.cause(), finding.bytes, finding.processes.len()), (Cause::Duplicated, 96 * MIB, 3));
}

#[test]
fn a_survey_from_start_up_does_not_hide_a_pinned_heap_but_one_of_a_full_heap_does() {
    for (first_live, found) in [(0, &[(Cause::Fragmentation, Severity::Problem)][..]), (120 * MIB, &[])] {
        let (mut script, process) = Script::with_process("job");
        for (second, live, free) in [(1, first_live, 0), (4, MIB, 119 * MIB), (12, MIB, 119 * MIB)] {
            let breakdown = Some(breakdown([(MallocLive, live), (MallocFree, free)]));
            script.counters(process, ProcessCounters { breakdown, ..holding(second, live + free) });
            let arenas = vec![Arena { main: true, resident_free: free, pinned: free, ..Arena::default() }];
            let inspection = Inspection { time_ns: second * SECOND, arenas, ..Inspection::default() };
            script.next.inspections.push((process, inspection));
            script.tick(second * SECOND);
        }
        assert_eq!(causes(&script), found);
    }
}

#[test]
fn waiting_garbage_excuses_a_rise_only_up_to_the_processs_own_share() {
    let (cycles, leak) = ((Cause::GcCycles, Severity::Problem), (Cause::Leak, Severity::Problem));
    // In each of 16 workers about 400 MiB wait, and the rise has no line.
    for (mib_a_second, found) in [(2, &[cycles][..]), (10, &[leak, cycles])] {
        let mut script = Script::new();
        let workers: Vec<_> = (0..16).map(|pid| script.process(100 + pid, None, "python job.py")).collect();
        let sites: Vec<_> = workers.iter().map(|&id| script.malloc_site(id, &LINE)).collect();
        for second in 0..100 {
            let collected = Frees { blocks: second, bytes: second * 40 * MIB, lifetime_us: second * 10_000_000 };
            let counters =
                SiteCounters { allocations: second, collected, large_frees: collected, ..Default::default() };
            for (&worker, &site) in workers.iter().zip(&sites) {
                script.counters(worker, holding(second, (500 + second * mib_a_second) * MIB));
                script.site_counters(site, counters);
            }
            script.tick(second * SECOND);
        }
        assert_eq!(causes(&script), found);
    }
}

#[test]
fn one_survey_that_two_updates_have_is_no_rate_and_shows_no_leak() {
    let (mut script, process) = Script::with_process("job");
    for second in 0..30 {
        let ProcessCounters { breakdown, .. } = holding(0, 100 * MIB);
        let surveyed_ns = Some(SECOND * 21 / 2);
        let counters = holding(second, (100 + 10 * second) * MIB);
        let (breakdown, surveyed_ns) = if second < 10 { (None, None) } else { (breakdown, surveyed_ns) };
        script.counters(process, ProcessCounters { breakdown, surveyed_ns, ..counters });
        script.tick(second * SECOND);
    }
    let (finding, words) = first(&script.snapshot);
    assert!(
        finding.cause() == Cause::Unexplained && !words.evidence.concat().contains("By the surveys"),
        "{finding:#?}"
    );
}

#[test]
fn the_verdict_tells_of_growth_whenever_the_total_has_some() {
    let shapes: [fn(u64) -> u64; 6] =
        [|t| t, |t| t / 7 * 30, |t| t * t / 10, |t| 300 - 3000 / (t + 10), |t| t * 2 + t % 5 * 90, |t| 9 * t.min(25)];
    let mut growing = 0;
    for (shape, seconds) in shapes.into_iter().flat_map(|shape| (6..90).step_by(3).map(move |seconds| (shape, seconds)))
    {
        let (mut script, process) = Script::with_process("job");
        for second in 0..=seconds {
            let mut counters = holding(second, (500 + shape(second)) * MIB);
            // Growth of the heap's free space has no line, and no finding while nothing pins it.
            let breakdown = counters.breakdown.as_mut().unwrap();
            breakdown[MallocFree] = breakdown[MallocLive].replace(Part::default());
            script.counters(process, counters);
            script.tick(second * SECOND);
        }
        if Outlook::of_tree(&script.snapshot).trend.growth().is_some() {
            let (is_steady, verdict) = (diagnose(&script.snapshot).verdict.is_steady(), verdict(&script.snapshot));
            let tells_growth = verdict.starts_with("Memory grows by ~") || verdict.contains("pid 1 rose by ~");
            assert!(tells_growth && verdict.contains("free space") && !is_steady, "{verdict}");
            growing += 1;
        }
    }
    assert!(growing > 100, "{growing}");
}

#[test]
fn samples_in_a_holder_name_only_a_line_whose_blocks_are_known_to_last() {
    // An estimate drifts a little from one census to the next.
    for (held, gained, lasts) in [(0, 0, false), (32_000, 0, false), (32_000, 10, false), (32_000, 4000, true)] {
        let (mut script, process) = Script::with_process("job");
        let site = script.malloc_site(process, &LINE);
        let stack = script.tick(0).sites[site].0.stack;
        for second in 1..40 {
            script.counters(
                process,
                ProcessCounters { probed_ns: second * SECOND / 50, ..holding(second, (100 + second) * MIB) },
            );
            let live_bytes = held + gained * second;
            script.site_counters(site, SiteCounters { live_bytes, unknown_blocks: second, ..SiteCounters::default() });
            if second % 5 == 0 {
                let origin = Origin { stack, samples: second, all_samples: second, bytes: 4000 * second };
                script.graph(process, &[("kept", second * MIB)]).holders[0].origins = vec![origin];
            }
            script.tick(second * SECOND);
        }
        let (finding, _) = first(&script.snapshot);
        assert_eq!((finding.keeper.is_some(), finding.stack), (true, lasts.then_some(stack)));
    }
}

#[test]
fn a_line_that_needs_the_new_pages_is_named_if_its_blocks_last_in_any_worker() {
    let [none, one_step, steady]: [fn(u64) -> u64; 3] = [|_| 0, |t| t / 20 * 20, |t| t];
    for (kept_by_first, is_named) in [(none, false), (one_step, false), (steady, true)] {
        let mut script = Script::new();
        let workers = [100, 101].map(|pid| script.process(pid, None, "python job.py"));
        let sites = workers
            .map(|id| [SiteKind::Malloc, SiteKind::Fault].map(|it| script.site(id, it, SiteRole::Program, &LINE)));
        for second in 0..40 {
            for (worker, [calls, faults]) in workers.into_iter().zip(sites) {
                let counters = holding(second, (100 + second) * MIB);
                script.counters(worker, ProcessCounters { probed_ns: second * SECOND / 50, ..counters });
                let live_bytes = if worker == workers[0] { kept_by_first(second) * MIB / 2 } else { 0 };
                let allocated_bytes = second * 10 * MIB;
                script.site_counters(calls, SiteCounters { allocated_bytes, live_bytes, ..SiteCounters::default() });
                script.site_counters(faults, SiteCounters { resident_bytes: second * MIB, ..SiteCounters::default() });
            }
            script.tick(second * SECOND);
        }
        let (finding, _) = first(&script.snapshot);
        assert_eq!((finding.processes.len(), finding.stack.is_some()), (2, is_named));
    }
}

#[test]
fn memory_that_stays_keeps_its_first_user_only_if_its_blocks_or_its_holder_bear_that_out() {
    for (in_blocks, used_at, is_named) in [(0, None, false), (0, Some(5), false), (0, Some(7), true), (100, None, true)]
    {
        let (mut script, process) = Script::with_process("job");
        let [calls, faults] =
            [SiteKind::Malloc, SiteKind::Fault].map(|it| script.site(process, it, SiteRole::Program, &LINE));
        for second in 1..30 {
            let mut counters = ProcessCounters { probed_ns: SECOND / 2, ..holding(second, 300 * MIB) };
            counters.calls = Some(CallCounters { allocations_low: Some(0), ..CallCounters::default() });
            script.counters(process, counters);
            let live_bytes = in_blocks * MIB;
            script.site_counters(calls, SiteCounters { live_blocks: in_blocks, live_bytes, ..SiteCounters::default() });
            script.site_counters(faults, SiteCounters { resident_bytes: 200 * MIB, ..SiteCounters::default() });
            let uses = used_at.map(|line| Uses { name: "rows".into(), lines: vec![("/job/job.py".into(), line)] });
            script.graph(process, &[("rows", 200 * MIB)]).holders[0].uses = uses;
            script.tick(second * SECOND);
        }
        assert_eq!(
            causes(&script),
            Vec::from_iter(is_named.then_some((Cause::Retained, Severity::Note))),
            "{used_at:?}"
        );
    }
}

#[test]
fn copies_that_the_fault_hooks_missed_are_found_by_the_surveys_unless_the_parent_freed_the_pages() {
    for is_freed in [false, true] {
        let (mut script, parent) = Script::with_process("job");
        let child = script.process(2, Some(parent), "job");
        for (second, id) in (1..30).flat_map(|second| [(second, parent), (second, child)]) {
            let shared = if second < 15 { 300 * MIB } else { 100 * MIB };
            let rss = if is_freed && id == parent { shared } else { 300 * MIB };
            let part = Part { rss, pss: rss - shared / 2, uss: rss - shared };
            let breakdown = Breakdown {
                anonymous_shared: shared,
                anonymous_private: rss - shared,
                ..Breakdown::of([(MallocLive, part)])
            };
            script.counters(id, ProcessCounters { breakdown: Some(breakdown), ..holding(second, rss) });
            (id == child).then(|| script.tick(second * SECOND));
        }
        let told = "The kernel has copied ~200 MiB that was shared since a fork in pid 2; the line that wrote to it is not known.";
        assert_eq!(verdict(&script.snapshot) == told, !is_freed, "{}", verdict(&script.snapshot));
    }
}

/// The calls of the first pause are put down to the line of the first window, until the next opens.
#[test]
fn a_line_that_ran_only_at_start_up_is_no_churn() {
    for (goes_on, seconds) in [false, true].into_iter().flat_map(|it| (7..12).map(move |seconds| (it, seconds))) {
        let mut script = Script::new();
        script.tick(SECOND / 10);
        let process = script.process(1, None, "job");
        let site = script.malloc_site(process, &LINE);
        for second in 1..=seconds {
            let probed_ns = if second < 5 { SECOND / 10 } else { SECOND / 5 };
            script.counters(process, ProcessCounters { probed_ns, ..holding(second, 100 * MIB) });
            let allocations = 20_000 * if goes_on { second } else { second.min(5) };
            let seen = [1000, 0, 0, 0, 0, 0];
            script
                .site_counters(site, SiteCounters { allocations, sizes: seen, lifetimes: seen, ..Default::default() });
            script.tick(second * SECOND);
        }
        assert_eq!(causes(&script), Vec::from_iter(goes_on.then_some((Cause::Churn, Severity::Note))), "{seconds}");
    }
}

#[test]
fn names_from_the_target_stay_text() {
    let hostile = [Call::Python("\x1b[2Jf", "/job/\x07\u{202e}.py", 7)];
    let verdict = verdict(&job(1, &hostile, 0..20, |second| 10 * second).snapshot);
    assert!(verdict.ends_with(r"at \u{7}\u{202e}.py:7 (\u{1b}[2Jf)."), "{verdict}");
}

/// A process on mimalloc that grows by 4 MiB a second, all of it at one site. With `calls` they are all seen, and
/// nothing stays live.
fn on_mimalloc(kind: SiteKind, stack: &[Call], calls: bool, is_reserved: bool) -> (Finding, Sentences) {
    let (mut script, process) = Script::with_process("job");
    script.next.processes[0].1.allocators = vec![crate::model::Allocator::Mimalloc];
    let site = script.site(process, kind, SiteRole::Program, stack);
    for second in 0..30 {
        let (grown, mut counters) = (second * 4 * MIB, holding(second, (100 + second * 4) * MIB));
        counters.breakdown = Some(breakdown([(OtherAnonymous, 100 * MIB + grown)]));
        counters.calls = calls.then_some(CallCounters { allocated_bytes: grown, ..CallCounters::default() });
        counters.resident.as_mut().unwrap().writable = 1024 * MIB + if is_reserved { 0 } else { grown };
        script.counters(process, counters);
        let live_bytes = if kind == SiteKind::Mmap { grown } else { 0 };
        script.site_counters(site, SiteCounters { live_bytes, resident_bytes: grown, ..SiteCounters::default() });
        script.tick(second * SECOND);
    }
    first(&script.snapshot)
}

#[test]
fn space_that_another_allocator_takes_is_not_called_live() {
    let inside = [Call::Native("extend", "/usr/lib/libmimalloc.so.2"), LINE[0]];
    for (kind, is_reserved) in [(SiteKind::Mmap, false), (SiteKind::Fault, true)] {
        let (_, finding) = on_mimalloc(kind, &inside, false, is_reserved);
        assert!(finding.summary.starts_with("Memory grows by ~240 MiB/min in pid 1, mostly in anonymous mappings"));
        assert!(finding.summary.ends_with("the line is not known."));
        assert!(finding.advice.concat().contains("MIMALLOC_") && finding.doubt.unwrap().contains("once it is freed"));
    }
    assert!(on_mimalloc(SiteKind::Mmap, &LINE, false, false).1.summary.starts_with("Live memory grows"));
}

#[test]
fn a_line_that_only_writes_uses_freed_memory_unless_the_space_was_there_before() {
    assert_eq!(on_mimalloc(SiteKind::Fault, &LINE, true, false).0.cause(), Cause::Fragmentation);
    let (filling, words) = on_mimalloc(SiteKind::Fault, &LINE, false, true);
    assert!(filling.cause() == Cause::FirstTouch && words.doubt.unwrap().contains("mimalloc reserved"));
}

#[test]
fn filling_is_said_to_end_only_in_a_block_that_malloc_gave_out() {
    for is_mallocs in [true, false] {
        let (mut script, process) = Script::with_process("job");
        let site = script.site(process, SiteKind::Fault, SiteRole::Program, &LINE);
        for second in 0..30 {
            let mut counters = holding(second, (100 + second * 4) * MIB);
            let category = if is_mallocs { MallocLive } else { OtherAnonymous };
            counters.breakdown = Some(breakdown([(category, (100 + second * 4) * MIB)]));
            (counters.calls, counters.resident.as_mut().unwrap().writable) = (None, 1024 * MIB);
            script.counters(process, counters);
            script.site_counters(site, SiteCounters { resident_bytes: second * 4 * MIB, ..SiteCounters::default() });
            script.tick(second * SECOND);
        }
        let (finding, words) = first(&script.snapshot);
        assert_eq!(finding.cause(), Cause::FirstTouch);
        assert_eq!([words.doubt.is_none(), words.advice[0].starts_with("This ends")], [is_mallocs; 2]);
    }
}

#[test]
fn three_reads_that_meet_ever_more_working_data_give_it_no_rate() {
    let rate = |size: fn(u64) -> u64| {
        let (mut script, process) = Script::with_process("python job.py");
        for second in 1..=31 {
            script.counters(process, holding(second, 500 * MIB + size(second)));
            if second % 10 == 1 && second > 1 {
                script.graph(process, &[("batch", second / 10 * MIB)]).holders[0].length = None;
            }
            script.tick(second * SECOND);
        }
        Holdings::of(&script.snapshot.processes[process]).unwrap().holder_rates[0].unwrap()
    };
    assert_eq!(rate(|second| second * MIB / 10), MIB as f64 / 10.0);
    assert_eq!(rate(|second| if second % 10 <= 1 { second / 10 * MIB } else { second % 4 * MIB }), 0.0);
}
