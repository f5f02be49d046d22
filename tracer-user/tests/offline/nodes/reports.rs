//! Labels, sums, limits and times in the reports.

use alloctop_tests::{number, sum};
use serde_json::json;

use super::plan::{LAUNCHER_MIB, MIB, Node, RANK_MIB, Rank};
use super::{one_each, record, report, table};
use crate::support::{AWKWARD, SECOND, assert_has};

#[test]
fn of_256_nodes_the_one_that_differs_leads_a_short_report() {
    let (desk, files) = record((0..256).map(|node| {
        let leaks = |rank| if rank == 345 { vec![(7, 1.0), (9, 3.0)] } else { vec![(7, 1.0)] };
        let ranks = [2 * node, 2 * node + 1].map(|rank| Rank::new(rank, &leaks(rank)));
        Node { late: u64::from(node % 5), loader: node.into(), ..Node::new(node, ranks) }
    }));
    let report = desk.json(&format!("report {files} --format json"));
    let outliers = table(&report["outliers"], &["rank", "local_rank", "host", "pids"]);
    assert_eq!(outliers, json!([[345, 1, "node172", [102]]]));
    let [common, own] = &report["findings"].as_array().unwrap()[..] else { panic!("{:#}", report["findings"]) };
    assert_eq!((&common["lead"]["line"], &common["ranks"]), (&json!(7), &json!((0..512).collect::<Vec<_>>())));
    assert_eq!(common["bytes_per_second"], (512 * MIB) as f64);
    assert_eq!(number(common, "bytes"), sum(common["parts"].as_array().unwrap(), "bytes"));
    assert_eq!([&own["lead"]["line"], &own["ranks"], &own["hosts"]], [&json!(9), &json!([345]), &json!(["node172"])]);
    assert_eq!(report["outliers"][0]["reasons"][0]["finding"], 1);
    assert_eq!(sum(report["sites"].as_array().unwrap(), "live_bytes"), (512 + 3) * 40 * MIB);

    let text = desk.output(&format!("report {files}"));
    let head = text.split("\n\n").next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(head.starts_with("Verdict: Leak at train.py:7 (step) in ranks 0-511 on 256 hosts: "), "{text}");
    assert!(head.contains("Rank 345 on node172 has a finding that 511 other ranks lack: leak at train.py:9"), "{text}");
    assert!(text.lines().count() < 130 && text.lines().all(|line| line.chars().count() <= 120), "{text}");
}

#[test]
fn processes_with_the_same_pid_stay_apart() {
    let (desk, files) = record(one_each(2, |rank| vec![(7, f64::from(rank + 1))]));
    let report = desk.json(&format!("report {files} --format json"));
    let expected = json!([
        [0, 0, "node0", 100, null, 0],
        [1, 0, "node0", 101, 0, 40 * MIB],
        [2, 1, "node1", 100, null, 0],
        [3, 1, "node1", 101, 1, 80 * MIB]
    ]);
    assert_eq!(table(&report["processes"], &["id", "recording", "host", "pid", "rank", "live_bytes"]), expected);
    let sites = table(&report["sites"], &["process_id", "host", "rank", "live_bytes"]);
    assert_eq!([&sites[0], &sites[2]], [&json!([1, "node0", 0, 40 * MIB]), &json!([3, "node1", 1, 80 * MIB])]);
    assert_eq!(table(&report["findings"], &["pids", "process_ids"]), json!([[[101, 101], [3, 1]]]));

    let alone = desk.json("report 1 --format json");
    for field in ["tree", "verdict", "host", "started_unix_ns", "duration_ns"] {
        assert_eq!(report["recordings"][1][field], alone[field], "{field}");
    }
    assert!(alone.as_object().unwrap().keys().all(|field| report.get(field).is_some()));
    let text = desk.output(&format!("report {files} --full"));
    assert_has(&text, &["120 MiB live in 80 blocks; 120 MiB in 80 allocations; 2 processes of 2 recordings"]);
}

#[test]
fn one_recording_shows_its_ranks() {
    let (desk, _) = record([Node::new(0, [Rank::new(8, &[]), Rank::new(9, &[(7, 4.0)])])]);
    let report = desk.json("report 0 --format json");
    let ranks = table(&report["processes"], &["rank", "local_rank", "slurm_procid"]);
    assert_eq!(ranks, json!([[null, null, null], [8, 0, null], [9, 1, null]]));
    let text = desk.output("report 0 --full");
    assert_has(&text, &["Rank 9 has a finding that the other rank lacks"]);
    assert_has(&text, &["Leak; pid 102 (rank 9)", "python train.py  [rank 8]"]);
}

#[test]
fn a_limit_is_met_by_the_growth_on_its_own_host() {
    let mut nodes = one_each(4, |_| vec![(7, 2.0)]);
    nodes[1].room_mib = 200;
    // A recording for each rank of one host.
    (nodes[3].host, nodes[3].loader) = ("node2".into(), 1);
    let hosts = table(&report(nodes)["hosts"], &["host", "ranks", "pss", "time_left_ns"]);
    let pss = (LAUNCHER_MIB + RANK_MIB + 80) * MIB;
    let expected = json!([
        ["node1", [1], pss, 100 * SECOND],
        ["node2", [2, 3], 2 * pss, 2000 * SECOND],
        ["node0", [0], pss, 4000 * SECOND]
    ]);
    assert_eq!(hosts, expected);
}

#[test]
fn a_time_range_is_the_same_time_on_every_node() {
    let mut nodes = one_each(3, |_| vec![(7, 1.0)]);
    (nodes[1].late, nodes[2].late) = (15, 35);
    let (desk, files) = record(nodes);
    let report = desk.json(&format!("report {files} --format json --from 10 --to 30"));
    let start = |seconds: u64| (1_700_000_000 + seconds) * SECOND;
    let spans = table(&report["recordings"], &["host", "started_unix_ns", "duration_ns"]);
    assert_eq!(spans, json!([["node0", start(10), 20 * SECOND], ["node1", start(15), 15 * SECOND]]));
    assert_eq!(sum(report["sites"].as_array().unwrap(), "live_bytes"), 35 * MIB);
    assert!(report["notices"].to_string().contains("having nothing in the time range: 2"));
    assert!(desk.error(&format!("report {files} --from 2m")).contains("the time range is empty"));
}

#[test]
fn recordings_that_never_ran_at_once_have_no_common_clock_and_no_total() {
    let mut nodes = one_each(2, |_| vec![(7, 1.0)]);
    (nodes[1].host, nodes[1].late, nodes[1].loader) = ("node0".into(), 3600, 1);
    let (desk, files) = record(nodes);
    let report = desk.json(&format!("report {files} --format json --from 10 --to 30"));
    assert_eq!(table(&report["recordings"], &["duration_ns"]), json!([[20 * SECOND], [20 * SECOND]]));
    assert_eq!(table(&report["hosts"], &["pss", "growth_bytes_per_second"]), json!([[null, null]]));
    assert!(report["notices"].to_string().contains("never all ran at once"));
}

#[test]
fn a_hosts_name_stays_text() {
    let mut nodes = one_each(3, |rank| vec![(7, f64::from(rank * rank))]);
    nodes[2].host = AWKWARD.into();
    let (desk, files) = record(nodes);
    for command in ["report", "export --format folded -o -", "export --format csv -o -"] {
        let text = desk.output(&format!("{command} {files}"));
        assert!(text.contains(r"\n\u{1b}[2J") && !text.contains('\x1b'), "{text}");
    }
}
