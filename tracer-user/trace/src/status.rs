//! Reads `/proc/PID/status`.

use procfs::FromRead;
use procfs::process::Status;

/// procfs's own reader fails on a name that is not UTF-8, such as one that the kernel has cut inside a character.
pub fn of(pid: u32) -> Option<Status> {
    let bytes = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    Status::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}
