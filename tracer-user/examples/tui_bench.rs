//! Measures how long the TUI takes to answer each key, on a live trace with many sites.
//!
//! `cargo run --release --example tui_bench -- [SITES]`

#[path = "../tests/offline/busy.rs"]
mod busy;

use std::time::{Duration, Instant};

use alloctop::tui::{App, Look};
use alloctop_core::report::ReportOptions;
use anyhow::Result;
use nix::time::ClockId;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode::{self, Char, Down, Enter, Esc, Right, Up};

const THREAD: ClockId = ClockId::CLOCK_THREAD_CPUTIME_ID;
const PROCESS: ClockId = ClockId::CLOCK_PROCESS_CPUTIME_ID;
const ROUNDS: usize = 3;
const CHANGES_AN_UPDATE: usize = 750;

/// It ends as it begins.
const TOUR: [(&str, &[KeyCode]); 10] = [
    ("select a process", &[Down, Down, Up, Up]),
    ("change the view", &[Char('3'), Char('4'), Char('5'), Char('2')]),
    ("move, and open a stack", &[Down, Down, Enter, Esc, Up, Up]),
    ("rank otherwise", &[Char('s'), Char('s'), Char('<'), Char('<')]),
    ("filter", &[Char('/'), Char('a'), Char('b'), Esc]),
    ("open the flame graph", &[Char('t')]),
    ("move and zoom in it", &[Down, Right, Enter, Esc, Up]),
    ("top-down, bottom-up", &[Char('t'), Down, Char('t'), Down, Char('t')]),
    ("group by line", &[Char('g'), Char('g')]),
    ("mark, pause", &[Char('z'), Char('z'), Char(' '), Char(' '), Char('1')]),
];

fn main() -> Result<()> {
    let sites = std::env::args().nth(1).map_or(Ok(100_000), |sites| sites.parse())?;
    let mut job = busy::Busy::new(sites, CHANGES_AN_UPDATE);
    let mut app = App::live(&ReportOptions::default(), Look::default())?;
    let mut terminal = Terminal::new(TestBackend::new(250, 60))?;
    let mut feed = |app: &mut App, seconds| {
        job.run(seconds, |update| app.take(alloctop_core::model::Update { ending: None, ..update.clone() }));
    };
    feed(&mut app, 120);
    let start = Instant::now();
    wait(&mut app, App::is_settled);
    println!("{sites} sites of 75 frames at 250x60; reading their stacks took {:.2?}", start.elapsed());

    let mut times = vec![[Vec::new(), Vec::new(), Vec::new(), Vec::new()]; TOUR.len()];
    for _ in 0..ROUNDS {
        for ((_, keys), [drawn, own_cpu, answered, all_cpu]) in TOUR.iter().zip(&mut times) {
            for &key in *keys {
                // The worst moment for a key is just after an update, which the workers are then busy with.
                feed(&mut app, 1);
                let (start, own, all) = (Instant::now(), cpu(THREAD), cpu(PROCESS));
                app.advance();
                let _ = app.press(key.into());
                terminal.draw(|frame| app.draw(frame))?;
                drawn.push(start.elapsed());
                own_cpu.push(cpu(THREAD) - own);
                wait(&mut app, App::has_answered);
                answered.push(start.elapsed());
                all_cpu.push(cpu(PROCESS) - all);
                wait(&mut app, App::is_settled);
            }
        }
    }
    let row = |name: &str, cells: [&str; 4]| println!("{name:<24}{}", cells.map(|cell| format!("{cell:>22}")).concat());
    row("ms: median, worst", ["the screen answers", "its thread's CPU", "with the new figures", "all threads' CPU"]);
    for ((name, _), times) in TOUR.iter().zip(times) {
        let cells = times.map(|mut times| {
            times.sort_unstable();
            format!("{}, {}", times[times.len() / 2].as_millis(), times[times.len() - 1].as_millis())
        });
        row(name, cells.each_ref().map(String::as_str));
    }
    Ok(())
}

fn cpu(clock: ClockId) -> Duration {
    clock.now().map(Duration::from).unwrap_or_default()
}

fn wait(app: &mut App, is_done: fn(&App) -> bool) {
    while {
        app.advance();
        !is_done(app)
    } {
        std::thread::sleep(Duration::from_millis(1));
    }
}
