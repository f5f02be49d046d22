//! What a reader does with the page.

use std::fs::File;

use alloctop::render::html;
use alloctop_core::format::{bytes, count, marked};
use alloctop_core::model::SiteKind::{Malloc, Mmap};
use alloctop_core::model::script::Call::{Native, Python};
use alloctop_core::model::script::Script;
use alloctop_core::model::{SiteCounters, SiteRole};
use alloctop_core::report::{Report, ReportOptions, Summary};
use serde_json::{Value, json};

use super::browser::Browser;
use super::job::{HOSTILE_SHOWN, diagnosis, job};
use super::{column, in_browser, root_label, table};
use crate::support::{Desk, assert_has};

const ALLOCATING: &[&str] = &["malloc", "mmap"];
/// Each metric's button, and the kinds of sites and the field of the JSON report that it sums.
const METRICS: [(&str, &[&str], &str); 7] = [
    ("Allocated bytes", ALLOCATING, "allocated_bytes"),
    ("Allocations", ALLOCATING, "allocations"),
    ("Heap growth", &["brk"], "allocated_bytes"),
    ("First touch", &["fault"], "allocated_bytes"),
    ("Copy-on-write", &["cow"], "allocated_bytes"),
    ("Live bytes", ALLOCATING, "live_bytes"),
    ("At the peak", ALLOCATING, "peak_bytes"),
];

/// Opens what the real command makes of the job's recording.
fn open_recorded(browser: &mut Browser) -> Desk {
    let desk = Desk::with(&job().updates);
    desk.output("report run.alloctop --format html -o report.html");
    browser.open(&desk.path("report.html"));
    desk
}

/// Opens the job's page with the scripted findings.
fn open_diagnosed(browser: &mut Browser) -> Desk {
    let (desk, snapshot) = (Desk::empty(), job().snapshot);
    let mut file = File::create(desk.path("report.html")).unwrap();
    let options = ReportOptions::default();
    let mut report = Report::of(&snapshot, &options);
    report.summary = Summary::new(&snapshot, diagnosis(&snapshot));
    html::write(&report, None, &mut file).unwrap();
    browser.open(&desk.path("report.html"));
    desk
}

fn check_metrics(browser: &mut Browser, report: &Value, metrics: &[(&str, &[&str], &str)]) {
    for (title, kinds, field) in metrics {
        browser.click("#metrics button", title);
        assert_eq!(browser.text("#flame .root"), root_label(report, kinds, field), "{title}");
    }
}

fn check_processes(browser: &mut Browser, report: &Value, live_title: &str) {
    let (rows, processes) = (table(browser, "Processes"), report["processes"].as_array().unwrap());
    assert_eq!(rows.len(), processes.len());
    for (row, process) in rows.iter().zip(processes) {
        let (number, exact) = (|at| process.pointer(at).unwrap().as_u64().unwrap(), process["exact"] == true);
        assert_eq!(row["PID"], process["pid"].to_string());
        let size = |at| if process["exit"].is_null() { bytes(number(at)) } else { "-".into() };
        assert_eq!([&row["RSS"], &row["PSS"]], [&size("/memory/rss"), &size("/memory/pss")]);
        assert_eq!(row["Allocations"], marked(count(number("/allocations")), exact));
        assert_eq!(row[live_title].replace('+', ""), marked(bytes(number("/live_bytes")), exact));
    }
}

fn chosen_times(browser: &mut Browser) -> Value {
    browser.eval("['from', 'to'].map(id => document.getElementById(id).value)")
}

#[test]
fn the_page_has_the_figures_of_the_json_report_for_the_trace_and_for_a_time_range() {
    in_browser(|browser| {
        let desk = open_recorded(browser);
        let whole = desk.json("report run.alloctop --format json");
        check_metrics(browser, &whole, &METRICS);
        check_processes(browser, &whole, "Live");
        assert_eq!(browser.text("#legend .total"), "total (PSS)~570 MiB");
        assert_eq!(browser.texts("#chart .mark"), ["▲", "✖"]);

        // From 8.5 s to 13.5 s, by the labels of the axis.
        let y = browser.find("#chart", "").1;
        let [at_0, at_20] = ["0s", "20s"].map(|label| browser.find("#chart text", label).0);
        let x = |seconds: f64| at_0 + (at_20 - at_0) * seconds / 20.0;
        browser.find("#chart", "");
        browser.drag((x(13.5), y), (x(8.5), y));
        assert_eq!(chosen_times(browser), json!(["8.5s", "13.5s"]));
        check_processes(browser, &desk.json("report run.alloctop --format json --from 8.5 --to 13.5"), "Live change");
        assert!(browser.text("#sites-note").ends_with("only for the whole trace, so this covers 0s to 20s."));
        check_metrics(browser, &desk.json("report run.alloctop --format json --from 8 --to 14"), &METRICS[..6]);
        assert!(browser.text("#sites-note").ends_with("so this covers 8s to 14s."));
        assert_eq!(column(browser, "Sites", "Live rise")[..3], ["120 MiB", "40.0 MiB", "~6.00 MiB"]);
        assert!(browser.text(".arena p").contains("40.0 MiB: 10.0 MiB in use, 20.0 MiB free in memory"));

        browser.enter("#from", "17");
        assert_eq!(browser.eval("document.getElementById('time-hint').hidden"), false);
        browser.enter("#to", "0m20s");
        assert_eq!(column(browser, "Processes", "PID"), ["100", "101"]);
        assert_eq!(browser.text("#sites-scope"), "all 3 processes, 17s to 20s");
        assert_eq!(browser.text("#flame .root"), "all: ~93.0 MiB");

        browser.click("#reset", "");
        browser.click("#processes td", "worker.py");
        assert_eq!(browser.text("#flame .root"), "all: 300 MiB");
        assert_eq!(browser.text("#legend .total"), "total (PSS)325 MiB");
        let lines = browser.texts("#legend button").split_off(6);
        assert_eq!(lines, ["RSS365 MiB", "live, since tracing300 MiB", "heap top, moved20.0 MiB"]);
        browser.click("#legend button", "RSS");
        assert_eq!([".rss", ".live"].map(|line| browser.texts(&format!("#chart {line}")).len()), [0, 1]);
    });
}

