//! perf.data, read by perf itself and by linux-perf-data. None of the binaries that it names exist.

use std::fs::File;

use alloctop_core::model::SiteCounters;
use alloctop_core::model::script::{Call, Script};
use linux_perf_data::linux_perf_event_reader::{EventRecord, Mmap2FileId};
use linux_perf_data::{PerfFileReader, PerfFileRecord};

use crate::support::{Desk, SECOND, TOTALS, assert_has, has, job};

fn perf(desk: &Desk, arguments: &str) -> String {
    desk.tool("perf", &format!("{arguments} -i perf.data"))
}

/// The lines of a report, with single spaces.
fn rows(report: &str) -> Vec<String> {
    let rows = report.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn perf_finds_our_totals_for_every_metric() {
    if !has("perf") {
        return;
    }
    let desk = Desk::with(&job().updates);
    for (metric, total) in TOTALS {
        desk.output(&format!("export run.alloctop --format perf --metric {metric} -o perf.data"));
        let report = perf(&desk, "report --stdio");
        let name = metric.replace("count", "allocation").replace('-', "_");
        let event = format!("of event 'alloctop:{}", name.trim_end_matches('s'));
        assert_has(&report, &[&format!("Event count (approx.): {total}\n"), &event]);
        let periods = perf(&desk, "script -F period");
        assert_eq!(periods.split_whitespace().map(|period| period.parse::<u64>().unwrap()).sum::<u64>(), total);
    }
}

#[test]
fn perf_sorts_by_process_symbol_and_caller() {
    if !has("perf") {
        return;
    }
    let desk = Desk::with(&job().updates);
    desk.output("export run.alloctop --format perf --metric count -o perf.data");
    let report = |flags| rows(&perf(&desk, &format!("report --stdio {flags}")));
    assert_eq!(report("--no-children -g none -F period,pid"), ["4004 100:python", "8 101:=cmd|'"]);
    assert_eq!(report("--no-children -g none -F period,sym")[0], "4000 [k] churn (train.py:9)");
    let callers = report("--no-children -g folded,0,caller,period -s sym");
    assert!(callers.contains(&"4 main (train.py:40);load (data.py:7);alloc_tensor".into()), "{callers:#?}");
    assert!(report("--children -g none -s sym").contains(&"99.80% 0.00% [k] main (train.py:40)".into()));

    let script = perf(&desk, "script --show-task-events --show-mmap-events");
    assert_has(&script, &["PERF_RECORD_FORK(101:101):(100:100)", "PERF_RECORD_EXIT(101:101)"]);
    assert_has(&script, &["r-xp /env/lib/libc10.so", "2.000000:"]);
    assert!(!script.contains("[unknown]") && !script.contains('\x1b'), "{script}");
    assert!(perf(&desk, "buildid-list").contains(&format!("{} /env/lib/libc10.so", "02".repeat(20))));
}

#[test]
fn a_stack_too_deep_for_a_record_keeps_both_ends() {
    if !has("perf") {
        return;
    }
    let (mut script, process) = Script::with_process("deep");
    let long = "x".repeat(5000);
    let middle = [Call::Native("eval", "/lib/a.so"), Call::Python("recurse", "a.py", 2)].repeat(5000);
    let calls = [&[Call::Python(&long, "a.py", 1)][..], &middle, &[Call::Python("outermost", "a.py", 3)]].concat();
    script.allocate(process, &calls, SiteCounters { live_bytes: 5, ..SiteCounters::default() });
    script.tick(SECOND);
    let desk = Desk::with(&script.updates);
    for native in ["names", "addresses"] {
        desk.output(&format!("export run.alloctop --format perf --native {native} -o perf.data"));
        let frames = rows(&perf(&desk, "script --max-stack 9000 -F ip,sym"));
        assert_eq!(frames.len(), 4050);
        assert!(frames[0].ends_with("xxx") && frames[4049].ends_with("outermost (a.py:3)"));
        assert!(frames[2025].ends_with("[too deep for perf.data]"));
    }
}

#[test]
fn linux_perf_data_reads_every_record() {
    let script = job();
    let desk = Desk::with(&script.updates);
    desk.output("export run.alloctop --format perf --native addresses --pid 100 -o perf.data");
    let PerfFileReader { mut perf_file, mut record_iter } =
        PerfFileReader::parse_file(File::open(desk.path("perf.data")).unwrap()).unwrap();
    assert_eq!(perf_file.event_attributes()[0].name(), Some("alloctop:live_bytes"));
    assert_eq!(perf_file.hostname().unwrap(), Some("node1"));
    assert_eq!(perf_file.build_ids().unwrap().len(), script.snapshot.stacks.modules.len());

    let (mut library, mut samples) = (0..0, Vec::new());
    while let Some(record) = record_iter.next_record(&mut perf_file).unwrap() {
        let PerfFileRecord::EventRecord { record, .. } = record else { continue };
        match record.parse().unwrap() {
            EventRecord::Mmap2(map) if *map.path.as_slice() == *b"/env/lib/libc10.so" => {
                assert!(matches!(map.file_id, Mmap2FileId::BuildId(id) if id == [2; 20]));
                library = map.address..map.address + map.length;
            }
            EventRecord::Sample(it) => samples.push((it.timestamp.unwrap(), it.period.unwrap(), it.ip.unwrap())),
            _ => {}
        }
    }
    assert_eq!(samples.iter().map(|(_, period, _)| period).sum::<u64>(), 4 * ((5 << 30) + 300));
    assert!(samples.is_sorted_by(|a, b| a.0 < b.0), "two samples share a time");
    samples.retain(|(.., address)| library.contains(address));
    let tensors: Vec<_> = samples.iter().map(|&(time_ns, period, _)| (time_ns / SECOND, period >> 30)).collect();
    assert_eq!(tensors, [(1, 5), (2, 5), (3, 5), (4, 5)]);
}
