//! x86-64: where probes go in its machine code, its registers, and its kernel's names for things.

mod calls;
mod exits;
mod flow;
mod graph;
mod placement;
mod registers;
mod results;
mod threads;

use std::time::Duration;

pub use calls::{RESULT_REGISTER, calls_through, place_after_call};
pub use exits::place_exits;
pub use flow::{flow_of, stub_slot};
pub use placement::{jumps_out_of, place_probe};
pub use registers::*;
pub use threads::*;

use super::Hook;

/// As `uname` gives it.
pub const NAME: &str = "x86_64";
pub const DISPLAY_NAME: &str = "x86-64";
pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;
/// Those by which the loader writes a function's address into a slot.
pub const SLOT_RELOCATIONS: [u32; 2] = [object::elf::R_X86_64_JUMP_SLOT, object::elf::R_X86_64_GLOB_DAT];
/// A function that calls no other may keep this much below the stack pointer.
pub const RED_ZONE_BYTES: u64 = 128;
/// The kernel's function for a system call is this prefix and the call's name.
pub const SYSTEM_CALL_PREFIX: &str = "__x64_sys_";
/// Of a stub in the procedure linkage table.
pub const STUB_BYTES: u64 = 11;
/// The dynamic loader makes this call once it has mapped a program's libraries, and before it runs their code.
pub const LOADED_SYSTEM_CALL: u64 = 218;

/// Each with its program.
pub const FAULT_HOOKS: [(&str, Hook); 2] = [
    ("on_user_fault", Hook::Tracepoint(c"page_fault_user")),
    ("on_kernel_fault", Hook::Tracepoint(c"page_fault_kernel")),
];
/// The mean cost of a run of those and of the hook on new pages.
pub const FAULT_HOOK_NS: f64 = 110.0;
/// They go on and off no more often than this.
pub const FAULT_HOOK_CYCLE: Duration = Duration::from_millis(100);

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