#[test]
fn findings_lead_to_their_evidence_and_stacks_can_be_searched_zoomed_and_sorted() {
    in_browser(|browser| {
        let _desk = open_diagnosed(browser);
        let card = browser.text(".finding");
        assert_has(&card, &["Live memory grows", "does not outlast the worker", "stream it", "very few surveys"]);
        assert_has(&card, &["made the copy", "data.py:7 load", "pid 101"]);
        assert_eq!(browser.text("#caveats"), "Too early to tell after 1.0s. Trace for another 30.0s.");

        browser.click(".finding button", "timeline");
        assert_eq!((browser.text("#timeline-scope"), chosen_times(browser)), ("pid 101".into(), json!(["10s", ""])));
        let aside = "300 MiB is free inside the heap of pid 100, but small blocks from data.py:7 (load) pin it.";
        assert_eq!(browser.texts(".finding.aside > summary"), [format!("Fragmentation. {aside}")]);
        browser.click(".finding button", "flame graph");
        assert_eq!(browser.texts("#flame .match"), ["data.py:7 load"]);
        browser.click(".finding button", "heap map");
        assert!(browser.text(".arena p").contains("(40.0 MiB of it pinned), 20.0 MiB given back"));
        assert_eq!(column(browser, "Pinning blocks, by line", "Place"), ["train.py:52 step"]);
        let drawn = "['.in-use', '.resident-free'].map(it => document.querySelector('.arena ' + it))
            .map(path => [0.5, 1.5, 2.5, 3.5].map(x => +path.isPointInFill(new DOMPoint(x, 100))))";
        assert_eq!(browser.eval(drawn), json!([[1, 0, 0, 0], [1, 1, 1, 0]]));

        browser.click("#reset", "");
        browser.enter("#search", "ALLOC_tensor");
        assert_eq!(browser.text("#matches"), "Matches: 500 MiB, 87.7%");
        assert_eq!(column(browser, "Sites", "Place"), ["data.py:7 load", "train.py:12 cache"]);
        browser.click("#sites th button", "Live");
        browser.click("#sites th button", "Live");
        assert_eq!(column(browser, "Sites", "Live"), ["200 MiB", "300 MiB"]);
        browser.click("#sites td", "cache");
        assert_eq!(browser.texts("#sites .frames span:first-child"), ["alloc_tensor", "cache", "main"]);
        assert_eq!(browser.texts(".tallies > span"), ["under 128 B", "25.0%", "1 MiB to 32 MiB", "75.0%"]);
        browser.click("#processes th button", "Allocations");
        browser.click("#processes th button", "Allocations");
        assert_eq!(column(browser, "Processes", "PID"), ["102", "101", "100"]);

        let widths = "[...document.querySelectorAll('#flame .match')]
            .map(it => Math.round(100 * it.offsetWidth / it.parentNode.offsetWidth))";
        assert_eq!(browser.eval(widths), json!([53, 35]));
        browser.click("#flame button", "cache");
        assert_eq!(browser.eval(widths), json!([100]));
        assert_eq!(browser.text("#flame-readout b"), "200 MiB, 35.1%");
        browser.click("#inverted", "");
        assert_eq!(browser.texts("#flame .match"), ["alloc_tensor (libc10.so)"]);
        assert_eq!(browser.eval(widths), json!([88]));
    });
}

