//! AArch64's saved registers.

use bytemuck::{Pod, Zeroable};

/// The member of `task_struct` that holds the thread pointer, as of the thread's last context switch.
pub const THREAD_POINTER: &str = "thread.uw.tp_value";

/// The kernel's `user_pt_regs`, with which its `pt_regs` begins.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Registers {
    pub x: [u64; 31],
    pub sp: u64,
    pub pc: u64,
    pub pstate: u64,
}

/// A return address may be signed in its upper bits. Code lies above 48 bits only if a program asks for that.
#[inline(always)]
pub fn without_signature(address: u64) -> u64 {
    address & ((1 << 48) - 1)
}
