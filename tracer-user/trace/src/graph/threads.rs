//! Where each thread has its stack and its thread-local storage. None is stopped to find out.

use std::ops::Range;

use super::blocks::Blocks;
use crate::arch::RED_ZONE_BYTES;
use crate::os::memory::Memory;
use crate::os::process;
use crate::survey::OpenHeap;

const MAX_THREADS: usize = 1 << 16;
/// The most of glibc's `struct pthread` that lies before its list of robust mutexes, and the most of it in all.
const BEFORE_ROBUST_LIST: u64 = 1024;
const DESCRIPTOR_BYTES: u64 = 2560;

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
        let pointer = process::robust_list(id).and_then(|list| descriptor_before(list, memory));
        let own_stack = pointer.filter(|&it| blocks.find(it).is_none()).and_then(|pointer| {
            let mapping = heap.mappings.get(heap.mappings.partition_point(|it| it.range.end <= pointer))?;
            Some(mapping.range.start..mapping.range.end.min(pointer + DESCRIPTOR_BYTES))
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

/// A descriptor begins with its own address, and has it again two words later.
fn descriptor_before(robust_list: u64, memory: &Memory) -> Option<u64> {
    let mut places =
        (0..BEFORE_ROBUST_LIST).step_by(16).filter_map(|distance| (robust_list & !15).checked_sub(distance));
    places.find(|&place| memory.words(place).is_some_and(|[first, _, third]| first == place && third == place))
}
