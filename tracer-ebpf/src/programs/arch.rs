//! x86-64's calling conventions and system call numbers.

use core::mem::offset_of;

use alloctop_ebpf::event::Registers;

use crate::bpf::read_kernel;

pub const PAGE: u64 = 4096;

pub const MMAP: u64 = 9;
pub const MPROTECT: u64 = 10;
pub const MUNMAP: u64 = 11;
pub const BRK: u64 = 12;
pub const MREMAP: u64 = 25;
pub const MADVISE: u64 = 28;

pub const SYSTEM_CALL_NUMBER: u64 = offset_of!(Registers, orig_rax) as u64;
pub const INSTRUCTION_POINTER: u64 = offset_of!(Registers, rip) as u64;

/// Takes the place of the number while the kernel handles an exception.
pub const NOT_A_SYSTEM_CALL: u64 = u64::MAX;

/// Bits of a page fault's error code.
pub const FAULT_ON_PRESENT_PAGE: u64 = 1;
pub const FAULT_ON_WRITE: u64 = 2;

/// The least that the kernel puts on the stack to run a signal handler.
pub const SIGNAL_FRAME_BYTES: u64 = 1024;
/// The kernel's `k_sigaction`, which begins with the handler and the flags.
pub const SIGNAL_ACTION_BYTES: u64 = 32;
pub const STACK_POINTER: u64 = offset_of!(Registers, rsp) as u64;

pub trait Convention {
    fn call_arguments(&self) -> [u64; 3];
    /// By its place among the arguments, or 6 for the one that holds a result.
    fn scratch(&self, index: u8) -> Option<u64>;
    fn result(&self) -> u64;
    fn instruction(&self) -> u64;
    fn stack(&self) -> u64;
    /// Just after a return: what the stack pointer was when the function was entered.
    fn stack_at_entry(&self) -> u64;
}

impl Convention for Registers {
    #[inline(always)]
    fn call_arguments(&self) -> [u64; 3] {
        [self.rdi, self.rsi, self.rdx]
    }

    #[inline(always)]
    fn scratch(&self, index: u8) -> Option<u64> {
        // The verifier allows only constant offsets into a context, which the compiler would merge into a variable one.
        // SAFETY: a reference is valid for reads.
        let read = |register: &u64| unsafe { core::ptr::read_volatile(register) };
        let all = [&self.rdi, &self.rsi, &self.rdx, &self.rcx, &self.r8, &self.r9, &self.rax].map(read);
        (index < 7).then(|| all[crate::bpf::at_most::<6>(index.into())])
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
}

/// The arguments and the stack pointer of the system call whose registers are saved at this address; `None` for
/// 32-bit code, which numbers its calls differently. All the registers would take a third of the eBPF stack.
#[inline(always)]
pub fn system_call(registers: u64) -> Option<([u64; 6], u64)> {
    let [cs, _, rsp] = read_kernel::<[u64; 3]>(registers + offset_of!(Registers, cs) as u64);
    let [r10, r9, r8, _, _, rdx, rsi, rdi] = read_kernel::<[u64; 8]>(registers + offset_of!(Registers, r10) as u64);
    (cs as u16 == 0x33).then_some(([rdi, rsi, rdx, r10, r8, r9], rsp))
}
