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
}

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
