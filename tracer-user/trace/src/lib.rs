//! Traces processes with eBPF and `/proc`, and yields the [updates](alloctop_core::model::Update) of a trace.
//!
//! [`session`] runs a trace. Each module imports only from the groups above it in this list.

mod arch;

pub mod os;

mod bpf;
pub mod elf;

pub mod allocators;
pub mod runtimes;

pub mod binary;

pub mod ledger;
mod lifecycle;
pub mod stacks;
pub mod survey;

mod probes;
mod tracker;

mod inventory;

pub mod graph;

pub mod baseline;
pub mod doctor;
pub mod holders;
pub mod session;
