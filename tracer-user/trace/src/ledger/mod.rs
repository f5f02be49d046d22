//! Who holds what: a pure fold of events, with no I/O and no clock.

mod account;
mod address_space;
mod blocks;
mod calls;
mod class_growth;
mod coverage;
mod credits;
mod devices;
mod estimate;
mod events;
mod layers;
mod lost;
mod pages;
mod phases;
#[cfg(test)]
mod queue_tests;
mod ranges;
mod sites;
mod survivors;
mod tally;
#[cfg(test)]
mod tests;
mod turnover;
mod unseen;

use account::Account;
use alloctop_core::model::{ProcessCounters, ProcessId, StackId, Table, Update};
pub use alloctop_ebpf::event::Losses;
pub use estimate::Census;
pub use events::{Block, Cause, DeviceEvent, Event, MapKind, Outcome, Remap, Sample};
pub use sites::MAX_SITES;
use sites::Sites;

pub struct Ledger {
    accounts: Table<ProcessId, Account>,
    sites: Sites,
    /// Processes whose last figures have not been published yet.
    open: Vec<ProcessId>,
}

impl Ledger {
    /// `merged` is the stack for whatever comes after [`MAX_SITES`].
    pub fn new(merged: StackId) -> Self {
        Self { accounts: Table::default(), sites: Sites::new(merged), open: Vec::new() }
    }

    /// For the blocks on a device that no sample speaks for. Until it is set, they count as merged.
    pub fn set_unsampled(&mut self, stack: StackId) {
        self.sites.unsampled = stack;
    }

    /// The handle and size of each of its OpenCL buffers.
    pub fn buffers(&self, process: ProcessId) -> impl Iterator<Item = (u64, u64)> {
        self.accounts[process].devices.buffers()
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

    /// The address, size and stack of each sampled block that is likely to be there still. One from a line that frees
    /// its blocks soon has long made way for another.
    pub fn sampled_blocks(&self, process: ProcessId) -> impl Iterator<Item = (u64, u64, StackId)> {
        let calls = &self.accounts[process].calls;
        calls.blocks.sampled().filter_map(|(address, block)| {
            let site = block
                .share
                .map(|it| it.site)
                .filter(|&it| block.epoch == calls.epoch || !self.sites.is_short_lived(it))?;
            Some((address, block.size, self.sites.stack(site)))
        })
    }

    /// Where the mapping that holds an address was made.
    pub fn mapping_at(&self, process: ProcessId, address: u64) -> Option<StackId> {
        self.accounts[process].space.stack_at(&self.sites, address)
    }

    /// Corrects the live figures of a process that is probed in windows, given all the blocks in its heap at a time.
    pub fn reconcile_with_census(&mut self, process: ProcessId, census: Census, unattributed: StackId, time_ns: u64) {
        self.accounts[process].reconcile_with_census(&mut self.sites, census, unattributed, time_ns);
    }

    pub fn counters(&self, process: ProcessId, time_ns: u64) -> ProcessCounters {
        self.accounts[process].counters(time_ns)
    }

    /// Adds the figures of the living and the newly dead, and the sites that have changed since the last call.
    pub fn publish(&mut self, time_ns: u64, update: &mut Update) {
        self.open.retain(|&id| {
            let account = &mut self.accounts[id];
            update.process_counters.push((id, account.counters(time_ns)));
            account.publish_sites(&mut self.sites, time_ns, &mut update.site_counters);
            !account.has_exited()
        });
        self.sites.take_new(&mut update.sites);
    }
}
