//! The end of the text report: the places that lead by each metric.

use std::io::{self, Write};

use alloctop_core::format::{bytes, counted, fit, marked};
use alloctop_core::model::query::{self, Place, SharedPlace};
use alloctop_core::model::{Metric, Stacks};

use super::{WIDEST_NAME, write_frames};
use crate::views::{ReportOptions, labels};

/// `describe` gives a place's figures, and says who has it.
pub fn write<'a>(
    stacks: &Stacks,
    places: impl IntoIterator<Item = &'a Place>,
    describe: &dyn Fn(&SharedPlace) -> String,
    options: &ReportOptions,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (imports, running): (Vec<&Place>, Vec<&Place>) = places.into_iter().partition(|place| place.importing);
    if imports.is_empty() && running.is_empty() {
        return writeln!(out, "\nNo stacks were taken. Memory that is older than the trace has none.");
    }
    let list = |title: &str, places: &[&Place], metric, most: usize, out: &mut dyn Write| {
        let ranked = query::rank_shared(places.iter().copied(), metric);
        if !ranked.is_empty() && most > 0 {
            writeln!(out, "\n{title} ({} of {})", most.min(ranked.len()), ranked.len())?;
        }
        for (shared, number) in ranked.iter().take(most).zip(1..) {
            let site = &shared.place.site;
            let stack = stacks.show(site.stack, options.folding);
            let lead = labels::short_frame(stack.lead());
            writeln!(out, "\n{number:>3}. {}  [{}]", fit(&lead, WIDEST_NAME), labels::source(site))?;
            writeln!(out, "     {}", describe(shared))?;
            write_frames(&stack, options, out)?;
        }
        io::Result::Ok(())
    };
    let (top, half) = (options.top, options.top.div_ceil(2));
    list("Top by live bytes", &running, Metric::Live, top, out)?;
    list("Top by number of allocations", &running, Metric::Count, top, out)?;
    list("Top by heap growth", &running, Metric::HeapGrowth, half, out)?;
    list("Top by bytes first touched", &running, Metric::Faults, half, out)?;
    list("Top by bytes copied on write", &running, Metric::Cow, half, out)?;
    write_imports(&imports, out)?;
    list("Top by live bytes, during imports", &imports, Metric::Live, half, out)
}

fn write_imports(imports: &[&Place], out: &mut dyn Write) -> io::Result<()> {
    let (mut live, mut calls, mut exact, mut is_uncounted) = (0_u64, 0_u64, true, false);
    for place in imports.iter().filter(|place| place.site.counts_as_allocation()) {
        live = live.saturating_add(place.figures.live_bytes);
        calls = calls.saturating_add(place.figures.allocations);
        exact &= place.figures.exact;
        is_uncounted |= place.figures.is_uncounted;
    }
    if calls == 0 {
        return Ok(());
    }
    let (live, calls) = (marked(bytes(live), exact), marked(counted(calls, "allocation"), exact));
    let made = if is_uncounted { String::new() } else { format!("made {calls}, and ") };
    writeln!(out, "\nSet apart: Python's imports {made}hold {live}, mappings included.")
}
