//! Where each thread has its stack and its thread-local storage. None is stopped to find out.

use std::ops::Range;

use super::blocks::Blocks;
use crate::arch::{ABOVE_THREAD_POINTER, RED_ZONE_BYTES, thread_pointer};
use crate::os::memory::Memory;
use crate::os::process;
use crate::survey::OpenHeap;

const MAX_THREADS: usize = 1 << 16;

pub struct Thread {
    pub is_main: bool,
    /// That of any other thread ends with its thread-local storage and its descriptor.
    pub stack: Option<Range<u64>>,
    /// The lowest address of the stack that is in use, if the thread is waiting.
    pub top: Option<u64>,
    /// The thread pointer.
    pub pointer: Option<u64>,
}

pub fn of(pid: u32, heap: &OpenHeap, memory: &Memory, blocks: &Blocks) -> Vec<Thread> {
    let first_stack = heap.mappings.iter().find(|it| it.name == "[stack]").map(|it| it.range.clone());
    let thread = |id| {
        let pointer = process::robust_list(id).and_then(|list| thread_pointer(list, |address| memory.word(address)));
        let own_stack = pointer.filter(|&it| blocks.find(it).is_none()).and_then(|pointer| {
            let mapping = heap.mappings.get(heap.mappings.partition_point(|it| it.range.end <= pointer))?;
            Some(mapping.range.start..mapping.range.end.min(pointer + ABOVE_THREAD_POINTER))
        });
        let stack = if id == pid { first_stack.clone() } else { own_stack };
        let top = process::stack_pointer(pid, id).map(|it| it.saturating_sub(RED_ZONE_BYTES) & !7);
        Thread {
            is_main: id == pid,
            top: top.filter(|top| stack.as_ref().is_some_and(|it| it.contains(top))),
            stack,
            pointer,
        }
    };
    process::threads(pid).take(MAX_THREADS).map(thread).collect()
}
