//! Keeps probes from using up the file descriptors that following, surveying and writing the outputs need.

use std::fs::File;
use std::os::fd::AsRawFd;

use alloctop_core::error::problem;
use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

const RESERVED: u64 = 64;
/// The reserve, our maps and programs, and a few processes.
const MIN_LIMIT: u64 = 192;
const LARGE_LIMIT: u64 = 1 << 17;

fn limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(limit, _)| limit)
}

pub fn check_limit() -> Result<()> {
    match limit() {
        MIN_LIMIT.. => Ok(()),
        limit => Err(problem(
            format!("alloctop may open only {limit} files, and needs at least {MIN_LIMIT}"),
            "Raise the limit with `ulimit -n 65536`, or the container's with `--ulimit nofile=65536`.",
        )),
    }
}

/// A new descriptor is the lowest that is free, so the reserve is reached only once those just below it are taken.
pub fn check_room() -> Result<()> {
    let reserve = limit().saturating_sub(RESERVED);
    // Asking for a high descriptor makes the kernel grow the table to it, and a large limit is never reached.
    if reserve > LARGE_LIMIT {
        return Ok(());
    }
    let copy = rustix::io::fcntl_dupfd_cloexec(File::open("/")?, reserve.saturating_sub(RESERVED / 2) as i32)?;
    ensure!((copy.as_raw_fd() as u64) < reserve, "too many open files; raise `ulimit -Hn`");
    Ok(())
}

/// With perf events each process takes a descriptor for each probe, and each library takes one.
pub fn raise_limit() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}
