//! Whatever befalls alloctop, its target finishes with the right output and nothing is left behind.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::{Duration, Instant};

use alloctop_tests::verdicts::in_parallel;
use alloctop_tests::{
    Job, Signal, Tracer, alloctop, alloctop_path, can_trace, compile, eventually, isolated, library, needs_root,
    number, output_of,
};
use procfs::process::{MMapPath, Process};
use serde_json::Value;

use crate::{C_FLAGS, Watched, assert_counts, go, start, truth};

/// The commands of `bpf` that open an object by its id.
const OPEN_PROGRAM: i32 = 13;
pub const OPEN_MAP: i32 = 14;
const OPEN_LINK: i32 = 30;

/// Whether any of the code that it has mapped differs from its file, as under a breakpoint.
fn has_breakpoints(pid: u32) -> bool {
    let process = Process::new(pid as i32).unwrap();
    let (maps, memory) = (process.maps().unwrap(), process.mem().unwrap());
    maps.iter().filter(|map| map.perms.as_str() == "r-xp" && matches!(map.pathname, MMapPath::Path(_))).any(|map| {
        let ((start, end), offset) = (map.address, map.offset);
        let file = fs::read(format!("/proc/{pid}/map_files/{start:x}-{end:x}")).unwrap();
        let on_disk = &file[offset as usize..file.len().min((offset + end - start) as usize)];
        let mut mapped = vec![0; on_disk.len()];
        memory.read_exact_at(&mut mapped, start).unwrap();
        mapped != on_disk
    })
}

#[track_caller]
fn assert_unharmed(mut job: Job) {
    eventually("the breakpoints to go", || (!has_breakpoints(job.pid())).then_some(()));
    assert_eq!(job.ask("stop", "damaged "), "damaged 0");
    assert!(job.wait().success());
}

/// The programs, maps and links that a process holds, each as the command that opens it by its id, and that id.
pub fn kernel_objects(pid: u32) -> Vec<(i32, u32)> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    let text: String = files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect();
    let ids = |(label, command)| {
        text.lines().filter_map(move |line| Some((command, line.strip_prefix(label)?.trim().parse().ok()?)))
    };
    [("prog_id:", OPEN_PROGRAM), ("map_id:", OPEN_MAP), ("link_id:", OPEN_LINK)].into_iter().flat_map(ids).collect()
}

fn perf_events(pid: u32) -> usize {
    let files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    files.filter(|file| fs::read_link(file.path()).is_ok_and(|it| it.as_os_str() == "anon_inode:[perf_event]")).count()
}

/// The names of the uprobe events that are defined on the machine.
fn uprobe_events() -> Vec<String> {
    let script = "mount -t tracefs none /sys/kernel/tracing 2>/dev/null; cat /sys/kernel/tracing/uprobe_events";
    let listed = output_of(Command::new("unshare").args(["--mount", "sh", "-c", script]));
    listed.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect()
}

fn exists(&(command, id): &(i32, u32)) -> bool {
    let attributes = [id, 0, 0];
    // SAFETY: the pointer is to as many bytes as are named, and the descriptor is ours to close.
    unsafe {
        let descriptor = libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(&attributes));
        descriptor >= 0 && libc::close(descriptor as i32) == 0
    }
}

fn on_jemalloc() -> Job {
    Job::ready(Command::new(compile("steady.c", C_FLAGS)).env("LD_PRELOAD", library("libjemalloc.so.2")))
}

