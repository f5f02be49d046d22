//! Which rank differs, among nodes and within one.

use alloctop_core::model::Mode;
use serde_json::{Value, json};

use super::plan::{MIB, Node, Rank};
use super::{one_each, report, table};

/// Each outlier's rank, or else its host, with its reasons.
fn outliers(report: &Value) -> Value {
    let outlier = |it: &Value| {
        let kinds: Vec<_> = it["reasons"].as_array().unwrap().iter().map(|reason| &reason["kind"]).collect();
        json!([if it["rank"].is_null() { &it["host"] } else { &it["rank"] }, kinds])
    };
    report["outliers"].as_array().unwrap().iter().map(outlier).collect()
}

/// The answer must not depend on whether the ranks share a node.
#[track_caller]
fn assert_outliers(ranks: u32, leaks: impl Fn(u32) -> Vec<(u32, f64)>, expected: Value) {
    assert_eq!(outliers(&report(one_each(ranks, &leaks))), expected, "a node each");
    let together = Node::new(0, (0..ranks).map(|number| Rank::new(number, &leaks(number))));
    assert_eq!(outliers(&report([together])), expected, "on one node");
}

#[test]
fn the_one_rank_that_leaks_differs() {
    for ranks in [2, 5] {
        let leaks = |rank| if rank == 1 { vec![(7, 4.0)] } else { vec![] };
        assert_outliers(ranks, leaks, json!([[1, ["has_finding", "grows_faster"]]]));
    }
}

#[test]
fn the_one_rank_that_does_not_leak_differs() {
    let leaks = |rank| if rank == 0 { vec![] } else { vec![(7, 4.0)] };
    assert_outliers(5, leaks, json!([[0, ["lacks_finding", "grows_slower"]]]));
}

#[test]
fn a_rank_differs_by_its_rate_alone_or_by_its_line_alone() {
    assert_outliers(4, |rank| vec![(7, if rank == 2 { 12.0 } else { 4.0 })], json!([[2, ["grows_faster"]]]));
    let second_leak = |rank| if rank == 3 { vec![(7, 4.0), (9, 2.0)] } else { vec![(7, 4.0)] };
    assert_outliers(4, second_leak, json!([[3, ["has_finding"]]]));
    let other_line = |rank| vec![(if rank == 3 { 9 } else { 7 }, 4.0)];
    assert_outliers(4, other_line, json!([[3, ["lacks_finding", "has_finding"]]]));
}

#[test]
fn alike_ranks_yield_no_outlier() {
    let mut random = fastrand::Rng::with_seed(1);
    // At 0.125 MiB a second, the growth is a finding in some ranks and too slight for one in others.
    for (rate, ranks) in [(0.0, 8), (0.125, 8), (4.0, 2), (4.0, 8), (50.0, 3)] {
        let rates: Vec<_> = (0..ranks).map(|_| rate * (0.8 + 0.4 * random.f64())).collect();
        assert_outliers(ranks, |rank| vec![(7, rates[rank as usize])], json!([]));
        let mut nodes = one_each(ranks, |rank| vec![(7, rates[rank as usize])]);
        for node in &mut nodes {
            node.mode = random.choice([Mode::Exact, Mode::Auto, Mode::Light]).unwrap();
            (node.late, node.seconds, node.noise_mib) = (random.u64(..10), random.u64(30..50), 2);
        }
        assert_eq!(outliers(&report(nodes)), json!([]), "{rates:?}");
    }
}

#[test]
fn a_slow_start_up_is_not_a_ranks_growth() {
    let mut nodes = one_each(3, |rank| if rank == 2 { vec![(7, 4.0)] } else { vec![] });
    nodes.iter_mut().for_each(|node| (node.start_up, node.seconds, node.noise_mib) = (Some(35), 80, 1));
    let report = report(nodes);
    let rates = [0, 1, 2].map(|rank| report["ranks"][rank]["growth_bytes_per_second"].as_f64());
    assert_eq!(rates.map(|rate| rate.map(|rate| (rate / MIB as f64).round())), [None, None, Some(4.0)]);
    assert_eq!(outliers(&report), json!([[2, ["has_finding", "grows_faster"]]]));
}

#[test]
fn another_line_for_the_same_memory_is_no_difference_where_lines_are_estimated() {
    let mut nodes = one_each(4, |rank| vec![(if rank == 3 { 9 } else { 7 }, 4.0)]);
    nodes[3].mode = Mode::Light;
    let report = report(nodes);
    assert_eq!((outliers(&report), report["findings"].as_array().unwrap().len()), (json!([]), 2));
    assert!(report["mode"].is_null() && report["notices"].to_string().contains("different modes"));
}

#[test]
fn what_cannot_be_compared_is_not_an_outlier() {
    let mut nodes = one_each(5, |_| vec![(7, 4.0)]);
    nodes[1].seconds = 4;
    nodes[4].ranks[0] = Rank::default();
    let (desk, files) = super::record(nodes);
    let ranks = table(&desk.json(&format!("report {files} --format json"))["ranks"], &["rank", "differs"]);
    assert_eq!(ranks, json!([[0, false], [1, null], [2, false], [3, false], [null, null]]));
    let text = desk.output(&format!("report {files}"));
    assert!(text.contains("Not compared: rank 1 on node1 (traced too briefly); node4 (no ranks recorded)."), "{text}");
}

#[test]
fn without_ranks_the_nodes_are_compared() {
    let mut nodes = one_each(3, |rank| if rank == 2 { vec![(7, 4.0)] } else { vec![] });
    nodes.iter_mut().for_each(|node| node.ranks[0].number = None);
    assert_eq!(outliers(&report(nodes)), json!([["node2", ["has_finding", "grows_faster"]]]));
}
