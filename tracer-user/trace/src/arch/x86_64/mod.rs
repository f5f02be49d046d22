//! x86-64: where probes go in its machine code, its registers, and its kernel's names for things.

mod calls;
mod exits;
mod flow;
mod graph;
mod placement;
mod registers;
mod results;

use std::ffi::CStr;

pub use calls::{RESULT_REGISTER, calls_through, place_after_call};
pub use exits::{Entry, place_exits};
pub use flow::{Target, flow_of, stub_slot};
pub use graph::Text;
pub use placement::{jumps_out_of, place_probe};
pub use registers::{
    CALLEE_SAVED, CFA_FROM_FRAME_POINTER, FRAME_POINTER, RETURN_ADDRESS, RETURN_ADDRESS_OFFSET, SAVED_BY_FRAME_POINTER,
    STACK_POINTER, UnwindRegisters, unwind_registers,
};

/// As `uname` gives it.
pub const NAME: &str = "x86_64";
pub const DISPLAY_NAME: &str = "x86-64";
pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;
/// Those by which the loader writes a function's address into a slot.
pub const SLOT_RELOCATIONS: [u32; 2] = [object::elf::R_X86_64_JUMP_SLOT, object::elf::R_X86_64_GLOB_DAT];
/// Those by which it writes where a file's thread-local variables are.
pub const THREAD_INDEX_RELOCATION: u32 = object::elf::R_X86_64_DTPMOD64;
pub const THREAD_DISTANCE_RELOCATION: u32 = object::elf::R_X86_64_TPOFF64;
/// A function that calls no other may keep this much below the stack pointer.
pub const RED_ZONE_BYTES: u64 = 128;
pub const PAGE_BYTES: u64 = 4096;
/// The kernel's function for a system call is this prefix and the call's name.
pub const SYSTEM_CALL_PREFIX: &str = "__x64_sys_";
/// Of a stub in the procedure linkage table.
pub const STUB_BYTES: u64 = 11;
/// For page faults in user mode, and in the kernel.
pub const FAULT_TRACEPOINTS: [&CStr; 2] = [c"page_fault_user", c"page_fault_kernel"];
/// The dynamic loader makes this call once it has mapped a program's libraries, and before it runs their code.
pub const LOADED_SYSTEM_CALL: u64 = 218;

/// Does nothing, beginning with an instruction that the kernel emulates: a probe on it costs what a well-placed one
/// does.
#[unsafe(naked)]
pub extern "C" fn empty_function() {
    std::arch::naked_asm!("push rbp", "pop rbp", "ret");
}

/// Like [`empty_function`], beginning with an instruction that the kernel single-steps.
#[unsafe(naked)]
pub extern "C" fn stepped_function() {
    std::arch::naked_asm!("mov rax, rdi", "ret");
}
