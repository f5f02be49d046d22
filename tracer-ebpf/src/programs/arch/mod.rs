//! The traced processor's calling conventions and system call numbers, and its hooks on page faults.

#[cfg(bpf_target_arch = "aarch64")]
mod aarch64;
#[cfg(bpf_target_arch = "x86_64")]
mod x86_64;

#[cfg(bpf_target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(bpf_target_arch = "x86_64")]
pub use x86_64::*;

/// Takes the place of the number while the kernel handles an exception.
pub const NOT_A_SYSTEM_CALL: u64 = u64::MAX;

/// The least that the kernel puts on the stack to run a signal handler.
pub const SIGNAL_FRAME_BYTES: u64 = 1024;

pub trait Convention {
    /// By its number in the instruction encoding; 0 for any other number. `self` must be a program's context.
    fn read(&self, register: u8) -> u64;
    fn instruction(&self) -> u64;
    fn stack(&self) -> u64;
    /// At the probe of a function that was entered with this stack pointer.
    fn return_address(&self, stack: u64) -> u64;
    /// 1 if a jump with this condition is taken.
    fn takes_jump(&self, condition: u8) -> u64;
    fn callee_saved(&self) -> CalleeSaved;
    /// As they are after a return from a function that was entered with this stack pointer.
    fn return_from(&mut self, stack: u64, address: u64, saved: &CalleeSaved);
}

/// The word at a constant offset of a context. The verifier allows no other, and the compiler would merge several.
macro_rules! word_of_context {
    ($context:expr, $offset:expr) => {{
        let value: u64;
        // SAFETY: the instruction reads one field of the context.
        unsafe {
            core::arch::asm!("{0} = *(u64 *)({1} + {2})", out(reg) value, in(reg) $context, const $offset,
                options(pure, readonly, nostack));
        }
        value
    }};
}
use word_of_context;
