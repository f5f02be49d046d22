//! The page's tree of holders.

use alloctop_core::model::ProcessId;
use alloctop_core::model::script::{MIB, SECOND};

use super::browser::Browser;
use super::job::{HOSTILE, HOSTILE_SHOWN, job};
use super::{column, in_browser};
use crate::support::Desk;

fn paths(browser: &mut Browser) -> Vec<String> {
    browser.texts("[aria-label='Holders'] td > :first-child > code")
}

#[test]
fn holders_fold_and_are_searched() {
    in_browser(|browser| {
        let mut script = job();
        let ending = script.updates.last_mut().unwrap().ending.take();
        let sizes = [("model", 80), ("model.layers", 78), ("index", 4), ("index.keys", 3), (HOSTILE, 2)];
        script.graph(ProcessId(0), &sizes.map(|(path, mib)| (path, mib * MIB)));
        script.next.ending = ending;
        script.tick(21 * SECOND);
        let desk = Desk::with(&script.updates);
        desk.output("report run.alloctop --format html -o report.html");
        browser.open(&desk.path("report.html"));

        assert_eq!(paths(browser), ["model", "model.layers", "index", HOSTILE_SHOWN]);
        assert_eq!(column(browser, "Holders", "Retained"), ["80.0 MiB", "78.0 MiB", "4.00 MiB", "2.00 MiB"]);
        assert_eq!(column(browser, "Types", "Size"), ["86.0 MiB"]);
        browser.click("[aria-label='Holders'] button", "model");
        browser.click("[aria-label='Holders'] button", "index");
        assert_eq!(paths(browser), ["model", "index", "index.keys", HOSTILE_SHOWN]);
        browser.enter("#holders-search", "LAYERS");
        assert_eq!(paths(browser), ["model", "model.layers"]);
    });
}
