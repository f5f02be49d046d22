//! Every sentence about a trace, made last, from the data of a [`Report`](crate::report::Report).
//!
//! All that comes from here is safe to print in a terminal.

pub mod columns;
pub mod devices;
pub mod findings;
pub mod holders;
pub mod memory;
pub mod processes;
pub mod ranks;
mod remedies;
pub mod sites;
pub mod summary;
pub mod units;
pub mod warnings;
