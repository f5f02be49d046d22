//! Recordings of real processes, and the ways in which a night can go wrong.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink};
use std::os::unix::process::CommandExt;
use std::process::{Command, Output};

use alloctop_tests::{
    Cgroup, Job, Report, Signal, Tracer, alloctop, alloctop_path, compile, eventually, isolated, needs_root, number,
    output_of, skip, stdout_of, sum,
};
use tempfile::TempDir;

/// What one `keep` command leaves live.
const KEPT_BYTES: u64 = 100 * 1000;
const USER: u32 = 4321;

/// A job that is being recorded. It runs from a copy in `directory`.
struct Night {
    job: Job,
    tracer: Tracer,
    directory: TempDir,
}

impl Night {
    fn start() -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), "run.alloctop")
    }

    fn start_in(directory: TempDir, recording: &str) -> Self {
        let program = directory.path().join("recorded");
        // A file that this process has open for writing could not be run while another test forks.
        output_of(Command::new("cp").arg(compile("recorded.c", &["-O1", "-g", "-pthread"])).arg(&program));
        let job = Job::ready(&mut Command::new(program));
        let recording = directory.path().join(recording);
        let tracer = Tracer::attach(job.pid(), &["--stacks", "all", "-o", recording.to_str().unwrap()]);
        Self { job, tracer, directory }
    }

    fn ask(&mut self, command: &str) {
        self.job.ask(command, "done");
    }

    fn stop(&mut self) -> Report {
        self.tracer.job.signal(Signal::SIGINT);
        self.tracer.wait().1
    }

    fn run(&self, arguments: &str) -> Output {
        alloctop().args(arguments.split(' ')).current_dir(&self.directory).output().unwrap()
    }

    fn report(&self, arguments: &str) -> Report {
        Report::parse(text(self.run(&format!("report --format json {arguments}"))).as_bytes())
    }

    /// Reads the file while it is being written, until it shows this much.
    fn wait_until_recorded(&self, recording: &str, bytes: u64) -> Report {
        eventually("the blocks to be recorded", || {
            let output = self.run(&format!("report --format json {recording}"));
            output.status.success().then(|| Report::parse(&output.stdout)).filter(|report| kept(report) == bytes)
        })
    }
}

