mod exits;
mod flow;
mod graph;
mod placement;
mod results;

use alloctop_ebpf::event::Registers;
pub use exits::{Entry, place_exits};
pub use flow::{Flow, Target, flow_of, stub_slot};
pub use graph::Text;
pub use placement::{Placement, jumps_out_of, place_probe};

pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;
/// Those by which the loader writes a function's address into a slot.
pub const SLOT_RELOCATIONS: [u32; 2] = [object::elf::R_X86_64_JUMP_SLOT, object::elf::R_X86_64_GLOB_DAT];
pub const PAGE_BYTES: u64 = 4096;
/// The kernel's function for a system call is this prefix and the call's name.
pub const SYSTEM_CALL_PREFIX: &str = "__x64_sys_";
/// The dynamic loader makes this call once it has mapped a program's libraries, and before it runs their code.
pub const LOADED_SYSTEM_CALL: u64 = 218;

/// Does nothing, beginning with an instruction that the kernel emulates: a probe on it costs what a well-placed one does.
#[unsafe(naked)]
pub extern "C" fn empty_function() {
    std::arch::naked_asm!("push rbp", "pop rbp", "ret");
}

/// As instructions encode it, and as [`alloctop_ebpf::probe::Probe`] names it.
fn register_number(register: iced_x86::Register) -> u8 {
    if register.is_gpr() { register.full_register().number() as u8 } else { alloctop_ebpf::probe::NO_REGISTER }
}

/// Registers in DWARF's numbering.
pub type UnwindRegisters = [u64; 17];
pub const FRAME_POINTER: usize = 6;
pub const STACK_POINTER: usize = 7;
pub const RETURN_ADDRESS: usize = 16;
pub const CALLEE_SAVED: [usize; 6] = [3, FRAME_POINTER, 12, 13, 14, 15];

pub fn unwind_registers(r: &Registers) -> UnwindRegisters {
    [
        r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15,
        r.rip,
    ]
}

/// Like [`empty_function`], beginning with an instruction that the kernel single-steps.
#[unsafe(naked)]
pub extern "C" fn stepped_function() {
    std::arch::naked_asm!("mov rax, rdi", "ret");
}
