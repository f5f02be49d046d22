//! Holders in recordings, and in the commands that read them.

use alloctop_core::model::script::{Call, MIB, Script};
use alloctop_core::model::{
    Cycle, Device, Ending, GraphSummary, Holder, Lost, Origin, SiteId, StackId, TypeTotal, Uses,
};
use rstest::rstest;
use serde_json::{Value, json};

use crate::support::{AWKWARD, Desk, SECOND, assert_has, read};

/// A read every ten seconds, in which `store.cache` has so many MiB.
fn job(host: &str, sizes: &[u64]) -> Script {
    let (mut script, process) = Script::with_process("python serve.py");
    script.next.trace.as_mut().unwrap().host = host.into();
    script.tick(0);
    for (read, &mib) in (1..).zip(sizes) {
        script.graph(process, &[("store", (mib + 1) * MIB), ("store.cache", mib * MIB), ("model", 300 * MIB)]);
        script.next.ending = (read == sizes.len() as u64).then_some(Ending::DurationReached);
        script.tick(read * 10 * SECOND);
    }
    script
}

fn holder<'a>(report: &'a Value, path: &str) -> &'a Value {
    report["processes"][0]["holders"].as_array().unwrap().iter().find(|it| it["path"] == path).unwrap()
}

#[rstest]
#[case::steady_growth(&[10, 20, 30, 40, 50, 60], Some(1))]
#[case::one_read_is_off(&[10, 20, 30, 5, 50, 60, 70], Some(1))]
#[case::flat(&[10, 10, 10, 10, 10, 10], Some(0))]
#[case::sawtooth(&[10, 40, 70, 10, 40, 70, 10, 40, 70], Some(0))]
#[case::one_step(&[10, 10, 10, 60, 60, 60], Some(0))]
#[case::full(&[10, 20, 30, 30, 30, 30], Some(0))]
#[case::too_few_reads(&[10, 20], None)]
fn a_holder_has_a_rate_only_while_it_keeps_growing(#[case] sizes: &[u64], #[case] mib_a_second: Option<u64>) {
    let report = Desk::with(&job("node1", sizes).updates).json("report run.alloctop --format json");
    let rate = |path| holder(&report, path)["bytes_per_second"].as_f64().map(|it| it.round() as u64);
    assert_eq!([rate("store.cache"), rate("model")], [MIB, 0].map(|unit| mib_a_second.map(|it| it * unit)));
}

#[test]
fn a_time_range_has_the_holders_of_its_end() {
    let desk = Desk::with(&job("node1", &[10, 20, 30, 40, 50, 60]).updates);
    for (range, mib) in [("--to 35", 30), ("--from 25 --to 45", 40), ("--from 55", 60)] {
        let report = desk.json(&format!("report run.alloctop --format json {range}"));
        assert_eq!(holder(&report, "store.cache")["bytes"], mib * MIB, "{range}");
    }
}

#[test]
fn diff_lists_the_holders_that_changed() {
    let desk = Desk::with(&job("node1", &[10]).updates);
    desk.write("after", &job("node1", &[70]).updates).finish().unwrap();
    let changed =
        |path, mib: u64| json!({"path": path, "before": mib * MIB, "after": (mib + 60) * MIB, "change": 60 * MIB});
    let diff = desk.json("diff run.alloctop after --format json");
    assert_eq!(diff["holders"], json!([changed("store", 11), changed("store.cache", 10)]));
    let text = desk.output("diff run.alloctop after");
    assert!(text.lines().any(|line| line.contains("+60.0 MiB") && line.contains("store.cache")), "{text}");
    assert!(!text.contains("model"), "{text}");
}

#[test]
fn nodes_that_are_alike_get_one_answer() {
    let desk = Desk::empty();
    for (host, mib) in [("a", 10), ("b", 11), ("c", 2000)] {
        desk.write(host, &job(host, &[mib]).updates).finish().unwrap();
    }
    let text = desk.output("report a b c --full").split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(text.matches("RETAINED").count(), 2, "{text}");
    assert_has(&text, &["Pid 1 on c (python serve.py) holds 2.25 GiB", "is alike."]);
}

/// Every field is set, to this number or to a hostile text.
fn filled(number: u64, stack: StackId) -> GraphSummary {
    let (text, bytes, count) = (|| AWKWARD.to_owned(), number, number);
    let types = vec![TypeTotal { name: text(), count, bytes }];
    let origins = vec![Origin { stack, samples: count, all_samples: count, bytes }];
    let holder = |parent: Option<usize>| Holder {
        capacity: Some(7),
        path: format!("{AWKWARD}{parent:?}"),
        parent,
        type_name: text(),
        count,
        length: Some(number / 2),
        bytes,
        counted_bytes: bytes,
        private_bytes: bytes,
        shared_bytes: bytes,
        shared_with: vec![text()],
        device_bytes: bytes,
        viewed_bytes: Some(number / 2),
        has_autograd: true,
        is_local: true,
        is_estimate: true,
        contents: types.clone(),
        uses: Some(Uses { name: text(), lines: vec![(text(), u32::MAX)] }),
        origins: origins.clone(),
    };
    GraphSummary {
        time_ns: number,
        is_sampled: true,
        bytes: bytes / 2,
        private_bytes: bytes,
        holders: [None, Some(0), Some(1)].map(holder).into(),
        floor: number / 2,
        lost: Some(Lost { age_ns: number, bytes, is_python: true, contents: types.clone(), origins: origins.clone() }),
        cycles: Some(vec![Cycle { path: text(), type_name: text(), count, bytes, device_bytes: number / 3 }]),
        device: Some(Device::from_bits(number as u16)),
        pooled_bytes: bytes / 5,
        types,
    }
}

#[rstest]
fn any_graph_reads_back_and_is_shown_as_text(
    #[values([0, 0, 0], [MIB, 1 << 40, u64::MAX], [u64::MAX, 9, 1])] numbers: [u64; 3],
) {
    let (mut script, process) = Script::with_process("python");
    script.malloc_site(process, &[Call::Python("main", "/job/train.py", 1)]);
    script.tick(0);
    for (second, number) in (1..).zip(numbers) {
        script.next.graphs.push((process, filled(number, script.snapshot.sites[SiteId(0)].0.stack)));
        script.next.ending = (second == 3).then_some(Ending::Quit);
        script.tick(second * SECOND);
    }
    let desk = Desk::with(&script.updates);
    assert_eq!(read(&desk.bytes("run.alloctop")).unwrap().snapshot, script.snapshot);
    desk.write("other", &job("node2", &[10]).updates).finish().unwrap();
    for command in ["report run.alloctop", "report run.alloctop other", "diff other run.alloctop"] {
        let text = desk.output(command);
        assert!(!text.contains('\x1b'), "{text}");
        if command.starts_with("report") {
            let full = desk.output(&format!("{command} --full"));
            assert!(full.contains("\\u{1b}[2J") && !full.contains('\x1b'), "{full}");
        }
        desk.json(&format!("{command} --format json"));
    }
    desk.output("report run.alloctop --format html");
}

#[test]
fn a_holder_inside_itself_is_refused() {
    let mut script = job("node1", &[10]);
    script.updates[1].graphs[0].1.holders[1].parent = Some(1);
    assert_has(&Desk::with(&script.updates).error("report run.alloctop"), &["a holder lies inside a later one"]);
}
