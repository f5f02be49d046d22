use std::process::Command;

use alloctop_tests::{Job, Report, Tracer, can_trace, functions, has, number, output_of, program, sum};
use rstest::rstest;
use serde_json::{Value, json};

use crate::stacks::{line_marked, site_of};

fn python_frames(site: &Value) -> Vec<Value> {
    let frames = site["frames"].as_array().unwrap().iter().filter(|frame| frame["language"] == "python");
    frames.map(|frame| json!([frame["function"], frame["file"], frame["line"]])).collect()
}

/// Runs `frames.py`, and returns the report and the stacks as Python saw them.
fn trace(python: &mut Command) -> (Report, Vec<Value>) {
    let mut job = Job::ready(python.arg("-B").arg(program("python/frames.py")));
    let tracer = Tracer::attach(job.pid(), &[]);
    job.ask("go", "done");
    let report = tracer.stop();
    job.finish();
    let stdout = job.stdout();
    let seen = stdout.lines().filter_map(|line| line.strip_prefix("stack "));
    (report, seen.map(|line| serde_json::from_str(line).unwrap()).collect())
}

fn check_stacks(python: &mut Command) -> Report {
    let (report, seen) = trace(python);
    assert_eq!(seen.len(), 34);
    for truth in &seen {
        let site = site_of(&report, number(truth, "size"));
        assert_eq!(Value::from(python_frames(site)), truth["frames"], "size {}", truth["size"]);
        assert_eq!(site["pid"], truth["pid"]);
        // Only the two recursions can be too deep to copy.
        assert!(site["cut"].is_null() || python_frames(site).len() > 256, "{:?}", functions(site));
        assert!(!functions(site).contains(&"_PyEval_EvalFrameDefault"), "{:?}", functions(site));
    }
    assert_eq!(python_frames(site_of(&report, 4_000_001)), [] as [Value; 0], "a native thread has no Python frames");

    // A callback: Python calls C, which calls Python, which calls C.
    let frames = site_of(&report, 2_000_008)["frames"].as_array().unwrap();
    let landmarks = frames.iter().filter_map(|frame| match frame["function"].as_str().unwrap() {
        name if frame["language"] == "python" => Some(name),
        name if name.contains("qsort") => Some("qsort"),
        _ => frame["module"].as_str().unwrap_or("").contains("_ctypes").then_some("ctypes"),
    });
    let mut landmarks: Vec<_> = landmarks.collect();
    landmarks.dedup();
    assert_eq!(landmarks, ["ctypes", "keep", "compare", "ctypes", "qsort", "ctypes", "main", "<module>"]);
    assert!(!report["sites"].to_string().contains("could not be read"));
    report
}

/// With what only a build that has the GIL takes from malloc and from its arenas.
pub fn check_frames(python: &mut Command) {
    let report = check_stacks(python);
    let line = line_marked(&program("python/frames.py"), "# arenas");
    let arenas = report.sites_in("small_objects", "mmap").into_iter().filter(|site| site["python_objects"] == true);
    let arenas: Vec<_> = arenas.filter(|site| python_frames(site)[0][2].as_u64() >= Some(line - 1)).collect();
    // A tuple of two and an integer, 400,000 times.
    assert!((32_000_000..46_000_000).contains(&sum(arenas.clone(), "live_bytes")), "{arenas:#?}");

    let freed = |kind| -> Vec<_> {
        let sites = report.sites_in("garbage", kind).into_iter().filter(|site| site["allocator_owned"] == false);
        sites.flat_map(|site| [site["large_frees"].clone(), site["collected"].clone()]).collect()
    };
    for (kind, collected_bytes) in [("malloc", 40_000_002..40_000_100), ("mmap", 12 << 20..(12 << 20) + 1)] {
        let frees = freed(kind);
        let (all, collected) = (|| frees.iter().step_by(2), || frees.iter().skip(1).step_by(2));
        assert_eq!((sum(all(), "blocks"), sum(collected(), "blocks")), (2, 1), "{kind}: {frees:#?}");
        assert!(collected_bytes.contains(&sum(collected(), "bytes")), "{kind}: {frees:#?}");
        let possible_us = 300_000..number(&report, "duration_ns") / 1000;
        assert!(possible_us.contains(&sum(collected(), "lifetime_us")), "{kind}: {frees:#?}");
    }

    let in_import =
        |site: &&Value| site["kind"] == "malloc" && (5_000_000..5_000_100).contains(&number(site, "live_bytes"));
    let imported = report.sites().iter().find(in_import).unwrap();
    assert_eq!(imported["importing"], true);
    assert!(python_frames(imported).iter().any(|frame| frame[0] == "_find_and_load" && frame[2].is_u64()));
    assert_eq!(site_of(&report, 2_000_001)["importing"], false);
}

#[test]
fn the_systems_stripped_python() {
    if can_trace() && has("/usr/bin/python3") {
        check_frames(&mut Command::new("/usr/bin/python3"));
    }
}

/// These need the environments of `cargo xtask ml`.
mod ml {
    use alloctop_tests::{Signal, case, compile, python};

    use super::*;

    #[rstest]
    #[ignore = "cargo xtask ml"]
    fn each_version(#[values("py3.9", "py3.10", "py3.11", "py3.12", "py3.13", "py3.14")] environment: &str) {
        let Some(python) = python(environment).filter(|_| can_trace()) else { return };
        check_frames(&mut Command::new(python));
    }

