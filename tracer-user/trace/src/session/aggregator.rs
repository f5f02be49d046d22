//! Merges lifecycle events and memory events by time, and passes them through the stacks to the ledger.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use alloctop_core::model::{
    Allocator, Ending, Exit, Heap, Inspection, Mapping, NoCensus, Notice, ProcessId, ProcessInfo, Targets, TraceInfo,
    Update,
};
use alloctop_ebpf::event::{flag, kind};
use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::abandoned::Abandoned;
use super::graphs::Graphs;
use super::inspector::Inspector;
use super::monitor::{Monitor, NewSurvey};
use super::settings::Settings;
use super::translate::translate;
use crate::allocators::slabs::{Instance, Role};
use crate::binary::heaps_of;
use crate::bpf::{Batch, Record};
use crate::graph::{self, Request};
use crate::ledger::{Census, Event, Ledger, Losses, Sample};
use crate::lifecycle::{Birth, Change, LifecycleEvent};
use crate::os::clock::now_ns;
use crate::os::privileges;
use crate::probes::share;
use crate::stacks::{Caller, CodeMap, PerfMapFile, Placeholder, StackResolver};
use crate::survey::is_limit_hidden;

const SETTLING_NS: u64 = 20_000_000_000;
const TAKEN_FOR_EACH_DROPPED: u64 = 10;

pub struct Aggregator {
    /// By the kernel side's serial.
    living: HashMap<u32, Process>,
    state: LedgerState,
    trace: TraceInfo,
    time_ns: u64,
    lost_by_exited: u64,
    lost_unattributed: u64,
}

/// Everything that is not one process's own.
struct LedgerState {
    started_ns: u64,
    ledger: Ledger,
    resolver: StackResolver,
    monitor: Monitor,
    inspector: Inspector,
    graphs: Graphs,
    abandoned: Abandoned,
    update: Update,
    noticed: HashSet<String>,
    taken_stacks: u64,
    dropped_stacks: u64,
    has_devices: bool,
}

struct Process {
    id: ProcessId,
    info: ProcessInfo,
    code_map: CodeMap,
    perf_map: Arc<PerfMapFile>,
    losses: Losses,
    /// Between windows, or in light mode.
    is_paused: bool,
    beyond_census: bool,
    /// When it was first seen to get a block from another allocator than glibc's.
    other_blocks_ns: Option<u64>,
    /// Its last survey found a heap that it could not read.
    had_unknown_heap: bool,
    /// Changes that its memory events have not caught up with, oldest first.
    pending: VecDeque<(u64, Change)>,
}

impl Aggregator {
    pub fn new(started_ns: u64, targets: Targets, settings: &Settings) -> Result<Self> {
        let names = nix::sys::utsname::uname()?;
        let unix_ns = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let trace = TraceInfo {
            started_unix_ns: unix_ns.saturating_sub(now_ns() - started_ns),
            host: names.nodename().to_string_lossy().into_owned(),
            kernel: names.release().to_string_lossy().into_owned(),
            mode: settings.mode,
            targets,
        };
        let mut resolver = StackResolver::new()?;
        let mut state = LedgerState {
            started_ns,
            ledger: Ledger::new(resolver.placeholder(Placeholder::Merged)),
            resolver,
            monitor: Monitor::start(started_ns, settings.budget * share::SURVEYS)?,
            inspector: Inspector::default(),
            graphs: Graphs::start(started_ns, settings.budget, trace.targets == Targets::Everyone)?,
            abandoned: Abandoned::new(),
            update: Update { trace: Some(trace.clone()), ..Update::default() },
            noticed: HashSet::default(),
            taken_stacks: 0,
            dropped_stacks: 0,
            has_devices: false,
        };
        privileges::losses().for_each(|text| state.notice(started_ns, text));
        let living = HashMap::default();
        Ok(Self { living, state, trace, time_ns: started_ns, lost_by_exited: 0, lost_unattributed: 0 })
    }

    pub fn all_exited(&self) -> bool {
        self.living.is_empty()
    }

