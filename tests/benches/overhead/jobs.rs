//! The program of timed loops, and what a running process has used.

use std::process::Command;
use std::time::Duration;

use alloctop_tests::{Job, compile};

pub struct Loops(pub Job);

impl Loops {
    /// `kind` is `idle` or `busy`.
    pub fn start(workers: usize, kind: &str) -> Self {
        let program = compile("loops.c", &["-O2", "-fno-builtin", "-w"]);
        let mut job = Job::spawn(Command::new(program).args([&workers.to_string(), kind]));
        job.set_patience(Duration::from_secs(900));
        job.wait_for("ready");
        Self(job)
    }

    pub fn run(&mut self, what: &str, times: u64) -> f64 {
        self.0.ask(&format!("{what} {times}"), "= ")[2..].parse().unwrap()
    }
}

pub fn with_children(pid: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String = threads.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok()).collect();
    [pid].into_iter().chain(children.split_whitespace().map(|child| child.parse().unwrap())).collect()
}

/// With its children's, since alloctop has a helper.
pub fn cpu_seconds(pid: u32) -> f64 {
    let clock = |pid| nix::time::ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid as i32)).unwrap();
    with_children(pid).into_iter().map(|pid| Duration::from(clock(pid).now().unwrap()).as_secs_f64()).sum()
}

pub fn user_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit(") ").next().unwrap().split(' ').nth(11).unwrap().parse::<f64>().unwrap() / 100.0
}

/// With its helper's present RSS. That one's peak is of the rings that it was forked with.
pub fn peak_rss_mb(pid: u32) -> f64 {
    with_children(pid).into_iter().map(|it| status_mb(it, if it == pid { "VmHWM:" } else { "VmRSS:" })).sum()
}

fn status_mb(pid: u32, name: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    kib.trim().trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6
}
