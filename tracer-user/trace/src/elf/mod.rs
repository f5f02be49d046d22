//! Reads the ELF files that targets map. A file may hold anything, so every table has a limit.

mod frames;
mod image;
pub(crate) mod limits;
mod symbols;
mod variables;

pub(crate) use frames::Bytes;
pub use frames::FrameEntries;
pub use image::{Image, map, release_pages};
pub(crate) use symbols::Symbols;
pub(crate) use variables::{ThreadSlot, Variables};
