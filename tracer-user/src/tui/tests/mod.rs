//! The whole TUI but its terminal, driven by keys on scripted traces.

mod counters;
mod fleet;
mod robustness;
mod screens;

use std::ops::ControlFlow;
use std::sync::Arc;

use alloctop_core::diagnosis::{Diagnosis, diagnose};
use alloctop_core::model::{Snapshot, Update};
use alloctop_core::report::{ReportOptions, Summary};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;

use super::replay::Replay;
use super::state::State;
use super::{App, Listener, Look, Recording};

struct Bench {
    app: App,
    size: (u16, u16),
}

impl Bench {
    /// The diagnosis is given, so that no test depends on the rules.
    fn of(latest: Arc<Snapshot>, replay: Option<Replay>, updates: &[Update], diagnosis: Option<Diagnosis>) -> Self {
        let summarise = move |snapshot: &Snapshot| match diagnosis.clone() {
            Some(given) => Summary::new(snapshot, given),
            None => Summary {
                lead: None,
                ..Summary::new(snapshot, Diagnosis { findings: Vec::new(), caveat: None, ..diagnose(snapshot) })
            },
        };
        let state = State::new(latest, replay, &ReportOptions::default(), Look::default());
        let mut bench = Self { app: App::new(state, summarise).unwrap(), size: (80, 24) };
        updates.iter().for_each(|update| bench.app.take(update.clone()));
        bench.settle();
        bench
    }

    fn live(updates: &[Update]) -> Self {
        Self::of(Arc::default(), None, updates, None)
    }

    fn recorded(updates: &[Update]) -> Self {
        let (mut whole, updates) = (Snapshot::default(), updates.to_vec());
        updates.iter().for_each(|update| whole.apply(update));
        let times_ns: Vec<_> = updates.iter().map(|update| update.time_ns).collect();
        let sites_stored_ns = times_ns.clone();
        let play = move |listen: Listener| {
            let mut snapshot = Snapshot::default();
            let _: ControlFlow<()> = updates.iter().try_for_each(|update| {
                snapshot.apply(update);
                listen(&snapshot)
            });
        };
        let (replay, whole) =
            Replay::start(Recording { whole, times_ns, sites_stored_ns, play: Box::new(play) }).unwrap();
        Self::of(whole, Some(replay), &[], None)
    }

    fn fleet() -> Self {
        let script = fleet::fleet();
        Self::of(Arc::default(), None, &script.updates, Some(fleet::diagnosis(&script.snapshot)))
    }

    fn draw(&mut self) -> Buffer {
        let mut terminal = Terminal::new(TestBackend::new(self.size.0, self.size.1)).unwrap();
        terminal.draw(|frame| self.app.draw(frame)).unwrap();
        terminal.backend().buffer().clone()
    }

    /// The screen, once the workers have nothing more to add.
    fn settle(&mut self) -> Buffer {
        loop {
            while self.app.advance() | !self.app.is_settled() {
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
            let screen = self.draw();
            if self.app.is_settled() {
                return screen;
            }
        }
    }

    /// The screen after some keys. Arrows, Enter, Esc and Tab stand for themselves, and `⇲` is End.
    fn after(&mut self, keys: &str) -> String {
        for key in keys.chars() {
            let code = match key {
                '↑' => KeyCode::Up,
                '↓' => KeyCode::Down,
                '←' => KeyCode::Left,
                '→' => KeyCode::Right,
                '⇲' => KeyCode::End,
                '\n' => KeyCode::Enter,
                '\t' => KeyCode::Tab,
                '\x1b' => KeyCode::Esc,
                other => KeyCode::Char(other),
            };
            self.settle();
            assert!(self.app.press(code.into()).is_continue());
        }
        let screen = self.settle();
        let rows = screen.content.chunks(usize::from(self.size.0.max(1)));
        rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n").collect()
    }

    /// Checks that one line of the screen has all the parts, in order.
    #[track_caller]
    fn shows(&mut self, keys: &str, parts: &[&str]) {
        let screen = self.after(keys);
        let has_all = |line| parts.iter().try_fold(line, |rest: &str, part| Some(rest.split_once(part)?.1)).is_some();
        assert!(screen.lines().any(has_all), "after {keys:?}, no line has {parts:?}:\n{screen}");
    }

    #[track_caller]
    fn lacks(&mut self, keys: &str, text: &str) {
        let screen = self.after(keys);
        assert!(!screen.contains(text), "after {keys:?}, {text:?} is there:\n{screen}");
    }
}
