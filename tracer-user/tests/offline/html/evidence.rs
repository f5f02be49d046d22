//! On real recordings, a finding's figures are those behind its buttons, and those of the other reports.

use alloctop_core::format::{bytes, per_minute};
use serde_json::{Value, json};

use super::browser::Browser;
use super::{column, in_browser};
use crate::corpus::desk_with;
use crate::support::{Desk, assert_has};

/// Returns the JSON report.
fn open(browser: &mut Browser, desk: &Desk, name: &str) -> Value {
    desk.output(&format!("report {name} --format html -o {name}.html"));
    browser.open(&desk.path(&format!("{name}.html")));
    desk.json(&format!("report {name} --format json"))
}

/// The size that follows some words, such as `43.9 MiB`.
#[track_caller]
fn size_after(text: &str, words: &str) -> String {
    let rest = text.split_once(words).unwrap_or_else(|| panic!("no {words:?} in {text}")).1;
    let size = rest.split(' ').take(2).collect::<Vec<_>>().join(" ");
    size.trim_matches(|it: char| !it.is_ascii_alphanumeric()).into()
}

#[test]
fn a_job_has_one_rate_in_every_report() {
    let names = ["kept_losses", "dataloader_cow", "numba_workers", "thread_leak", "pool_backlog", "released-snapshots"];
    let desk = desk_with(names);
    in_browser(|browser| {
        for name in names {
            let report = open(browser, &desk, name);
            let (verdict, growth) = (report["verdict"].as_str().unwrap(), &report["growth"]);
            let rate = |it: &Value| it["bytes_per_second"].as_f64().unwrap_or(0.0);
            let findings = report["findings"].as_array().unwrap().iter().map(rate).sum::<f64>();
            let unexplained = growth["unexplained_bytes_per_second"].as_f64().unwrap();
            assert!(((findings + unexplained) / rate(growth) - 1.0).abs() < 1e-6, "{name}: {findings} in {growth}");
            assert!(growth["low"].as_f64() < Some(rate(growth)) && Some(rate(growth)) < growth["high"].as_f64());
            assert_eq!(report["tree"]["growth_bytes_per_second"], growth["bytes_per_second"]);

            let text = desk.output(&format!("report {name}")).split_whitespace().collect::<Vec<_>>().join(" ");
            assert_has(&text, &[verdict, &browser.text("#outlook")]);
            assert_has(&browser.text("#outlook"), &[&format!("It grew by {} ", per_minute(rate(growth)))]);
            assert_has(verdict, &[&per_minute(rate(&report["findings"][0]))]);
            assert_eq!(browser.text("#verdict"), verdict.replace('`', ""));
        }
    });
}

#[test]
fn what_a_line_has_gained_is_what_its_button_shows() {
    let names = ["thread_leak", "hidden_leak", "mapping_leak", "kept_losses", "missing_decref", "idle_threads"];
    let desk = desk_with(names);
    in_browser(|browser| {
        for name in names {
            open(browser, &desk, name);
            let gained = size_after(&browser.text(".finding"), "This line added ");
            // Neither a zoom nor a search may outlast the button.
            browser.click("#flame button:last-of-type", "");
            browser.enter("#search", "nothing has this name");
            browser.click(".finding button", "flame graph");
            assert_eq!(size_after(&browser.text("#matches"), "Matches: "), gained, "{name}");
            assert_eq!(browser.texts("#flame .above").len(), 0);
        }
    });
}

#[test]
fn fragmentation_opens_on_the_heap_that_it_tells_of() {
    let names = ["leak_beside_fragmentation", "released-thread_fragmentation", "torch_fragmentation"];
    let desk = desk_with(names);
    in_browser(|browser| {
        for name in names {
            let finding = open(browser, &desk, name)["findings"][0].take();
            let (card, line) = (browser.text(".finding"), finding["lead"]["line"].clone());
            let pinned = |browser: &mut Browser| column(browser, "Pinning blocks, by line", "Pinned").remove(0);
            let at_first = pinned(browser);
            browser.enter("#to", "3");
            browser.click(".finding button", "heap map");
            assert_eq!([pinned(browser), at_first], [(); 2].map(|()| format!("~{}", size_after(&card, "line pins "))));
            assert_has(&column(browser, "Pinning blocks, by line", "Place")[0], &[&format!(":{line} ")]);
            assert_has(&card, &[&bytes(finding["bytes"].as_u64().unwrap())]);

            browser.click(".finding button", "flame graph");
            let share = browser.text("#matches").rsplit(' ').next().unwrap().trim_end_matches('%').parse::<f64>();
            assert!(share.unwrap() > 25.0, "{name}: {}", browser.text("#matches"));
        }
    });
}