    pub fn apply_lifecycle_events(&mut self, events: Vec<LifecycleEvent>) {
        for event in events {
            match event {
                LifecycleEvent::Born { process, time_ns, birth } => self.born(process, time_ns, birth),
                LifecycleEvent::Changed { process, time_ns, change } => {
                    if let Some(Process { pending, .. }) = self.living.get_mut(&process) {
                        let place = pending.partition_point(|&(earlier_ns, _)| earlier_ns <= time_ns);
                        pending.insert(place, (time_ns, change));
                    }
                }
                LifecycleEvent::PythonText(text) => self.state.resolver.learn(text),
                LifecycleEvent::Mode(mode) => {
                    self.trace.mode = mode;
                    self.state.update.trace = Some(self.trace.clone());
                }
                LifecycleEvent::Lost(total) => self.lost_unattributed = total,
                LifecycleEvent::Notice(text) => self.state.notice(self.time_ns, text),
            }
        }
    }

    fn born(&mut self, serial: u32, time_ns: u64, Birth { mut info, parent, forked, is_new, heap_top }: Birth) {
        let parent = parent.and_then(|parent| self.living.get(&parent));
        let id = self.state.ledger.open_account(time_ns, heap_top, forked);
        let mut code_map = CodeMap::default();
        if let Some(parent) = parent.filter(|_| forked) {
            self.state.ledger.inherit(id, parent.id);
            code_map = parent.code_map.forked();
            // The parent's own events may be lagging, but all of this happened before the fork.
            for (_, change) in &parent.pending {
                match change {
                    Change::Executed { .. } => code_map = CodeMap::default(),
                    Change::Mapped(code) => drop(self.state.resolver.map(&mut code_map, code)),
                    _ => {}
                }
            }
        }
        info.started_ns = if is_new { self.state.since_start(time_ns).max(1) } else { 0 };
        info.parent = parent.map(|it| it.id);
        let pid = info.pid;
        self.state.abandoned.watch(id, pid, parent.map(|it| it.info.pid));
        self.state.update.processes.push((id, info.clone()));
        self.state.monitor.watch(id, pid);
        self.state.graphs.watch(id, time_ns, is_new);
        if !forked && is_limit_hidden(pid) {
            let text = "the job's memory cgroup cannot be seen from here, so the limit and the time left are the \
                        machine's; run alloctop on the host, or with the host's cgroups mounted";
            self.state.notice(time_ns, text.into());
        }
        let (perf_map, losses, pending) = (PerfMapFile::of(pid), Losses::default(), VecDeque::new());
        let (is_paused, beyond_census, other_blocks_ns, had_unknown_heap) = Default::default();
        let mut process = Process {
            id,
            info,
            code_map,
            perf_map,
            losses,
            is_paused,
            beyond_census,
            other_blocks_ns,
            had_unknown_heap,
            pending,
        };
        process.list_heaps(&mut self.state);
        process.check_allocators(&mut self.state, time_ns);
        self.living.insert(serial, process);
    }

    pub fn fold(&mut self, batch: &Batch) {
        let mut records = batch.records().peekable();
        while let Some(first) = records.next() {
            let serial = first.event.process;
            let Some(process) = self.living.get_mut(&serial) else { continue };
            process.fold(&mut self.state, first);
            while let Some(record) = records.next_if(|record| record.event.process == serial) {
                process.fold(&mut self.state, record);
            }
        }
        self.time_ns = self.time_ns.max(batch.complete_until_ns);
        self.living.retain(|_, process| {
            process.catch_up(&mut self.state, self.time_ns);
            if process.info.exit.is_some() {
                self.lost_by_exited += self.state.ledger.counters(process.id, self.time_ns).lost_events;
            }
            process.info.exit.is_none()
        });
        self.begin_read(self.state.graphs.urgent());
    }

