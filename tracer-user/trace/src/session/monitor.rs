//! Adds what `/proc` tells of each process to its figures: the kernel's counters at every update, and the last survey.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alloctop_core::model::{
    Census, Limit, Memory, NoCensus, ProcessId, ProcessInfo, Resident, Survey, Update, VmCounters,
};
use foldhash::HashMap;

use super::drift::Drift;
use super::surveys::{Request, Surveyed, Surveys};
use crate::allocators::slabs::Instance;
use crate::survey::{Details, Surveyor};

/// How long the end of a trace waits for a last survey of everything.
const LAST_SURVEYS: Duration = Duration::from_millis(700);
/// Counters of this many processes are read for one update; with more, they take turns.
const MAX_COUNTERS: usize = 128;

#[derive(Default)]
struct Watched {
    /// `None` once it has exited.
    surveyor: Option<Surveyor>,
    /// Tells its surveys from those that were made before its last exec.
    round: u64,
    /// And from those that did not know of all its allocators yet.
    instances: usize,
    vm: Option<VmCounters>,
    survey: Option<Arc<Survey>>,
    surveyed_ns: Option<u64>,
    census: Option<Census>,
    limit: Option<Limit>,
    command: Option<String>,
    blocked_ns: u64,
    drift: Drift,
    /// It came after the trace began, when others may already have been surveyed.
    is_late: bool,
    copied_bytes: u64,
    /// Their number, and their bytes in memory.
    shared_segments: Option<(u64, u64)>,
}

pub struct NewSurvey {
    pub process: ProcessId,
    /// Since the trace began.
    pub surveyed_ns: u64,
    pub survey: Arc<Survey>,
    pub details: Details,
}

pub struct Monitor {
    watched: HashMap<ProcessId, Watched>,
    dead: Vec<ProcessId>,
    surveys: Surveys,
    started_ns: u64,
    rounds: u64,
    updates: usize,
    /// Bytes that have changed their number of sharers. That moves the PSS of processes whose own counters stay.
    reshared_bytes: u64,
}

impl Monitor {
    pub fn start(started_ns: u64, budget: f64) -> std::io::Result<Self> {
        let (watched, dead, rounds, updates, reshared_bytes) = Default::default();
        Ok(Self { watched, dead, surveys: Surveys::start(budget)?, started_ns, rounds, updates, reshared_bytes })
    }

    /// Again after an exec, which outdates what was found before it.
    pub fn watch(&mut self, process: ProcessId, pid: u32) {
        let mut surveyor = Surveyor::new(pid).ok();
        let vm = surveyor.as_mut().and_then(|surveyor| surveyor.quick().ok());
        self.rounds += 1;
        let blocked_ns = self.watched.get(&process).map_or(0, |watched| watched.blocked_ns);
        let (round, is_late) = (self.rounds, self.updates > 0);
        self.watched.insert(process, Watched { surveyor, vm, round, blocked_ns, is_late, ..Watched::default() });
        self.surveys.ask(Request::Watch { process, pid, round });
    }

    pub fn set_heaps(&mut self, process: ProcessId, instances: Vec<Instance>) {
        self.watched.entry(process).and_modify(|watched| watched.instances = instances.len());
        self.surveys.ask(Request::Heaps(process, instances));
    }

    pub fn forget(&mut self, process: ProcessId) {
        let watched = self.watched.entry(process).or_default();
        watched.surveyor = None;
        self.reshared_bytes += watched.survey.as_deref().map_or(0, shared_bytes);
        self.dead.push(process);
        self.surveys.ask(Request::Forget(process));
    }

    /// Updates the command of a process that has renamed itself, and says whether it has.
    pub fn describe(&mut self, process: ProcessId, info: &mut ProcessInfo) -> bool {
        let command = self.watched.get_mut(&process).and_then(|watched| watched.command.take());
        command.filter(|command| *command != info.command).map(|command| info.command = command).is_some()
    }

    /// The surveys made since the last call. With `last`, every living process gets one more if time allows.
    pub fn new_surveys(&mut self, last: bool) -> Vec<NewSurvey> {
        let done = self.surveys.done(last.then(|| Instant::now() + LAST_SURVEYS));
        done.into_iter().filter_map(|surveyed| self.note(surveyed)).collect()
    }

