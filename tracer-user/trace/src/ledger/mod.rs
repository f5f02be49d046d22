//! Who holds what: a pure fold of events, with no I/O and no clock.

mod account;
mod blocks;
mod calls;
mod coverage;
mod estimate;
mod layers;
mod lost;
mod pages;
mod pile;
#[cfg(test)]
mod queue_tests;
mod ranges;
mod sites;
mod space;
mod survivors;
#[cfg(test)]
mod tests;
mod turnover;
mod unseen;

use account::Account;
use alloctop_core::model::survey::Blocks;
use alloctop_core::model::{Bounds, ProcessFigures, ProcessId, StackId, Table, Update};
pub use alloctop_ebpf::event::{LARGE, Losses};
pub use sites::MOST_SITES;
use sites::Sites;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Allocated(Block),
    Freeing {
        address: u64,
        collecting: bool,
    },
    /// From here on the address may be handed to another thread.
    Reallocating {
        call: u32,
        address: u64,
    },
    Reallocated {
        call: u32,
        outcome: Outcome<Block>,
    },
    BreakMoved {
        old: u64,
        new: u64,
        collecting: bool,
        cause: Cause,
    },
    Mapped {
        start: u64,
        length: u64,
        kind: MapKind,
        cause: Cause,
    },
    /// Begins munmap and mremap. From here on the range may be handed to another thread.
    Unmapping {
        call: u32,
        start: u64,
        length: u64,
        collecting: bool,
    },
    Unmapped {
        call: u32,
        outcome: Outcome<Remap>,
    },
    Protected {
        start: u64,
        length: u64,
        accessible: bool,
        cause: Cause,
    },
    Released {
        start: u64,
        length: u64,
    },
    Faulted {
        address: u64,
        bytes: u64,
        copied: bool,
        sample: Sample,
    },
    /// Only the calls from now on are typical of those that a coming pause in probing will miss.
    SampleBegins,
    /// The allocations that it has made outside its windows, in all.
    Unseen(Bounds),
    Overhead {
        total_ns: u64,
    },
    /// Allocator calls are seen from now on. `after_gap` if the time since the birth or exec went unseen.
    Probed {
        after_gap: bool,
    },
    Unprobed,
    /// Some calls go unseen, and there is no telling how many.
    Incomplete,
    /// Until it execs, it has blocks that the census does not see.
    BeyondCensus,
    /// The running counts of this process's lost events.
    Lost(Losses),
    Executed {
        heap_top: u64,
    },
    Exited,
}

/// How a call ended that had begun to give memory back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome<T> {
    Failed,
    Gone,
    Replaced(T),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub address: u64,
    pub size: u64,
    /// A hash of where the call came from.
    pub caller: u16,
    pub sample: Option<Sample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remap {
    pub start: u64,
    pub length: u64,
    pub old_range_stays: bool,
    pub cause: Cause,
}

/// A stack that stands for `weight` events like this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub stack: StackId,
    pub weight: u32,
    /// False if the real stack could not be taken, and `stack` only says so.
    pub taken: bool,
}

/// Who made a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause {
    pub role: alloctop_core::model::SiteRole,
    pub sample: Option<Sample>,
    /// It maps one of malloc's blocks, in a call that was not probed.
    pub unprobed_malloc: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapKind {
    Anonymous,
    /// `PROT_NONE`: it counts once `mprotect` opens it.
    Reserved,
    /// A file, or a thread's stack that begins as a reservation. It only replaces what was there.
    Other,
}

pub struct Ledger {
    accounts: Table<ProcessId, Account>,
    sites: Sites,
    /// Processes whose last figures have not been published yet.
    open: Vec<ProcessId>,
}

impl Ledger {
    /// `merged` is the stack for whatever comes after [`MOST_SITES`].
    pub fn new(merged: StackId) -> Self {
        Self { accounts: Table::default(), sites: Sites::new(merged), open: Vec::new() }
    }

    pub fn is_merging(&self) -> bool {
        self.sites.is_full()
    }

    /// Every process starts from zero, a forked one too.
    pub fn open_account(&mut self, time_ns: u64, heap_top: u64, forked: bool) -> ProcessId {
        let id = self.accounts.push(Account::new(self.accounts.next_id(), time_ns, heap_top, forked));
        self.open.push(id);
        id
    }

    #[inline]
    pub fn apply(&mut self, process: ProcessId, time_ns: u64, event: Event) {
        if let Event::Faulted { address, bytes, copied: true, sample } = event {
            self.charge_owner(process, address, bytes * u64::from(sample.weight));
        }
        self.accounts[process].apply(&mut self.sites, time_ns, event);
    }

    /// From now until its exec, the child's pages may be ones that the parent mapped.
    pub fn inherit(&mut self, child: ProcessId, parent: ProcessId) {
        self.accounts[child].forked_from = Some(parent);
    }

    fn charge_owner(&mut self, process: ProcessId, address: u64, bytes: u64) {
        let mut holder = Some(process);
        while let Some(account) = holder.map(|id| &mut self.accounts[id]) {
            if account.note_copied(&mut self.sites, address, bytes) {
                return;
            }
            holder = account.forked_from;
        }
    }

    /// The stack and weight of a block that is still there, as far as its size can tell.
    pub fn block_at(&self, process: ProcessId, address: u64, chunk_bytes: u64) -> Option<(StackId, u32)> {
        let share = self.accounts[process].calls.block_at(address, chunk_bytes)?;
        Some((self.sites.stack(share.site), share.weight))
    }

    /// Where the mapping that holds an address was made.
    pub fn mapping_at(&self, process: ProcessId, address: u64) -> Option<StackId> {
        self.accounts[process].space.stack_at(&self.sites, address)
    }

    /// Corrects the live figures of a process that is probed in windows, given all the blocks in its heap at a time.
    pub fn hold_to_census(&mut self, process: ProcessId, sizes: &[Blocks], unattributed: StackId, time_ns: u64) {
        self.accounts[process].hold_to_census(&mut self.sites, sizes, unattributed, time_ns);
    }

    pub fn figures(&self, process: ProcessId, time_ns: u64) -> ProcessFigures {
        self.accounts[process].figures(time_ns)
    }

    /// Adds the figures of the living and the newly dead, and the sites that have changed since the last call.
    pub fn publish(&mut self, time_ns: u64, update: &mut Update) {
        self.open.retain(|&id| {
            let account = &mut self.accounts[id];
            update.process_figures.push((id, account.figures(time_ns)));
            account.publish_sites(&mut self.sites, &mut update.site_figures);
            !account.has_exited()
        });
        self.sites.take_new(&mut update.sites);
    }
}
