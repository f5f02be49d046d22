//! The interactive view. A key becomes an action, an action changes the state, and panels draw the state.
//!
//! It runs on a thread of its own with its own snapshot, so a stalled terminal never holds up the outputs.

mod keys;
mod panels;
mod stacks;
mod state;
mod terminal;
#[cfg(test)]
mod tests;

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ratatui::crossterm::event::Event;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use state::State;
use terminal::Terminal;
pub use terminal::is_available;

use super::ReportOptions;
use super::format::safe;
use crate::error::problem;
use crate::snapshot::{Mode, Snapshot, Update};

/// How long a key is waited for before updates are looked at.
const TICK: Duration = Duration::from_millis(40);
/// How long stacks may be merged between two looks at the keyboard.
const MERGING_SLICE: Duration = Duration::from_millis(20);

enum Message {
    Update(Box<Update>),
    Warning(String),
}

/// The TUI, while it has the terminal.
pub struct Screen {
    messages: Sender<Message>,
    thread: JoinHandle<Result<()>>,
    /// The thread drops the other end as it ends.
    modes: UnboundedReceiver<Mode>,
}

impl Screen {
    /// Opens on a trace that is about to send its first update. A `hint` is listed after all warnings.
    pub fn open(options: &ReportOptions, hint: Option<String>) -> Result<Self> {
        let mut state = State::new(Snapshot::default(), options, true);
        state.hint = hint.map(|hint| safe(&hint).into());
        Self::show(state)
    }

    fn show(state: State) -> Result<Self> {
        let terminal = Terminal::take().context("cannot set up the terminal (--batch needs none)")?;
        let (messages, inbox) = mpsc::channel();
        let (asking, modes) = unbounded_channel();
        let thread = thread::Builder::new().name("tui".into()).spawn(move || run(state, terminal, &inbox, &asking))?;
        Ok(Self { messages, thread, modes })
    }

    pub fn update(&self, update: Update) {
        let _ = self.messages.send(Message::Update(Box::new(update)));
    }

    /// Adds a line to the trace's own warnings.
    pub fn warn(&self, warning: String) {
        let _ = self.messages.send(Message::Warning(warning));
    }

    /// Returns once the user has quit or the terminal is gone.
    pub async fn left(&mut self) {
        while self.asked_mode().await.is_some() {}
    }

    /// The next mode that the user asks for; `None` once they have left.
    pub async fn asked_mode(&mut self) -> Option<Mode> {
        self.modes.recv().await
    }

    /// Returns with the terminal as it was.
    pub fn close(self) -> Result<()> {
        drop(self.messages);
        self.thread.join().map_err(|_| anyhow!("the TUI crashed"))?
    }
}

/// Shows a finished trace until the user quits.
pub fn browse(snapshot: Snapshot) -> Result<()> {
    if !is_available() {
        return Err(problem("the TUI needs a terminal", "`alloctop report` prints the same trace as text."));
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let [interrupt, terminate, hangup] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
        let (mut interrupt, mut terminate, mut hangup) = (interrupt?, terminate?, hangup?);
        let mut screen = Screen::show(State::new(snapshot, &ReportOptions::default(), false))?;
        tokio::select! {
            () = screen.left() => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        screen.close()
    })
}

fn run(
    mut state: State,
    mut terminal: Terminal,
    inbox: &Receiver<Message>,
    modes: &UnboundedSender<Mode>,
) -> Result<()> {
    match interact(&mut state, &mut terminal, inbox, modes) {
        Err(error) if !terminal.is_lost() => Err(error).context("cannot use the terminal"),
        _ => Ok(()),
    }
}

fn interact(
    state: &mut State,
    terminal: &mut Terminal,
    inbox: &Receiver<Message>,
    modes: &UnboundedSender<Mode>,
) -> std::io::Result<()> {
    let mut changed = true;
    while !terminal.is_lost() {
        loop {
            match inbox.try_recv() {
                Ok(Message::Update(update)) => state.take(&update),
                Ok(Message::Warning(warning)) => state.warn(&warning),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Ok(()),
            }
            changed = true;
        }
        if changed {
            state.refresh(Some(Instant::now() + MERGING_SLICE));
            terminal.draw(|frame| panels::draw(frame, state))?;
        }
        changed = state.stacks.is_merging();
        for event in terminal.events(if changed { Duration::ZERO } else { TICK })? {
            changed = true;
            let Event::Key(key) = event else { continue };
            if keys::action(key).is_some_and(|action| state.act(action).is_break()) {
                return Ok(());
            }
            if let Some(mode) = state.asked_mode.take() {
                let _ = modes.send(mode);
            }
        }
    }
    Ok(())
}