    fn note(&mut self, surveyed: Surveyed) -> Option<NewSurvey> {
        let Surveyed { process, round, time_ns, survey, details, command, limit, instances } = surveyed;
        let watched = self.watched.get_mut(&process).filter(|it| (it.round, it.instances) == (round, instances))?;
        if survey.no_census != Some(NoCensus::Unsettled) {
            watched.census.clone_from(&survey.census);
        }
        if watched.is_late {
            self.reshared_bytes +=
                shared_bytes(&survey).saturating_sub(watched.survey.as_deref().map_or(0, shared_bytes));
        }
        watched.drift.note_survey();
        watched.blocked_ns += survey.cost.blocking_ns;
        watched.vm = watched.vm.or(Some(survey.vm));
        (watched.command, watched.limit) = (command, limit);
        watched.shared_segments = Some((details.backed.segments, details.backed.segment_bytes));
        let surveyed_ns = *watched.surveyed_ns.insert(time_ns.saturating_sub(self.started_ns));
        Some(NewSurvey { process, surveyed_ns, survey: watched.survey.insert(Arc::new(survey)).clone(), details })
    }

    pub fn publish(&mut self, update: &mut Update) {
        self.updates += 1;
        let turns = self.watched.len().div_ceil(MAX_COUNTERS).max(1);
        let reshared_bytes = self.reshared_bytes / self.watched.len().max(1) as u64;
        for (process, counters) in &mut update.process_counters {
            let Some(watched) = self.watched.get_mut(process) else { continue };
            let surveyor =
                watched.surveyor.as_mut().filter(|_| (self.updates + process.0 as usize).is_multiple_of(turns));
            watched.vm = surveyor.and_then(|surveyor| surveyor.quick().ok()).or(watched.vm);
            let copied_bytes = counters.copied_bytes.unwrap_or(0);
            self.reshared_bytes +=
                copied_bytes.saturating_sub(std::mem::replace(&mut watched.copied_bytes, copied_bytes));
            let elsewhere = reshared_bytes + counters.abandoned_bytes.unwrap_or(0);
            // Segments that it maps and does not touch show only in its address space.
            if let Some(VmCounters { rss, swap, mapped, writable, .. }) = watched.vm
                && watched.drift.has_changed(rss + swap + mapped.saturating_sub(writable) + elsewhere, rss)
            {
                self.surveys.ask(Request::Hasten(*process));
            }
            let (survey, census) = (watched.survey.as_ref(), watched.census.as_ref());
            let surveyed = survey.map(|survey| survey.memory).unwrap_or_default();
            counters.memory = Memory { rss: watched.vm.map(|vm| vm.rss), ..surveyed };
            counters.resident =
                watched.vm.map(|VmCounters { anonymous, file, shared_memory, swap, writable, .. }| Resident {
                    anonymous,
                    file,
                    shared_memory,
                    swapped: swap,
                    writable,
                });
            (counters.shared_segments, counters.shared_segment_bytes) = watched.shared_segments.unzip();
            counters.threads = watched.vm.map(|vm| vm.threads);
            counters.empty_huge_bytes = survey.and_then(|survey| survey.empty_huge_bytes);
            counters.census = census.map(|census| census.counters);
            counters.unread_heaps =
                survey.map(|it| it.heaps.iter().filter(|heap| heap.figures.is_none()).count() as u64);
            counters.resident_free = census.map(|census| census.resident_free);
            counters.trimmable = census.map(|census| census.trimmable);
            counters.breakdown = survey.map(|survey| survey.breakdown);
            (counters.surveyed_ns, counters.limit) = (watched.surveyed_ns, watched.limit);
            counters.overhead_ns += watched.blocked_ns;
        }
        for process in self.dead.drain(..) {
            self.watched.remove(&process);
        }
    }
}

fn shared_bytes(survey: &Survey) -> u64 {
    let all = survey.breakdown.explained();
    all.rss.saturating_sub(all.uss)
}
