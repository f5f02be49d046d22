//! What is asked and told of machine code, whatever the processor.

use std::ops::Range;

pub const MAX_ARGUMENTS: usize = 6;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Flow {
    /// The address of each instruction, in order.
    pub instructions: Vec<u64>,
    pub returns: Vec<u64>,
    pub jumps_out: Vec<Target>,
    pub has_calls: bool,
    pub has_computed_jumps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Code(u64),
    /// Whatever the loader has written into this slot of the global offset table.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "it jumps there only from a stub"))]
    Slot(u64),
}

impl Target {
    pub(super) fn code(self) -> Option<u64> {
        if let Self::Code(address) = self { Some(address) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    /// From the function's start.
    pub offset: u64,
    /// Words by which the stack has grown there.
    pub stack_words: u8,
    /// Where each argument that is read lies there.
    pub registers: [u8; MAX_ARGUMENTS],
    pub stepped: bool,
}

/// A function whose calls are to be seen to end.
#[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "its exits need only the start"))]
pub struct Entry {
    pub start: u64,
    /// Where its own probe sits.
    pub probe: u64,
    /// Its result is what it stores, and not only what it returns.
    pub has_result_in_memory: bool,
}

/// The file that the code is in.
pub trait Text {
    /// `None` unless all of them are executable.
    fn bytes(&self, addresses: Range<u64>) -> Option<&[u8]>;
    /// The bounds of the function around an address, if the file tells them.
    fn function(&mut self, address: u64) -> Option<Range<u64>>;
    /// Where a jump ends up in this file; `None` if in another.
    fn resolve(&self, target: Target) -> Option<u64>;
    /// Whether a jump to another function, with a second argument of 0, is one to `memset`.
    fn is_jump_to_memset(&self, from: u64, to: u64) -> bool;
    /// Whether a call that is given this address reports a corrupt heap, and aborts.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "every return has its probe there"))]
    fn is_fatal_message(&self, address: u64) -> bool;
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// One function, at address 0.
    pub struct Function(pub Vec<u8>);

    impl Text for Function {
        fn bytes(&self, addresses: Range<u64>) -> Option<&[u8]> {
            self.0.get(addresses.start as usize..addresses.end as usize)
        }

        fn function(&mut self, address: u64) -> Option<Range<u64>> {
            Some(0..self.0.len() as u64).filter(|all| all.contains(&address))
        }

        fn resolve(&self, target: Target) -> Option<u64> {
            target.code()
        }

        fn is_jump_to_memset(&self, _: u64, _: u64) -> bool {
            false
        }

        fn is_fatal_message(&self, _: u64) -> bool {
            false
        }
    }
}
