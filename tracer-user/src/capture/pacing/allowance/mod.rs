//! Decides when one process is probed in auto mode. Pure: it is told the time and what was spent.
//!
//! The process earns time for probes as it runs, and spends it on each hit. While it has some left it is probed, so
//! a quiet process always is. A busy one rests until it has earned a window's worth, and if it has calmed down by
//! then, that window never closes.
//!
//! A window slows the process to half its speed and sees less than one training step, so it gives a poor rate. In
//! every other pause, therefore, the calls are *counted* for a while, with one trap each and nothing else done.

use crate::ledger::SAMPLE_FADE;

/// What a process can save up, as this much time's earnings. It decides how large a burst is still traced whole.
const SAVINGS_NS: f64 = 4e9;
/// A window and a count cost about this much time's earnings each, within the bounds below.
const WINDOW_NS: f64 = 0.9e9;
const COUNT_NS: f64 = 2.2e9;
/// Setting and removing probes costs something too, so very short ones are wasteful.
const LEAST_COST_NS: f64 = 3e6;
const MOST_COST_NS: f64 = 80e6;
/// Either is ended early once it has run up a debt of this many times its cost.
const MOST_DEBT: f64 = 1.5;
/// A count of a process that seldom runs or calls ends after this long.
const LONGEST_COUNT_NS: u64 = 1_000_000_000;
const LEAST_SAMPLE_NS: u64 = 500_000_000;
/// The share of the time that it runs is a mean over its age, within these bounds.
const LEAST_BUSY_NS: f64 = 0.3e9;
const BUSY_NS: f64 = 1.6e9;
const SELDOM_RUNS: f64 = 0.25;
const MOST_POSTPONED: u8 = 2;
/// The program's own part of its CPU time is taken to be at least this, since the probes' part is only estimated.
const LEAST_WORK: f64 = 0.05;
/// Of the CPU clock. Less work than this cannot be told from it.
const USUAL_LAG_NS: f64 = 2e6;
/// In a tight loop, counting takes this share of the CPU time. Even there an allocation and its free take this long.
const TIGHT_SHARE: f64 = 0.7;
const FASTEST_CALL_NS: f64 = 10.0;
/// A window says this much about the rate, against a count with the same work.
const WORTH_OF_A_WINDOW: f64 = 0.2;

