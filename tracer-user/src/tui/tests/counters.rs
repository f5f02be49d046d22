//! What the keys do, against figures that follow from the scripts.

use std::collections::BTreeMap;
use std::sync::Arc;

use alloctop_core::analysis::{Folding, Scope};
use alloctop_core::diagnosis::diagnose;
use alloctop_core::format::{bytes, per_minute};
use alloctop_core::model::script::{Call, Script};
use alloctop_core::model::{
    Breakdown, Category, Control, Ending, Exit, LocationId, Memory, Metric, Mode, Part, ProcessCounters, ProcessId,
    RankVariables,
};
use alloctop_core::report::Report;

use super::fleet::{self, LEAKER, SECONDS};
use super::*;
use crate::input::load::load;
use crate::render::sample::{self, MIB, SECOND};
use crate::render::{json, text};
use crate::tui::navigation::View;

#[test]
fn alike_workers_are_one_row_with_the_outlier_and_the_killed_beside_it() {
    let mut bench = Bench { size: (120, 40), ..Bench::fleet() };
    bench.shows("", &["15× python worker.py"]);
    bench.shows("", &["4007", "~960 MiB/min", "920 MiB", "outlier"]);
    bench.shows("", &["4016", "[OOM-killed]"]);
    bench.shows("", &["+ 3 exited"]);
    bench.lacks("", "4002");
    assert_eq!(bench.after("↓↓+").matches("worker.py").count(), 1 + 16);
    bench.lacks("↓↓-", "4002");
    bench.lacks("e", "[OOM-killed]");
}

#[test]
fn pages_shared_by_a_fork_count_once_before_the_parent_is_surveyed_again() {
    let counters = |surveyed: u64, pss: u64, uss: u64| {
        let part = Part { rss: 600 * MIB, pss: pss * MIB, uss: uss * MIB };
        let breakdown = Some(Breakdown::of([(Category::OtherAnonymous, part)]));
        let memory = Memory { rss: Some(part.rss), ..Memory::default() };
        ProcessCounters { memory, breakdown, surveyed_ns: Some(surveyed * SECOND), ..ProcessCounters::default() }
    };
    let (mut script, parent) = Script::with_process("job");
    script.counters(parent, counters(1, 600, 600));
    script.tick(2 * SECOND);
    // The child has copied 100 MiB, and shares the other 500.
    let child = script.process(2, Some(parent), "job");
    script.counters(child, counters(3, 350, 100));
    script.tick(3 * SECOND);
    let mut bench = Bench::live(&script.updates);
    bench.shows("", &["Memory ~700 MiB PSS"]);
    script.counters(parent, counters(4, 350, 100));
    script.tick(4 * SECOND);
    bench.app.take(script.updates.pop().unwrap());
    bench.shows("", &["~700 MiB", "all 2 processes"]);
}

#[test]
fn processes_are_sorted_and_filtered() {
    let mut bench = Bench::fleet();
    let first = |bench: &mut Bench, keys| {
        bench.after(keys);
        bench.app.state.analysis.table.rows[1].scope
    };
    assert_eq!(first(&mut bench, "t"), Scope::Process(ProcessId(0)));
    assert_eq!(first(&mut bench, "s"), Scope::Process(LEAKER));
    assert_eq!(first(&mut bench, "r"), Scope::Process(ProcessId(1)));
    bench.shows("/RANK 12\n", &["Memory of pid 4013"]);
    bench.shows("/q", &["No process is left"]);
    bench.shows("\x1b", &["all 20 processes"]);
}

#[test]
fn stacks_are_ranked_as_the_report_ranks_them() {
    let script = sample::training();
    let mut bench = Bench::live(&script.updates);
    let options = ReportOptions::default();
    let report = Report::of(&script.snapshot, &options);
    use Metric::*;
    for (keys, metric) in [("2", Live), ("ss", Count), ("s", Allocated), ("ss", HeapGrowth), ("s", Faults), ("s", Cow)]
    {
        bench.after(keys);
        let (top, _) = report.top_sites().by(metric, false, usize::MAX);
        let expected: Vec<_> = top.iter().map(|(it, _)| (it.weight(metric), it.counters)).collect();
        let entries = bench.app.state.analysis.ranking.entries.iter();
        assert!(!expected.is_empty());
        assert_eq!(entries.map(|it| (it.weight, it.merged.counters)).collect::<Vec<_>>(), expected, "{metric:?}");
    }
}

