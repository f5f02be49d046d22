//! Keeps allocator probes within the budget: measures what they cost each process, and opens and closes its windows.

mod allowance;
mod estimator;
mod meter;
mod price;
mod rations;
mod saturation;

use alloctop_ebpf::state::tuning;
use allowance::{Allowance, Income, Reading, Verdict};
use meter::Meter;
use price::Price;
use saturation::Saturation;
pub use saturation::competes_with_job;

use alloctop_core::model::{Bounds, Mode};

use super::follower::{Followed, Follower};
use super::kernel::{Kernel, Links};
use super::news::Change;
use super::{CPUS, Settings, luck, now_ns, share, target};

/// What setting a process's probes and removing them takes from that process.
const INTERRUPTION_NS: f64 = 500_000.0;
/// A count has this share of a window's probes.
const COUNT_OVER_WINDOW: f64 = 0.25;
/// Past this many, processes take turns however quiet they are.
const MOST_PROBED: usize = 128;
const MANY_PROBED: usize = 64;
/// Of a core.
const LEAST_BUSY: f64 = 0.001;
const TURN_NS: u64 = 5_000_000_000;
/// Probes are removed one process after another, so only this many may be spending at once.
const MOST_WAKING: usize = 4;
/// A process that was busy is taken to be so still, until it has run this long in its window or has had that time to.
const TRIAL_CPU_NS: f64 = 8e6;
const TRIAL_NS: u64 = 300_000_000;
const SHORT_TICK_MS: u8 = 5;
const LONG_TICK_MS: u8 = 50;

pub(super) struct Pacing {
    budget: f64,
    /// The part of that which probes may take now.
    rate: f64,
    saturation: Saturation,
    /// Measured when probes are first needed.
    price: Option<Price>,
    started_ns: u64,
    /// What newborn processes draw their first allowance from, so that a storm of forks cannot multiply the budget.
    nursery_ns: f64,
    /// Of all processes together. Each one's own allowance has a floor, and those of hundreds would exceed the budget.
    tree_balance_ns: f64,
    ticked_ns: u64,
    due_ns: u64,
    probed: usize,
}

pub(super) struct Pace {
    meter: Meter,
    allowance: Allowance,
    /// What it drew from the nursery.
    loan_ns: f64,
    /// The probes of a count that is under way.
    counting: Option<Links>,
    has_settled: bool,
    woke_ns: u64,
    /// It was running or resting when it got its probes.
    is_on_trial: bool,
    told_unseen: Bounds,
}

impl Pace {
    pub fn new(pid: u32, time_ns: u64, forked: bool) -> Self {
        let meter = Meter::new(pid, time_ns);
        let cpu_ns = if forked { 0 } else { meter.cpu_ns().unwrap_or(0) };
        let allowance = Allowance::new(Reading { time_ns, cpu_ns, ..Reading::default() });
        Self {
            meter,
            allowance,
            loan_ns: 0.0,
            counting: None,
            has_settled: false,
            woke_ns: time_ns,
            is_on_trial: false,
            told_unseen: Bounds::default(),
        }
    }
}

impl Pacing {
    pub fn new(kernel: &mut Kernel, settings: &Settings) -> Self {
        let rate = settings.budget * share::PROBES;
        let (started_ns, ticked_ns) = (now_ns(), now_ns());
        let mut pacing = Self {
            budget: settings.budget,
            rate,
            saturation: Saturation::default(),
            price: None,
            started_ns,
            nursery_ns: 0.0,
            tree_balance_ns: 0.0,
            ticked_ns,
            due_ns: 0,
            probed: 0,
        };
        (pacing.nursery_ns, pacing.tree_balance_ns) = (pacing.nursery_size_ns(), pacing.income(1).savings_ns());
        pacing.take_up(settings.mode, kernel);
        rations::set(kernel, settings.mode, settings.budget, 0, 1);
        pacing
    }

