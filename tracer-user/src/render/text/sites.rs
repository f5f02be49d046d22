//! The end of the text report: the sites that lead by each metric.

use std::io::{self, Write};

use alloctop_core::model::Metric;
use alloctop_core::report::Report;
use alloctop_core::wording::sites;

use super::layout::write_stack;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let all = report.top_sites();
    if all.is_empty() {
        return writeln!(out, "\nNo stacks were taken. Memory that is older than the trace has none.");
    }
    let list = |title: &str, metric, importing, most: usize, out: &mut dyn Write| {
        let (top, count) = all.by(metric, importing, most);
        if !top.is_empty() {
            writeln!(out, "\n{title} ({} of {count})", top.len())?;
        }
        top.iter().zip(1..).try_for_each(|((merged, owners), number)| {
            let sentence = format!("{}; {}", sites::amounts(merged), sites::owners(report, owners));
            write_stack((number, &merged.site, &report.show(merged.site.stack)), &sentence, report.options, out)
        })
    };
    let (top, half) = (report.options.top, report.options.top.div_ceil(2));
    list("Top by live bytes", Metric::Live, false, top, out)?;
    list("Top by live bytes on devices", Metric::Device, false, top, out)?;
    list("Top by bytes on devices at the peak", Metric::DevicePeak, false, half, out)?;
    list("Top by number of allocations", Metric::Count, false, top, out)?;
    list("Top by heap growth", Metric::HeapGrowth, false, half, out)?;
    list("Top by bytes first touched", Metric::Faults, false, half, out)?;
    list("Top by bytes copied on write", Metric::Cow, false, half, out)?;
    sites::imports(&all.imports()).iter().try_for_each(|sentence| writeln!(out, "\n{sentence}"))?;
    list("Top by live bytes, during imports", Metric::Live, true, half, out)
}
