//! The test takes up all the room in one of alloctop's maps, and gives it back. That is reported, and figures recover.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process::Command;

use alloctop_tests::{Job, Report, can_trace, compile, needs_root, number, sum};

use crate::mishaps::{OPEN_MAP, kernel_objects};
use crate::{C_FLAGS, Watched, start};

const UPDATE: i32 = 2;
const DELETE: i32 = 3;
const DESCRIBE: i32 = 15;
/// Above any pid.
const FIRST_UNUSED_KEY: u32 = 1 << 30;
/// What one `keep` of `recorded.c` leaves live.
const KEPT_BYTES: u64 = 100 * 1000;

struct Map {
    descriptor: OwnedFd,
    value_bytes: usize,
    entries: u32,
}

/// # Safety
/// Each pointer among the attributes must be valid for what the command does with it.
unsafe fn bpf(command: i32, attributes: &mut [u64]) -> i64 {
    // SAFETY: the caller vouches for the pointers.
    unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size_of_val(attributes)) }
}

impl Map {
    fn of(tracer: &Watched, name: &str) -> Self {
        let maps = kernel_objects(tracer.job.pid()).into_iter().filter(|&(command, _)| command == OPEN_MAP);
        let mut named = maps.filter_map(|(_, id)| {
            // The start of `bpf_map_info`: type, id, key size, value size, entries, flags and name.
            let mut info = [0_u32; 10];
            // SAFETY: the descriptor is new, and the one pointer is to as many bytes as are named.
            let descriptor = unsafe {
                let descriptor = bpf(OPEN_MAP, &mut [id.into()]);
                assert!(descriptor >= 0);
                bpf(DESCRIBE, &mut [descriptor as u64 | (size_of_val(&info) as u64) << 32, info.as_mut_ptr() as u64]);
                OwnedFd::from_raw_fd(descriptor as i32)
            };
            let found = info[6..].iter().flat_map(|word| word.to_ne_bytes()).take_while(|&byte| byte != 0);
            found.eq(name.bytes()).then(|| Self { descriptor, value_bytes: info[3] as usize, entries: info[4] })
        });
        named.next().unwrap_or_else(|| panic!("alloctop has no map {name}"))
    }

    /// Without a `first_byte` for the value, the entry is deleted.
    fn set(&self, key: u32, first_byte: Option<u8>) -> bool {
        let mut value = vec![0; self.value_bytes];
        value[0] = first_byte.unwrap_or(0);
        let (command, value) = if first_byte.is_some() { (UPDATE, value.as_ptr() as u64) } else { (DELETE, 0) };
        // SAFETY: the key and the value have the map's sizes.
        unsafe { bpf(command, &mut [self.descriptor.as_raw_fd() as u64, &raw const key as u64, value]) == 0 }
    }

    fn filled(self) -> Self {
        assert!((0..=self.entries).any(|index| !self.set(FIRST_UNUSED_KEY + index, Some(0))));
        self
    }

    fn empty(self) {
        assert!((0..self.entries).take_while(|index| self.set(FIRST_UNUSED_KEY + index, None)).count() > 0);
    }
}

fn keep(job: &mut Job) {
    job.ask("keep", "done");
}

fn kept(report: &Report) -> u64 {
    sum(report.sites_in("keep_blocks", "malloc"), "live_bytes")
}

/// A shell that runs the command after a line of input.
fn shell(command: &str, argument: impl AsRef<std::ffi::OsStr>) -> Job {
    let script = format!("echo waiting; read go; {command}; true");
    let mut job = Job::spawn(Command::new("sh").args(["-c", &script]).arg(argument));
    job.wait_for("waiting");
    job
}

#[test]
fn of_threads() {
    for without in ["", "multi"].into_iter().filter(|_| can_trace()) {
        let mut job = start("recorded.c", &[]);
        job.ask("nothing", "done");
        let tracer = Watched::attach(job.pid(), &["--stacks", "all"], without);
        let threads = Map::of(&tracer, "THREADS").filled();
        keep(&mut job);
        threads.empty();
        keep(&mut job);
        let report = tracer.stop();
        let process = report.process(job.pid());
        assert_eq!([number(process, "lost_events"), number(process, "allocations")], [100, 100], "{process:#}");
        assert_eq!((kept(&report), &process["exact"]), (KEPT_BYTES, &false.into()));
        report.assert_notice("too many threads");
    }
}

#[test]
fn of_processes() {
    needs_root!();
    let mut job = shell(r#""$0""#, compile("recorded.c", C_FLAGS));
    let tracer = Watched::attach(job.pid(), &["--stacks", "all"], "");
    let processes = Map::of(&tracer, "PROCESSES").filled();
    job.ask("go", "ready");
    keep(&mut job);
    tracer.wait_until("the notice", |report| report.has_notice("not followed") && report.processes().len() == 1);
    processes.empty();
    tracer.wait_until("the child", |report| report.processes().get(1).is_some_and(|it| it["allocations"].is_u64()));
    keep(&mut job);
    let report = tracer.stop();
    assert_eq!((kept(&report), number(&report, "lost_events")), (KEPT_BYTES, 1));
    assert_eq!(report.processes()[1]["exact"], false);
}

#[test]
fn of_processes_in_the_last_moment() {
    needs_root!();
    let mut job = shell(r#""$0""#, "/bin/true");
    let mut tracer = Watched::attach(job.pid(), &[], "");
    Map::of(&tracer, "PROCESSES").filled();
    job.send("go");
    tracer.job.wait();
    let report = tracer.stop();
    assert!(report["lost_events"] == 1 && report.has_notice("not followed"), "{:#}", report["notices"]);
}

#[test]
fn of_interpreters() {
    needs_root!();
    let script = "import time\ndef work(): bytearray(2_000_000)\nwhile True: work(); time.sleep(0.05)";
    let mut job = shell(r#"/usr/bin/python3 -c "$0""#, script);
    let tracer = Watched::attach(job.pid(), &[], "");
    let pythons = Map::of(&tracer, "PYTHONS").filled();
    job.send("go");
    let has_frames = |report: &Report| !report.sites_in("work", "malloc").is_empty();
    tracer.wait_until("the notice", |report| report.has_notice("lack their Python frames") && !has_frames(report));
    pythons.empty();
    tracer.wait_until("Python frames", has_frames);
}

#[test]
fn of_scratch_slots() {
    needs_root!();
    let mut job = start("recorded.c", &[]);
    let tracer = Watched::attach(job.pid(), &["--stacks", "all"], "");
    let slots = Map::of(&tracer, "SCRATCH");
    for claimed in [1, 0] {
        assert!((0..slots.entries).all(|slot| slots.set(slot, Some(claimed))));
        keep(&mut job);
    }
    let report = tracer.stop();
    let without_stack = sum(report.sites_in("[no stack: alloctop fell behind]", "malloc"), "live_bytes");
    assert_eq!((kept(&report), without_stack), (KEPT_BYTES, KEPT_BYTES));
    report.assert_notice("counted without one");
}
