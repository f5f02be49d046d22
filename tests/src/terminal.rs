//! A command on a terminal of its own, seen as a user would see it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Instant;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::termios::{Termios, tcgetattr};
use nix::unistd::Pid;

const ROWS: u16 = 40;
const COLUMNS: u16 = 120;

/// The command leads the terminal's session. Its process group is killed on drop.
pub struct Terminal {
    child: Child,
    /// `None` once it has hung up.
    master: Option<File>,
    /// Kept open, as a shell would keep it.
    slave: OwnedFd,
    settings_before: Termios,
    parser: vt100::Parser,
    written: Vec<u8>,
}

impl Terminal {
    pub fn spawn(command: &mut Command) -> Self {
        let size = Winsize { ws_row: ROWS, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 };
        let pair = openpty(&size, None).expect("a terminal");
        for end in [&pair.master, &pair.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).expect("an open descriptor");
        }
        let slave = || pair.slave.try_clone().expect("a descriptor");
        command.stdin(slave()).stdout(slave()).stderr(slave()).env("TERM", "xterm-256color");
        for (name, usual) in [("LC_ALL", "C.UTF-8"), ("NO_COLOR", "")] {
            if command.get_envs().all(|(set, _)| set != name) {
                command.env(name, usual);
            }
        }
        // SAFETY: the closure makes system calls only, and none of them takes a pointer.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                // Whatever started the tests may have ignored these.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            })
        };
        let settings_before = tcgetattr(&pair.slave).expect("a terminal's settings");
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let (master, parser) = (Some(pair.master.into()), vt100::Parser::new(ROWS, COLUMNS, 0));
        Self { child, master, slave: pair.slave, settings_before, parser, written: Vec::new() }
    }

    pub fn screen(&self) -> String {
        self.parser.screen().contents()
    }

    /// All that was ever written to it, escape sequences included.
    pub fn transcript(&self) -> String {
        String::from_utf8_lossy(&self.written).into()
    }

    /// Waits until the screen shows `text`, and returns the screen.
    pub fn wait_for(&mut self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    pub fn wait_until(&mut self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        self.watch(what, |terminal| Some(terminal.screen()).filter(|screen| holds(screen)))
    }

    pub fn press(&mut self, keys: &str) {
        self.master.as_ref().expect("it has not hung up").write_all(keys.as_bytes()).expect("a terminal takes keys");
    }

    /// As when its window is dragged.
    pub fn resize(&mut self, columns: u16, rows: u16) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        self.parser.screen_mut().set_size(rows, columns);
        // SAFETY: this request reads one `winsize`.
        assert_eq!(unsafe { libc::ioctl(self.slave.as_raw_fd(), libc::TIOCSWINSZ, &size) }, 0);
    }

    /// Whether any cell has a colour of its own.
    pub fn has_colours(&self) -> bool {
        let (screen, (rows, columns)) = (self.parser.screen(), self.parser.screen().size());
        let mut cells = (0..rows).flat_map(|row| (0..columns).filter_map(move |column| screen.cell(row, column)));
        cells.any(|cell| [cell.fgcolor(), cell.bgcolor()] != [vt100::Color::Default; 2])
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).expect("the command has not been waited for");
    }

    /// As when a connection drops.
    pub fn hang_up(&mut self) {
        self.master = None;
    }

    pub fn wait(&mut self) -> ExitStatus {
        let status = self.watch("the command to exit", |terminal| terminal.child.try_wait().expect("a child"));
        self.catch_up();
        status
    }

    /// Reads what has been written, so that the writer is not held up.
    pub fn catch_up(&mut self) {
        while self.read(0) {}
    }

    /// Whether it is on the main screen, with a cursor and the settings that it started with.
    pub fn is_as_before(&self) -> bool {
        let screen = self.parser.screen();
        tcgetattr(&self.slave).as_ref() == Ok(&self.settings_before)
            && !screen.alternate_screen()
            && !screen.hide_cursor()
    }

    fn watch<T>(&mut self, what: &str, mut check: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + crate::PATIENCE;
        loop {
            if let Some(found) = check(self) {
                return found;
            }
            assert!(Instant::now() < deadline, "gave up waiting for {what:?}; the screen:\n{}", self.screen());
            self.read(10);
        }
    }

    /// Whether anything came.
    fn read(&mut self, patience_ms: u8) -> bool {
        let mut watched: Vec<_> = self.master.iter().map(|end| PollFd::new(end.as_fd(), PollFlags::POLLIN)).collect();
        let mut buffer = [0; 1 << 14];
        let ready = poll(&mut watched, patience_ms) == Ok(1);
        let length = self.master.as_ref().filter(|_| ready).and_then(|mut end| end.read(&mut buffer).ok()).unwrap_or(0);
        self.parser.process(&buffer[..length]);
        self.written.extend_from_slice(&buffer[..length]);
        length > 0
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
