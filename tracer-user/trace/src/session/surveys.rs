//! Surveys the processes in turn on a thread of its own, as often as the budget allows.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use alloctop_core::model::{Limit, ProcessId, Survey};
use foldhash::HashMap;
use itertools::Itertools;

use crate::allocators::slabs::Instance;
use crate::os::clock::now_ns;
use crate::os::scheduling::CPUS;
use crate::os::{cpu_time, pace, process};
use crate::probes::{busy_cores, competes_with_job, share};
use crate::survey::{Details, RecentLimit, Surveyor};

/// Surveys run on another core than the job's thread, so they may take this much more CPU than they may block it.
const CPU_OVER_BLOCKING: f64 = 2.0;
/// However large the machine. At the default budget, that is an eighth of a core.
const MAX_SHARES: usize = 8;
/// A job that grows is what alloctop is for, and is worth this much more.
const MORE_WHILE_CHANGING: f64 = 2.5;
/// CPU time that may be spent ahead of earning it, so that a short trace of a small tree has enough surveys.
const ADVANCE: Duration = Duration::from_millis(900);
/// Where that time is taken from the job, it is spent no faster than this part of the whole budget allows.
const PART_WHEN_COMPETING: f64 = 0.6;
const LOOK_AGAIN: Duration = Duration::from_millis(100);
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// A process that has changed is surveyed again once it is older by one part in this many, since a verdict needs
/// several surveys of its growth.
const AGE_OVER_INTERVAL: u32 = 8;
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
/// One that has not changed waits until it is twice as old, within these bounds.
const STEADY_INTERVALS: [Duration; 2] = [Duration::from_secs(12), Duration::from_secs(60)];
/// Neither waits if it is so cheap to survey that this part of the surveys' CPU time pays for more.
const PART_FOR_THE_CHEAP: f64 = 0.2;
/// A verdict needs about this many surveys. A huge heap of small blocks takes seconds for each, and is charged less for
/// those, so that its verdict comes as soon as any. What they take from a busy job still counts in full.
const FIRST_SURVEYS: u32 = 6;
const MOST_CHARGED_AT_FIRST: Duration = Duration::from_millis(200);
/// A new process is left alone this long, since many are gone by then.
const FIRST_DELAY: Duration = Duration::from_millis(30);

pub enum Request {
    /// `round` comes back with each survey.
    Watch { process: ProcessId, pid: u32, round: u64 },
    /// The allocators that it has by now, besides glibc's.
    Heaps(ProcessId, Vec<Instance>),
    /// The process has changed since its last survey.
    Hasten(ProcessId),
    /// It has exited.
    Forget(ProcessId),
    /// The trace is ending.
    SurveyAllAndEnd,
}

pub struct Surveyed {
    pub process: ProcessId,
    pub round: u64,
    pub time_ns: u64,
    pub survey: Survey,
    pub details: Details,
    pub command: Option<String>,
    pub limit: Option<Limit>,
    /// How many allocators it was told of.
    pub instances: usize,
}

pub struct Surveys {
    requests: Sender<Request>,
    done: Receiver<Surveyed>,
    cancel: Arc<AtomicBool>,
}

impl Surveys {
    /// `budget` is the share of a process's time for which its mmap may be kept waiting.
    pub fn start(budget: f64) -> std::io::Result<Self> {
        let ((requests, requested), (found, done)) = (channel(), channel());
        let (cancel, earned_by, idle_until) = (Arc::<AtomicBool>::default(), Instant::now(), Instant::now());
        let (processes, surveys, limit) = Default::default();
        let schedule =
            Schedule { processes, budget, earned_by, idle_until, surveys, limit, found, cancel: cancel.clone() };
        std::thread::Builder::new().name("survey".into()).spawn(move || schedule.run(&requested))?;
        Ok(Self { requests, done, cancel })
    }

    pub fn ask(&self, request: Request) {
        let _ = self.requests.send(request);
    }

