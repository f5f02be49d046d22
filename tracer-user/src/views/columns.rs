//! The figures that a table of processes can show.

use alloctop_core::format::{UNMEASURED, bytes, count, marked, signed_bytes};
use alloctop_core::model::{Bounds, CallFigures, CensusFigures, Process, ProcessFigures};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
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
    pub fn title(self) -> &'static str {
        match self {
            Self::Pid => "PID",
            Self::Allocations => "ALLOCS",
            Self::AllocationRate => "ALLOC/s",
            Self::Frees => "FREES",
            Self::FreeRate => "FREE/s",
            Self::LiveBlocks => "BLOCKS",
            Self::Live => "LIVE",
            Self::Peak => "PEAK",
            Self::Unknown => "UNKNOWN",
            Self::HeapTop => "HEAP TOP",
            Self::HeapMoved => "TOP MOVED",
            Self::Mapped => "MAPPED",
            Self::InUse => "IN USE",
            Self::HeapFree => "HEAP FREE",
            Self::Rss => "RSS",
            Self::Pss => "PSS",
            Self::Growth => "GROWTH",
        }
    }

    /// The figure behind the column, which for a rate is the running total. `None` if it was not measured.
    pub fn measure(self, figures: &ProcessFigures) -> Option<i128> {
        let call = |figure: fn(CallFigures) -> u64| figures.calls.map(figure);
        let value = match self {
            Self::Pid | Self::Growth => None,
            Self::Allocations | Self::AllocationRate => figures.counted_calls().map(|calls| calls.allocations),
            Self::Frees | Self::FreeRate => figures.counted_calls().map(|calls| calls.frees),
            Self::LiveBlocks => call(|calls| calls.live_blocks),
            Self::Live => call(|calls| calls.live_bytes),
            Self::Peak => call(|calls| calls.peak_live_bytes),
            Self::Unknown => call(|calls| calls.unknown_bytes),
            Self::HeapTop => figures.heap_top.map(|top| top.last),
            Self::HeapMoved => return figures.heap_top.map(|top| i128::from(top.last) - i128::from(top.first)),
            Self::Mapped => Some(figures.mapped_bytes),
            Self::InUse => figures.census.map(CensusFigures::held),
            Self::HeapFree => figures.census.map(|census| census.free),
            Self::Rss => figures.memory.rss,
            Self::Pss => figures.breakdown.zip(figures.memory.rss).map(|(survey, rss)| survey.carried_pss(rss)),
        };
        value.map(i128::from)
    }

    /// What the column shows of a process. `Growth` takes a whole snapshot, and has none here.
    pub fn value(self, process: &Process) -> Option<i128> {
        match self {
            Self::Pid => Some(process.info.pid.into()),
            Self::AllocationRate | Self::FreeRate => self.rate(process),
            // Between windows, these bytes are what the live estimate is made from.
            Self::Unknown if process.is_windowed() => None,
            _ => self.measure(&process.figures),
        }
    }

    pub fn is_exact(self, figures: &ProcessFigures) -> bool {
        match self {
            Self::Pid | Self::HeapTop | Self::Rss => true,
            Self::HeapMoved | Self::Mapped => figures.lost_events == 0,
            // These are as old as the last survey.
            Self::InUse | Self::HeapFree | Self::Pss | Self::Growth => false,
            _ => figures.exact,
        }
    }

    /// Whether the difference between two of its figures means anything.
    pub fn accumulates(self) -> bool {
        !matches!(self, Self::Pid | Self::AllocationRate | Self::FreeRate | Self::Growth | Self::HeapTop | Self::Peak)
    }

    /// A value as text. A change gets its sign.
    pub fn show(self, value: i128, exact: bool, is_change: bool) -> String {
        let size = u64::try_from(value.unsigned_abs()).unwrap_or(u64::MAX);
        let figure = match self {
            Self::Pid => value.to_string(),
            Self::HeapTop => format!("{value:#x}"),
            Self::Allocations | Self::AllocationRate | Self::Frees | Self::FreeRate | Self::LiveBlocks => {
                let sign = if value < 0 { "-" } else { ["", "+"][usize::from(is_change && value > 0)] };
                format!("{sign}{}", count(size))
            }
            Self::Growth => format!("{}/min", bytes(size.saturating_mul(60))),
            _ if is_change || self == Self::HeapMoved => signed_bytes(value),
            _ => bytes(size),
        };
        marked(figure, exact)
    }

    pub fn cell(self, process: &Process) -> String {
        let show = |value| self.show(value, self.is_exact(&process.figures), false);
        let range = || self.range([&process.figures]).filter(|_| self.accumulates());
        self.value(process).map(show).or_else(range).unwrap_or(UNMEASURED.into())
    }

    /// Whether it is a count, or the rate of one, that the windows could not pin down.
    pub fn is_only_a_range(self, figures: &ProcessFigures) -> bool {
        self.range([figures]).is_some() && figures.counted_calls().is_none()
    }

    /// The interval of a count, summed over processes.
    pub fn range<'a>(self, all: impl IntoIterator<Item = &'a ProcessFigures>) -> Option<String> {
        let bounds = |calls: CallFigures| match self {
            Self::Allocations | Self::AllocationRate => Some(calls.allocation_bounds()),
            Self::Frees | Self::FreeRate => Some(calls.free_bounds()),
            _ => None,
        };
        let Bounds { low, high, .. } = all.into_iter().filter_map(|it| bounds(it.calls?)).reduce(|sum, it| sum + it)?;
        Some(format!("{}..{}", count(low), count(high)))
    }

    fn rate(self, process: &Process) -> Option<i128> {
        let rate = process.history.per_second(|figures| Some(self.measure(figures)? as u64));
        rate.filter(|_| process.info.exit.is_none()).map(|rate| rate.round() as i128)
    }

    /// What its usual figures take, so that a live table keeps still.
    pub fn least_width(self) -> usize {
        match self {
            Self::Live | Self::Peak | Self::Unknown | Self::Mapped | Self::InUse | Self::Rss | Self::Pss => {
                "0.00 MiB".len()
            }
            Self::Growth => "0.00 MiB/min".len(),
            _ => 0,
        }
    }
}

/// A line of titles and one for each process, with `gap` after every column. Bytes of unknown fate take a column only
/// where there are some.
pub fn lay_out(columns: impl IntoIterator<Item = Column>, processes: &[&Process], gap: &str) -> Vec<String> {
    let any_unknown =
        processes.iter().any(|process| !process.is_windowed() && Column::Unknown.measure(&process.figures) > Some(0));
    let shown = columns.into_iter().filter(|&column| column != Column::Unknown || any_unknown);
    let cells = shown.map(|column| {
        let figures = processes.iter().map(|process| column.cell(process));
        (std::iter::once(column.title().into()).chain(figures).collect(), column.least_width())
    });
    align(cells, gap)
}

/// Lines from columns, each given as its cells and its least width.
pub fn align(columns: impl IntoIterator<Item = (Vec<String>, usize)>, gap: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (cells, least_width) in columns {
        lines.resize(cells.len(), String::new());
        let width = cells.iter().map(String::len).fold(least_width, usize::max);
        lines.iter_mut().zip(cells).for_each(|(line, cell)| *line += &format!("{cell:>width$}{gap}"));
    }
    lines
}
