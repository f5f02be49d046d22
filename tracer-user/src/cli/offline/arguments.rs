//! The arguments of the commands that read a recording.

use std::path::PathBuf;

use alloctop_core::analysis::Folding;
use alloctop_core::error::problem;
use alloctop_core::model::Metric;
use alloctop_core::recording::range::TimeRange;
use alloctop_core::report::ReportOptions;
use clap::{Args, Subcommand, ValueEnum};

use crate::cli::time;
use crate::render::export::perf::Native;
use crate::tui::Look;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Print the report of a recording, or of many nodes together
    Report(Report),
    /// Browse a recording in the TUI
    View(View),
    /// Compare two recordings, stack by stack
    Diff(Diff),
    /// Convert recordings for perf, pprof, flame graphs or a spreadsheet
    Export(Export),
}

#[derive(Debug, Args)]
pub struct Report {
    /// A recording made with `alloctop -o` (- for stdin), or those of many nodes of one job
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The report's format
    #[arg(long, value_enum, default_value_t)]
    pub format: ReportFormat,
    #[command(flatten)]
    pub reporting: Reporting,
}

#[derive(Debug, Args)]
pub struct View {
    /// A recording made with `alloctop -o`
    pub file: PathBuf,
    #[command(flatten)]
    pub times: Times,
    #[command(flatten)]
    pub look: Look,
}

#[derive(Debug, Args)]
pub struct Diff {
    /// The recording to compare with
    pub before: PathBuf,
    /// The recording whose changes are shown
    pub after: PathBuf,
    /// What stacks are weighed by
    #[arg(long, value_enum, default_value_t)]
    pub metric: Metric,
    /// The comparison's format
    #[arg(long, value_enum, default_value_t)]
    pub format: DiffFormat,
    /// Match frames whatever their line, for code that was edited between the runs
    #[arg(long)]
    pub ignore_lines: bool,
    #[command(flatten)]
    pub reporting: Reporting,
}

/// The flags that `report` and `diff` share.
#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub struct Reporting {
    /// Where to write it (- for stdout)
    #[arg(short, long, default_value = "-", value_name = "OUT")]
    pub output: PathBuf,
    #[command(flatten)]
    pub times: Times,
    #[command(flatten)]
    pub options: ReportOptions,
}

#[derive(Debug, Args)]
pub struct Export {
    /// A recording made with `alloctop -o` (- for stdin), or those of many nodes of one job
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The format to write
    #[arg(long, value_enum)]
    pub format: ExportFormat,
    /// What stacks are weighed by
    #[arg(long, value_enum, default_value_t)]
    pub metric: Metric,
    /// Only these processes, on whatever host
    #[arg(short, long = "pid", value_delimiter = ',', value_name = "PID")]
    pub pids: Vec<u32>,
    /// Where to write it (- for stdout)
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// Which frames to leave out of stacks
    #[arg(long = "fold", value_enum, default_value_t, value_name = "FRAMES")]
    pub folding: Folding,
    /// What perf.data holds for native frames
    #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
    pub native: Native,
    #[command(flatten)]
    pub times: Times,
}

#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub struct Times {
    /// Show only what happened after this time since tracing began: 90s, 10m, 1h30m
    #[arg(long, value_parser = nanoseconds, value_name = "TIME")]
    from: Option<u64>,
    /// Show only what happened until this time
    #[arg(long, value_parser = nanoseconds, value_name = "TIME")]
    to: Option<u64>,
}

impl Times {
    pub fn time_range(&self) -> anyhow::Result<TimeRange> {
        if self.to.is_some_and(|to| to <= self.from.unwrap_or(0)) {
            let remedy = "Both count from the start of tracing.";
            return Err(problem("the time range is empty: --to is not after --from", remedy));
        }
        Ok(TimeRange { from_ns: self.from, to_ns: self.to })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    #[default]
    Text,
    Json,
    Html,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum DiffFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ExportFormat {
    /// perf.data, for perf report and perf script
    Perf,
    /// For go tool pprof and continuous profilers
    Pprof,
    /// One line for each stack, for flame graph tools
    Folded,
    /// For speedscope
    Speedscope,
    /// The figures of each process over time
    Csv,
}

fn nanoseconds(text: &str) -> Result<u64, String> {
    let time_ns = time::parse(text).and_then(|time| time.as_nanos().try_into().ok());
    time_ns.ok_or_else(|| "give a time since tracing began, such as 90, 1.5s, 10m or 1h30m".into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_take_units_or_are_seconds() {
        let ms = |text| super::nanoseconds(text).ok().map(|ns| ns / 1_000_000);
        assert_eq!(["0", "90", "1.5s", "10m", "1h30m"].map(ms), [0, 90_000, 1500, 600_000, 5_400_000].map(Some));
        assert_eq!(["", "-1", "soon", "NaN", "1e30", "9999years"].map(ms), [None; 6]);
    }
}
