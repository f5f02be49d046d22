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
use ratatui::layout::Size;

/// While the TUI is open. The panic hook and [`suspend`] must reach it.
static TAKEN: Mutex<Option<Taken>> = Mutex::new(None);
/// Held while the terminal is set up or drawn on.
static IN_USE: Mutex<()> = Mutex::new(());

struct Taken {
    keyboard: OwnedFd,
    former: Termios,
    /// The job was stopped, and the shell has had the terminal since we last set it up.
    is_lent: bool,
}

impl Taken {
    fn restore(&mut self) {
        if !std::mem::replace(&mut self.is_lent, true) && !is_in_background() {
            let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
            let _ = tcsetattr(&self.keyboard, SetArg::TCSANOW, &self.former);
        }
    }
}

/// Leaves the terminal to the shell before `stop` stops us. The TUI takes it again once it is in the foreground.
pub fn suspend(stop: &dyn Fn()) {
    let _not_drawing = lock(&IN_USE);
    taken().iter_mut().for_each(Taken::restore);
    stop();
}

fn is_in_background() -> bool {
    tcgetpgrp(io::stdout()).is_ok_and(|foreground| foreground != getpgrp())
}

/// Whether there is a terminal to draw on and read from, and we are not a background job of it.
pub fn is_available() -> bool {
    let dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    io::stdout().is_terminal() && !is_in_background() && !dumb && keyboard().is_ok()
}

/// The same one that crossterm reads.
fn keyboard() -> io::Result<OwnedFd> {
    match io::stdin().is_terminal() {
        true => io::stdin().as_fd().try_clone_to_owned(),
        false => Ok(File::open("/dev/tty")?.into()),
    }
}

pub struct Terminal {
    /// Its drop would panic on a terminal that has hung up.
    canvas: ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    keyboard: OwnedFd,
    raw: Termios,
    size: Option<Size>,
}

impl Terminal {
    /// Ctrl-\ and Ctrl-Z are signals only `for_a_command`, since alloctop alone has no use for them.
    pub fn take(for_a_command: bool) -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                give_back();
                report(panic);
            }));
        });
        let canvas = ratatui::Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?;
        let (canvas, keyboard) = (ManuallyDrop::new(canvas), keyboard()?);
        let former = tcgetattr(&keyboard)?;
        let mut raw = former.clone();
        cfmakeraw(&mut raw);
        // Ctrl-C stays a signal, so that it reaches a launched command and its workers just as it would without us.
        raw.local_flags |= LocalFlags::ISIG;
        if !for_a_command {
            for unwanted in [SpecialCharacterIndices::VQUIT, SpecialCharacterIndices::VSUSP] {
                raw.control_chars[unwanted as usize] = libc::_POSIX_VDISABLE;
            }
        }
        *taken() = Some(Taken { keyboard: keyboard.try_clone()?, former, is_lent: true });
        let mut terminal = Self { canvas, keyboard, raw, size: None };
        terminal.set_up()?;
        Ok(terminal)
    }

    /// Takes the terminal unless the shell has it, and says whether it is ours.
    fn set_up(&mut self) -> io::Result<bool> {
        let _in_use = lock(&IN_USE);
        if !self.is_lent() {
            return Ok(true);
        }
        if is_in_background() || self.was_taken_by_a_panic() {
            return Ok(false);
        }
        taken().iter_mut().for_each(|taken| taken.is_lent = false);
        tcsetattr(&self.keyboard, SetArg::TCSANOW, &self.raw)?;
        execute!(io::stdout(), EnterAlternateScreen, cursor::Hide)?;
        // Both have the next frame drawn whole.
        let area = self.canvas.size()?.into();
        self.size = None;
        self.canvas.resize(area).map(|()| true)
    }

    /// A SIGSTOP gives no warning, and shows only in what the shell has done since.
    fn is_lent(&self) -> bool {
        let is_cooked = || tcgetattr(&self.keyboard).is_ok_and(|now| now.local_flags.contains(LocalFlags::ICANON));
        taken().as_mut().is_none_or(|taken| {
            taken.is_lent = taken.is_lent || is_in_background() || is_cooked();
            taken.is_lent
        })
    }

    /// It has hung up, or a panic has given it back.
    pub fn is_lost(&self) -> bool {
        self.was_taken_by_a_panic() || self.hangs_up_within(Duration::ZERO)
    }

    pub fn was_taken_by_a_panic(&self) -> bool {
        taken().is_none()
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        let _drawing = lock(&IN_USE);
        if self.is_lent() { Ok(()) } else { self.canvas.draw(render).map(drop) }
    }

    /// Waits for a key, and returns all that has happened.
    pub fn events(&mut self, patience: Duration) -> io::Result<Vec<Event>> {
        let mut events = Vec::new();
        // The waiting is ours, since crossterm would spin on a terminal that hung up meanwhile.
        if self.hangs_up_within(patience) {
            return Ok(events);
        }
        if !self.set_up()? {
            super::sudo::ask_for_terminal();
            // What is typed is the shell's, and would end each wait at once.
            std::thread::sleep(patience);
            return Ok(events);
        }
        while event::poll(Duration::ZERO)? {
            events.push(event::read()?);
        }
        // With a launched command, SIGWINCH does not reach crossterm.
        let size = self.canvas.size()?;
        if self.size.replace(size) != Some(size) {
            events.push(Event::Resize(size.width, size.height));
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

fn lock<T>(mutex: &'static Mutex<T>) -> MutexGuard<'static, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn taken() -> MutexGuard<'static, Option<Taken>> {
    lock(&TAKEN)
}

fn give_back() {
    taken().take().iter_mut().for_each(Taken::restore);
}

#[cfg(test)]
mod tests {
    use std::{env, process, thread};

    const INSIDE: &str = "ALLOCTOP_TEST_ON_A_TERMINAL";

    #[test]
    fn a_panic_on_any_thread_gives_the_terminal_back() {
        if env::var_os(INSIDE).is_some() {
            let terminal = super::Terminal::take(false).unwrap();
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
