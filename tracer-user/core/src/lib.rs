//! What alloctop knows about a trace, and what it concludes. Nothing here opens a file or reads a clock.

pub mod diagnosis;
pub mod error;
pub mod format;
pub mod merge;
pub mod model;
pub mod recording;
