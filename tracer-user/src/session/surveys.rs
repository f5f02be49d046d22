//! Surveys the processes in turn on a thread of its own, as often as the budget allows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::capture::survey::{Surveyor, limit};
use crate::capture::{now_ns, target};
use crate::snapshot::ProcessId;
use crate::snapshot::survey::{Limit, Survey};

/// Surveys run on another core than the job's thread, so they may take this much more CPU than they may block it.
const CPU_OVER_BLOCKING: f64 = 2.0;
/// CPU time that may be spent ahead of earning it, so that a small tree is surveyed at once.
const ADVANCE: Duration = Duration::from_millis(300);
const LEAST_INTERVAL: Duration = Duration::from_secs(1);
/// A newborn process is left alone this long, since many are gone by then.
const FIRST_DELAY: Duration = Duration::from_millis(30);

enum Order {
    Watch { process: ProcessId, pid: u32, round: u64 },
    Forget(ProcessId),
    SurveyAllAndEnd,
}

pub struct Finding {
    pub process: ProcessId,
    pub round: u64,
    pub time_ns: u64,
    pub survey: Survey,
    pub command: Option<String>,
    pub limit: Option<Limit>,
}

pub struct Surveys {
    orders: Sender<Order>,
    findings: Receiver<Finding>,
    cancel: Arc<AtomicBool>,
}

impl Surveys {
    /// `budget` is the share of a process's time for which its mmap may be kept waiting.
    pub fn start(budget: f64) -> std::io::Result<Self> {
        let ((orders, ordered), (found, findings)) = (channel(), channel());
        let cancel = Arc::<AtomicBool>::default();
        let rota = Rota { turns: HashMap::default(), budget, paid_up: Instant::now(), found, cancel: cancel.clone() };
        std::thread::Builder::new().name("survey".into()).spawn(move || rota.run(&ordered))?;
        Ok(Self { orders, findings, cancel })
    }

    pub fn watch(&self, process: ProcessId, pid: u32, round: u64) {
        let _ = self.orders.send(Order::Watch { process, pid, round });
    }

    pub fn forget(&self, process: ProcessId) {
        let _ = self.orders.send(Order::Forget(process));
    }

    /// What has been found since the last call. With a deadline, everything is surveyed once more until then.
    pub fn findings(&self, last_by: Option<Instant>) -> Vec<Finding> {
        let Some(deadline) = last_by else { return self.findings.try_iter().collect() };
        let _ = self.orders.send(Order::SurveyAllAndEnd);
        std::iter::from_fn(|| self.findings.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok())
            .collect()
    }
}

impl Drop for Surveys {
    fn drop(&mut self) {
        self.cancel.store(true, Relaxed);
    }
}

struct Turn {
    pid: u32,
    round: u64,
    due: Instant,
    /// Made at the first survey, since most short-lived processes never get one.
    surveyor: Option<Surveyor>,
}

struct Rota {
    turns: HashMap<ProcessId, Turn>,
    budget: f64,
    /// When the CPU time spent so far will have been earned.
    paid_up: Instant,
    found: Sender<Finding>,
    cancel: Arc<AtomicBool>,
}

impl Rota {
    fn run(mut self, orders: &Receiver<Order>) {
        loop {
            let next = self.turns.iter().map(|(&process, turn)| (turn.due, process)).min();
            let affordable = self.paid_up.checked_sub(ADVANCE.div_f64(self.cpu_share())).unwrap_or_else(Instant::now);
            let wait =
                next.map_or(Duration::MAX, |(due, _)| due.max(affordable).saturating_duration_since(Instant::now()));
            match orders.recv_timeout(wait) {
                Ok(Order::Watch { process, pid, round }) => {
                    self.turns.insert(process, Turn { pid, round, due: Instant::now() + FIRST_DELAY, surveyor: None });
                }
                Ok(Order::Forget(process)) => drop(self.turns.remove(&process)),
                Ok(Order::SurveyAllAndEnd) => {
                    let mut all: Vec<_> = self.turns.keys().copied().collect();
                    all.sort_unstable();
                    return all.into_iter().for_each(|process| self.survey(process).unwrap_or_default());
                }
                Err(RecvTimeoutError::Timeout) => {
                    next.and_then(|(_, process)| self.survey(process)).unwrap_or_default()
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Of one core. A large tree on a large machine gets more.
    fn cpu_share(&self) -> f64 {
        static CPUS: std::sync::LazyLock<usize> =
            std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        self.budget * CPU_OVER_BLOCKING * (*CPUS / 2).min(self.turns.len() / 4).max(1) as f64
    }

    fn survey(&mut self, process: ProcessId) -> Option<()> {
        let cpu_share = self.cpu_share();
        let turn = self.turns.get_mut(&process)?;
        turn.due = Instant::now() + LEAST_INTERVAL;
        // Until it execs, a vfork child would show its parent's memory as its own.
        if turn.surveyor.is_none() && !target::shares_memory_with_parent(turn.pid) {
            turn.surveyor = Surveyor::new(turn.pid).ok();
        }
        let survey = turn.surveyor.as_mut()?.full(&self.cancel).ok()?;
        turn.due = turn.due.max(Instant::now() + Duration::from_nanos(survey.cost.blocking_ns).div_f64(self.budget));
        self.paid_up = self.paid_up.max(Instant::now()) + Duration::from_nanos(survey.cost.cpu_ns).div_f64(cpu_share);
        let (command, limit) = (target::command(turn.pid), limit(turn.pid).ok());
        self.found.send(Finding { process, round: turn.round, time_ns: now_ns(), survey, command, limit }).ok()
    }
}
