//! Keeps a job that forks without end from making alloctop grow without end.
//!
//! Once many processes have been listed, a newborn one waits to be, and is only counted if it dies meanwhile.

use std::collections::BTreeMap;

use alloctop_ebpf::news::Life;

use super::follower::Follower;
use super::now_ns;

const LISTED_AT_ONCE: u64 = 10_000;
/// The wait when that many have been listed. It doubles with each as many again.
const FIRST_WAIT_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Crowd {
    listed: u64,
    /// By serial, and so oldest first.
    waiting: BTreeMap<u32, Life>,
    left_out: u64,
}

impl Crowd {
    pub fn keeps_waiting(&mut self, born: &Life) -> bool {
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
}

impl Follower {
    /// Takes in those that have waited long enough, as though they were older than the trace.
    pub(super) fn list_survivors(&mut self) {
        let wait_ns = FIRST_WAIT_NS << (self.crowd.listed / LISTED_AT_ONCE).saturating_sub(1).min(12);
        // With nothing listed alive, the trace would end.
        let is_due = |life: &Life, alone: bool| alone || now_ns() >= life.time_ns + wait_ns;
        while let Some(oldest) =
            self.crowd.waiting.first_entry().filter(|it| is_due(it.get(), self.processes.is_empty()))
        {
            let life = oldest.remove();
            self.crowd.listed += 1;
            let Some(now) = self.kernel.process(life.key as u32).filter(|now| now.serial == life.process) else {
                continue;
            };
            self.born(&Life { parent: 0, time_ns: now_ns(), image: now.image, heap_top: now.heap_top, ..life });
        }
    }
}
