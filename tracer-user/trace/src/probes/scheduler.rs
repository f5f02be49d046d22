//! Decides when each process is probed: measures what its probes cost it, and opens and closes its windows.

use alloctop_core::model::{Bounds, Control, Mode};
use alloctop_ebpf::lifecycle::ProcessEvent;
use alloctop_ebpf::state::tuning;
use foldhash::HashMap;

use super::attacher::Attacher;
use super::budget::{Budget, Decision, Reading};
use super::cost::HitCost;
use super::devices::{DeviceProbes, Standing};
use super::meter::Meter;
use super::modes::Modes;
use super::tree_budget::TreeBudget;
use super::{share, stack_rates};
use crate::binary::Binary;
use crate::bpf::{Links, Prober, ProcessMap, trials};
use crate::ledger::Event;
use crate::lifecycle::{Emitter, LifecycleEvent};
use crate::os::clock::now_ns;
use crate::os::{pace, process};
use std::sync::Arc;

/// What setting a process's probes and removing them takes from that process.
const INTERRUPTION_NS: f64 = 500_000.0;
/// A count has this share of a window's probes.
const COUNT_OVER_WINDOW: f64 = 0.25;
/// Past this many, processes take turns however quiet they are.
const MAX_PROBED: usize = 128;
/// Or past so many that setting and removing their probes takes this long, as it does where many map one file.
const MAX_HANDLING_NS: f64 = 2e9;
/// A free core may spend this on each process's probes before the job has to earn it.
const FREE_HANDLING_NS: f64 = 20e6;
const MANY_PROBED: usize = 64;
/// Of a core.
const MIN_BUSY: f64 = 0.001;
const TURN_NS: u64 = 5_000_000_000;
/// Probes are removed one process after another, so only this many may be spending at once.
const MAX_SPENDING: usize = 4;
/// A process that was busy is taken to be so still, until it has run this long in its window or has had that time to.
const TRIAL_CPU_NS: f64 = 8e6;
const TRIAL_NS: u64 = 300_000_000;
const SHORT_TICK_MS: u8 = 5;
const LONG_TICK_MS: u8 = 50;

pub struct Scheduler {
    pub attacher: Attacher,
    devices: DeviceProbes,
    processes: HashMap<u32, Scheduled>,
    counters: ProcessMap,
    modes: Modes,
    tree: TreeBudget,
    /// Measured when probes are first needed.
    hit_cost: Option<HitCost>,
    started_ns: u64,
    ticked_ns: u64,
    due_ns: u64,
    probed: usize,
    events: Emitter,
}

#[derive(Default)]
struct Scheduled {
    pid: u32,
    /// In the eBPF side's map of processes.
    key: u32,
    /// For call tracing, when only some are.
    is_selected: bool,
    is_python: bool,
    meter: Meter,
    budget: Budget,
    /// What it borrowed at its fork.
    loan_ns: f64,
    /// The probes of a count that is under way.
    counting: Option<Links>,
    has_settled: bool,
    window_began_ns: u64,
    /// It was running or paused when it got its probes.
    may_be_busy: bool,
    reported_unseen: Bounds,
}

/// A process that is ready for a window or a count, and when it last began a window.
pub struct Ready(u64, u32, Decision);

impl Scheduled {
    /// Whether it has a count, or a window in which it may be spending.
    fn is_under_way(&self) -> bool {
        let Self { budget, window_began_ns, may_be_busy, .. } = self;
        let is_untried = *may_be_busy && now_ns() < window_began_ns + TRIAL_NS && budget.window_cpu_ns() < TRIAL_CPU_NS;
        self.counting.is_some() || budget.is_spending() || is_untried && !budget.is_paused()
    }
}

impl Scheduler {
    pub fn new(prober: Prober, counters: ProcessMap, mode: Mode, budget: f64, gapless: bool, events: Emitter) -> Self {
        let mut scheduler = Self {
            attacher: Attacher::new(prober, gapless, events.clone()),
            devices: DeviceProbes::new(budget * share::DEVICES, events.clone()),
            processes: HashMap::default(),
            counters,
            modes: Modes::new(mode),
            tree: TreeBudget::new(budget),
            hit_cost: None,
            started_ns: now_ns(),
            ticked_ns: now_ns(),
            due_ns: 0,
            probed: 0,
            events,
        };
        scheduler.apply_mode();
        stack_rates::set(&mut scheduler.attacher.prober, mode, budget, 0, 1);
        scheduler
    }