#[test]
fn the_keyboard_alone_will_do_in_a_narrow_dark_window() {
    in_browser(|browser| {
        let _desk = open_diagnosed(browser);
        let paper = "getComputedStyle(document.body).backgroundColor";
        let papers = ["light", "dark"].map(|value| {
            let media = json!({"features": [{"name": "prefers-color-scheme", "value": value}]});
            browser.call("Emulation.setEmulatedMedia", media);
            browser.eval(paper)
        });
        assert_ne!(papers[0], papers[1]);
        browser.resize(380, 700);
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= document.documentElement.clientWidth"), true);

        let tab_to = |browser: &mut Browser, selector: &str| {
            let reached = (0..80).any(|_| {
                browser.press("Tab");
                browser.eval(&format!("document.activeElement.matches('{selector}')")) == true
            });
            assert!(reached, "Tab never reaches {selector}");
        };
        tab_to(browser, "#chart");
        ["Home", "ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight"].iter().for_each(|key| browser.press(key));
        assert_eq!(chosen_times(browser), json!(["0.4s", "1.2s"]));
        browser.press("Escape");
        assert_eq!(chosen_times(browser), json!(["", ""]));

        tab_to(browser, "#processes td button");
        browser.press("Enter");
        assert_eq!(browser.text("#sites-scope"), "pid 100");
        assert_eq!(browser.text(":focus"), "100");

        tab_to(browser, "#flame button");
        ["ArrowDown", "ArrowDown", "ArrowRight", "Enter"].iter().for_each(|key| browser.press(key));
        assert_eq!(browser.texts("#flame :not(.above)"), ["train.py:52 step"]);
        browser.press("Escape");
        assert_eq!(browser.texts("#flame .above").len(), 0);
        ["/", "s", "t", "e"].iter().for_each(|key| browser.press(key));
        assert_eq!(column(browser, "Sites", "Place"), ["train.py:52 step"]);
    });
}

#[test]
fn a_line_is_one_row_and_imports_are_set_apart() {
    let (mut script, process) = Script::with_process("python a.py");
    let (line, import) = (Python("f", "a.py", 3), Python("_load", "<frozen importlib._bootstrap>", 9));
    let [inner, outer] = ["inner", "outer"].map(|name| Native(name, "/lib/libc10.so"));
    let stacks: [(_, &[_]); 3] = [(Malloc, &[inner, outer, line]), (Mmap, &[line]), (Malloc, &[import, line])];
    for ((kind, calls), live_bytes) in stacks.into_iter().zip([100, 20, 3]) {
        let site = script.site(process, kind, SiteRole::Program, calls);
        script.site_counters(site, SiteCounters { exact: true, live_bytes, ..SiteCounters::default() });
    }
    script.tick(1);
    let desk = Desk::with(&script.updates);
    desk.output("report run.alloctop --format html -o report.html");
    in_browser(|browser| {
        browser.open(&desk.path("report.html"));
        assert_eq!(browser.texts("#flame button"), ["all: 120 B", "a.py:3 f", "outer (libc10.so)"]);
        assert!(browser.text("#sites-note").ends_with("imports, with 3 B, are left out."));
        browser.click("#imports", "");
        assert_eq!(column(browser, "Sites", "Live"), ["120 B", "3 B"]);
        for select in ["grouping", "detail"] {
            browser.eval(&format!("document.getElementById('{select}').focus()"));
            browser.press("ArrowDown");
        }
        assert_eq!(column(browser, "Sites", "Live"), ["100 B", "20 B", "3 B"]);
        assert_eq!(browser.texts("#flame .native"), ["outer (libc10.so)", "inner (libc10.so)"]);
    });
}

#[test]
fn hostile_names_stay_text() {
    in_browser(|browser| {
        let desk = open_diagnosed(browser);
        assert!(!String::from_utf8(desk.bytes("report.html")).unwrap().contains("onerror"));
        browser.enter("#search", "<img src=x");
        browser.click("#sites td", "onerror");
        let places = "#verdict #traced #warnings .finding #process #processes #sites .frames #flame #heap";
        for place in places.split(' ') {
            assert!(browser.texts(place).concat().contains(HOSTILE_SHOWN), "{place}");
        }
        assert_eq!(browser.eval("['img', 'script'].map(tag => document.querySelectorAll(tag).length)"), json!([0, 2]));
    });
}

#[test]
fn the_policy_refuses_markup_foreign_scripts_and_requests() {
    let Some(mut browser) = Browser::start() else { return alloctop_tests::skip("it needs `chromium` on the PATH") };
    let _desk = open_diagnosed(&mut browser);
    let attempts = [
        "document.body.innerHTML = '<b>'",
        "document.createElement('script').text = '1'",
        "await fetch('data:text/plain,x')",
    ];
    for attempt in attempts {
        let outcome = browser.eval(&format!("(async () => {{ {attempt} }})().then(() => 'done', it => it.name)"));
        assert_eq!(outcome, "TypeError", "{attempt}");
    }
    // The other tests' silence means something only if this is heard.
    alloctop_tests::eventually("the refusals to be logged", || {
        browser.await_frame();
        browser.complaints().pop()
    });
}
