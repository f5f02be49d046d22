//! Recordings: the updates of a trace, in a file. `docs/recording-format.md` gives the layout.
//!
//! Every update is appended at once, so a crash loses nothing. That alone would fill a disk, so the writer now and
//! then swaps in a copy of the file in which the site figures of neighbouring updates are merged.

mod container;
mod decode;
mod deltas;
mod encode;
mod inspections;
mod limits;
mod reader;
mod recorder;
mod settle;
mod wire;
mod writer;

pub use container::Fault;
pub use reader::{Reader, Step};
pub use recorder::Recorder;
pub use writer::Writer;
