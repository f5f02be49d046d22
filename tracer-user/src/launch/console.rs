//! A terminal for the command while the TUI has the real one.
//!
//! A [relay](super::relay) process saves what the command writes there. When the TUI has closed, the relay plays that
//! back and from then on passes everything straight through.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{OpenptyResult, Winsize, openpty};
use nix::sys::termios::{LocalFlags, OutputFlags, SpecialCharacterIndices, tcgetattr};

use super::child::Streams;
use super::invoker::Invoker;
use super::relay;

pub struct Console {
    relay: UnixStream,
    log: PathBuf,
    /// Our end of the command's terminal, and the character that ends its input, if its stdin is there.
    input: Option<(File, u8)>,
}

impl Console {
    /// Also returns the command's streams. Those of ours that are not terminals stay its own.
    pub fn open() -> Result<(Self, Streams)> {
        let (OpenptyResult { master, slave }, end_of_input) = terminal_like_ours()?;
        let is_terminal = [io::stdin().is_terminal(), true, io::stderr().is_terminal()];
        let mut streams = Streams::default();
        for (stream, _) in streams.0.iter_mut().zip(is_terminal).filter(|(_, is_terminal)| *is_terminal) {
            *stream = Some(slave.try_clone()?);
        }
        let input = is_terminal[0].then(|| master.try_clone()).transpose()?.map(|end| (end.into(), end_of_input));

        let log = tempfile::Builder::new().prefix("alloctop-output-").suffix(".log").tempfile();
        let log = log.context("cannot make a file for the command's output (set TMPDIR, or use --batch)")?;
        if let Some(invoker) = Invoker::find()? {
            let _ = fchown(&log, Some(invoker.user.as_raw()), Some(invoker.group.as_raw()));
        }
        let relay = start_relay(master, log.as_file(), log.path()).context("cannot start the output relay")?;
        Ok((Self { relay, log: log.keep()?.1, input }, streams))
    }

    /// Where the output is until it has been played back.
    pub fn log(&self) -> &Path {
        &self.log
    }

    /// Returns once all that the command has written so far is on the real terminal.
    pub fn flush(&mut self) {
        let _ = self.relay.write_all(&[0]).and_then(|()| self.relay.read_exact(&mut [0]));
    }

    /// From now on, lines typed on the real terminal go to the command.
    pub fn pass_input(&mut self) {
        let Some((mut input, end_of_input)) = self.input.take() else { return };
        std::thread::spawn(move || -> io::Result<()> {
            let mut line = [0; 4096];
            // Ctrl-D ends one read, and a terminal that has hung up ends them all.
            while io::stdin().is_terminal() {
                match io::stdin().read(&mut line) {
                    Ok(0) => input.write_all(&[end_of_input])?,
                    Ok(length) => input.write_all(&line[..length])?,
                    // A background job may not read, and nothing tells it when it is in the foreground again.
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            }
            Ok(())
        });
    }
}

/// The real terminal does the echoing and the line endings, so this one does neither.
fn terminal_like_ours() -> Result<(OpenptyResult, u8)> {
    let mut settings = tcgetattr(io::stdout())?;
    settings.local_flags.remove(LocalFlags::ECHO);
    settings.output_flags.remove(OutputFlags::OPOST);
    let mut size = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request fills in a `winsize`, or fails and leaves it alone.
    unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size) };
    let pair = openpty(&size, &settings).context("cannot open a terminal for the command (--batch needs none)")?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok((pair, settings.control_chars[SpecialCharacterIndices::VEOF as usize]))
}

fn start_relay(master: OwnedFd, log: &File, path: &Path) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let log = log.as_fd().as_raw_fd();
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(relay::SUBCOMMAND).arg(log.to_string()).arg(path).stdin(master).stderr(OwnedFd::from(theirs));
    // SAFETY: the closure makes two system calls and nothing else.
    unsafe {
        // It inherits our blocked signals, and in a session of its own it is not stopped with the job.
        command.pre_exec(move || match libc::setsid() >= 0 && libc::fcntl(log, libc::F_SETFD, 0) >= 0 {
            true => Ok(()),
            false => Err(io::Error::last_os_error()),
        })
    };
    // It lives as long as the command's terminal does, which may be longer than we do.
    drop(command.spawn()?);
    Ok(ours)
}
