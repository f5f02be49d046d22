//! The metrics that come straight from a process's counters.

use alloctop_core::model::ProcessCounters;

pub struct Series {
    pub name: &'static str,
    pub help: &'static str,
    /// In nanoseconds if the name speaks of seconds.
    pub of: fn(&ProcessCounters) -> Option<u64>,
}

pub const COUNTERS: [Series; 7] = [
    Series {
        name: "alloctop_allocations_total",
        help: "Calls of the malloc family that succeeded. An estimate unless alloctop_calls_exact is 1.",
        of: |it| Some(it.counted_calls()?.allocations),
    },
    Series {
        name: "alloctop_allocated_bytes_total",
        help: "Bytes that those calls asked for. An estimate unless alloctop_calls_exact is 1.",
        of: |it| Some(it.counted_calls()?.allocated_bytes),
    },
    Series {
        name: "alloctop_frees_total",
        help: "Frees of blocks that were seen allocated. An estimate unless alloctop_calls_exact is 1.",
        of: |it| Some(it.counted_calls()?.frees),
    },
    Series {
        name: "alloctop_unmatched_frees_total",
        help: "Frees of older or inherited blocks. An estimate unless alloctop_calls_exact is 1.",
        of: |it| Some(it.counted_calls()?.unmatched_frees),
    },
    Series {
        name: "alloctop_heap_top_grown_bytes_total",
        help: "How far the program break has moved up.",
        of: |it| Some(it.heap_top?.grown),
    },
    Series {
        name: "alloctop_heap_top_shrunk_bytes_total",
        help: "How far the program break has moved down.",
        of: |it| Some(it.heap_top?.shrunk),
    },
    Series {
        name: "alloctop_overhead_seconds_total",
        help: "Time that tracing has taken from the process. An estimate.",
        of: |it| Some(it.overhead_ns),
    },
];

/// The shared slot has the sum over those of its processes that were measured.
pub const SUMS: [Series; 8] = [
    Series {
        name: "alloctop_live_bytes",
        help: "Bytes allocated while traced and not yet freed. An estimate unless alloctop_calls_exact is 1.",
        of: |it| Some(it.calls?.live_bytes),
    },
    Series {
        name: "alloctop_live_blocks",
        help: "Blocks allocated while traced and not yet freed. An estimate unless alloctop_calls_exact is 1.",
        of: |it| Some(it.calls?.live_blocks),
    },
    Series {
        name: "alloctop_unknown_fate_bytes",
        help: "Bytes that were live when calls went unseen, and may have been freed since.",
        of: |it| Some(it.calls?.unknown_bytes),
    },
    Series {
        name: "alloctop_mapped_bytes",
        help: "Anonymous ranges mapped while traced and still mapped.",
        of: |it| it.heap_top.map(|_| it.mapped_bytes),
    },
    Series { name: "alloctop_rss_bytes", help: "Resident memory, shared pages in full.", of: |it| it.memory.rss },
    Series {
        name: "alloctop_pss_bytes",
        help: "Resident memory, shared pages divided among their users. An estimate unless alloctop_pss_exact is 1.",
        of: |it| it.memory.pss,
    },
    Series { name: "alloctop_uss_bytes", help: "Resident memory that nobody else maps.", of: |it| it.memory.uss },
    Series {
        name: "alloctop_swap_bytes",
        help: "Private memory that is swapped out.",
        of: |it| Some(it.resident?.swapped),
    },
];
