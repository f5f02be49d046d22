//! Every format of export, read by the tool that it is for where there is one.

use serde_json::json;

use super::plan::MIB;
use super::{one_each, record, table};
use crate::support::{Desk, has};

/// Ranks 0 and 1 both have pid 101, and keep 40 and 80 MiB. The second node starts 10 seconds late.
fn exported(format: &str) -> Desk {
    let mut nodes = one_each(2, |rank| vec![(7, f64::from(rank + 1))]);
    nodes[1].late = 10;
    let (desk, files) = record(nodes);
    desk.output(&format!("export {files} --format {format} -o out"));
    desk
}

#[test]
fn folded_stacks_start_at_their_host() {
    let desk = exported("folded");
    let expected = "node0;pid 101 (python, rank 0);step (train.py:7) 41943040\n\
                    node1;pid 101 (python, rank 1);step (train.py:7) 83886080\n";
    assert_eq!(desk.bytes("out"), expected.as_bytes());
    assert!(desk.output("export 1 --format folded -o -").starts_with("pid 101 (python, rank 1);"));
    assert!(desk.error("export 0 1 --format folded --pid 7 -o -").contains("pid 7 is not in what was read"));
    let empty = desk.run("export 0 1 --format folded --pid 100 -o -");
    assert!(String::from_utf8_lossy(&empty.stderr).contains("the export has no stacks"));
}

#[test]
fn speedscope_has_a_profile_for_each_process_of_each_node() {
    let file: serde_json::Value = serde_json::from_slice(&exported("speedscope").bytes("out")).unwrap();
    let expected = json!([
        ["node0: pid 101 (python, rank 0)", 40 * MIB, [[0]]],
        ["node1: pid 101 (python, rank 1)", 80 * MIB, [[0]]]
    ]);
    assert_eq!(table(&file["profiles"], &["name", "endValue", "samples"]), expected);
    assert_eq!([&file["activeProfileIndex"], &file["shared"]["frames"][0]["line"]], [1, 7]);
}

#[test]
fn csv_rows_have_their_host_and_rank() {
    let csv = String::from_utf8(exported("csv").bytes("out")).unwrap();
    let rows: Vec<Vec<&str>> = csv.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(rows.len(), 1 + 2 * 2 * 41);
    assert!(rows.iter().all(|row| row.len() == rows[0].len()));
    let names = ["time_s", "unix_time_s", "host", "rank", "local_rank", "slurm_procid", "live_bytes"];
    let last = names.map(|name| rows[rows.len() - 1][rows[0].iter().position(|title| *title == name).unwrap()]);
    assert_eq!(last, ["40.000", "1700000050.000", "\"node1\"", "1", "0", "", "83886080"]);
}

#[test]
fn pprof_finds_each_rank_and_host() {
    if !has("go") {
        return;
    }
    let desk = exported("pprof");
    for (focus, mib) in [("kind=malloc", 120), ("rank=^1$", 80), ("host=node0", 40)] {
        let top = desk.tool("go", &format!("tool pprof -top -unit=byte -tagfocus={focus} out"));
        assert!(top.contains(&format!("accounting for {}B", mib * MIB)) && top.contains("Duration: 50s"), "{top}");
    }
}

#[test]
fn perf_keeps_equal_pids_apart_and_the_nodes_on_one_clock() {
    if !has("perf") {
        return;
    }
    let desk = exported("perf");
    let perf = |arguments: &str| desk.tool("perf", &format!("{arguments} -i out"));
    let report = perf("report --stdio -q --no-children -g none -F period,pid,sym -w 0,50");
    let expected = "83886080 5000003:python:rank1@node1/101 [k] step (train.py:7) \
                    41943040 101:python:rank0@node0/101 [k] step (train.py:7)";
    assert_eq!(report.split_whitespace().collect::<Vec<_>>().join(" "), expected);
    let times: Vec<f64> =
        perf("script -F time").split_whitespace().map(|it| it.trim_matches(':').parse().unwrap()).collect();
    assert!(times.is_sorted() && times.last() == Some(&50.0), "{times:?}");
}
