//! A read changes nothing in its target, and no target can make it fail badly.

use std::process::Command;

use alloctop_tests::{
    Cgroup, Job, Report, alloctop_path, assert_fails, eventually, needs_root, number, proc_file, skip, stdout_of,
};

use crate::{MIB, SYSTEM_PYTHON, assert_near, command, holder, holders, read, script};

#[test]
fn no_page_is_brought_in_or_copied_and_the_target_does_not_run() {
    needs_root!();
    let mut job = Job::spawn(&mut script(SYSTEM_PYTHON, "untouched.py"));
    let pids = [job.wait_for("ready")[6..].parse().unwrap(), job.pid()];
    let state = |pid| {
        eventually("the job to wait", || proc_file(pid, "syscall").starts_with("0 ").then_some(()));
        let is_kept = |line: &&str| {
            ["Rss:", "Anonymous:", "VmPTE", "voluntary", "nonvoluntary"].iter().any(|it| line.starts_with(it))
        };
        let files = proc_file(pid, "smaps") + &proc_file(pid, "status");
        let private =
            proc_file(pid, "smaps_rollup").lines().find(|line| line.starts_with("Private_Dirty")).map(String::from);
        (files.lines().filter(is_kept).map(String::from).collect::<Vec<_>>(), private)
    };
    let before = pids.map(state);
    let json = stdout_of(command(&pids).args(["--json", "-"]));
    assert_eq!(pids.map(state), before);
    let report = Report::parse(json.as_bytes());
    assert_near("inherited", &holder(report.process(pids[0]), "inherited")["bytes"], 50_000 * 264, 0.05);
}

#[test]
fn a_heap_that_changes_shows_what_lasts_and_nothing_that_is_not_there() {
    needs_root!();
    let job = Job::ready(&mut script(SYSTEM_PYTHON, "restless.py"));
    let mut known = 0;
    for _ in 0..10 {
        let process = read(&job, &[]);
        assert_near("lasting", &holder(&process, "lasting")["bytes"], 20_000 * 1064, 0.02);
        assert_near("kept", &holder(&process, "produce() local kept")["bytes"], 5000 * 1064, 0.02);
        // It is not known if the heap moved too much for a whole census.
        if !process["unreachable_bytes"].is_null() {
            assert_near(&process["unreachable_types"].to_string(), &process["unreachable_bytes"], 200 * 752, 0.1);
            known += 1;
        }
        let large = holders(&process).iter().filter(|it| number(it, "bytes") > MIB / 2);
        for path in large.map(|it| it["path"].as_str().unwrap()) {
            let is_known =
                ["lasting", "shuffled", "state", "churn()", "produce()", "Node.__init__()", "<", "_PyRuntime", "("];
            assert!(is_known.iter().any(|root| path.starts_with(root)), "{}", holder(&process, path));
        }
    }
    assert!(known > 0);
}

#[test]
fn a_container_that_is_replaced_all_the_time_is_found() {
    needs_root!();
    let process = read(&Job::ready(&mut script(SYSTEM_PYTHON, "replaced.py")), &[]);
    assert_near("sinks", &holder(&process, "log.core.sinks")["bytes"], 500 * 10_050, 0.05);
}

#[test]
fn a_process_that_exits_or_execs_meanwhile_gets_its_answer_or_none() {
    needs_root!();
    for (round, line) in (0..12).zip(["exit", "exec"].into_iter().cycle()) {
        let mut job = Job::ready(&mut script(SYSTEM_PYTHON, "restless.py"));
        let mut reader = Job::spawn(command(&[job.pid()]).args(["--json", "-"]));
        // It ends later in each round, by how much the reader has read.
        let bytes_read = || proc_file(reader.pid(), "io").lines().next()?.split_once(' ')?.1.parse::<u64>().ok();
        eventually("the read to be under way", || bytes_read().filter(|&bytes| bytes > (1 + 3 * round) * MIB));
        job.send(line);
        let (status, said) = (reader.wait(), reader.stderr());
        let process = Report::parse(reader.stdout().as_bytes()).process(job.pid()).clone();
        match status.code() {
            Some(1) => assert!(said.contains("is not known") && process["holders"].is_null(), "{said}"),
            // What it has become is tiny.
            Some(0) if number(&process["graph"], "bytes") < MIB => assert_eq!(line, "exec"),
            Some(0) => assert_near("lasting", &holder(&process, "lasting")["bytes"], 20_000 * 1064, 0.02),
            _ => panic!("{status}: {said}"),
        }
    }
}

#[test]
fn a_read_takes_at_most_a_quarter_of_the_room_under_the_limit() {
    needs_root!();
    let Some(cgroup) = Cgroup::limited_to(460 * MIB) else { return skip("it needs to make a memory cgroup") };
    let procs = cgroup.0.join("cgroup.procs");
    let mut python = Command::new("sh");
    python.args(["-c", r#"echo $$ >"$0" && exec "$@""#]).arg(procs).arg(SYSTEM_PYTHON);
    let job = Job::ready(python.arg(alloctop_tests::program("holders/large_heap.py")).arg("0.3"));
    let rss = proc_file(job.pid(), "status")
        .lines()
        .find_map(|it| it.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    let room = 460 * MIB - rss.unwrap() * 1024;
    let mut timed = Command::new("/usr/bin/time");
    timed.arg("-f%M").arg(alloctop_path()).args(["holders", "--json=-", "--pid", &job.pid().to_string()]);
    let output = timed.output().unwrap();
    let peak = String::from_utf8_lossy(&output.stderr).lines().last().unwrap().parse::<u64>().unwrap() * 1024;
    let report = Report::parse(&output.stdout);
    assert!(peak <= room / 4, "{peak} bytes of {room}");
    assert_eq!(holder(report.process(job.pid()), "records")["length"], 300_000);

    cgroup
        .set("memory.max", 460 * MIB - room + 16 * MIB)
        .or_else(|_| cgroup.set("memory.limit_in_bytes", 460 * MIB - room + 16 * MIB))
        .unwrap();
    assert_fails(&mut command(&[job.pid()]), 1, "a quarter of the room");
}

#[test]
fn it_needs_only_the_right_to_read_the_process() {
    needs_root!();
    let job = Job::ready(&mut script(SYSTEM_PYTHON, "workers.py"));
    let with = |capabilities: &str| {
        let mut setpriv = Command::new("setpriv");
        setpriv.args(["--bounding-set", capabilities]).arg(alloctop_path());
        setpriv.args(["holders", "--pid", &job.pid().to_string()]);
        setpriv
    };
    assert!(stdout_of(&mut with("-all,+sys_ptrace")).contains("untouched, a list of 200 items"));
    assert_fails(&mut with("-all"), 1, "CAP_SYS_PTRACE");
    assert_fails(&mut command(&[i32::MAX as u32]), 1, "there is no process");
}
