//! `alloctop doctor`, against what tracing then does.

use std::process::Command;

use alloctop_tests::{Isolation, alloctop, alloctop_path, can_trace, needs_root};

use crate::capabilities::{EVERYTHING, Installed};
use crate::containers::{Tenant, alloctop_inside, image_with_alloctop};

const TRIALS: [&str; 5] = ["eBPF", "uprobes", "multi-uprobe", "fexit", "probe cost"];

struct Diagnosis {
    text: String,
    will_work: bool,
}

impl Diagnosis {
    fn by(command: &mut Command) -> Self {
        let output = command.arg("doctor").output().unwrap();
        let (text, errors) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8_lossy(&output.stderr));
        let will_work = text.contains("Tracing will work");
        assert_eq!(output.status.code(), Some(i32::from(!will_work)), "{text}{errors}");
        Self { text, will_work }
    }

    /// Its outcome and all that it says, on one line.
    fn entry(&self, subject: &str) -> String {
        let mut lines = self.text.lines().skip_while(|line| !line.get(11..).is_some_and(|it| it.starts_with(subject)));
        let first = lines.next().unwrap_or_else(|| panic!("nothing on {subject} in\n{}", self.text));
        let lines = [first].into_iter().chain(lines.take_while(|line| line.starts_with(' ')));
        lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn assert(&self, subject: &str, outcome: &str, words: &[&str]) {
        let entry = self.entry(subject);
        assert!(entry.starts_with(outcome) && words.iter().all(|it| entry.contains(it)), "{subject}:\n{}", self.text);
    }

    #[track_caller]
    fn assert_stopped_by(&self, subject: &str, words: &[&str]) {
        self.assert(subject, "FAILED", words);
        TRIALS.iter().for_each(|trial| self.assert(trial, "not tried", &[subject]));
        assert!(!self.will_work);
    }
}

pub fn has_multi() -> bool {
    Diagnosis::by(&mut alloctop()).entry("multi-uprobe").starts_with("ok")
}

/// alloctop in a mount namespace that `script` has changed.
fn after(script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", &format!(r#"{script}; exec "$@""#), "sh"]).arg(alloctop_path());
    command
}

#[test]
fn as_root_it_names_the_features_that_a_trace_then_uses() {
    for without in ["", "multi,fexit"].into_iter().filter(|_| can_trace()) {
        let diagnosis = Diagnosis::by(alloctop().env("ALLOCTOP_WITHOUT", without));
        assert!(diagnosis.will_work, "{}", diagnosis.text);
        for subject in ["machine", "privileges", "BTF", "lockdown", "eBPF", "uprobes"] {
            diagnosis.assert(subject, "ok", &[]);
        }
        let mut trace = alloctop();
        trace.env("ALLOCTOP_WITHOUT", without).env("ALLOCTOP_LOG", "info").args(["--mode", "exact", "--", "true"]);
        let log = String::from_utf8(trace.output().unwrap().stderr).unwrap();
        let costs = [("multi-uprobe", "perf events"), ("fexit", "every system call")];
        for (feature, cost) in costs {
            match log.contains(feature) || !without.is_empty() {
                true => diagnosis.assert(feature, "limited", &[cost]),
                false => diagnosis.assert(feature, "ok", &[]),
            }
        }
        let microseconds: f64 = diagnosis.entry("probe cost").split(' ').nth(3).unwrap().parse().unwrap();
        assert!(microseconds > 0.0, "{}", diagnosis.text);
    }
}

#[test]
fn as_an_ordinary_user_it_says_what_it_could_not_try() {
    needs_root!();
    let installed = Installed::new();
    let plain = Diagnosis::by(&mut installed.with_ambient(""));
    plain.assert_stopped_by("privileges", &["CAP_BPF and CAP_PERFMON", "sudo", "setcap"]);
    plain.assert("BTF", "ok", &[]);

    let capable = Diagnosis::by(&mut installed.with_ambient(EVERYTHING));
    capable.assert("privileges", "ok", &["user 61235"]);
    assert!(capable.will_work);

    let partly = Diagnosis::by(&mut installed.with_ambient("bpf,perfmon,sys_ptrace"));
    partly.assert("privileges", "limited", &["without CAP_DAC_READ_SEARCH", "without CAP_SYS_ADMIN", "setcap"]);
    assert!(!partly.entry("privileges").contains("without CAP_SYS_PTRACE"));
    if has_multi() {
        partly.assert("uprobes", "ok", &[]);
    }
}

#[test]
fn inside_a_container() {
    needs_root!();
    let image = image_with_alloctop();
    let tenant = Tenant::in_container(&image, Isolation::Docker);
    let diagnosis = Diagnosis::by(&mut alloctop_inside(&tenant, &[]));
    diagnosis.assert("container", "limited", &["pid namespace", "--pid=host"]);
    diagnosis.assert("privileges", "ok", &[]);
    assert!(diagnosis.will_work, "{}", diagnosis.text);
}

#[test]
fn in_namespaces_where_tracing_cannot_work() {
    needs_root!();
    let unshare = |flags: &[&str]| Diagnosis::by(Command::new("unshare").args(flags).arg(alloctop_path()));
    unshare(&["--user", "--map-root-user"]).assert_stopped_by("container", &["user namespace", "on the host"]);
    unshare(&["--pid", "--fork"]).assert_stopped_by("container", &["another pid namespace", "mount -t proc"]);
    Diagnosis::by(&mut after("mount -t tmpfs none /sys/kernel/btf"))
        .assert_stopped_by("BTF", &["CONFIG_DEBUG_INFO_BTF"]);
}

#[test]
fn without_uprobes_it_points_to_light_mode() {
    needs_root!();
    // The definitions cannot be written here, and the events cannot be found.
    let script = "mount -t tmpfs none /sys/kernel/tracing; touch /sys/kernel/tracing/uprobe_events";
    let diagnosis = Diagnosis::by(after(script).env("ALLOCTOP_WITHOUT", "multi"));
    diagnosis.assert("uprobes", "FAILED", &["CONFIG_UPROBE_EVENTS", "--mode light"]);
    assert!(!diagnosis.will_work);
}
