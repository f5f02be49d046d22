//! Keeps a job that forks without end from making alloctop grow without end.
//!
//! Once many processes have been listed, a forked one waits to be, and is only counted if it dies meanwhile.

use std::collections::BTreeMap;

use alloctop_ebpf::lifecycle::ProcessEvent;

use crate::os::clock::now_ns;

const LISTED_AT_ONCE: u64 = 10_000;
/// The wait when that many have been listed. It doubles with each as many again.
const FIRST_WAIT_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct ForkThrottle {
    listed: u64,
    /// By serial, and so oldest first.
    waiting: BTreeMap<u32, ProcessEvent>,
    left_out: u64,
}

impl ForkThrottle {
    /// Whether the process has to wait to be added, because so many have been.
    pub fn defers(&mut self, born: &ProcessEvent) -> bool {
        let waits = born.parent != 0 && self.listed >= LISTED_AT_ONCE;
        if waits {
            self.waiting.insert(born.process, *born);
        } else {
            self.listed += 1;
        }
        waits
    }

    /// Counts a process that has exited, if it was waiting. Now and then there is something to tell the user.
    pub fn leave_out(&mut self, serial: u32) -> Option<String> {
        self.waiting.remove(&serial)?;
        self.left_out += 1;
        (self.left_out == 10_u64.pow(self.left_out.ilog10())).then(|| {
            format!(
                "after the first {LISTED_AT_ONCE} processes, short-lived ones are only counted: {} or more so far",
                self.left_out
            )
        })
    }

    /// The next that has waited long enough. With nothing listed alive the trace would end, so then none waits.
    pub fn next_due(&mut self, is_alone: bool) -> Option<ProcessEvent> {
        let wait_ns = FIRST_WAIT_NS << (self.listed / LISTED_AT_ONCE).saturating_sub(1).min(12);
        let oldest = self.waiting.first_entry().filter(|it| is_alone || now_ns() >= it.get().time_ns + wait_ns)?;
        self.listed += 1;
        Some(oldest.remove())
    }
}
