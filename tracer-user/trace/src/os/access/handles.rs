//! `O_PATH` descriptors, which pin a file without opening it.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Opens nothing yet: a target's path may lead to a device or a pipe, so its kind is checked first.
pub fn handle(path: impl AsRef<Path>) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)
}

/// Opens a handle's file for reading. It does not wait for one that its owner holds a lease on.
pub fn reopen(handle: &File) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(name_of(handle))
}

/// A path that opens this very file, wherever it is mounted and even if it has been deleted.
pub fn name_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
