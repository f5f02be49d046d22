//! Keeps allocator probes within the budget: measures what they cost each process, and opens and closes its windows.

mod allowance;
mod meter;
mod price;
mod rations;
mod saturation;

use allowance::{Allowance, Income, Reading, Verdict};
use meter::Meter;
use price::Price;
use saturation::Saturation;

use super::follower::{Followed, Follower};
use super::kernel::{Kernel, Links};
use super::news::Change;
use super::{CPUS, Settings, luck, now_ns, share, target};
use crate::snapshot::Mode;

/// What setting a process's probes and removing them takes from the job.
const SETTING_NS: f64 = 500_000.0;
/// Past this many, processes take turns however quiet they are.
const MOST_PROBED: usize = 128;
const MANY_PROBED: usize = 64;
/// Of a core.
const LEAST_BUSY: f64 = 0.001;
const TURN_NS: u64 = 5_000_000_000;
/// Processes that ran out of budget wake only while fewer than this many others are in a window that they just began.
const MOST_WAKING: usize = 4;
const NEW_WINDOW_NS: u64 = 200_000_000;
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
}

impl Pace {
    pub fn new(pid: u32, time_ns: u64, forked: bool) -> Self {
        let meter = Meter::new(pid, time_ns);
        let cpu_ns = if forked { 0 } else { meter.cpu_ns().unwrap_or(0) };
        let allowance = Allowance::new(Reading { time_ns, cpu_ns, ..Reading::default() });
        Self { meter, allowance, loan_ns: 0.0, counting: None, has_settled: false, woke_ns: time_ns }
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
            ticked_ns,
            due_ns: 0,
            probed: 0,
        };
        pacing.nursery_ns = pacing.nursery_size_ns();
        pacing.take_up(settings.mode, kernel);
        rations::set(kernel, settings.mode, settings.budget, 0, 1);
        pacing
    }

    pub fn take_up(&mut self, mode: Mode, kernel: &mut Kernel) {
        self.due_ns = 0;
        if mode != Mode::Light && self.price.is_none() {
            kernel.choose_links();
            self.price = Some(Price::new(kernel.measure_probe_ns()));
        }
    }

    fn income(&self, processes: usize) -> Income {
        Income { rate: self.rate, fair_share: (*CPUS as f64 / processes.max(1) as f64).min(1.0) }
    }

    fn nursery_size_ns(&self) -> f64 {
        self.income(1).savings_ns() * *CPUS as f64 * 2.0
    }

    /// A short-lived process gives back what it has not spent.
    pub fn retire(&mut self, pace: &mut Pace, kernel: &mut Kernel) {
        kernel.prober.close(pace.counting.take().unwrap_or_default());
        self.nursery_ns += pace.allowance.balance_ns.min(pace.loan_ns);
    }
}