    /// Gives a new process its first balance, or pauses it from the start. It is `forked` if it inherits from `parent`.
    pub fn add(&mut self, born: &ProcessEvent, parent: Option<u32>, forked: bool) {
        let &ProcessEvent { process: serial, pid, time_ns, .. } = born;
        let meter = Meter::new(pid, time_ns);
        let cpu_ns = if born.parent != 0 { 0 } else { meter.cpu_ns().unwrap_or(0) };
        let from_parent = parent.and_then(|parent| self.processes.get(&parent));
        let mut new = Scheduled {
            pid,
            key: born.key as u32,
            is_selected: from_parent.is_some_and(|parent| parent.is_selected),
            is_python: forked && from_parent.is_some_and(|parent| parent.is_python),
            meter,
            budget: Budget::new(Reading { time_ns, cpu_ns, ..Reading::default() }),
            window_began_ns: time_ns,
            may_be_busy: !forked && process::is_running(pid),
            ..Scheduled::default()
        };
        let (mode, savings_ns) =
            (self.modes.of(new.is_selected), self.tree.income(self.processes.len() + 1).savings_ns());
        if forked && mode == Mode::Auto {
            new.loan_ns = self.tree.lend(savings_ns, self.attach_ns());
        }
        new.budget.balance_ns = if forked { new.loan_ns } else { savings_ns };
        new.budget.begin_sample();
        // Probed all at once, a large tree's busy workers would spend their savings on each other's probes.
        let can_pay = new.budget.balance_ns > 0.0
            && !(new.may_be_busy && pace::is_kept())
            && self.probed < if new.may_be_busy { MAX_SPENDING } else { self.most_probed() };
        self.processes.insert(serial, new);
        parent.filter(|_| forked).into_iter().for_each(|parent| self.devices.forked(serial, parent));
        self.attacher.add(serial, pid, time_ns, parent.filter(|_| forked));
        if mode == Mode::Exact || (mode == Mode::Auto && can_pay) {
            self.probed += 1;
        } else {
            self.pause(serial, time_ns);
        }
    }

    pub fn executed(&mut self, serial: u32, time_ns: u64) {
        let Some(process) = self.processes.get_mut(&serial) else { return };
        process.is_python = false;
        self.attacher.executed(serial);
        self.devices.remove(serial, &mut self.attacher.prober);
        // A program that could not be probed had nothing to pause, so the one that it becomes has to be paused.
        let mode = self.modes.of(process.is_selected);
        if mode == Mode::Light || (mode == Mode::Auto && process.budget.is_paused()) {
            self.attacher.pause(serial, time_ns);
        }
    }

    pub fn remove(&mut self, serial: u32, time_ns: u64) {
        self.processes.entry(serial).and_modify(|process| process.budget.end(time_ns));
        self.report_unseen(serial);
        let Some(process) = self.processes.remove(&serial) else { return };
        self.attacher.prober.close(process.counting.unwrap_or_default());
        // A short-lived process gives back what it has not spent.
        self.tree.repay(process.budget.balance_ns.min(process.loan_ns));
        self.devices.remove(serial, &mut self.attacher.prober);
        self.attacher.remove(serial);
    }

    /// In the background.
    pub fn detach_all(&mut self) {
        self.attacher.detach_all();
        self.devices.detach_all(&mut self.attacher.prober);
        self.attacher.prober.close(self.processes.drain().filter_map(|(_, process)| process.counting).collect());
    }

    pub fn device_library_mapped(&mut self, serial: u32, binary: &Arc<Binary>) {
        self.devices.library_mapped(serial, binary);
        self.settle_devices(serial);
    }

    fn settle_devices(&mut self, serial: u32) -> Option<()> {
        let (process, scope) = (self.processes.get(&serial)?, self.attacher.get(serial)?.scope());
        let others = if self.links_slow_each_other() { self.processes.len() - 1 } else { 0 };
        let hit_ns = self.hit_cost.map_or(0.0, |it| it.of(Default::default(), others, process.is_python).0);
        let standing =
            Standing { mode: self.mode_of(serial), scope, counts: self.counters.get(process.key, serial)?, hit_ns };
        self.devices.settle(serial, standing, &mut self.attacher.prober);
        Some(())
    }

    /// A probe costs an interpreter more.
    pub fn note_python(&mut self, serial: u32) {
        self.processes.entry(serial).and_modify(|process| process.is_python = true);
    }

