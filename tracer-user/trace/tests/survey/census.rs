//! The census against `mallinfo` and `malloc_trim`.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use alloctop_core::model::{Census, SizeClass};
use alloctop_tests::glibcs;
use alloctop_trace::allocators::glibc::heap::{Chunk, State, Visitor};
use alloctop_trace::survey::Surveyor;
use rstest::rstest;

use crate::target::{MIB, Program, Target, assert_near, rollup};

/// Heaps to build, each with the bytes that the program takes with `sbrk` in the middle of it.
const HEAPS: [(&str, u64); 7] = [
    ("nothing", 0),
    ("fragment mapped fastbins", 0),
    ("thread big-thread thread fragment", 0),
    ("fragment foreign-sbrk fragment foreign-sbrk", 3 * MIB),
    ("fragment block-brk mapped fragment fragment thread", 0),
    ("block-brk fragment mapped", 0),
    ("fragment foreign-sbrk fragment block-brk fragment", 3 * MIB),
];

fn census_of(target: &Target, what: &str) -> Census {
    let survey = target.survey();
    survey.census.unwrap_or_else(|| panic!("{what}: {:?}", survey.no_census))
}

/// A heap at rest must be read to the byte.
fn check_heaps(name: &str, program: &Program, tunables: &str) {
    for (commands, foreign) in HEAPS {
        // That release's mallinfo leaves out the thread arenas.
        if name.ends_with("2.12") && commands.contains("thread") {
            continue;
        }
        // With this tunable malloc leaves brk to others.
        let foreign = if tunables.ends_with("hugetlb=2") { 0 } else { foreign };
        let (mut target, what) = (program.start(tunables), format!("{name}, {commands}"));
        let (pid, mallinfo) = target.run(commands);
        let census = census_of(&target, &what);
        assert_eq!((census.counters, census.unread), (mallinfo, 0), "{what}");
        let in_blocks: u64 = census.sizes.iter().map(|blocks| blocks.bytes).sum();
        assert_near(&what, in_blocks + foreign, mallinfo.in_use + mallinfo.mmapped, 32 << 10);

        let before = rollup(pid, "Anonymous:");
        let (_, mallinfo) = target.run("trim");
        let returned = before.saturating_sub(rollup(pid, "Anonymous:"));
        let trimmed = census_of(&target, &what);
        assert_eq!(trimmed.counters, mallinfo, "{what}, trimmed");
        // With huge pages glibc rounds what it trims from the top, and the kernel may refill the holes.
        if tunables.is_empty() {
            assert_near(&format!("{what}: trimmable"), census.trimmable, returned, 16 << 10);
            assert_near(&format!("{what}: resident"), census.resident_free - trimmed.resident_free, returned, 64 << 10);
        }
    }
}

#[rstest]
#[case::the_hosts_glibc(&[], "")]
#[case::a_stripped_static_executable(&["-static", "-s"], "")]
#[case::transparent_huge_pages(&[], "glibc.malloc.hugetlb=1")]
#[case::reserved_huge_pages(&[], "glibc.malloc.hugetlb=2")]
fn is_read_to_the_byte(#[case] flags: &[&str], #[case] tunables: &str) {
    check_heaps("host", &Program::build(flags), tunables);
}

#[test]
#[ignore = "needs unpacked glibcs in ALLOCTOP_GLIBCS"]
fn every_glibc_is_read_to_the_byte() {
    let roots = glibcs::roots().expect("ALLOCTOP_GLIBCS to be set; see docs/contributing.md");
    // A program linked against the oldest runs on them all.
    let oldest = roots.iter().find(|root| root.join("usr/include/malloc.h").exists()).expect("a glibc with headers");
    for root in &roots {
        let libraries = &glibcs::find(root, "libc.so.6").parent().unwrap().to_owned();
        let program = Program::build(&link_flags(oldest, libraries).iter().map(String::as_str).collect::<Vec<_>>());
        let target = program.start("");
        let maps = alloctop_tests::proc_file(target.job.pid(), "maps");
        let libc = libraries.join("libc.so.6").canonicalize().unwrap();
        assert!(maps.contains(libc.to_str().unwrap()), "it runs on another glibc:\n{maps}");
        check_heaps(&root.display().to_string(), &program, "");
    }
}

fn link_flags(sysroot: &Path, libraries: &Path) -> Vec<String> {
    let (sysroot, libraries) = (sysroot.display(), libraries.display());
    vec![
        format!("--sysroot={sysroot}"),
        format!("-B{sysroot}/usr/lib64"),
        format!("-Wl,--dynamic-linker={libraries}/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath={libraries}"),
    ]
}

#[test]
fn sizes_that_pile_up_show_in_their_classes() {
    let mut target = Program::build(&[]).start("");
    target.run("nothing");
    let count = |target: &Target, size| {
        let census = census_of(target, "pile");
        census.sizes.iter().find(|blocks| blocks.class == SizeClass::of_request(size)).map_or(0, |blocks| blocks.count)
    };
    let before = [200, 5000, 4 * MIB].map(|size| count(&target, size));
    target.run("pile mapped");
    let after = [200, 5000, 4 * MIB].map(|size| count(&target, size));
    assert_eq!([0, 1, 2].map(|index| after[index] - before[index]), [5000, 5000, 5]);
}

#[test]
fn a_heap_under_churn_is_read_within_two_percent() {
    let mut target = Program::build(&[]).start("");
    target.run("fragment-gigabyte churn churn");
    for _ in 0..5 {
        let census = census_of(&target, "churn");
        let (_, mallinfo) = target.run("nothing");
        assert_near("in use", census.counters.in_use, mallinfo.in_use, mallinfo.in_use / 50);
        assert_near("free", census.counters.free, mallinfo.free, mallinfo.free / 50);
    }
}

#[derive(Default)]
struct Tiling {
    next: u64,
    bytes: u64,
}

impl Visitor for Tiling {
    fn segment(&mut self, range: std::ops::Range<u64>) {
        self.next = range.start;
    }

    fn chunk(&mut self, chunk: Chunk) {
        if !matches!(chunk.state, State::Fast | State::Mapped) {
            assert_eq!(chunk.address, self.next);
            self.next += chunk.size;
            self.bytes += chunk.size;
        }
    }
}

#[test]
fn a_visitor_sees_each_byte_of_the_arenas_once() {
    let mut target = Program::build(&[]).start("");
    let (pid, mallinfo) = target.run("fragment big-thread mapped");
    let (_, tiling) = Surveyor::new(pid).unwrap().full_with(&AtomicBool::new(false), Tiling::default).unwrap();
    assert_eq!(tiling.bytes, mallinfo.in_use + mallinfo.free);
}
