//! Opens files that a target has named, without lending it our rights.
//!
//! We may be root, and a target can name any path: in a frame, in a debug link, or with a symbolic link. The path is
//! walked one descriptor at a time under the target's own root, so nothing can be swapped between check and use.

pub mod fuse;
mod handles;
mod rights;
mod root;

pub use handles::{handle, name_of, reopen};
pub use rights::User;
pub use root::{Denial, MAX_LINKS, Root};