    pub fn mode_of(&self, serial: u32) -> Mode {
        self.modes.of(self.processes.get(&serial).is_some_and(|process| process.is_selected))
    }

    /// See [`Self::set_stack_rates`] for `only_busy`.
    pub fn change_mode(&mut self, request: Control, only_busy: bool) {
        if self.attacher.is_gapless() {
            return self.events.notice("--gapless probes every user of a library at once, so its mode stays exact");
        }
        match request {
            Control::Mode(Mode::Light) => self.modes = Modes::new(Mode::Light),
            Control::Mode(mode) => self.modes.overall = mode,
            Control::Calls { pid, on } => {
                let tree = process::with_descendants(pid);
                for it in self.processes.values_mut() {
                    it.is_selected =
                        if tree.contains(&it.pid) { on } else { self.modes.of(it.is_selected) != Mode::Light };
                }
                self.modes = self.modes.after_selecting(on, self.processes.values().any(|it| it.is_selected));
            }
        }
        self.apply_mode();
        self.set_stack_rates(only_busy);
        self.events.emit(LifecycleEvent::Mode(self.modes.overall));
    }

    fn apply_mode(&mut self) {
        let (prober, mode) = (&mut self.attacher.prober, self.modes.overall);
        self.due_ns = 0;
        prober.tune(tuning::WAKE_ON_BUSY, (mode == Mode::Auto).into());
        if mode != Mode::Light && self.hit_cost.is_none() {
            trials::choose_links(prober);
            self.hit_cost = Some(HitCost::new(trials::calibrate(prober)));
        }
    }

    /// On a whole machine most processes sleep, and with `only_busy` the stacks are shared among those that run.
    pub fn set_stack_rates(&mut self, only_busy: bool) {
        let processes = self.processes.values().filter(|it| !only_busy || it.budget.busy > MIN_BUSY).count();
        let age_ns = now_ns() - self.started_ns;
        stack_rates::set(&mut self.attacher.prober, self.modes.overall, self.tree.budget, age_ns, processes);
    }

    pub fn advise_gapless(&self) {
        if self.modes.overall == Mode::Exact && self.probed > MANY_PROBED && self.links_slow_each_other() {
            self.events.notice(format!(
                "with over {MANY_PROBED} processes probed, each call costs several times as much; --gapless keeps \
                 the price flat"
            ));
        }
    }

    /// Each process's multi-uprobe link adds to every other's traps.
    fn links_slow_each_other(&self) -> bool {
        self.attacher.prober.has_multi() && !self.attacher.is_gapless()
    }

    /// What attaching one process's probes and detaching them takes from the job.
    fn attach_ns(&self) -> f64 {
        let free_ns = if self.tree.saturation.is_saturated() { 0.0 } else { FREE_HANDLING_NS };
        INTERRUPTION_NS + (self.attacher.prober.handling_ns() - free_ns).max(0.0)
    }

    fn most_probed(&self) -> usize {
        ((MAX_HANDLING_NS / self.attacher.prober.handling_ns()) as usize).clamp(2 * MAX_SPENDING, MAX_PROBED)
    }

    /// Attaches the probes of the next process in the queue, and returns it to be announced.
    pub fn attach_next(&mut self) -> Option<u32> {
        let serial = self.attacher.queue.pop_front()?;
        // Attaching to a large tree takes a while, and if the first turn out to be busy, the rest wait their turn.
        let is_first_time = self.processes.get(&serial).is_some_and(|it| !it.has_settled)
            && self.attacher.get(serial).is_some_and(|it| !it.has_probes());
        if is_first_time && self.mode_of(serial) == Mode::Auto {
            if now_ns() >= self.short_tick_ns() {
                self.close_windows();
            }
            let with_probes =
                self.processes.keys().filter(|&&it| self.attacher.get(it).is_some_and(|it| it.has_probes()));
            if with_probes.count() >= self.most_probed()
                || self.processes.values().filter(|it| it.budget.is_spending()).count() >= MAX_SPENDING
            {
                self.pause(serial, now_ns());
            }
        }
        self.attacher.attach(serial);
        Some(serial)
    }

    /// Some process is spending fast, and may not be left until the next tick.
    pub fn hasten(&mut self) {
        self.due_ns = self.due_ns.min(self.short_tick_ns());
    }

    fn short_tick_ns(&self) -> u64 {
        self.ticked_ns + u64::from(SHORT_TICK_MS) * 1_000_000
    }

