//! Traces that are too large to show whole, stored coarsely, empty or absurd.

use alloctop_core::format::{count, marked};
use alloctop_core::model::script::{Call, MIB, Script, all_at_most};
use alloctop_core::model::{Exit, Memory, ProcessCounters, SiteCounters};

use super::browser::Browser;
use super::{column, in_browser, root_label};
use crate::busy::Busy;
use crate::support::{Desk, SECOND};

fn open(browser: &mut Browser, desk: &Desk, name: &str, flags: &str) {
    desk.output(&format!("report run.alloctop --format html -o {name}.html{flags}"));
    browser.open(&desk.path(&format!("{name}.html")));
}

#[test]
fn what_is_merged_past_the_limits_still_counts() {
    let mut script = Script::new();
    for pid in 1..=260 {
        let process = script.process(pid, None, "worker");
        let memory = Memory { rss: Some(u64::from(pid) * MIB), ..Memory::default() };
        script.counters(process, ProcessCounters { memory, ..ProcessCounters::default() });
        for line in 1..=100 {
            let (calls, live_bytes) = ([Call::Python("f", "a.py", line)], u64::from(1000 + line));
            script.allocate(
                process,
                &calls,
                SiteCounters { exact: true, allocations: 1, live_bytes, ..Default::default() },
            );
        }
        if pid == 1 {
            script.exit(process, Exit { time_ns: 1, status: Some(9), oom_killed: true });
        }
    }
    script.tick(SECOND);
    let desk = Desk::with(&script.updates);
    in_browser(|browser| {
        open(browser, &desk, "large", "");
        assert!(browser.text("#about").contains("the 1000 smallest sites are merged"));
        assert!(browser.text("#processes-note").contains("60 smaller processes"));
        assert_eq!(column(browser, "Processes", "PID")[..2], ["1", "62"], "the killed one, and then the largest");
        // 2 + 3 + … + 260 MiB.
        assert_eq!(browser.text("#legend button"), "RSS, summed33.1 GiB");
        assert_eq!(column(browser, "Sites", "Place")[..2], ["[smaller sites, merged]", "a.py:100 f"]);
        browser.click("#metrics button", "Allocations");
        assert_eq!(browser.text("#flame .root"), "all: 26000 allocations");
    });
}

#[test]
fn sites_say_which_times_they_cover_when_they_were_stored_seldom() {
    let desk = Desk::empty();
    let (mut writer, mut busy) = (desk.write("run.alloctop", &[]), Busy::new(1000, 1000));
    let (mut calls, mut totals) = (vec![0; 1000], vec![(0.0, 0)]);
    busy.run(200, |update| {
        writer.append(update).unwrap();
        update.site_counters.iter().for_each(|(site, counters)| calls[site.0 as usize] = counters.allocations);
        totals.push((update.time_ns as f64 / 1e9, calls.iter().sum::<u64>()));
    });
    writer.finish().unwrap();
    let total_at = |time: f64| totals.iter().rfind(|(seconds, _)| *seconds < time + 0.1).unwrap().1;
    in_browser(|browser| {
        // Counted from an odd time, the checkpoints fall between the times at which sites were stored.
        open(browser, &desk, "seldom", " --from 3.2");
        browser.click("#metrics button", "Allocations");
        assert!(!browser.texts("#flame .narrow").is_empty(), "most of 1,000 sites are under 0.2%");
        browser.enter("#from", "22");
        browser.enter("#to", "27");
        let scope = browser.text("#sites-scope");
        let (from, to) = scope.split_once(", ").unwrap().1.split_once(" to ").unwrap();
        let [from, to] = [from, to].map(|time| time.trim_end_matches('s').parse::<f64>().unwrap());
        assert!(0.0 < from && from <= 22.0 && to >= 27.0, "{scope}");
        let expected = marked(count(total_at(3.0 + to) - total_at(3.0 + from)), false);
        assert_eq!(browser.text("#flame .root"), format!("all: {expected} allocations"), "{scope}");
    });
}

#[test]
fn a_trace_with_nothing_or_with_the_largest_numbers_opens() {
    let mut empty = Script::new();
    empty.tick(0);
    let mut absurd = Script::new();
    absurd.next.trace.as_mut().unwrap().started_unix_ns = u64::MAX;
    for (pid, time_ns) in [(1, 0), (2, u64::MAX / 2), (u32::MAX, u64::MAX)] {
        let process = absurd.process(pid, None, "");
        absurd.allocate(process, &vec![Call::Cut(""); 5000], all_at_most());
        absurd.counters(process, all_at_most());
        absurd.tick(time_ns);
    }
    in_browser(|browser| {
        open(browser, &Desk::with(&empty.updates), "empty", "");
        assert!(browser.text("#flame").starts_with("No "));
        open(browser, &Desk::with(&absurd.updates), "absurd", "");
        assert_eq!(column(browser, "Processes", "RSS"), ["16.0 EiB"; 3]);
        browser.enter("#from", "1d");
        assert!(!browser.text("#page").contains("NaN"));

        let desk = Desk::with(&crate::support::job().updates);
        open(browser, &desk, "lines", " --group-by line");
        let report = desk.json("report run.alloctop --format json");
        let root = root_label(&report, &["malloc", "mmap"], "live_bytes");
        assert_eq!(browser.text("#flame .root"), root);
        assert_eq!(browser.texts("#flame button"), [&*root, "data.py:7 load"]);
    });
}
