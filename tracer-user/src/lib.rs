//! alloctop shows why a running job's memory grows.
//!
//! Data flows one way: `capture` → `stacks` → `ledger` → [`snapshot`] → [`diagnosis`] → [`merge`], views and recordings.

pub mod access;
pub mod arch;
pub mod capture;
pub mod cli;
mod cpu_time;
pub mod diagnosis;
pub mod error;
pub mod export;
pub mod format;
pub mod launch;
pub mod ledger;
pub mod listen;
pub mod merge;
pub mod offline;
pub mod output;
mod own_processes;
pub mod recording;
pub mod session;
pub mod snapshot;
pub mod stacks;
mod status;
pub mod views;
