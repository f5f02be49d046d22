use alloctop_core::analysis::{Entry, Folding, Grouping, Paths, Ranking, Selection, ranking, tree};
use alloctop_core::model::script::{Call, Script};
use alloctop_core::model::{Ending, LocationId, ProcessId, Snapshot};
use alloctop_core::report::{Report, ReportOptions};
use serde_json::{Value, json};

use super::sample::{self, MIB, holding};
use super::{json, text};

fn as_text(snapshot: &Snapshot, options: &ReportOptions) -> String {
    let mut out = Vec::new();
    text::write(&Report::of(snapshot, options), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn full() -> ReportOptions {
    ReportOptions { full: true, ..ReportOptions::default() }
}

fn as_json(snapshot: &Snapshot, options: &ReportOptions) -> Value {
    let mut out = Vec::new();
    json::write(&Report::of(snapshot, options), &mut out).unwrap();
    serde_json::from_slice(&out).unwrap()
}

#[test]
fn the_text_report_leads_with_the_users_line() {
    let mut script = sample::training();
    script.next.ending = Some(Ending::DurationReached);
    let snapshot = script.tick(20 * sample::SECOND);
    insta::assert_snapshot!(as_text(snapshot, &full()));
    insta::assert_snapshot!("one_screen", as_text(snapshot, &ReportOptions::default()));
}

#[test]
fn the_text_report_tells_of_trouble_and_keeps_names_as_text() {
    let options = ReportOptions { grouping: Grouping::Line, top: 2, ..full() };
    let [report, brief] = [options, ReportOptions::default()].map(|it| as_text(&sample::troubled().snapshot, &it));
    assert!(![&report, &brief].iter().any(|text| text.contains(['\x1b', '\x07', '\u{202e}'])));
    insta::assert_snapshot!(report);
    insta::assert_snapshot!("one_screen_with_trouble", brief);
}

#[test]
fn a_shortened_stack_keeps_the_users_line_and_the_cut() {
    let (mut script, process) = Script::with_process("job");
    let mut calls = vec![Call::Native("inner", "/usr/lib/libdeep.so"); 100];
    calls.extend([Call::Python("mine", "job.py", 7), Call::Cut("[too deep]")]);
    script.allocate(process, &calls, holding(MIB, 1, true));
    let report = as_text(script.tick(1), &ReportOptions { frames: 4, ..full() });
    assert!(report.contains("       … 98 frames\n     > mine  job.py:7\n       [too deep]\n"), "{report}");
}

#[test]
fn json_has_null_for_what_was_not_measured() {
    let report = as_json(&sample::troubled().snapshot, &ReportOptions::default());
    assert_eq!([&report["schema"], &report["lost_events"]], [1, 1234]);
    assert_eq!((&report["ending"], &report["findings"][0]["lead"]), (&json!("abrupt"), &json!(null)));
    let [trainer, killed, _, unprobed] = &report["processes"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!([&trainer["live_bytes"], &trainer["unknown_bytes"]], [2 * MIB, 60 * MIB]);
    assert_eq!(killed["exit"], json!({"time_ns": 21 * sample::SECOND, "code": null, "signal": 9, "oom_killed": true}));
    let calls = ["allocations", "frees", "unmatched_frees", "allocated_bytes", "live_blocks", "live_bytes"];
    let others = ["peak_live_bytes", "gap_ns", "heap_top", "census", "breakdown", "older_heap_bytes", "limit"];
    for field in calls.into_iter().chain(others) {
        assert_eq!(unprobed.get(field), Some(&Value::Null), "{field}");
    }
    assert_eq!(unprobed["memory"], json!({"rss": null, "pss": null, "uss": null}));
}

#[test]
fn json_totals_the_tree_by_pss() {
    let report = as_json(&sample::training().snapshot, &ReportOptions::default());
    let (tree, worker) = (&report["tree"], &report["processes"][1]);
    assert_eq!([&tree["pss"], &tree["breakdown"]["file"]], [(360 + 30 + 3 * 24 + 45) * MIB, 45 * MIB]);
    assert_eq!([&tree["copied_since_fork"], &worker["copied_since_fork"]], [348 * MIB, 224 * MIB]);
    assert_eq!([tree, worker].map(|it| &it["growth_bytes_per_second"]), [16, 10].map(|n| (n * MIB) as f64));
    assert_eq!(tree["time_left_ns"], 300 * sample::SECOND);
    assert_eq!([&worker["older_heap_bytes"], &worker["census"]["trimmable"]], [30 * MIB, 4 * MIB]);
}

#[test]
fn between_windows_unknown_bytes_are_not_shown_as_more_memory() {
    let mut snapshot = sample::troubled().snapshot;
    let shows = |snapshot: &Snapshot| {
        let report = as_text(snapshot, &full());
        [report.contains("UNKNOWN"), report.contains("MiB of unknown fate")]
    };
    assert_eq!(shows(&snapshot), [true; 2]);
    snapshot.processes[ProcessId(0)].counters.probed_ns /= 10;
    assert_eq!(shows(&snapshot), [false; 2]);
}

#[test]
fn json_sites_add_up_however_they_are_merged() {
    let snapshot = sample::training().snapshot;
    let live: u64 = snapshot.sites.rows().iter().map(|(_, counters)| counters.live_bytes).sum();
    for (folding, grouping, entries) in [
        (Folding::None, Grouping::Stack, 11),
        (Folding::Plumbing, Grouping::Stack, 10),
        (Folding::Libraries, Grouping::Stack, 9),
        (Folding::None, Grouping::Line, 9),
    ] {
        let report = as_json(&snapshot, &ReportOptions { folding, grouping, ..ReportOptions::default() });
        let sites = report["sites"].as_array().unwrap();
        assert_eq!(sites.len(), entries, "{folding:?} {grouping:?}");
        assert_eq!(sites.iter().map(|site| site["live_bytes"].as_u64().unwrap()).sum::<u64>(), live);
        assert_eq!(sites[0]["lead"]["line"], 33);
    }
}

#[test]
fn json_frames_run_from_the_innermost() {
    let report = as_json(&sample::training().snapshot, &ReportOptions::default());
    let cut = report["sites"].as_array().unwrap().iter().find(|site| !site["cut"].is_null()).unwrap();
    let frame = |function, module: Value| json!({"function": function, "file": null, "line": null, "module": module, "language": "native", "user": false});
    let torch = json!("/env/lib/python3.12/site-packages/torch/lib/libc10.so");
    assert_eq!(cut["frames"], json!([frame("worker_loop", torch), frame("[no unwind table]", Value::Null)]));
}

#[test]
fn stacks_merge_once_their_names_arrive() {
    let (mut script, process) = Script::with_process("job");
    for (caller, exact) in [("one", true), ("other", false)] {
        let calls = [Call::Native("grow", "/job/bin"), Call::Native(caller, "/job/bin")];
        script.allocate(process, &calls, holding(MIB, 1, exact));
    }
    let (mut paths, selection) = (Paths::default(), Selection { folding: Folding::None, ..Selection::default() });
    let rank = |paths: &mut Paths, snapshot: &Snapshot| {
        let sites = ranking::sites_of(snapshot, &[process]);
        ranking::read_stacks(paths, snapshot, &sites, &selection, || false);
        Ranking::new(snapshot, None, paths, &sites, &selection, true).entries
    };
    assert_eq!(rank(&mut paths, script.tick(1)).len(), 2);

    let (one, other) = (LocationId(0), LocationId(2));
    script.next.names.push((other, script.snapshot.stacks.locations[one].frames.clone()));
    paths.forget(&script.tick(2).stacks, &[other]);
    let [Entry { merged, .. }] = &rank(&mut paths, &script.snapshot)[..] else { panic!("not merged") };
    assert_eq!((merged.counters.live_bytes, merged.counters.exact), (2 * MIB, false));
}

#[test]
fn the_children_of_a_hidden_process_move_up() {
    let (mut script, root) = Script::with_process("root");
    let hidden = script.process(2, Some(root), "hidden");
    let sibling = script.process(3, Some(root), "sibling");
    let orphan = script.process(4, Some(hidden), "orphan");
    let snapshot = script.tick(1);
    let shape = |tree: Vec<tree::Branch>| tree.iter().map(|branch| (branch.process, branch.depth)).collect::<Vec<_>>();
    assert_eq!(shape(tree::tree(snapshot, |_| true)), [(root, 0), (hidden, 1), (orphan, 2), (sibling, 1)]);
    assert_eq!(shape(tree::tree(snapshot, |id| id != hidden)), [(root, 0), (sibling, 1), (orphan, 1)]);
}
