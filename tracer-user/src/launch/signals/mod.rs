//! Makes each signal reach the command once, as it would without alloctop.
//!
//! The command stays in our process group, so the terminal and `killpg` reach it by themselves, even with SIGKILL. A
//! signal that we get has to be forwarded only if it was sent to us alone, and nothing in the signal says so. So
//! [witnesses](witness) stand beside the command, and what they get too is not forwarded.

mod forwarder;
mod pending;
mod stops;
pub mod witness;

pub use forwarder::{ExitState, Forwarder};
pub use witness::Witnesses;
