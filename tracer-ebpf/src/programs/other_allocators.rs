//! The probes on every allocator but glibc's. They are programs of their own, so that glibc's calls pay nothing for
//! what these need: arguments in any register, entry points that call one another, and functions that throw.

use alloctop_ebpf::event::{Event, Registers, flag, kind};
use alloctop_ebpf::probe::{Shape, signature};
use alloctop_ebpf::state::{Process, tuning};
use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::{bpf_get_attach_cookie, bpf_probe_read_user_str};
use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use bytemuck::Zeroable;

use crate::allocator::{self, product, registers};
use crate::arch::{Convention, SIGNAL_FRAME_BYTES};
use crate::bpf::{at_most, read_user};
use crate::maps::{Thread, current_process, current_thread, tuned};
use crate::scratch::{slot, with_scratch};
use crate::{python, report, returns};

/// A thread's calls that have no return probe, and so are never known for sure to have ended.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct OpenCalls {
    /// A `new` and its size. There are two, since one may call another.
    news: [(Frame, u64); 2],
    free: Frame,
    freed: u64,
    free_probe: u64,
    /// The block that the thread was last given, since it last entered a `new`.
    pub last_block: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
struct Frame {
    /// The stack pointer at its entry; 0 while this place is empty.
    stack: u64,
    returns_to: u64,
}

impl Frame {
    #[inline(always)]
    fn encloses(&self, stack: u64, within: u64) -> bool {
        self.stack.wrapping_sub(stack) < within && read_user::<u64>(self.stack) == self.returns_to
    }
}

impl OpenCalls {
    #[inline(always)]
    pub fn is_inside_new(&self, stack: u64, within: u64) -> bool {
        self.news.iter().any(|(frame, _)| frame.encloses(stack, within))
    }
}

#[uprobe]
fn other_entry(context: ProbeContext) -> u32 {
    // SAFETY: the helper gets this program's own context.
    enter(registers(&context), Shape::unpack(unsafe { bpf_get_attach_cookie(context.as_ptr()) }));
    0
}

#[uretprobe]
fn other_return(context: RetProbeContext) -> u32 {
    allocator::leave::<true>(registers(&context));
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
extern "C" fn other_session(context: *mut core::ffi::c_void) -> u32 {
    let context = ProbeContext::new(context);
    // SAFETY: the helper gets this program's own context.
    let shape = || Shape::unpack(unsafe { bpf_get_attach_cookie(context.as_ptr()) });
    let registers = registers(&context);
    // Only these have sessions, and the rest of `enter` need not be verified for them.
    let with_return = || Some(shape()).filter(|shape| signature::has_return_probe(shape.signature));
    returns::session(&context, || enter(registers, with_return()?), || allocator::leave::<true>(registers))
}

#[inline(always)]
fn enter(registers: &Registers, shape: Shape) -> Option<()> {
    let process = current_process()?;
    if shape.stepped != 0 {
        process.probe_hits += tuned(tuning::HITS_IN_A_STEP);
    }
    let thread = current_thread().or_else(|| report::lose_call(process))?;
    let stack = registers.stack() + u64::from(shape.stack_words) * 8;
    let block = registers.scratch(shape.block).unwrap_or(0);
    let size = registers.scratch(shape.size).unwrap_or(0);
    let size = registers.scratch(shape.count).map_or(size, |count| product(count, size));
    if signature::has_return_probe(shape.signature) {
        return allocator::begin(thread, stack, shape.signature, (size, block), shape.stepped == 0);
    }

    process.probe_hits += 1;
    if thread.calls.is_inside_call(stack, SIGNAL_FRAME_BYTES) {
        return None;
    }
    let (open, frame) = (&mut thread.open, Frame { stack, returns_to: read_user(stack) });
    match shape.signature {
        signature::FREE if block != 0 => free(process, open, frame, block, registers.instruction()),
        signature::FREE_MANY => return report::lose_call(process),
        signature::NEW => {
            let is_nested = open.news[0].0.stack != stack && open.news[0].0.encloses(stack, SIGNAL_FRAME_BYTES);
            open.news[1].0.stack = 0;
            open.news[at_most::<1>(is_nested.into())] = (frame, size);
            open.last_block = 0;
        }
        signature::EXIT_OF_NEW => leave_new(process, thread, frame, registers.result())?,
        _ => {}
    }
    Some(())
}

/// One entry point may free a block itself, or pass it on to another.
#[inline(always)]
fn free(process: &mut Process, open: &mut OpenCalls, frame: Frame, block: u64, probe: u64) {
    let was_passed_on = open.freed == block
        && open.last_block != block
        && open.free_probe != probe
        && open.free.encloses(frame.stack, SIGNAL_FRAME_BYTES);
    if was_passed_on {
        return;
    }
    (open.free, open.freed, open.free_probe, open.last_block) = (frame, block, probe, 0);
    let flags = python::collecting_flag(process);
    report::send(process, &Event { flags, ..report::event(process, kind::FREEING, block, 0) });
}

/// Other functions may end in the same instruction, and match no frame. If the `new` got its block from a traced
/// call, that one has reported it.
#[inline(always)]
fn leave_new(process: &mut Process, thread: &mut Thread, frame: Frame, block: u64) -> Option<()> {
    let is_it = |(new, _): &&mut (Frame, u64)| new.stack == frame.stack && new.returns_to == frame.returns_to;
    let (new, size) = thread.open.news.iter_mut().find(is_it)?;
    new.stack = 0;
    if block == 0 || core::mem::replace(&mut thread.open.last_block, block) == block {
        return None;
    }
    let event = report::event(process, kind::ALLOCATED, block, *size);
    allocator::report(process, Event { flags: flag::NOT_GLIBC | flag::BEFORE_RETURN, ..event }, frame.returns_to);
    Some(())
}

/// With its terminator. One that is longer than a scratch slot counts as that long. 0 if no slot is free.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn text_bytes(address: u64) -> u64 {
    let length = with_scratch(|index| {
        let room = &mut slot(index)?.record.body;
        // SAFETY: the helper writes no more than the bytes of `room`.
        Some(unsafe { bpf_probe_read_user_str(room.as_mut_ptr().cast(), room.len() as u32, address as _) })
    });
    length.map_or(0, |length| length.max(1) as u64)
}
