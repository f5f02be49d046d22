//! `tests/cases/train.py`: a trainer that makes some 300,000 allocations a second, and its two workers.

use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use alloctop_tests::{Job, Report, case, eventually, number, python};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::jobs::{cpu_seconds, peak_rss_mb};
use crate::tools::Tool;
use crate::{Results, rounds};

/// Runs the job unchanged, but with a line for each step.
const TELLING_STEPS: &str = "import runpy, sys
from torch.optim.optimizer import register_optimizer_step_post_hook
register_optimizer_step_post_hook(lambda *_: print('step', flush=True))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name='__main__')";

struct Trainer {
    pid: u32,
    lines: Arc<Mutex<Vec<Instant>>>,
}

impl Trainer {
    fn start(python: &Path) -> Self {
        Self::under(&mut Command::new(python))
    }

    /// `command` takes Python's arguments.
    fn under(command: &mut Command) -> Self {
        let mut job =
            Job::spawn(command.args(["-c", TELLING_STEPS]).arg(case("train.py")).args(["--steps", "1000000"]));
        job.set_patience(Duration::from_secs(25));
        let pid = job.wait_for("ready pid=")["ready pid=".len()..].parse().unwrap();
        let trainer = Self { pid, lines: Arc::new(Mutex::new(vec![Instant::now()])) };
        let lines = Arc::downgrade(&trainer.lines);
        std::thread::spawn(move || {
            while let (_, Some(lines)) = (job.wait_for("step"), lines.upgrade()) {
                lines.lock().unwrap().push(Instant::now());
            }
        });
        trainer
    }

    fn steps_between(&self, start: Instant, end: Instant) -> f64 {
        let steps_at = |time| {
            eventually("the next line", || {
                let lines = self.lines.lock().unwrap();
                let next = lines.iter().position(|line| *line > time)?;
                let part = (time - lines[next - 1]).div_duration_f64(lines[next] - lines[next - 1]);
                Some(next as f64 + part)
            })
        };
        steps_at(end) - steps_at(start)
    }
}

pub fn auto_mode() {
    in_turns(&[(Tool::Auto, 15)], rounds(8));
}

/// With a core free, which the twins leave none of, the object graph is read from the start.
pub fn alone() {
    const SECONDS: u64 = 12;
    let (mut results, Some(python)) = (Results::default(), python("torch")) else { return };
    let trainer = Trainer::start(&python);
    let speed = |start: Instant, end: Instant| trainer.steps_between(start, end) / (end - start).as_secs_f64();
    let untraced = || {
        let start = Instant::now();
        std::thread::sleep(Duration::from_secs(SECONDS / 3));
        speed(start, Instant::now())
    };
    let mut before = untraced();
    for _ in 0..rounds(8) {
        let (Sitting { start, end, own, .. }, after) = (Sitting::take(Tool::Auto, &trainer, SECONDS), untraced());
        own.into_iter().for_each(|(name, value)| results.add(name, value));
        results.add("time / untraced", before.midpoint(after) / speed(start, end));
        before = after;
    }
}

pub fn light_mode() {
    in_turns(&[(Tool::Light, 8)], rounds(6));
}

pub fn exact_mode() {
    in_turns(&[(Tool::Floor, 7), (Tool::Exact, 7)], rounds(6));
}

