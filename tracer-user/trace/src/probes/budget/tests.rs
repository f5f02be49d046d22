use super::*;

const INCOME: Income = Income { rate: 0.014, fair_share: 1.0 };
const STEP_NS: f64 = 0.5e6;
const STEPS_IN_A_TICK: u64 = 10;
/// Another process's CPU clock moves only this often while it runs.
const KERNEL_TICK_NS: u64 = 4_000_000;
/// Of 100 intervals that each miss one time in twenty, more than this miss only 3% of the time.
const MAX_OUTSIDE: usize = 9;
const CALL_NS: f64 = 1500.0;
const COUNTED_CALL_NS: f64 = 400.0;

#[derive(Clone, Copy)]
enum Phase {
    /// This many nanoseconds of work, at this many calls for each second of it.
    Work(f64, f64),
    Sleep(f64),
}
use Phase::{Sleep, Work};

struct Simulation {
    budget: Budget,
    reading: Reading,
    random: fastrand::Rng,
    cpu_ns: f64,
    counting: bool,
    /// Probes take a while to go, and count calls until this time.
    removed_ns: u64,
    removal_ns: u64,
    /// By this share, probes cost more than they are thought to.
    misjudged: f64,
    pauses: u32,
    steps: u64,
    /// The true number of calls, and of those in windows.
    calls: f64,
    seen: f64,
}

impl Simulation {
    fn new(seed: u64, misjudged: f64) -> Self {
        let budget = Budget { balance_ns: INCOME.savings_ns(), ..Budget::default() };
        let (reading, cpu_ns, counting, removed_ns, removal_ns, pauses, steps, calls, seen) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        Self {
            budget,
            reading,
            random,
            cpu_ns,
            counting,
            removed_ns,
            removal_ns,
            misjudged,
            pauses,
            steps,
            calls,
            seen,
        }
    }

    /// Goes through the phases again and again.
    fn run(&mut self, seconds: f64, phases: &[Phase]) {
        let end_ns = self.reading.time_ns + (seconds * 1e9) as u64;
        for &phase in phases.iter().cycle() {
            let (Work(mut left_ns, _) | Sleep(mut left_ns)) = phase;
            while left_ns > 0.0 {
                if self.reading.time_ns >= end_ns {
                    return;
                }
                left_ns -= match phase {
                    Work(_, calls_per_second) => self.work(left_ns, calls_per_second / 1e9),
                    Sleep(_) => {
                        self.reading.cpu_ns = self.cpu_ns as u64;
                        STEP_NS
                    }
                };
                self.reading.time_ns += STEP_NS as u64;
                self.steps += 1;
                if self.steps.is_multiple_of(STEPS_IN_A_TICK) {
                    self.obey();
                }
            }
        }
    }

    fn work(&mut self, most_ns: f64, calls_per_ns: f64) -> f64 {
        let cost_ns = match (self.budget.is_paused() && self.reading.time_ns >= self.removed_ns, self.counting) {
            (false, _) => CALL_NS,
            (true, true) => COUNTED_CALL_NS,
            (true, false) => 0.0,
        };
        let slowdown = 1.0 + calls_per_ns * cost_ns * (1.0 + self.misjudged);
        let work_ns = most_ns.min(STEP_NS / slowdown);
        let calls = work_ns * calls_per_ns;
        self.calls += calls;
        self.seen += if self.budget.is_paused() { 0.0 } else { calls };
        self.reading.calls += if cost_ns > 0.0 { calls } else { 0.0 };
        self.reading.probes_ns += calls * cost_ns;
        self.cpu_ns += work_ns * slowdown;
        if self.reading.time_ns.is_multiple_of(KERNEL_TICK_NS) {
            self.reading.cpu_ns = self.cpu_ns as u64;
        }
        work_ns
    }

    fn obey(&mut self) {
        match self.budget.account(self.reading, INCOME) {
            Decision::Continue => {}
            Decision::Pause => {
                self.pauses += 1;
                self.removed_ns = self.reading.time_ns + self.removal_ns;
                self.budget.begin_pause(self.random.f64());
            }
            Decision::BeginSample => self.budget.begin_sample(),
            Decision::BeginCount => {
                self.budget.begin_count(COUNTED_CALL_NS);
                self.counting = true;
            }
            Decision::EndCount => {
                self.budget.end_count();
                self.counting = false;
            }
            Decision::BeginWindow => self.budget.begin_window(),
        }
    }

    fn bounds(&mut self) -> Bounds {
        let Bounds { low, estimate, high } = self.budget.unseen();
        let [low, estimate, high] = [low, estimate, high].map(|unseen| unseen + self.seen as u64);
        Bounds { low, estimate, high }
    }
}

#[test]
fn a_process_within_the_budget_is_never_paused() {
    let mut quiet = Simulation::new(0, 0.0);
    quiet.run(100.0, &[Work(1e9, 9000.0)]);
    assert_eq!((quiet.pauses, quiet.budget.unseen()), (0, Bounds::default()));
}

