//! Jobs that were killed, have many processes or ran for long.

use alloctop_core::model::script::SECOND;
use alloctop_core::model::{Ending, Exit, ProcessId, Update};

use super::browser::Browser;
use super::{column, in_browser};
use crate::nodes::plan::{Node, Rank};
use crate::support::{Desk, assert_has};

fn open(browser: &mut Browser, updates: &[Update]) {
    let desk = Desk::with(updates);
    desk.output("report run.alloctop --format html -o run.html");
    browser.open(&desk.path("run.html"));
}

fn worker(mib_a_second: f64) -> Rank {
    Rank { number: None, leaks: vec![(7, mib_a_second)] }
}

#[test]
fn a_job_that_the_oom_killer_ended_is_shown_as_it_was_just_before() {
    let mut script = Node { room_mib: 0, ..Node::new(0, [worker(10.0)]) }.script();
    let time_ns = 40 * SECOND + SECOND / 1000;
    script.updates.last_mut().unwrap().ending = None;
    script.exit(ProcessId(1), Exit { time_ns, status: Some(9), oom_killed: true });
    script.exit(ProcessId(0), Exit { time_ns, status: Some(1 << 8), oom_killed: false });
    script.next.ending = Some(Ending::AllExited);
    script.tick(time_ns);
    let updates = script.updates;
    in_browser(|browser| {
        open(browser, &updates);
        assert_has(&browser.text("#verdict"), &["~600 MiB/min", "train.py:7"]);
        assert_has(&browser.text("#warnings"), &["OOM killer ended pid 101"]);
        assert_has(&browser.text("#outlook"), &["~920 MiB PSS"]);
        assert!(browser.texts("#chart .mark").contains(&"✖".into()));
        assert_eq!(column(browser, "Processes", "RSS"), ["20.0 MiB", "900 MiB"]);
        assert_has(&column(browser, "Processes", "Command")[1], &["OOM-killed"]);
        assert_eq!(browser.text("#flame .root"), "all: 400 MiB");
    });
}

#[test]
fn among_500_processes_the_one_that_grows_can_be_reached() {
    let workers = (0..499).map(|index| if index == 321 { worker(8.0) } else { Rank::default() });
    let updates = Node::new(0, workers).updates();
    in_browser(|browser| {
        open(browser, &updates);
        assert_has(&browser.text("#verdict"), &["~480 MiB/min in pid 422 at train.py:7"]);
        // 20 + 499 × 500 + 320 MiB.
        assert_eq!(browser.text("#legend .total"), "total (PSS)~244 GiB");
        assert_has(&browser.text("#processes-note"), &["300 smaller processes count in the totals"]);
        browser.click(".finding button", "timeline");
        assert_eq!(browser.text("#timeline-scope"), "pid 422");
        assert_eq!(browser.text("#legend .total"), "total (PSS)820 MiB");
    });
}

#[test]
fn a_day_long_trace_has_its_rate_and_can_be_narrowed_to_an_hour() {
    let updates = Node { seconds: 86_400, noise_mib: 40, ..Node::new(0, [worker(1.0 / 30.0)]) }.updates();
    in_browser(|browser| {
        open(browser, &updates);
        assert_has(&browser.text("#verdict"), &["~2.00 MiB/min in pid 101 at train.py:7"]);
        assert_eq!(browser.text("#flame .root"), "all: 2.81 GiB");
        browser.enter("#from", "20h");
        browser.enter("#to", "21h");
        assert_eq!(browser.text("#processes-scope"), "20h to 21h");
        let gained = column(browser, "Processes", "Live change")[1].clone();
        let gained: f64 = gained.trim_start_matches(['+', '~']).trim_end_matches(" MiB").parse().unwrap();
        assert!((gained / 120.0 - 1.0).abs() < 0.1, "{gained}");
    });
}