    /// 0 if a tick is due.
    pub fn ms_until_tick(&self, time_ns: u64) -> u8 {
        self.due_ns.saturating_sub(time_ns).div_ceil(1_000_000) as u8
    }

    /// Ends the tick that began at this time.
    pub fn plan_next_tick(&mut self, time_ns: u64) {
        let in_a_hurry = self.modes.overall == Mode::Auto && self.processes.values().any(Scheduled::is_under_way);
        self.due_ns = time_ns + u64::from(if in_a_hurry { SHORT_TICK_MS } else { LONG_TICK_MS }) * 1_000_000;
    }

    /// Ends the windows and counts that are over. Returns the processes that are ready for one, longest waiting first.
    pub fn close_windows(&mut self) -> Vec<Ready> {
        let time_ns = now_ns();
        let elapsed_ns = (time_ns - std::mem::replace(&mut self.ticked_ns, time_ns)) as f64;
        self.tree.earn(time_ns, elapsed_ns, self.processes.values().map(|process| process.budget.busy).sum());
        self.probed = self.attacher.count_unpaused();
        self.devices.due(time_ns).into_iter().for_each(|serial| _ = self.settle_devices(serial));

        let mut ready = Vec::new();
        for serial in self.processes.keys().copied().collect::<Vec<_>>() {
            let Some(decision) = self.decide(serial, time_ns) else { continue };
            let Some(process) = self.processes.get_mut(&serial) else { continue };
            // The processes before it may have taken a while.
            let read_ns = process.meter.read_ns;
            match decision {
                Decision::Continue => {}
                Decision::BeginSample => {
                    process.budget.begin_sample();
                    self.events.account(serial, read_ns, Event::SampleBegins);
                }
                Decision::Pause => _ = self.pause(serial, read_ns),
                Decision::EndCount => {
                    process.budget.end_count();
                    self.attacher.prober.close(process.counting.take().unwrap_or_default());
                }
                Decision::BeginCount | Decision::BeginWindow => {
                    ready.push(Ready(process.window_began_ns, serial, decision))
                }
            }
        }
        ready.sort_unstable_by_key(|&Ready(window_began_ns, serial, _)| (window_began_ns, serial));
        ready
    }

    fn decide(&mut self, serial: u32, time_ns: u64) -> Option<Decision> {
        // With hundreds of processes, reading the quiet ones at every tick would be a cost of its own.
        let interval_ns = self.processes.len() as u64 * 1_000_000 + 40_000_000;
        let savings_ns = self.tree.income(self.processes.len()).savings_ns();
        let (process, attachment) = (self.processes.get(&serial)?, self.attacher.get(serial)?);
        let (mode, counting) = (self.modes.of(process.is_selected), process.counting.is_some());
        let (paused, settled) = (attachment.is_paused(), attachment.is_settled());
        if paused && !counting && mode != Mode::Exact && time_ns < process.meter.read_ns + interval_ns {
            return None;
        }
        let decision = self.read(serial)?;
        // Until its first probes were in place, it worked without being seen.
        let process = self.processes.get_mut(&serial)?;
        if settled && !std::mem::replace(&mut process.has_settled, true) && !paused {
            return Some(Decision::BeginSample);
        }
        Some(match mode {
            Mode::Auto if self.tree.is_overdrawn() && !paused && process.budget.is_spending() => Decision::Pause,
            Mode::Auto => decision,
            _ if counting => Decision::EndCount,
            Mode::Exact if paused => Decision::BeginWindow,
            Mode::Light if !paused => Decision::Pause,
            Mode::Exact => {
                // A debt from exact mode would keep it unprobed long after a switch to auto.
                process.budget.balance_ns = savings_ns;
                if decision == Decision::BeginSample { decision } else { Decision::Continue }
            }
            Mode::Light => Decision::Continue,
        })
    }