    pub fn publish(&mut self, ending: Option<Ending>) -> Update {
        let (state, last) = (&mut self.state, ending.is_some());
        for new in state.monitor.new_surveys(last) {
            let living = self.living.values_mut().find(|it| it.id == new.process);
            state.take_survey(new, living, self.time_ns, last);
        }
        if state.ledger.is_merging() || state.resolver.is_merging() {
            let text = "there are more distinct stacks than alloctop keeps, so new ones are merged";
            state.notice(self.time_ns, text.into());
        }
        // A launch drops some in its first burst, and those have a site of their own that says so.
        let has_settled = last || state.since_start(self.time_ns) > SETTLING_NS;
        if has_settled && state.dropped_stacks > state.taken_stacks / TAKEN_FOR_EACH_DROPPED {
            let text = "stacks came faster than they could be read, so some allocations are counted without one";
            state.notice(self.time_ns, text.into());
        }
        state.resolver.publish(&mut state.update, last);
        state.resolver.notices().into_iter().for_each(|text| state.notice(self.time_ns, text));
        let LedgerState { ledger, monitor, abandoned, update, started_ns, .. } = state;
        for process in self.living.values_mut() {
            if monitor.describe(process.id, &mut process.info) {
                update.processes.push((process.id, process.info.clone()));
            }
        }
        ledger.publish(self.time_ns, update);
        let errors = update.process_counters.iter_mut().flat_map(|(_, counters)| &mut counters.devices);
        errors
            .filter_map(|it| it.exhaustion.as_mut())
            .for_each(|it| it.time_ns = it.time_ns.saturating_sub(*started_ns));
        abandoned.publish(update);
        monitor.publish(update);
        let living: u64 = self.living.values().map(|it| ledger.counters(it.id, self.time_ns).lost_events).sum();
        let lost_events = living + self.lost_by_exited + self.lost_unattributed;
        self.read_graphs(last);
        let update = std::mem::take(&mut self.state.update);
        Update { time_ns: self.state.since_start(self.time_ns), lost_events, ending, ..update }
    }

    fn read_graphs(&mut self, last: bool) {
        if let Some(text) = self.state.graphs.publish(self.time_ns, &mut self.state.update) {
            self.state.notice(self.time_ns, text);
        }
        for (process, graph) in &self.state.update.graphs {
            self.state.ledger.apply(*process, self.time_ns, Event::Pooled(graph.pooled_bytes));
        }
        let due = self.state.graphs.due(self.time_ns).filter(|_| !last);
        self.begin_read(due);
    }

    fn begin_read(&mut self, process: Option<ProcessId>) {
        const MAX_SAMPLES: usize = 1 << 15;
        const MAX_BUFFERS: usize = 1 << 18;
        let LedgerState { graphs, ledger, resolver, .. } = &mut self.state;
        let Some(process) = process.and_then(|id| self.living.values().find(|it| it.id == id)) else { return };
        let samples = ledger.sampled_blocks(process.id).take(MAX_SAMPLES);
        let samples = samples.map(|(address, bytes, stack)| graph::Sample { address, bytes, stack }).collect();
        let (files, buffers) =
            (resolver.files_of(&process.code_map), ledger.buffers(process.id).take(MAX_BUFFERS).collect());
        graphs.read(process.id, Request { pid: process.info.pid, files, samples, buffers });
    }
}

impl LedgerState {
    fn since_start(&self, time_ns: u64) -> u64 {
        time_ns.saturating_sub(self.started_ns)
    }

    /// Tells the user, once for each text.
    fn notice(&mut self, time_ns: u64, text: String) {
        const MAX_NOTICES: usize = 100;
        if self.noticed.len() < MAX_NOTICES && self.noticed.insert(text.clone()) {
            self.update.notices.push(Notice { time_ns: self.since_start(time_ns), text });
        }
    }

