//! The process that keeps a launched command's output while the TUI is open. Being apart from alloctop, it goes on
//! doing so if alloctop is killed, and the command never finds its terminal closed.
//!
//! Its stdin is the command's terminal, its stdout the real one, and its stderr a socket on which each byte from the
//! [`Console`](super::Console) asks for all output so far to be shown.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::path::PathBuf;

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub const SUBCOMMAND: &str = "internal-relay";

/// How much is kept in memory when the disk is full. Beyond it output is dropped, since waiting would stall the job.
const MAX_UNSAVED: usize = 64 << 20;
/// More reads than it takes to empty a terminal. A command that never stops writing must not hold up a request.
const MAX_READS: usize = 256;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// Inherited, and open on `path`.
    descriptor: RawFd,
    path: PathBuf,
}

pub fn run(Arguments { descriptor, path }: Arguments) -> Result<()> {
    // SAFETY: this call takes no pointer, and fails on a number that is not an open descriptor.
    let log = Errno::result(unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) })?;
    // SAFETY: the copy is new, so nothing else owns it.
    let log = unsafe { File::from_raw_fd(log) };
    let own = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
    let terminal = own(&io::stdout())?;
    let mut sink = Sink { terminal, log, path, passing: false, shown: 0, unsaved: Vec::new(), dropped: 0 };
    let (mut command, mut console) = (Some(own(&io::stdin())?), Some(own(&io::stderr())?));
    while command.is_some() || console.is_some() {
        ready(&[&command, &console], PollTimeout::NONE);
        let asked = ready(&[&console], PollTimeout::ZERO);
        drain(&mut command, &mut sink);
        if let Some(socket) = console.as_mut().filter(|_| asked) {
            if socket.read_exact(&mut [0]).is_ok() {
                sink.play_back();
                let _ = socket.write_all(&[0]);
            } else {
                console = None;
                sink.name_the_log();
            }
        }
    }
    sink.finish();
    Ok(())
}

fn ready(files: &[&Option<File>], timeout: PollTimeout) -> bool {
    let open = files.iter().copied().flatten();
    let mut watched: Vec<_> = open.map(|file| PollFd::new(file.as_fd(), PollFlags::POLLIN)).collect();
    poll(&mut watched, timeout).is_ok_and(|ready| ready > 0)
}

/// Clears `command` once everything that had its terminal has closed it.
fn drain(command: &mut Option<File>, sink: &mut Sink) {
    let mut buffer = [0; 1 << 14];
    for _ in 0..MAX_READS {
        if !ready(&[command], PollTimeout::ZERO) {
            return;
        }
        match command.as_ref().map(|mut terminal| terminal.read(&mut buffer)) {
            Some(Ok(length @ 1..)) => sink.take(&buffer[..length]),
            _ => *command = None,
        }
    }
}

struct Sink {
    terminal: File,
    log: File,
    path: PathBuf,
    /// Output goes to the terminal, and not to the log.
    passing: bool,
    /// How much of the log has been played back.
    shown: u64,
    unsaved: Vec<u8>,
    dropped: usize,
}

impl Sink {
    fn take(&mut self, mut output: &[u8]) {
        self.passing = self.passing && self.terminal.write_all(output).is_ok();
        if self.passing {
            return;
        }
        while self.unsaved.is_empty()
            && let Ok(written @ 1..) = self.log.write(output)
        {
            output = &output[written..];
        }
        if self.dropped == 0 && self.unsaved.len() + output.len() <= MAX_UNSAVED {
            self.unsaved.extend_from_slice(output);
        } else {
            self.dropped += output.len();
        }
    }

    fn play_back(&mut self) {
        self.passing = self.passing || self.show_saved().is_ok();
        let _ = self.log.seek(io::SeekFrom::End(0));
    }

    fn show_saved(&mut self) -> io::Result<()> {
        self.log.seek(io::SeekFrom::Start(self.shown))?;
        self.shown += io::copy(&mut self.log, &mut self.terminal)?;
        self.terminal.write_all(&std::mem::take(&mut self.unsaved))?;
        match std::mem::take(&mut self.dropped) {
            0 => Ok(()),
            bytes => writeln!(self.terminal, "\nalloctop: {bytes} bytes of output were dropped: the disk was full"),
        }
    }

    fn is_all_shown(&self) -> bool {
        self.log.metadata().is_ok_and(|log| log.len() == self.shown)
    }

    fn name_the_log(&mut self) {
        if !self.is_all_shown() {
            let _ =
                write!(self.terminal, "\r\nalloctop is gone; the command's output is in {}\r\n", self.path.display());
        }
    }

    fn finish(self) {
        if self.is_all_shown() {
            let _ = fs::remove_file(self.path);
        }
    }
}