    pub fn take_up(&mut self, mode: Mode, kernel: &mut Kernel) {
        self.due_ns = 0;
        kernel.tune(tuning::ALARM, (mode == Mode::Auto).into());
        if mode != Mode::Light && self.price.is_none() {
            kernel.choose_links();
            self.price = Some(Price::new(kernel.measure_trap_ns()));
        }
    }

    /// Some process is spending fast, and may not be left until the next tick.
    pub fn hasten(&mut self) {
        self.due_ns = self.due_ns.min(self.ticked_ns + u64::from(SHORT_TICK_MS) * 1_000_000);
    }

    fn income(&self, processes: usize) -> Income {
        Income { rate: self.rate, fair_share: (*CPUS as f64 / processes.max(1) as f64).min(1.0) }
    }

    fn nursery_size_ns(&self) -> f64 {
        self.income(1).savings_ns() * *CPUS as f64 * 2.0
    }

    /// What setting one process's probes and removing them takes from the job.
    fn setting_ns(&self, kernel: &Kernel) -> f64 {
        INTERRUPTION_NS + if self.saturation.is_saturated() { kernel.prober.handling_ns() } else { 0.0 }
    }

    /// A short-lived process gives back what it has not spent.
    pub fn retire(&mut self, pace: &mut Pace, kernel: &mut Kernel) {
        kernel.prober.close(pace.counting.take().unwrap_or_default());
        self.nursery_ns += pace.allowance.balance_ns.min(pace.loan_ns);
    }
}

impl Followed {
    fn may_be_spending(&self) -> bool {
        let Pace { allowance, woke_ns, is_on_trial, .. } = &self.pace;
        let is_untried = *is_on_trial && now_ns() < woke_ns + TRIAL_NS && allowance.window_cpu_ns() < TRIAL_CPU_NS;
        allowance.is_spending() || is_untried && !allowance.is_paused()
    }
}

impl Follower {
    /// Gives a new process its first allowance, or has it rest from the start.
    pub(super) fn admit(&mut self, serial: u32, time_ns: u64, forked: bool) -> Option<()> {
        let savings_ns = self.pacing.income(self.processes.len()).savings_ns();
        let is_running = !forked && target::is_running(self.processes.get(&serial)?.pid);
        let mode = self.modes.of(self.processes.get(&serial)?);
        let setting_ns = self.pacing.setting_ns(&self.kernel);
        let (pacing, pace) = (&mut self.pacing, &mut self.processes.get_mut(&serial)?.pace);
        if forked && mode == Mode::Auto {
            pace.loan_ns = savings_ns.min(pacing.nursery_ns / 2.0 - setting_ns).max(0.0);
            pacing.nursery_ns -= if pace.loan_ns > 0.0 { pace.loan_ns + setting_ns } else { 0.0 };
        }
        pace.allowance.balance_ns = if forked { pace.loan_ns } else { savings_ns };
        pace.is_on_trial = is_running;
        pace.allowance.begin_sample();
        // Probed all at once, a large tree's busy workers would spend their savings on each other's probes.
        let can_pay =
            pace.allowance.balance_ns > 0.0 && pacing.probed < if is_running { MOST_WAKING } else { MOST_PROBED };
        if mode == Mode::Exact || (mode == Mode::Auto && can_pay) {
            pacing.probed += 1;
            return Some(());
        }
        self.pause(serial, time_ns)
    }

    /// On a whole machine most processes sleep, and the stacks are shared among those that run.
    pub(super) fn ration_stacks(&mut self) {
        let takes_stacks = |it: &&Followed| self.membership.is_none() || it.pace.allowance.busy > LEAST_BUSY;
        let processes = self.processes.values().filter(takes_stacks).count();
        rations::set(
            &mut self.kernel,
            self.modes.overall,
            self.pacing.budget,
            now_ns() - self.pacing.started_ns,
            processes,
        );
    }