#[test]
fn killed_at_any_moment() {
    needs_root!();
    let jobs = [start("steady.c", &[]), on_jemalloc()];
    let pids = format!("{},{}", jobs[0].pid(), jobs[1].pid());
    let began = Instant::now();
    let first = Tracer::start(["--pid", &pids]);
    let (starting, mut objects) = (began.elapsed(), kernel_objects(first.job.pid()));
    assert!(jobs.iter().all(|job| has_breakpoints(job.pid())) && objects.iter().any(exists));
    drop(first);
    // From early in its start until well after, when auto mode is taking its probes away again.
    for round in 1..=10 {
        let (mode, without) = (["exact", "auto"][round % 2], ["", "", "multi,fexit"][round % 3]);
        let flags = ["--batch", "--mode", mode, "--pid", &pids];
        let mut tracer = Job::spawn(alloctop().env("ALLOCTOP_WITHOUT", without).args(flags));
        std::thread::sleep(starting.min(Duration::from_secs(1)).mul_f64(round as f64 / 6.0));
        objects.extend(kernel_objects(tracer.pid()));
        tracer.signal(Signal::SIGKILL);
        tracer.wait();
    }
    eventually("alloctop's programs, maps and links to go", || (!objects.iter().any(exists)).then_some(()));
    jobs.into_iter().for_each(assert_unharmed);
}

#[test]
fn no_uprobe_event_is_left_defined_however_it_ends() {
    for signal in [Signal::SIGINT, Signal::SIGKILL].into_iter().filter(|_| can_trace()) {
        let (job, before) = (start("steady.c", &[]), uprobe_events());
        let mut tracer = Watched::attach(job.pid(), &[], "multi");
        // Those of other tests may be among them, and go too.
        let mut new = uprobe_events();
        new.retain(|name| !before.contains(name));
        assert!(!new.is_empty());
        tracer.job.signal(signal);
        tracer.job.wait();
        eventually("the definitions to go", || (!uprobe_events().iter().any(|name| new.contains(name))).then_some(()));
        assert_unharmed(job);
    }
}

#[test]
fn killed_under_a_command_that_it_started() {
    needs_root!();
    let mut tracer = Tracer::launch(&[], [compile("steady.c", C_FLAGS)]);
    tracer.job.wait_for("ready");
    tracer.job.signal(Signal::SIGKILL);
    tracer.job.wait();
    assert_eq!(tracer.job.ask("stop", "damaged "), "damaged 0");
}

#[test]
fn stopped_while_its_target_forks_and_finishes() {
    needs_root!();
    let mut job = start("awkward.c", &["forks"]);
    let tracer = Tracer::attach(job.pid(), &[]);
    tracer.job.signal(Signal::SIGSTOP);
    job.close_stdin();
    assert_eq!(job.wait_for("done "), "done 2000");
    assert!(job.wait().success());
    tracer.job.signal(Signal::SIGCONT);
    assert_eq!(tracer.finish().processes().len(), 2001);
}

#[test]
fn out_of_disk() {
    isolated(|| {
        let directory = tempfile::tempdir().unwrap();
        output_of(Command::new("mount").args(["-t", "tmpfs", "-o", "size=256k", "none"]).arg(directory.path()));
        let job = start("steady.c", &[]);
        let mut command = alloctop();
        command.args(["--batch", "--mode", "exact", "--json", "report.json", "-o", "run.alloctop", "--pid"]);
        let mut tracer = Job::spawn(command.arg(job.pid().to_string()).current_dir(&directory));
        tracer.wait_for_stderr("tracing ");
        assert!(fs::write(directory.path().join("filler"), vec![1; 256 << 10]).is_err());
        tracer.signal(Signal::SIGINT);
        assert_eq!(tracer.wait().code(), Some(1));
        assert!(tracer.stderr().contains("No space left"), "{}", tracer.stderr());
        assert_unharmed(job);
        output_of(Command::new("umount").arg(directory.path()));
    });
}

fn attach_and_detach(cycles: usize) {
    needs_root!();
    let jobs = [start("steady.c", &[]), on_jemalloc()];
    let pids = format!("{},{}", jobs[0].pid(), jobs[1].pid());
    // Two at a time, so that one's probes come and go under the other's.
    in_parallel(&["exact", "auto"], 2, |mode| {
        for _ in 0..cycles / 2 {
            assert_eq!(Tracer::start(["--mode", mode, "--pid", &pids]).stop().processes().len(), 2);
        }
    });
    jobs.into_iter().for_each(assert_unharmed);
}

