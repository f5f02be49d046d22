//! The figures that a table of processes can show.

use super::format::{UNMEASURED, bytes, count, marked, signed_bytes};
use crate::snapshot::{CallFigures, Process};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Pid,
    Allocations,
    Frees,
    LiveBlocks,
    Live,
    Peak,
    Unknown,
    HeapTop,
    HeapMoved,
    Mapped,
    Rss,
}

impl Column {
    pub fn title(self) -> &'static str {
        match self {
            Self::Pid => "PID",
            Self::Allocations => "ALLOCS",
            Self::Frees => "FREES",
            Self::LiveBlocks => "BLOCKS",
            Self::Live => "LIVE",
            Self::Peak => "PEAK",
            Self::Unknown => "UNKNOWN",
            Self::HeapTop => "HEAP TOP",
            Self::HeapMoved => "TOP MOVED",
            Self::Mapped => "MAPPED",
            Self::Rss => "RSS",
        }
    }

    /// `None` if it was not measured.
    pub fn value(self, process: &Process) -> Option<i128> {
        let figures = &process.figures;
        let call = |figure: fn(CallFigures) -> u64| figures.calls.map(figure);
        let value = match self {
            Self::Pid => Some(process.info.pid.into()),
            Self::Allocations => call(|calls| calls.allocations),
            Self::Frees => call(|calls| calls.frees),
            Self::LiveBlocks => call(|calls| calls.live_blocks),
            Self::Live => call(|calls| calls.live_bytes),
            Self::Peak => call(|calls| calls.peak_live_bytes),
            Self::Unknown => call(|calls| calls.unknown_bytes),
            Self::HeapTop => figures.heap_top.map(|top| top.last),
            Self::HeapMoved => return figures.heap_top.map(|top| i128::from(top.last) - i128::from(top.first)),
            Self::Mapped => Some(figures.mapped_bytes),
            Self::Rss => figures.memory.rss,
        };
        value.map(i128::from)
    }

    pub fn cell(self, process: &Process) -> String {
        let Some(value) = self.value(process) else { return UNMEASURED.into() };
        let (figures, unsigned) = (&process.figures, value as u64);
        match self {
            Self::Pid => value.to_string(),
            Self::Allocations | Self::Frees | Self::LiveBlocks => marked(count(unsigned), figures.exact),
            Self::Live | Self::Peak | Self::Unknown => marked(bytes(unsigned), figures.exact),
            Self::HeapTop => format!("{value:#x}"),
            Self::HeapMoved => signed_bytes(value),
            Self::Mapped => marked(bytes(unsigned), figures.lost_events == 0),
            Self::Rss => bytes(unsigned),
        }
    }

    /// Bytes of unknown fate take a column only when there are some.
    pub fn is_needed(self, processes: &[Process]) -> bool {
        self != Self::Unknown || processes.iter().any(|process| self.value(process) > Some(0))
    }
}
