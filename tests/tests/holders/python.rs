//! Python's objects, and the native memory that they own.

use std::path::Path;

use alloctop_tests::{Job, can_trace, compile, library, needs_root, number, python, stdout_of, wait_until_idle};
use serde_json::json;

use crate::{MIB, SYSTEM_PYTHON, assert_near, command, every_python, holder, holders, read, said, script};

/// In `shapes.py`, each of these is or has containers that alone hold what is in them.
const PATHS: [&str; 22] = [
    "simple",
    "instance.attribute",
    "with_dict.attribute",
    "Plain.registry",
    "slotted.slot",
    "trainer.callbacks[…].outputs",
    "text.extra",
    "table",
    "queue",
    "members",
    "ordered",
    "by_key[…]",
    "counter() closure seen",
    "collect() default earlier",
    "collect() default keyword",
    "cached",
    "partial.args[…]",
    "bound.__self__.attribute",
    "generator → produce() local buffer",
    "coroutine → wait() local context",
    "errors[…].__traceback__ → fail() local batch",
    "work() local chunk",
];

fn check_shapes(python: &Path, preload: Option<&str>) {
    let mut job = Job::idle(script(python, "shapes.py").envs(preload.map(|it| ("LD_PRELOAD", library(it)))));
    let (process, text) = (read(&job, &[]), stdout_of(command(&[job.pid()]).args(["--top", "200"])));
    assert!(!text.contains("SECRET") && !process.to_string().contains("SECRET"), "{text}");
    let mut twin = Job::ready(script(python, "shapes.py").arg("traced"));
    // tracemalloc counts what was asked for, and an allocator with slabs rounds that up by as much as a quarter.
    let is_free_threaded = python.ancestors().nth(2).unwrap().to_string_lossy().ends_with('t');
    let tolerance = if preload.is_some() || is_free_threaded { 0.3 } else { 0.15 };
    for path in PATHS {
        let (ours, theirs) = (holder(&process, path), said(&job.ask(&format!("resolve {path}"), "answer")));
        let what = format!("{path} in {}", python.display());
        assert!(ours["type"].as_str().unwrap().ends_with(theirs["type"].as_str().unwrap()), "{what}: {ours} {theirs}");
        assert_eq!(ours["count"], theirs["count"], "{what}");
        assert_eq!(ours["length"], if path == "cached" { json!(1000) } else { theirs["length"].clone() }, "{what}");
        let freed = said(&twin.ask(&format!("empty {path}"), "answer")).as_u64().unwrap();
        assert_near(&what, &ours["bytes"], freed, tolerance);
    }
    let capacities = ["cached", "queue", "jobs.queue", "simple"].map(|path| &holder(&process, path)["capacity"]);
    assert_eq!(json!(capacities), json!([5000, 1234, 4321, null]), "{}", python.display());
    // These cannot be named from the main thread, or have no names at all.
    // Only with the GIL does a context variable keep its last value.
    for path in ["per_thread.scratch", "from_data"].into_iter().chain((!is_free_threaded).then_some("variable")) {
        assert!((MIB / 2..2 * MIB).contains(&number(holder(&process, path), "bytes")), "{path}");
    }
    assert!(holders(&process).iter().all(|it| !it["path"].as_str().unwrap().starts_with("weakly")));
    assert_eq!(holder(&process, "counter() closure seen")["used_at"].as_array().unwrap().len(), 2);

    let [first, second] = ["first_sharer", "second_sharer"].map(|path| holder(&process, path));
    assert!(number(first, "bytes").max(number(second, "bytes")) < 16 << 10, "{first} {second}");
    assert_eq!([&first["shared_with"], &second["shared_with"]], [&json!(["second_sharer"]), &json!(["first_sharer"])]);
    twin.ask("empty first_sharer", "answer");
    let freed = said(&twin.ask("empty second_sharer", "answer")).as_u64().unwrap();
    let elements = holders(&process).iter().filter(|it| it["path"].as_str().unwrap().ends_with("_sharer[…]"));
    assert_near("what is shared", &json!(alloctop_tests::sum(elements, "bytes")), freed, tolerance);
    [first, second].into_iter().for_each(|it| assert_near("what is shared", &it["shared_bytes"], freed, tolerance));
    assert!(number(&process, "unreachable_bytes") < 16 << 10, "{text}");
}

fn check_unreachable(python: &Path) {
    let mut job = Job::spawn(&mut script(python, "unreachable.py"));
    let lost = said(&job.wait_for("ready"))["lost"].as_u64().unwrap();
    wait_until_idle(job.pid());
    let process = read(&job, &[]);
    assert_near(&format!("lost in {}", python.display()), &process["unreachable_bytes"], lost, 0.05);
    let garbage = said(&job.ask("collect", "garbage"));
    let expected = [
        ("Tree.leaves[…].tree", &garbage["Tree"], 300_000),
        ("Field.solver.field", &garbage["Field"], 200_000),
        ("function() closure again", &json!(50), 50_000),
    ];
    for (cycle, (path, count, bytes)) in process["cycles"].as_array().unwrap().iter().zip(expected) {
        assert_eq!(
            [&cycle["path"], &cycle["count"]],
            [&json!(path), count],
            "{}: {:#}",
            python.display(),
            process["cycles"]
        );
        assert_near(path, &cycle["bytes"], 50 * bytes, 0.15);
    }
    assert!(process["cycles"].as_array().unwrap().len() >= expected.len());
}

