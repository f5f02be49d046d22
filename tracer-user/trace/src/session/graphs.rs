//! Has the processes' object graphs read in turn on a thread of its own, as often as the budget allows.
//!
//! A read takes one core for seconds. While one is free, that costs the job little, and the time may be
//! spent first. Otherwise the time is the job's, and has to be earned before a read begins.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};

use alloctop_core::model::{GraphSummary, NoCensus, ProcessId, Update};
use foldhash::HashMap;

use super::drift::Floor;
use crate::graph::{Control, Failure, Memo, Reader, Request};
use crate::os::scheduling::CPUS;
use crate::os::{cpu_time, process};
use crate::probes::{Load, load, share};

const SECOND_NS: u64 = 1_000_000_000;
/// Of a free core, reads take this many times the budget: while memory is steady, and while it grows.
const FREE_CORE_OVER_BUDGET: f64 = 0.15;
const FREE_CORE_OVER_BUDGET_WHILE_GROWING: f64 = 4.0;
const MAX_SHARE_OF_A_CORE: f64 = 0.5;
/// CPU time that may be owed when a read begins, if the job mostly waits, so that a short trace has a few reads.
const ADVANCE_NS: f64 = 3e9;
/// What a first read is expected to take, for each byte of anonymous memory.
const NS_A_BYTE: f64 = 5.0;
/// How busy the job is shows only after a moment, and a new process is likely to exec or exit.
const FIRST_DELAY_NS: u64 = 3 * SECOND_NS / 2;
const NEW_PROCESS_DELAY_NS: u64 = 3 * SECOND_NS;
/// A process is read again once it is older by one part in this many if it grows, and else once it is twice as old.
const AGE_OVER_INTERVAL: u64 = 8;
const MIN_INTERVAL_NS: u64 = 2 * SECOND_NS;
const MAX_INTERVAL_NS: u64 = 600 * SECOND_NS;
/// It grows if it is above its highest until the last read by this much, and by one part in so many.
const MIN_GROWTH: u64 = 256 << 10;
const GROWTH_PARTS: u64 = 1000;

struct Watched {
    since_ns: u64,
    due_ns: u64,
    due_if_growing_ns: u64,
    /// The floor of its anonymous and shared memory now, and the highest when the last read ended, or its first.
    bytes: u64,
    highest: Option<u64>,
    highest_ever: u64,
    floor: Floor,
    /// The part of those figures that is on devices.
    device_bytes: u64,
    /// When one of its devices last ran out of memory, and whether it has been read since.
    exhausted: Option<(u64, bool)>,
    reads: u32,
    has_answer: bool,
    last_cost_ns: Option<f64>,
    /// It is with the reader during a read.
    memo: Memo,
}

impl Watched {
    fn is_growing(&self) -> bool {
        self.highest.is_some_and(|highest| self.bytes >= highest + MIN_GROWTH.max(highest / GROWTH_PARTS))
    }
}

struct Job {
    process: ProcessId,
    since_ns: u64,
    request: Request,
    memo: Memo,
}

struct Done {
    job: Job,
    outcome: Result<GraphSummary, Failure>,
    cpu_ns: f64,
}

pub struct Graphs {
    watched: HashMap<ProcessId, Watched>,
    jobs: Sender<Job>,
    done: Receiver<Done>,
    cancel: Arc<AtomicBool>,
    is_reading: bool,
    any_hastened: bool,
    started_ns: u64,
    budget: f64,
    /// Only those that grow are read.
    is_whole_machine: bool,
    /// CPU time that has been earned and not spent, and when that was last counted.
    balance_ns: f64,
    earned_at_ns: u64,
    load: Load,
    undisturbed_from_ns: u64,
}

impl Graphs {
    pub fn start(started_ns: u64, budget: f64, is_whole_machine: bool) -> std::io::Result<Self> {
        let ((jobs, asked), (answers, done), cancel) = (channel(), channel(), Arc::<AtomicBool>::default());
        let cancelled = cancel.clone();
        std::thread::Builder::new().name("graph".into()).spawn(move || serve(&asked, &answers, &cancelled))?;
        let (watched, is_reading, balance_ns, earned_at_ns) = (HashMap::default(), false, 0.0, started_ns);
        let (load, undisturbed_from_ns) = (Load::Saturated, 0);
        Ok(Self {
            watched,
            jobs,
            done,
            cancel,
            is_reading,
            any_hastened: false,
            started_ns,
            budget,
            is_whole_machine,
            balance_ns,
            earned_at_ns,
            load,
            undisturbed_from_ns,
        })
    }

