//! x86-64's calling conventions and system call numbers.

use alloctop_ebpf::event::Registers;

pub const PAGE: u64 = 4096;

pub const MMAP: u64 = 9;
pub const MPROTECT: u64 = 10;
pub const MUNMAP: u64 = 11;
pub const BRK: u64 = 12;
pub const MREMAP: u64 = 25;
pub const MADVISE: u64 = 28;

pub const SYSTEM_CALL_NUMBER: u64 = core::mem::offset_of!(Registers, orig_rax) as u64;
pub const INSTRUCTION_POINTER: u64 = core::mem::offset_of!(Registers, rip) as u64;

/// Takes the place of the number while the kernel handles an exception.
pub const NOT_A_SYSTEM_CALL: u64 = u64::MAX;

/// Bits of a page fault's error code.
pub const FAULT_ON_PRESENT_PAGE: u64 = 1;
pub const FAULT_ON_WRITE: u64 = 2;

/// The least that the kernel puts on the stack to run a signal handler.
pub const SIGNAL_FRAME_BYTES: u64 = 1024;

pub trait Convention {
    fn call_arguments(&self) -> [u64; 3];
    fn system_call_arguments(&self) -> [u64; 6];
    fn result(&self) -> u64;
    fn instruction(&self) -> u64;
    fn stack(&self) -> u64;
    /// Just after a return: what the stack pointer was when the function was entered.
    fn stack_at_entry(&self) -> u64;
    /// 32-bit code numbers its system calls differently.
    fn is_64_bit(&self) -> bool;
}

impl Convention for Registers {
    #[inline(always)]
    fn call_arguments(&self) -> [u64; 3] {
        [self.rdi, self.rsi, self.rdx]
    }

    #[inline(always)]
    fn system_call_arguments(&self) -> [u64; 6] {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9]
    }

    #[inline(always)]
    fn result(&self) -> u64 {
        self.rax
    }

    #[inline(always)]
    fn instruction(&self) -> u64 {
        self.rip
    }

    #[inline(always)]
    fn stack(&self) -> u64 {
        self.rsp
    }

    #[inline(always)]
    fn stack_at_entry(&self) -> u64 {
        self.rsp - 8
    }

    #[inline(always)]
    fn is_64_bit(&self) -> bool {
        self.cs as u16 == 0x33
    }
}
