//! x86-64's calling conventions, system call numbers and page faults.

use core::mem::offset_of;

use alloctop_ebpf::arch::Registers;
use alloctop_ebpf::probe::NEVER_TAKEN;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use super::{Convention, word_of_context};
use crate::bpf::{argument, read_kernel, read_user};
use crate::faults;

pub const MMAP: u64 = 9;
pub const MPROTECT: u64 = 10;
pub const MUNMAP: u64 = 11;
pub const BRK: u64 = 12;
pub const MREMAP: u64 = 25;
pub const MADVISE: u64 = 28;

pub const SYSTEM_CALL_NUMBER: u64 = offset_of!(Registers, orig_rax) as u64;
pub const INSTRUCTION_POINTER: u64 = offset_of!(Registers, rip) as u64;

/// `rbx`, `rbp`, and `r12` to `r15`.
pub type CalleeSaved = [u64; 6];

impl Convention for Registers {
    #[inline(always)]
    fn read(&self, register: u8) -> u64 {
        macro_rules! by_number {
            ($($number:literal $name:ident)*) => {
                match register {
                    $($number => word_of_context!(self, offset_of!(Self, $name)),)*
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
    fn return_address(&self, stack: u64) -> u64 {
        read_user(stack)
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

/// Whether the call that was entered with this stack pointer is still running.
#[inline(always)]
pub fn is_on_stack(stack: u64, returns_to: u64) -> bool {
    read_user::<u64>(stack) == returns_to
}

#[inline(always)]
pub fn system_call_number(registers: u64) -> u64 {
    read_kernel(registers + SYSTEM_CALL_NUMBER)
}

/// The arguments and the stack pointer of the system call whose registers are saved at this address; `None` for
/// 32-bit code, which numbers its calls differently. All the registers would take a third of the eBPF stack.
#[inline(always)]
pub fn system_call(registers: u64) -> Option<([u64; 6], u64)> {
    let [cs, _, rsp] = read_kernel::<[u64; 3]>(registers + offset_of!(Registers, cs) as u64);
    let [r10, r9, r8, _, _, rdx, rsi, rdi] = read_kernel::<[u64; 8]>(registers + offset_of!(Registers, r10) as u64);
    (cs as u16 == 0x33).then_some(([rdi, rsi, rdx, r10, r8, r9], rsp))
}

#[raw_tracepoint]
fn on_user_fault(context: RawTracePointContext) -> u32 {
    note_fault(&context, false);
    0
}

#[raw_tracepoint]
fn on_kernel_fault(context: RawTracePointContext) -> u32 {
    note_fault(&context, true);
    0
}

#[inline(always)]
fn note_fault(context: &RawTracePointContext, in_kernel: bool) {
    const PRESENT: u64 = 1;
    const WRITE: u64 = 2;
    let (address, error) = (argument::<0>(context), argument::<2>(context));
    faults::note(address, (error & WRITE != 0).then_some(error & PRESENT != 0), in_kernel);
}