#[test]
fn a_busy_process_keeps_to_its_share_and_from_the_first_second_to_the_whole_budget() {
    for calls_per_second in [30_000.0, 600_000.0, 50_000_000.0] {
        let mut busy = Simulation::new(0, 0.0);
        busy.run(1.0, &[Work(1e9, calls_per_second)]);
        assert!(busy.reading.probes_ns < 0.05e9, "{calls_per_second}: {}", busy.reading.probes_ns);
        busy.run(299.0, &[Work(1e9, calls_per_second)]);
        let slowdown = busy.reading.probes_ns / 300e9;
        assert!((0.013..0.0145).contains(&slowdown), "{calls_per_second}: {slowdown}");
    }
}

/// Of 100 runs of 20 seconds, how many give an estimate; how many of those are off by more than a quarter; and how
/// often the truth lies outside the interval.
fn trials(phases: impl Fn(&mut fastrand::Rng) -> Vec<Phase>) -> [usize; 3] {
    let mut counts = [0; 3];
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut job = Simulation::new(seed, (random.f64() - 0.5) * 0.3);
        job.run(20.0, &phases(&mut random));
        let bounds = job.bounds();
        let is_wrong = (bounds.estimate as f64 / job.calls - 1.0).abs() > 0.25;
        let is_outside = !(bounds.low as f64 * 0.999..=bounds.high as f64 * 1.001).contains(&job.calls);
        for (count, holds) in counts.iter_mut().zip([bounds.is_narrow(), bounds.is_narrow() && is_wrong, is_outside]) {
            *count += usize::from(holds);
        }
    }
    counts
}

#[test]
fn a_steady_program_and_one_that_works_in_steps_are_estimated() {
    let steady = trials(|random| vec![Work(1e9, 2e4 * 30_f64.powf(random.f64()))]);
    let steps = trials(|random| {
        vec![
            Work(random.f64().mul_add(8e6, 2e6), 8e5),
            Work(random.f64().mul_add(2e7, 5e6), 1e4),
            Sleep(random.f64() * 1e7),
        ]
    });
    for [estimated, wrong, outside] in [steady, steps] {
        assert!(estimated >= 90 && wrong <= estimated / 20 && outside <= MAX_OUTSIDE, "{steady:?} {steps:?}");
    }
}

#[test]
fn a_tight_loop_gets_only_an_interval() {
    let steady = trials(|random| vec![Work(1e9, 2e7 + random.f64() * 6e7)]);
    let bursts = trials(|random| vec![Work(random.f64().mul_add(1e6, 1e5), 5e7), Sleep(random.f64() * 5e7)]);
    for [estimated, _, outside] in [steady, bursts] {
        assert!(estimated == 0 && outside <= MAX_OUTSIDE, "{steady:?} {bursts:?}");
    }
}

#[test]
fn a_burst_that_ends_just_after_its_window_is_in_the_interval_though_the_probes_were_slow_to_go() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut job = Simulation::new(seed, -0.25 * random.f64());
        job.removal_ns = random.u64(..20_000_000);
        job.run(4.0, &[Work(random.f64().mul_add(1e6, 6e5), 7e7), Sleep(1e10)]);
        let bounds = job.bounds();
        assert!(job.pauses > 0 && (bounds.low..=bounds.high + 1).contains(&(job.calls as u64)), "{seed}: {bounds:?}");
    }
}

#[test]
fn a_program_that_changes_its_pace_is_estimated_rightly_or_not_at_all() {
    for longest_ns in [1e8, 3e9, 2e10] {
        let [estimated, wrong, outside] = trials(|random| {
            let phase = |_| match random.u8(..4) {
                0 => Sleep(random.f64() * longest_ns),
                _ => Work(random.f64() * longest_ns, 1e3 * 1000_f64.powf(random.f64())),
            };
            (0..20).map(phase).collect()
        });
        assert!(wrong <= estimated / 20 && outside <= MAX_OUTSIDE, "{longest_ns}: {estimated} {wrong} {outside}");
    }
}

#[test]
fn no_call_is_added_while_the_process_sleeps() {
    for calls_per_second in [3e5, 5e7] {
        let mut job = Simulation::new(0, 0.0);
        job.run(10.0, &[Work(1e9, calls_per_second)]);
        job.run(0.1, &[Sleep(1e9)]);
        let before = job.bounds().estimate;
        job.run(10.0, &[Sleep(1e9)]);
        assert_eq!(job.bounds().estimate, before);
    }
}

#[test]
fn a_steady_program_keeps_its_estimate_wherever_in_a_window_or_a_pause_it_stops() {
    for seed in 0..200 {
        let mut job = Simulation::new(seed, 0.0);
        job.run(4.0 + seed as f64 / 100.0, &[Work(1e9, 8e4)]);
        job.run(4.0, &[Sleep(1e9)]);
        let bounds = job.bounds();
        let [low, high] = [bounds.low, bounds.high].map(|bound| bound as f64 / job.calls);
        assert!((0.95..=1.0).contains(&low) && (1.0..=1.05).contains(&high), "{seed}: {bounds:?}");
    }
}

#[test]
fn after_a_storm_it_is_probed_continuously_again() {
    let mut job = Simulation::new(0, 0.0);
    job.run(10.0, &[Work(1e9, 1e6)]);
    job.run(5.0, &[Work(1e9, 1000.0)]);
    let pauses = job.pauses;
    job.run(100.0, &[Work(1e9, 1000.0)]);
    assert!(pauses > 0 && job.pauses == pauses && !job.budget.is_paused());
}
