use std::os::unix::process::CommandExt;
use std::process::Command;

use alloctop_tests::{alloctop, alloctop_path, assert_fails, needs_root};

use crate::start;

#[track_caller]
pub fn assert_refused(command: &mut Command, cause: &str, remedy: &str) {
    let output = assert_fails(command, 1, cause);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.contains(remedy) && output.stdout.is_empty() && !message.contains("tracing pid"), "{message}");
}

/// `$0` is alloctop.
fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).arg(alloctop_path());
    command
}

#[test]
fn pids_that_cannot_be_traced() {
    needs_root!();
    assert_refused(alloctop().args(["--pid", "4194305"]), "no process with pid 4194305", "pgrep");
    assert_refused(&mut shell("exec $0 --pid $$"), "alloctop itself", "pgrep");

    let job = start("calls.c", &["threads"]);
    let tasks = std::fs::read_dir(format!("/proc/{}/task", job.pid())).unwrap();
    let thread = tasks.map(|task| task.unwrap().file_name()).find(|tid| *tid != *job.pid().to_string()).unwrap();
    assert_refused(alloctop().arg("--pid").arg(thread), "is a thread", &format!("--pid {}", job.pid()));

    // Containers see no kernel threads.
    if std::fs::read_to_string("/proc/2/comm").is_ok_and(|name| name == "kthreadd\n") {
        assert_refused(alloctop().args(["--pid", "2"]), "kernel thread", "pgrep");
    }
}

#[test]
fn machines_that_cannot_trace() {
    needs_root!();
    let job = start("lives.c", &["idle"]);
    let attach = |prefix: &str| shell(&format!("{prefix} $0 --pid {}", job.pid()));
    assert_refused(&mut attach("exec setarch i686"), "architecture is i686", "x86-64");
    assert_refused(&mut attach("exec unshare --user --map-root-user"), "does not permit", "user namespace");
    let as_namespaces_root = "exec unshare --user --map-root-user $0 -- true";
    assert_refused(&mut shell(as_namespaces_root), "user namespace", "on the host");
    let as_containers_root = "exec setpriv --bounding-set=-sys_admin,-bpf,-perfmon $0 -- true";
    assert_refused(&mut shell(as_containers_root), "lacks CAP_BPF and CAP_PERFMON", "--cap-add");
    let hide_btf = r#"exec unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf && exec "$@"' sh"#;
    assert_refused(&mut attach(hide_btf), "BTF", "CONFIG_DEBUG_INFO_BTF");

    // Through its descriptor, since the user may not be able to reach the target directory.
    let binary = std::fs::File::open(alloctop_path()).unwrap();
    let mut unprivileged = Command::new("/proc/self/fd/0");
    unprivileged.stdin(binary).uid(65534).gid(65534).args(["--pid", &job.pid().to_string()]);
    assert_refused(&mut unprivileged, "privileges", "sudo");
}