#[test]
fn attached_and_detached_under_load() {
    attach_and_detach(8);
}

#[test]
#[ignore = "cargo xtask ml"]
fn attached_and_detached_200_times_under_load() {
    attach_and_detach(200);
}

#[test]
fn two_on_one_target_both_count_every_call() {
    needs_root!();
    let mut job = start("calls.c", &["family"]);
    let tracers = ["", "multi"].map(|without| Watched::attach(job.pid(), &[], without));
    // One that leaves must not take the others' probes with it.
    Tracer::attach(job.pid(), &[]).stop();
    let truth = go(&mut job);
    tracers.into_iter().for_each(|tracer| assert_counts(&tracer.stop(), &truth));
    assert!(!has_breakpoints(job.pid()));
    assert!(job.finish().success());
}

#[test]
fn a_library_that_is_cut_short_under_it() {
    needs_root!();
    let directory = tempfile::tempdir().unwrap();
    let copy = directory.path().join("calls");
    fs::copy(compile("calls.c", C_FLAGS), &copy).unwrap();
    // A program that is run through the loader can be written to, like a library.
    let mut job = Job::ready(Command::new("/lib64/ld-linux-x86-64.so.2").arg(&copy).arg("family"));
    let tracer = Tracer::attach(job.pid(), &["--stacks", "all"]);
    tracer.job.signal(Signal::SIGSTOP);
    job.close_stdin();
    let truth = truth(&mut job);
    assert!(job.wait().success());
    File::options().write(true).open(&copy).unwrap().set_len(0).unwrap();
    tracer.job.signal(Signal::SIGCONT);
    assert_counts(&tracer.finish(), &truth);
}

#[test]
fn out_of_descriptors_it_says_so_and_probes_again_once_there_are_some() {
    needs_root!();
    let limited = |files: u32| {
        let mut command = Command::new("prlimit");
        command.arg(format!("--nofile={files}")).arg(alloctop_path());
        command
    };
    // With perf events each process takes one for each probe.
    let script = r#"for i in 1 2 3 4 5 6 7 8; do sleep 600 & all="$all $!"; done; echo ready
        read go; kill $all; wait; echo fewer; read go; "$0" family; true"#;
    let mut job = Job::ready(Command::new("sh").args(["-c", script]).arg(compile("calls.c", C_FLAGS)));
    let mut refused = Job::spawn(limited(40).args(["--pid", &job.pid().to_string()]));
    assert!(refused.wait().code() == Some(1) && refused.stderr().contains("ulimit -n"), "{}", refused.stderr());

    let tracer = Watched::attach_with(limited(256), job.pid(), &[], "multi");
    job.ask("go", "fewer");
    // The shell alone has as many perf events as there are probes, and each of those has a link.
    let links = || kernel_objects(tracer.job.pid()).iter().filter(|(command, _)| *command == OPEN_LINK).count();
    eventually("the events of the dead to be closed", || (perf_events(tracer.job.pid()) < links()).then_some(()));
    job.ask("go", "ready");
    let is_probed =
        |it: &Value| it["command"].as_str().unwrap().ends_with("calls family") && it["allocations"].is_u64();
    tracer.wait_until("the last child's probes", |report| report.processes().iter().any(is_probed));
    let truth = go(&mut job);
    let report = tracer.stop();
    report.assert_notice("too many open files");
    assert!(report.processes().iter().any(|process| process["allocations"].is_null()));
    // It does not count what it allocates before it is ready, which may come before its probes or after. Two of those
    // blocks are freed later, and the frees are matched if they were seen. At most two others stay.
    let seen = report.process(number(&truth, "pid") as u32);
    let own = number(&truth, "allocations") + number(&truth, "unmatched_frees") - number(seen, "unmatched_frees");
    assert!((own..=own + 2).contains(&number(seen, "allocations")), "{own}: {seen:#}");
}
