//! Safe forms of the helpers and instructions that the programs need.

use core::arch::asm;

use alloctop_ebpf::kernel::KernelOffsets;
use alloctop_ebpf::state::Options;
use aya_ebpf::helpers::generated as helpers;
use bytemuck::Pod;

// SAFETY: all zeros is a valid value of a `Pod` type. The loader writes the real one.
#[unsafe(no_mangle)]
pub static KERNEL: KernelOffsets = unsafe { core::mem::zeroed() };
// SAFETY: as above.
#[unsafe(no_mangle)]
pub static OPTIONS: Options = unsafe { core::mem::zeroed() };

/// Reads a value that the loader has set, which the compiler would take for zero.
#[inline(always)]
pub fn loaded(value: &u32) -> u32 {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(value) }
}

macro_rules! option {
    ($name:ident) => {
        $crate::bpf::loaded(&$crate::bpf::OPTIONS.$name)
    };
}

macro_rules! offset {
    ($name:ident) => {
        u64::from($crate::bpf::loaded(&$crate::bpf::KERNEL.$name))
    };
}

/// Follows a chain of kernel pointers. The last field is read as the type after `as`, or as a word.
macro_rules! field {
    ($base:expr, $name:ident as $type:ty) => { $crate::bpf::read_kernel::<$type>($base + offset!($name)) };
    ($base:expr, $name:ident) => { field!($base, $name as u64) };
    ($base:expr, $name:ident, $($rest:tt)+) => { field!(field!($base, $name), $($rest)+) };
}

/// Zero if the address cannot be read.
#[inline(always)]
pub fn read_kernel<T: Pod>(address: u64) -> T {
    let mut value = T::zeroed();
    copy_kernel(&mut value, address);
    value
}

#[inline(always)]
pub fn copy_kernel<T: Pod>(to: &mut T, address: u64) {
    // SAFETY: the helper writes exactly the bytes of `to`, and any bytes are a valid `Pod`.
    unsafe { helpers::bpf_probe_read_kernel((&raw mut *to).cast(), size_of::<T>() as u32, address as _) };
}

/// Zero if the address cannot be read.
#[inline(always)]
pub fn read_user<T: Pod>(address: u64) -> T {
    let mut value = T::zeroed();
    copy_user(bytemuck::bytes_of_mut(&mut value), address);
    value
}

/// All or nothing: on failure `to` is zeroed.
#[inline(always)]
pub fn copy_user(to: &mut [u8], address: u64) -> bool {
    // SAFETY: the helper writes exactly the bytes of `to`.
    unsafe { helpers::bpf_probe_read_user(to.as_mut_ptr().cast(), to.len() as u32, address as _) == 0 }
}

/// The lesser of the two, computed so that the verifier can see the bound.
#[inline(always)]
pub fn at_most<const LIMIT: usize>(mut value: u64) -> usize {
    // SAFETY: only the one register changes, and it is within the limit afterwards.
    unsafe {
        asm!("if {0} <= {1} goto +1", "{0} = {1}", inout(reg) value, const LIMIT, options(pure, nomem, nostack));
        core::hint::assert_unchecked(value <= LIMIT as u64);
    }
    value as usize
}

/// Atomically. Before Linux 5.12 no atomic instruction returns a value.
#[inline(always)]
pub fn add(cell: &mut u64, value: u64) {
    // SAFETY: the instruction touches only the cell.
    unsafe { asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) cell, in(reg) value) };
}

/// Of a cell that other CPUs write.
#[inline(always)]
pub fn reread(cell: &mut u64) -> u64 {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(cell) }
}

#[inline(always)]
pub fn page_bytes() -> u64 {
    option!(page_bytes).into()
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helpers::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helpers::bpf_get_current_task() }
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { helpers::bpf_get_smp_processor_id() }
}

/// The kernel's own ids of the current process and thread.
#[inline(always)]
pub fn current_ids() -> (u32, u32) {
    let ids = aya_ebpf::helpers::bpf_get_current_pid_tgid();
    ((ids >> 32) as u32, ids as u32)
}

/// Where the current thread's user-mode registers are saved.
#[inline(always)]
pub fn saved_registers() -> u64 {
    if option!(has_task_pt_regs) == 0 {
        return registers_on_kernel_stack();
    }
    // SAFETY: the second helper gets the typed pointer that it needs from the first.
    unsafe { helpers::bpf_task_pt_regs(helpers::bpf_get_current_task_btf()) as u64 }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn registers_on_kernel_stack() -> u64 {
    let task = current_task();
    let pages = u64::from(field!(task, task_stack_area, area_pages as u32));
    field!(task, task_stack) + pages * page_bytes() - offset!(registers_end)
}

/// An argument of a raw tracepoint, an fentry or fexit hook, an iterator or a kprobe on AArch64: their context is an array of words.
#[inline(always)]
pub fn argument<const INDEX: usize>(context: &impl aya_ebpf::EbpfContext) -> u64 {
    // SAFETY: the verifier refuses an index past the hook's arguments.
    unsafe { *context.as_ptr().cast::<u64>().add(INDEX) }
}