    pub(super) fn advise_gapless(&mut self) {
        if self.modes.overall == Mode::Exact
            && self.pacing.probed > MANY_PROBED
            && self.kernel.prober.has_multi()
            && !self.shared.is_gapless()
        {
            self.notice(format!(
                "with over {MANY_PROBED} processes probed, each call costs several times as much; --gapless keeps \
                 the price flat"
            ));
        }
    }

    /// Opens and closes windows if it is time to. Returns the milliseconds until it should be called again.
    pub fn pace(&mut self) -> u8 {
        let time_ns = now_ns();
        if time_ns < self.pacing.due_ns {
            return (self.pacing.due_ns - time_ns).div_ceil(1_000_000) as u8;
        }
        let waiting = self.close_windows();
        self.open_in_turn(waiting);
        let is_under_way = |process: &Followed| process.pace.counting.is_some() || process.may_be_spending();
        let in_a_hurry = self.modes.overall == Mode::Auto && self.processes.values().any(is_under_way);
        let tick_ms = if in_a_hurry { SHORT_TICK_MS } else { LONG_TICK_MS };
        self.pacing.due_ns = time_ns + u64::from(tick_ms) * 1_000_000;
        tick_ms
    }

    /// Ends the windows and counts that are over. Returns the processes that are ready for one, and since when.
    fn close_windows(&mut self) -> Vec<(u64, u32, Verdict)> {
        let (pacing, time_ns) = (&mut self.pacing, now_ns());
        let elapsed_ns = (time_ns - std::mem::replace(&mut pacing.ticked_ns, time_ns)) as f64;
        let busy: f64 = self.processes.values().map(|process| process.pace.allowance.busy).sum();
        let (cores, savings_ns) = (busy.clamp(1.0, *CPUS as f64), pacing.income(1).savings_ns());
        pacing.tree_balance_ns = (pacing.tree_balance_ns + elapsed_ns * pacing.rate * cores).min(savings_ns * cores);
        let earned_ns = elapsed_ns * pacing.rate * *CPUS as f64 / 4.0;
        pacing.nursery_ns = (pacing.nursery_ns + earned_ns).min(pacing.nursery_size_ns());
        pacing.probed = self.processes.values().filter(|process| !process.probing.is_resting()).count();
        pacing.rate = pacing.saturation.rate_for_probes(pacing.budget, time_ns, busy);

        let mut waiting = Vec::new();
        for serial in self.processes.keys().copied().collect::<Vec<_>>() {
            let Some(verdict) = self.judge(serial, time_ns) else { continue };
            // Seeing to the processes before it may have taken a while.
            let Pace { meter: Meter { read_ns, .. }, woke_ns, .. } = self.processes[&serial].pace;
            match verdict {
                Verdict::GoOn => {}
                Verdict::BeginSample => self.begin_sample(serial, read_ns),
                Verdict::Rest => self.pause(serial, read_ns).unwrap_or_default(),
                Verdict::EndCount => self.end_count(serial).unwrap_or_default(),
                Verdict::BeginCount | Verdict::Wake => waiting.push((woke_ns, serial, verdict)),
            }
        }
        waiting
    }

    /// Called before a process gets its first probes. Setting those of a large tree takes a while, and if the ones that
    /// have them turn out to be busy, the rest wait their turn.
    pub(super) fn hold_back(&mut self, serial: u32) -> Option<()> {
        let process = self.processes.get(&serial)?;
        if self.modes.of(process) != Mode::Auto || process.pace.has_settled || process.probing.has_probes() {
            return None;
        }
        if now_ns() >= self.pacing.ticked_ns + u64::from(SHORT_TICK_MS) * 1_000_000 {
            self.close_windows();
        }
        let spending = self.processes.values().filter(|it| it.pace.allowance.is_spending()).count();
        (spending >= MOST_WAKING).then(|| self.pause(serial, now_ns()))?
    }

