//! A process's directory in `/proc`, and the cost of reading it.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use alloctop_core::model::{Cost, VmCounters};
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, fstatat};
use procfs::FromRead;
use procfs::process::{Stat, StatFlags};

use crate::os::cpu_time;
use crate::os::pages::{EXACT_COUNTS, ResidentBytes};

/// A million mappings with usual paths. It costs a target nothing to map a file with a long one again and again.
const MAX_TEXT_BYTES: usize = 128 << 20;

fn gone() -> io::Error {
    io::Error::from_raw_os_error(libc::ESRCH)
}

/// The number after `key` at the start of a line, as in `status`, `meminfo` and `memory.stat`.
pub fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let rest = line.strip_prefix(key).filter(|rest| rest.starts_with([' ', '\t']))?;
        rest.split_ascii_whitespace().next()?.parse().ok()
    })
}

/// Where the kernel put the running program. An exec changes it.
#[derive(Debug, PartialEq, Eq)]
pub struct ProgramImage {
    pub data: std::ops::Range<u64>,
    pub first_brk: u64,
    stack: u64,
    forked: bool,
}

pub struct Process {
    directory: File,
    pid: u32,
    /// Empty, or `task/TID/` once the main thread has left the others running: its own files are then blank.
    thread: String,
}

impl Process {
    pub fn open(pid: u32) -> io::Result<Self> {
        let directory = File::open(format!("/proc/{pid}")).map_err(missing_is_gone)?;
        Ok(Self { directory, pid, thread: String::new() })
    }

    pub fn file(&self, name: &str) -> io::Result<File> {
        let path = format!("{}{name}", self.thread);
        let opened = openat(&self.directory, path.as_str(), OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty());
        opened.map(File::from).map_err(|errno| missing_is_gone(errno.into()))
    }

    pub fn text(&self, name: &str) -> io::Result<String> {
        let mut bytes = Vec::with_capacity(4096);
        self.file(name)?.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Reads a file whose every `read` holds the target's mapping lock. The kernel fills a page at a time.
    pub fn locking_text(&self, name: &str, meter: &Meter) -> io::Result<String> {
        let (mut file, mut bytes, mut slice) = (self.file(name)?, Vec::new(), [0; 4096]);
        loop {
            match meter.blocking(|| file.read(&mut slice))? {
                0 => return Ok(String::from_utf8_lossy(&bytes).into_owned()),
                _ if bytes.len() > MAX_TEXT_BYTES => return Err(io::ErrorKind::FileTooLarge.into()),
                length => bytes.extend_from_slice(&slice[..length]),
            }
        }
    }

    /// The size of the file behind a mapping, and the room that it takes. This needs `CAP_CHECKPOINT_RESTORE`.
    pub fn mapped_file(&self, mapping: &std::ops::Range<u64>) -> Option<(u64, u64)> {
        // A thread has these only under its id at the top of `/proc`.
        let thread = self.thread.replace("task/", "../");
        let path = format!("{thread}map_files/{:x}-{:x}", mapping.start, mapping.end);
        let file = fstatat(&self.directory, path.as_str(), AtFlags::empty()).ok()?;
        Some((file.st_size as u64, file.st_blocks as u64 * 512))
    }

    pub fn vm(&mut self) -> io::Result<VmCounters> {
        match self.thread_counters() {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => self.counters_of_another_thread(),
            result => result,
        }
    }

    fn counters_of_another_thread(&mut self) -> io::Result<VmCounters> {
        let threads = format!("/proc/self/fd/{}/task", self.directory.as_raw_fd());
        for thread in fs::read_dir(threads).map_err(missing_is_gone)?.flatten() {
            self.thread = format!("task/{}/", thread.file_name().display());
            if let Ok(vm) = self.thread_counters() {
                return Ok(vm);
            }
        }
        Err(gone())
    }

    fn thread_counters(&self) -> io::Result<VmCounters> {
        // First, so that the status shows that the id was still this thread's.
        let id = self.thread.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap_or(self.pid);
        let (exact, status) = (EXACT_COUNTS.get().and_then(|count| count(id)), self.text("status")?);
        // The OOM killer's reaper empties a process that it has killed, which may take a while yet to exit.
        let pending =
            status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
        if pending.is_some_and(|signals| signals >> (libc::SIGKILL - 1) & 1 != 0) {
            return Err(gone());
        }
        let bytes = |key| field(&status, key).map(|kib| kib * 1024);
        let near = VmCounters {
            rss: bytes("VmRSS:").ok_or_else(gone)?,
            anonymous: bytes("RssAnon:").ok_or_else(gone)?,
            file: bytes("RssFile:").ok_or_else(gone)?,
            shared_memory: bytes("RssShmem:").ok_or_else(gone)?,
            swap: bytes("VmSwap:").ok_or_else(gone)?,
            mapped: bytes("VmSize:").unwrap_or(0),
            writable: bytes("VmData:").unwrap_or(0),
            threads: field(&status, "Threads:").ok_or_else(gone)?,
        };
        Ok(exact.map_or(near, |ResidentBytes { file, anonymous, swap, shared_memory }| VmCounters {
            rss: file + anonymous + shared_memory,
            anonymous,
            file,
            shared_memory,
            swap,
            ..near
        }))
    }

    pub fn image(&self) -> io::Result<ProgramImage> {
        let stat = Stat::from_read(self.text("stat")?.as_bytes()).map_err(|_| gone())?;
        Ok(ProgramImage {
            data: stat.start_data.ok_or_else(gone)?..stat.end_data.ok_or_else(gone)?,
            first_brk: stat.start_brk.ok_or_else(gone)?,
            stack: stat.startstack,
            forked: stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0,
        })
    }

    /// Fails if the process has been killed, exited or execed since `image` was read and `mem` opened.
    pub fn check_unchanged(&self, image: &ProgramImage, mem: &File) -> io::Result<()> {
        self.thread_counters()?;
        // An unmapped address is an error while the address space lives, and the end of the file afterwards. The
        // image tells of a vfork child's exec, whose old address space lives on in the parent.
        let released = matches!(mem.read_at(&mut [0], 1 << 62), Ok(0));
        // The kernel fills in the data segment last, so an empty one is an exec under way.
        if released || image.data.end == 0 || self.image()? != *image { Err(gone()) } else { Ok(()) }
    }
}

fn missing_is_gone(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::NotFound { gone() } else { error }
}

/// Counts what one survey costs, and ends it when asked.
pub struct Meter<'a> {
    cancel: &'a AtomicBool,
    cpu_at_start: Duration,
    blocking: Cell<Duration>,
}

impl<'a> Meter<'a> {
    pub fn start(cancel: &'a AtomicBool) -> Self {
        Self { cancel, cpu_at_start: cpu_time::of_thread(), blocking: Cell::default() }
    }

    pub fn check_cancelled(&self) -> io::Result<()> {
        if self.cancel.load(Ordering::Relaxed) { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }

    /// Makes a call during which the target cannot change its mappings.
    pub fn blocking<T>(&self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.check_cancelled()?;
        let start = Instant::now();
        let result = call();
        self.blocking.set(self.blocking.get() + start.elapsed());
        result
    }

    pub fn cost(&self) -> Cost {
        Cost {
            cpu_ns: cpu_time::of_thread().saturating_sub(self.cpu_at_start).as_nanos() as u64,
            blocking_ns: self.blocking.get().as_nanos() as u64,
        }
    }
}
