//! Keeps the traced processes equal to those of a cgroup, or to all that are visible.
//!
//! The kernel reports the children of traced processes. Whoever comes or goes in another way is found by listing.

mod cgroup;

use std::os::fd::BorrowedFd;
use std::{fs, io};

use alloctop_core::model::{Exit, Reach};
use anyhow::{Context, Result};
pub use cgroup::Cgroup;
use foldhash::HashSet;

use super::follower::Follower;
use super::{now_ns, target};

const CGROUP_EVERY_NS: u64 = 100_000_000;
const EVERYONE_EVERY_NS: u64 = 500_000_000;
/// A listing that is slow waits this many times its own length, or the second figure if a change is known.
const REST_OVER_WORK: [u64; 2] = [200, 5];

pub(super) struct Membership {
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

impl Membership {
    pub fn new(cgroup: Option<Cgroup>) -> Self {
        let (listed, missed) = Default::default();
        Self { cgroup, listed, missed, due_ns: 0, earliest_ns: 0, is_removed: false, last_exited: false }
    }

    pub fn reach(&self) -> Reach {
        self.cgroup.as_ref().map_or(Reach::Everyone, |it| Reach::Cgroup(it.directory.display().to_string()))
    }

    pub fn bell(&self) -> Option<BorrowedFd<'_>> {
        self.cgroup.as_ref()?.bell()
    }

    /// Has the next roll try every member that is not traced, and not only newcomers.
    pub fn forget_listing(&mut self) {
        self.listed.clear();
    }

    pub fn note_exit(&mut self, pid: u32) {
        // Its pid may be another's by the next listing.
        self.listed.remove(&pid);
        self.last_exited = true;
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
}

impl Follower {
    pub fn goes_on_when_empty(&self) -> bool {
        self.membership.as_ref().is_some_and(|it| it.cgroup.is_none() || !(it.is_removed || it.last_exited))
    }

    pub fn take_roll_if_due(&mut self) {
        let Some(membership) = &mut self.membership else { return };
        if membership.cgroup.as_ref().is_some_and(Cgroup::may_have_grown) {
            membership.due_ns = membership.earliest_ns;
        }
        if now_ns() >= membership.due_ns {
            self.take_roll_or_tell();
        }
    }

    /// The last exit ends the trace, unless someone has come in unnoticed.
    pub(super) fn look_for_last_members(&mut self) {
        if self.membership.is_some() && self.processes.is_empty() && !self.goes_on_when_empty() {
            self.take_roll_or_tell();
        }
    }

    fn take_roll_or_tell(&mut self) {
        if let Err(error) = self.take_roll() {
            self.notice(format!("some processes may be missing: {error:#}"));
        }
    }

    pub fn take_roll(&mut self) -> Result<()> {
        let Some(membership) = &mut self.membership else { return Ok(()) };
        let started_ns = now_ns();
        let listed = membership.list();
        let [rest_ns, least_rest_ns] = REST_OVER_WORK.map(|times| (now_ns() - started_ns) * times);
        let usual_ns = if membership.cgroup.is_some() { CGROUP_EVERY_NS } else { EVERYONE_EVERY_NS };
        membership.due_ns = started_ns + usual_ns.max(rest_ns.min(usual_ns * 10));
        membership.earliest_ns = membership.due_ns.min(started_ns + least_rest_ns);
        let listed = listed.context("cannot list them")?;

        let known: HashSet<u32> = self.processes.values().map(|process| process.pid).collect();
        let is_new = |pid: &u32| !membership.listed.contains(pid) && !known.contains(pid);
        let newcomers: Vec<u32> = listed.iter().copied().filter(is_new).collect();
        let absent = self.processes.iter().filter(|(_, it)| membership.cgroup.is_some() && !listed.contains(&it.pid));
        let absent: HashSet<u32> = absent.map(|(&serial, _)| serial).collect();
        let gone: Vec<u32> = absent.intersection(&membership.missed).copied().collect();
        (membership.listed, membership.missed) = (listed, absent);

        if newcomers.contains(&0) {
            self.notice(
                "some of the cgroup's processes are outside alloctop's pid namespace, and are not traced".into(),
            );
        }
        gone.into_iter().for_each(|serial| self.let_go(serial).unwrap_or_default());
        target::by_generation(&newcomers).iter().try_for_each(|generation| self.adopt(generation, false))
    }

    /// One that is merely exiting is left to the kernel's report, which has its status.
    fn let_go(&mut self, serial: u32) -> Option<()> {
        let process = self.processes.get(&serial)?;
        target::living_thread(process.pid)?;
        let losses = self.kernel.process(process.key).filter(|it| it.serial == serial)?.losses();
        self.kernel.forget(process.key);
        // Children that it forked before this are still to be announced, and need their parent.
        self.read_ring();
        self.tell(serial, now_ns(), super::news::Change::Lost(losses));
        self.exited(serial, now_ns(), Some(Exit::LEFT), false)?;
        self.membership.as_mut()?.last_exited = false;
        Some(())
    }
}
