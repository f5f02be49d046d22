//! A child process that answers requests about files, within limits on its time and memory.
//!
//! Libraries parse what targets chose. A parser that recurses or allocates without end cannot be stopped from within
//! its process, so it gets one that may die.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use nix::sys::wait::waitpid;
use nix::time::ClockId;
use nix::unistd::{ForkResult, Pid};
use procfs::process::Process;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::os::{cpu_time, own_processes, pace};

/// Besides what it inherits.
const MAX_BYTES: u64 = 4 << 30;
const MAX_FILES: usize = 3;
/// A child that uses no CPU time may be waiting for a file system that the target runs.
const WAIT_OVER_CPU: u32 = 10;

pub struct Sandbox {
    pid: Pid,
    socket: BufReader<UnixStream>,
    cpu: Duration,
}

impl Sandbox {
    /// `start` runs in the child, and makes what answers there. The child dies with the calling thread.
    pub fn start<Q: DeserializeOwned, A: Serialize, F: FnMut(Q, Vec<File>) -> A>(
        start: impl FnOnce() -> F,
    ) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: the child shares no lock with our other threads but malloc's, which glibc hands over, and it never
        // returns to code that owns what it has closed or unmapped.
        match unsafe { own_processes::fork_with_signals_blocked() }? {
            ForkResult::Parent { child } => Ok(Self { pid: child, socket: BufReader::new(ours), cpu: Duration::ZERO }),
            ForkResult::Child => {
                let _ = panic::catch_unwind(AssertUnwindSafe(|| serve(&confine(&theirs)?, start())));
                // SAFETY: this call takes no pointer. Unlike `exit`, it runs none of the parent's handlers.
                unsafe { libc::_exit(0) }
            }
        }
    }

    /// False once it has died, of a request or otherwise.
    pub fn is_alive(&self) -> bool {
        let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
        nix::sys::socket::recv(self.socket.get_ref().as_raw_fd(), &mut [0], flags) == Err(nix::Error::EAGAIN)
    }

    /// The answer, and the CPU time that it took. After an error, drop this one and start another.
    pub fn ask<A: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        files: &[&File],
        most_cpu: Duration,
    ) -> io::Result<(A, Duration)> {
        let (mut socket, mut line) = (self.socket.get_ref(), String::new());
        let descriptors: Vec<_> = files.iter().map(|file| file.as_raw_fd()).collect();
        let (rights, limit) = ([ControlMessage::ScmRights(&descriptors)], (most_cpu.as_micros() as u64).to_ne_bytes());
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&limit)], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
        socket.write_all(&line_of(request)?)?;
        let counted = self.keep_pace();
        socket.set_read_timeout(Some(most_cpu * WAIT_OVER_CPU))?;
        self.socket.read_line(&mut line)?;
        let (answer, cpu): (A, Duration) = serde_json::from_str(&line)?;
        let took = cpu.saturating_sub(std::mem::replace(&mut self.cpu, cpu));
        cpu_time::add_helper_time(took.saturating_sub(counted));
        Ok((answer, took))
    }

    /// Stops the child whenever [its work has to wait](pace), until it answers. Returns the CPU time that was counted.
    fn keep_pace(&self) -> Duration {
        const STEP_MS: u8 = 10;
        let mut counted = Duration::ZERO;
        let mut answer = [PollFd::new(self.socket.get_ref().as_fd(), PollFlags::POLLIN)];
        while pace::is_kept() && poll(&mut answer, STEP_MS) == Ok(0) {
            let Ok(cpu) = ClockId::pid_cpu_clock_id(self.pid).and_then(ClockId::now) else { break };
            let more = Duration::from(cpu).saturating_sub(self.cpu + counted);
            cpu_time::add_helper_time(more);
            counted += more;
            if !pace::delay().is_zero() && kill(self.pid, Signal::SIGSTOP).is_ok() {
                pace::wait();
                let _ = kill(self.pid, Signal::SIGCONT);
            }
        }
        counted
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Where SIGCHLD is ignored, the pid of one that has died may be another's by now.
        if self.is_alive() {
            let _ = kill(self.pid, Signal::SIGKILL);
        }
        let _ = self.socket.get_ref().shutdown(std::net::Shutdown::Both);
        let _ = waitpid(self.pid, None);
    }
}

