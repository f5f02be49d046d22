//! A thread's descriptor begins at its thread pointer, and its thread-local variables lie below.

use object::elf;

/// Those by which the loader writes where a file's thread-local variables are.
pub const THREAD_INDEX_RELOCATION: u32 = elf::R_X86_64_DTPMOD64;
pub const THREAD_DISTANCE_RELOCATION: u32 = elf::R_X86_64_TPOFF64;
pub const THREAD_DESCRIPTOR_RELOCATION: u32 = elf::R_X86_64_TLSDESC;
/// From the thread pointer: to the address of the thread's table of blocks, and to the end of glibc's descriptor.
pub const THREAD_TABLE_OFFSET: u32 = 8;
pub const ABOVE_THREAD_POINTER: u64 = 2560;

/// From the thread pointer to the program's own block.
pub fn program_block_offset(bytes: u64, _alignment: u64) -> i64 {
    (bytes as i64).wrapping_neg()
}

/// glibc's descriptor has the list of robust mutexes. It begins with its own address, and has it again two words later.
pub fn thread_pointer(robust_list: u64, word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    const BEFORE_ROBUST_LIST: u64 = 1024;
    let mut places =
        (0..BEFORE_ROBUST_LIST).step_by(16).filter_map(|distance| (robust_list & !15).checked_sub(distance));
    places.find(|&place| word(place) == Some(place) && word(place + 16) == Some(place))
}
