//! AArch64: where probes go in its machine code, its registers, and its kernel's names for things.

mod calls;
mod exits;
mod flow;
mod instruction;
mod placement;
mod registers;
mod threads;

use std::time::Duration;

pub use calls::{RESULT_REGISTER, calls_through, place_after_call};
pub use exits::place_exits;
pub use flow::{flow_of, jumps_out_of, stub_slot};
pub use placement::place_probe;
pub use registers::*;
pub use threads::*;

use super::Hook;

/// As `uname` gives it.
pub const NAME: &str = "aarch64";
pub const DISPLAY_NAME: &str = "AArch64";
pub const ELF_MACHINE: u16 = object::elf::EM_AARCH64;
/// Those by which the loader writes a function's address into a slot.
pub const SLOT_RELOCATIONS: [u32; 2] = [object::elf::R_AARCH64_JUMP_SLOT, object::elf::R_AARCH64_GLOB_DAT];
pub const RED_ZONE_BYTES: u64 = 0;
/// The kernel's function for a system call is this prefix and the call's name.
pub const SYSTEM_CALL_PREFIX: &str = "__arm64_sys_";
/// Of a stub in the procedure linkage table, as far as it tells its slot.
pub const STUB_BYTES: u64 = 12;
/// The dynamic loader makes this call once it has mapped a program's libraries, and before it runs their code.
pub const LOADED_SYSTEM_CALL: u64 = 96;

/// Each with its program.
pub const FAULT_HOOKS: [(&str, Hook); 2] =
    [("on_fault", Hook::Function(c"handle_mm_fault")), ("on_write_protected", Hook::Function(c"do_wp_page"))];
/// The mean cost of a run of those and of the hook on new pages. A kprobe takes two exceptions.
pub const FAULT_HOOK_NS: f64 = 600.0;
/// Setting or removing a kprobe stops every CPU for a moment, so they go on and off no more often than this.
pub const FAULT_HOOK_CYCLE: Duration = Duration::from_secs(1);

/// Does nothing, with an instruction that the kernel emulates: a probe on it costs what a well-placed one does.
#[unsafe(naked)]
pub extern "C" fn empty_function() {
    std::arch::naked_asm!("ret");
}

/// Like [`empty_function`], beginning with an instruction that the kernel single-steps.
#[unsafe(naked)]
pub extern "C" fn stepped_function() {
    std::arch::naked_asm!("mov x0, x1", "ret");
}
