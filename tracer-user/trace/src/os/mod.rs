//! What alloctop asks of Linux besides eBPF: `/proc`, mounts, clocks, privileges, and its own child processes.

pub mod access;
pub(crate) mod clock;
pub mod cpu_time;
pub(crate) mod creations;
pub(crate) mod descriptors;
pub(crate) mod environment;
pub mod hold;
pub(crate) mod maps;
pub(crate) mod memory;
pub(crate) mod mounts;
pub(crate) mod namespaces;
pub(crate) mod overlay;
pub mod own_processes;
pub(crate) mod pace;
pub(crate) mod pages;
pub mod privileges;
pub(crate) mod process;
pub(crate) mod scheduling;
pub mod truncation;
