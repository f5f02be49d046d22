//! The JSON report. Its fields are a public interface: add to them, and never change one.
//!
//! Frames are most of a report, so they are structs, which are cheaper than `json!`.

mod findings;
mod head;
mod holders;
mod memory;
mod objects;
mod processes;
mod ranks;
mod sites;
mod source;
mod writer;

pub use holders::write_holders;
pub use sites::Frame;
pub use writer::{Writer, write, write_so_far};
