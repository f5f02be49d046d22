//! The probes on the allocators. One at a function's entry notes the call, and one of its exits reports the result.

use alloctop_ebpf::arch::Registers;
use alloctop_ebpf::event::{Event, flag, kind};
use alloctop_ebpf::lifecycle;
use alloctop_ebpf::probe::{NO_REGISTER, Operand, Probe, exit_kind, signature};
use alloctop_ebpf::state::{Process, counter, tuning};
use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_probe_read_user_str;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;

use crate::arch::{Convention, SIGNAL_FRAME_BYTES};
use crate::bpf::{current_ids, read_user};
use crate::calls::{Call, Frame, MAX_CALLS};
use crate::maps::{
    PROCESSES, THREADS, Thread, count, current_process, current_thread, known_thread, probe_of, tuned, value,
};
use crate::scratch::{slot, with_scratch};
use crate::{python, report, rings, sampling};

const HITS_BETWEEN_WAKEUPS: u64 = 4096;

/// Whether a system call with this stack pointer is the allocator's own.
#[inline(always)]
pub fn is_inside(stack: u64) -> bool {
    const DEEPEST_ALLOCATOR_STACK: u64 = 64 << 10;
    known_thread().is_some_and(|thread| thread.calls.enclose(stack, DEEPEST_ALLOCATOR_STACK, true))
}

