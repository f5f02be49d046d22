//! `--all` and `--cgroup`, each in a pid namespace of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use alloctop_tests::{
    Job, Report, Terminal, alloctop, assert_fails, compile, eventually, isolated, number, proc_file, skip, stdout_of,
};
use rstest::rstest;

use crate::{C_FLAGS, Watched, assert_counts, start, truth};

/// Returns the pid of whoever answered.
fn ask(job: &mut Job, order: &str) -> u32 {
    job.ask(order, "did ")[4..].parse().unwrap()
}

pub fn keeps_some(job: &mut Job, tracer: &Watched, pid: u32) -> serde_json::Value {
    tracer.wait_for_probes(pid);
    ask(job, "keep");
    job.send("tell");
    let truth = truth(job);
    job.wait_for("did ");
    truth
}

fn pids(report: &Report) -> Vec<u32> {
    report.processes().iter().map(|process| number(process, "pid") as u32).collect()
}

#[rstest]
fn all_counts_the_calls_of_old_and_new_processes_and_never_its_own(#[values("exact", "auto")] mode: &str) {
    isolated(|| {
        let mut old = start("member.c", &[]);
        let tracer = Watched::start(alloctop(), &["--all", "--mode", mode], "");
        let own_pid = tracer.job.pid();
        let mut new = start("member.c", &[]);
        let child = ask(&mut new, "fork");
        let pid = old.pid();
        let truths = [keeps_some(&mut old, &tracer, pid), keeps_some(&mut new, &tracer, child)];
        let report = tracer.stop();
        for truth in &truths {
            let process = report.process(number(truth, "pid") as u32);
            for field in ["allocations", "live_bytes"] {
                assert_eq!(process[field], truth[field], "{mode}: {process:#}");
            }
        }
        assert!(pids(&report).contains(&1) && !pids(&report).contains(&own_pid), "{:?}", pids(&report));
        assert!(report.processes().iter().all(|process| process["ppid"] != own_pid));
        assert_eq!((&report["all"], &report["mode"]), (&true.into(), &mode.into()));
    });
}

#[test]
fn bare_alloctop_puts_the_growing_process_first_and_a_key_traces_its_calls() {
    isolated(|| {
        let directory = tempfile::tempdir().unwrap();
        let (mut bystander, mut grower) = (start("member.c", &[]), start("member.c", &[]));
        ask(&mut grower, "grow");
        let mut terminal = Terminal::spawn(alloctop().current_dir(&directory).args(["-o", "run.alloctop"]));
        terminal.wait_for(" light ");
        terminal.wait_until("the grower in the first row", |screen| {
            let first = screen.lines().skip_while(|line| !line.contains("GROWTH")).nth(2).unwrap_or_default();
            first.trim_start().starts_with(&format!("{} ", grower.pid())) && first.contains("MiB/min")
        });
        assert!(!proc_file(grower.pid(), "maps").contains("[uprobes]"));
        terminal.press("j");
        terminal.wait_for(&format!("pid {}", grower.pid()));
        terminal.press("c");
        terminal.wait_for("ALLOC/s");
        let recording = directory.path().join("run.alloctop");
        let allocations = |job: &Job| Report::replay([&recording]).process(job.pid())["allocations"].clone();
        eventually("the grower's calls", || {
            ask(&mut bystander, "keep");
            allocations(&grower).as_u64().filter(|&calls| calls > 0)
        });
        terminal.press("C");
        terminal.wait_for(" light ");
        terminal.press("q");
        assert!(terminal.wait().success());
        assert!(allocations(&bystander).is_null());
        assert!(!proc_file(bystander.pid(), "maps").contains("[uprobes]"));
        let text = stdout_of(alloctop().arg("report").arg(&recording).args(["--format", "text"]));
        let first = text.lines().skip_while(|line| !line.contains("GROWTH")).nth(1).unwrap();
        assert!(first.trim_start().starts_with(&format!("{} ", grower.pid())), "{text}");
    });
}

/// A cgroup of the test's own in a hierarchy that is mounted for it, with one cgroup below it and one beside it.
struct Groups {
    mount: tempfile::TempDir,
    name: String,
}

impl Groups {
    fn new(options: &[&str]) -> Option<Self> {
        let mount = tempfile::tempdir().unwrap();
        if !Command::new("mount").args(options).arg("none").arg(mount.path()).status().unwrap().success() {
            skip("this kernel has no such cgroups");
            return None;
        }
        let name = format!("alloctop-test{}", mount.path().file_name().unwrap().display());
        let groups = Self { mount, name };
        ["job/step", "other"].iter().for_each(|below| fs::create_dir_all(groups.path(below)).unwrap());
        Some(groups)
    }

    fn path(&self, below: &str) -> PathBuf {
        self.mount.path().join(&self.name).join(below)
    }

    fn take_in(&self, below: &str, job: &mut Job) {
        ask(job, &format!("join {}", self.path(below).join("cgroup.procs").display()));
    }