fn line_of(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Closes all that the child has inherited but the socket, which it returns.
fn confine(socket: &UnixStream) -> anyhow::Result<UnixStream> {
    // The others stay blocked, since the last names are asked for after a Ctrl-C.
    SigSet::from_iter([Signal::SIGPROF, Signal::SIGBUS]).thread_unblock()?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    // SAFETY: the default action is no handler, and nothing uses the descriptor that is replaced again.
    unsafe {
        signal(Signal::SIGPROF, SigHandler::SigDfl)?;
        anyhow::ensure!(libc::dup2(socket.as_raw_fd(), 0) == 0);
    }
    own_processes::close_inherited(own_processes::HELPER, &[0])?;
    let most =
        (Process::myself()?.statm()?.data * procfs::page_size() + MAX_BYTES).min(getrlimit(Resource::RLIMIT_DATA)?.0);
    setrlimit(Resource::RLIMIT_DATA, most, most)?;
    // When memory runs out, it should die before a job does, and leave no core.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    prctl::set_dumpable(false)?;
    // SAFETY: it was duplicated above, and has no other owner.
    Ok(unsafe { UnixStream::from_raw_fd(0) })
}

fn serve<Q: DeserializeOwned, A: Serialize>(
    mut socket: &UnixStream,
    mut answer: impl FnMut(Q, Vec<File>) -> A,
) -> anyhow::Result<()> {
    loop {
        let (mut limit, mut space, mut line) = ([0; 8], nix::cmsg_space!([RawFd; MAX_FILES]), String::new());
        let (mut buffers, mut files) = ([IoSliceMut::new(&mut limit)], Vec::new());
        for message in recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::empty())?.cmsgs()? {
            if let ControlMessageOwned::ScmRights(descriptors) = message {
                // SAFETY: the kernel has just made them for us.
                files.extend(descriptors.into_iter().map(|descriptor| unsafe { File::from_raw_fd(descriptor) }));
            }
        }
        BufReader::new(socket).read_line(&mut line)?;
        let request = serde_json::from_str(&line)?;
        die_after(u64::from_ne_bytes(limit).max(1));
        let answer = answer(request, files);
        die_after(0);
        socket.write_all(&line_of(&(answer, cpu_time::of_thread()))?)?;
    }
}

/// Of CPU time; 0 is never.
fn die_after(microseconds: u64) {
    let time = |us: u64| libc::timeval { tv_sec: (us / 1_000_000) as _, tv_usec: (us % 1_000_000) as _ };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(microseconds) };
    // SAFETY: the pointer is to a whole timer, and the old one is not asked for.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    const AMPLE: Duration = Duration::from_secs(60);

    fn recurse(depth: u64) -> u64 {
        if black_box(true) { black_box(recurse(depth + 1)) + 1 } else { depth }
    }

    fn child() -> Sandbox {
        let answer = |request: String, files: Vec<File>| match &*request {
            "sizes" => files.iter().map(|file| file.metadata().unwrap().len()).sum(),
            "descriptors" => std::fs::read_dir("/proc/self/fd").unwrap().count() as u64,
            "spin" => (0..).find(|_| black_box(false)).unwrap_or(0),
            "recurse" => recurse(0),
            "allocate" => black_box(Vec::<u8>::with_capacity(2 * MAX_BYTES as usize)).capacity() as u64,
            _ => panic!(),
        };
        Sandbox::start(|| answer).unwrap()
    }

    #[test]
    fn it_has_the_files_that_it_is_sent_and_no_others() {
        let (mut child, file) = (child(), tempfile::tempfile().unwrap());
        file.set_len(7).unwrap();
        assert_eq!(child.ask::<u64>(&"sizes", &[&file, &file], AMPLE).unwrap().0, 14);
        // The socket, and the listing itself.
        assert_eq!(child.ask::<u64>(&"descriptors", &[], AMPLE).unwrap().0, 2);
    }

    #[test]
    fn it_outlives_an_interrupt() {
        let mut child = child();
        child.ask::<u64>(&"sizes", &[], AMPLE).unwrap();
        [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().for_each(|it| kill(child.pid, it).unwrap());
        assert!(child.ask::<u64>(&"sizes", &[], AMPLE).is_ok() && child.is_alive());
    }

    #[test]
    fn work_without_end_costs_only_the_child() {
        let brief = Duration::from_millis(50);
        for (request, most_cpu) in [("spin", brief), ("recurse", AMPLE), ("allocate", AMPLE), ("panic", AMPLE)] {
            let mut child = child();
            assert!(child.ask::<u64>(&request, &[], most_cpu).is_err(), "{request}");
            let pid = child.pid;
            drop(child);
            assert_eq!(kill(pid, None), Err(nix::Error::ESRCH));
        }
    }
}
