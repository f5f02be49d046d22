//! x86-64's calling conventions and system call numbers.

use core::arch::asm;
use core::mem::offset_of;

use alloctop_ebpf::arch::Registers;
use alloctop_ebpf::probe::NEVER_TAKEN;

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

/// `rbx`, `rbp`, and `r12` to `r15`.
pub type CalleeSaved = [u64; 6];

pub trait Convention {
    /// By its number in the instruction encoding; 0 for any other number. `self` must be a program's context.
    fn read(&self, register: u8) -> u64;
    fn instruction(&self) -> u64;
    fn stack(&self) -> u64;
    /// 1 if a jump with this condition is taken.
    fn takes_jump(&self, condition: u8) -> u64;
    fn callee_saved(&self) -> CalleeSaved;
    /// As they are after a return from a function that was entered with this stack pointer.
    fn return_from(&mut self, stack: u64, address: u64, saved: &CalleeSaved);
}

impl Convention for Registers {
    #[inline(always)]
    fn read(&self, register: u8) -> u64 {
        // The verifier allows only constant offsets into a context, which the compiler would merge into a variable one.
        macro_rules! by_number {
            ($($number:literal $name:ident)*) => {
                match register {
                    $($number => {
                        let value;
                        // SAFETY: the instruction reads one field of `self`.
                        unsafe {
                            asm!("{0} = *(u64 *)({1} + {2})", out(reg) value, in(reg) self, const offset_of!(Self, $name),
                                options(pure, readonly, nostack));
                        }
                        value
                    })*
                    _ => 0,
                }
            };
        }
        by_number!(0 rax 1 rcx 2 rdx 3 rbx 4 rsp 5 rbp 6 rsi 7 rdi 8 r8 9 r9 10 r10 11 r11 12 r12 13 r13 14 r14 15 r15)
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
    fn takes_jump(&self, condition: u8) -> u64 {
        let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| self.eflags >> bit & 1);
        let less = sign ^ overflow;
        // A bit for each pair of conditions, of which the odd one is the opposite of the even one.
        let met = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 | less << 6;
        let met = met | (less | zero) << 7;
        if condition == NEVER_TAKEN { 0 } else { (met >> (condition >> 1 & 7) ^ u64::from(condition)) & 1 }
    }

    #[inline(always)]
    fn callee_saved(&self) -> CalleeSaved {
        [self.rbx, self.rbp, self.r12, self.r13, self.r14, self.r15]
    }

    #[inline(always)]
    fn return_from(&mut self, stack: u64, address: u64, saved: &CalleeSaved) {
        [self.rbx, self.rbp, self.r12, self.r13, self.r14, self.r15] = *saved;
        (self.rip, self.rsp) = (address, stack + 8);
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
