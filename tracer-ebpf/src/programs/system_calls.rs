//! The system calls that change an address space.
//!
//! Where the kernel allows, each has hooks of its own, which cost other calls nothing. Else two tracepoints see
//! every system call and pick these out.

use alloctop_ebpf::event::{Event, flag, kind};
use alloctop_ebpf::state::Process;
use aya_ebpf::macros::{btf_tracepoint, fentry, fexit, raw_tracepoint};
use aya_ebpf::programs::{BtfTracePointContext, FEntryContext, FExitContext, RawTracePointContext};

use crate::arch;
use crate::bpf::{argument, current_ids, page_bytes, saved_registers};
use crate::maps::current_process;
use crate::{allocator, code, python, report, sampling};

const PROT_EXEC: u64 = 4;
const PROT_ANY: u64 = 7;
const MAP_SHARED: u64 = 1;
const MAP_ANONYMOUS: u64 = 0x20;
const MAP_STACK: u64 = 0x2_0000;
const MREMAP_DONTUNMAP: u64 = 4;
const MADV_DONTNEED: u64 = 4;
const MADV_FREE: u64 = 8;
const MADV_REMOVE: u64 = 9;
const MADV_DONTNEED_LOCKED: u64 = 24;
/// A private mapping of a file gets a stack from this size on.
const LARGE_FILE: u64 = 16 << 20;

#[raw_tracepoint]
fn before_any_call(context: RawTracePointContext) -> u32 {
    let number = argument::<1>(&context);
    if number == arch::MUNMAP || number == arch::MREMAP {
        before_unmapping();
    }
    0
}

#[btf_tracepoint]
fn after_any_call(context: BtfTracePointContext) -> u32 {
    // SAFETY: this hook's first argument is a typed pointer to the saved registers, which the verifier lets us follow.
    // A helper would cost every system call on the machine more.
    let number = unsafe { *((argument::<0>(&context) + arch::SYSTEM_CALL_NUMBER) as *const i32) } as u64;
    if matches!(number, arch::MMAP | arch::MPROTECT | arch::MUNMAP | arch::BRK | arch::MREMAP | arch::MADVISE) {
        after(number, argument::<1>(&context));
    }
    0
}

macro_rules! narrow_hooks {
    (before: $($before:ident),*; after: $($after:ident = $number:expr),*) => {
        $(#[fentry]
        fn $before(_context: FEntryContext) -> u32 {
            before_unmapping();
            0
        })*
        $(#[fexit]
        fn $after(context: FExitContext) -> u32 {
            after($number, argument::<1>(&context));
            0
        })*
    };
}

narrow_hooks! {
    before: before_munmap, before_mremap;
    after: after_mmap = arch::MMAP, after_mprotect = arch::MPROTECT, after_munmap = arch::MUNMAP,
        after_brk = arch::BRK, after_mremap = arch::MREMAP, after_madvise = arch::MADVISE
}

/// The traced process that makes the current system call, its arguments and its stack pointer.
#[inline(always)]
fn current_call() -> Option<(&'static mut Process, [u64; 6], u64)> {
    let process = current_process()?;
    arch::system_call(saved_registers()).map(|(arguments, stack)| (process, arguments, stack))
}

#[inline(always)]
fn whole_pages(length: u64) -> u64 {
    let within = page_bytes() - 1;
    length.wrapping_add(within) & !within
}

#[inline(always)]
fn before_unmapping() -> Option<()> {
    let (process, [address, length, ..], _) = current_call()?;
    let event = report::event(process, kind::UNMAPPING, address, whole_pages(length));
    let flags = python::collecting_flag(process);
    report::send(process, &Event { call: current_ids().1, flags, ..event });
    Some(())
}

#[inline(always)]
fn after(number: u64, result: u64) -> Option<()> {
    let (process, arguments, stack) = current_call()?;
    let (mut event, bytes_taken) = describe(process, number, arguments, result)?;
    event.call = current_ids().1;
    if allocator::is_inside(stack) {
        event.flags |= flag::IN_ALLOCATOR;
    }
    if bytes_taken != 0 {
        event.weight = sampling::weigh_system_call(process, event.time_ns, bytes_taken);
    }
    report::send_sampled(process, &event);
    Some(())
}

/// The event for a call that has returned, and how much memory it may have taken.
#[inline(always)]
fn describe(process: &mut Process, number: u64, arguments: [u64; 6], result: u64) -> Option<(Event, u64)> {
    let [address, length, third, fourth, descriptor, file_offset] = arguments;
    let length = whole_pages(length);
    let failed = result > -4096_i64 as u64;
    let set = |condition: bool, flag: u8| if condition { flag } else { 0 };
    let inaccessible = third & PROT_ANY == 0;

    let (kind, address, size, flags, bytes_taken) = match number {
        arch::MUNMAP | arch::MREMAP if failed => (kind::UNMAPPED, 0, 0, flag::FAILED, 0),
        _ if failed => return None,
        arch::MUNMAP => (kind::UNMAPPED, address, length, 0, 0),
        arch::MREMAP => {
            let flags = set(fourth & MREMAP_DONTUNMAP != 0, flag::OLD_RANGE_STAYS);
            (kind::REMAPPED, result, whole_pages(third), flags, third)
        }
        arch::BRK if result != process.heap_top => {
            let old = core::mem::replace(&mut process.heap_top, result);
            let flags = if result < old { python::collecting_flag(process) } else { 0 };
            (kind::BREAK_MOVED, result, old, flags, result.saturating_sub(old))
        }
        arch::MMAP => {
            let anonymous = fourth & MAP_ANONYMOUS != 0;
            if !anonymous && third & PROT_EXEC != 0 {
                code::report_mapped_code(process.serial.into(), descriptor, result, length, file_offset);
            }
            let flags = set(anonymous, flag::ANONYMOUS)
                | set(inaccessible, flag::INACCESSIBLE)
                | set(fourth & MAP_STACK != 0, flag::THREAD_STACK);
            let is_data = anonymous || fourth & MAP_SHARED != 0 || (length >= LARGE_FILE && third & PROT_EXEC == 0);
            (kind::MAPPED, result, length, flags, if is_data && !inaccessible { length } else { 0 })
        }
        arch::MPROTECT if inaccessible => (kind::PROTECTED, address, length, flag::INACCESSIBLE, 0),
        arch::MPROTECT => (kind::PROTECTED, address, length, 0, length),
        arch::MADVISE
            if matches!(third & 0xffff_ffff, MADV_DONTNEED | MADV_FREE | MADV_REMOVE | MADV_DONTNEED_LOCKED) =>
        {
            (kind::RELEASED, address, length, 0, 0)
        }
        _ => return None,
    };
    Some((Event { flags, ..report::event(process, kind, address, size) }, bytes_taken))
}
