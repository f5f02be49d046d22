//! AArch64's calling conventions, system call numbers and page faults.

use core::mem::offset_of;

use alloctop_ebpf::arch::{Registers, without_signature};
use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;

use super::{Convention, word_of_context};
use crate::bpf::{argument, read_kernel, read_user, saved_registers};
use crate::faults;

pub const BRK: u64 = 214;
pub const MUNMAP: u64 = 215;
pub const MREMAP: u64 = 216;
pub const MMAP: u64 = 222;
pub const MPROTECT: u64 = 226;
pub const MADVISE: u64 = 233;

pub const INSTRUCTION_POINTER: u64 = offset_of!(Registers, pc) as u64;
/// These follow the user's registers in `pt_regs`. A call's result replaces its first argument.
const FIRST_ARGUMENT: u64 = size_of::<Registers>() as u64;
pub const SYSTEM_CALL_NUMBER: u64 = FIRST_ARGUMENT + 8;
const FRAME_POINTER: u64 = 29 * 8;

/// An exit's probe sits on the return itself, where the caller's registers are all back.
pub type CalleeSaved = [u64; 0];

impl Convention for Registers {
    #[inline(always)]
    fn read(&self, register: u8) -> u64 {
        macro_rules! by_number {
            ($($number:literal)*) => {
                match register {
                    $($number => word_of_context!(self, $number * 8),)*
                    _ => 0,
                }
            };
        }
        by_number!(0 1 2 3 4 5 6 7 19 20 21 22 23 24 31)
    }

    #[inline(always)]
    fn instruction(&self) -> u64 {
        self.pc
    }

    #[inline(always)]
    fn stack(&self) -> u64 {
        self.sp
    }

    #[inline(always)]
    fn return_address(&self, _: u64) -> u64 {
        without_signature(self.x[30])
    }

    #[inline(always)]
    fn takes_jump(&self, _: u8) -> u64 {
        0
    }

    #[inline(always)]
    fn callee_saved(&self) -> CalleeSaved {
        []
    }

    #[inline(always)]
    fn return_from(&mut self, stack: u64, address: u64, _: &CalleeSaved) {
        (self.pc, self.sp) = (address, stack);
    }
}

/// Whether the call that was entered with this stack pointer is still running.
#[inline(always)]
pub fn is_on_stack(stack: u64, returns_to: u64) -> bool {
    has_frame_record(stack, returns_to) != 0
}

/// A function saves its return address where it likes, but the chain of frame pointers leads there.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn has_frame_record(stack: u64, returns_to: u64) -> u64 {
    const MAX_FRAMES: usize = 32;
    let mut record: u64 = read_kernel(saved_registers() + FRAME_POINTER);
    for _ in 0..MAX_FRAMES {
        if record.wrapping_sub(1) >= stack {
            break;
        }
        let [next, address] = read_user::<[u64; 2]>(record);
        if without_signature(address) == returns_to {
            return 1;
        }
        record = next;
    }
    0
}

#[inline(always)]
pub fn system_call_number(registers: u64) -> u64 {
    read_kernel::<i32>(registers + SYSTEM_CALL_NUMBER) as u64
}

/// The arguments and the stack pointer of the system call whose registers are saved at this address; `None` for
/// 32-bit code, which numbers its calls differently.
#[inline(always)]
pub fn system_call(registers: u64) -> Option<([u64; 6], u64)> {
    const IS_32_BIT: u64 = 1 << 4;
    let [sp, _, pstate, first] = read_kernel::<[u64; 4]>(registers + offset_of!(Registers, sp) as u64);
    let [second, third, fourth, fifth, sixth] = read_kernel::<[u64; 5]>(registers + 8);
    (pstate & IS_32_BIT == 0).then_some(([first, second, third, fourth, fifth, sixth], sp))
}

/// On `handle_mm_fault`, since most kernels have no tracepoint for faults here.
#[kprobe]
fn on_fault(context: ProbeContext) -> u32 {
    const WRITE: u64 = 1;
    const USER: u64 = 0x40;
    let (address, flags, registers) = (argument::<1>(&context), argument::<2>(&context), argument::<3>(&context));
    // Without registers, the kernel is only fetching pages, as for mlock.
    if registers != 0 {
        faults::note(address, (flags & WRITE != 0).then_some(false), flags & USER == 0);
    }
    0
}

/// On `do_wp_page`, which the same fault goes on to if its page is present.
#[kprobe]
fn on_write_protected(_context: ProbeContext) -> u32 {
    faults::note_present();
    0
}
