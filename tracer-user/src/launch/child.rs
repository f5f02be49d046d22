//! The command's process: held before its exec until the probes are ready, and waited for at the end.

use std::ffi::{CString, c_char, c_int};
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::unistd::{ForkResult, Pid, fork, getpgid, write};

use super::program::{Program, status_for};
use super::signal_mask;

/// What the command gets in place of our stdin, stdout and stderr.
#[derive(Default)]
pub struct Streams(pub(super) [Option<OwnedFd>; 3]);

impl Streams {
    pub fn stdout_to_stderr() -> io::Result<Self> {
        Ok(Self([None, Some(io::stderr().as_fd().try_clone_to_owned()?), None]))
    }
}

/// Its pid stays its own until it is [reaped](Self::reap), since nothing else does that.
#[derive(Clone, Copy)]
pub struct Child(Pid);

pub enum State {
    Running,
    /// By this signal.
    Stopped(c_int),
    /// The status is as a shell gives it: 128 + N for signal N.
    Ended {
        status: u8,
        signal: Option<c_int>,
    },
}

impl Program {
    /// Forks a process that execs the program on reading a byte from the returned pipe, and exits if that is closed.
    pub fn hold(self, streams: Streams) -> Result<(Child, File)> {
        let (released, release) = io::pipe()?;
        let (mut ready, unready) = io::pipe()?;
        let (arguments, environment) = (pointers(&self.arguments), pointers(&self.environment));
        // SAFETY: the child allocates nothing and takes no lock before it execs or exits.
        match unsafe { fork() }.context("cannot fork")? {
            ForkResult::Parent { child } => {
                // Until it has become its user, what we may see of it is not what we will see of the command.
                drop(unready);
                ready.read_to_end(&mut Vec::new())?;
                Ok((Child(child), OwnedFd::from(release).into()))
            }
            ForkResult::Child => {
                drop(release);
                let assumed = self.invoker.as_ref().map_or_else(|| self.kept.assume(), |invoker| invoker.assume());
                signal_mask::restore();
                drop(unready);
                let status = match self.exec_when(released, assumed, &streams, &arguments, &environment) {
                    Some(cause) => self.explain(cause),
                    None => 1,
                };
                // SAFETY: unlike `exit`, this runs none of the parent's handlers.
                unsafe { libc::_exit(status.into()) }
            }
        }
    }

    /// Returns why the exec failed, or `None` if the process was never released.
    fn exec_when(
        &self,
        mut released: PipeReader,
        assumed: nix::Result<()>,
        streams: &Streams,
        arguments: &[*const c_char],
        environment: &[*const c_char],
    ) -> Option<Errno> {
        for (stream, number) in streams.0.iter().zip(0..) {
            // SAFETY: nothing in this process owns the standard descriptor that gets replaced.
            if stream.as_ref().is_some_and(|stream| unsafe { libc::dup2(stream.as_raw_fd(), number) } < 0) {
                return Some(Errno::last());
            }
        }
        released.read_exact(&mut [0]).ok()?;
        if assumed.is_ok() {
            // SAFETY: both lists end with a null, and point into strings that `self` owns.
            unsafe { libc::execvpe(self.path.as_ptr(), arguments.as_ptr(), environment.as_ptr()) };
        }
        Some(assumed.err().unwrap_or_else(Errno::last))
    }

    fn explain(&self, cause: Errno) -> u8 {
        // The file itself was there a moment ago.
        let reason = if cause == Errno::ENOENT { "its interpreter is missing" } else { cause.desc() };
        // SAFETY: stderr is open for as long as the process lives.
        let stderr = unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) };
        for part in [b"alloctop: cannot run ", self.arguments[0].as_bytes(), b": ", reason.as_bytes(), b"\n"] {
            let _ = write(stderr, part);
        }
        status_for(cause)
    }
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

impl Child {
    pub fn pid(&self) -> u32 {
        self.0.as_raw() as u32
    }

    pub fn group(&self) -> Option<Pid> {
        getpgid(Some(self.0)).ok()
    }

    /// `to_group` means the process group that it leads, if it leads one. If it has become another user, only the
    /// terminal can reach it.
    pub fn signal(&self, signal: c_int, value: Option<u64>, to_group: bool) {
        let pid = self.0.as_raw();
        // SAFETY: none of these follows a pointer; the value is only carried along.
        unsafe {
            match value {
                Some(value) => libc::sigqueue(pid, signal, libc::sigval { sival_ptr: value as _ }),
                None if to_group && self.group() == Some(self.0) => libc::killpg(pid, signal),
                None => libc::kill(pid, signal),
            }
        };
    }

    pub fn state(&self) -> State {
        match self.wait(libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT) {
            (libc::CLD_STOPPED, signal) => State::Stopped(signal),
            (libc::CLD_EXITED, status) => State::Ended { status: status as u8, signal: None },
            (libc::CLD_KILLED | libc::CLD_DUMPED, signal) => {
                State::Ended { status: 128 + signal as u8, signal: Some(signal) }
            }
            _ => State::Running,
        }
    }

    /// Adds its use of resources to ours, where `time` and Slurm look for it.
    pub fn reap(self) {
        self.wait(libc::WEXITED | libc::WNOHANG);
    }

    fn wait(&self, flags: c_int) -> (c_int, c_int) {
        alloctop_trace::os::hold::wait(self.0, flags).unwrap_or_default()
    }
}
