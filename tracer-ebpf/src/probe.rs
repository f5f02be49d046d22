//! What a probe on an allocator tells its program. The attach cookie is an index into a table of these.

use bytemuck::{Pod, Zeroable};

/// Distinct [`Probe`]s. Files that are built alike share theirs.
pub const MAX_PROBES: usize = 16384;

/// How a function takes its arguments and gives its result.
pub mod signature {
    /// `free(block)`
    pub const FREE: u8 = 0;
    /// `malloc(size)`, `calloc(count, size)`, `memalign(alignment, size)`
    pub const MALLOC: u8 = 1;
    /// `realloc(block, size)`, `reallocarray(block, count, size)`
    pub const REALLOC: u8 = 2;
    /// `posix_memalign(&block, alignment, size)`
    pub const POSIX_MEMALIGN: u8 = 3;
    /// `reallocf(block, size)`, which frees the block if it fails.
    pub const REALLOC_OR_FREE: u8 = 4;
    /// `xallocx(block, size)`, which leaves the block where it is and returns the size that it has then.
    pub const RESIZE: u8 = 5;
    /// `strdup` and its like, whose size is that of the text they return.
    pub const COPY_TEXT: u8 = 6;
    /// Like `MALLOC`, but it may run the program's handler, whose calls are the program's own.
    pub const NEW: u8 = 7;
    /// Frees blocks without naming them.
    pub const FREE_MANY: u8 = 8;
    /// No entry: a place from which a call is sure to return a known result.
    pub const EXIT: u8 = 9;

    /// PyTorch's report of an allocation or a free on a device, and that of a failure.
    pub const REPORT: u8 = 10;
    pub const REPORT_FAILURE: u8 = 11;
    /// OpenCL is asked for a buffer, and its caller has the result.
    pub const CREATE: u8 = 12;
    pub const CREATED: u8 = 13;
    pub const RETAIN: u8 = 14;
    pub const RELEASE: u8 = 15;
    /// Of an array of so many.
    pub const RELEASE_MANY: u8 = 16;

    #[inline(always)]
    pub fn allocates(signature: u8) -> bool {
        matches!(signature, MALLOC..=NEW)
    }
}

/// Registers go by their numbers in the instruction encoding. This one reads as zero.
pub const NO_REGISTER: u8 = u8::MAX;
/// The [`Probe::condition`] of anything but a conditional jump.
pub const NEVER_TAKEN: u8 = u8::MAX;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Probe {
    pub signature: u8,
    /// 1 if the kernel single-steps the instruction under the probe.
    pub stepped: u8,
    pub is_glibc: u8,
    /// Words by which the stack has grown between the function's entry and the probe.
    pub stack_words: u8,
    /// The registers that hold an entry's arguments.
    pub block: u8,
    pub count: u8,
    pub size: u8,
    pub reserved: u8,
    pub device: u8,
    pub unused: [u8; 2],
    /// Of the jump under an exit's probe, as the instruction encodes it.
    pub condition: u8,
    /// The allocator's own code: how far before the probe it starts, and its length. A `free` from there is not the
    /// program's. Both are 0 where that is not known.
    pub own_code_before: u32,
    pub own_code_length: u32,
    /// If the jump is not taken, and if it is.
    pub exits: [Exit; 2],
}

impl Probe {
    pub const EXIT: Self = Self {
        signature: signature::EXIT,
        stepped: 0,
        is_glibc: 0,
        stack_words: 0,
        block: NO_REGISTER,
        count: NO_REGISTER,
        size: NO_REGISTER,
        reserved: NO_REGISTER,
        device: NO_REGISTER,
        unused: [0; 2],
        condition: NEVER_TAKEN,
        own_code_before: 0,
        own_code_length: 0,
        exits: [Exit::NONE; 2],
    };
}

pub mod exit_kind {
    /// The call goes on to another probe.
    pub const NONE: u8 = 0;
    pub const RETURN: u8 = 1;
    /// It jumps to code that is not known, such as a hook.
    pub const TAIL_CALL: u8 = 2;
}

/// How a call ends, in terms of the registers at the probe.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Exit {
    pub kind: u8,
    /// A store that is still to come, as `posix_memalign` makes: the registers with the address and with the value.
    pub stores_to: u8,
    pub stores: u8,
    pub unused: u8,
    pub result: Operand,
    /// Where the return address lies, which tells whose exit this is.
    pub stack: Operand,
}

impl Exit {
    pub const NONE: Self = Self {
        kind: exit_kind::NONE,
        stores_to: NO_REGISTER,
        stores: NO_REGISTER,
        unused: 0,
        result: Operand::of(NO_REGISTER),
        stack: Operand::of(NO_REGISTER),
    };
}

/// A register plus a constant.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Operand {
    pub register: u8,
    pub unused: u8,
    pub offset: i16,
}

impl Operand {
    pub const fn of(register: u8) -> Self {
        Self { register, unused: 0, offset: 0 }
    }
}
