use super::*;

const INCOME: Income = Income { rate: 0.02, fair_share: 1.0 };
const TICK_NS: f64 = 5e6;
const CALL_NS: f64 = 1000.0;
const COUNTED_CALL_NS: f64 = 250.0;

/// A program that always runs, and makes a given number of calls for each second of its own work.
#[derive(Default)]
struct Simulation {
    allowance: Allowance,
    reading: Reading,
    resting: bool,
    counting: bool,
    /// By this share, probes cost more than they are thought to.
    misjudged: f64,
    pauses: u32,
    calls: f64,
    estimate: f64,
    sample: f64,
}

impl Simulation {
    fn run(&mut self, seconds: u32, calls_per_second: f64) {
        for _ in 0..seconds * 200 {
            let cost_ns = match (self.resting, self.counting) {
                (false, _) => CALL_NS,
                (true, true) => COUNTED_CALL_NS,
                (true, false) => 0.0,
            };
            let calls = (TICK_NS / (1e9 / calls_per_second + cost_ns * (1.0 + self.misjudged))).round();
            self.calls += calls;
            if !self.resting {
                (self.estimate, self.sample) = (self.estimate + calls, self.sample + calls);
            }
            let time_ns = self.reading.time_ns + TICK_NS as u64;
            let (probes_ns, seen) = (self.reading.probes_ns + calls * cost_ns, if cost_ns > 0.0 { calls } else { 0.0 });
            self.reading = Reading { time_ns, cpu_ns: time_ns, probes_ns, calls: self.reading.calls + seen as u64 };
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
            Verdict::BeginCount => {
                self.allowance.begin_count(COUNTED_CALL_NS);
                self.counting = true;
            }
            Verdict::EndCount => {
                self.allowance.end_count();
                self.counting = false;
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
        assert!((busy.estimate / busy.calls - 1.0).abs() < 0.01, "{calls_per_second}: {}", busy.estimate / busy.calls);
    }
}

#[test]
fn a_misjudged_price_hardly_moves_the_estimate() {
    for misjudged in [-0.2, 0.2] {
        let mut job = Simulation { misjudged, ..simulation() };
        job.run(600, 1_000_000.0);
        assert!((job.estimate / job.calls - 1.0).abs() < 0.06, "{misjudged}: {}", job.estimate / job.calls);
    }
}

#[test]
fn after_a_storm_it_is_probed_continuously_again() {
    let mut job = simulation();
    job.run(10, 1_000_000.0);
    job.run(5, 1000.0);
    let pauses = job.pauses;
    job.run(100, 1000.0);
    assert!(pauses > 0 && job.pauses == pauses && !job.resting);
}