    fn judge(&mut self, serial: u32, time_ns: u64) -> Option<Verdict> {
        // With hundreds of processes, reading the quiet ones at every tick would be a cost of its own.
        let rest_ns = self.processes.len() as u64 * 1_000_000 + 40_000_000;
        let process = self.processes.get(&serial)?;
        let (mode, resting) = (self.modes.of(process), process.probing.is_resting());
        let counting = process.pace.counting.is_some();
        if resting && !counting && mode != Mode::Exact && time_ns < process.pace.meter.read_ns + rest_ns {
            return None;
        }
        let verdict = self.read(serial)?;
        // Until its first probes were in place, it worked without being seen.
        let process = self.processes.get_mut(&serial)?;
        if process.probing.is_settled() && !std::mem::replace(&mut process.pace.has_settled, true) && !resting {
            return Some(Verdict::BeginSample);
        }
        let is_overdrawn = self.pacing.tree_balance_ns < -self.pacing.income(1).savings_ns() / 2.0;
        Some(match mode {
            Mode::Auto if is_overdrawn && !resting && process.pace.allowance.is_spending() => Verdict::Rest,
            Mode::Auto => verdict,
            _ if counting => Verdict::EndCount,
            Mode::Exact if resting => Verdict::Wake,
            Mode::Light if !resting => Verdict::Rest,
            Mode::Exact => {
                // A debt from exact mode would keep it unprobed long after a switch to auto.
                let savings_ns = self.pacing.income(self.processes.len()).savings_ns();
                self.processes.get_mut(&serial)?.pace.allowance.balance_ns = savings_ns;
                if verdict == Verdict::BeginSample { verdict } else { Verdict::GoOn }
            }
            Mode::Light => Verdict::GoOn,
        })
    }

    fn read(&mut self, serial: u32) -> Option<Verdict> {
        let income = self.pacing.income(self.processes.len());
        let process = self.processes.get_mut(&serial)?;
        let others = self.pacing.probed.saturating_sub(usize::from(!process.probing.is_resting()));
        let others = if self.shared.is_gapless() || !self.kernel.prober.has_multi() { 0 } else { others };
        process.pace.allowance.is_in_light_mode = self.modes.of(process) == Mode::Light;
        let (pace, counts) = (&mut process.pace, self.kernel.process(process.key).filter(|it| it.serial == serial)?);
        let (crossing, before_ns) = (pace.meter.crossing(&counts, others), pace.meter.probes_ns);
        let prices = self.pacing.price.map_or((0.0, 0.0), |it| it.of(crossing, others, process.python.is_some()));
        let reading = pace.meter.read(now_ns(), &counts, prices)?;
        if self.modes.overall == Mode::Auto {
            self.pacing.tree_balance_ns -= reading.probes_ns - before_ns;
        }
        Some(pace.allowance.account(reading, income))
    }

    /// Those that have waited longest go first.
    fn open_in_turn(&mut self, mut waiting: Vec<(u64, u32, Verdict)>) {
        waiting.sort_unstable_by_key(|&(woke_ns, serial, _)| (woke_ns, serial));
        for (_, serial, verdict) in waiting {
            if self.modes.overall == Mode::Auto && !self.make_room(verdict) {
                return;
            }
            match verdict {
                Verdict::BeginCount => self.begin_count(serial),
                _ => self.begin_window(serial),
            };
        }
    }

    /// Whether one more window or count can be afforded. A quiet process may have to give up its probes for that.
    fn make_room(&mut self, verdict: Verdict) -> bool {
        let under_way = self.processes.values().filter(|it| it.pace.counting.is_some() || it.may_be_spending());
        if under_way.count() >= MOST_WAKING || self.pacing.tree_balance_ns <= 0.0 {
            return false;
        }
        if verdict == Verdict::BeginCount || self.pacing.probed < MOST_PROBED {
            return true;
        }
        let time_ns = now_ns();
        let has_had_turn = |it: &Followed| !it.probing.is_resting() && time_ns > it.pace.woke_ns + TURN_NS;
        let serial = self.processes.iter().find(|(_, process)| has_had_turn(process)).map(|(&serial, _)| serial);
        serial.and_then(|serial| self.pause(serial, time_ns)).is_some()
    }

