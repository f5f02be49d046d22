//! Room for records that are too large for the stack.
//!
//! A uprobe's program can be preempted, so a buffer for each CPU would not do: a slot is claimed and given back.

use alloctop_ebpf::event::{Event, MOST_PYTHON_FRAMES, MOST_STACK_BYTES, Sample};
use alloctop_ebpf::python::PythonFrame;

use crate::bpf::{cpu, swap};
use crate::code::PathWalk;
use crate::maps::{SCRATCH, value};
use crate::python::PythonWalk;

pub const PYTHON_BYTES: usize = MOST_PYTHON_FRAMES * size_of::<PythonFrame>();

/// Small fields come first. Past 32 KiB each field's address takes a register, and those spill to the stack, of
/// which a whole chain of calls may use only 512 bytes.
#[repr(C)]
pub struct Scratch {
    claimed: u64,
    pub path: PathWalk,
    pub python: PythonWalk,
    pub record: SampledEvent,
}

#[repr(C)]
pub struct SampledEvent {
    pub event: Event,
    pub sample: Sample,
    /// The Python frames, and right after them the stack.
    pub body: [u8; PYTHON_BYTES + MOST_STACK_BYTES],
}

#[inline(always)]
pub fn slot(index: u64) -> Option<&'static mut Scratch> {
    value(SCRATCH.get_ptr_mut(index as u32))
}

/// Runs `work` with the index of a slot, unless the few that are tried are all in use.
///
/// A slot is never passed as `&mut`: the compiler would take it that the global functions leave it alone.
#[inline(always)]
pub fn with_scratch<T>(work: impl FnOnce(u64) -> Option<T>) -> Option<T> {
    let index = claim_scratch();
    let result = work(index);
    swap(&mut slot(index)?.claimed, 0);
    result
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn claim_scratch() -> u64 {
    let first = cpu() * 2;
    for attempt in 0..8 {
        let index = u64::from((first + attempt) & (option!(scratch_slots) - 1));
        if slot(index).is_some_and(|scratch| swap(&mut scratch.claimed, 1) == 0) {
            return index;
        }
    }
    u64::MAX
}