    fn take_survey(&mut self, new: NewSurvey, living: Option<&mut Process>, time_ns: u64, last: bool) {
        let NewSurvey { process, surveyed_ns, survey, mut details } = new;
        let began_ns = (self.started_ns + surveyed_ns).saturating_sub(survey.cost.cpu_ns);
        if details.is_sampled {
            let text = "a process is so large that its older memory is only sampled, so its census and breakdown are estimates";
            self.notice(time_ns, text.into());
        }
        let rounding = std::mem::take(&mut details.rounding);
        if let Some(inspection) = self.inspector.inspect(&self.ledger, (process, surveyed_ns), details, last) {
            let (abandoned, heaps) = (self.abandoned.largest_group(process), survey.heaps.clone());
            self.update.inspections.push((process, Inspection { abandoned, heaps, ..inspection }));
        }
        living.into_iter().for_each(|living| living.check_heaps(self, &survey.heaps, began_ns));
        if let Some(census) = &survey.census {
            let unattributed = self.resolver.placeholder(Placeholder::Unattributed);
            let census = Census { sizes: &census.sizes, class_of: &|address, size| rounding.class_of(address, size) };
            self.ledger.reconcile_with_census(process, census, unattributed, began_ns);
        } else if let Some(why @ (NoCensus::UnknownLayout | NoCensus::Swapped)) = survey.no_census {
            self.notice(time_ns, format!("a process has no heap census: {why}"));
        }
    }
}

impl Process {
    #[inline]
    fn fold(&mut self, state: &mut LedgerState, Record { event: raw, stack }: Record) {
        self.catch_up(state, raw.time_ns);
        if raw.losses != self.losses {
            self.losses = raw.losses;
            state.ledger.apply(self.id, raw.time_ns, Event::Lost(raw.losses));
        }
        let (mut sample, mut caller) = (None, Caller::default());
        if let Some(copy) = stack {
            state.taken_stacks += 1;
            let (stack, origin) = state.resolver.resolve(&self.code_map, &self.perf_map, &copy);
            sample = Some(Sample { stack, weight: raw.weight, taken: true });
            // While its blocks are neither counted nor in the census, its mappings are all that shows of them.
            let is_unseen = self.is_paused && (self.beyond_census || self.had_unknown_heap);
            caller = Caller { other_allocator: origin.other_allocator && !is_unseen, ..origin };
        } else if raw.weight != 0 {
            let stack = state.resolver.placeholder(Placeholder::NotTaken);
            sample = Some(Sample { stack, weight: raw.weight, taken: false });
            state.dropped_stacks += 1;
        }
        // Libraries that come to lie there have lifecycle events of their own; this is for generated code in an old
        // one's place.
        if raw.kind == kind::MAPPED && raw.flags & flag::ANONYMOUS != 0 {
            self.code_map.remove(raw.address, raw.address.saturating_add(raw.size));
        }
        if raw.flags & flag::NOT_GLIBC != 0 && matches!(raw.kind, kind::ALLOCATED | kind::REALLOCATED) {
            self.other_blocks_ns.get_or_insert(raw.time_ns);
        }
        if raw.kind >= kind::DEVICE_ALLOCATED {
            self.note_device_call(state, raw.kind, raw.time_ns);
        }
        if let Some(event) = translate(raw, sample, caller) {
            state.ledger.apply(self.id, raw.time_ns, event);
        }
    }

    fn check_allocators(&mut self, state: &mut LedgerState, time_ns: u64) {
        if self.info.allocators.first() == Some(&Allocator::Musl) {
            self.go_beyond_census(state, time_ns);
        }
    }

    fn note_device_call(&self, state: &mut LedgerState, kind: u8, time_ns: u64) {
        match kind {
            kind::DEVICE_ALLOCATED if !std::mem::replace(&mut state.has_devices, true) => {
                state.ledger.set_unsampled(state.resolver.placeholder(Placeholder::Unsampled));
            }
            // Its objects may be gone in a moment.
            kind::DEVICE_EXHAUSTED => state.graphs.hasten(self.id, time_ns),
            kind::DEVICE_UNSEEN => {
                let text = "some OpenCL buffers are not counted: they were asked for through a function pointer, or freed \
                            more than 16 at a time";
                state.notice(time_ns, text.into());
            }
            _ => {}
        }
    }

    fn list_heaps(&self, state: &mut LedgerState) {
        let mut heaps = heaps_of(&state.resolver.files_of(&self.code_map));
        // One that was loaded later defines malloc in vain, and may never be called.
        let is_idle =
            |it: &&mut Instance| it.role == Role::Malloc && self.info.allocators.first() != Some(&it.allocator);
        heaps.iter_mut().filter(is_idle).for_each(|it| it.role = Role::Bundled);
        state.monitor.set_heaps(self.id, heaps);
    }

