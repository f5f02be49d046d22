//! A real recording of each version of the format. These files are never made again.

use alloctop_core::model::fields::Counters;
use alloctop_core::model::{ProcessCounters, SiteCounters};
use alloctop_tests::{Report, number, sum};
use serde_json::json;

use crate::support::Desk;

/// Python 3.11 kept six `bytes(2 << 20)` from line 4 of `job.py`, and forked a child that kept one `bytes(1 << 20)`
/// and exited with 3.
#[test]
fn version_1_opens() {
    const BYTES_HEADER: u64 = 33;
    let desk = Desk::empty();
    std::fs::write(desk.path("run"), include_bytes!("../fixtures/version-1.alloctop")).unwrap();
    let report = Report(desk.json("report run --format json"));
    assert_eq!([&report["host"], &report["mode"], &report["ending"]], ["node1", "exact", "all_exited"]);

    let kept = |pid| {
        let sites = report.sites_of(pid, "malloc").into_iter().filter(|site| site["lead"]["line"] == 4);
        (sum(sites.clone(), "live_blocks"), sum(sites, "live_bytes"))
    };
    assert_eq!([kept(17), kept(80)], [(6, 6 * ((2 << 20) + BYTES_HEADER)), (1, (1 << 20) + BYTES_HEADER)]);
    let (parent, child) = (report.process(17), report.process(80));
    assert_eq!((number(child, "ppid"), number(&child["exit"], "code")), (17, 3));
    let calls = ["allocations", "frees", "unmatched_frees", "allocated_bytes", "live_bytes", "mapped_bytes"];
    assert_eq!(calls.map(|field| number(parent, field)), [7, 1, 1, 12_583_144, 12_583_110, 12_607_488]);
    let levels = [("memory", "rss"), ("memory", "pss"), ("memory", "uss"), ("census", "in_use"), ("census", "free")];
    let levels = levels.map(|(group, field)| number(&parent[group], field));
    assert_eq!(levels, [8_417_280, 4_579_189, 1_978_368, 466_448, 127_472]);
    assert_eq!(parent["heap_top"], json!({"first": 681_234_432, "last": 681_234_432, "grown": 0, "shrunk": 0}));
}

/// `tests/programs/python/tensors.py meta leak 20` was met with 200 MiB on its device, and kept 2 MiB in each step.
#[test]
fn version_2_opens() {
    let desk = Desk::empty();
    std::fs::write(desk.path("run"), include_bytes!("../fixtures/version-2.alloctop")).unwrap();
    let report = Report(desk.json("report run --format json"));
    let (process, finding) = (&report.processes()[0], &report["findings"][0]);
    let kept = sum(report.sites().iter().filter(|site| site["device"] == "cuda:1"), "live_bytes");
    let figures = ["live_bytes", "reserved_bytes", "peak_live_bytes"].map(|it| number(&process["devices"][0], it));
    assert_eq!(figures.map(|bytes| (bytes - kept) >> 20), [200, 240, 240]);
    let gist = [&finding["cause"], &finding["device"], &finding["lead"]["line"]];
    assert_eq!(json!(gist), json!(["leak", "cuda:1", 35]));
    assert_eq!(json!([process["heaps"][0]["name"], process["heaps"][1]["name"]]), json!(["glibc", "jemalloc"]));
}

/// On AArch64 with pages of 64 KiB, Python 3.11 made six `bytes` of 2 MiB at line 4 of `job.py`.
#[test]
fn version_2_of_another_architecture_opens() {
    const PAGE: u64 = 64 << 10;
    let desk = Desk::empty();
    std::fs::write(desk.path("run"), include_bytes!("../fixtures/version-2-aarch64.alloctop")).unwrap();
    let report = Report(desk.json("report run --format json"));
    let made =
        |kind| sum(report.sites_of(138, kind).into_iter().filter(|site| site["lead"]["line"] == 4), "allocated_bytes");
    assert_eq!([made("malloc"), made("mmap")], [6 * ((2 << 20) + 33), 6 * ((2 << 20) + PAGE)]);
    assert!(desk.output("export run --format folded -o -").contains("Py_BytesMain"));
}

/// The description is what other readers go by, and it keeps a released tag from moving unnoticed.
#[test]
fn the_description_of_the_format_lists_the_tags_in_order() {
    fn check<T: Counters>(title: &str) {
        let page =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/recording-format.md")).unwrap();
        let table = page.split(title).nth(1).unwrap().split("\n\n").next().unwrap();
        let listed: Vec<_> = table.split('`').skip(1).step_by(2).collect();
        // An array is listed once, without the numbers of its elements.
        let names = T::fields().iter().map(|field| field.name.trim_end_matches(char::is_numeric).trim_end_matches('_'));
        let mut names: Vec<_> = names.collect();
        names.dedup();
        assert_eq!(listed, names, "docs/recording-format.md");
    }
    check::<ProcessCounters>("Of a process");
    check::<SiteCounters>("Of a site");
}
