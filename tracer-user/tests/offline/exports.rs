//! Folded stacks, speedscope, pprof and CSV.

use alloctop_core::model::script::Script;
use serde_json::Value;

use crate::support::{AWKWARD, Desk, TOTALS, has, job};

fn folded_total(folded: &str) -> u64 {
    folded.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
}

#[test]
fn folded_stacks_add_up_for_every_metric() {
    let desk = Desk::with(&job().updates);
    for (metric, total) in TOTALS {
        let folded = desk.output(&format!("export run.alloctop --format folded --metric {metric} -o -"));
        assert_eq!(folded_total(&folded), total, "{metric}");
    }
    let report = desk.json("report run.alloctop --format json");
    let sites = report["sites"].as_array().unwrap().iter();
    let counted =
        sites.filter(|site| site["kind"] == "malloc" || site["kind"] == "mmap" && site["allocator_owned"] == false);
    assert_eq!(alloctop_tests::sum(counted, "live_bytes"), TOTALS[0].1);
}

#[test]
fn folded_stacks_follow_the_flags() {
    let desk = Desk::with(&job().updates);
    let folded = |flags| desk.output(&format!("export run.alloctop --format folded -o - {flags}"));
    assert_eq!(
        folded("--pid 100 --metric count"),
        "pid 100 (python);main (train.py:40);load (data.py:7);alloc_tensor 4\n\
         pid 100 (python);main (train.py:40);churn (train.py:9) 4000\n"
    );
    assert!(folded("--fold none").contains(";_PyEval_EvalFrameDefault;"));
    assert_eq!(folded_total(&folded("--from 1 --to 2")), TOTALS[0].1 / 4);

    let awkward = folded("--pid 101");
    assert_eq!((awkward.lines().count(), awkward.matches(';').count()), (1, 2), "{awkward}");
    assert!(awkward.contains(r"\n\u{1b}[2J数 12_;"), "{awkward}");
}

#[test]
fn an_empty_export_says_why() {
    let (mut script, _) = Script::with_process("idle");
    script.tick(1);
    let desk = Desk::with(&script.updates);
    for format in ["perf", "pprof", "folded", "speedscope"] {
        let output = desk.run(&format!("export run.alloctop --format {format} --metric cow -o out"));
        assert!(output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains("no copy-on-write faults were recorded"));
    }
}

#[test]
fn speedscope_has_a_sampled_profile_for_each_process() {
    let desk = Desk::with(&job().updates);
    let list = |value: &Value| value.as_array().unwrap().clone();
    for (metric, total) in TOTALS {
        let file = desk.json(&format!("export run.alloctop --format speedscope --metric {metric} -o -"));
        assert_eq!(file["$schema"], "https://www.speedscope.app/file-format-schema.json");
        let frames = list(&file["shared"]["frames"]);
        assert!(frames.iter().all(|frame| frame["name"].is_string()));
        assert!(!frames.iter().flat_map(|frame| frame.as_object().unwrap().values()).any(Value::is_null));
        let profiles = list(&file["profiles"]);
        for profile in &profiles {
            assert!(profile["type"] == "sampled" && profile["name"].is_string() && profile["startValue"] == 0);
            assert_eq!(profile["unit"], if metric == "count" { "none" } else { "bytes" });
            let (samples, weights) = (list(&profile["samples"]), list(&profile["weights"]));
            assert_eq!(samples.len(), weights.len());
            assert_eq!(profile["endValue"], weights.iter().map(|weight| weight.as_u64().unwrap()).sum::<u64>());
            assert!(samples.iter().flat_map(list).all(|index| index.as_u64().unwrap() < frames.len() as u64));
        }
        assert_eq!(alloctop_tests::sum(&profiles, "endValue"), total, "{metric}");
    }
    let file = desk.json("export run.alloctop --format speedscope -o -");
    let name = |index: &Value| file["shared"]["frames"][index.as_u64().unwrap() as usize]["name"].clone();
    let stack: Vec<_> = list(&file["profiles"][0]["samples"][0]).iter().map(name).collect();
    assert_eq!(stack, ["main (train.py:40)", "load (data.py:7)", "alloc_tensor"]);
}

#[test]
fn estimated_weights_are_marked_and_exact_ones_are_not() {
    for exact in [true, false] {
        let mut updates = job().updates;
        updates.iter_mut().flat_map(|update| &mut update.site_counters).for_each(|(_, site)| site.exact = exact);
        let desk = Desk::with(&updates);
        for (format, marks_its_file) in [("speedscope", true), ("perf", true), ("folded", false)] {
            let output = desk.run(&format!("export run.alloctop --format {format} -o -"));
            let says = |bytes: &[u8], text| String::from_utf8_lossy(bytes).contains(text);
            assert_eq!(says(&output.stdout, "(estimated)"), marks_its_file && !exact, "{format}");
            assert_eq!(says(&output.stderr, "weights are estimates"), !exact, "{format}");
        }
    }
}

#[test]
fn go_tool_pprof_finds_our_totals() {
    if !has("go") {
        return;
    }
    let desk = Desk::with(&job().updates);
    let pprof = |flags: &str| desk.tool("go", &format!("tool pprof {flags} out"));
    for (metric, total) in TOTALS {
        desk.output(&format!("export run.alloctop --format pprof --metric {metric} -o out"));
        let (unit, suffix) = if metric == "count" { ("count", "") } else { ("byte", "B") };
        let top = pprof(&format!("-top -unit={unit}"));
        assert!(top.contains(&format!("of {total}{suffix} total")), "{metric}: {top}");
    }
    desk.output("export run.alloctop --format pprof -o out");
    assert!(pprof("-top -alloc_objects -tagfocus=pid=^101$").contains("accounting for 8,"));
    assert!(pprof("-top -cum -lines -inuse_objects").contains("load /job/data.py:7"));
    assert!(pprof("-raw").contains(&format!("/env/lib/libc10.so {}", "02".repeat(20))));
}

#[test]
fn csv_has_every_reading_and_no_formula() {
    let desk = Desk::with(&job().updates);
    let csv = desk.output("export run.alloctop --format csv -o -");
    let rows: Vec<Vec<&str>> = csv.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(rows.len(), 1 + 4 * 2);
    let cell = |row: usize, name| rows[row][rows[0].iter().position(|title| *title == name).unwrap()];
    let cells = ["time_s", "unix_time_s", "pid", "allocations", "rss", "pss"].map(|name| cell(5, name));
    assert_eq!(cells, ["3.000", "1700000003.000", "100", "3003", "3145728", ""]);

    assert!(AWKWARD.starts_with('='));
    let worker = csv.lines().nth(2).unwrap();
    assert!(worker.contains(r#","'=cmd|'","'=cmd|' /C x';a,""b""\n\u{1b}[2J数 12",,"#), "{worker}");

    let time_range = desk.output("export run.alloctop --format csv --pid 100 --from 2 --to 3 -o -");
    let starts: Vec<_> = time_range.lines().skip(1).map(|line| line.split(',').take(7).collect::<Vec<_>>()).collect();
    assert_eq!(starts.iter().map(|row| (row[0], row[6])).collect::<Vec<_>>(), [("2.000", "0"), ("3.000", "1001")]);
}
