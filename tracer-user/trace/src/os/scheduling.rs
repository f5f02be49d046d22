//! The cores that alloctop may use, and its threads' priority on them.

use std::sync::LazyLock;

/// A job may have many more busy threads than there are cores. Its probes would stay while ours waited their turn, and
/// so would its new children, its full rings, and its `mmap` during a survey.
pub const URGENT: i32 = -20;
/// For work that holds nobody up. Among dozens of busy workers it takes a tenth of two cores, and is still soon done.
pub const BACKGROUND: i32 = -10;

pub static CPUS: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// Of the calling thread, and of those that it starts from now on.
pub fn set_niceness(niceness: i32) {
    // On Linux this changes only the calling thread; without the right to, nothing changes.
    let _ = rustix::process::setpriority_process(None, niceness);
}