    /// What has been found since the last call. With a deadline, everything is surveyed once more until then.
    pub fn done(&self, last_by: Option<Instant>) -> Vec<Surveyed> {
        let Some(deadline) = last_by else { return self.done.try_iter().collect() };
        self.ask(Request::SurveyAllAndEnd);
        std::iter::from_fn(|| self.done.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()).collect()
    }
}

impl Drop for Surveys {
    fn drop(&mut self) {
        self.cancel.store(true, Relaxed);
    }
}

struct Scheduled {
    pid: u32,
    round: u64,
    due: Instant,
    /// When it is due if it changes.
    earliest: Instant,
    watched_since: Instant,
    has_changed: bool,
    surveys: u32,
    instances: Vec<Instance>,
    /// Made at the first survey, since most short-lived processes never get one.
    surveyor: Option<Surveyor>,
}

impl Scheduled {
    /// `cheaply` is the interval that it can always afford, and `harmlessly` the least that its budget allows.
    fn plan(&mut self, cheaply: Duration, harmlessly: Duration) {
        let (age, now) = (self.watched_since.elapsed(), Instant::now());
        let after = |interval: Duration| now + interval.min(cheaply).max(harmlessly).max(MIN_INTERVAL);
        self.earliest = after((age / AGE_OVER_INTERVAL).min(LONGEST_INTERVAL));
        self.due = after(age.clamp(STEADY_INTERVALS[0], STEADY_INTERVALS[1]));
    }
}

struct Schedule {
    processes: HashMap<ProcessId, Scheduled>,
    budget: f64,
    /// When the CPU time spent so far will have been earned.
    earned_by: Instant,
    /// When the next survey may begin if the job needs every core.
    idle_until: Instant,
    surveys: u64,
    limit: RecentLimit,
    found: Sender<Surveyed>,
    cancel: Arc<AtomicBool>,
}

