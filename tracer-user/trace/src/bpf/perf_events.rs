//! Sets probes with perf events, where multi-uprobe links cannot be used.
//!
//! When the last perf event on a probe is closed, the kernel waits out several grace periods under a global lock: about
//! 50 ms for each probe, one after another. So each probe is defined once, and one perf event on a child of ours holds
//! it and carries the program. A traced process's own perf events only put its breakpoints in and take them out.

use std::collections::HashMap;
use std::io::{self, IoSlice, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use aya_obj::generated::perf_type_id;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, MsgFlags, recv, sendmsg};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid};

use super::sys;
use super::tracefs::Tracefs;
use crate::os::{descriptors, own_processes};

/// How long alloctop waits at its end for the definitions to be deleted. The child goes on if that takes longer.
const CLEANUP_WAIT: Duration = Duration::from_secs(1);
/// The child tries again while the kernel is still closing the descriptors of an alloctop that was killed.
const CLEANUP_TRIES: usize = 600;
const BETWEEN_TRIES: Duration = Duration::from_millis(100);
/// The kernel's limit for one message is 253.
const DESCRIPTORS_IN_A_MESSAGE: usize = 250;

/// By event id, where the kernel keeps none.
pub type Cookies = aya::maps::HashMap<MapData, u32, u32>;

pub struct PerfEvents {
    tracefs: Tracefs,
    /// By file, offset, program and cookie: each event's id, and the link that holds it.
    events: HashMap<(PathBuf, u64, RawFd, u64), (u64, OwnedFd)>,
    child: Pid,
    socket: UnixStream,
}

/// One process's. They are closed in the opposite order to that in which they were set.
pub struct Breakpoints(Vec<OwnedFd>);

impl Drop for Breakpoints {
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
    }
}

impl PerfEvents {
    pub fn new() -> Result<Self> {
        let tracefs = Tracefs::open().ok().context(
            "probes need tracefs here, which takes CAP_SYS_ADMIN, and CAP_DAC_OVERRIDE if alloctop is not root",
        )?;
        let (socket, theirs) = UnixStream::pair()?;
        // SAFETY: the child shares no lock with our other threads but malloc's, which glibc hands over, and it never
        // returns to code that owns what it has closed.
        match unsafe { own_processes::fork_with_signals_blocked() }? {
            ForkResult::Parent { child } => Ok(Self { tracefs, events: HashMap::new(), child, socket }),
            ForkResult::Child => {
                let _ = clean_up_at_the_end(&tracefs, &theirs);
                // SAFETY: this call takes no pointer. Unlike `exit`, it runs none of the parent's handlers.
                unsafe { libc::_exit(0) }
            }
        }
    }

    /// Sets probes at `(file offset, cookie)` in the process of one thread, or in all. `file` must name the same file,
    /// and `program` stay open, for as long as this lives.
    pub fn attach(
        &mut self,
        program: BorrowedFd,
        file: &Path,
        probes: &[(u64, u64)],
        thread: Option<u32>,
        mut cookies: Option<&mut Cookies>,
    ) -> Result<Breakpoints> {
        let mut breakpoints = Breakpoints(Vec::new());
        for &(offset, cookie) in probes {
            descriptors::check_room()?;
            let key = (file.to_owned(), offset, program.as_raw_fd(), cookie);
            if !self.events.contains_key(&key) {
                // Were it dead, its pid might be another process's by now.
                let is_silent =
                    recv(self.socket.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT) == Err(nix::Error::EAGAIN);
                ensure!(is_silent, "the process that holds alloctop's probes was killed");
                let child = Some(self.child.as_raw() as u32);
                let hold = |id| {
                    let event = open_event(id, child)?;
                    let Some(cookies) = cookies.as_deref_mut() else {
                        return Ok((id, sys::attach_perf_event(program, event.as_fd(), cookie)?));
                    };
                    cookies.insert(id as u32, cookie as u32, 0).map_err(io::Error::other)?;
                    Ok((id, sys::set_program(program, event)?))
                };
                self.events.insert(key.clone(), self.tracefs.define(file, offset, hold)?);
            }
            breakpoints.0.push(open_event(self.events[&key].0, thread)?);
        }
        Ok(breakpoints)
    }
}

impl Drop for PerfEvents {
    /// The child gets the last references to the links, and so it is the one that waits for the kernel.
    fn drop(&mut self) {
        let links: Vec<RawFd> = self.events.values().map(|(_, link)| link.as_raw_fd()).collect();
        for some in links.chunks(DESCRIPTORS_IN_A_MESSAGE) {
            let (rights, flags) = ([ControlMessage::ScmRights(some)], MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT);
            let _ = sendmsg::<()>(self.socket.as_raw_fd(), &[IoSlice::new(&[0])], &rights, flags, None);
        }
        self.events.clear();
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
        let _ = self.socket.set_read_timeout(Some(CLEANUP_WAIT));
        if self.socket.read(&mut [0]).is_ok() {
            let _ = waitpid(self.child, None);
        }
    }
}

/// Deletes the definitions once alloctop has ended, however it did. They would keep their files' mounts busy.
fn clean_up_at_the_end(tracefs: &Tracefs, mut socket: &UnixStream) -> Result<()> {
    own_processes::close_inherited(own_processes::PROBE_HOLDER, &[tracefs.descriptor(), socket.as_raw_fd()])?;
    let hung_up = PollFlags::from_bits_retain(libc::POLLRDHUP);
    while poll(&mut [PollFd::new(socket.as_fd(), hung_up)], PollTimeout::NONE) == Err(nix::Error::EINTR) {}
    // Reading past a message closes the descriptors in it.
    while socket.read(&mut [0])? > 0 {}
    for _ in 0..CLEANUP_TRIES {
        if tracefs.delete_unused().unwrap_or(false) {
            break;
        }
        std::thread::sleep(BETWEEN_TRIES);
    }
    Ok(())
}

fn open_event(id: u64, thread: Option<u32>) -> io::Result<OwnedFd> {
    sys::open_perf_event(perf_type_id::PERF_TYPE_TRACEPOINT as u32, id, None, thread)
}