    /// Again after an exec.
    pub fn watch(&mut self, process: ProcessId, since_ns: u64, is_new: bool) {
        let due_ns = since_ns + if is_new { NEW_PROCESS_DELAY_NS } else { FIRST_DELAY_NS };
        let (bytes, highest, reads, has_answer, last_cost_ns, memo) = Default::default();
        self.watched.insert(
            process,
            Watched {
                since_ns,
                due_ns,
                due_if_growing_ns: due_ns,
                bytes,
                highest,
                highest_ever: 0,
                floor: Floor::default(),
                device_bytes: 0,
                exhausted: None,
                reads,
                has_answer,
                last_cost_ns,
                memo,
            },
        );
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.watched.remove(&process);
    }

    /// Takes the processes' sizes from an update, and adds a read that has finished. Returns why one has failed.
    pub fn publish(&mut self, time_ns: u64, update: &mut Update) -> Option<String> {
        for (process, counters) in &update.process_counters {
            if let Some((watched, resident)) = self.watched.get_mut(process).zip(counters.resident) {
                let on_devices =
                    counters.devices.iter().map(|it| it.lowest_bytes).try_fold(0, |sum, it| it?.checked_add(sum));
                watched.device_bytes = on_devices.unwrap_or(watched.device_bytes).min(1 << 48);
                let bytes = resident.anonymous + resident.shared_memory + watched.device_bytes;
                watched.bytes = watched.floor.after(bytes);
                watched.highest_ever = watched.highest_ever.max(watched.bytes);
                watched.highest.get_or_insert(watched.bytes);
            }
        }
        let Done { job, outcome, cpu_ns } = self.done.try_recv().ok()?;
        (self.is_reading, self.balance_ns) = (false, self.balance_ns - cpu_ns);
        self.undisturbed_from_ns = time_ns + MIN_INTERVAL_NS;
        let watched = self.watched.get_mut(&job.process).filter(|it| it.since_ns == job.since_ns);
        let had_answer = watched.as_ref().is_some_and(|it| it.has_answer);
        if let Some(watched) = watched {
            watched.has_answer |= outcome.is_ok();
            let age_ns = time_ns.saturating_sub(watched.since_ns);
            let after = |interval_ns: u64| time_ns + interval_ns.clamp(MIN_INTERVAL_NS, MAX_INTERVAL_NS);
            (watched.due_if_growing_ns, watched.due_ns) = (after(age_ns / AGE_OVER_INTERVAL), after(age_ns));
            (watched.memo, watched.last_cost_ns) = (job.memo, Some(cpu_ns));
            (watched.reads, watched.highest) = (watched.reads + 1, Some(watched.highest_ever));
        }
        match outcome {
            Ok(graph) => {
                update.graphs.push((job.process, GraphSummary { time_ns: graph.time_ns - self.started_ns, ..graph }));
                None
            }
            // The survey tells of a heap that it cannot read.
            Err(Failure::Gone | Failure::Cancelled | Failure::NotRunning | Failure::NoCensus(_)) => None,
            Err(_) if had_answer => None,
            Err(failure) => Some(format!("what holds the memory of a process is not known: {failure}")),
        }
    }

    /// A device of the process has run out of memory. It is read at once, and the time is owed.
    pub fn hasten(&mut self, process: ProcessId, time_ns: u64) {
        const MIN_APART_NS: u64 = 60 * SECOND_NS;
        if let Some(watched) = self
            .watched
            .get_mut(&process)
            .filter(|it| it.exhausted.is_none_or(|(last_ns, _)| time_ns > last_ns + MIN_APART_NS))
        {
            (watched.exhausted, self.any_hastened) = (Some((time_ns, false)), true);
        }
    }