impl Follower {
    /// Gives a new process its first allowance, or has it rest from the start.
    pub(super) fn admit(&mut self, serial: u32, time_ns: u64, forked: bool) -> Option<()> {
        let savings_ns = self.pacing.income(self.processes.len()).savings_ns();
        let is_running = !forked && target::is_running(self.processes.get(&serial)?.pid);
        let mode = self.modes.of(self.processes.get(&serial)?);
        let (pacing, pace) = (&mut self.pacing, &mut self.processes.get_mut(&serial)?.pace);
        if forked && mode == Mode::Auto {
            pace.loan_ns = savings_ns.min(pacing.nursery_ns / 2.0 - SETTING_NS).max(0.0);
            pacing.nursery_ns -= if pace.loan_ns > 0.0 { pace.loan_ns + SETTING_NS } else { 0.0 };
        }
        pace.allowance.balance_ns = if forked { pace.loan_ns } else { savings_ns };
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
        if self.modes.overall == Mode::Exact && self.pacing.probed > MANY_PROBED && !self.shared.is_gapless() {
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
        let pacing = &mut self.pacing;
        let earned_ns =
            (time_ns - std::mem::replace(&mut pacing.ticked_ns, time_ns)) as f64 * pacing.rate * *CPUS as f64 / 4.0;
        pacing.nursery_ns = (pacing.nursery_ns + earned_ns).min(pacing.nursery_size_ns());
        pacing.probed = self.processes.values().filter(|process| !process.probing.is_resting()).count();

        let savings_ns = pacing.income(self.processes.len()).savings_ns();
        let busy = self.processes.values().map(|process| process.pace.allowance.busy);
        pacing.rate = pacing.saturation.rate_for_probes(pacing.budget, time_ns, busy);
        let (mut waking, mut waiting, mut in_a_hurry) = (0, Vec::new(), false);
        for serial in self.processes.keys().copied().collect::<Vec<_>>() {
            let Some((verdict, was_busy)) = self.judge(serial, time_ns) else { continue };
            let process = &self.processes[&serial];
            waking += usize::from(
                was_busy && !process.probing.is_resting() && time_ns < process.pace.woke_ns + NEW_WINDOW_NS,
            );
            let nearly_spent = process.pace.allowance.balance_ns < savings_ns * 0.9;
            in_a_hurry |= !process.probing.is_resting()
                && (was_busy && nearly_spent || time_ns < process.pace.woke_ns + NEW_WINDOW_NS);
            // Seeing to the processes before it may have taken a while.
            let read_ns = process.pace.meter.read_ns;
            match verdict {
                Verdict::GoOn => {}
                Verdict::BeginSample => self.begin_sample(serial, read_ns),
                Verdict::Rest => self.pause(serial, read_ns).unwrap_or_default(),
                Verdict::BeginCount => self.begin_count(serial).unwrap_or_default(),
                Verdict::EndCount => self.end_count(serial).unwrap_or_default(),
                Verdict::Wake => waiting.push((process.pace.woke_ns, serial)),
            }
            in_a_hurry |= self.processes.get(&serial).is_some_and(|process| process.pace.counting.is_some());
        }
        in_a_hurry |= self.wake_in_turn(waiting, waking, time_ns);
        let tick_ms = if in_a_hurry && self.modes.overall == Mode::Auto { SHORT_TICK_MS } else { LONG_TICK_MS };
        self.pacing.due_ns = time_ns + u64::from(tick_ms) * 1_000_000;
        tick_ms
    }

    /// What to do with the process, and whether it has been spending more than it earns.
    fn judge(&mut self, serial: u32, time_ns: u64) -> Option<(Verdict, bool)> {
        // With hundreds of processes, reading the resting ones at every tick would be a cost of its own.
        let rest_ns = self.processes.len() as u64 * 1_000_000 + 40_000_000;
        let process = self.processes.get(&serial)?;
        let (mode, resting) = (self.modes.of(process), process.probing.is_resting());
        let counting = process.pace.counting.is_some();
        if resting && !counting && mode != Mode::Exact && time_ns < process.pace.meter.read_ns + rest_ns {
            return None;
        }
        let balance_ns = process.pace.allowance.balance_ns;
        let verdict = self.read(serial)?;
        // Until its first probes were in place, it worked without being seen.
        let process = self.processes.get_mut(&serial)?;
        if process.probing.is_settled() && !std::mem::replace(&mut process.pace.has_settled, true) && !resting {
            return Some((Verdict::BeginSample, true));
        }
        let was_busy = self.processes[&serial].pace.allowance.balance_ns < balance_ns;
        Some(match (mode, verdict) {
            (Mode::Auto, _) => (verdict, was_busy),
            _ if counting => (Verdict::EndCount, false),
            (Mode::Exact, _) if resting => (Verdict::Wake, false),
            (Mode::Light, _) if !resting => (Verdict::Rest, false),
            (Mode::Exact, _) => {
                // A debt from exact mode would keep it unprobed long after a switch to auto.
                let savings_ns = self.pacing.income(self.processes.len()).savings_ns();
                self.processes.get_mut(&serial)?.pace.allowance.balance_ns = savings_ns;
                (if verdict == Verdict::BeginSample { verdict } else { Verdict::GoOn }, false)
            }
            (Mode::Light, _) => (Verdict::GoOn, false),
        })
    }

    fn read(&mut self, serial: u32) -> Option<Verdict> {
        let income = self.pacing.income(self.processes.len());
        let process = self.processes.get_mut(&serial)?;
        let others = self.pacing.probed.saturating_sub(usize::from(!process.probing.is_resting()));
        let others = if self.shared.is_gapless() { 0 } else { others };
        let (pace, counts) = (&mut process.pace, self.kernel.process(process.key).filter(|it| it.serial == serial)?);
        let crossing = pace.meter.crossing(&counts, others);
        let prices = self.pacing.price.map_or((0.0, 0.0), |it| it.of(crossing, others, process.python.is_some()));
        let reading = pace.meter.read(now_ns(), &counts, prices)?;
        Some(pace.allowance.account(reading, income))
    }

    /// Those that have waited longest go first. Says whether any was woken.
    fn wake_in_turn(&mut self, mut waiting: Vec<(u64, u32)>, waking: usize, time_ns: u64) -> bool {
        waiting.sort_unstable();
        if self.modes.overall == Mode::Auto {
            waiting.truncate(MOST_WAKING.saturating_sub(waking));
            let crowd = (self.pacing.probed + waiting.len()).saturating_sub(MOST_PROBED);
            let had_turn =
                self.processes.iter().filter(|(_, it)| !it.probing.is_resting() && time_ns > it.pace.woke_ns + TURN_NS);
            let had_turn: Vec<u32> = had_turn.map(|(&serial, _)| serial).take(crowd).collect();
            waiting.truncate(waiting.len().saturating_sub(crowd - had_turn.len()));
            had_turn.into_iter().for_each(|serial| self.pause(serial, time_ns).unwrap_or_default());
        }
        for &(_, serial) in &waiting {
            // Setting the probes can take a tenth of a second, which belongs to the pause.
            let asked_ns = now_ns();
            self.wake(serial);
            self.catch_up();
            self.read(serial);
            self.tell_unseen_at(serial, asked_ns);
            if let Some(process) = self.processes.get_mut(&serial) {
                process.pace.woke_ns = now_ns();
                process.pace.allowance.balance_ns -= SETTING_NS;
                process.pace.allowance.begin_window();
            }
        }
        !waiting.is_empty()
    }

    fn begin_count(&mut self, serial: u32) -> Option<()> {
        let process = self.processes.get_mut(&serial)?;
        let Some(links) = process.probing.count_calls(&mut self.kernel) else {
            process.pace.allowance.end_count();
            return None;
        };
        process.pace.counting = Some(links);
        self.read(serial);
        let pace = &mut self.processes.get_mut(&serial)?.pace;
        pace.allowance.balance_ns -= SETTING_NS;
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

    /// Tells how much of the process's work its present pause has missed.
    pub(super) fn tell_unseen(&mut self, serial: u32) -> Option<()> {
        self.tell_unseen_at(serial, self.processes.get(&serial)?.pace.meter.read_ns)
    }

    fn tell_unseen_at(&mut self, serial: u32, time_ns: u64) -> Option<()> {
        let process = self.processes.get(&serial).filter(|process| self.modes.of(process) != Mode::Light)?;
        let thousandths = process.pace.allowance.unseen_thousandths()?;
        self.tell(serial, time_ns, Change::Unseen { thousandths });
        Some(())
    }

    pub(super) fn tell_overhead(&mut self, serial: u32) -> Option<()> {
        let pace = &self.processes.get(&serial)?.pace;
        self.tell(serial, pace.meter.read_ns, Change::Overhead { total_ns: pace.meter.total_ns() });
        Some(())
    }
}
