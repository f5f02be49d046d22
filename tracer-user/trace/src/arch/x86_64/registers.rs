//! The two numberings of the registers: that of instructions, and DWARF's.

use alloctop_ebpf::arch::Registers;

/// As instructions encode it, and as [`alloctop_ebpf::probe::Probe`] names it.
pub(super) fn register_number(register: iced_x86::Register) -> u8 {
    if register.is_gpr() { register.full_register().number() as u8 } else { alloctop_ebpf::probe::NO_REGISTER }
}

/// Registers in DWARF's numbering.
pub type UnwindRegisters = [u64; 17];
pub const FRAME_POINTER: usize = 6;
pub const STACK_POINTER: usize = 7;
pub const RETURN_ADDRESS: usize = 16;
pub const PROGRAM_COUNTER: usize = RETURN_ADDRESS;
pub const CALLEE_SAVED: [usize; 6] = [3, FRAME_POINTER, 12, 13, 14, 15];
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;

/// Few functions keep a frame pointer, and then it points just below the return address.
pub const HAS_FRAME_RECORDS: bool = false;

pub fn unwind_registers(r: &Registers) -> UnwindRegisters {
    [
        r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15,
        r.rip,
    ]
}

/// Those of the code that a signal has interrupted, where no unwind table tells them. Here the C library has one.
pub fn interrupted(_: &UnwindRegisters, _: impl Fn(u64) -> Option<u64>) -> Option<UnwindRegisters> {
    None
}
