//! Page faults that make memory resident, in bytes.
//!
//! A fault's error code alone misleads: a write to a page that is no longer shared copies nothing, and one fault can
//! bring in a huge page. So the fault is only noted, and the event comes when the kernel allocates a page for it.

use alloctop_ebpf::event::{Event, kind};
use alloctop_ebpf::state::counter;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use crate::arch::{NOT_A_SYSTEM_CALL, system_call_number};
use crate::bpf::{argument, now_ns, page_bytes, saved_registers};
use crate::maps::{FAULT_HOOK_RUNS, Fault, count, current_process, current_thread, known_thread, value};
use crate::{report, sampling};

/// Pages for user space are movable, and the kernel's own are not.
const GFP_MOVABLE: u64 = 0x8;
const GFP_ZERO: u64 = 0x100;
const GFP_NORETRY: u64 = 1 << 16;
const GFP_THISNODE: u64 = 1 << 21;
/// Inside a system call, a page allocated later than this is not for the fault.
const LONGEST_FAULT_NS: u64 = 100_000;

#[raw_tracepoint]
fn on_page_allocated(context: RawTracePointContext) -> u32 {
    count_run();
    let (page, order, flags) = (argument::<0>(&context), argument::<1>(&context), argument::<2>(&context));
    // NUMA balancing moves a page to the node of the thread that faulted on it. A new huge page asks for that node too,
    // but only as a first try.
    let is_moved = flags & GFP_THISNODE != 0 && (order & 31 == 0 || flags & GFP_NORETRY == 0);
    if page != 0 && flags & GFP_MOVABLE != 0 && !is_moved {
        report_page(page_bytes() << (order & 31), flags & GFP_ZERO != 0);
    }
    0
}

#[inline(always)]
fn count_run() {
    if let Some(runs) = value(FAULT_HOOK_RUNS.get_ptr_mut(0)) {
        *runs += 1;
    }
}

/// `write` is `None` for a read, and else says whether the page was present.
#[inline(always)]
pub fn note(address: u64, write: Option<bool>, in_kernel: bool) -> Option<()> {
    count_run();
    current_process()?;
    if let Some(was_present) = write {
        let in_kernel_ns = if in_kernel { now_ns() } else { 0 };
        let Some(thread) = current_thread() else {
            count(counter::LOST_FAULTS);
            return None;
        };
        thread.fault = Fault { address, in_kernel_ns, was_present: was_present.into() };
    } else if !in_kernel {
        known_thread()?.fault.address = 0;
    }
    Some(())
}

#[cfg(bpf_target_arch = "aarch64")]
#[inline(always)]
pub fn note_present() {
    count_run();
    if let Some(thread) = known_thread() {
        thread.fault.was_present = 1;
    }
}

#[inline(always)]
fn report_page(bytes: u64, zeroed: bool) -> Option<()> {
    let process = current_process()?;
    let pending = &mut known_thread()?.fault;
    let fault = Some(*pending).filter(|fault| fault.address != 0)?;
    pending.address = 0;
    // The zero page is present too, but what replaces it is cleared and not copied. Copies are never huge.
    let kind = if fault.was_present != 0 && !zeroed && bytes == page_bytes() { kind::COPIED } else { kind::TOUCHED };
    let event = report::event(process, kind, fault.address, bytes);
    let weight = Some(sampling::weigh_fault(process, event.time_ns, bytes)).filter(|&weight| weight != 0)?;
    let still_in_fault = match fault.in_kernel_ns {
        0 => system_call_number(saved_registers()) == NOT_A_SYSTEM_CALL,
        since_ns => event.time_ns - since_ns < LONGEST_FAULT_NS,
    };
    still_in_fault.then(|| report::send_sampled(process, &Event { weight, ..event }))
}
