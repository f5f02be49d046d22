//! What a recording may hold. The writer stays within these and the reader refuses more.

use super::Fault;

/// Of one block, compressed or not.
pub const BLOCK_BYTES: usize = 256 << 20;
/// Linux allows a command line of 6 MiB.
pub const TEXT_BYTES: usize = 8 << 20;
/// Of a function's or a source file's name, which many stacks may show.
pub const NAME_BYTES: usize = 64 << 10;
pub const STACK_DEPTH: u32 = 1 << 16;
pub const FRAMES_AT_A_LOCATION: usize = 1024;
pub const ALLOCATORS: usize = 16;
pub const ALLOCATOR_NAME_BYTES: usize = 64;
pub const HOLDERS: usize = 4096;
pub const FIELDS: usize = 1024;

const FREE_BYTES: u64 = 256 << 20;
const BYTES_FOR_EACH_STORED: u64 = 512;
const MAX_BYTES: u64 = 64 << 30;

/// Bounds what a file may unpack to by its own size, so that a small one cannot cost much time or memory.
#[derive(Default)]
pub struct Allowance {
    earned: u64,
    spent: u64,
}

impl Allowance {
    pub fn earn(&mut self, stored_bytes: usize) {
        self.earned = (self.earned + stored_bytes as u64 * BYTES_FOR_EACH_STORED).min(MAX_BYTES - FREE_BYTES);
    }

    /// Fails unless that many more bytes could be spent.
    pub fn check(&self, bytes: usize) -> Result<(), Fault> {
        match self.spent.saturating_add(bytes as u64) <= FREE_BYTES + self.earned {
            true => Ok(()),
            false => Err(Fault::TooLarge("it unpacks to far more than a recording of its size")),
        }
    }

    pub fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        self.check(bytes)?;
        self.spent += bytes as u64;
        Ok(())
    }
}
