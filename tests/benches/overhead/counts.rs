//! How often the default mode's count of allocations is right, on programs whose pace is drawn at random.

use alloctop_tests::paces::{Pace, estimate_over_truth, is_in_range};

use crate::tools::Tool;
use crate::{Results, rounds};

/// Each program takes about this many of its steps of arithmetic, or as long in sleeps.
const STEPS: u64 = 12_000_000_000;

pub fn run() {
    let (mut results, mut random, rounds) = (Results::default(), fastrand::Rng::with_seed(0), rounds(20));
    for kind in ["steady", "bursty", "idle"] {
        let (mut estimated, mut right, mut in_range) = (0, 0, 0);
        for _ in 0..rounds {
            let mut spread = |least: f64, most: f64| (least * (most / least).powf(random.f64())) as u64;
            let (work, burst) = (spread(30.0, 30_000.0), spread(100.0, 100_000.0));
            let pace = match kind {
                "steady" => Pace::steady(STEPS / work, work),
                "bursty" => {
                    let sleep_us = spread(1e3, 1e6);
                    let bursts = (STEPS / (burst * work + sleep_us * 1000)).max(1);
                    Pace { burst, sleep_us, ..Pace::steady(burst * bursts, work) }
                }
                _ => Pace::steady(spread(2e4, 2e6).min(STEPS / work), work),
            };
            let kept_percent = if pace.calls < 10_000_000 { [0, 0, 10, 100][random.usize(..4)] } else { 0 };
            let mut job = Pace { kept_percent, ..pace }.start();
            let attached = Tool::Auto.attach(job.pid());
            std::thread::sleep(std::time::Duration::from_millis(500));
            job.ask("go", "truth");
            std::thread::sleep(std::time::Duration::from_secs(2));
            let report = attached.stop().unwrap();
            let process = report.process(job.pid());
            let ratio = estimate_over_truth(process, pace.calls);
            ratio.inspect(|&ratio| results.add(format!("{kind}: estimate / truth"), ratio));
            estimated += usize::from(ratio.is_some());
            right += usize::from(ratio.is_some_and(|ratio| (0.75..=1.25).contains(&ratio)));
            in_range += usize::from(is_in_range(process, pace.calls));
        }
        println!("{kind}: {estimated} of {rounds} estimated, {right} within a quarter; {in_range} in their range");
    }
}