    pub fn urgent(&self) -> Option<ProcessId> {
        let mut all = self.watched.iter().take(if self.any_hastened && !self.is_reading { usize::MAX } else { 0 });
        all.find(|(_, it)| it.exhausted.is_some_and(|(_, was_read)| !was_read)).map(|(&id, _)| id)
    }

    /// The process that is to be read now.
    pub fn due(&mut self, time_ns: u64) -> Option<ProcessId> {
        let is_due = |it: &Watched| match it.is_growing() {
            true => it.due_if_growing_ns <= time_ns,
            false => it.due_ns <= time_ns && !self.is_whole_machine,
        };
        // Three reads of one process tell what grows, and one of each tells nothing.
        let urgency = |it: &Watched| {
            let gain = it.bytes.saturating_sub(it.highest.unwrap_or(0));
            (
                it.is_growing(),
                it.is_growing() && (1..3).contains(&it.reads),
                if it.is_growing() { gain } else { it.bytes >> it.reads.min(63) },
            )
        };
        let next = self
            .watched
            .iter()
            .filter(|(_, it)| is_due(it))
            .max_by_key(|&(&id, it)| (urgency(it), std::cmp::Reverse(id)));
        let cost_ns = next.map_or(0.0, |(_, it)| {
            it.last_cost_ns.unwrap_or(it.bytes.saturating_sub(it.device_bytes) as f64 * NS_A_BYTE)
        });

        let is_growing = self.watched.values().any(Watched::is_growing);
        let (of_free_core, of_job) = match is_growing {
            true => (FREE_CORE_OVER_BUDGET_WHILE_GROWING, share::GRAPHS_WHILE_GROWING),
            false => (FREE_CORE_OVER_BUDGET, share::GRAPHS),
        };
        // A read takes a core from the job, which then looks less busy than it is.
        if time_ns >= self.undisturbed_from_ns && !self.is_reading {
            self.load = load();
        }
        let is_core_free = self.load != Load::Saturated;
        let share = self.budget * if is_core_free { of_free_core } else { (of_job * *CPUS as f64).min(of_free_core) };
        let elapsed_ns = time_ns.saturating_sub(std::mem::replace(&mut self.earned_at_ns, time_ns)) as f64;
        self.balance_ns = (self.balance_ns + elapsed_ns * share.min(MAX_SHARE_OF_A_CORE)).min(cost_ns.max(ADVANCE_NS));
        let is_affordable = match self.load {
            Load::MostlyWaiting => self.balance_ns >= -ADVANCE_NS,
            Load::BusyBesideFreeCore => self.balance_ns >= 0.0,
            Load::Saturated => self.balance_ns >= cost_ns,
        };
        next.map(|(&id, _)| id).filter(|_| is_affordable && !self.is_reading)
    }

    pub fn read(&mut self, process: ProcessId, request: Request) {
        let Some(watched) = self.watched.get_mut(&process) else { return };
        watched.exhausted.iter_mut().for_each(|(_, was_read)| *was_read = true);
        let job = Job { process, since_ns: watched.since_ns, request, memo: std::mem::take(&mut watched.memo) };
        self.is_reading = self.jobs.send(job).is_ok();
    }
}

impl Drop for Graphs {
    fn drop(&mut self) {
        self.cancel.store(true, Relaxed);
    }
}

fn serve(asked: &Receiver<Job>, answers: &Sender<Done>, cancel: &AtomicBool) -> Option<()> {
    let (mut reader, control) = (Reader::default(), Control { cancel, progress: &|_| (), most_bytes: None });
    for mut job in asked {
        let (outcome, cpu) = cpu_time::taken_by(|| match process::shares_memory_with_parent(job.request.pid) {
            // Until it execs, a vfork child would show its parent's memory as its own.
            true => Err(Failure::NoCensus(NoCensus::Unsettled)),
            false => reader.read(&job.request, &mut job.memo, &control),
        });
        log::debug!("read the graph of pid {} in {cpu:?}: {:?}", job.request.pid, outcome.as_ref().map(|it| it.bytes));
        answers.send(Done { job, outcome, cpu_ns: cpu.as_nanos() as f64 }).ok()?;
    }
    Some(())
}
