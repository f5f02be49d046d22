//! The size of a page, a process's counts of them, and what `/proc/PID/pagemap` says of one.

use std::sync::{LazyLock, OnceLock};

pub struct ResidentBytes {
    pub file: u64,
    pub anonymous: u64,
    pub swap: u64,
    pub shared_memory: u64,
}

type Counter = Box<dyn Fn(u32) -> Option<ResidentBytes> + Send + Sync>;

/// Counts a thread's memory where `/proc` may only be near it. It is set once eBPF is loaded.
pub static EXACT_COUNTS: OnceLock<Counter> = OnceLock::new();

pub fn page_size() -> u64 {
    static SIZE: LazyLock<u64> = LazyLock::new(procfs::page_size);
    *SIZE
}

#[derive(Clone, Copy)]
pub struct PageEntry(pub u64);

impl PageEntry {
    pub fn present(self) -> bool {
        self.0 >> 63 != 0
    }

    /// Swapped out, or unmapped for a moment while compaction or NUMA balancing moves it.
    pub fn is_swap_entry(self) -> bool {
        let is_guard = self.0 >> 58 & 1 != 0;
        self.0 >> 62 & 1 != 0 && !is_guard
    }

    pub fn anonymous(self) -> bool {
        self.0 >> 61 & 1 == 0
    }

    pub fn exclusive(self) -> bool {
        self.0 >> 56 & 1 != 0
    }

    /// Zero for a reader without `CAP_SYS_ADMIN`.
    pub fn frame(self) -> u64 {
        self.0 & ((1 << 55) - 1)
    }
}
