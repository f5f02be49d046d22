//! Reads the current thread's Python frames, which are gone a microsecond later.

mod text;

use alloctop_ebpf::event::{MAX_PYTHON_FRAMES, flag};
use alloctop_ebpf::python::{FIRST_MARKER_OWNER, PythonFrame};
use alloctop_ebpf::state::{Process, tuning};

use crate::bpf::{at_most, current_task, read_user};
use crate::maps::{PYTHONS, tuned, value};
use crate::scratch::{Scratch, slot};

/// Thread states and interpreters that are looked through for the current thread's.
const MAX_THREAD_STATES: usize = 1024;
/// A prime, so that it does not keep step with a loop.
const EVENTS_BETWEEN_LOOKS: u64 = 61;

#[inline(always)]
fn word(base: u64, offset: u32) -> u64 {
    read_user(base + u64::from(offset))
}

/// [`flag::COLLECTING`] if the current thread is running the cyclic collector.
#[inline(always)]
pub fn collecting_flag(process: &mut Process) -> u8 {
    if tuned(tuning::ANY_PYTHON) == 0 {
        return 0;
    }
    let Some(layout) = value(PYTHONS.get_ptr_mut(process.image)) else { return 0 };
    // It hardly ever moves, and a read costs as much as the rest of a free's work.
    if process.interpreter == 0 || process.sent.is_multiple_of(EVENTS_BETWEEN_LOOKS) {
        process.interpreter = word(layout.runtime + 8, layout.runtime_interpreters);
    }
    let interpreter = process.interpreter;
    if interpreter == 0 || read_user::<u32>(interpreter + u64::from(layout.interpreter_collecting)) == 0 {
        return 0;
    }
    // Nothing says which thread of a free-threaded build collects, and the others stand still for much of the time.
    if layout.longer_header != 0 {
        return flag::COLLECTING;
    }
    // Other threads go on freeing without the GIL while one collects.
    let holder = word(if layout.minor < 12 { layout.runtime } else { interpreter }, layout.gil_holder);
    let is_collector = is_thread(word(holder, layout.thread_id), field!(current_task(), task_thread_pointer));
    if is_collector { flag::COLLECTING } else { 0 }
}

/// A thread's id is the address of its descriptor, which begins at its thread pointer or ends there.
#[inline(always)]
fn is_thread(id: u64, thread_pointer: u64) -> bool {
    const LARGEST_DESCRIPTOR: u64 = 4096;
    thread_pointer.wrapping_sub(id) < LARGEST_DESCRIPTOR
}

/// Writes the frames into the slot's record.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn walk_python(index: u64, image: u64) -> u64 {
    let Some(Scratch { record, python: walk, .. }) = slot(index) else { return 0 };
    record.sample.python_frames = 0;
    record.sample.python_cut = 0;
    let Some(layout) = value(PYTHONS.get_ptr_mut(image as u32)) else { return 0 };
    walk.layout = *layout;
    walk.thread_pointer = field!(current_task(), task_thread_pointer);
    walk.interpreter = word(layout.runtime, layout.runtime_interpreters);
    (walk.thread, walk.frame) = (0, 0);
    let searched_all = (0..MAX_THREAD_STATES).any(|_| try_python_thread(index) == 0);
    record.sample.python_cut = (!searched_all).into();
    read_python_frames(index)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_python_frames(index: u64) -> u64 {
    let stopped = (0..MAX_PYTHON_FRAMES).any(|_| read_python_frame(index) == 0);
    if let Some(scratch) = slot(index).filter(|scratch| scratch.python.frame != 0) {
        scratch.record.sample.python_cut = 1;
    }
    stopped.into()
}

/// Looks at the next thread state; returns 0 when the search is over. The list is searched, and not the thread's
/// own storage, because that is empty while the GIL is released.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn try_python_thread(index: u64) -> u64 {
    let Some(Scratch { python: walk, .. }) = slot(index) else { return 0 };
    let (layout, thread) = (&walk.layout, walk.thread);
    if thread == 0 {
        let interpreter = walk.interpreter;
        if interpreter != 0 {
            walk.thread = word(interpreter, layout.interpreter_threads);
            walk.interpreter = word(interpreter, layout.interpreter_next);
        }
        return interpreter;
    }
    // A state made for a thread that has not started yet bears its maker's id, but has no frame.
    if is_thread(word(thread, layout.thread_id), walk.thread_pointer) {
        walk.cframe = if matches!(layout.minor, 10..=12) { word(thread, layout.thread_cframe) } else { 0 };
        walk.frame = word(if matches!(layout.minor, 11 | 12) { walk.cframe } else { thread }, layout.current_frame);
        if walk.frame != 0 {
            return 0;
        }
    }
    walk.thread = word(thread, layout.thread_next);
    1
}

/// Records one frame and moves to its caller; returns 0 when there is none to read.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_python_frame(index: u64) -> u64 {
    let Some(Scratch { record, python: walk, .. }) = slot(index) else { return 0 };
    let (layout, address) = (&walk.layout, walk.frame);
    if address == 0 || !walk.object.load(address, layout.frame_instruction.max(layout.frame_entry)) {
        return 0;
    }
    let previous = walk.object.get::<u64>(layout.frame_previous);
    let entry = walk.object.get::<u8>(layout.frame_entry);
    let mut frame = PythonFrame { code: 0, instruction: 0, anchor: 0 };
    if layout.minor >= 12 && entry >= FIRST_MARKER_OWNER {
        frame.anchor = address;
    } else {
        // From 3.14 on, the low bits say how the reference is counted.
        let code = walk.object.get::<u64>(layout.frame_code) & !7;
        frame.instruction = if layout.minor <= 10 {
            walk.object.get::<i32>(layout.frame_instruction).into()
        } else if layout.code_copies != 0 {
            // The array starts with its length.
            let entry = (walk.object.get::<u32>(layout.frame_copy) & 0xff_ffff) * 8 + 8;
            walk.object.get::<i64>(layout.frame_instruction) - word(word(code, layout.code_copies), entry) as i64
        } else {
            walk.object.get::<i64>(layout.frame_instruction) - code as i64 - i64::from(layout.code_instructions)
        };
        if layout.minor == 10 || (layout.minor == 11 && entry != 0) {
            frame.anchor = walk.cframe;
            walk.cframe = word(walk.cframe, layout.cframe_previous);
        }
        frame.code = text::identify_code(index, code);
    }
    let depth = at_most::<{ MAX_PYTHON_FRAMES - 1 }>(record.sample.python_frames.into());
    // SAFETY: the body is aligned and begins with room for that many frames.
    unsafe { record.body.as_mut_ptr().cast::<PythonFrame>().add(depth).write(frame) };
    record.sample.python_frames += 1;
    walk.frame = previous;
    previous
}
