//! Copies the current thread's registers and stack, for alloctop to unwind.

use alloctop_ebpf::event::{MAX_STACK_BYTES, SMALLEST_PAGE as PAGE, kind};
use alloctop_ebpf::python::PythonFrame;

use crate::arch::Convention;
use crate::bpf::{at_most, copy_kernel, copy_user, current_task, saved_registers};
use crate::maps::known_thread;
use crate::python;
use crate::rings::with_tail;
use crate::scratch::{PYTHON_BYTES, Scratch, slot};

/// Completes the record in the scratch slot and returns its bytes.
#[inline(always)]
pub fn take(index: u64, image: u64) -> Option<&'static [u8]> {
    python::walk_python(index, image);
    let used = copy_stack(index);
    let record = &slot(index)?.record;
    Some(with_tail(record, &record.body, used))
}

/// Returns how much of the record's body is in use.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn copy_stack(index: u64) -> u64 {
    let Some(Scratch { record, .. }) = slot(index) else { return 0 };
    let task = current_task();
    copy_kernel(&mut record.sample.registers, saved_registers());
    if matches!(record.event.kind, kind::ALLOCATED | kind::REALLOCATED)
        && let Some(thread) = known_thread()
    {
        thread.calls.unwind_last(&mut record.sample.registers);
    }

    let python = at_most::<PYTHON_BYTES>(u64::from(record.sample.python_frames) * size_of::<PythonFrame>() as u64);
    let copy = &mut record.body[python..python + MAX_STACK_BYTES];
    let bottom = record.sample.registers.stack();
    let top = stack_top(task, bottom);
    record.sample.stack_start = bottom;
    let length = at_most::<MAX_STACK_BYTES>(top - bottom);
    if copy_user(&mut copy[..length], bottom) {
        return (python + length) as u64;
    }

    // A page in the middle may never have been touched, with more frames beyond it.
    let start = bottom & !(PAGE - 1);
    record.sample.stack_start = start;
    let mut copied = 0;
    while copied < MAX_STACK_BYTES && start + (copied as u64) < top {
        copy_user(&mut copy[copied..copied + PAGE as usize], start + copied as u64);
        copied += PAGE as usize;
    }
    (python + copied) as u64
}

/// The first thread's frames end where its arguments begin, and any other's below its thread pointer.
#[inline(always)]
fn stack_top(task: u64, bottom: u64) -> u64 {
    let above = |address: u64| if address > bottom { address } else { u64::MAX };
    above(field!(task, task_mm, mm_start_stack)).min(above(field!(task, task_thread_pointer)))
}
