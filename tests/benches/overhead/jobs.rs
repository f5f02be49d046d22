//! The program of timed loops, and what a running process has used.

use std::process::Command;
use std::time::Duration;

use alloctop_tests::{Job, compile};
use procfs::process::Process;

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

fn process(pid: u32) -> Process {
    Process::new(pid as i32).unwrap()
}

pub fn with_children(pid: u32) -> Vec<u32> {
    let threads = process(pid).tasks().unwrap().flatten();
    [pid].into_iter().chain(threads.flat_map(|thread| thread.children().unwrap_or_default())).collect()
}

/// With its children's, since alloctop has a helper.
pub fn cpu_seconds(pid: u32) -> f64 {
    let clock = |pid| nix::time::ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid as i32)).unwrap();
    with_children(pid).into_iter().map(|pid| Duration::from(clock(pid).now().unwrap()).as_secs_f64()).sum()
}

pub fn user_seconds(pids: &[u32]) -> f64 {
    pids.iter().map(|&pid| process(pid).stat().unwrap().utime).sum::<u64>() as f64 / procfs::ticks_per_second() as f64
}

/// With its helper's present RSS. That one's peak is of the rings that it was forked with.
pub fn peak_rss_mb(pid: u32) -> f64 {
    let statuses = with_children(pid).into_iter().map(|it| process(it).status().unwrap());
    statuses.map(|it| if it.pid as u32 == pid { it.vmhwm } else { it.vmrss }.unwrap() as f64 * 1024.0 / 1e6).sum()
}