#[test]
fn keys_select_group_fold_filter_and_set_imports_apart() {
    let mut bench = Bench::live(&sample::training().updates);
    bench.shows("", &["~31.0 MiB", "train.py:52 step"]);
    bench.lacks("", "train.py:3 ");
    bench.shows("i", &["27.0 MiB", "train.py:3 <module>"]);
    bench.shows("i↓↓", &["200 MiB", "data.py:33 Images.__getitem__"]);
    bench.lacks("→\n", "_PyEval_EvalFrameDefault");
    bench.shows("ff", &["_PyEval_EvalFrameDefault"]);
    bench.shows("\x1bWW/conv.py\n", &["Stacks by live bytes in all processes: ~31.0 MiB"]);
}

#[test]
fn growth_is_the_rise_over_the_later_half() {
    // The checkpoint at 30 s is halfway, and the leak is 16 MiB a second.
    let mut bench = Bench::fleet();
    bench.shows("", &["Lines by growth", "since 30.0s: 480 MiB"]);
    bench.lacks("", "train.py:52");
}

#[test]
fn both_trees_weigh_each_route_as_the_stacks_through_it_do() {
    let mut random = fastrand::Rng::with_seed(3);
    let (mut script, mut stacks) = (Script::new(), Vec::new());
    let process = script.process(1, None, "job");
    for _ in 0..200 {
        let calls: Vec<_> = (0..random.usize(1..6)).map(|_| Call::Python("f", "a.py", random.u32(1..4))).collect();
        let size = random.u64(5..10) * MIB;
        script.allocate(process, &calls, sample::holding(size, 1, true));
        stacks.push(size);
    }
    let snapshot = script.tick(SECOND).clone();
    let mut bench = Bench::live(&script.updates);
    for (keys, outermost_first) in [("gtt", true), ("t", false)] {
        let mut expected = BTreeMap::new();
        for ((site, _), size) in snapshot.sites.rows().iter().zip(&stacks) {
            let shown = snapshot.stacks.show(site.stack, Folding::None);
            let mut names: Vec<_> = shown.frames.iter().map(|frame| frame.label()).collect();
            if outermost_first {
                names.reverse();
            }
            (0..=names.len()).for_each(|depth| *expected.entry(names[..depth].to_vec()).or_insert(0) += size);
        }
        bench.after(keys);
        let tree = bench.app.state.calls().unwrap();
        let (mut found, mut waiting) = (BTreeMap::new(), vec![(0, Vec::new())]);
        while let Some((node, route)) = waiting.pop() {
            let longer = |child| [&route[..], &[tree.label(child).unwrap().text.to_string()]].concat();
            waiting.extend(tree.nodes[node].children().map(|child| (child, longer(child))));
            assert_eq!(found.insert(route, tree.nodes[node].weight), None);
        }
        assert_eq!(found, expected);
    }
}

#[test]
fn the_flame_graph_zooms_and_the_outline_folds() {
    let mut bench = Bench::fleet();
    bench.shows("2<gt", &["942 MiB, 81% of all"]);
    bench.shows("→", &["128 MiB, 11% of all"]);
    bench.lacks("\n", "data.py:33 Images.__getitem__  ");
    bench.shows("", &["data.py:48 collate  128 MiB"]);
    bench.shows("\x1b", &["data.py:33 Images.__getitem__  942 MiB"]);
    bench.shows("t←←", &["▸ worker.py:349"]);
    bench.lacks("", "collate");
    bench.shows("→", &["128 MiB", "collate"]);
}

#[test]
fn a_finding_leads_to_its_evidence_and_back() {
    let mut bench = Bench::fleet();
    bench.shows("5\n", &["Lines by growth in pid 4007"]);
    bench.shows("\n", &["912 MiB live in 912 blocks"]);
    bench.shows("\x1b\x1b↓\n", &["Heap of pid 4000"]);
    bench.shows("\n", &["~12 blocks", "pin ~220 MiB"]);
    bench.after("\x1b\x1b");
    assert_eq!(bench.app.state.view, View::Findings);
}

