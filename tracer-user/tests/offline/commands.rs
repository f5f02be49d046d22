//! `report` and `diff`, and what all the commands do with their files.

use std::fs;
use std::process::Stdio;

use alloctop::render::{json, text};
use alloctop_core::model::script::{Call, Script};
use alloctop_core::model::{Ending, SiteCounters, Update};
use alloctop_core::report::{Report, ReportOptions};
use serde_json::json;

use crate::support::{Desk, SECOND, job};

#[test]
fn the_report_is_that_of_the_live_run() {
    let script = job();
    let desk = Desk::with(&script.updates);
    for (format, write) in ["text", "json"].into_iter().zip([text::write, json::write]) {
        let mut live = Vec::new();
        write(&Report::of(&script.snapshot, &ReportOptions::default()), &mut live).unwrap();
        assert_eq!(desk.output(&format!("report run.alloctop --format {format}")).as_bytes(), live);
    }
}

#[test]
fn a_time_range_shows_what_grew_in_it() {
    let desk = Desk::with(&job().updates);
    let report = desk.json("report run.alloctop --format json --from 1s --to 3");
    assert_eq!(report["duration_ns"], 2 * SECOND);
    assert_eq!(report["processes"][0]["allocations"], 2002);
    assert_eq!(report["processes"][1]["exited"], false);
    assert_eq!(report["sites"][0]["live_bytes"], 10_u64 << 30);
    assert!(desk.error("report run.alloctop --from 3 --to 2").contains("--to is not after --from"));
    assert!(desk.error("report run.alloctop --from 10m").contains("ends at 4.0 s"));
    assert_eq!(desk.run("report run.alloctop --from soon").status.code(), Some(2));
}

#[test]
fn the_report_of_a_killed_run_says_how_it_ended() {
    let desk = Desk::empty();
    drop(desk.write("run", &job().updates[..3]));
    assert!(desk.output("report run").contains("! The recording is incomplete: alloctop was killed"));
    assert_eq!(desk.json("report run --format json --from 1")["ending"], "abrupt");
}

#[test]
fn what_cannot_be_done_is_refused_with_a_reason() {
    let desk = Desk::with(&job().updates);
    assert!(desk.error("report missing").contains("cannot read missing: No such file"));
    assert!(desk.error("view .").contains("Is a directory"));
    assert!(desk.error("report run.alloctop -o ./run.alloctop").contains("is the recording itself"));
    assert!(desk.error("export run.alloctop --format csv --pid 7 -o out").contains("It has 100, 101."));
}

#[test]
fn a_failed_export_leaves_the_older_file_whole() {
    let desk = Desk::empty();
    drop(desk.write("run", &job().updates));
    fs::write(desk.path("bad"), [desk.bytes("run"), vec![1; 40]].concat()).unwrap();
    fs::write(desk.path("out"), "older").unwrap();
    for format in ["perf", "pprof", "folded", "speedscope", "csv"] {
        assert!(desk.error(&format!("export bad --format {format} -o out")).contains("corrupt"));
        assert_eq!(desk.bytes("out"), b"older");
    }
    assert_eq!(fs::read_dir(desk.path("")).unwrap().count(), 3);
}

#[test]
fn a_closed_pipe_is_quiet() {
    let desk = Desk::empty();
    desk.record("run", crate::busy::Busy::new(300, 300), 100);
    let exports = ["perf", "pprof", "folded", "speedscope", "csv"].map(|it| format!("export run --format {it} -o -"));
    let others = ["report run", "report run --format json", "report run --format html", "diff run run"];
    for arguments in exports.iter().map(|it| &**it).chain(others) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = desk.command(env!("CARGO_BIN_EXE_alloctop"), arguments);
        let output = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
        // Another test's fork may hold the pipe open for a moment, and an export that got through gives its caveat.
        let quiet = String::from_utf8_lossy(&output.stderr).lines().all(|line| line.contains("weights are estimates"));
        assert!(output.status.success() && quiet, "{arguments}: {output:?}");
    }
}

/// One run of a program that is installed under `home`, with these live bytes at three of its lines.
fn installed_run(home: &str, pid: u32, live: [(u32, u64); 3]) -> Vec<Update> {
    let mut script = Script::new();
    let (file, library) = (format!("{home}/train.py"), format!("{home}/lib/libc10.so"));
    for (process, (line, live_bytes)) in (pid..).zip(live) {
        let process = script.process(process, None, "python train.py");
        let calls = [Call::Native("alloc", &library), Call::Native("jit", "-"), Call::Python("step", &file, line)];
        script.allocate(
            process,
            &calls,
            SiteCounters { exact: true, live_bytes, allocations: 1, ..SiteCounters::default() },
        );
    }
    for location in &mut script.next.locations {
        location.offset += u64::from(pid);
        if &*location.frames[0].function == "jit" {
            (location.module, location.frames) = (None, Vec::new());
        }
    }
    script.next.ending = Some(Ending::AllExited);
    script.tick(SECOND);
    script.updates
}

#[test]
fn diff_matches_stacks_across_machines() {
    let desk = Desk::empty();
    desk.write("a", &installed_run("/home/a", 100, [(10, 1000), (20, 4096), (30, 77)])).finish().unwrap();
    desk.write("b", &installed_run("/scratch/b", 900, [(30, 77), (10, 9000), (21, 2048)])).finish().unwrap();

    let changes = |flags: &str| {
        let diff = desk.json(&format!("diff a b --format json{flags}"));
        let row = |it: &serde_json::Value| json!([it["lead"]["line"], it["before"], it["after"], it["change"]]);
        (diff["change"].clone(), json!(diff["stacks"].as_array().unwrap().iter().map(row).collect::<Vec<_>>()))
    };
    let by_line = json!([[10, 1000, 9000, 8000], [20, 4096, 0, -4096], [21, 0, 2048, 2048]]);
    assert_eq!(changes(""), (json!(5952), by_line));
    assert_eq!(changes(" --ignore-lines").1, json!([[10, 5173, 11_125, 5952]]));
    assert_eq!(changes(" --metric count").1, json!([[20, 1, 0, -1], [21, 0, 1, 1]]));

    let text = desk.output("diff a b");
    assert!(text.contains("  1. train.py:10 step  [malloc]\n     +7.81 KiB, from 0.98 KiB to 8.79 KiB\n"), "{text}");
    assert!(text.contains("Shrank (1 of 1)"), "{text}");
    assert!(desk.output("diff a a").contains("No stack differs."));
}

#[test]
fn foreign_names_stay_text_in_a_diff() {
    let desk = Desk::with(&job().updates);
    drop(desk.write("early", &job().updates[..1]));
    let text = desk.output("diff early run.alloctop");
    assert!(text.contains(r"\n\u{1b}[2J") && !text.contains('\x1b'), "{text}");
}
