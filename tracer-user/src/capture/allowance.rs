//! Decides when one process is probed in auto mode. Pure: it is told the time and what was spent.
//!
//! The process earns time for probes as it runs, and spends it on each hit. While it has some left it is probed, so
//! a quiet process always is. A busy one rests until it has earned a window's worth, and if it has calmed down by
//! then, that window never closes.

use crate::ledger::SAMPLE_FADE;

/// What a process can save up, as this much time's earnings. It decides how large a burst is still traced whole.
const SAVINGS_NS: f64 = 4e9;
/// A window costs about this much time's earnings, within the bounds below. Few long windows give better estimates
/// than many short ones, each of which cuts a training step somewhere.
const CYCLE_NS: f64 = 1.6e9;
/// A window is closed early once it has run up a debt of this many windows.
const MOST_DEBT: f64 = 1.5;
/// Setting and removing probes costs something too, so very short windows are wasteful.
const LEAST_WINDOW_NS: f64 = 3e6;
const MOST_WINDOW_NS: f64 = 60e6;
const LEAST_SAMPLE_NS: u64 = 500_000_000;
/// The program's own part of its CPU time is taken to be at least this, since the probes' part is only estimated.
const LEAST_WORK: f64 = 0.05;

/// Running totals.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub time_ns: u64,
    pub cpu_ns: u64,
    pub probes_ns: f64,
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
        (self.rate * self.fair_share * SAVINGS_NS).max(LEAST_WINDOW_NS * 2.0)
    }

    fn window_ns(self) -> f64 {
        (self.rate * self.fair_share * CYCLE_NS).clamp(LEAST_WINDOW_NS, MOST_WINDOW_NS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    GoOn,
    /// It is calm, so what it did before is no guide to a pause that may come.
    BeginSample,
    Rest,
    Wake,
}

#[derive(Default)]
pub struct Allowance {
    pub balance_ns: f64,
    last: Reading,
    /// CPU time without what the probes took: a clock that measures the program's progress.
    work_ns: f64,
    /// The share of the time that it has run lately.
    busy: f64,
    /// Where the present stretch of probing began.
    start: Mark,
    /// A window's length in work is fixed before it opens. If it closed whenever its money ran out, it would always
    /// end in a burst of calls, and the estimates would be too high.
    window_work_ns: Option<f64>,
    /// Work and cost of the recent windows, the older ones faded.
    sample: (f64, f64),
    /// Work done before there was any sample to estimate it from. The next pause takes it on.
    unsampled_ns: f64,
    pause: Option<Pause>,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    reading: Reading,
    work_ns: f64,
    balance_ns: f64,
}

struct Pause {
    work_ns: f64,
    /// Drawn at random, so that windows do not beat against the program's own rhythm.
    windows_to_save: f64,
}

impl Allowance {
    pub fn new(first: Reading) -> Self {
        Self { last: first, ..Self::default() }
    }

    pub fn account(&mut self, reading: Reading, income: Income) -> Verdict {
        let elapsed_ns = reading.time_ns.saturating_sub(self.last.time_ns) as f64;
        let cpu_ns = reading.cpu_ns.saturating_sub(self.last.cpu_ns) as f64;
        let spent_ns = reading.probes_ns - self.last.probes_ns;
        self.last = reading;
        self.work_ns += (cpu_ns - spent_ns).max(cpu_ns * LEAST_WORK);
        self.busy += (cpu_ns - self.busy * elapsed_ns) / elapsed_ns.max(CYCLE_NS);
        // Threads that run at once earn as one, in case all the calls are on the one that the others wait for.
        let income = Income { fair_share: self.busy.clamp(income.fair_share, 1.0), ..income };
        let (most_ns, window_ns) = (income.savings_ns(), income.window_ns());
        self.balance_ns = (self.balance_ns + income.rate * income.fair_share * elapsed_ns - spent_ns).min(most_ns);

        if let Some(pause) = &self.pause {
            let has_saved = self.balance_ns >= (window_ns * pause.windows_to_save).min(most_ns);
            return if has_saved { Verdict::Wake } else { Verdict::GoOn };
        }
        let is_calm = self.balance_ns >= self.start.balance_ns.min(most_ns);
        let is_over = match self.window_work_ns {
            Some(planned_ns) if self.work_ns - self.start.work_ns >= planned_ns => !is_calm,
            Some(_) => self.balance_ns < -window_ns * MOST_DEBT,
            None => self.balance_ns <= 0.0,
        };
        match is_over {
            true => Verdict::Rest,
            false if is_calm && reading.time_ns >= self.start.reading.time_ns + LEAST_SAMPLE_NS => Verdict::BeginSample,
            false => Verdict::GoOn,
        }
    }

    pub fn begin_sample(&mut self) {
        self.start = Mark { reading: self.last, work_ns: self.work_ns, balance_ns: self.balance_ns };
        (self.sample, self.unsampled_ns, self.window_work_ns, self.pause) = Default::default();
    }

    /// Ends a pause.
    pub fn begin_window(&mut self) {
        let (work_ns, cost_ns) = self.sample;
        let unsampled_ns = self.pause.as_ref().filter(|_| work_ns == 0.0).map(|pause| self.work_ns - pause.work_ns);
        self.begin_sample();
        self.unsampled_ns = unsampled_ns.unwrap_or(0.0);
        self.sample = (work_ns * SAMPLE_FADE, cost_ns * SAMPLE_FADE);
        self.window_work_ns = (cost_ns > 0.0).then(|| self.balance_ns.min(MOST_WINDOW_NS) * work_ns / cost_ns);
    }

    /// `luck` lies between 0 and 1.
    pub fn begin_pause(&mut self, luck: f64) {
        self.sample.0 += self.work_ns - self.start.work_ns;
        self.sample.1 += self.last.probes_ns - self.start.reading.probes_ns;
        let work_ns = self.work_ns - std::mem::take(&mut self.unsampled_ns);
        self.pause = Some(Pause { work_ns, windows_to_save: 0.7 + luck * 0.6 });
    }

    /// The work done in the present pause, in thousandths of that in the sample before it.
    pub fn unseen_thousandths(&self) -> Option<u64> {
        let pause = self.pause.as_ref().filter(|_| self.sample.0 > 0.0)?;
        Some(((self.work_ns - pause.work_ns) / self.sample.0 * 1000.0) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INCOME: Income = Income { rate: 0.02, fair_share: 1.0 };
    const TICK_NS: f64 = 1e7;
    const CALL_NS: f64 = 1000.0;

    /// A program that always runs, and makes a given number of calls for each second of its own work.
    #[derive(Default)]
    struct Simulation {
        allowance: Allowance,
        reading: Reading,
        resting: bool,
        pauses: u32,
        calls: f64,
        estimate: f64,
        sample: f64,
    }

    impl Simulation {
        fn run(&mut self, seconds: u32, calls_per_second: f64) {
            for _ in 0..seconds * 100 {
                let cost_ns = if self.resting { 0.0 } else { CALL_NS };
                let calls = TICK_NS / (1e9 / calls_per_second + cost_ns);
                self.calls += calls;
                if !self.resting {
                    (self.estimate, self.sample) = (self.estimate + calls, self.sample + calls);
                }
                let time_ns = self.reading.time_ns + TICK_NS as u64;
                self.reading =
                    Reading { time_ns, cpu_ns: time_ns, probes_ns: self.reading.probes_ns + calls * cost_ns };
                self.obey();
            }
        }

        fn obey(&mut self) {
            match self.allowance.account(self.reading, INCOME) {
                Verdict::GoOn => {}
                Verdict::Rest => {
                    self.pauses += 1;
                    self.allowance.begin_pause(f64::from(self.pauses % 7) / 7.0);
                    self.resting = true;
                }
                Verdict::BeginSample => {
                    self.allowance.begin_sample();
                    self.sample = 0.0;
                }
                Verdict::Wake => {
                    self.estimate += self.sample * self.allowance.unseen_thousandths().unwrap() as f64 / 1000.0;
                    self.allowance.begin_window();
                    (self.resting, self.sample) = (false, self.sample * SAMPLE_FADE);
                }
            }
        }
    }

    fn simulation() -> Simulation {
        Simulation {
            allowance: Allowance { balance_ns: INCOME.savings_ns(), ..Allowance::default() },
            ..Simulation::default()
        }
    }

    #[test]
    fn a_process_within_the_budget_is_never_paused() {
        let mut quiet = simulation();
        quiet.run(600, 19_000.0);
        assert_eq!(quiet.pauses, 0);
    }

    #[test]
    fn a_busy_process_keeps_to_the_budget_and_its_calls_are_estimated() {
        for calls_per_second in [30_000.0, 600_000.0, 5_000_000.0] {
            let mut busy = simulation();
            busy.run(600, calls_per_second);
            let slowdown = busy.reading.probes_ns / 600e9;
            assert!((0.019..0.0205).contains(&slowdown), "{calls_per_second}: {slowdown}");
            assert!(
                (busy.estimate / busy.calls - 1.0).abs() < 0.01,
                "{calls_per_second}: {}",
                busy.estimate / busy.calls
            );
        }
    }

    #[test]
    fn after_a_storm_it_is_probed_continuously_again() {
        let mut job = simulation();
        job.run(10, 1_000_000.0);
        job.run(3, 1000.0);
        let pauses = job.pauses;
        job.run(100, 1000.0);
        assert!(pauses > 0 && job.pauses == pauses && !job.resting);
    }
}
