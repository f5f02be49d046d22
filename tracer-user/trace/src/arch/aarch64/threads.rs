//! A thread's descriptor lies below its thread pointer, and its thread-local variables above.

use object::elf;

/// Those by which the loader writes where a file's thread-local variables are.
pub const THREAD_INDEX_RELOCATION: u32 = elf::R_AARCH64_TLS_DTPMOD;
pub const THREAD_DISTANCE_RELOCATION: u32 = elf::R_AARCH64_TLS_TPREL;
pub const THREAD_DESCRIPTOR_RELOCATION: u32 = elf::R_AARCH64_TLSDESC;
/// From the thread pointer: to the address of the thread's table of blocks, and to the usual end of its mapping.
pub const THREAD_TABLE_OFFSET: u32 = 0;
pub const ABOVE_THREAD_POINTER: u64 = 8 << 10;
const CONTROL_BYTES: u64 = 16;

/// From the thread pointer to the program's own block.
pub fn program_block_offset(_bytes: u64, alignment: u64) -> i64 {
    CONTROL_BYTES.max(alignment) as i64
}

/// glibc's descriptor has the list of robust mutexes. The thread pointer leads to the table of blocks, whose first one
/// lies right behind it.
pub fn thread_pointer(robust_list: u64, word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    const LARGEST_DESCRIPTOR: u64 = 4096;
    let first_block = |place| word(word(place)?.checked_add(16)?)?.checked_sub(place);
    let mut places =
        (0..LARGEST_DESCRIPTOR).step_by(16).filter_map(|distance| (robust_list & !15).checked_add(distance));
    places.find(|&place| {
        first_block(place).is_some_and(|it| it.is_power_of_two() && (CONTROL_BYTES..=4096).contains(&it))
    })
}