/// Running totals.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub time_ns: u64,
    pub cpu_ns: u64,
    pub probes_ns: f64,
    /// Allocating calls that a window or a count has seen.
    pub calls: u64,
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
        (self.rate * self.fair_share * SAVINGS_NS).max(LEAST_COST_NS * 1.5)
    }

    fn earned_in(self, time_ns: f64) -> f64 {
        (self.rate * self.fair_share * time_ns).clamp(LEAST_COST_NS, MOST_COST_NS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    GoOn,
    /// It is calm, so what it did before is no guide to a pause that may come.
    BeginSample,
    Rest,
    BeginCount,
    EndCount,
    Wake,
}

/// What happened between two readings, or in several such stretches, the older ones faded.
#[derive(Clone, Copy, Default)]
struct Stretch {
    time_ns: f64,
    cpu_ns: f64,
    probes_ns: f64,
    calls: f64,
}

impl Stretch {
    fn between(start: Reading, end: Reading) -> Self {
        let cpu_ns = end.cpu_ns.saturating_sub(start.cpu_ns) as f64;
        Self {
            time_ns: end.time_ns.saturating_sub(start.time_ns) as f64,
            cpu_ns,
            probes_ns: end.probes_ns - start.probes_ns,
            calls: end.calls.saturating_sub(start.calls) as f64,
        }
    }

    /// CPU time without what the probes took: a clock that measures the program's progress. The kernel's figure lags
    /// by up to a tick, so the floor is put under sums only.
    fn work_ns(self) -> f64 {
        let whole_ns = self.cpu_ns.max(self.probes_ns);
        (self.cpu_ns - self.probes_ns).max(whole_ns * LEAST_WORK).max((whole_ns / 3.0).min(USUAL_LAG_NS))
    }

    fn plus(self, other: Self) -> Self {
        Self {
            time_ns: self.time_ns + other.time_ns,
            cpu_ns: self.cpu_ns + other.cpu_ns,
            probes_ns: self.probes_ns + other.probes_ns,
            calls: self.calls + other.calls,
        }
    }

    fn faded(self) -> Self {
        let [time_ns, cpu_ns, probes_ns, calls] =
            [self.time_ns, self.cpu_ns, self.probes_ns, self.calls].map(|figure| figure * SAMPLE_FADE);
        Self { time_ns, cpu_ns, probes_ns, calls }
    }
}

#[derive(Default)]
pub struct Allowance {
    pub balance_ns: f64,
    /// The share of the time that it has run lately.
    pub busy: f64,
    age_ns: f64,
    postponed: u8,
    last: Reading,
    /// Where the present stretch of probing began, and the balance then.
    start: (Reading, f64),
    /// A window's length in work is fixed before it opens. If it closed whenever its money ran out, it would always
    /// end in a burst of calls, and the estimates would be too high.
    window_work_ns: Option<f64>,
    /// The recent windows, and the recent counts.
    sample: Stretch,
    counted: Stretch,
    /// Work done before there was any sample to estimate it from. The next pause takes it on.
    unsampled_ns: f64,
    pause: Option<Pause>,
    counted_in_last_pause: bool,
}

struct Pause {
    start: Reading,
    earlier_work_ns: f64,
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

impl Allowance {
    pub fn new(first: Reading) -> Self {
        Self { last: first, ..Self::default() }
    }

    pub fn account(&mut self, reading: Reading, income: Income) -> Verdict {
        let elapsed_ns = reading.time_ns.saturating_sub(self.last.time_ns) as f64;
        let step = Stretch::between(std::mem::replace(&mut self.last, reading), reading);
        self.age_ns += elapsed_ns;
        self.busy += (step.cpu_ns - self.busy * elapsed_ns) / elapsed_ns.max(self.age_ns.clamp(LEAST_BUSY_NS, BUSY_NS));
        // Threads that run at once earn as one, in case all the calls are on the one that the others wait for.
        let income = Income { fair_share: self.busy.clamp(income.fair_share, 1.0), ..income };
        let earned_ns = income.rate * income.fair_share * elapsed_ns;
        self.balance_ns = (self.balance_ns + earned_ns - step.probes_ns).min(income.savings_ns());
        let verdict = self.pause.as_ref().map_or_else(|| self.judge_window(income), |it| self.judge_pause(it, income));
        // A running process's CPU clock lags by up to a tick, which is as long as a whole window of one that gets
        // little time. So that window ends once the process has left the CPU.
        let will_soon_be_exact = self.busy < SELDOM_RUNS && step.calls > 0.0 && self.postponed < MOST_POSTPONED;
        let postpones = matches!(verdict, Verdict::Rest | Verdict::EndCount) && will_soon_be_exact;
        self.postponed = if postpones { self.postponed + 1 } else { 0 };
        if postpones { Verdict::GoOn } else { verdict }
    }

    fn judge_pause(&self, pause: &Pause, income: Income) -> Verdict {
        let has_saved =
            |time_ns| self.balance_ns >= (income.earned_in(time_ns) * pause.share_to_save).min(income.savings_ns());
        match pause.count {
            Count::Due if has_saved(COUNT_NS) => Verdict::BeginCount,
            Count::NotDue if has_saved(WINDOW_NS) => Verdict::Wake,
            Count::Running(_, end_ns)
                if self.last.time_ns >= end_ns || self.balance_ns < -income.earned_in(COUNT_NS) * MOST_DEBT =>
            {
                Verdict::EndCount
            }
            _ => Verdict::GoOn,
        }
    }

    fn judge_window(&self, income: Income) -> Verdict {
        let (start, balance_ns) = self.start;
        let is_calm = self.balance_ns >= balance_ns.min(income.savings_ns());
        let is_over = match self.window_work_ns {
            Some(planned_ns) if Stretch::between(start, self.last).work_ns() >= planned_ns => !is_calm,
            Some(_) => self.balance_ns < -income.earned_in(WINDOW_NS) * MOST_DEBT,
            None => self.balance_ns <= 0.0,
        };
        match is_over {
            true => Verdict::Rest,
            false if is_calm && self.last.time_ns >= start.time_ns + LEAST_SAMPLE_NS => Verdict::BeginSample,
            false => Verdict::GoOn,
        }
    }

    pub fn begin_sample(&mut self) {
        self.start = (self.last, self.balance_ns);
        (self.sample, self.counted, self.counted_in_last_pause) = Default::default();
        (self.unsampled_ns, self.window_work_ns, self.pause) = Default::default();
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    /// Ends a pause.
    pub fn begin_window(&mut self) {
        let (sample, unseen_ns) = (self.sample, self.unseen_work_ns().unwrap_or(0.0));
        self.unsampled_ns = if sample.work_ns() == 0.0 { unseen_ns } else { 0.0 };
        (self.start, self.sample, self.pause) = ((self.last, self.balance_ns), sample.faded(), None);
        let affordable_ns = self.balance_ns.min(MOST_COST_NS);
        self.window_work_ns = (sample.probes_ns > 0.0).then(|| affordable_ns * sample.work_ns() / sample.probes_ns);
    }

    /// `luck` lies between 0 and 1.
    pub fn begin_pause(&mut self, luck: f64) {
        self.sample = self.sample.plus(Stretch::between(self.start.0, self.last));
        self.counted_in_last_pause = !self.counted_in_last_pause && self.sample.calls > 0.0;
        self.pause = Some(Pause {
            start: self.last,
            earlier_work_ns: std::mem::take(&mut self.unsampled_ns),
            share_to_save: 0.7 + luck * 0.6,
            count: if self.counted_in_last_pause { Count::Due } else { Count::NotDue },
        });
    }

    /// `call_ns` is what each counted call will cost.
    pub fn begin_count(&mut self, call_ns: f64) {
        let cpu_ns = self.balance_ns.min(MOST_COST_NS) * (1.0 + 1.0 / (self.calls_for_work() * call_ns));
        let end_ns = self.last.time_ns + ((cpu_ns / self.busy) as u64).min(LONGEST_COUNT_NS);
        if let Some(pause) = &mut self.pause {
            pause.count = Count::Running(self.last, end_ns);
        }
    }

    /// Also for a count that could not be begun.
    pub fn end_count(&mut self) {
        let count = self.pause.as_mut().map(|pause| std::mem::replace(&mut pause.count, Count::NotDue));
        if let Some(Count::Running(start, _)) = count {
            self.counted = self.counted.faded().faded().plus(Stretch::between(start, self.last));
        }
    }

    fn calls_for_work(&self) -> f64 {
        let pooled = |figure: fn(Stretch) -> f64| figure(self.counted) + figure(self.sample) * WORTH_OF_A_WINDOW;
        pooled(|stretch| stretch.calls) / pooled(Stretch::work_ns).max(1.0)
    }

    /// The work of a loop that does little but allocate is lost in the probes' cost. If it sleeps between its bursts,
    /// though, it keeps its pace while it is counted, and the time of day tells its rate.
    fn calls_by_the_clock(&self, work_ns: f64) -> f64 {
        let (counted, is_tight) = (self.counted, self.counted.probes_ns > self.counted.cpu_ns * TIGHT_SHARE);
        let Some(pause) = self.pause.as_ref().filter(|_| is_tight && counted.time_ns > 0.0) else { return 0.0 };
        (Stretch::between(pause.start, self.last).time_ns * counted.calls / counted.time_ns)
            .min(work_ns / FASTEST_CALL_NS)
    }

    fn unseen_work_ns(&self) -> Option<f64> {
        self.pause.as_ref().map(|pause| pause.earlier_work_ns + Stretch::between(pause.start, self.last).work_ns())
    }

    /// The calls made in the present pause, in thousandths of those in the sample before it.
    pub fn unseen_thousandths(&self) -> Option<u64> {
        let work_ns = self.unseen_work_ns().filter(|_| self.sample.work_ns() > 0.0)?;
        let times = match self.sample.calls > 0.0 {
            true => (work_ns * self.calls_for_work()).max(self.calls_by_the_clock(work_ns)) / self.sample.calls,
            false => work_ns / self.sample.work_ns(),
        };
        Some((times * 1000.0) as u64)
    }
}

#[cfg(test)]
mod tests;
