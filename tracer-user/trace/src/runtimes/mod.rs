//! The runtimes whose frames and objects are read.

pub mod cpython;
pub(crate) mod devices;
pub(crate) mod pytorch;
pub(crate) mod references;
