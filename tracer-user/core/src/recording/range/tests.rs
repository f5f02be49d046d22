use super::*;
use crate::model::script::{Call, SECOND, Script};
use crate::model::{CallCounters, HeapTop};

/// One process whose single site has these live bytes and peaks at seconds 1, 2, and so on.
fn levels(levels: &[(u64, u64)]) -> Script {
    let mut script = Script::new();
    let process = script.process(100, None, "job");
    let site = script.malloc_site(process, &[Call::Python("f", "a.py", 1)]);
    for (second, &(live_bytes, peak)) in (1..).zip(levels) {
        let allocations = 10 * second;
        let calls = CallCounters { allocations, live_bytes, peak_live_bytes: peak, ..CallCounters::default() };
        let heap_top = Some(HeapTop { first: 1000, last: 1000 + second, grown: second, shrunk: 0 });
        script.counters(process, ProcessCounters { calls: Some(calls), heap_top, ..ProcessCounters::default() });
        script.site_counters(site, SiteCounters { allocations, live_bytes, peak_bytes: peak, ..Default::default() });
        script.next.lost_events = second;
        script.tick(second * SECOND);
    }
    script
}

fn cut(updates: &[Update], from: f64, to: f64) -> Result<Snapshot> {
    let time = |seconds| Some((seconds * 1e9) as u64);
    let mut cutter = Cutter::new(TimeRange { from_ns: time(from), to_ns: time(to) });
    let mut snapshot = Snapshot::default();
    for update in updates {
        cutter.take(update, !update.site_counters.is_empty()).iter().for_each(|update| snapshot.apply(update));
    }
    snapshot.apply(&cutter.finish()?);
    Ok(snapshot)
}

fn calls(snapshot: &Snapshot) -> CallCounters {
    snapshot.processes.rows()[0].counters.calls.unwrap()
}

#[test]
fn figures_are_the_rise_between_the_two_ends() {
    let script = levels(&[(100, 100), (300, 300), (450, 450), (700, 700), (900, 900)]);
    let time_range = cut(&script.updates, 2.0, 4.5).unwrap();
    assert_eq!((time_range.time_ns, time_range.lost_events), (2 * SECOND, 2));
    assert_eq!(time_range.trace.started_unix_ns, script.snapshot.trace.started_unix_ns + 2 * SECOND);
    assert_eq!((calls(&time_range).allocations, calls(&time_range).live_bytes), (20, 400));
    let top = time_range.processes.rows()[0].counters.heap_top;
    assert_eq!(top, Some(HeapTop { first: 1002, last: 1004, grown: 2, shrunk: 0 }));
    let site = time_range.sites.rows()[0].1;
    assert_eq!((site.allocations, site.live_bytes, site.peak_bytes), (20, 400, 400));
    assert!(time_range.notices[0].text.contains("from 2.0 s to 4.0 s"));
}

#[test]
fn a_time_range_over_everything_has_the_figures_of_the_trace() {
    let script = levels(&[(100, 150), (30, 900), (450, 900)]);
    let time_range = cut(&script.updates, 0.0, 99.0).unwrap();
    assert_eq!((&time_range.processes, &time_range.sites), (&script.snapshot.processes, &script.snapshot.sites));
}

#[test]
fn an_earlier_peak_stays_out_and_a_spike_inside_is_kept() {
    let script = levels(&[(100, 9000), (600, 9000), (50, 9000), (200, 20_000)]);
    let below = cut(&script.updates, 1.0, 3.0).unwrap();
    assert_eq!((calls(&below).live_bytes, calls(&below).peak_live_bytes), (0, 500));
    assert_eq!(below.sites.rows()[0].1.peak_bytes, 500);

    let spike = cut(&script.updates, 1.0, 4.0).unwrap();
    assert_eq!((calls(&spike).peak_live_bytes, spike.sites.rows()[0].1.peak_bytes), (19_900, 19_900));
}

#[test]
fn sites_that_were_stored_less_often_cover_a_wider_time_and_say_so() {
    let mut script = levels(&[(100, 100), (200, 200), (300, 300), (400, 400), (500, 500)]);
    for held_back in [1, 2] {
        script.updates[held_back].site_counters.clear();
    }
    let time_range = cut(&script.updates, 2.0, 3.0).unwrap();
    assert_eq!((calls(&time_range).live_bytes, time_range.sites.rows()[0].1.live_bytes), (100, 300));
    assert!(time_range.notices[0].text.contains("cover 1.0 s to 4.0 s"));
}

#[test]
fn only_the_processes_of_the_time_range_are_in_it() {
    let mut script = levels(&[(1, 1)]);
    let early = script.process(101, Some(ProcessId(0)), "early");
    let survivor = script.process(102, Some(early), "survivor");
    script.exit(early, Exit { time_ns: 2 * SECOND, status: Some(0), oom_killed: false });
    script.tick(2 * SECOND);
    script.process(103, Some(survivor), "inside");
    script.tick(3 * SECOND);
    script.process(104, Some(survivor), "late");
    script.tick(4 * SECOND);

    let time_range = cut(&script.updates, 2.0, 3.0).unwrap();
    let family: Vec<_> = time_range.processes.rows().iter().map(|it| (it.info.pid, it.info.parent)).collect();
    assert_eq!(family, [(100, None), (102, None), (103, Some(ProcessId(1)))]);
    assert!(time_range.sites.is_empty());
}

#[test]
fn an_empty_time_range_is_an_error() {
    let script = levels(&[(1, 1), (2, 2)]);
    assert!(cut(&script.updates, 5.0, 9.0).unwrap_err().to_string().contains("ends at 2.0 s"));
    assert!(cut(&script.updates, 1.2, 1.4).unwrap_err().to_string().contains("between 1.0 s and 2.0 s"));
}
