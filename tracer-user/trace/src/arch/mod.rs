//! What depends on the processor: instruction decoding, registers and system call numbers.

mod x86_64;

pub use x86_64::*;

/// The architecture that the eBPF object was built for, as `uname` names it.
pub const NAME: &str = "x86_64";
