use alloctop_tests::{Report, Tracer, compile, functions, isolated, needs_root, number, program, sum};
use serde_json::Value;

use crate::{go, start};

pub fn site_of(report: &Report, size: u64) -> &Value {
    let found = report.sites().iter().find(|site| site["kind"] == "malloc" && site["allocated_bytes"] == size);
    found.unwrap_or_else(|| panic!("no site allocated {size} bytes"))
}

/// The number of the line that ends in this comment.
pub fn line_marked(path: &std::path::Path, mark: &str) -> u64 {
    std::fs::read_to_string(path).unwrap().lines().position(|line| line.ends_with(mark)).unwrap() as u64 + 1
}

#[track_caller]
fn assert_whole(site: &Value, in_order: &[&str]) {
    let names = functions(site);
    let mut rest = names.iter();
    assert!(in_order.iter().all(|wanted| rest.any(|name| name == wanted)), "{in_order:?} is not in {names:?}");
    assert!(site["cut"].is_null(), "{names:?}");
}

#[test]
fn stacks_are_whole_without_frame_pointers_or_say_why_not() {
    // Gapless, so that the child that lives for a millisecond is seen at all.
    isolated(|| {
        let plugin = |name| compile("plugin.c", &["-O2", "-shared", "-fPIC", "-s", name]);
        let (first, second) = (plugin("-DNAME=in_first"), plugin("-DNAME=in_other"));
        let mut job = start("depths.c", &["all", first.to_str().unwrap(), second.to_str().unwrap()]);
        let tracer = Tracer::attach(job.pid(), &["--stacks", "all", "--gapless"]);
        job.ask("go", "done");
        let report = tracer.stop();
        std::fs::remove_file(format!("/tmp/perf-{}.map", job.pid())).unwrap();
        let site = |size| site_of(&report, size);

        assert_whole(site(1001), &[&["keep"], &["descend"; 300][..], &["main", "_start"]].concat());
        assert!(site(1002)["cut"].as_str().unwrap().contains("deeper than"));
        assert!(functions(site(1002)).len() > 500);
        assert_whole(site(1003), &["keep", "with_a_hole", "main", "_start"]);
        assert_whole(site(1004), &["keep", "realigned", "main", "_start"]);
        assert_whole(site(1005), &["keep", "compare", "main", "_start"]);
        assert_whole(site(1006), &["keep", "descend", "in_thread"]);
        assert_whole(site(1010), &["keep", "handler", "main", "_start"]);
        // The second library is loaded where the first one was.
        assert_whole(site(1007), &["in_first", "enter", "from_plugin", "main"]);
        assert_whole(site(1008), &["in_other", "enter", "from_plugin", "main"]);
        assert_whole(site(1009), &["in_first", "enter", "from_plugin", "_start"]);
        assert_ne!(site(1009)["pid"], job.pid());
        assert_eq!(site(1009)["frames"][0]["module"], first.to_str().unwrap());

        let with_frame_pointer = functions(site(1011));
        assert_eq!(with_frame_pointer[..2], ["keep", "compiled kernel 1011"]);
        assert!(with_frame_pointer.contains(&"through_generated_code") && with_frame_pointer.ends_with(&["_start"]));
        assert_eq!(functions(site(1012)), ["keep", "compiled kernel 1012", "[cut: code without unwind tables]"]);

        // Inside malloc the return address is the kernel's trampoline.
        let mapping = report.sites_in("keep", "mmap").into_iter().find(|site| number(site, "live_bytes") > 40 << 20);
        assert_whole(mapping.unwrap(), &["keep", "main", "_start"]);
    });
}

#[test]
fn names_are_demangled_with_files_lines_and_inlined_frames() {
    needs_root!();
    let mut job = start("operators.cpp", &[]);
    let tracer = Tracer::attach(job.pid(), &["--stacks", "all"]);
    go(&mut job);
    let report = tracer.stop();
    let frames = site_of(&report, 4321)["frames"].as_array().unwrap();
    assert!(frames[0]["function"].as_str().unwrap().starts_with("operator new"), "{frames:#?}");
    for (frame, name, mark) in
        [(&frames[1], "inlined_helper", "// inlined"), (&frames[2], "calls_the_helper", "// caller")]
    {
        assert!(frame["function"].as_str().unwrap().starts_with(name), "{frames:#?}");
        assert!(frame["file"].as_str().unwrap().ends_with("operators.cpp"));
        assert_eq!(frame["line"], line_marked(&program("operators.cpp"), mark));
    }
    assert!(functions(site_of(&report, 50 * 8)).iter().any(|name| name.contains("store::make<long>")));
}

#[test]
fn samples_are_unbiased_by_count_and_by_bytes_and_say_that_they_are_samples() {
    needs_root!();
    let mut job = start("depths.c", &["sampled"]);
    let tracer = Tracer::attach(job.pid(), &[]);
    job.ask("go", "done");
    let report = tracer.stop();
    // Each estimate rests on several hundred samples at the least, so a fifth is more than five deviations.
    for (function, calls, size) in [("frequent", 200_000, 16), ("bulky", 10_000, 60_000)] {
        let sites = report.sites_in(function, "malloc");
        let estimate = sum(sites.clone(), "allocations");
        assert!(estimate.abs_diff(calls) < calls / 5, "{function}: {estimate}");
        assert_eq!(sum(sites.clone(), "allocated_bytes"), estimate * size);
        assert_eq!(sites[0]["exact"], false);
    }
    let large = report.sites_in("large", "malloc");
    assert_eq!((number(large[0], "allocations"), &large[0]["exact"]), (100, &true.into()));
    assert_eq!(report.process(job.pid())["allocations"], 210_101);
}