    /// As a container's runtime or a scheduler does: a shell joins, counts to `delay`, and becomes `member.c`.
    fn start_inside(&self, below: &str, delay: usize) -> Job {
        let script = r#"echo 0 > "$0"; i=0; while [ $i -lt $2 ]; do i=$((i + 1)); done; exec "$1""#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).arg(self.path(below).join("cgroup.procs")).arg(compile("member.c", C_FLAGS));
        Job::ready(shell.arg(delay.to_string()))
    }
}

impl Drop for Groups {
    fn drop(&mut self) {
        for below in ["job/step", "job", "other", ""] {
            // A killed process leaves its cgroup a moment later.
            let is_busy = |error: std::io::Error| error.raw_os_error() == Some(libc::EBUSY);
            eventually("an empty cgroup", || (!fs::remove_dir(self.path(below)).is_err_and(is_busy)).then_some(()));
        }
        Command::new("umount").arg(self.mount.path()).status().unwrap();
    }
}

fn follows_membership(mount_options: &[&str], named: impl Fn(&Groups) -> PathBuf) {
    let Some(groups) = Groups::new(mount_options) else { return };
    let [mut first, mut joiner, mut leaver, mut outsider] = [(); 4].map(|()| start("member.c", &[]));
    groups.take_in("job", &mut first);
    groups.take_in("job/step", &mut leaver);
    groups.take_in("other", &mut outsider);
    let tracer = Watched::start(alloctop(), &["--cgroup", named(&groups).to_str().unwrap()], "");

    groups.take_in("job/step", &mut joiner);
    let [child, joiner_pid, leaver_pid] = [ask(&mut first, "fork"), joiner.pid(), leaver.pid()];
    let truths = [
        keeps_some(&mut first, &tracer, child),
        keeps_some(&mut joiner, &tracer, joiner_pid),
        keeps_some(&mut leaver, &tracer, leaver_pid),
    ];
    groups.take_in("job", &mut joiner);
    groups.take_in("other", &mut leaver);
    tracer.wait_for_process(leaver_pid, "it to have left", |process| process["left_ns"].is_u64());
    ask(&mut leaver, "keep");
    let leavers_child = ask(&mut leaver, "fork");

    first.close_stdin();
    joiner.close_stdin();
    let report = tracer.finish();
    truths.iter().for_each(|truth| assert_counts(&report, truth));
    let mut listed = pids(&report);
    listed.sort_unstable();
    assert_eq!(listed, [first.pid(), joiner_pid, leaver_pid, child], "not {} or {leavers_child}", outsider.pid());
    assert_eq!((&report["ending"], &report.process(leaver_pid)["exited"]), (&"all_exited".into(), &false.into()));
    assert!(number(report.process(joiner_pid), "started_ns") > 0 && report.process(joiner_pid)["left_ns"].is_null());
    assert!(Path::new(report["cgroup"].as_str().unwrap()).ends_with(format!("{}/job", groups.name)));
    assert!(leaver.finish().success());
}

#[test]
fn a_v1_cgroup_is_followed_as_processes_join_and_leave() {
    isolated(|| follows_membership(&["-t", "cgroup", "-o", "none,name=alloctop-test"], |groups| groups.path("job")));
}

#[test]
fn a_v2_cgroup_is_found_by_its_name_and_followed() {
    isolated(|| follows_membership(&["-t", "cgroup2"], |groups| format!("/{}/job", groups.name).into()));
}

#[test]
fn an_empty_cgroup_is_waited_for_and_anything_else_is_refused() {
    isolated(|| {
        let Some(groups) = Groups::new(&["-t", "cgroup2"]) else { return };
        for wrong in [groups.path("missing"), "/usr".into(), groups.path("job/cgroup.procs")] {
            assert_fails(alloctop().arg("--cgroup").arg(wrong), 1, "/proc/PID/cgroup");
        }
        let tracer = Watched::start(alloctop(), &["--cgroup", groups.path("job").to_str().unwrap()], "");
        tracer.wait_until("a second with nobody", |report| number(report, "duration_ns") > 1_000_000_000);
        let mut job = groups.start_inside("job", 0);
        let pid = job.pid();
        let truth = keeps_some(&mut job, &tracer, pid);
        let report = tracer.stop();
        assert_eq!((pids(&report), &report.process(pid)["live_bytes"]), (vec![pid], &truth["live_bytes"]));
    });
}

#[test]
fn a_joiner_is_probed_wherever_in_its_exec_it_is_found() {
    isolated(|| {
        let Some(groups) = Groups::new(&["-t", "cgroup2"]) else { return };
        let tracer = Watched::start(alloctop(), &["--cgroup", groups.path("job").to_str().unwrap()], "");
        let mut jobs: Vec<Job> = (0..60).map(|number| groups.start_inside("job", number * 10)).collect();
        jobs.iter().for_each(|job| tracer.wait_for_probes(job.pid()));
        // Those may have been the shell's probes.
        eventually("calls of them all", || {
            jobs.iter_mut().for_each(|job| _ = ask(job, "keep"));
            let report = tracer.report()?;
            jobs.iter().all(|job| report.process(job.pid())["live_bytes"].as_u64() >= Some(3210)).then_some(())
        });
        let report = tracer.stop();
        assert!(!report.has_notice("C library"), "{:#}", report["notices"]);
    });
}