#[test]
fn a_mark_leaves_only_what_changed_since() {
    let updates = fleet::fleet().updates;
    let (before, after) = updates.split_at(updates.len() - 5);
    let mut bench = Bench::live(before);
    bench.shows("z", &["Nothing has risen"]);
    after.iter().for_each(|update| bench.app.take(update.clone()));
    bench.shows("", &["4007", "+~80.0 MiB", "+80.0 MiB"]);
    bench.shows("2", &["Since 55.0s: 80.0 MiB live in 80 blocks"]);
    bench.lacks("", "collate");
    bench.shows("z", &["128 MiB", "collate"]);
}

#[test]
fn a_paused_view_keeps_still_and_then_catches_up() {
    let mut script = sample::training();
    let mut bench = Bench::live(&script.updates);
    let paused = bench.after(" ");
    script.counters(ProcessId(0), sample::counters(21, 313_000, 777 * MIB));
    script.tick(21 * SECOND);
    bench.app.take(script.updates.pop().unwrap());
    assert!(paused.contains("PAUSED"));
    assert_eq!(bench.after(""), paused);
    bench.shows(" ", &["777 MiB"]);
}

#[test]
fn a_recording_goes_back_and_on_to_what_the_live_view_showed() {
    let updates = fleet::fleet().updates;
    let mut bench = Bench::recorded(&updates);
    for (keys, second) in [("{{{{{", 30), ("]]", 32), ("[", 31), ("{{{{{{", 0), ("}", 6), ("}}}}}}}}}}", SECONDS)] {
        bench.after(keys);
        let live = Bench::live(&updates[..=second as usize]);
        let cells = |bench: &Bench| bench.app.state.analysis.table.rows.iter().map(|row| row.cells).collect::<Vec<_>>();
        assert_eq!((bench.app.state.snapshot().time_ns, cells(&bench)), (second * SECOND, cells(&live)));
        assert_eq!(bench.app.state.analysis.ranking.total, live.app.state.analysis.ranking.total);
    }
    bench.shows("{{z}2", &["Since 48.0s: 96.0 MiB live"]);
    bench.shows("{{", &["mark at 48.0s"]);
    bench.app.state.replay.as_mut().unwrap().sites_stored_ns = vec![30 * SECOND, 60 * SECOND];
    bench.shows("", &["Stacks by live bytes", "as of 30.0s"]);
}

#[test]
fn a_recording_of_a_job_that_exits_opens_before_it_frees_its_memory() {
    let (mut script, process) = Script::with_process("job");
    for (second, size) in (1..).zip([100, 200, 300, 400, 500, 600, 700, 20]) {
        script.counters(process, sample::counters(second, 1000, size * MIB));
        script.tick(second * SECOND);
    }
    script.exit(process, Exit { time_ns: 9 * SECOND, status: Some(0), oom_killed: false });
    script.tick(9 * SECOND);
    let mut bench = Bench::recorded(&script.updates);
    bench.shows("", &["7.0s", "9.0s", "1 running"]);
    bench.shows("}}}", &["Memory at most ~749 MiB PSS"]);
}

#[test]
fn what_is_saved_reads_back_as_the_same_trace_and_replaces_nothing() {
    for mut script in [fleet::fleet(), sample::troubled()] {
        let directory = tempfile::tempdir().unwrap();
        let mut bench = Bench::live(&script.updates);
        let mut save = |name: &str, keys: &str| {
            bench.after(keys);
            let Some(crate::tui::state::Page::Save(form)) = &mut bench.app.state.page else { panic!("no form") };
            form.path = directory.path().join(name).display().to_string();
            bench.after("\n")
        };
        assert!(save("run", "S").contains("Saved"));
        assert!(save("run", "S").contains("exists already"));
        assert!(save("stacks", "↑").contains("Saved"));
        assert!(save("page", "S↓").contains("Saved"));
        assert!(std::fs::read_to_string(directory.path().join("page")).unwrap().contains("</html>"));
        assert!(save("missing/run", "S").contains("Not saved: cannot write"));
        assert!(std::fs::read_to_string(directory.path().join("stacks")).unwrap().contains("(data.py:33)"));

        let mut loaded = load(&directory.path().join("run"), Default::default(), &mut |_, _, _| Ok(())).unwrap();
        assert!(loaded.shortfall.is_none() && loaded.snapshot.notices.pop().is_some());
        script.snapshot.ending = Some(Ending::Quit);
        let [saved, original] = [&loaded.snapshot, &script.snapshot].map(|snapshot| {
            let mut report = Vec::new();
            json::write(&Report::of(snapshot, &ReportOptions::default()), &mut report).unwrap();
            String::from_utf8(report).unwrap()
        });
        assert_eq!(saved, original);
    }
}