    /// Charges the process with what it has spent since the last reading.
    fn read(&mut self, serial: u32) -> Option<Decision> {
        let income = self.tree.income(self.processes.len());
        let others = self.probed.saturating_sub(usize::from(!self.attacher.is_paused(serial)));
        let others = if self.links_slow_each_other() { others } else { 0 };
        let process = self.processes.get_mut(&serial)?;
        process.budget.is_in_light_mode = self.modes.of(process.is_selected) == Mode::Light;
        // The clock first: if we are preempted in between, a pause must not get probes' hits without their CPU time.
        let cpu_ns = process.meter.cpu_ns()?;
        let counts = self.counters.get(process.key, serial)?;
        let (timing, before_ns) = (process.meter.timing(&counts, others), process.meter.probes_ns);
        let costs = self.hit_cost.map_or((0.0, 0.0), |it| it.of(timing, others, process.is_python));
        let reading = process.meter.read(cpu_ns, &counts, costs);
        if self.modes.overall == Mode::Auto {
            self.tree.balance_ns -= reading.probes_ns - before_ns;
        }
        Some(process.budget.account(reading, income))
    }

    /// Begins counts in turn, until a process is due a window. That one is queued for its probes and returned; call
    /// [`Self::begin_window`] once it has them. `None` when no more can be afforded.
    pub fn open_next(&mut self, ready: impl Iterator<Item = Ready>) -> Option<u32> {
        let take_turns = self.modes.overall == Mode::Auto && self.processes.len() > self.most_probed();
        for Ready(began_ns, serial, decision) in ready {
            // One that has slept since its last turn would only take another's.
            if take_turns && self.processes.get(&serial).is_some_and(|it| it.budget.worked_unseen_ns <= began_ns) {
                continue;
            }
            if self.modes.overall == Mode::Auto && !self.make_room(decision) {
                return None;
            }
            if decision != Decision::BeginCount {
                self.attacher.resume(serial);
                return Some(serial);
            }
            self.begin_count(serial);
        }
        None
    }

    /// Whether one more window or count can be afforded. A quiet process may have to give up its probes for that.
    fn make_room(&mut self, decision: Decision) -> bool {
        let under_way = self.processes.values().filter(|it| it.is_under_way()).count();
        if under_way >= MAX_SPENDING || self.tree.balance_ns <= 0.0 || !pace::delay().is_zero() {
            return false;
        }
        if decision == Decision::BeginCount || self.probed < self.most_probed() {
            return true;
        }
        let time_ns = now_ns();
        let mut probed = self.processes.iter().filter(|(serial, _)| !self.attacher.is_paused(**serial));
        let has_had_turn = probed.find(|(_, it)| time_ns > it.window_began_ns + TURN_NS).map(|(&serial, _)| serial);
        has_had_turn.is_some_and(|serial| self.pause(serial, time_ns))
    }

    pub fn begin_window(&mut self, serial: u32) {
        // Attaching the probes can take a tenth of a second, which belongs to the pause.
        self.read(serial);
        self.report_unseen(serial);
        self.tree.balance_ns -= self.attach_ns();
        self.probed += 1;
        let Some(process) = self.processes.get_mut(&serial) else { return };
        (process.window_began_ns, process.may_be_busy) = (now_ns(), true);
        process.budget.balance_ns -= INTERRUPTION_NS;
        process.budget.begin_window();
    }

    fn begin_count(&mut self, serial: u32) {
        let Some(process) = self.processes.get_mut(&serial) else { return };
        let Some(links) = self.attacher.count_calls(serial) else { return process.budget.end_count() };
        process.counting = Some(links);
        self.read(serial);
        self.tree.balance_ns -= self.attach_ns() * COUNT_OVER_WINDOW;
        let Some(process) = self.processes.get_mut(&serial) else { return };
        process.budget.balance_ns -= INTERRUPTION_NS;
        process.budget.begin_count(process.meter.counted_call_ns);
    }

    fn pause(&mut self, serial: u32, time_ns: u64) -> bool {
        self.processes.entry(serial).and_modify(|process| process.budget.begin_pause(fastrand::f64()));
        self.attacher.pause(serial, time_ns)
    }

    /// Reports how many calls the process's pauses have missed, and what tracing has cost it.
    pub fn report(&mut self, serial: u32) {
        self.report_unseen(serial);
        if let Some(Scheduled { meter, .. }) = self.processes.get(&serial) {
            self.events.account(
                serial,
                meter.read_ns,
                Event::Overhead { total_ns: meter.total_ns() + self.devices.spent_ns(serial) },
            );
        }
    }

    fn report_unseen(&mut self, serial: u32) {
        let Some(Scheduled { budget, reported_unseen, .. }) = self.processes.get_mut(&serial) else { return };
        let calls = budget.unseen();
        if std::mem::replace(reported_unseen, calls) != calls {
            self.events.account(serial, budget.worked_unseen_ns, Event::Unseen(calls));
        }
    }
}
