//! What the eBPF programs and alloctop share: records, map values and the built object.
//!
//! Every type is `Pod`, so the compiler rules out hidden padding.

#![no_std]

pub mod arch;
pub mod event;
pub mod kernel;
pub mod lifecycle;
pub mod probe;
pub mod python;
pub mod state;
