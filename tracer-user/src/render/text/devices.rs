//! What the processes have on their devices.

use std::io::{self, Write};

use alloctop_core::format::fit;
use alloctop_core::report::Summary;
use alloctop_core::wording::devices;

use super::layout::WIDTH;
use crate::render::device_sparkline;

const PLOT_WIDTH: usize = 20;

/// Of at most so many, and nothing for a job that has none.
pub fn write(summary: &Summary, most: usize, out: &mut dyn Write) -> io::Result<()> {
    for (node, it) in devices::listed(summary).take(most) {
        let line = format!(
            "{}  {}",
            fit(&devices::amounts(node, it), WIDTH - PLOT_WIDTH - 2),
            device_sparkline(it, PLOT_WIDTH)
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    match devices::listed(summary).count().saturating_sub(most) {
        0 => Ok(()),
        more => writeln!(out, "… and {more} more on devices, which the JSON report lists"),
    }
}
