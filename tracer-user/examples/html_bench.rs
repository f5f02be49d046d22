//! Measures the HTML report of an hour of 16 workers: its size, and how long Chromium takes to open and redraw it.
//!
//! `cargo run --example html_bench -- OUT.html [SITES]`

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/offline/html/browser.rs"]
mod browser;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/offline/busy.rs"]
mod busy;

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use alloctop::render::html;
use alloctop_core::model::{Arena, Breakdown, Category, Cell, Inspection, Part, Snapshot};
use alloctop_core::report::{Report, ReportOptions};
use anyhow::{Context, Result};
use browser::Browser;
use fastrand::Rng;
use serde_json::json;

const WORKERS: usize = 16;
const SECONDS: u64 = 3600;
const ROUNDS: usize = 5;

type Step<'a> = &'a dyn Fn(&mut Browser);

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let path = PathBuf::from(arguments.next().context("usage: html_bench OUT.html [SITES]")?);
    let sites = arguments.next().map_or(Ok(20_000), |sites| sites.parse())?;
    let snapshot = trace(sites);

    let start = Instant::now();
    html::write(&Report::of(&snapshot, &ReportOptions::default()), None, &mut File::create(&path)?)?;
    println!("{sites} sites: {:.1} MB, written in {:.2?}", path.metadata()?.len() as f64 / 1e6, start.elapsed());

    let steps: [(&str, Step); 4] = [
        ("opening", &|browser| browser.open(&path)),
        ("another metric", &|browser| browser.click("#metrics button", "Allocations")),
        ("a time range", &|browser| browser.enter("#from", "20m")),
        ("a search", &|browser| browser.enter("#search", "op_a")),
    ];
    let mut times = steps.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        let mut browser = Browser::start().context("it needs `chromium` on the PATH")?;
        browser.call("Performance.enable", json!({}));
        for ((_, step), times) in steps.iter().zip(&mut times) {
            let (start, cpu_before) = (Instant::now(), cpu_time(&mut browser));
            step(&mut browser);
            browser.await_frame();
            times.push((start.elapsed(), cpu_time(&mut browser).saturating_sub(cpu_before)));
        }
    }
    for ((name, _), mut times) in steps.into_iter().zip(times) {
        let elapsed = times.select_nth_unstable(ROUNDS / 2).1.0;
        let cpu = times.select_nth_unstable_by_key(ROUNDS / 2, |(_, cpu)| *cpu).1.1;
        println!("{name}: {elapsed:.2?}, with {cpu:.2?} of CPU time (medians of {ROUNDS})");
    }
    Ok(())
}

/// Of all the threads of the page's process. Unlike elapsed time, it means something on a busy machine.
fn cpu_time(browser: &mut Browser) -> Duration {
    let answer = browser.call("Performance.getMetrics", json!({}));
    let metric = answer["metrics"].as_array().and_then(|all| all.iter().find(|it| it["name"] == "ProcessTime"));
    Duration::from_secs_f64(metric.and_then(|it| it["value"].as_f64()).expect("Chromium reports its CPU time"))
}

/// The busy job, with a survey in every update and a heap map of eight arenas every five minutes.
fn trace(sites: usize) -> Snapshot {
    let (mut snapshot, mut random, mut updates) = (Snapshot::default(), Rng::with_seed(7), 0);
    busy::Busy::with_workers(WORKERS, sites, 750).run(SECONDS, |update| {
        let mut update = update.clone();
        updates += 1;
        for (process, counters) in &mut update.process_counters {
            let mut part = || Part { pss: random.u64(50 << 20..60 << 20), ..Part::default() };
            counters.surveyed_ns = Some(update.time_ns);
            counters.breakdown = Some(Breakdown::of(Category::ALL.map(|category| (category, part()))));
            if updates % 600 == 0 {
                let arenas = (0..8).map(|index| arena(index == 0, &mut random)).collect();
                let inspection = Inspection { time_ns: update.time_ns, arenas, ..Default::default() };
                update.inspections.push((*process, inspection));
            }
        }
        snapshot.apply(&update);
    });
    snapshot
}

fn arena(main: bool, random: &mut Rng) -> Arena {
    let cell = |_| Cell { in_use: random.u8(..128), resident_free: random.u8(..128), pins: random.u8(..3) };
    let cells = (0..256).map(cell).collect();
    Arena { main, bytes: 64 << 20, in_use: 16 << 20, resident_free: 16 << 20, cells, ..Arena::default() }
}
