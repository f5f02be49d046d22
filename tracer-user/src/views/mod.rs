//! Everything that shows a [`Snapshot`](alloctop_core::model::Snapshot) to a person or a script.

mod columns;
pub mod html;
pub mod json;
pub mod labels;
pub(crate) mod memory;
mod ranks;
#[cfg(test)]
mod sample;
#[cfg(test)]
mod tests;
pub mod text;
pub mod tui;

pub use alloctop_core::format;
use alloctop_core::model::Folding;
use alloctop_core::model::query::Grouping;

/// How stacks are shown.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Showing stacks", about = None, long_about = None)]
pub struct ReportOptions {
    /// Which frames to leave out of stacks
    #[arg(long = "fold", value_enum, default_value_t, value_name = "FRAMES")]
    pub folding: Folding,
    /// What is summed into one entry
    #[arg(long = "group-by", value_enum, default_value_t, value_name = "WHAT")]
    pub grouping: Grouping,
    /// Entries in each list of the text report
    #[arg(long, default_value_t = Self::default().top, value_name = "N")]
    pub top: usize,
    /// Frames for each stack of the text report; the user's own are the last to go
    #[arg(long, default_value_t = Self::default().frames, value_name = "N")]
    pub frames: usize,
}

impl Default for ReportOptions {
    fn default() -> Self {
        Self { folding: Folding::default(), grouping: Grouping::default(), top: 5, frames: 10 }
    }
}
