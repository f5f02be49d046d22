//! x86-64's saved registers.

use bytemuck::{Pod, Zeroable};

/// The member of `task_struct` that holds the thread pointer.
pub const THREAD_POINTER: &str = "thread.fsbase";

/// The kernel's `pt_regs`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Registers {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub r11: u64,
    pub r10: u64,
    pub r9: u64,
    pub r8: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub orig_rax: u64,
    pub rip: u64,
    pub cs: u64,
    pub eflags: u64,
    pub rsp: u64,
    pub ss: u64,
}

/// Return addresses are not signed here.
#[inline(always)]
pub fn without_signature(address: u64) -> u64 {
    address
}
