//! Keeps the traced processes equal to those of a cgroup, or to all that are visible.
//!
//! The kernel reports the children of traced processes. Whoever comes or goes in another way is found by listing.

use std::os::fd::BorrowedFd;
use std::{fs, io};

use alloctop_core::model::Targets;
use anyhow::{Context, Result};
use foldhash::HashSet;

use super::cgroup::Cgroup;
use crate::os::clock::now_ns;

const CGROUP_EVERY_NS: u64 = 100_000_000;
const EVERYONE_EVERY_NS: u64 = 500_000_000;
/// A listing that is slow waits this many times its own length, or the second figure if a change is known.
const WAIT_OVER_WORK: [u64; 2] = [200, 5];

#[derive(Default)]
pub struct Membership {
    /// `None` for everyone.
    cgroup: Option<Cgroup>,
    /// As last listed, those that cannot be traced included.
    listed: HashSet<u32>,
    /// Serials that the last listing lacked. One can miss a process that moves within the cgroup, so it takes two.
    missed: HashSet<u32>,
    due_ns: u64,
    earliest_ns: u64,
    is_removed: bool,
    /// Whether the last process to go did so by exiting.
    last_exited: bool,
}

/// How a listing differs from the traced processes.
#[derive(Default)]
pub struct Difference {
    /// Pids.
    pub joined: Vec<u32>,
    /// Serials.
    pub left: Vec<u32>,
}

impl Membership {
    pub fn new(cgroup: Option<Cgroup>) -> Self {
        Self { cgroup, ..Self::default() }
    }

    pub fn targets(&self) -> Targets {
        self.cgroup.as_ref().map_or(Targets::Everyone, |it| Targets::Cgroup(it.directory.display().to_string()))
    }

    pub fn wakeup_fd(&self) -> Option<BorrowedFd<'_>> {
        self.cgroup.as_ref()?.wakeup_fd()
    }

    /// Has the next listing try every member that is not traced, and not only newcomers.
    pub fn forget_listing(&mut self) {
        self.listed.clear();
    }

    pub fn note_exit(&mut self, pid: u32, has_left: bool) {
        // Its pid may be another's by the next listing.
        self.listed.remove(&pid);
        self.last_exited = !has_left;
    }

    fn list(&mut self) -> io::Result<HashSet<u32>> {
        let Some(cgroup) = &self.cgroup else {
            let names = fs::read_dir("/proc")?.map(|entry| entry.map(|entry| entry.file_name()));
            return names.filter_map(|name| name.map(|name| name.to_str()?.parse().ok()).transpose()).collect();
        };
        let members = cgroup.members()?;
        self.is_removed = members.is_none();
        Ok(members.unwrap_or_default())
    }

    pub fn goes_on_when_empty(&self) -> bool {
        self.cgroup.is_none() || !(self.is_removed || self.last_exited)
    }

    pub fn is_listing_due(&mut self) -> bool {
        if self.cgroup.as_ref().is_some_and(Cgroup::may_have_grown) {
            self.due_ns = self.earliest_ns;
        }
        now_ns() >= self.due_ns
    }

    /// Lists the members. `traced` gives each traced process's serial and pid.
    pub fn compare(&mut self, traced: impl Iterator<Item = (u32, u32)> + Clone) -> Result<Difference> {
        let started_ns = now_ns();
        let listed = self.list();
        let [wait_ns, least_wait_ns] = WAIT_OVER_WORK.map(|times| (now_ns() - started_ns) * times);
        let usual_ns = if self.cgroup.is_some() { CGROUP_EVERY_NS } else { EVERYONE_EVERY_NS };
        self.due_ns = started_ns + usual_ns.max(wait_ns.min(usual_ns * 10));
        self.earliest_ns = self.due_ns.min(started_ns + least_wait_ns);
        let listed = listed.context("cannot list them")?;

        let known: HashSet<u32> = traced.clone().map(|(_, pid)| pid).collect();
        let joined = listed.iter().copied().filter(|pid| !self.listed.contains(pid) && !known.contains(pid)).collect();
        let absent = traced.filter(|(_, pid)| self.cgroup.is_some() && !listed.contains(pid));
        let absent: HashSet<u32> = absent.map(|(serial, _)| serial).collect();
        let left = absent.intersection(&self.missed).copied().collect();
        (self.listed, self.missed) = (listed, absent);
        Ok(Difference { joined, left })
    }
}
