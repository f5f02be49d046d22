//! Keeps return probes from crashing a thread that allocates on two stacks at once.
//!
//! On setting a return probe, the kernel forgets the thread's pending ones that lie lower, as though a longjmp had
//! left them. If a signal handler on a higher stack has only interrupted such a call, its return ends in SIGILL.

use alloctop_ebpf::news::{Life, kind};
use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_get_func_ip;
use bytemuck::{Zeroable, bytes_of};

use crate::allocator::registers;
use crate::arch::{Convention, SIGNAL_ACTION_BYTES};
use crate::bpf::{current_task, read_kernel};
use crate::maps::{PROCESSES, value};
use crate::report::send_news;

const SIGNALS: u64 = 64;
const SIG_IGN: u64 = 1;
const SA_ONSTACK: u64 = 0x800_0000;
/// By number. Faults and aborts, whose handlers many runtimes have and which do not return into a sound malloc; and
/// the C library's own two.
const HARMLESS_SIGNALS: u64 = 1 << 4 | 1 << 5 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 11 | 1 << 31 | 1 << 32 | 1 << 33;
/// A thread whose stack pointer is further than this below the top of its stack is running on another.
const DEEPEST_STACK: u64 = 64 << 20;

/// A session link runs one program at a function's entry and at its return. It sets no return probe if `enter` gives
/// `None`, unless another link at that place asks for one. aya's `#[uprobe]` would throw the result away.
#[inline(always)]
pub fn session(
    context: &impl EbpfContext,
    enter: impl FnOnce() -> Option<()>,
    leave: impl FnOnce() -> Option<()>,
) -> u32 {
    // The kernel's function for telling the two apart has changed its arguments between releases.
    // SAFETY: the helper gets this program's own context.
    if unsafe { bpf_get_func_ip(context.as_ptr()) } == registers(context).instruction() {
        return enter().is_none().into();
    }
    leave();
    0
}

/// The stack pointer at the entry of the thread's innermost call with a return probe; 0 if there is none.
#[inline(always)]
pub fn innermost_pending() -> u64 {
    field!(current_task(), task_uprobes, uprobes_returns, return_slot)
}

/// Whether the kernel would forget the call at `pending` for a return probe at `stack`, though that is another stack.
#[inline(always)]
pub fn would_forget(pending: u64, stack: u64) -> bool {
    let task = current_task();
    let (alternate, bytes) = (field!(task, task_alternate_stack), field!(task, task_alternate_bytes));
    let is_alternate = |address: u64| address.wrapping_sub(alternate) < bytes;
    // With SS_AUTODISARM a handler's stack is not on record, but a thread's own ends below its thread pointer.
    let is_elsewhere = is_alternate(stack) || (pending..stack).contains(&field!(task, task_thread_pointer));
    pending < stack && !is_alternate(pending) && is_elsewhere
}

/// Warns if a signal could interrupt the task at any moment, with a handler that runs above its stack.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn check_signal_stack(task: u64, stack: u64) -> u64 {
    let alternate = field!(task, task_alternate_stack);
    if alternate == 0 {
        return 0;
    }
    let is_first = field!(task, task_tid as u32) == field!(task, task_tgid as u32);
    let top = if is_first { field!(task, task_mm, mm_start_stack) } else { field!(task, task_thread_pointer) };
    // The alternate stack may be a local variable. Go leaves the thread's own stack, but calls C on it.
    if alternate <= if top.wrapping_sub(stack) < DEEPEST_STACK { stack } else { top } {
        return 0;
    }
    let actions = field!(task, task_handlers) + offset!(handlers_actions);
    for index in 0..SIGNALS {
        let [handler, flags] = read_kernel::<[u64; 2]>(actions + index * SIGNAL_ACTION_BYTES);
        if handler > SIG_IGN && flags & SA_ONSTACK != 0 && HARMLESS_SIGNALS >> 1 >> index & 1 == 0 {
            return warn_of_signal_stack(task);
        }
    }
    0
}

/// Once for each program that a traced process runs.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn warn_of_signal_stack(task: u64) -> u64 {
    let process = value(PROCESSES.get_ptr_mut(field!(task, task_tgid as u32)));
    let Some(process) = process.filter(|process| process.warned_of_signal_stack == 0) else { return 0 };
    let warning = Life { kind: kind::HIGH_SIGNAL_STACK, process: process.serial, ..Life::zeroed() };
    process.warned_of_signal_stack = send_news(bytes_of(&warning)).into();
    1
}