fn text(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn kept(report: &Report) -> u64 {
    sum(report.sites_in("keep_blocks", "malloc"), "live_bytes")
}

#[test]
fn the_report_of_a_recording_equals_the_live_one() {
    needs_root!();
    let mut night = Night::start();
    night.ask("keep");
    let first = number(&night.wait_until_recorded("run.alloctop", KEPT_BYTES), "duration_ns");
    ["churn", "fork", "keep", "keep"].iter().for_each(|command| night.ask(command));
    let live = night.stop();

    assert_eq!(kept(&live), 3 * KEPT_BYTES);
    assert_eq!(night.report("run.alloctop"), live);
    assert_eq!(text(night.run("report run.alloctop")), night.tracer.job.stdout());
    assert_eq!(kept(&night.report(&format!("run.alloctop --from {first}ns"))), 2 * KEPT_BYTES);
    assert_eq!(kept(&night.report(&format!("run.alloctop --to {first}ns"))), KEPT_BYTES);
}

#[test]
fn two_runs_differ_only_where_they_did_something_else() {
    needs_root!();
    let (mut before, mut after) = (Night::start(), Night::start());
    ["churn", "keep"].iter().for_each(|command| before.ask(command));
    ["churn", "keep", "keep"].iter().for_each(|command| after.ask(command));
    before.stop();
    after.stop();
    let other = before.directory.path().join("run.alloctop");
    let diff = text(after.run(&format!("diff {} run.alloctop --metric count --format json", other.display())));
    let mut stacks = Report::parse(diff.as_bytes())["stacks"].as_array().unwrap().clone();
    stacks.retain(|stack| stack["kind"] == "malloc");
    assert_eq!(stacks.len(), 1, "{diff}");
    assert_eq!((stacks[0]["lead"]["function"].as_str(), number(&stacks[0], "change")), (Some("keep_blocks"), 100));
}

#[test]
fn a_recording_survives_kill_9() {
    needs_root!();
    let mut night = Night::start();
    night.ask("keep");
    night.wait_until_recorded("run.alloctop", KEPT_BYTES);
    night.tracer.job.signal(Signal::SIGKILL);
    night.tracer.job.wait();
    night.ask("keep");

    let report = night.report("run.alloctop");
    assert_eq!((kept(&report), report["ending"].as_str()), (KEPT_BYTES, Some("abrupt")));
    assert!(text(night.run("report run.alloctop")).contains("alloctop was killed"));
}

#[test]
fn an_oom_kill_is_recorded_with_the_memory_that_caused_it() {
    needs_root!();
    let Some(cgroup) = Cgroup::limited_to(64 << 20) else { return skip("it needs to make a memory cgroup") };
    let mut night = Night::start();
    cgroup.set("cgroup.procs", night.job.pid().into()).unwrap();
    night.job.send("hog");
    night.tracer.wait();

    let report = night.report("run.alloctop");
    assert_eq!(report.process(night.job.pid())["exit"]["oom_killed"], true);
    let held = sum(report.sites_in("take_megabytes", "malloc"), "live_bytes") >> 20;
    assert!((55..=66).contains(&held), "{held} MiB");
    assert!(text(night.run("report run.alloctop")).contains("the OOM killer ended"));
}

#[test]
fn every_report_of_an_oom_kill_shows_the_moment_before_it() {
    needs_root!();
    let Some(cgroup) = Cgroup::limited_to(64 << 20) else { return skip("it needs to make a memory cgroup") };
    let mut night = Night::start();
    cgroup.set("cgroup.procs", night.job.pid().into()).unwrap();
    night.job.send("leak");
    let (_, report) = night.tracer.wait();

    let process = report.process(night.job.pid());
    assert_eq!((&process["exit"]["oom_killed"], &process["limit"]["bytes"]), (&true.into(), &(64 << 20).into()));
    let census = number(&process["census"], "in_use");
    let leaked = sum(report.sites_in("leak_slowly", "malloc"), "live_bytes");
    for bytes in [number(&process["memory"], "rss"), number(&process["memory"], "pss"), census, leaked] {
        assert!((40..=70).contains(&(bytes >> 20)), "{process:#}");
    }
    let finding = &report["findings"][0];
    assert_eq!((&finding["cause"], &finding["severity"]), (&"leak".into(), &"problem".into()), "{finding:#}");
    text(night.run("report run.alloctop --format html -o run.html"));
    let unpack = r#"sed -n 's/.*<script id="data"[^>]*>\([^<]*\).*/\1/p' run.html | base64 -d | gunzip"#;
    let html_data = stdout_of(Command::new("sh").args(["-c", unpack]).current_dir(&night.directory));
    for page in [night.tracer.job.stdout(), html_data] {
        assert!(page.contains("the OOM killer ended") && page.contains("leak_slowly"), "{page}");
    }
}

#[test]
fn a_full_disk_stops_the_recording_and_not_the_trace() {
    isolated(|| {
        let directory = tempfile::tempdir().unwrap();
        let disk = directory.path().join("disk");
        fs::create_dir(&disk).unwrap();
        output_of(Command::new("mount").args(["-t", "tmpfs", "-o", "size=256k", "none"]).arg(&disk));
        let mut night = Night::start_in(directory, "disk/run");
        night.ask("keep");
        night.wait_until_recorded("disk/run", KEPT_BYTES);

        assert!(fs::write(disk.join("filler"), vec![1; 1 << 20]).is_err());
        // The recording's last page has room for some more.
        (0..300).for_each(|_| night.ask("fork"));
        assert!(night.tracer.job.wait_for_stderr("alloctop: ").contains("No space left"));
        night.ask("keep");
        assert_eq!(kept(&night.stop()), 2 * KEPT_BYTES);
        assert_eq!(night.tracer.job.wait().code(), Some(1));

        assert_eq!(kept(&night.report("disk/run")), KEPT_BYTES);
        assert!(text(night.run("report disk/run")).contains("! The disk was full"));
        output_of(Command::new("umount").arg(&disk));
    });
}

#[test]
fn a_limit_on_file_size_stops_the_recording_and_not_the_trace() {
    needs_root!();
    let mut night = Night::start();
    night.ask("keep");
    night.wait_until_recorded("run.alloctop", KEPT_BYTES);
    let pid = night.tracer.job.pid().to_string();
    let limit = |bytes| output_of(Command::new("prlimit").args(["--pid", &pid, &format!("--fsize={bytes}:")]));
    limit("100");
    assert!(night.tracer.job.wait_for_stderr("alloctop: ").contains("File too large"));
    limit("unlimited");
    night.ask("keep");
    assert_eq!(kept(&night.stop()), 2 * KEPT_BYTES);
    assert!(text(night.run("report run.alloctop")).contains("! Writing failed"));
}

#[test]
fn perf_names_the_frames_after_the_binary_is_gone() {
    needs_root!();
    if Command::new("perf").arg("version").output().is_err() {
        return skip("it needs perf");
    }
    let mut night = Night::start();
    night.ask("keep");
    night.stop();
    let perf = |native: &str| {
        text(night.run(&format!("export run.alloctop --format perf --native {native} -o perf.data")));
        let mut perf = Command::new("perf");
        perf.args(["report", "--stdio", "--no-children", "-g", "folded,0,caller,period", "-s", "sym"]);
        let output = perf.current_dir(&night.directory).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        text(output)
    };
    let has_stack = |report: String| {
        let is_it =
            |line: &str| line.starts_with(&format!("{KEPT_BYTES} _start;")) && line.contains(";main;keep_blocks");
        assert!(report.lines().any(is_it), "{report}");
    };
    has_stack(perf("addresses"));
    fs::remove_file(night.directory.path().join("recorded")).unwrap();
    has_stack(perf("names"));
}

fn under_sudo(directory: &TempDir, arguments: &str) -> Output {
    let mut command = alloctop();
    command.env("SUDO_UID", USER.to_string()).env("SUDO_GID", "99").current_dir(directory);
    command.args(arguments.split(' ')).output().unwrap()
}

#[test]
fn files_made_under_sudo_are_the_users_own_to_read() {
    needs_root!();
    let directory = tempfile::tempdir().unwrap();
    let at = |name| directory.path().join(name);
    let live = text(under_sudo(&directory, "--batch -o run --json json -- ls -d /"));
    text(under_sudo(&directory, "export run --format folded -o folded"));
    for name in ["run", "json", "folded"] {
        let file = fs::metadata(at(name)).unwrap();
        assert_eq!((file.uid(), file.gid(), file.mode() & 0o7777), (USER, 99, 0o600), "{name}");
    }

    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    output_of(Command::new("cp").arg(alloctop_path()).arg(at("alloctop")));
    let as_user = Command::new(at("alloctop")).arg("report").arg(at("run")).uid(USER).gid(99).output().unwrap();
    assert_eq!(format!("/\n{}", text(as_user)), live);
}

#[test]
fn root_follows_no_link_that_another_user_planted() {
    needs_root!();
    let directory = tempfile::tempdir().unwrap();
    let at = |name| directory.path().join(name);
    fs::create_dir(at("precious")).unwrap();
    fs::write(at("precious/file"), "whole").unwrap();
    for (link, target) in [("to-file", "precious/file"), ("to-directory", "precious"), ("to-nothing", "precious/new")] {
        symlink(target, at(link)).unwrap();
        lchown(at(link), Some(USER), None).unwrap();
    }
    nix::unistd::mkfifo(&at("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    chown(at("pipe"), Some(USER), None).unwrap();

    for output in ["to-file", "to-directory/file", "to-nothing", "pipe"] {
        let refused = alloctop().args(["-o", output, "--", "true"]).current_dir(&directory).output().unwrap();
        assert!(String::from_utf8_lossy(&refused.stderr).contains(&format!("cannot write {output}: ")), "{refused:?}");
    }
    assert_eq!(fs::read_to_string(at("precious/file")).unwrap(), "whole");
    assert!(!at("precious/new").exists());

    // The job runs as the user who ran sudo, so that user's links lead no further than another's.
    let under_sudo = || under_sudo(&directory, "-o to-directory/new -- true");
    assert!(String::from_utf8_lossy(&under_sudo().stderr).contains("symbolic link leads to another's directory"));
    chown(at("precious"), Some(USER), None).unwrap();
    under_sudo();
    assert!(at("precious/new").exists());
}

#[test]
fn a_file_that_could_not_be_replaced_at_the_end_is_refused_at_the_start() {
    isolated(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        output_of(Command::new("mount").arg("--bind").args([file.path(), file.path()]));
        let refused = alloctop().arg("--json").arg(file.path()).args(["--", "true"]).output().unwrap();
        output_of(Command::new("umount").arg(file.path()));
        assert!(String::from_utf8_lossy(&refused.stderr).contains("mounted by itself"), "{refused:?}");
    });
}
