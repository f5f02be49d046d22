//! Adds what `/proc` tells of each process to its figures: the kernel's counters at every update, and a full survey
//! as often as its cost allows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::capture::survey::Surveyor;
use crate::capture::target;
use crate::snapshot::survey::{Counters, Survey};
use crate::snapshot::{Memory, ProcessId, ProcessInfo, Update};

/// Surveys may take this share of a core, all processes together.
const CPU_SHARE: f64 = 0.01;
/// They may keep a process's mmap waiting for this share of its time.
const BLOCKING_SHARE: f64 = 0.004;
const LEAST_INTERVAL: Duration = Duration::from_secs(1);
/// A newborn process is left alone this long, since many are gone by then.
const FIRST_DELAY: Duration = Duration::from_millis(50);
/// How long the end of a trace waits for a last survey of everything.
const LAST_SURVEYS: Duration = Duration::from_secs(3);

enum Order {
    Watch(ProcessId, u32),
    Forget(ProcessId),
    SurveyAllAndEnd,
}

struct Finding {
    process: ProcessId,
    survey: Survey,
    command: Option<String>,
}

#[derive(Default)]
struct Watched {
    /// `None` once it has exited.
    surveyor: Option<Surveyor>,
    counters: Option<Counters>,
    survey: Option<Survey>,
    command: Option<String>,
}

pub struct Watcher {
    watched: HashMap<ProcessId, Watched>,
    dead: Vec<ProcessId>,
    orders: Sender<Order>,
    findings: Receiver<Finding>,
    cancel: Arc<AtomicBool>,
}

impl Watcher {
    pub fn start() -> std::io::Result<Self> {
        let ((orders, ordered), (found, findings)) = (channel(), channel());
        let cancel = Arc::<AtomicBool>::default();
        let cancelled = cancel.clone();
        std::thread::Builder::new()
            .name("survey".into())
            .spawn(move || survey_in_turn(&ordered, &found, &cancelled))?;
        Ok(Self { watched: HashMap::default(), dead: Vec::new(), orders, findings, cancel })
    }

    /// Again after an exec, which outdates what was found before it.
    pub fn watch(&mut self, process: ProcessId, pid: u32) {
        self.collect();
        let mut surveyor = Surveyor::new(pid).ok();
        let counters = surveyor.as_mut().and_then(|surveyor| surveyor.quick().ok());
        self.watched.insert(process, Watched { surveyor, counters, ..Watched::default() });
        let _ = self.orders.send(Order::Watch(process, pid));
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.watched.entry(process).or_default().surveyor = None;
        self.dead.push(process);
        let _ = self.orders.send(Order::Forget(process));
    }

    /// Updates the command of a process that has renamed itself, and says whether it has.
    pub fn describe(&mut self, process: ProcessId, info: &mut ProcessInfo) -> bool {
        let command = self.watched.get_mut(&process).and_then(|watched| watched.command.take());
        command.filter(|command| *command != info.command).map(|command| info.command = command).is_some()
    }

    pub fn publish(&mut self, update: &mut Update, last: bool) {
        if last {
            let deadline = Instant::now() + LAST_SURVEYS;
            let _ = self.orders.send(Order::SurveyAllAndEnd);
            while let Ok(finding) = self.findings.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                self.note(finding);
            }
        }
        self.collect();
        for (process, figures) in &mut update.process_figures {
            let Some(Watched { surveyor, counters, survey, .. }) = self.watched.get_mut(process) else { continue };
            *counters = surveyor.as_mut().and_then(|surveyor| surveyor.quick().ok()).or(*counters);
            let surveyed = survey.as_ref().map(|survey| survey.memory).unwrap_or_default();
            figures.memory = Memory { rss: counters.map(|counters| counters.rss), ..surveyed };
            figures.census = survey.as_ref().and_then(|survey| Some(survey.census.as_ref()?.figures));
        }
        for process in self.dead.drain(..) {
            self.watched.remove(&process);
        }
    }

    fn collect(&mut self) {
        while let Ok(finding) = self.findings.try_recv() {
            self.note(finding);
        }
    }

    fn note(&mut self, Finding { process, survey, command }: Finding) {
        if let Some(watched) = self.watched.get_mut(&process) {
            watched.counters = watched.counters.or(Some(survey.counters));
            (watched.survey, watched.command) = (Some(survey), command);
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.cancel.store(true, Relaxed);
    }
}

struct Turn {
    pid: u32,
    surveyor: Surveyor,
    due: Instant,
}

fn survey_in_turn(orders: &Receiver<Order>, findings: &Sender<Finding>, cancel: &AtomicBool) {
    let mut turns: HashMap<ProcessId, Turn> = HashMap::default();
    loop {
        let next = turns.iter().map(|(&process, turn)| (turn.due, process)).min();
        let wait = next.map_or(Duration::MAX, |(due, _)| due.saturating_duration_since(Instant::now()));
        match orders.recv_timeout(wait) {
            Ok(Order::Watch(process, pid)) => {
                let due = Instant::now() + FIRST_DELAY;
                turns.extend(Surveyor::new(pid).map(|surveyor| (process, Turn { pid, surveyor, due })));
            }
            Ok(Order::Forget(process)) => drop(turns.remove(&process)),
            Ok(Order::SurveyAllAndEnd) => {
                return turns.iter_mut().for_each(|(&process, turn)| turn.take(process, 1, findings, cancel));
            }
            Err(RecvTimeoutError::Timeout) => {
                let among = turns.len();
                if let Some((process, turn)) = next.and_then(|(_, process)| Some((process, turns.get_mut(&process)?))) {
                    turn.take(process, among, findings, cancel);
                }
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

impl Turn {
    fn take(&mut self, process: ProcessId, among: usize, findings: &Sender<Finding>, cancel: &AtomicBool) {
        let mut rest = LEAST_INTERVAL;
        if let Ok(survey) = self.surveyor.full(cancel) {
            let for_cpu = Duration::from_nanos(survey.cost.cpu_ns).mul_f64(among as f64 / CPU_SHARE);
            rest = rest.max(for_cpu).max(Duration::from_nanos(survey.cost.blocking_ns).div_f64(BLOCKING_SHARE));
            let _ = findings.send(Finding { process, survey, command: target::command(self.pid) });
        }
        self.due = Instant::now() + rest;
    }
}
