//! The command's process: held before its exec until the probes are ready, and waited for at the end.

use std::ffi::{CString, c_char};
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Pid, fork, getpgid, getpgrp, write};
use tokio::signal::unix::{SignalKind, signal};

use super::program::{Program, status_for};

/// What the command gets in place of our stdin, stdout and stderr.
#[derive(Default)]
pub struct Streams(pub(super) [Option<OwnedFd>; 3]);

impl Streams {
    pub fn stdout_to_stderr() -> io::Result<Self> {
        Ok(Self([None, Some(io::stderr().as_fd().try_clone_to_owned()?), None]))
    }
}

/// Its pid stays its own until a wait has returned its status, since nothing else reaps it.
pub struct Child(Pid);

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
        // SAFETY: the default runs no code of ours. Rust ignores this signal, and exec would hand that down.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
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

    /// If it does, whatever the terminal sends us reaches it too.
    pub fn shares_our_group(&self) -> bool {
        getpgid(Some(self.0)) == Ok(getpgrp())
    }

    pub fn signal(&self, signal: Signal) {
        // It may have become another user; then only the terminal can reach it.
        let _ = kill(self.0, signal);
    }

    /// Its exit status, if it has one yet, as a shell gives it: 128 + N for signal N.
    pub fn try_wait(&self) -> Result<Option<u8>> {
        let mut status = 0;
        // SAFETY: `status` is writable. nix's wrapper would lose a death by a real-time signal.
        let reaped = Errno::result(unsafe { libc::waitpid(self.0.as_raw(), &mut status, libc::WNOHANG) });
        let code = if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
        Ok((reaped.context("cannot wait for the command")? != 0).then_some(code as u8))
    }

    pub async fn wait(&self) -> Result<u8> {
        let mut changes = signal(SignalKind::child())?;
        loop {
            match self.try_wait()? {
                Some(status) => return Ok(status),
                None => changes.recv().await,
            };
        }
    }
}
