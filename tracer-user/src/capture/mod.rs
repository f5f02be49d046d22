//! Everything that touches the kernel or a target, and so the only part that needs privileges.

pub mod survey;
