//! Reads recordings from files and pipes.

pub mod load;
pub mod nodes;
pub mod open;
