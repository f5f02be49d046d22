//! The figures that a table of processes can show.

use super::growth;
use crate::model::{Bounds, CallCounters, CensusCounters, Process, ProcessCounters, Snapshot};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Column {
    #[default]
    Pid,
    Allocations,
    AllocationRate,
    Frees,
    FreeRate,
    LiveBlocks,
    Live,
    Peak,
    Unknown,
    HeapTop,
    HeapMoved,
    Mapped,
    /// By the census, like `HeapFree`.
    InUse,
    HeapFree,
    Rss,
    /// Carried on from the last survey by the change in RSS.
    Pss,
    Growth,
}

impl Column {
    /// The figure behind the column, which for a rate is the running total. `None` if it was not measured.
    pub fn measure(self, counters: &ProcessCounters) -> Option<i128> {
        let call = |figure: fn(CallCounters) -> u64| counters.calls.map(figure);
        let value = match self {
            Self::Pid | Self::Growth => None,
            Self::Allocations | Self::AllocationRate => counters.counted_calls().map(|calls| calls.allocations),
            Self::Frees | Self::FreeRate => counters.counted_calls().map(|calls| calls.frees),
            Self::LiveBlocks => call(|calls| calls.live_blocks),
            Self::Live => call(|calls| calls.live_bytes),
            Self::Peak => call(|calls| calls.peak_live_bytes),
            Self::Unknown => call(|calls| calls.unknown_bytes),
            Self::HeapTop => counters.heap_top.map(|top| top.last),
            Self::HeapMoved => return counters.heap_top.map(|top| i128::from(top.last) - i128::from(top.first)),
            Self::Mapped => Some(counters.mapped_bytes),
            Self::InUse => counters.census.map(CensusCounters::held),
            Self::HeapFree => counters.census.map(|census| census.free),
            Self::Rss => counters.memory.rss,
            Self::Pss => counters.breakdown.zip(counters.memory.rss).map(|(survey, rss)| survey.carried_pss(rss)),
        };
        value.map(i128::from)
    }

    /// What the column shows of a process.
    pub fn value(self, snapshot: &Snapshot, process: &Process) -> Option<i128> {
        match self {
            Self::Pid => Some(process.info.pid.into()),
            Self::Growth => growth::of_process(snapshot, process).map(|rate| rate as i128),
            Self::AllocationRate | Self::FreeRate => self.rate(process),
            // Between windows, these bytes are what the live estimate is made from.
            Self::Unknown if process.is_windowed() => None,
            _ => self.measure(&process.counters),
        }
    }

    pub fn level(self, counters: &ProcessCounters) -> Option<Level> {
        Some(Level { value: self.measure(counters)?, exact: self.is_exact(counters) })
    }

    pub fn is_exact(self, counters: &ProcessCounters) -> bool {
        match self {
            Self::Pid | Self::HeapTop | Self::Rss => true,
            Self::HeapMoved | Self::Mapped => counters.lost_events == 0,
            // These are as old as the last survey.
            Self::InUse | Self::HeapFree | Self::Pss | Self::Growth => false,
            _ => counters.exact,
        }
    }

    /// Whether the difference between two of its figures means anything.
    pub fn accumulates(self) -> bool {
        !matches!(self, Self::Pid | Self::AllocationRate | Self::FreeRate | Self::Growth | Self::HeapTop | Self::Peak)
    }

    /// The interval of a count, or of the count behind a rate.
    pub fn bounds(self, counters: &ProcessCounters) -> Option<Bounds> {
        match self {
            Self::Allocations | Self::AllocationRate => counters.calls.map(CallCounters::allocation_bounds),
            Self::Frees | Self::FreeRate => counters.calls.map(CallCounters::free_bounds),
            _ => None,
        }
    }

    fn rate(self, process: &Process) -> Option<i128> {
        let rate = process.history.per_second(|counters| Some(self.measure(counters)? as u64));
        rate.filter(|_| process.info.exit.is_none()).map(|rate| rate.round() as i128)
    }
}

/// A column's value, summed over some processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    pub value: i128,
    pub exact: bool,
}

impl Level {
    /// `None` if no part was measured. A sum that leaves a part out is not exact.
    pub fn sum(parts: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let add = |one: Option<Self>, other: Option<Self>| match (one, other) {
            (Some(one), Some(other)) => Some(Self { value: one.value + other.value, exact: one.exact && other.exact }),
            _ => one.or(other).map(|only| Self { exact: false, ..only }),
        };
        parts.into_iter().reduce(add).flatten()
    }
}
