//! The interactive view. A key becomes an action, an action changes the state, and panels draw the state.
//!
//! It runs on a thread of its own with its own snapshot, so a stalled terminal never holds up the outputs.

mod actions;
mod app;
mod evidence;
mod explorer;
mod holders;
mod keys;
mod look;
mod navigation;
mod output;
mod panels;
mod queries;
mod replay;
mod save;
mod save_keys;
mod source;
mod state;
mod sudo;
mod terminal;
#[cfg(test)]
mod tests;
mod worker;

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ratatui::crossterm::event::Event;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

pub use app::App;
pub use look::Look;
use output::Output;
pub use replay::{Listener, Recording};
pub use source::line_of;
use terminal::Terminal;
pub use terminal::{is_available, suspend};

use alloctop_core::error::problem;
use alloctop_core::model::{Control, Update};
use alloctop_core::report::ReportOptions;

/// How long a key is waited for before updates are looked at, and the same while a worker's answer is due.
const TICK: Duration = Duration::from_millis(50);
const BUSY_TICK: Duration = Duration::from_millis(4);

type Controls = UnboundedSender<Control>;

enum Message {
    Update(Box<Update>),
    Warning(String),
    Note(String),
}

/// The TUI, while it has the terminal.
pub struct Screen {
    messages: Sender<Message>,
    thread: JoinHandle<Result<()>>,
    /// The thread drops the other end as it ends.
    controls: UnboundedReceiver<Control>,
}

impl Screen {
    /// Opens on a trace that is about to send its first update. `log` is where a launched command's output goes.
    pub fn open(options: &ReportOptions, look: Look, log: Option<&Path>) -> Result<Self> {
        let mut app = App::live(options, look.in_this_environment())?;
        app.state.output = log.map(Output::open).transpose().context("cannot read the command's output")?;
        Self::show(app)
    }

    fn show(app: App) -> Result<Self> {
        let terminal =
            Terminal::take(app.state.output.is_some()).context("cannot set up the terminal (--batch needs none)")?;
        let (messages, inbox) = mpsc::channel();
        let (asking, controls) = unbounded_channel();
        let thread = thread::Builder::new().name("tui".into()).spawn(move || run(app, terminal, &inbox, &asking))?;
        Ok(Self { messages, thread, controls })
    }

    pub fn update(&self, update: Update) {
        let _ = self.messages.send(Message::Update(Box::new(update)));
    }

    /// Adds a line to the trace's own warnings.
    pub fn warn(&self, warning: String) {
        let _ = self.messages.send(Message::Warning(warning));
    }

    /// Shows a line until the next key.
    pub fn tell(&self, note: String) {
        let _ = self.messages.send(Message::Note(note));
    }

    /// Returns once the user has quit or the terminal is gone.
    pub async fn left(&mut self) {
        while self.control().await.is_some() {}
    }

    /// The next thing that the user asks for; `None` once they have left.
    pub async fn control(&mut self) -> Option<Control> {
        self.controls.recv().await
    }

    /// Returns with the terminal as it was, and whatever was being saved on the disk.
    pub fn close(self) -> Result<()> {
        drop(self.messages);
        self.thread.join().map_err(|_| anyhow!("the TUI crashed"))?
    }
}

/// Shows a recording until the user quits.
pub fn browse(recording: Recording, options: &ReportOptions, look: Look) -> Result<()> {
    if !is_available() {
        return Err(problem("the TUI needs a terminal", "`alloctop report` prints the same trace as text."));
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let [interrupt, terminate, hangup] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
        let (mut interrupt, mut terminate, mut hangup) = (interrupt?, terminate?, hangup?);
        let mut screen = Screen::show(App::recorded(recording, options, look.in_this_environment())?)?;
        tokio::select! {
            () = screen.left() => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        screen.close()
    })
}

fn run(mut app: App, mut terminal: Terminal, inbox: &Receiver<Message>, controls: &Controls) -> Result<()> {
    let result = match interact(&mut app, &mut terminal, inbox, controls) {
        _ if terminal.was_taken_by_a_panic() => Err(anyhow!("the TUI crashed")),
        Err(error) if !terminal.is_lost() => Err(error).context("cannot use the terminal"),
        _ => Ok(()),
    };
    drop(terminal);
    result.and(app.finish_saving())
}

fn interact(app: &mut App, terminal: &mut Terminal, inbox: &Receiver<Message>, controls: &Controls) -> Result<()> {
    let mut changed = true;
    while !terminal.is_lost() {
        loop {
            match inbox.try_recv() {
                Ok(Message::Update(update)) => app.take(*update),
                Ok(Message::Warning(warning)) => app.state.warn(&warning),
                Ok(Message::Note(note)) => app.state.tell(Ok(note)),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Ok(()),
            }
        }
        if app.advance() | std::mem::take(&mut changed) {
            terminal.draw(|frame| app.draw(frame))?;
        }
        for event in terminal.events(if app.is_settled() { TICK } else { BUSY_TICK })? {
            changed = true;
            let Event::Key(key) = event else { continue };
            if app.press(key).is_break() {
                return Ok(());
            }
            for control in app.state.controls.drain(..) {
                let _ = controls.send(control);
            }
        }
    }
    Ok(())
}
