//! Opens a file on a FUSE mount of a user's, as under rootless Apptainer. The kernel refuses root there, and admits only
//! the mount's owner or, with `allow_other`, whoever is in its user namespace. A descriptor then serves anyone.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::statfs::{FUSE_SUPER_MAGIC, fstatfs};
use nix::unistd::ForkResult;
use rustix::fs::{Gid, Mode, OFlags, Uid};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use rustix::thread::LinkNameSpaceType;

use super::handles::name_of;
use crate::os::{own_processes, process};

/// The user runs the file system's server, which need not answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// The device, the inode, the size, and the seconds and nanoseconds of the last write.
pub type Identity = [u64; 5];

pub fn refuses(handle: &File) -> bool {
    handle.metadata().is_err() && fstatfs(handle).is_ok_and(|system| system.filesystem_type() == FUSE_SUPER_MAGIC)
}

/// Has a child open it with the rights of a process. Only a process with one thread can enter a user namespace.
pub fn open_as(pid: u32, handle: &File) -> Option<(File, Identity)> {
    let (status, namespace) = (process::status(pid)?, File::open(format!("/proc/{pid}/ns/user")).ok()?);
    let (path, (ours, theirs)) =
        (CString::new(name_of(handle).into_os_string().into_vec()).ok()?, UnixStream::pair().ok()?);
    ours.set_read_timeout(Some(PATIENCE)).ok()?;
    // SAFETY: the child makes nothing but system calls.
    let ForkResult::Parent { child } = unsafe { own_processes::fork_with_signals_blocked() }.ok()? else {
        let _ = send_opened(&path, (status.euid, status.egid), namespace.as_fd(), &theirs);
        // SAFETY: this call takes no pointer. Unlike `exit`, it runs none of the parent's handlers.
        unsafe { libc::_exit(0) }
    };
    drop(theirs);
    let (mut identity, mut space) = (Identity::default(), [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let (mut control, bytes) = (RecvAncillaryBuffer::new(&mut space), bytemuck::cast_slice_mut(&mut identity));
    if rustix::net::recvmsg(&ours, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC).is_err() {
        let _ = kill(child, Signal::SIGKILL);
    }
    // A request that the server has taken and not answered holds even a killed process.
    let _ = std::thread::Builder::new().spawn(move || nix::sys::wait::waitpid(child, None));
    let RecvAncillaryMessage::ScmRights(mut files) = control.drain().next()? else { return None };
    Some((files.next()?.into(), identity))
}

fn send_opened(
    path: &CStr,
    (user, group): (u32, u32),
    namespace: BorrowedFd,
    to: &UnixStream,
) -> rustix::io::Result<()> {
    let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_res_gid(group, group, group)?;
    rustix::thread::set_thread_res_uid(user, user, user)?;
    // It has all of our descriptors, and the user must not get at those.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let open = || rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty());
    let enter = || rustix::thread::move_into_link_name_space(namespace, Some(LinkNameSpaceType::User));
    let file = open().or_else(|_| enter().and_then(|()| open()))?;
    let status = rustix::fs::fstat(&file)?;
    let identity: Identity =
        [status.st_dev, status.st_ino, status.st_size as u64, status.st_mtime as u64, status.st_mtime_nsec];
    let (files, mut space) = ([file.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    rustix::net::sendmsg(to, &[IoSlice::new(bytemuck::cast_slice(&identity))], &mut control, SendFlags::NOSIGNAL)
        .map(drop)
}