impl Schedule {
    fn run(mut self, requests: &Receiver<Request>) {
        loop {
            let next = self.next_due();
            let affordable = self.earned_by.checked_sub(ADVANCE.div_f64(self.cpu_share())).unwrap_or_else(Instant::now);
            let wait =
                next.map_or(Duration::MAX, |(due, _)| due.max(affordable).saturating_duration_since(Instant::now()));
            let idle = self.idle_until.saturating_duration_since(Instant::now()).max(pace::delay());
            let must_idle = wait < idle && competes_with_job();
            match requests.recv_timeout(if must_idle { idle.min(LOOK_AGAIN) } else { wait }) {
                Ok(Request::Watch { process, pid, round }) => {
                    let (watched_since, due) = (Instant::now(), Instant::now() + FIRST_DELAY);
                    let (has_changed, surveys, instances, surveyor) = Default::default();
                    let entry = Scheduled {
                        pid,
                        round,
                        due,
                        earliest: due,
                        watched_since,
                        has_changed,
                        surveys,
                        instances,
                        surveyor,
                    };
                    self.processes.insert(process, entry);
                }
                Ok(Request::Heaps(process, instances)) => {
                    self.processes.entry(process).and_modify(|it| {
                        (it.due, it.instances) = (it.due.min(Instant::now() + FIRST_DELAY), instances)
                    });
                }
                Ok(Request::Hasten(process)) => {
                    self.processes.entry(process).and_modify(|it| (it.due, it.has_changed) = (it.earliest, true));
                }
                Ok(Request::Forget(process)) => drop(self.processes.remove(&process)),
                Ok(Request::SurveyAllAndEnd) => return self.survey_all(),
                Err(RecvTimeoutError::Timeout) if must_idle => {}
                Err(RecvTimeoutError::Timeout) => {
                    next.and_then(|(_, process)| self.survey(process)).unwrap_or_default()
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// There may not be time for all, and the last survey of one that has not changed is still true.
    fn survey_all(&mut self) {
        let is_known = |entry: &Scheduled| !entry.has_changed && entry.surveyor.is_some();
        let all = self.processes.iter().map(|(&id, entry)| (is_known(entry), id)).sorted_unstable();
        let began = Instant::now();
        for (is_known, process) in all {
            if is_known && began.elapsed().as_secs_f64() > self.cores_when_competing() && competes_with_job() {
                return;
            }
            self.survey(process);
        }
    }

    fn cores_when_competing(&self) -> f64 {
        self.budget / share::SURVEYS * PART_WHEN_COMPETING * *CPUS as f64
    }

    /// Behind a queue of hundreds that are due, one that changes would never be surveyed twice. So three turns in four
    /// go to those.
    fn next_due(&self) -> Option<(Instant, ProcessId)> {
        let (now, may_jump) = (Instant::now(), !self.surveys.is_multiple_of(4));
        let place = |entry: &Scheduled| (!(may_jump && entry.has_changed && entry.due <= now), entry.due);
        let (&process, entry) = self.processes.iter().min_by_key(|&(&process, entry)| (place(entry), process))?;
        Some((entry.due, process))
    }

    /// Of one core. Many processes that keep many cores busy get more.
    fn cpu_share(&self) -> f64 {
        self.budget * CPU_OVER_BLOCKING * (busy_cores() / 2).min(self.processes.len() / 4).clamp(1, MAX_SHARES) as f64
    }

    fn survey(&mut self, process: ProcessId) -> Option<()> {
        let (cpu_share, cores, processes) = (self.cpu_share(), self.cores_when_competing(), self.processes.len());
        let entry = self.processes.get_mut(&process)?;
        let cpu_before = cpu_time::of_thread();
        self.surveys += 1;
        entry.due = Instant::now() + MIN_INTERVAL;
        entry.earliest = entry.due;
        // Until it execs, a vfork child would show its parent's memory as its own.
        if entry.surveyor.is_none() && !process::shares_memory_with_parent(entry.pid) {
            entry.surveyor = Surveyor::new(entry.pid).ok();
        }
        // Read first, so that the survey's success shows that they are not those of a dead process.
        let (command, limit) = (process::command(entry.pid), self.limit.of(entry.pid));
        let surveyor = entry.surveyor.as_mut()?;
        surveyor.instances.clone_from(&entry.instances);
        let (survey, details) = surveyor.detailed(&self.cancel, processes > 1).ok()?;
        // For a small process, all else takes as long as the survey itself.
        let cpu_ns = ((cpu_time::of_thread() - cpu_before).as_nanos() as u64).saturating_sub(details.one_off.cpu_ns);
        let blocking_ns = survey.cost.blocking_ns - details.one_off.blocking_ns;
        let cpu = Duration::from_nanos(cpu_ns);
        let cheaply = cpu.div_f64(cpu_share * PART_FOR_THE_CHEAP / processes as f64);
        // Time beyond its own CPU time was spent waiting, mostly for the target, and one such wait must not blind us.
        let harmlessly = Duration::from_nanos(blocking_ns.min(cpu_ns / 2)).div_f64(self.budget);
        entry.plan(cheaply, harmlessly);
        let cpu_share =
            if std::mem::take(&mut entry.has_changed) { cpu_share * MORE_WHILE_CHANGING } else { cpu_share };
        entry.surveys = entry.surveys.saturating_add(1);
        let is_first = details.is_sampled && entry.surveys <= FIRST_SURVEYS;
        let charged = if is_first { cpu.min(MOST_CHARGED_AT_FIRST) } else { cpu };
        self.earned_by = self.earned_by.max(Instant::now()) + charged.div_f64(cpu_share);
        self.idle_until = Instant::now() + cpu.div_f64(cores);
        let instances = entry.instances.len();
        let surveyed =
            Surveyed { process, round: entry.round, time_ns: now_ns(), survey, details, command, limit, instances };
        self.found.send(surveyed).ok()
    }
}
