//! What alloctop knows about a trace, and what it concludes. Nothing here opens a file or reads a clock.
//!
//! Each module uses only those before it: [`model`], [`recording`], [`analysis`], [`diagnosis`], [`report`], [`wording`].

pub mod analysis;
pub mod diagnosis;
pub mod error;
pub mod format;
pub mod model;
pub mod recording;
pub mod report;
pub mod wording;
