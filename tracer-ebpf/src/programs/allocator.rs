//! The probes on glibc's malloc family, and the calls that any allocator's return probes follow.

use core::ffi::c_void;

use alloctop_ebpf::event::{Event, Registers, flag, kind};
use alloctop_ebpf::probe::{Cookie, signature};
use alloctop_ebpf::state::{Process, counter};
use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use bytemuck::Zeroable;

use crate::arch::{Convention, PAGE, SIGNAL_FRAME_BYTES};
use crate::bpf::{at_most, current_ids, current_task, read_user};
use crate::maps::{PROCESSES, THREADS, Thread, count, current_process, current_thread, known_thread, value};
use crate::{other_allocators, python, report, returns, sampling};

/// A signal handler can call the allocator while the thread is inside it, and a longjmp can abandon a call.
const MOST_CALLS: usize = 3;
/// A thread's signal stack is looked at in its first call, and then in one of this many.
const CALLS_BETWEEN_CHECKS: u64 = 32;

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Calls([Call; MOST_CALLS]);

/// An outermost call that has not returned yet.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
struct Call {
    /// The stack pointer at its entry; 0 while this place is empty.
    stack: u64,
    size: u64,
    /// The block that realloc was given, or where posix_memalign puts its result.
    pointer: u64,
    /// [`Event::call`].
    id: u32,
    signature: u32,
}

impl Call {
    /// While it runs, its return address is the kernel's trampoline, which starts a page.
    #[inline(always)]
    fn is_running(&self) -> bool {
        let address = read_user::<u64>(self.stack);
        address != 0 && address.is_multiple_of(PAGE)
    }

    /// Whether code with this stack pointer was called by it, and not by a signal handler that interrupted it.
    #[inline(always)]
    fn encloses(&self, stack: u64, within: u64) -> bool {
        self.stack.wrapping_sub(stack) < within && self.is_running()
    }
}

impl Calls {
    #[inline(always)]
    pub fn is_inside_call(&self, stack: u64, within: u64) -> bool {
        self.0.iter().any(|call| call.encloses(stack, within))
    }

    /// Whether a return probe with this stack pointer would make the kernel forget one that is still needed.
    #[inline(always)]
    fn are_endangered_by(&mut self, stack: u64) -> bool {
        if !self.0.iter().any(|call| call.stack != 0 && call.stack < stack) {
            return false;
        }
        let pending = returns::innermost_pending();
        if pending == 0 {
            // They were abandoned, or returned after the probes were removed.
            self.0.iter_mut().for_each(|call| call.stack = 0);
        }
        pending != 0 && returns::would_forget(pending, stack)
    }
}

/// Whether a system call with this stack pointer is the allocator's own.
#[inline(always)]
pub fn is_inside(stack: u64) -> bool {
    const DEEPEST_ALLOCATOR_STACK: u64 = 64 << 10;
    known_thread().is_some_and(|Thread { calls, open, .. }| {
        calls.is_inside_call(stack, DEEPEST_ALLOCATOR_STACK) || open.is_inside_new(stack, DEEPEST_ALLOCATOR_STACK)
    })
}

#[inline(always)]
pub fn registers(context: &impl EbpfContext) -> &Registers {
    // SAFETY: a uprobe's context is the thread's `pt_regs`.
    unsafe { &*context.as_ptr().cast() }
}

#[uprobe]
fn allocator_entry(context: ProbeContext) -> u32 {
    // SAFETY: the helper gets this program's own context.
    let cookie = Cookie::unpack(unsafe { bpf_get_attach_cookie(context.as_ptr()) });
    match cookie.signature {
        signature::FREE => enter_free(registers(&context), cookie),
        signature => enter_allocation(registers(&context), signature),
    };
    0
}

