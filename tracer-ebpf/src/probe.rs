//! What a probe on an allocator tells its program, through the attach cookie.

/// How a function takes its arguments and gives its result.
pub mod signature {
    /// `free(block)`
    pub const FREE: u8 = 0;
    /// `malloc(size)`, `valloc`, `pvalloc`
    pub const MALLOC: u8 = 1;
    /// `calloc(count, size)`
    pub const CALLOC: u8 = 2;
    /// `realloc(block, size)`
    pub const REALLOC: u8 = 3;
    /// `reallocarray(block, count, size)`
    pub const REALLOCARRAY: u8 = 4;
    /// `memalign(alignment, size)`, `aligned_alloc`
    pub const MEMALIGN: u8 = 5;
    /// `posix_memalign(&block, alignment, size)`
    pub const POSIX_MEMALIGN: u8 = 6;

    // glibc has none of the rest.

    /// `reallocf(block, size)`, which frees the block if it fails.
    pub const REALLOC_OR_FREE: u8 = 7;
    /// `xallocx(block, size)`, which leaves the block where it is and returns the size that it has then.
    pub const RESIZE: u8 = 8;
    /// `strdup` and its like, whose size is that of the text they return.
    pub const COPY_TEXT: u8 = 9;
    /// Like `MALLOC`, but it may throw.
    pub const NEW: u8 = 10;
    /// A `ret` that may end a `NEW`.
    pub const EXIT_OF_NEW: u8 = 11;
    /// Frees blocks without naming them.
    pub const FREE_MANY: u8 = 12;

    #[inline(always)]
    pub fn has_return_probe(signature: u8) -> bool {
        matches!(signature, MALLOC..=COPY_TEXT)
    }
}

/// For glibc.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cookie {
    pub signature: u8,
    /// Words by which the stack has grown between the function's entry and the probe.
    pub stack_words: u8,
    /// The allocator's own code: how far before the probe it starts, and its length. 24 bits each.
    /// A call from there is one that the allocator makes of itself.
    pub own_code_before: u32,
    pub own_code_length: u32,
}

impl Cookie {
    #[inline(always)]
    pub fn pack(self) -> u64 {
        u64::from(self.signature)
            | u64::from(self.stack_words) << 8
            | u64::from(self.own_code_before) << 16
            | u64::from(self.own_code_length) << 40
    }

    #[inline(always)]
    pub fn unpack(bits: u64) -> Self {
        Self {
            signature: bits as u8,
            stack_words: (bits >> 8) as u8,
            own_code_before: (bits >> 16) as u32 & 0xff_ffff,
            own_code_length: (bits >> 40) as u32,
        }
    }
}

pub const NO_REGISTER: u8 = u8::MAX;

/// For the other allocators. A register is given by its place among the arguments, or 6 for that of the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub signature: u8,
    /// As in [`Cookie`].
    pub stack_words: u8,
    /// 1 if the kernel single-steps the instruction under the probe.
    pub stepped: u8,
    pub block: u8,
    pub count: u8,
    pub size: u8,
}

impl Shape {
    pub const NO_ARGUMENTS: Self =
        Self { signature: 0, stack_words: 0, stepped: 0, block: NO_REGISTER, count: NO_REGISTER, size: NO_REGISTER };

    #[inline(always)]
    pub fn pack(self) -> u64 {
        u64::from_le_bytes([self.signature, self.stack_words, self.stepped, self.block, self.count, self.size, 0, 0])
    }

    #[inline(always)]
    pub fn unpack(bits: u64) -> Self {
        let [signature, stack_words, stepped, block, count, size, ..] = bits.to_le_bytes();
        Self { signature, stack_words, stepped, block, count, size }
    }
}