#[test]
fn no_single_key_switches_the_mode() {
    let mut bench = Bench::live(&sample::training().updates);
    bench.after("Xmmm\nX");
    assert_eq!(bench.app.state.controls, []);
    bench.shows("m", &["can slow the job"]);
    bench.after("X");
    assert_eq!(bench.app.state.controls, [Control::Mode(Mode::Exact)]);
    assert_eq!(bench.app.state.page, None);
}

#[test]
fn a_name_that_comes_late_replaces_the_address() {
    let (mut script, process) = Script::with_process("job");
    script.allocate(process, &[Call::Native("grow", "/job/a.out")], sample::holding(MIB, 1, true));
    let frames = std::mem::take(&mut script.next.locations[0].frames);
    script.tick(SECOND);
    let mut bench = Bench::live(&script.updates);
    bench.shows("2t", &["a.out+0x1000  1.00 MiB"]);
    bench.app.take(Update { time_ns: 2 * SECOND, names: vec![(LocationId(0), frames)], ..Update::default() });
    bench.shows("", &["grow (a.out)  1.00 MiB"]);
}

#[test]
fn the_rank_that_differs_is_named_and_shown_under_its_group() {
    let mut script = Script::new();
    let launcher = script.process(100, None, "torchrun");
    let ranks = [0, 1, 2, 3, 4].map(|rank| (rank, script.process(101 + rank, Some(launcher), "python train.py")));
    ranks.iter().for_each(|&(rank, id)| script.rank(id, RankVariables { rank: Some(rank), ..Default::default() }));
    for second in 1..=20 {
        for (rank, id) in ranks {
            script.counters(id, sample::counters(second, 1000, if rank == 3 { MIB } else { second * 5 * MIB }));
        }
        script.tick(second * SECOND);
    }
    let mut bench = Bench { size: (140, 30), ..Bench::live(&script.updates) };
    bench.shows("", &["Rank 3 grows far more slowly than 4 other ranks"]);
    bench.shows("", &["ranks 0-4", "5× python"]);
    bench.shows("", &["104", "outlier rank 3 python"]);
    bench.shows("/rank 1\n", &["102", "rank 1 python"]);
}

#[test]
fn the_screen_the_text_and_the_json_agree_on_every_recording_of_the_corpus() {
    let paths = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/corpus")).unwrap();
    let is_recording = |path: &std::path::PathBuf| path.extension() == Some("alloctop".as_ref());
    let paths: Vec<_> = paths.map(|it| it.unwrap().path()).filter(is_recording).collect();
    assert!(paths.len() > 30);
    for path in paths {
        let snapshot = load(&path, Default::default(), &mut |_, _, _| Ok(())).unwrap().snapshot;
        let (options, mut as_text, mut as_json) = (ReportOptions::default(), Vec::new(), Vec::new());
        let report = Report::of(&snapshot, &options);
        text::write(&report, &mut as_text).and_then(|()| json::write(&report, &mut as_json)).unwrap();
        let as_text = String::from_utf8(as_text).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        let as_json: serde_json::Value = serde_json::from_slice(&as_json).unwrap();
        let mut bench =
            Bench { size: (400, 60), ..Bench::of(Arc::new(snapshot.clone()), None, &[], Some(diagnose(&snapshot))) };
        let pss = as_json["tree"]["pss"].as_u64().map(|pss| format!("{} PSS", bytes(pss)));
        let rate = as_json["tree"]["growth_bytes_per_second"].as_f64().map(per_minute);
        for figure in [as_json["verdict"].as_str().map(String::from), pss, rate].into_iter().flatten() {
            assert!(as_text.contains(&figure), "{}: the text lacks {figure}", path.display());
            bench.shows("", &[&figure]);
        }
    }
}
