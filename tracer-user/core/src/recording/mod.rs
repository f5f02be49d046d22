//! Recordings: the updates of a trace, in a file. `docs/recording-format.md` gives the layout.
//!
//! Every update is appended at once, so a crash loses nothing. That alone would fill a disk, so the writer now and
//! then swaps in a copy of the file in which the site figures of neighbouring updates are merged.

pub mod container;
mod decode;
pub mod deltas;
mod devices;
pub mod encode;
pub mod filter;
mod graphs;
mod inspections;
mod limits;
pub mod range;
mod reader;
pub mod rebuild;
pub mod settle;
mod wire;

pub use container::Fault;
pub use reader::{Reader, Step};
