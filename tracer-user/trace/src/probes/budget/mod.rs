//! Decides when one process is probed in auto mode. Pure: it is told the time and what was spent.
//!
//! The process earns time for probes as it runs, and spends it on each hit. While it has some left it is probed, so
//! a quiet process always is. A busy one is paused until it has earned a window's worth, and if it has calmed down by
//! then, that window never closes.
//!
//! A window slows the process to half its speed and sees less than one training step, so it gives a poor rate. In
//! each pause, therefore, the calls are *counted* for a while, with one trap each and nothing else done.

use alloctop_core::model::Bounds;

use super::estimator::{Estimator, Span};

/// What a process can save up, as this much time's earnings. It decides how large a burst is still traced whole. With
/// one second's earnings it comes to the whole budget, so that holds in the first second too.
const SAVINGS_NS: f64 = 2.5e9;
/// A window and a count cost about this much time's earnings each, within the bounds below.
const WINDOW_NS: f64 = 0.9e9;
const COUNT_NS: f64 = 0.9e9;
/// Setting and removing probes costs something too, so very short ones are wasteful.
const MIN_COST_NS: f64 = 3e6;
const MAX_COST_NS: f64 = 80e6;
/// Either is ended early once it has run up a debt of this many times its cost.
const MAX_DEBT: f64 = 1.5;
/// A count of a process that seldom runs or calls ends after this long.
const LONGEST_COUNT_NS: u64 = 1_000_000_000;
const MIN_SAMPLE_NS: u64 = 500_000_000;
/// The share of the time that it runs is a mean over its age, within these bounds.
const MIN_BUSY_NS: f64 = 0.3e9;
const BUSY_NS: f64 = 1.6e9;
const SELDOM_RUNS: f64 = 0.25;
const MAX_POSTPONED: u8 = 2;
/// A window says this much about the rate, against a count with the same work: its probes take three times as much.
const WORTH_OF_A_WINDOW: f64 = 0.3;

/// Running totals.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub time_ns: u64,
    pub cpu_ns: u64,
    pub probes_ns: f64,
    /// Allocations that a window or a count has seen.
    pub calls: f64,
}

impl Reading {
    fn since(self, start: Self) -> Span {
        let cpu_ns = self.cpu_ns.saturating_sub(start.cpu_ns) as f64;
        Span { cpu_ns, probes_ns: self.probes_ns - start.probes_ns, calls: self.calls - start.calls }
    }
}

#[derive(Clone, Copy)]
pub struct Income {
    /// Of each nanosecond that the process runs.
    pub rate: f64,
    /// It earns as if it ran at least this share of the time: its part of the machine's cores.
    pub fair_share: f64,
}

impl Income {
    pub fn savings_ns(self) -> f64 {
        (self.rate * self.fair_share * SAVINGS_NS).max(MIN_COST_NS * 1.5)
    }

