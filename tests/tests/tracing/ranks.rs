//! Ranks from the environments of real processes.

use std::fs::File;
use std::process::Command;

use alloctop_tests::{Job, Report, Tracer, alloctop, can_trace, case, needs_root, number, output_of, python};
use nix::sched::{CloneFlags, unshare};
use serde_json::{Value, json};

use crate::Watched;

fn ranks(process: &Value) -> Value {
    json!([process["rank"], process["local_rank"], process["slurm_procid"]])
}

#[test]
fn ranks_are_read_at_adoption_and_exec_and_kept_over_a_fork() {
    const SECRET: &str = "not-for-the-recording";
    // Its children wait on the same stdin, which a background job would lose.
    const SCRIPT: &str = "echo ready; read go; exec 3<&0; (read never <&3) & echo forked $!; \
        RANK=7 LOCAL_RANK=x cat <&3 & echo changed $!; env -i /bin/cat <&3 & echo emptied $!; wait";
    needs_root!();
    let variables = [("RANK", "5"), ("LOCAL_RANK", "1"), ("SLURM_PROCID", "2"), ("TOKEN", SECRET), ("NODE_RANK", "9")];
    let mut job = Job::ready(Command::new("sh").args(["-c", SCRIPT]).envs(variables));
    let tracer = Watched::attach(job.pid(), &["--mode", "light"], "");
    job.send("go");
    let [forked, changed, emptied] = ["forked ", "changed ", "emptied "]
        .map(|start| job.wait_for(start).trim_start_matches(start).parse::<u32>().unwrap());
    for pid in [changed, emptied] {
        tracer.wait_for_process(pid, "an exec", |process| process["name"] == "cat");
    }
    let recording = File::open(tracer.directory.path().join("run.alloctop")).unwrap();
    let report = tracer.stop();
    let found = [job.pid(), forked, changed, emptied].map(|pid| ranks(report.process(pid)));
    assert_eq!(json!(found), json!([[5, 1, 2], [5, 1, 2], [7, null, 2], [null, null, null]]));

    let recorded = alloctop().args(["report", "-", "--format", "json"]).stdin(recording).output().unwrap().stdout;
    assert_eq!(ranks(Report::parse(&recorded).process(changed)), found[2]);
    assert!(!String::from_utf8_lossy(&recorded).contains(SECRET));
}

/// Starts two ranks on loopback, and gives their pids once both train.
fn torchrun(flags: &[&str]) -> Option<(Job, [u32; 2])> {
    const RAISE_LOOPBACK: &str =
        "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))";
    let python = python("torch").filter(|_| can_trace())?;
    // torchrun listens on every interface, so this thread and what it starts get a network with no other.
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    output_of(Command::new(&python).args(["-c", RAISE_LOOPBACK]));
    let mut command = Command::new(python.with_file_name("torchrun"));
    command.args(["--nproc-per-node=2", "--master-addr=127.0.0.1"]);
    let mut job = Job::spawn(command.arg(case("one_rank_leaks.py")).args(flags).env("GLOO_SOCKET_IFNAME", "lo"));
    let mut lines = [(); 2].map(|()| job.wait_for("ready rank="));
    lines.sort();
    Some((job, lines.map(|line| line.rsplit_once("pid=").unwrap().1.parse().unwrap())))
}

#[test]
#[ignore = "cargo xtask ml"]
fn under_torchrun_the_rank_that_leaks_is_pointed_out() {
    let culprit = crate::stacks::line_marked(&case("one_rank_leaks.py"), "# culprit");
    for (flags, leaks) in [(&[][..], true), (&["--fixed"], false)] {
        let Some((job, pids)) = torchrun(flags) else { return };
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| directory.path().join(name).display().to_string();
        // The whole node, and beside it each rank as though it had a node of its own.
        let tracers = [(job.pid(), "auto", "node"), (pids[0], "light", "0"), (pids[1], "light", "1")]
            .map(|(pid, mode, name)| Tracer::attach(pid, &["--mode", mode, "-o", &path(name)]));
        let [live, ..] = tracers.map(Tracer::finish);
        let report = |files: &[&str]| Report::replay(files.iter().map(|name| path(name)));
        for report in [live, report(&["0", "1"]), report(&["0", "node", "1"])] {
            assert_eq!(pids.map(|pid| ranks(report.process(pid))), [json!([0, 0, null]), json!([1, 1, null])]);
            assert_eq!(report.processes().iter().filter(|it| pids.contains(&(number(it, "pid") as u32))).count(), 2);
            let differs: Vec<_> = report["ranks"].as_array().unwrap().iter().map(|rank| &rank["differs"]).collect();
            assert_eq!(json!(differs), json!([false, leaks]), "{:#} {:#}", report["ranks"], report["outliers"]);
            if leaks {
                let leak = &report["findings"][0];
                assert_eq!(json!([leak["cause"], leak["ranks"], leak["lead"]["line"]]), json!(["leak", [1], culprit]));
            }
        }
    }
}