    #[rstest]
    #[ignore = "cargo xtask ml"]
    fn each_free_threaded_version(#[values("py3.13t", "py3.14t")] environment: &str) {
        let Some(python) = python(environment).filter(|_| can_trace()) else { return };
        let report = check_stacks(&mut Command::new(python));
        let heaps = report.processes()[0]["heaps"].as_array().unwrap();
        assert_eq!(heaps.iter().map(|heap| &heap["name"]).collect::<Vec<_>>(), ["glibc", "mimalloc in Python"]);
    }

    #[test]
    #[ignore = "cargo xtask ml"]
    fn embedded_through_a_shared_libpython() {
        let Some(python) = python("py3.12").filter(|_| can_trace()) else { return };
        let home = python.ancestors().nth(2).unwrap().display();
        let flags = [format!("-I{home}/include/python3.12"), format!("-L{home}/lib"), format!("-Wl,-rpath,{home}/lib")];
        let host = compile("python/embedded.c", &[&flags[0], &flags[1], &flags[2], "-lpython3.12"]);
        check_frames(Command::new(host).env("PYTHONHOME", home.to_string()));
    }

    #[test]
    #[ignore = "cargo xtask ml"]
    fn a_renamed_and_stripped_executable() {
        let Some(python) = python("py3.9").filter(|_| can_trace()) else { return };
        let (directory, home) = (tempfile::tempdir().unwrap(), python.ancestors().nth(2).unwrap());
        let renamed = directory.path().join("trainer");
        output_of(Command::new("strip").arg(&python).arg("-o").arg(&renamed));
        check_frames(Command::new(renamed).env("PYTHONHOME", home));
    }

    #[test]
    #[ignore = "cargo xtask ml"]
    fn the_culprit_leads_by_live_bytes() {
        for name in ["numba_workers.py", "jax_keys.py"] {
            let Some(python) = python("jit").filter(|_| can_trace()) else { return };
            let mut tracer = Tracer::launch(&[], [python.as_os_str(), case(name).as_os_str()]);
            tracer.job.set_patience(std::time::Duration::from_secs(600));
            let report = tracer.finish();
            // At exit Python frees much of it again, so the figure is the one at each process's peak.
            let mut by_line = std::collections::BTreeMap::new();
            for site in report.sites().iter().filter(|it| it["allocator_owned"] == false && it["importing"] == false) {
                let own = python_frames(site).into_iter().find(|frame| frame[1].as_str().unwrap().ends_with(name));
                *by_line.entry(own.and_then(|frame| frame[2].as_u64())).or_insert(0) += number(site, "peak_bytes");
            }
            let leader = by_line.iter().max_by_key(|(_, bytes)| **bytes).unwrap().0;
            assert_eq!(*leader, Some(line_marked(&case(name), "# culprit")), "{name}: {by_line:?}");
        }
    }

    #[test]
    #[ignore = "cargo xtask ml"]
    fn a_trainer_and_its_workers_have_whole_stacks() {
        let Some(python) = python("torch").filter(|_| can_trace()) else { return };
        let mut job = Job::ready(Command::new(python).arg(case("train.py")).args(["--steps", "100000"]));
        let tracer = Tracer::attach(job.pid(), &[]);
        // Each line is 100 steps, and the first may be older than the trace.
        (0..3).for_each(|_| drop(job.wait_for("t=")));
        let report = tracer.stop();
        job.signal(Signal::SIGTERM);
        let most_steps = 100 * (job.stdout().matches("step=").count() as u64 + 1);
        assert_eq!((report.processes().len(), &report["lost_events"]), (3, &0.into()));
        for process in report.processes() {
            // A step takes about 6,700 calls in the trainer, and 750 in each worker.
            let (least, most) = if process["pid"] == job.pid() { (6000, 7400) } else { (600, 900) };
            assert!((100 * least..most_steps * most).contains(&number(process, "allocations")), "{process:#}");
            assert_eq!(process["exact"], true);
        }

        let events = |is_it: &dyn Fn(&Value) -> bool| sum(report.sites().iter().filter(|it| is_it(it)), "allocations");
        let was_taken = |site: &Value| site["cut"] != "[no stack: alloctop fell behind]";
        let all = events(&|_| true);
        // These are the first events, which wait while PyTorch's unwind tables are read: about 2% of all.
        let untaken = events(&|site| !was_taken(site));
        assert!(untaken * 20 <= all, "{untaken} of {all} have no stack");
        // And these come in the milliseconds before the interpreter is found.
        let native = events(&|site| was_taken(site) && python_frames(site).is_empty());
        assert!(native * 500 <= all, "{native} of {all} have no Python frames");
        // oneDNN's generated kernels and MKL's hand-written ones have no usable tables, and touch many pages first.
        let is_in_a_kernel = |site: &Value| {
            (site["kind"] == "fault" || site["kind"] == "cow")
                && site["frames"][0]["module"].as_str().is_none_or(|module| module.contains("libmkl"))
        };
        let cut = report.sites().iter().find(|it| !it["cut"].is_null() && was_taken(it) && !is_in_a_kernel(it));
        assert_eq!(cut, None);
        assert!(report.sites_in("Images.__getitem__", "malloc").iter().any(|site| site["pid"] != job.pid()));
    }
}
