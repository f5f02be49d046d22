//! How many of a process's events were lost, from the kernel side's counts, which wrap.

use alloctop_ebpf::event::Losses;

#[derive(Default)]
pub struct Lost {
    last_reported: Losses,
    pub calls: u64,
    pub system_calls: u64,
}

impl Lost {
    /// Tells whether more calls were lost, and whether more system calls were.
    pub fn advance(&mut self, reported: Losses) -> [bool; 2] {
        // Threads read the counts a moment before they report, so an older count may come after a newer one.
        let advance = |total: &mut u64, last: &mut u32, now: u32| {
            let more = now.wrapping_sub(*last).cast_signed().max(0).cast_unsigned();
            (*total, *last) = (*total + u64::from(more), last.wrapping_add(more));
            more > 0
        };
        [
            advance(&mut self.calls, &mut self.last_reported.calls, reported.calls),
            advance(&mut self.system_calls, &mut self.last_reported.system_calls, reported.system_calls),
        ]
    }
}
