//! Everything that depends on the processor. Another architecture is one more module with the same names.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod code;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use code::{Entry, Target, Text};
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// Where the kernel runs a program.
#[derive(Clone, Copy, Debug)]
pub enum Hook {
    Tracepoint(&'static std::ffi::CStr),
    #[cfg(target_arch = "aarch64")]
    Function(&'static std::ffi::CStr),
}
