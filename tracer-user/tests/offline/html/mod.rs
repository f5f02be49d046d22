//! The HTML report, used in a real browser. Its figures are held against the JSON report's or the script's own.

mod browser;
mod evidence;
mod holders;
mod job;
mod jobs;
mod limits;
mod nodes;
mod using;

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use alloctop_core::format::{bytes, counted, marked};
use serde_json::Value;

use self::browser::Browser;

/// Runs a test in a browser of its own, one at a time, and fails it if the page complained or fetched anything.
fn in_browser(test: impl FnOnce(&mut Browser)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(mut browser) = Browser::start() else { return alloctop_tests::skip("it needs `chromium` on the PATH") };
    test(&mut browser);
    browser.await_frame();
    assert_eq!(browser.complaints(), [""; 0]);
}

/// Each row's cells, by their column's title.
fn table(browser: &mut Browser, name: &str) -> Vec<HashMap<String, String>> {
    let titles = browser.texts(&format!("[aria-label='{name}'] th"));
    let cells = browser.texts(&format!("[aria-label='{name}'] tr:not(.opened) > td"));
    cells.chunks(titles.len()).map(|row| titles.iter().cloned().zip(row.iter().cloned()).collect()).collect()
}

fn column(browser: &mut Browser, name: &str, title: &str) -> Vec<String> {
    table(browser, name).into_iter().map(|row| row[title].clone()).collect()
}

/// What the flame graph's root must read, from a JSON report: the sum of a field over some kinds of sites.
fn root_label(report: &Value, kinds: &[&str], field: &str) -> String {
    let counts = |site: &&Value| {
        let twice = site["kind"] == "mmap" && site["allocator_owned"] == true;
        kinds.iter().any(|kind| site["kind"] == *kind) && !twice && site[field] != 0
    };
    let sites: Vec<_> = report["sites"].as_array().unwrap().iter().filter(counts).collect();
    let total = sites.iter().map(|site| site[field].as_u64().unwrap()).sum();
    let total = if field == "allocations" { counted(total, "allocation") } else { bytes(total) };
    format!("all: {}", marked(total, sites.iter().all(|site| site["exact"] == true)))
}