    /// `heaps` are those of a survey that began at `time_ns`. One survey may come before an allocator has set itself up.
    fn check_heaps(&mut self, state: &mut LedgerState, heaps: &[Heap], time_ns: u64) {
        let unknown = heaps.iter().find(|heap| heap.figures.is_none());
        let had_unknown = std::mem::replace(&mut self.had_unknown_heap, unknown.is_some());
        let has_blocks = self.other_blocks_ns.is_some_and(|seen_ns| seen_ns < time_ns);
        if let Some(heap) = unknown.filter(|_| had_unknown || has_blocks) {
            let why = "is of a version or a build whose heap alloctop cannot read; it shows as other anonymous memory";
            state.notice(time_ns, format!("{} {why}", heap.name()));
        }
        if has_blocks && (unknown.is_some() || heaps.iter().all(|heap| heap.allocator == Allocator::Glibc)) {
            self.go_beyond_census(state, time_ns);
        }
    }

    fn go_beyond_census(&mut self, state: &mut LedgerState, time_ns: u64) {
        if !std::mem::replace(&mut self.beyond_census, true) {
            state.ledger.apply(self.id, time_ns, Event::BeyondCensus);
        }
    }

    #[inline]
    fn catch_up(&mut self, state: &mut LedgerState, until_ns: u64) {
        while let Some((time_ns, change)) = self.pending.pop_front_if(|(time_ns, _)| *time_ns <= until_ns) {
            self.change(state, time_ns, change);
        }
    }

    fn change(&mut self, state: &mut LedgerState, time_ns: u64, change: Change) {
        let event = match change {
            Change::Mapped(code) => {
                let module = state.resolver.map(&mut self.code_map, &code);
                if !code.binary.heaps.instances.is_empty() {
                    self.list_heaps(state);
                }
                let (start, end, file_offset) = (code.start, code.end, code.file_offset);
                let mapping = Mapping { time_ns: state.since_start(time_ns), module, start, end, file_offset };
                return state.update.mappings.push((self.id, mapping));
            }
            Change::Allocators(names) => {
                self.info.allocators = names;
                self.check_allocators(state, time_ns);
                return state.update.processes.push((self.id, self.info.clone()));
            }
            Change::Executed { name, command, rank_variables, heap_top } => {
                self.info.rank_variables = rank_variables;
                (self.info.name, self.info.command, self.info.allocators) = (name, command, Vec::new());
                (self.code_map, self.perf_map) = (CodeMap::default(), PerfMapFile::of(self.info.pid));
                state.update.processes.push((self.id, self.info.clone()));
                state.monitor.watch(self.id, self.info.pid);
                state.inspector.forget(self.id);
                state.graphs.watch(self.id, time_ns, true);
                (self.beyond_census, self.other_blocks_ns, self.had_unknown_heap) = Default::default();
                Event::Executed { heap_top }
            }
            Change::Exited { status, oom_killed } => {
                self.info.exit = Some(Exit { time_ns: state.since_start(time_ns), status, oom_killed });
                state.update.processes.push((self.id, self.info.clone()));
                state.monitor.forget(self.id);
                state.inspector.forget(self.id);
                state.graphs.forget(self.id);
                state.abandoned.forget(self.info.pid);
                Event::Exited
            }
            Change::Account(event) => event,
        };
        if matches!(event, Event::Probed { .. } | Event::Unprobed) {
            self.is_paused = event == Event::Unprobed;
        }
        state.ledger.apply(self.id, time_ns, event);
        if self.beyond_census && self.is_paused {
            let counters = state.ledger.counters(self.id, time_ns);
            if counters.calls.is_none() && counters.probed_ns > 0 {
                let text = "live blocks can be estimated from windows only in a heap that alloctop can read, so a busy \
                            process on another allocator has no call figures; --mode exact counts its blocks";
                state.notice(time_ns, text.into());
            }
        }
    }
}
