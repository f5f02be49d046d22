//! alloctop shows why a running job's memory grows.
//!
//! Data flows one way: `capture` → `stacks` → `ledger` → [`snapshot`] → views and recordings.

pub mod arch;
pub mod capture;
pub mod cli;
pub mod error;
pub mod export;
pub mod launch;
pub mod ledger;
pub mod offline;
pub mod output;
pub mod recording;
pub mod session;
pub mod snapshot;
pub mod stacks;
pub mod views;