    fn begin_window(&mut self, serial: u32) -> Option<()> {
        self.wake(serial);
        self.catch_up();
        // Setting the probes can take a tenth of a second, which belongs to the pause.
        self.read(serial);
        self.tell_unseen(serial);
        self.pacing.tree_balance_ns -= self.pacing.setting_ns(&self.kernel);
        self.pacing.probed += 1;
        let pace = &mut self.processes.get_mut(&serial)?.pace;
        (pace.woke_ns, pace.is_on_trial) = (now_ns(), true);
        pace.allowance.balance_ns -= INTERRUPTION_NS;
        pace.allowance.begin_window();
        Some(())
    }

    fn begin_count(&mut self, serial: u32) -> Option<()> {
        let process = self.processes.get_mut(&serial)?;
        let Some(links) = process.probing.count_calls(&mut self.kernel) else {
            process.pace.allowance.end_count();
            return None;
        };
        process.pace.counting = Some(links);
        self.read(serial);
        self.pacing.tree_balance_ns -= self.pacing.setting_ns(&self.kernel) * COUNT_OVER_WINDOW;
        let pace = &mut self.processes.get_mut(&serial)?.pace;
        pace.allowance.balance_ns -= INTERRUPTION_NS;
        pace.allowance.begin_count(pace.meter.counted_call_ns);
        Some(())
    }

    fn end_count(&mut self, serial: u32) -> Option<()> {
        let pace = &mut self.processes.get_mut(&serial)?.pace;
        pace.allowance.end_count();
        self.kernel.prober.close(pace.counting.take()?);
        Some(())
    }

    fn begin_sample(&mut self, serial: u32, time_ns: u64) {
        if let Some(process) = self.processes.get_mut(&serial) {
            process.pace.allowance.begin_sample();
            self.tell(serial, time_ns, Change::SampleBegins);
        }
    }

    fn pause(&mut self, serial: u32, time_ns: u64) -> Option<()> {
        self.processes.get_mut(&serial)?.pace.allowance.begin_pause(luck());
        self.rest(serial, time_ns)
    }

    /// A program that could not be probed had nothing to rest from, so the one that it becomes has to be told.
    pub(super) fn keep_pause(&mut self, serial: u32, time_ns: u64) -> Option<()> {
        let process = self.processes.get(&serial)?;
        match self.modes.of(process) {
            Mode::Light => self.rest(serial, time_ns),
            Mode::Auto if process.pace.allowance.is_paused() => self.rest(serial, time_ns),
            Mode::Auto | Mode::Exact => None,
        }
    }

    pub(super) fn tell_unseen_at_exit(&mut self, serial: u32, time_ns: u64) -> Option<()> {
        self.processes.get_mut(&serial)?.pace.allowance.end(time_ns);
        self.tell_unseen(serial)
    }

    /// Tells how many calls the process's pauses have missed.
    pub(super) fn tell_unseen(&mut self, serial: u32) -> Option<()> {
        let pace = &mut self.processes.get_mut(&serial)?.pace;
        let (time_ns, calls) = (pace.allowance.worked_unseen_ns, pace.allowance.unseen());
        if std::mem::replace(&mut pace.told_unseen, calls) != calls {
            self.tell(serial, time_ns, Change::Unseen(calls));
        }
        Some(())
    }

    pub(super) fn tell_overhead(&mut self, serial: u32) -> Option<()> {
        let pace = &self.processes.get(&serial)?.pace;
        self.tell(serial, pace.meter.read_ns, Change::Overhead { total_ns: pace.meter.total_ns() });
        Some(())
    }
}
