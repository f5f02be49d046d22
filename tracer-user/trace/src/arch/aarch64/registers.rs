//! The registers, as an unwinder needs them.

use alloctop_ebpf::arch::Registers;

/// In DWARF's numbering.
pub type UnwindRegisters = [u64; 33];
pub const FRAME_POINTER: usize = 29;
pub const RETURN_ADDRESS: usize = 30;
pub const STACK_POINTER: usize = 31;
pub const PROGRAM_COUNTER: usize = 32;
pub const CALLEE_SAVED: [usize; 11] = [19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FRAME_POINTER];
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// Every function that calls keeps one, and points it anywhere in its frame. So it tells nothing of the caller's stack
/// pointer, which the caller's own frame pointer then has to.
pub const HAS_FRAME_RECORDS: bool = true;

pub fn unwind_registers(&Registers { x, sp, pc, .. }: &Registers) -> UnwindRegisters {
    std::array::from_fn(|number| x.get(number).copied().unwrap_or(if number == STACK_POINTER { sp } else { pc }))
}

/// Those of the code that a signal has interrupted, if these are the ones with which its handler returns. The kernel's
/// code there has no unwind table, but it repeats two of the saved registers where the frame pointer points.
pub fn interrupted(registers: &UnwindRegisters, word: impl Fn(u64) -> Option<u64>) -> Option<UnwindRegisters> {
    /// Past `siginfo_t`, the start of `ucontext_t` and the fault's address.
    const SAVED: u64 = 128 + 176 + 8;
    let (saved, record) = (registers[STACK_POINTER].checked_add(SAVED)?, registers[FRAME_POINTER]);
    let before: Vec<_> =
        (0..registers.len() as u64).map(|number| word(saved.wrapping_add(number * 8))).collect::<Option<_>>()?;
    let is_repeated = [word(record)?, word(record.wrapping_add(8))?] == before[FRAME_POINTER..=RETURN_ADDRESS];
    before.try_into().ok().filter(|_| is_repeated && record.wrapping_sub(saved) > 4096)
}
