//! Recordings that repeat each other, are old, damaged or too many.

use std::fs::{self, File};

use alloctop_core::model::ProcessId;
use alloctop_core::recording::filter::ProcessFilter;
use alloctop_tests::sum;
use serde_json::json;

use super::plan::{MIB, Node, Rank};
use super::{one_each, record, report, table};
use crate::support::{Desk, assert_has, stderr, stdout};

fn pair() -> Node {
    Node::new(0, [Rank::new(0, &[(7, 1.0)]), Rank::new(1, &[(7, 2.0)])])
}

#[test]
fn the_same_processes_count_once() {
    let (desk, _) =
        record([pair(), Node { late: 5, seconds: 20, ..pair() }, Node { late: 600, seconds: 20, ..pair() }]);
    fs::copy(desk.path("0"), desk.path("copy")).unwrap();
    for command in ["report --format json", "report", "export --format folded -o -", "export --format csv -o -"] {
        let once = desk.output(&format!("{command} 0"));
        for files in ["0 0", "0 copy ./0", "1 0", "2 0 1"] {
            let output = desk.run(&format!("{command} {files}"));
            assert_eq!(String::from_utf8_lossy(&output.stdout), once, "{command} {files}");
            assert!(stderr(&output).contains("another recording has the same processes"));
        }
    }
}

#[test]
fn of_two_recordings_that_overlap_each_process_is_taken_from_the_longer() {
    let (desk, _) = record([Node { seconds: 30, ..pair() }]);
    let (mut of_rank_0, mut filter) = (pair().updates(), ProcessFilter::without(vec![ProcessId(0), ProcessId(2)]));
    of_rank_0.iter_mut().for_each(|update| filter.apply(update));
    desk.write("long", &of_rank_0).finish().unwrap();
    let report = desk.json("report 0 long --format json");
    let expected = json!([[0, 100, 0], [0, 102, 60 * MIB], [1, 101, 40 * MIB]]);
    assert_eq!(table(&report["processes"], &["recording", "pid", "live_bytes"]), expected);
    assert_eq!(sum(report["sites"].as_array().unwrap(), "live_bytes"), 100 * MIB);
    assert!(report["notices"].to_string().contains("1 of 3 in 0"));
}

#[test]
fn containers_with_one_host_name_and_the_same_pids_are_not_twins() {
    let unranked = |loader| Node { loader, ..Node::new(0, [Rank::default()]) };
    assert_eq!(report([unranked(1), unranked(2)])["processes"].as_array().unwrap().len(), 4);
}

#[test]
fn a_recording_of_format_1_joins_in_without_a_rank() {
    let (desk, files) = record(one_each(1, |_| vec![]));
    fs::write(desk.path("old"), include_bytes!("../../fixtures/version-1.alloctop")).unwrap();
    let report = desk.json(&format!("report {files} old --format json"));
    let expected = json!([["node0", 100, null], ["node0", 101, 0], ["node1", 17, null], ["node1", 80, null]]);
    assert_eq!(table(&report["processes"], &["host", "pid", "rank"]), expected);
}

#[test]
fn one_of_them_may_come_from_stdin() {
    let (desk, files) = record(one_each(2, |_| vec![(7, 1.0)]));
    let mut piped = desk.command(env!("CARGO_BIN_EXE_alloctop"), "report 0 -");
    let piped = stdout(piped.stdin(File::open(desk.path("1")).unwrap()).output().unwrap());
    assert_eq!(piped, desk.output(&format!("report {files}")));
}

#[test]
fn every_damaged_file_is_named_and_nothing_is_written() {
    let (desk, files) = record(one_each(4, |_| vec![(7, 1.0)]));
    let mut bytes = desk.bytes("1");
    bytes[100] ^= 1;
    fs::write(desk.path("1"), bytes).unwrap();
    fs::write(desk.path("3"), "a log").unwrap();
    for command in ["report", "report --format json", "export --format csv -o -"] {
        let output = desk.run(&format!("{command} {files} gone"));
        let error = stderr(&output);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{error}");
        assert_has(
            &error,
            &["3 of 5 recordings", "\n1 is corrupt", "\n3 is not an alloctop recording", "cannot read gone"],
        );
    }
}

#[test]
fn a_recording_that_was_cut_short_is_named_and_still_counts() {
    let (desk, files) = record(one_each(1, |_| vec![(7, 1.0)]));
    drop(desk.write("killed", &Node::new(1, [Rank::new(1, &[(7, 1.0)])]).updates()[..31]));
    let output = desk.run(&format!("report {files} killed --full"));
    assert!(stderr(&output).contains("killed: The recording is incomplete"));
    let text = stdout(output);
    assert!(text.contains("! node1: The recording is incomplete") && text.contains("70.0 MiB live"), "{text}");
}

#[test]
fn too_many_are_refused_before_any_is_read() {
    assert!(Desk::empty().error(&format!("report{}", " missing".repeat(4097))).contains("more than the 4096"));
}