#[uprobe]
fn allocator_probe(context: ProbeContext) -> u32 {
    // SAFETY: a uprobe's context is the thread's `pt_regs`.
    let registers = unsafe { &*context.as_ptr().cast() };
    probe_of(&context).and_then(|probe| hit(registers, probe));
    0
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

// Every helper call costs some tens of nanoseconds, so the paths below make as few as they can.

#[inline(always)]
fn hit(registers: &Registers, probe: &Probe) -> Option<()> {
    let (tgid, tid) = current_ids();
    let process = value(PROCESSES.get_ptr_mut(tgid))?;
    let hits = if probe.stepped == 0 { 1 } else { 1 + tuned(tuning::HITS_IN_A_STEP) };
    process.probe_hits += hits;
    if process.probe_hits % HITS_BETWEEN_WAKEUPS < hits && tuned(tuning::WAKE_ON_BUSY) != 0 {
        rings::emit_hint(&lifecycle::kind::BUSY.to_ne_bytes());
    }
    if probe.signature == signature::EXIT {
        return leave(process, value(THREADS.get_ptr_mut(tid))?, registers, probe);
    }
    let block = registers.read(probe.block);
    if probe.signature == signature::FREE && block == 0 {
        return None;
    }
    let stack = registers.stack() + u64::from(probe.stack_words) * 8;
    let frame = Frame { stack, returns_to: registers.return_address(stack), probe: registers.instruction() };
    if probe.signature == signature::FREE && probe.own_code_length != 0 {
        let own_code = frame.probe - u64::from(probe.own_code_before);
        let is_the_programs = frame.returns_to.wrapping_sub(own_code) >= probe.own_code_length.into();
        return is_the_programs.then(|| report_free(process, block));
    }
    let thread = value(THREADS.get_ptr_mut(tid)).or_else(current_thread).or_else(|| report::lose_call(process))?;
    if signature::allocates(probe.signature) {
        process.entered_calls += 1;
        thread.calls.entered += 1;
    }
    if thread.calls.enclose(stack, SIGNAL_FRAME_BYTES, false) {
        process.nested_calls += u64::from(signature::allocates(probe.signature));
        return None;
    }
    match probe.signature {
        signature::FREE => free(process, thread, &frame, block),
        signature::FREE_MANY => report::lose_call(process),
        _ => enter(process, thread, registers, probe, &frame, block),
    }
}

#[inline(always)]
fn report_free(process: &mut Process, block: u64) {
    let flags = python::collecting_flag(process);
    report::send(process, &Event { flags, ..report::event(process, kind::FREEING, block, 0) });
}

/// One entry point may free a block itself, or pass it on to another.
#[inline(always)]
fn free(process: &mut Process, Thread { calls, .. }: &mut Thread, frame: &Frame, block: u64) -> Option<()> {
    let was_jumped_to = (calls.free.stack, calls.free.returns_to) == (frame.stack, frame.returns_to);
    let was_passed_on = calls.freed == block
        && calls.last_block != block
        && calls.free.probe != frame.probe
        && (was_jumped_to || calls.free.encloses(frame.stack, SIGNAL_FRAME_BYTES));
    (!was_passed_on).then(|| {
        (calls.free, calls.freed, calls.last_block) = (*frame, block, 0);
        report_free(process, block);
    })
}

#[inline(always)]
fn enter(
    process: &mut Process,
    Thread { calls, stopwatch, .. }: &mut Thread,
    registers: &Registers,
    probe: &Probe,
    frame: &Frame,
    pointer: u64,
) -> Option<()> {
    let (same_stack, serial) = (calls.find(frame.stack), calls.entered);
    let index = same_stack.unwrap_or_else(|| calls.free_index());
    let call = calls.at(index);
    // One entry point has jumped to another. The same one again is a new call, and the old was abandoned.
    let was_jumped_to = call.frame.probe != frame.probe && call.frame.returns_to == frame.returns_to;
    if same_stack.is_some() && was_jumped_to && serial.wrapping_sub(call.serial) <= MAX_CALLS as u32 {
        process.nested_calls += 1;
        return None;
    }
    let size = match probe.count {
        NO_REGISTER => registers.read(probe.size),
        count => product(registers.read(count), registers.read(probe.size)),
    };
    let (registers, signature) = (registers.callee_saved(), probe.signature.into());
    *call = Call { frame: *frame, size, pointer, registers, serial, signature };
    if probe.signature == signature::NEW {
        calls.last_block = 0;
    }
    if pointer != 0 && probe.signature != signature::POSIX_MEMALIGN {
        report::send(
            process,
            &Event { call: call_id(index), ..report::event(process, kind::REALLOCATING, pointer, 0) },
        );
    } else {
        stopwatch.enter(if probe.stepped == 0 { size } else { u64::MAX }, process.probe_hits);
    }
    Some(())
}

/// [`Event::call`].
#[inline(always)]
fn call_id(index: usize) -> u32 {
    current_ids().1 * MAX_CALLS as u32 + index as u32
}

/// One that overflows makes the call fail. It must not wrap to 0, which would make realloc free.
#[inline(always)]
fn product(count: u64, size: u64) -> u64 {
    if count == 0 || size == 0 { 0 } else { count.wrapping_mul(size).max(1) }
}

/// Nested calls pass these places too, and so does whatever shares their code. Those match no stack pointer.
#[inline(always)]
fn leave(process: &mut Process, thread: &mut Thread, registers: &Registers, probe: &Probe) -> Option<()> {
    let exit = &probe.exits[crate::bpf::at_most::<1>(registers.takes_jump(probe.condition))];
    if exit.kind == exit_kind::NONE {
        return None;
    }
    let evaluate = |it: &Operand| registers.read(it.register).wrapping_add_signed(it.offset.into());
    let (Thread { calls, stopwatch, .. }, stack) = (thread, evaluate(&exit.stack));
    let index = calls.find(stack).filter(|_| stack != 0)?;
    calls.close(index);
    let Call { frame: Frame { returns_to, .. }, mut size, pointer, signature, .. } = *calls.at(index);
    let (result, signature) = (evaluate(&exit.result), signature as u8);

    let mut address = result;
    let kind = if pointer == 0 || signature == signature::POSIX_MEMALIGN { kind::ALLOCATED } else { kind::REALLOCATED };
    // A hook that calls the allocator in its turn is counted there. One that does not has its blocks unseen.
    let is_tail_call = exit.kind == exit_kind::TAIL_CALL;
    if core::mem::replace(&mut calls.was_tail_call, is_tail_call.into()) != 0 && is_tail_call {
        report::lose_call::<()>(process);
    }
    match signature {
        _ if is_tail_call => size = 1,
        signature::POSIX_MEMALIGN if result as u32 != 0 => address = 0,
        signature::POSIX_MEMALIGN if registers.read(exit.stores_to) == pointer => address = registers.read(exit.stores),
        signature::POSIX_MEMALIGN => address = read_user(pointer),
        signature::REALLOC_OR_FREE if result == 0 => size = 0,
        signature::RESIZE => address = if result >= size { pointer } else { 0 },
        signature::COPY_TEXT if result != 0 => {
            size = text_bytes(result);
            if size == 0 {
                return report::lose_call(process);
            }
        }
        // It got its block from a traced call, which has reported it.
        signature::NEW if result == calls.last_block => return None,
        _ => {}
    }
    if kind == kind::ALLOCATED && address == 0 {
        return None;
    }
    calls.last_block = address;
    let flags = if probe.is_glibc == 0 { flag::NOT_GLIBC } else { 0 };
    let mut event = Event { call: call_id(index), flags, ..report::event(process, kind, address, size) };
    stopwatch.leave(process, event.time_ns);
    event.caller = (returns_to.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16;
    if address != 0 {
        event.weight = sampling::weigh_allocation(process, event.time_ns, size, event.caller);
    } else if size != 0 {
        event.flags = flag::FAILED;
    }
    report::send_sampled(process, &event);
    Some(())
}

/// With its terminator. One that is longer than a scratch slot counts as that long. 0 if no slot is free.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn text_bytes(address: u64) -> u64 {
    let length = with_scratch(|index| {
        let room = &mut slot(index)?.record.body;
        // SAFETY: the helper writes no more than the bytes of `room`.
        Some(unsafe { bpf_probe_read_user_str(room.as_mut_ptr().cast(), room.len() as u32, address as _) })
    });
    length.map_or(0, |length| length.max(1) as u64)
}
