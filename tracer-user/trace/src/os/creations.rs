//! Tells which process makes which file in a directory. No process waits for that, and no file is kept open.

use std::os::fd::AsFd;
use std::path::Path;

use nix::fcntl::AT_FDCWD;
use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};

/// In an event: its length, the pid, and after the file system's id the length of the directory's handle.
const LENGTH: usize = 0;
const PID: usize = 20;
const HANDLE_LENGTH: usize = 36;
const HANDLE: usize = 44;

pub struct Creations(Fanotify);

impl Creations {
    /// `None` before Linux 5.9.
    pub fn new() -> Option<Self> {
        let flags = InitFlags::from_bits_retain(libc::FAN_REPORT_DFID_NAME) | InitFlags::FAN_CLOEXEC;
        Fanotify::init(flags | InitFlags::FAN_NONBLOCK, EventFFlags::O_RDONLY).ok().map(Self)
    }

    /// Says whether it can. Before Linux 5.13 it cannot on tmpfs.
    pub fn watch(&self, directory: &Path) -> bool {
        let flags = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_ONLYDIR;
        self.0.mark(flags, MaskFlags::FAN_CREATE, AT_FDCWD, Some(directory)).is_ok()
    }

    /// The pid and the name of each since the last call. The pid is 0 without `CAP_SYS_ADMIN`.
    pub fn take(&self) -> Vec<(u32, String)> {
        const MAX_READS: usize = 256;
        let (mut buffer, mut made) = ([0; 8192], Vec::new());
        for _ in 0..MAX_READS {
            let Ok(length) = nix::unistd::read(self.0.as_fd(), &mut buffer) else { break };
            let mut rest = &buffer[..length];
            while let Some(event) = number(rest, LENGTH).and_then(|length| rest.split_off(..length.max(1) as usize)) {
                made.extend(parse(event));
            }
        }
        made
    }
}

fn number(event: &[u8], offset: usize) -> Option<u32> {
    event.get(offset..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn parse(event: &[u8]) -> Option<(u32, String)> {
    let name = event.get(HANDLE + number(event, HANDLE_LENGTH)? as usize..)?;
    Some((number(event, PID)?, std::ffi::CStr::from_bytes_until_nul(name).ok()?.to_str().ok()?.into()))
}
