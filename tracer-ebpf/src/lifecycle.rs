//! Records of the lifecycle ring: forks, execs, exits and mapped code, for all processes in one order.
//!
//! Each starts with its kind, as a `u32`.

use bytemuck::{Pod, Zeroable};

use crate::event::Losses;

pub const MAX_PATH_BYTES: usize = 4096;

pub mod kind {
    /// [`super::ProcessEvent`]: forked by a traced process, or adopted at attach.
    pub const BORN: u32 = 1;
    /// [`super::ProcessEvent`].
    pub const EXITED: u32 = 2;
    /// [`super::ProcessEvent`]: the first thread has exited, or any thread after it, and the process lives on.
    pub const THREAD_EXITED: u32 = 3;
    /// [`super::ProcessEvent`]: a traced process forked a child that is not followed.
    pub const CHILD_NOT_FOLLOWED: u32 = 4;
    /// [`super::ProcessEvent`]; `PROGRAM_LOADED` follows.
    pub const EXECUTED: u32 = 5;
    /// [`super::CodeEvent`]: `start` is the program's first code, and `end` the address of the first instruction to
    /// run.
    pub const PROGRAM_LOADED: u32 = 6;
    /// [`super::CodeEvent`].
    pub const CODE_MAPPED: u32 = 7;
    /// [`crate::python::Text`].
    pub const PYTHON_TEXT: u32 = 8;
    /// Nothing follows: some process has hit a few milliseconds' worth of probes.
    pub const BUSY: u32 = 9;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ProcessEvent {
    pub kind: u32,
    pub process: u32,
    pub time_ns: u64,
    pub heap_top: u64,
    /// The serial of the process that forked it; 0 if it was adopted.
    pub parent: u32,
    pub image: u32,
    /// In alloctop's pid namespace, like `ppid`. The thread's id for `THREAD_EXITED`.
    pub pid: u32,
    pub ppid: u32,
    pub wait_status: i32,
    pub oom_killed: u32,
    pub losses: Losses,
    pub name: [u8; 16],
    /// Its key in the map of processes.
    pub key: u64,
}

/// Followed by the file's path: its components, each ending in a zero byte, the last one first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CodeEvent {
    pub kind: u32,
    pub process: u32,
    pub time_ns: u64,
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub inode: u64,
}
