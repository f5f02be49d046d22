//! Tight loops in C.

use std::time::{Duration, Instant};

use alloctop_tests::{Job, Signal, Tracer, alloctop, number};

use crate::jobs::{Loops, cpu_seconds, user_seconds, with_children};
use crate::tools::Tool;
use crate::{Results, rounds};

const PAIRS: u64 = 500_000;

pub fn pair() {
    let (mut results, mut job) = (Results::default(), Loops::start(0, "idle"));
    for _ in 0..rounds(6) {
        results.add("untraced, ns", job.run("pairs", PAIRS * 20));
        let [floor, bpftrace, exact] = [Tool::Floor, Tool::Bpftrace, Tool::Exact].map(|tool| {
            let attached = tool.attach(job.0.pid());
            let ns = job.run("pairs", PAIRS);
            results.add(format!("{tool:?}, ns"), ns);
            attached.stop().inspect(|report| results.add("Exact, events lost", number(report, "lost_events") as f64));
            ns
        });
        results.add("Exact / Floor", exact / floor);
        results.add("Exact / Bpftrace", exact / bpftrace);
        let mut crowd = Loops::start(64, "idle");
        for flags in [&["--gapless"][..], &[]] {
            let tracer = Tracer::attach(crowd.0.pid(), flags);
            results.add(format!("Exact {flags:?} with 64 idle workers / alone"), crowd.run("pairs", PAIRS / 2) / exact);
            tracer.stop();
        }
    }
}

/// A process that is not traced, while another is.
pub fn others() {
    let (mut results, traced, mut other) = (Results::default(), Loops::start(0, "idle"), Loops::start(0, "idle"));
    let mut measure = || {
        [("pairs", 50_000_000), ("syscalls", 5_000_000), ("faults", 2_000_000)]
            .map(|(what, times)| (what, other.run(what, times)))
    };
    for _ in 0..rounds(7) {
        let before = measure();
        let attached = Tool::Auto.attach(traced.0.pid());
        let during = measure();
        attached.stop();
        for (((what, before), (_, during)), (_, after)) in before.into_iter().zip(during).zip(measure()) {
            results.add(format!("{what}, untraced ns"), before);
            results.add(format!("{what}, beside a trace / alone"), during * 2.0 / (before + after));
        }
    }
}

/// Cores are all in use, so the share of their time that goes to the job's own work is what tracing leaves of it.
/// That share is read from the kernel, which is steadier than the job's speed on a virtual machine.
pub fn busy_workers() {
    let mut results = Results::default();
    for workers in [16, 64] {
        let mut job = Loops::start(workers, "busy");
        let pids = with_children(job.0.pid());
        let mut run = |seconds| {
            let (start, rounds, user) = (Instant::now(), job.run("total", 0), user_seconds(&pids));
            std::thread::sleep(Duration::from_secs(seconds));
            [job.run("total", 0) - rounds, user_seconds(&pids) - user].map(|more| more / start.elapsed().as_secs_f64())
        };
        for _ in 0..rounds(3) {
            let before = run(3);
            let attached = Tool::Auto.attach(pids[0]);
            let during = run(17);
            let report = attached.stop().unwrap();
            results.add(format!("{workers} busy workers, Auto: time / untraced, by speed"), before[0] / during[0]);
            results.add(format!("{workers} busy workers, Auto: the same by user time"), before[1] / during[1]);
            let estimated: Vec<_> = report.processes()[1..].iter().filter(|it| it["allocations"].is_u64()).collect();
            results.add(format!("{workers} busy workers, Auto: workers with an estimate"), estimated.len() as f64);
            let each = during[0] / workers as f64 * number(&report, "duration_ns") as f64 / 1e9;
            for process in estimated {
                let ratio = number(process, "allocations") as f64 / each;
                results.add(format!("{workers} busy workers, Auto: a worker's allocations / their true mean"), ratio);
            }
        }
    }
}

/// The same share, second by second from when alloctop is started, on either way of setting probes.
pub fn first_seconds() {
    let (mut results, job) = (Results::default(), Loops::start(64, "busy"));
    let pids = with_children(job.0.pid());
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    let user_share = |seconds| {
        let (start, user) = (Instant::now(), user_seconds(&pids));
        std::thread::sleep(Duration::from_secs(seconds));
        (user_seconds(&pids) - user) / start.elapsed().as_secs_f64()
    };
    for without in (0..rounds(6)).flat_map(|_| ["", "multi"]) {
        let before = user_share(2);
        let mut command = alloctop();
        command.env("ALLOCTOP_WITHOUT", without).args(["--batch", "--pid", &pids[0].to_string()]);
        let mut tracer = Job::spawn(&mut command);
        let mut cpu = 0.0;
        for second in 1..=6 {
            results.add(format!("without [{without}]: time / untraced, in second {second}"), before / user_share(1));
            let cpu_before = std::mem::replace(&mut cpu, cpu_seconds(tracer.pid()));
            let percent = (cpu - cpu_before) * 100.0 / cores;
            results.add(format!("without [{without}]: alloctop's CPU, % of the machine, in second {second}"), percent);
        }
        let asked = Instant::now();
        tracer.signal(Signal::SIGINT);
        assert!(tracer.wait().success());
        results.add(format!("without [{without}]: from the signal to the exit, s"), asked.elapsed().as_secs_f64());
    }
}
