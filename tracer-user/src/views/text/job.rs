//! The text report of many recordings. Its length does not depend on their number.

use std::io::{self, BufWriter, Write};

use alloctop_core::format::counted;
use alloctop_core::merge::{Job, Places};
use alloctop_core::model::query::SharedPlace;

use super::findings::{self, wrap};
use super::{places, ranks};
use crate::views::{self, ReportOptions, labels};

pub fn write(job: &Job, summed: &Places, options: &ReportOptions, out: &mut dyn Write) -> io::Result<()> {
    let out = &mut BufWriter::new(out);
    findings::write_verdict(&job.verdict, &job.caveats, &job.comparison, out)?;
    wrap("", &format!("alloctop traced {}.", views::ranks::traced(job)), out)?;
    writeln!(out, "{} lost. Figures marked ~ are estimates.", counted(job.lost_events(), "event"))?;
    views::ranks::prospect(job).iter().try_for_each(|prospect| wrap("", prospect, out))?;
    job.warnings.iter().try_for_each(|warning| wrap("! ", warning, out))?;

    let told = job.findings.iter().take(options.top.saturating_mul(2).max(1));
    findings::write(&job.stacks, told.clone().map(|merged| (&merged.finding, merged.who.clone())), options, out)?;
    if let more @ 1.. = job.findings.len() - told.len() {
        writeln!(out, "\n… and {}, which a higher --top shows", counted(more as u64, "smaller finding"))?;
    }
    ranks::write_ranks(&job.comparison, &job.nodes, options, out)?;
    ranks::write_hosts(job, options, out)?;

    let describe = |SharedPlace { place, .. }: &SharedPlace| {
        format!("{}; {}", labels::amounts(place, true), views::ranks::holders(job, summed.of(place)))
    };
    places::write(summed.stacks(), summed.rows().iter().map(|row| &row.place), &describe, options, out)?;
    out.flush()
}
