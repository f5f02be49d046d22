//! Room for records that are too large for the stack.
//!
//! A uprobe's program can be preempted, so a buffer for each CPU would not do: a slot is claimed and given back.

use alloctop_ebpf::event::{Event, MAX_PYTHON_FRAMES, MAX_STACK_BYTES, Sample};
use alloctop_ebpf::lifecycle::{CodeEvent, MAX_PATH_BYTES};
use alloctop_ebpf::python::{MAX_TEXT_BYTES, OBJECT_BYTES, ObjectHeader, PythonFrame, PythonLayout, Text};
use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;

use crate::bpf::{add, at_most, copy_user, cpu, reread};
use crate::maps::value;

pub const PYTHON_BYTES: usize = MAX_PYTHON_FRAMES * size_of::<PythonFrame>();
/// Of one component of a path.
pub const MAX_NAME_BYTES: usize = 256;
/// This much of each end of a text is hashed.
pub const PIECE_BYTES: usize = 128;

/// The loader sets the number of slots.
#[btf_map]
static SCRATCH: Array<Scratch, 1> = Array::new();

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
    pub body: [u8; PYTHON_BYTES + MAX_STACK_BYTES],
}

#[repr(C)]
pub struct PathWalk {
    pub record: CodeRecord,
    pub used: u64,
    pub dentry: u64,
    pub mount: u64,
    pub root_dentry: u64,
    pub root_mount: u64,
}

#[repr(C)]
pub struct CodeRecord {
    pub code: CodeEvent,
    pub path: [u8; MAX_PATH_BYTES + MAX_NAME_BYTES],
}

#[repr(C)]
pub struct PythonWalk {
    pub layout: PythonLayout,
    pub thread_pointer: u64,
    pub interpreter: u64,
    pub thread: u64,
    pub frame: u64,
    pub cframe: u64,
    pub object: Object,
    pub code: CodeTexts,
}

/// The start of a frame or code object: one read costs less than one for each field.
#[repr(C, align(8))]
pub struct Object([u8; OBJECT_BYTES]);

impl Object {
    #[inline(always)]
    pub fn get<T: bytemuck::Pod>(&self, offset: u32) -> T {
        let offset = at_most::<{ OBJECT_BYTES - 8 }>(offset.into()) & !(size_of::<T>() - 1);
        // SAFETY: `T` is at most a word, and the offset is aligned and leaves room for one.
        unsafe { self.0.as_ptr().add(offset).cast::<T>().read() }
    }

    /// Reads no further than the field at `last`, since the object may end with its page.
    #[inline(always)]
    pub fn load(&mut self, address: u64, last: u32) -> bool {
        copy_user(&mut self.0[..at_most::<OBJECT_BYTES>(u64::from(last & !7) + 8)], address)
    }
}

#[repr(C)]
pub struct CodeTexts {
    /// By part; a power of two, for the verifier.
    pub objects: [u64; 4],
    pub header: ObjectHeader,
    pub piece: [u64; PIECE_BYTES / 8],
    pub record: TextRecord,
}

#[repr(C)]
pub struct TextRecord {
    pub text: Text,
    pub bytes: [u8; MAX_TEXT_BYTES],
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
    add(&mut slot(index)?.claimed, u64::MAX);
    result
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn claim_scratch() -> u64 {
    let first = cpu() * 2;
    for attempt in 0..8 {
        let index = u64::from((first + attempt) & (option!(scratch_slots) - 1));
        let Some(Scratch { claimed, .. }) = slot(index) else { break };
        // Of two that add at once, the later cannot read 1.
        add(claimed, 1);
        if reread(claimed) == 1 {
            return index;
        }
        add(claimed, u64::MAX);
    }
    u64::MAX
}
