//! Reads and decodes the lifecycle ring.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use alloctop_ebpf::lifecycle::{CodeEvent, ProcessEvent, kind};
use alloctop_ebpf::python::Text;
use aya::maps::{MapData, RingBuf};
use bytemuck::{Pod, pod_read_unaligned};

use super::event_rings::is_empty;

/// See [`kind`] for each.
pub enum LifecycleRecord {
    Born(ProcessEvent),
    Executed(ProcessEvent),
    Exited(ProcessEvent),
    ThreadExited(ProcessEvent),
    ChildNotFollowed(ProcessEvent),
    ProgramLoaded(CodeEvent, PathBuf),
    CodeMapped(CodeEvent, PathBuf),
    PythonText(Text, Vec<u8>),
    Busy,
}

pub struct LifecycleRing(pub(super) RingBuf<MapData>);

impl LifecycleRing {
    /// `None` only once every record that was begun has been read.
    pub fn read(&mut self) -> Option<LifecycleRecord> {
        loop {
            match self.0.next().map(|bytes| decode(&bytes)) {
                Some(Some(record)) => return Some(record),
                Some(None) => {}
                None if is_empty(&self.0) => return None,
                // A record is half written.
                None => std::thread::yield_now(),
            }
        }
    }

    pub fn wakeup_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn decode(bytes: &[u8]) -> Option<LifecycleRecord> {
    use LifecycleRecord::*;
    let process = || split(bytes).map(|(event, _)| event);
    match split::<u32>(bytes)?.0 {
        kind::BORN => process().map(Born),
        kind::EXECUTED => process().map(Executed),
        kind::EXITED => process().map(Exited),
        kind::THREAD_EXITED => process().map(ThreadExited),
        kind::CHILD_NOT_FOLLOWED => process().map(ChildNotFollowed),
        kind::PROGRAM_LOADED => split(bytes).map(|(code, path)| ProgramLoaded(code, path_from_components(path))),
        kind::CODE_MAPPED => split(bytes).map(|(code, path)| CodeMapped(code, path_from_components(path))),
        kind::PYTHON_TEXT => split(bytes).map(|(header, text)| PythonText(header, text.into())),
        kind::BUSY => Some(Busy),
        _ => None,
    }
}

fn split<T: Pod>(record: &[u8]) -> Option<(T, &[u8])> {
    record.split_at_checked(size_of::<T>()).map(|(head, rest)| (pod_read_unaligned(head), rest))
}

fn path_from_components(last_first: &[u8]) -> PathBuf {
    std::iter::once(&b"/"[..]).chain(last_first.rsplit(|&byte| byte == 0)).map(OsStr::from_bytes).collect()
}
