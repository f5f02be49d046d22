//! The allocator calls that a thread has entered and not yet left.

use alloctop_ebpf::arch::Registers;
use alloctop_ebpf::probe::signature;
use bytemuck::Zeroable;

use crate::arch::{self, CalleeSaved, Convention};
use crate::bpf::at_most;

/// A `new` can call another, a signal handler can call the allocator while the thread is inside it, and a longjmp or
/// an exception can abandon a call.
pub const MAX_CALLS: usize = 4;
/// An allocator makes fewer calls of itself than this. An older call has been abandoned, whatever the stack looks like.
const MAX_NESTED: u32 = 64;

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Calls {
    open: [Call; MAX_CALLS],
    /// The stack pointer at the entry of the one that ended last, and its index.
    closed_stack: u64,
    closed: u32,
    /// Allocating calls that the thread has entered.
    pub entered: u32,
    /// The block that the thread was last given, since it last entered a `new`.
    pub last_block: u64,
    /// The last call jumped to unknown code, and no other has ended since.
    pub was_tail_call: u64,
    /// The last free, of an allocator whose entry points pass blocks on to one another.
    pub free: Frame,
    pub freed: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Frame {
    /// The stack pointer at the call's entry; 0 if there is none.
    pub stack: u64,
    pub returns_to: u64,
    /// The address of the probe that saw it.
    pub probe: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Call {
    pub frame: Frame,
    pub size: u64,
    /// The block that realloc was given, or where posix_memalign puts its result.
    pub pointer: u64,
    /// The caller's, from which its stack is unwound.
    pub registers: CalleeSaved,
    /// [`Calls::entered`] at its entry.
    pub serial: u32,
    pub signature: u32,
}

impl Frame {
    #[inline(always)]
    fn is_on_stack(&self) -> bool {
        arch::is_on_stack(self.stack, self.returns_to)
    }

    /// Whether code with this stack pointer was called by it, and not by a signal handler that interrupted it.
    #[inline(always)]
    pub fn encloses(&self, stack: u64, within: u64) -> bool {
        self.stack.wrapping_sub(stack) < within && self.is_on_stack()
    }
}

impl Calls {
    /// With `in_new`, a `new` counts as the allocator too.
    #[inline(always)]
    pub fn enclose(&self, stack: u64, within: u64, in_new: bool) -> bool {
        self.open.iter().any(|call| {
            call.frame.stack > stack
                && (in_new || call.signature != signature::NEW.into())
                && self.entered.wrapping_sub(call.serial) < MAX_NESTED
                && call.frame.encloses(stack, within)
        })
    }

    /// The index of the call that was entered with this stack pointer.
    #[inline(always)]
    pub fn find(&self, stack: u64) -> Option<usize> {
        self.open.iter().position(|call| call.frame.stack == stack)
    }

    /// A vacant index, or else that of an abandoned call, or else the oldest.
    #[inline(always)]
    pub fn free_index(&self) -> usize {
        let abandoned = || self.open.iter().position(|call| !call.frame.is_on_stack());
        self.find(0).or_else(abandoned).unwrap_or_else(|| {
            let age = |index: &usize| self.entered.wrapping_sub(self.open[*index].serial);
            (0..MAX_CALLS).max_by_key(age).unwrap_or(0)
        })
    }

    #[inline(always)]
    pub fn at(&mut self, index: usize) -> &mut Call {
        &mut self.open[at_most::<{ MAX_CALLS - 1 }>(index as u64)]
    }

    #[inline(always)]
    pub fn close(&mut self, index: usize) {
        self.closed_stack = core::mem::take(&mut self.at(index).frame.stack);
        self.closed = index as u32;
    }

    /// Makes the registers those that the last call's caller will have once it has returned.
    #[inline(always)]
    pub fn unwind_last(&mut self, registers: &mut Registers) {
        let (stack, call) = (self.closed_stack, self.at(self.closed as usize));
        registers.return_from(stack, call.frame.returns_to, &call.registers);
    }
}