#[uretprobe]
fn allocator_return(context: RetProbeContext) -> u32 {
    leave::<false>(registers(&context));
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
extern "C" fn allocator_session(context: *mut c_void) -> u32 {
    let context = ProbeContext::new(context);
    // SAFETY: the helper gets this program's own context.
    let signature = || Cookie::unpack(unsafe { bpf_get_attach_cookie(context.as_ptr()) }).signature;
    let registers = registers(&context);
    returns::session(&context, || enter_allocation(registers, signature()), || leave::<false>(registers))
}

/// The cheapest way to see how fast a process allocates.
#[uprobe]
fn count_call(_context: ProbeContext) -> u32 {
    if let Some(process) = current_process() {
        process.counted_calls += 1;
    }
    0
}

/// Does nothing but count: for trying out how this kernel's probes behave.
#[uprobe]
fn trial(_context: ProbeContext) -> u32 {
    count(counter::TRIAL_HITS);
    0
}

#[uretprobe]
fn trial_return(_context: RetProbeContext) -> u32 {
    0
}

/// Declines its return probe.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
extern "C" fn trial_session(_context: *mut c_void) -> u32 {
    1
}

// Every helper call costs some tens of nanoseconds, so the paths below make as few as they can.

#[inline(always)]
fn enter_free(registers: &Registers, cookie: Cookie) -> Option<()> {
    let (process, [block, ..]) = (current_process()?, registers.call_arguments());
    process.probe_hits += 1;
    if block == 0 {
        return None;
    }
    let stack = registers.stack() + u64::from(cookie.stack_words) * 8;
    let own_code = registers.instruction() - u64::from(cookie.own_code_before);
    let allocators_own = match cookie.own_code_length {
        0 => known_thread().is_some_and(|thread| thread.calls.is_inside_call(stack, SIGNAL_FRAME_BYTES)),
        length => read_user::<u64>(stack).wrapping_sub(own_code) < length.into(),
    };
    (!allocators_own).then(|| {
        let flags = python::collecting_flag(process);
        report::send(process, &Event { flags, ..report::event(process, kind::FREEING, block, 0) });
    })
}

#[inline(always)]
fn enter_allocation(registers: &Registers, signature: u8) -> Option<()> {
    // Only the threads of traced processes are known.
    let (tgid, tid) = current_ids();
    let process = || value(PROCESSES.get_ptr_mut(tgid));
    let thread = value(THREADS.get_ptr_mut(tid)).or_else(|| {
        let process = process()?;
        current_thread().or_else(|| report::lose_call(process))
    });
    begin(thread?, registers.stack(), signature, request(signature, registers.call_arguments()), true)
}

/// Notes a call that is to have a return probe, unless it is the allocator's own. `None` if it is better without.
#[inline(always)]
pub fn begin(thread: &mut Thread, stack: u64, signature: u8, (size, pointer): (u64, u64), timed: bool) -> Option<()> {
    if thread.entered.is_multiple_of(CALLS_BETWEEN_CHECKS) {
        returns::check_signal_stack(current_task(), stack);
    }
    thread.entered += 1;
    if thread.calls.is_inside_call(stack, SIGNAL_FRAME_BYTES) {
        return Some(());
    }
    if thread.calls.are_endangered_by(stack) {
        returns::warn_of_signal_stack(current_task());
        return report::lose_call(current_process()?);
    }
    let Thread { calls: Calls(calls), stopwatch, .. } = thread;
    // A call that is just returning looks abandoned too, so taking its place is the last resort.
    let vacant = calls.iter().position(|place| place.stack == 0 || place.stack == stack);
    let Some(index) = vacant.or_else(|| calls.iter().position(|place| !place.is_running())) else {
        return report::lose_call(current_process()?);
    };
    let index = at_most::<{ MOST_CALLS - 1 }>(index as u64);
    let mut call = Call { stack, size, pointer, id: 0, signature: signature.into() };
    if pointer != 0 && signature != signature::POSIX_MEMALIGN {
        call.id = current_ids().1 << 2 | index as u32;
        calls[index] = call;
        let process = current_process()?;
        report::send(process, &Event { call: call.id, ..report::event(process, kind::REALLOCATING, pointer, 0) });
    } else {
        calls[index] = call;
        stopwatch.enter(if timed { size } else { u64::MAX });
    }
    Some(())
}

/// One that overflows makes the call fail. It must not wrap to 0, which would make realloc free.
#[inline(always)]
pub fn product(count: u64, size: u64) -> u64 {
    if count == 0 || size == 0 { 0 } else { count.wrapping_mul(size).max(1) }
}

/// The size asked for, and the pointer that the call was given.
#[inline(always)]
fn request(signature: u8, [first, second, third]: [u64; 3]) -> (u64, u64) {
    match signature {
        signature::CALLOC => (product(first, second), 0),
        signature::REALLOC => (second, first),
        signature::REALLOCARRAY => (product(second, third), first),
        signature::MEMALIGN => (second, 0),
        signature::POSIX_MEMALIGN => (third, first),
        _ => (first, 0),
    }
}

/// Nested calls return through here too, and match no stack pointer. A tail call returns twice with the same one,
/// first from the allocator that served it.
#[inline(always)]
pub fn leave<const NOT_GLIBC: bool>(registers: &Registers) -> Option<()> {
    let (stack, result) = (registers.stack_at_entry(), registers.result());
    let (tgid, tid) = current_ids();
    let process = value(PROCESSES.get_ptr_mut(tgid))?;
    process.returned_calls += 1;
    process.probe_hits += 1;
    let Thread { calls: Calls(calls), stopwatch, open, .. } = value(THREADS.get_ptr_mut(tid))?;
    let place = calls.iter_mut().find(|call| call.stack == stack)?;
    let Call { mut size, pointer, id, signature, .. } = *place;
    place.stack = 0;

    let mut kind = if pointer == 0 { kind::ALLOCATED } else { kind::REALLOCATED };
    let mut address = result;
    match signature as u8 {
        signature::POSIX_MEMALIGN => {
            (kind, address) = (kind::ALLOCATED, if result as u32 == 0 { read_user(pointer) } else { 0 })
        }
        _ if !NOT_GLIBC => {}
        signature::REALLOC_OR_FREE if result == 0 => size = 0,
        signature::RESIZE => address = if result >= size { pointer } else { 0 },
        signature::COPY_TEXT if result != 0 => {
            size = other_allocators::text_bytes(result);
            if size == 0 {
                return report::lose_call(process);
            }
        }
        _ => {}
    }
    if kind == kind::ALLOCATED && address == 0 {
        return None;
    }
    open.last_block = address;
    let flags = if NOT_GLIBC { flag::NOT_GLIBC } else { 0 };
    let event = Event { call: id, flags, ..report::event(process, kind, address, size) };
    stopwatch.leave(process, event.time_ns);
    report(process, event, registers.instruction());
    Some(())
}

#[inline(always)]
pub fn report(process: &mut Process, mut event: Event, returns_to: u64) {
    event.caller = (returns_to.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16;
    if event.address != 0 {
        event.weight = sampling::weigh_allocation(process, event.time_ns, event.size, event.caller);
    } else if event.size != 0 {
        event.flags = flag::FAILED;
    }
    report::send_sampled(process, &event);
}
