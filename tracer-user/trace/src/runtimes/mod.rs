//! The language runtimes whose frames are shown among the native ones. Each is one directory.

pub mod cpython;
