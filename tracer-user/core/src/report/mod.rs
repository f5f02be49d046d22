//! One [`Report`] of 1 to N recordings. The views lay it out, and compute nothing.
//!
//! Each recording is diagnosed by itself, so its pids, times, mode and limits never meet another's. What is kept of it
//! is small, and so only one snapshot is in memory at a time.

mod comparison;
mod findings;
pub mod holders;
mod hosts;
mod merging;
mod node;
mod peers;
mod remarks;
mod sites;
mod stacks;
mod summary;
mod whole;

pub use comparison::{Comparison, Difference, DifferenceKind};
pub use findings::{Merged, Share};
pub use holders::Answer;
pub use hosts::Host;
pub use merging::Merging;
pub use node::{Node, ran_together};
pub use peers::Peer;
pub use remarks::{Remark, Remarks};
pub use sites::{MERGED, Owners};
pub use summary::{Lead, Summary};
pub use whole::{Report, ReportOptions, TopSites};
