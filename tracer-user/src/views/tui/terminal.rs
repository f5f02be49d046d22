//! Takes the terminal over, and gives it back as it was however the program ends.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};

/// The keyboard and its former settings, while the terminal is ours. The panic hook must reach it.
static TAKEN: Mutex<Option<(OwnedFd, Termios)>> = Mutex::new(None);

/// Whether there is a terminal to draw on and read from, and we are not a background job of it.
pub fn is_available() -> bool {
    let in_background = tcgetpgrp(io::stdout()).is_ok_and(|foreground| foreground != getpgrp());
    let dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    io::stdout().is_terminal() && !in_background && !dumb && keyboard().is_ok()
}

/// The same one that crossterm reads.
fn keyboard() -> io::Result<OwnedFd> {
    if io::stdin().is_terminal() {
        io::stdin().as_fd().try_clone_to_owned()
    } else {
        Ok(File::open("/dev/tty")?.into())
    }
}

pub struct Terminal {
    /// Its drop would panic on a terminal that has hung up.
    canvas: ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    keyboard: OwnedFd,
}

impl Terminal {
    pub fn take() -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                give_back();
                report(panic);
            }));
        });
        let canvas = ratatui::Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?;
        let terminal = Self { canvas: ManuallyDrop::new(canvas), keyboard: keyboard()? };
        let former = tcgetattr(&terminal.keyboard)?;
        let mut raw = former.clone();
        cfmakeraw(&mut raw);
        // Ctrl-C stays a signal, so that it reaches a launched command and its workers just as it would without us.
        raw.local_flags |= LocalFlags::ISIG;
        for unwanted in [SpecialCharacterIndices::VQUIT, SpecialCharacterIndices::VSUSP] {
            raw.control_chars[unwanted as usize] = libc::_POSIX_VDISABLE;
        }
        *taken() = Some((terminal.keyboard.try_clone()?, former));
        tcsetattr(&terminal.keyboard, SetArg::TCSANOW, &raw)?;
        execute!(io::stdout(), EnterAlternateScreen, cursor::Hide)?;
        Ok(terminal)
    }

    /// It has hung up, or a panic has given it back.
    pub fn is_lost(&self) -> bool {
        self.was_taken_by_a_panic() || self.hangs_up_within(Duration::ZERO)
    }

    pub fn was_taken_by_a_panic(&self) -> bool {
        taken().is_none()
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.canvas.draw(render).map(drop)
    }

    /// Waits for a key, and returns all that has happened.
    pub fn events(&self, patience: Duration) -> io::Result<Vec<Event>> {
        let mut events = Vec::new();
        // The waiting is ours, since crossterm would spin on a terminal that hung up meanwhile.
        if !self.hangs_up_within(patience) {
            while event::poll(Duration::ZERO)? {
                events.push(event::read()?);
            }
        }
        Ok(events)
    }

    /// Input ends the wait early.
    fn hangs_up_within(&self, patience: Duration) -> bool {
        let mut watched = [PollFd::new(self.keyboard.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut watched, PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX));
        watched[0].revents().is_some_and(|events| events.intersects(PollFlags::POLLHUP | PollFlags::POLLERR))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

fn taken() -> MutexGuard<'static, Option<(OwnedFd, Termios)>> {
    TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn give_back() {
    let Some((keyboard, former)) = taken().take() else { return };
    let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
    let _ = tcsetattr(keyboard, SetArg::TCSANOW, &former);
}

#[cfg(test)]
mod tests {
    use std::{env, process, thread};

    const INSIDE: &str = "ALLOCTOP_TEST_ON_A_TERMINAL";

    #[test]
    fn a_panic_on_any_thread_gives_the_terminal_back() {
        if env::var_os(INSIDE).is_some() {
            let terminal = super::Terminal::take().unwrap();
            let _ = thread::spawn(|| panic!("on purpose")).join();
            // This runs no destructor, so only the hook can have done it.
            process::exit(terminal.is_lost().into());
        }
        let mut again = process::Command::new(env::current_exe().unwrap());
        again.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
        let mut terminal = alloctop_tests::Terminal::spawn(again.env(INSIDE, "").env("RUST_BACKTRACE", "0"));
        assert_eq!(terminal.wait().code(), Some(1));
        assert!(terminal.transcript().contains("\x1b[?1049h") && terminal.is_as_before());
        assert!(terminal.screen().contains("on purpose"));
    }
}