#[test]
fn a_job_that_ran_to_its_end_is_shown_at_work() {
    let desk = desk_with(["torch_fragmentation"]);
    in_browser(|browser| {
        let report = open(browser, &desk, "torch_fragmentation");
        assert_eq!(report["ending"], "all_exited");
        let total = bytes(report["tree"]["pss"].as_u64().unwrap());
        let size = |text: &str| text.trim_start_matches('~').trim_end_matches(" MiB").parse::<f64>().unwrap();
        let [pss, rss] = ["PSS", "RSS"].map(|title| size(&column(browser, "Processes", title)[0]));
        assert!(pss <= rss && (pss / size(&total) - 1.0).abs() < 0.05, "{pss} and {rss} of {total}");
    });
}

#[test]
fn what_is_typed_or_pasted_is_taken_and_outlasts_a_reload() {
    let desk = desk_with(["kept_losses"]);
    in_browser(|browser| {
        let verdict = open(browser, &desk, "kept_losses")["verdict"].take();
        browser.click("#to", "");
        ["1", "0", "Enter"].iter().for_each(|key| browser.press(key));
        browser.enter("#from", "500ms");
        let place = verdict.as_str().unwrap().split_once(" at ").unwrap().1.split_inclusive(')').next().unwrap();
        browser.enter("#search", place);
        let state = |browser: &mut Browser| {
            let fields = browser.eval("['from', 'to', 'search'].map(id => document.getElementById(id).value)");
            (fields, column(browser, "Sites", "Place"))
        };
        let before = state(browser);
        assert_eq!(before.0, json!(["0.5s", "10s", place]));
        assert!(!before.1.is_empty() && before.1.iter().all(|it| it.starts_with("kept_losses.py:25 ")), "{before:?}");
        browser.reload();
        assert_eq!(state(browser), before);
    });
}

#[test]
fn no_table_is_cut_and_no_place_loses_its_line() {
    let names = ["dataloader_cow", "pool_backlog"];
    let desk = desk_with(names);
    let cut = "[document.documentElement, ...document.querySelectorAll('main :has(> table), #sites td:first-child')]
        .filter(it => it.checkVisibility() && it.scrollWidth > it.clientWidth + 1).map(it => it.textContent.slice(0, 80))";
    in_browser(|browser| {
        for (name, width) in itertools::iproduct!(names, [1280, 700]) {
            browser.resize(width, 900);
            open(browser, &desk, name);
            assert_eq!(browser.eval(cut), json!([]), "{name} at {width}");
        }
    });
}

#[test]
fn two_recordings_are_called_that_and_can_be_seen_one_at_a_time() {
    let desk = desk_with(["thread_leak", "hidden_leak"]);
    desk.output("report thread_leak hidden_leak --format html -o both.html");
    let alone = super::root_label(&desk.json("report hidden_leak --format json"), &["malloc", "mmap"], "live_bytes");
    in_browser(|browser| {
        browser.open(&desk.path("both.html"));
        assert!(browser.eval("document.title").as_str().unwrap().starts_with("2 recordings"));
        assert_eq!(browser.text("#ranks-title"), "Recordings");
        browser.click("#metrics button", "Live bytes");
        assert_ne!(browser.text("#flame .root"), alone);
        browser.eval("document.getElementById('recording').focus()");
        ["ArrowDown"; 2].iter().for_each(|key| browser.press(key));
        assert_has(&browser.text("#sites-scope"), &["hidden_leak"]);
        assert_eq!(browser.text("#flame .root"), alone);
    });
}