/// One tool on one trainer for a while.
struct Sitting {
    start: Instant,
    end: Instant,
    report: Option<Report>,
    /// Named figures of the tool itself.
    own: [(&'static str, f64); 3],
}

impl Sitting {
    fn take(tool: Tool, trainer: &Trainer, seconds: u64) -> Self {
        let asked = Instant::now();
        let attached = tool.attach(trainer.pid);
        let (start, cpu) = (Instant::now(), cpu_seconds(attached.pid()));
        std::thread::sleep(Duration::from_secs(seconds));
        let own = [
            ("attach, s", (start - asked).as_secs_f64()),
            ("alloctop's CPU, % of a core", (cpu_seconds(attached.pid()) - cpu) * 100.0 / seconds as f64),
            ("alloctop's peak RSS, MB", peak_rss_mb(attached.pid())),
        ];
        Self { start, end: Instant::now(), own, report: attached.stop() }
    }

    /// By that field of the report, unless it is null.
    fn calls_a_step(&self, trainer: &Trainer, field: &str) -> Option<f64> {
        let report = self.report.as_ref()?;
        let calls_a_ns = report.process(trainer.pid)[field].as_f64()? / number(report, "duration_ns") as f64;
        Some(calls_a_ns * (self.end - self.start).as_nanos() as f64 / trainer.steps_between(self.start, self.end))
    }
}

/// Has two processes trade cores many times a second for as long as the result lives.
fn trade_cores(mut pids: [u32; 2]) -> Sender<()> {
    let (keep_on, kept_on) = channel();
    std::thread::spawn(move || {
        while kept_on.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
            pids.reverse();
            for (core, pid) in pids.into_iter().enumerate() {
                let mut cores = CpuSet::new();
                cores.set(core).unwrap();
                sched_setaffinity(Pid::from_raw(pid as i32), &cores).expect("cores 0 and 1");
            }
        }
    });
    keep_on
}

/// Each virtual core's speed drifts by far more than what is to be measured. So twins run side by side and trade
/// cores, each is traced in turn, and the geometric mean of the two leads cancels whatever else sets them apart.
fn in_turns(tools: &[(Tool, u64)], rounds: usize) {
    let (mut results, Some(python)) = (Results::default(), python("torch")) else { return };
    let twins = [Trainer::start(&python), Trainer::start(&python)];
    let _trading = trade_cores([twins[0].pid, twins[1].pid]);
    let true_calls = Sitting::take(Tool::Exact, &twins[0], 6).calls_a_step(&twins[0], "allocations").unwrap();
    for _ in 0..rounds {
        let mut floor = 0.0;
        for &(tool, seconds) in tools {
            let mut lead = |traced: &Trainer, other: &Trainer| {
                let sitting = Sitting::take(tool, traced, seconds);
                if let Some(report) = &sitting.report {
                    sitting.own.iter().for_each(|(name, value)| results.add(format!("{tool:?}: {name}"), *value));
                    results.add(format!("{tool:?}: events lost"), number(report, "lost_events") as f64);
                }
                for field in ["allocations", "allocations_low", "allocations_high"] {
                    if let Some(calls) = sitting.calls_a_step(traced, field).filter(|_| tool == Tool::Auto) {
                        results.add(format!("Auto: {field} a step / Exact's"), calls / true_calls);
                    }
                }
                other.steps_between(sitting.start, sitting.end) / traced.steps_between(sitting.start, sitting.end)
            };
            let ratio = (lead(&twins[0], &twins[1]) * lead(&twins[1], &twins[0])).sqrt();
            results.add(format!("{tool:?}: time / untraced"), ratio);
            match tool {
                Tool::Floor => floor = ratio,
                Tool::Exact => results.add("Exact: time / Floor", ratio / floor),
                _ => {}
            }
        }
    }
}

/// What alloctop takes once its first symbols and surveys are behind it.
pub fn left_on() {
    let (mut results, Some(python)) = (Results::default(), python("torch")) else { return };
    let trainer = Trainer::start(&python);
    for _ in 0..5 {
        let (name, seconds) = Sitting::take(Tool::Auto, &trainer, 1).own[0];
        results.add(name, seconds);
    }
    let attached = Tool::Auto.attach(trainer.pid);
    for minute in 1..=rounds(5) {
        let cpu = cpu_seconds(attached.pid());
        std::thread::sleep(Duration::from_secs(60));
        results.add(format!("Auto, minute {minute}: CPU, % of a core"), (cpu_seconds(attached.pid()) - cpu) / 0.6);
    }
}

/// The tools that must start the job. Each round has a new pair of twins, of which one runs under the tool.
pub fn peers() {
    const WARM_UP: Duration = Duration::from_secs(2);
    let (mut results, Some(python)) = (Results::default(), python("torch")) else { return };
    let (name, directory) = (python.to_str().unwrap(), tempfile::tempdir().unwrap());
    let memray = [name, "-m", "memray", "run", "--quiet", "--force", "--follow-fork", "-o", "out"];
    let with_native = [&memray[..], &["--native"]].concat();
    let tools =
        [("memray", &memray[..]), ("memray --native", &with_native), ("heaptrack", &["heaptrack", "-o", "out", name])];
    for (tool, command) in (0..rounds(6)).flat_map(|_| tools) {
        let start = || Trainer::under(Command::new(command[0]).args(&command[1..]).current_dir(&directory));
        // heaptrack can deadlock a forked worker.
        let Ok(traced) = std::panic::catch_unwind(start) else {
            println!("{tool}: the job hung");
            continue;
        };
        let other = Trainer::start(&python);
        let _trading = trade_cores([traced.pid, other.pid]);
        std::thread::sleep(WARM_UP);
        let (start, end) = (Instant::now(), Instant::now() + 3 * WARM_UP);
        std::thread::sleep(end - start);
        let ratio = other.steps_between(start, end) / traced.steps_between(start, end);
        results.add(format!("{tool}: time / untraced"), ratio);
    }
}
