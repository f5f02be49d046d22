//! Traces processes with eBPF and `/proc`, and yields the [updates](alloctop_core::model::Update) of a trace.

pub mod access;
pub mod arch;
pub mod capture;
pub mod cpu_time;
pub mod ledger;
pub mod own_processes;
pub mod session;
pub mod stacks;
mod status;
