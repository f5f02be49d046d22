//! All that depends on the processor. Each architecture is one directory, and exports the same names.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(not(target_arch = "x86_64"))]
compile_error!("alloctop supports only x86-64: tracer-user/trace/src/arch has no module for this architecture");