#[test]
fn paths_and_sizes_are_those_that_python_gives() {
    needs_root!();
    check_shapes(SYSTEM_PYTHON.as_ref(), None);
}

#[test]
fn python_is_read_on_another_allocator_too() {
    needs_root!();
    alloctop_tests::ALLOCATORS.into_iter().for_each(|(_, file)| check_shapes(SYSTEM_PYTHON.as_ref(), Some(file)));
}

#[test]
fn lost_objects_are_told_from_garbage() {
    needs_root!();
    check_unreachable(SYSTEM_PYTHON.as_ref());
}

#[test]
fn a_stale_word_gives_neither_a_librarys_table_to_the_user_nor_the_users_blocks_to_the_library() {
    needs_root!();
    let library = compile("holders/tables.cpp", &["-O1", "-shared", "-fPIC"]);
    let process = read(&Job::idle(script(SYSTEM_PYTHON, "stale.py").arg(library)), &[]);
    for path in ["beside_list", "beside_tree", "beside_hash"] {
        let chain = holder(&process, path);
        assert_near(path, &chain["bytes"], 3000 * 1024, 0.02);
        assert!(number(chain, "shared_bytes") < 32 << 10, "{chain}");
    }
    let in_tables = process["types"].as_array().unwrap().iter().find(|it| it["type"] == "malloc block").unwrap();
    assert_near("the tables", &in_tables["bytes"], 3 * 5000 * 1040, 0.05);
}

#[test]
#[ignore = "cargo xtask ml"]
fn every_version_is_read_rightly() {
    needs_root!();
    for python in every_python() {
        check_shapes(&python, None);
        check_unreachable(&python);
    }
}

#[test]
#[ignore = "cargo xtask jobs"]
fn arrays_tensors_and_frames_are_charged_to_their_owners_end_to_end() {
    let Some(python) = python("torch").filter(|_| can_trace()) else { return };
    let mut job = Job::idle(&mut script(python, "arrays.py"));
    let process = read(&job, &[]);
    let names = [
        "arrays",
        "array_views",
        "rows",
        "objects",
        "tensors",
        "tensor_views",
        "from_numpy",
        "losses",
        "model",
        "frame",
        "batches",
    ];
    for name in names {
        let (ours, freed) = (holder(&process, name), said(&job.ask(name, "freed")).as_u64().unwrap());
        assert_near(name, &ours["bytes"], freed, 0.05);
        assert!(number(ours, "shared_bytes") < freed / 20, "{ours}");
        assert_eq!(
            (!ours["viewed_bytes"].is_null(), ours["autograd"] == true),
            (name.ends_with("views"), name == "losses"),
            "{ours}"
        );
    }
    assert_eq!(holder(&process, "array_views")["viewed_bytes"], 21 * 5 * 8);
    assert_eq!(holder(&process, "tensor_views")["viewed_bytes"], 23 * 5 * 4);
    assert_eq!(holder(&process, "tensors")["contents"][0]["type"], "torch.Tensor");
    assert_eq!(holder(&process, "on_device")["device_bytes"], 400 * MIB);
    assert!(number(&process, "unreachable_bytes") < MIB / 4, "{}", process["unreachable_types"]);
}

#[test]
fn workers_that_are_alike_get_one_answer_with_what_each_has_of_its_own() {
    needs_root!();
    let mut job = Job::spawn(&mut script(SYSTEM_PYTHON, "workers.py"));
    let workers: Vec<u32> = job.wait_for("ready").split(' ').skip(1).map(|pid| pid.parse().unwrap()).collect();
    let json = stdout_of(command(&workers[..1]).args(["--json", "-"]));
    let worker = &serde_json::from_str::<serde_json::Value>(&json).unwrap()["processes"][0];
    let share =
        |path| number(holder(worker, path), "private_bytes") as f64 / number(holder(worker, path), "bytes") as f64;
    assert!(share("own") > 0.95 && share("touched") > 0.9 && share("untouched") < 0.05, "{worker:#}");
    let text = stdout_of(&mut command(&[&workers[..], &[job.pid()]].concat())).replace('\n', " ");
    assert_eq!(text.matches("RETAINED  ").count(), 2, "{text}");
    assert!(text.contains("still shared with its parent. 2 more processes are alike."), "{text}");
}

#[test]
fn a_heap_that_does_not_fit_is_sampled() {
    needs_root!();
    let job = Job::ready(script(SYSTEM_PYTHON, "large_heap.py").arg("0.3"));
    let [whole, sampled] = [&[][..], &["--max-memory", "40"]].map(|flags| read(&job, flags));
    for path in ["records", "records[…].tags", "lookup"] {
        let [whole, sampled] = [&whole, &sampled].map(|process| holder(process, path));
        assert_eq!([&whole["exact"], &sampled["exact"]], [true, false]);
        for field in ["bytes", "length"] {
            assert_near(path, &sampled[field], number(whole, field), 0.05);
        }
    }
    assert!(sampled["unreachable_bytes"].is_null() && sampled["cycles"].is_null());
}
