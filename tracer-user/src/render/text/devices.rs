//! What the processes have on their devices.

use std::io::{self, Write};

use alloctop_core::format::wrap;
use alloctop_core::report::Summary;
use alloctop_core::wording::devices;

use super::layout::WIDTH;
use crate::render::device_sparkline;

const PLOT_WIDTH: usize = 20;

/// Of at most so many, and nothing for a job that has none.
pub fn write(summary: &Summary, most: usize, out: &mut dyn Write) -> io::Result<()> {
    for (node, it) in devices::listed(summary).take(most) {
        let (amounts, plot) = (devices::amounts(node, it), device_sparkline(it, PLOT_WIDTH));
        let line = if amounts.len() + 2 + PLOT_WIDTH <= WIDTH { format!("{amounts}  {plot}") } else { amounts };
        wrap(line.trim_end(), WIDTH).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    }
    match devices::listed(summary).count().saturating_sub(most) {
        0 => Ok(()),
        more => writeln!(out, "… and {more} more on devices, which the JSON report lists"),
    }
}