    fn earned_in(self, time_ns: f64) -> f64 {
        (self.rate * self.fair_share * time_ns).clamp(MIN_COST_NS, MAX_COST_NS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Continue,
    /// It is calm, so what it did before is no guide to a pause that may come.
    BeginSample,
    Pause,
    BeginCount,
    EndCount,
    BeginWindow,
}

#[derive(Default)]
pub struct Budget {
    pub balance_ns: f64,
    /// The share of the time that it has run lately.
    pub busy: f64,
    /// When it was last found to have run in a pause.
    pub worked_unseen_ns: u64,
    /// Its calls are then not meant to be counted, and are not estimated either.
    pub is_in_light_mode: bool,
    age_ns: f64,
    postponed: u8,
    last: Reading,
    /// Where the present window began, or in a calm process its present burst, and the balance then.
    start: (Reading, f64),
    sample_began_ns: u64,
    /// A window's length in work is fixed before it opens. If it closed whenever its money ran out, it would always
    /// end in a burst of calls, and the estimates would be too high.
    window_work_ns: Option<f64>,
    /// What a call cost in the last window.
    call_ns: f64,
    pause: Option<Pause>,
    estimator: Estimator,
}

struct Pause {
    /// Drawn at random, so that windows do not beat against the program's own rhythm.
    share_to_save: f64,
    count: Count,
}

#[derive(Clone, Copy)]
enum Count {
    Due,
    /// Since when, and until what time. Ending it by the lagging CPU clock would favour moments when that is ahead.
    Running(Reading, u64),
    NotDue,
}

impl Budget {
    pub fn new(first: Reading) -> Self {
        Self { last: first, ..Self::default() }
    }

    pub fn account(&mut self, reading: Reading, income: Income) -> Decision {
        let elapsed_ns = reading.time_ns.saturating_sub(self.last.time_ns) as f64;
        let step = reading.since(std::mem::replace(&mut self.last, reading));
        self.age_ns += elapsed_ns;
        self.busy += (step.cpu_ns - self.busy * elapsed_ns) / elapsed_ns.max(self.age_ns.clamp(MIN_BUSY_NS, BUSY_NS));
        // Threads that run at once earn as one, in case all the calls are on the one that the others wait for.
        let income = Income { fair_share: self.busy.clamp(income.fair_share, 1.0), ..income };
        let earned_ns = income.rate * income.fair_share * elapsed_ns;
        self.balance_ns = (self.balance_ns + earned_ns - step.probes_ns).min(income.savings_ns());
        if self.is_paused() && !self.is_in_light_mode && (step.cpu_ns > 0.0 || step.calls > 0.0) {
            self.estimator.add_unseen(step);
            self.worked_unseen_ns = reading.time_ns;
        }
        let decision = match &self.pause {
            Some(pause) => self.decide_in_pause(pause, income),
            None => self.decide_in_window(income),
        };
        // A running process's CPU clock lags by up to a tick, which is as long as a whole window of one that gets
        // little time. So that window ends once the process has left the CPU.
        let will_soon_be_exact = self.busy < SELDOM_RUNS && step.calls > 0.0 && self.postponed < MAX_POSTPONED;
        let postpones = matches!(decision, Decision::Pause | Decision::EndCount) && will_soon_be_exact;
        self.postponed = if postpones { self.postponed + 1 } else { 0 };
        if postpones { Decision::Continue } else { decision }
    }

    fn decide_in_pause(&self, pause: &Pause, income: Income) -> Decision {
        let has_saved =
            |time_ns| self.balance_ns >= (income.earned_in(time_ns) * pause.share_to_save).min(income.savings_ns());
        match pause.count {
            Count::Due if has_saved(COUNT_NS) => Decision::BeginCount,
            Count::NotDue if has_saved(WINDOW_NS) => Decision::BeginWindow,
            Count::Running(_, end_ns)
                if self.last.time_ns >= end_ns || self.balance_ns < -income.earned_in(COUNT_NS) * MAX_DEBT =>
            {
                Decision::EndCount
            }
            _ => Decision::Continue,
        }
    }

    fn decide_in_window(&mut self, income: Income) -> Decision {
        let (start, balance_ns) = self.start;
        let is_calm = self.balance_ns >= balance_ns.min(income.savings_ns());
        if is_calm && !self.estimator.is_open() {
            self.start = (self.last, self.balance_ns);
        }
        let is_over = match self.window_work_ns {
            Some(planned_ns) if self.last.since(start).work_ns() >= planned_ns => !is_calm,
            Some(_) => self.balance_ns < -income.earned_in(WINDOW_NS) * MAX_DEBT,
            None => self.balance_ns <= 0.0,
        };
        match is_over {
            true => Decision::Pause,
            false if is_calm && self.last.time_ns >= self.sample_began_ns + MIN_SAMPLE_NS => Decision::BeginSample,
            false => Decision::Continue,
        }
    }

    pub fn begin_sample(&mut self) {
        if self.estimator.is_open() {
            self.estimator.close(self.last.since(self.start.0));
        }
        self.begin_window();
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    /// Whether it is probed and has spent clearly more than it has earned since it was last calm.
    pub fn is_spending(&self) -> bool {
        !self.is_paused() && self.balance_ns < self.start.1 - MIN_COST_NS / 2.0
    }

    /// Its CPU time since its window opened, or since it was last calm.
    pub fn window_cpu_ns(&self) -> f64 {
        self.last.since(self.start.0).cpu_ns
    }

    /// Ends a pause.
    pub fn begin_window(&mut self) {
        (self.start, self.sample_began_ns, self.pause) = ((self.last, self.balance_ns), self.last.time_ns, None);
        let cost_of_work = self.estimator.rate() * self.call_ns;
        self.window_work_ns = (cost_of_work > 0.0).then(|| self.balance_ns.min(MAX_COST_NS) / cost_of_work);
    }

    /// `random` lies between 0 and 1.
    pub fn begin_pause(&mut self, random: f64) {
        if self.is_paused() {
            return;
        }
        let window = self.last.since(self.start.0);
        self.estimator.add_sample(window, WORTH_OF_A_WINDOW);
        self.call_ns = window.probes_ns / window.calls.max(1.0);
        let count = if self.estimator.rate() > 0.0 { Count::Due } else { Count::NotDue };
        self.pause = Some(Pause { share_to_save: 0.7 + random * 0.6, count });
    }

    /// `call_ns` is what each counted call will cost.
    pub fn begin_count(&mut self, call_ns: f64) {
        let cpu_ns = self.balance_ns.min(MAX_COST_NS) * (1.0 + 1.0 / (self.estimator.rate() * call_ns));
        let end_ns = self.last.time_ns + ((cpu_ns / self.busy) as u64).min(LONGEST_COUNT_NS);
        if let Some(pause) = &mut self.pause {
            pause.count = Count::Running(self.last, end_ns);
        }
    }

    /// Also for a count that could not be begun.
    pub fn end_count(&mut self) {
        let count = self.pause.as_mut().map(|pause| std::mem::replace(&mut pause.count, Count::NotDue));
        if let Some(Count::Running(start, _)) = count {
            self.estimator.add_sample(self.last.since(start), 1.0);
        }
    }

    /// The process has exited, and its CPU time since the last reading can no longer be read.
    pub fn end(&mut self, time_ns: u64) {
        if self.is_paused() && !self.is_in_light_mode {
            let elapsed_ns = time_ns.saturating_sub(self.last.time_ns) as f64;
            self.estimator.add_unseen(Span { cpu_ns: elapsed_ns * self.busy, ..Span::default() });
            self.estimator.doubt(elapsed_ns * self.busy.max(1.0));
            self.worked_unseen_ns = time_ns;
        }
    }

    /// The allocations that it has made outside its windows.
    pub fn unseen(&mut self) -> Bounds {
        self.estimator.bounds()
    }
}

#[cfg(test)]
mod tests;
