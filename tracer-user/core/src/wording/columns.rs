//! The cells of a table of processes.

use crate::analysis::columns::Column::*;
use crate::analysis::{Cell, Column, Level};
use crate::format::{UNMEASURED, bytes, count, marked, signed_bytes};
use crate::model::Bounds;

pub fn title(column: Column) -> &'static str {
    match column {
        Pid => "PID",
        Allocations => "ALLOCS",
        AllocationRate => "ALLOC/s",
        Frees => "FREES",
        FreeRate => "FREE/s",
        LiveBlocks => "BLOCKS",
        Live => "LIVE",
        Peak => "PEAK",
        Unknown => "UNKNOWN",
        HeapTop => "HEAP TOP",
        HeapMoved => "TOP MOVED",
        Mapped => "MAPPED",
        InUse => "IN USE",
        HeapFree => "HEAP FREE",
        Rss => "RSS",
        Pss => "PSS",
        Growth => "GROWTH",
    }
}

pub fn cell(column: Column, cell: Cell) -> String {
    let (Level { value, exact }, is_change) = match cell {
        Cell::Blank => return String::new(),
        Cell::Unmeasured => return UNMEASURED.into(),
        Cell::Range(Bounds { low, high, .. }) => return format!("{}..{}", count(low), count(high)),
        Cell::Level(level) => (level, false),
        Cell::Change(level) => (level, true),
    };
    let size = u64::try_from(value.unsigned_abs()).unwrap_or(u64::MAX);
    let figure = match column {
        Pid => value.to_string(),
        HeapTop => format!("{value:#x}"),
        Allocations | AllocationRate | Frees | FreeRate | LiveBlocks => {
            let sign = if value < 0 { "-" } else { ["", "+"][usize::from(is_change && value > 0)] };
            format!("{sign}{}", count(size))
        }
        Growth => format!("{}/min", bytes(size.saturating_mul(60))),
        _ if is_change || column == HeapMoved => signed_bytes(value),
        _ => bytes(size),
    };
    marked(figure, exact)
}

/// What its usual figures take, so that a live table keeps still.
pub fn least_width(column: Column) -> usize {
    match column {
        Live | Peak | Unknown | Mapped | InUse | Rss | Pss => "0.00 MiB".len(),
        Growth => "0.00 MiB/min".len(),
        _ => 0,
    }
}
