//! Two idle children that tell alloctop of each signal that they get.
//!
//! One is in our process group and the other is not. A signal to the group reaches the first, and one that Slurm or
//! systemd sends to each process of the job reaches both. Their command lines hold the command's and not alloctop's,
//! so that `pkill` finds them just when it finds the command.

use std::ffi::{CStr, OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{MsgFlags, recv};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, getpgrp, getpid};

use super::pending::Sent;
use super::stops::{self, Watch};

pub const SUBCOMMAND: &str = "internal-witness";
const NAME: &CStr = c"signal-witness";
/// How long one that does not answer may hold a signal up.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// A signal's number and its sender. Signal 0 ends an answer.
type Record = [u32; 2];

/// The bytes that alloctop sends.
mod request {
    /// Tell of all signals so far.
    pub const REPORT: u8 = 0;
    /// alloctop is about to stop, because the command has.
    pub const STOPPING: u8 = 1;
    pub const CONTINUED: u8 = 2;
}

pub struct Witnesses {
    pub(super) in_group: Witness,
    pub(super) outside: Witness,
}

impl Witnesses {
    /// All signals must be blocked, which they inherit.
    pub fn start(command: u32, words: &[OsString]) -> Result<Self> {
        let start = |leaves_group| Witness::start(command, words, leaves_group).context("cannot start a child process");
        Ok(Self { in_group: start(false)?, outside: start(true)? })
    }
}

pub(super) struct Witness {
    process: Child,
    /// `None` once it has gone.
    socket: Option<UnixStream>,
}

impl Witness {
    fn start(pid: u32, words: &[OsString], leaves_group: bool) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(OsStr::from_bytes(NAME.to_bytes())).args([SUBCOMMAND, &pid.to_string(), "--"]).args(words);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        if leaves_group {
            command.process_group(0);
        }
        Ok(Self { process: command.spawn()?, socket: Some(ours) })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    pub fn tell_of_stop(&mut self, is_stopping: bool) {
        self.send(&[if is_stopping { request::STOPPING } else { request::CONTINUED }]);
    }

    /// The signals that it has told of by itself.
    pub fn told(&mut self) -> Vec<Sent> {
        std::iter::from_fn(|| self.read(MsgFlags::MSG_DONTWAIT)).filter(|sent| sent.signal != 0).collect()
    }

    /// All the signals that it has got, however long it has to wait for a processor.
    pub fn ask(&mut self) -> Vec<Sent> {
        let pid = Pid::from_raw(self.pid() as i32);
        let stopped = waitid(Id::Pid(pid), WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG);
        if matches!(stopped, Ok(WaitStatus::Stopped(..))) {
            let _ = kill(pid, Signal::SIGCONT);
        }
        self.send(&[request::REPORT]);
        std::iter::from_fn(|| self.read(MsgFlags::empty())).take_while(|sent| sent.signal != 0).collect()
    }

    fn send(&mut self, bytes: &[u8]) {
        self.socket.take_if(|socket| socket.write_all(bytes).is_err());
    }

    fn read(&mut self, flags: MsgFlags) -> Option<Sent> {
        let mut record = Record::default();
        match recv(self.socket.as_ref()?.as_raw_fd(), bytemuck::bytes_of_mut(&mut record), flags) {
            Ok(length) if length == size_of::<Record>() => {
                let [signal, sender] = record;
                Some(Sent { signal: signal.cast_signed(), sender, value: None, to_group: false })
            }
            // With a timeout on the socket, a stop and a continue interrupt the wait.
            Err(nix::Error::EINTR) => self.read(flags),
            Err(nix::Error::EAGAIN) => None,
            _ => {
                self.socket = None;
                None
            }
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[derive(Debug, clap::Args)]
pub struct Arguments {
    pid: i32,
    /// Only there to be seen.
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// The witness's own side. It ends when alloctop closes the socket that is its stdin.
pub fn run(Arguments { pid, .. }: Arguments) -> Result<()> {
    nix::sys::prctl::set_name(NAME)?;
    let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK)?;
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // The one outside the group goes on running when the group is stopped.
    let mut watch = (getpgrp() == getpid()).then(|| Watch::new(pid)).flatten();
    let timeout = if watch.is_some() { PollTimeout::from(stops::LOOK_EVERY_MS) } else { PollTimeout::NONE };
    loop {
        let mut watched = [socket.as_fd(), signals.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
        if poll(&mut watched, timeout) == Ok(0) {
            watch.iter_mut().for_each(Watch::look);
        }
        let mut asked = [0];
        let is_asked = watched[0].any() == Some(true);
        if is_asked {
            socket.read_exact(&mut asked)?;
        }
        while let Some(info) = signals.read_signal()? {
            socket.write_all(bytemuck::bytes_of::<Record>(&[info.ssi_signo, info.ssi_pid]))?;
        }
        match asked[0] {
            _ if !is_asked => {}
            request::REPORT => socket.write_all(bytemuck::bytes_of(&Record::default()))?,
            other => watch.iter_mut().for_each(|watch| watch.together = other == request::STOPPING),
        }
    }
}
