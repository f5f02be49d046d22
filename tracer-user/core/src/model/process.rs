//! A traced process: who it is, and what has been measured of it.

use std::ops::Range;

use super::allocator::{Allocator, Heap};
use super::counters::ProcessCounters;
use super::graph::GraphSummary;
use super::history::History;
use super::ids::{ModuleId, ProcessId};
use super::inspection::Inspection;
use super::rank::RankVariables;
use super::readings::Readings;

/// One traced process, living or not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub info: ProcessInfo,
    pub counters: ProcessCounters,
    /// Every file of code that it has mapped, in the order of mapping.
    pub mappings: Vec<Mapping>,
    pub history: History,
    pub inspections: Readings<Inspection>,
    pub graphs: Readings<GraphSummary>,
}

impl Process {
    /// What malloc held before tracing began: the first census, less what had been allocated by then and was live.
    pub fn older_heap(&self) -> Option<u64> {
        self.unread_malloc().is_none().then_some(())?;
        let counters = &self.history.first_census().filter(|_| self.info.started_ns == 0)?.counters;
        Some(counters.census?.held().saturating_sub(counters.calls.map_or(0, |calls| calls.live_bytes)))
    }

    /// Whether the census leaves out none of its allocators.
    pub fn has_whole_census(&self) -> bool {
        let is_read = |allocator: &Allocator| match self.counters.unread_heaps {
            Some(unread) => unread == 0 && !matches!(allocator, Allocator::Musl | Allocator::Unknown),
            None => *allocator == Allocator::Glibc,
        };
        self.info.allocators.iter().all(is_read)
    }

    /// The allocator that serves `malloc`, if the census may leave it out.
    pub fn unread_malloc(&self) -> Option<Allocator> {
        self.info.allocators.first().copied().filter(|&it| it != Allocator::Glibc && !self.has_whole_census())
    }

    /// Its heaps as they were last read, if there is more to them than glibc's.
    pub fn other_heaps(&self) -> &[Heap] {
        let heaps = self.inspections.all().last().map_or(&[][..], |last| &last.heaps);
        if heaps.iter().all(|heap| heap.allocator == Allocator::Glibc) { &[] } else { heaps }
    }

    /// Its calls were probed for only a part of the time.
    pub fn is_windowed(&self) -> bool {
        self.counters.calls.is_some() && self.counters.coverage() < 1.0
    }

    pub fn is_running(&self) -> bool {
        self.info.exit.is_none()
    }

    pub fn was_oom_killed(&self) -> bool {
        self.info.exit.is_some_and(|exit| exit.oom_killed)
    }

    /// `now_ns` is the time of its snapshot.
    pub fn last_seen_ns(&self, now_ns: u64) -> u64 {
        self.info.exit.map_or(now_ns, |exit| exit.time_ns.saturating_sub(1))
    }

    /// The indices of those of some moments, given in order, at which it ran.
    pub fn runs_during(&self, moments: &[u64]) -> Range<usize> {
        let index_of = |time_ns| moments.partition_point(|&earlier| earlier < time_ns);
        index_of(self.info.started_ns)..self.info.exit.map_or(moments.len(), |exit| index_of(exit.time_ns))
    }

    pub fn runs_at(&self, time_ns: u64) -> bool {
        !self.runs_during(&[time_ns]).is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessInfo {
    /// As alloctop's own pid namespace sees it.
    pub pid: u32,
    pub ppid: u32,
    /// The process that forked it, if that one is traced too. Always a lower id.
    pub parent: Option<ProcessId>,
    /// The kernel's short name for it. Like `command`, the target controls this text.
    pub name: String,
    pub command: String,
    /// 0 for a process that is older than the trace. For one that joined it later, the time of that.
    pub started_ns: u64,
    pub exit: Option<Exit>,
    /// Those that it has mapped, with the one that serves `malloc` first. Empty if none was recognised.
    pub allocators: Vec<Allocator>,
    /// Older recordings have none. [`Snapshot::rank`](super::Snapshot::rank) says what they come to.
    pub rank_variables: RankVariables,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub time_ns: u64,
    /// As `wait` reports it; `None` if the exit itself went unseen.
    pub status: Option<i32>,
    pub oom_killed: bool,
}

impl Exit {
    /// The status of a process that left the traced cgroup and runs on. To `wait` it means "continued".
    pub const LEFT: i32 = 0xffff;

    pub fn code(self) -> Option<i32> {
        self.status.filter(|&status| libc::WIFEXITED(status)).map(|status| libc::WEXITSTATUS(status))
    }

    pub fn signal(self) -> Option<i32> {
        self.status.filter(|&status| libc::WIFSIGNALED(status)).map(|status| libc::WTERMSIG(status))
    }

    pub fn has_only_left(self) -> bool {
        self.status == Some(Self::LEFT)
    }
}

/// Code of a module in a process's address space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub time_ns: u64,
    pub module: ModuleId,
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
}
