//! The two numberings of the registers: that of instructions, and DWARF's.

use alloctop_ebpf::arch::Registers;

/// As instructions encode it, and as [`alloctop_ebpf::probe::Probe`] names it.
pub fn register_number(register: iced_x86::Register) -> u8 {
    if register.is_gpr() { register.full_register().number() as u8 } else { alloctop_ebpf::probe::NO_REGISTER }
}

/// Registers in DWARF's numbering.
pub type UnwindRegisters = [u64; 17];
pub const FRAME_POINTER: usize = 6;
pub const STACK_POINTER: usize = 7;
pub const RETURN_ADDRESS: usize = 16;
pub const CALLEE_SAVED: [usize; 6] = [3, FRAME_POINTER, 12, 13, 14, 15];

/// From the frame's address, or CFA: where a call leaves its return address, and where a frame pointer's frame is.
pub const RETURN_ADDRESS_OFFSET: i64 = -8;
pub const CFA_FROM_FRAME_POINTER: i32 = 16;
/// For each of [`CALLEE_SAVED`], where such a frame keeps it; 0 if it does not.
pub const SAVED_BY_FRAME_POINTER: [i16; CALLEE_SAVED.len()] = [0, -16, 0, 0, 0, 0];

pub fn unwind_registers(r: &Registers) -> UnwindRegisters {
    [
        r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15,
        r.rip,
    ]
}
