//! Sums a process's counts of resident pages. From Linux 6.2 on each CPU keeps a part of them, and until 6.15 `/proc`
//! leaves those parts out, which on a large machine is many megabytes.

use aya_ebpf::helpers::generated::{bpf_map_lookup_percpu_elem, bpf_seq_write};
use aya_ebpf::programs::RawTracePointContext;

use crate::bpf::{argument, read_kernel};
use crate::maps::FAULT_HOOK_RUNS;

/// Writes the pages of files, of anonymous memory, in swap and of shared memory, for each task that alloctop asks about.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn sum_resident(context: *mut core::ffi::c_void) -> u32 {
    let context = RawTracePointContext::new(context);
    let mm = field!(as_word(argument::<1>(&context)), task_mm);
    if mm != 0 {
        let sums: [i64; 4] =
            core::array::from_fn(|index| sum(mm + offset!(mm_counts) + index as u64 * offset!(count_end)));
        // SAFETY: the context begins with a pointer to a structure that begins with the file, and `sums` has that length.
        unsafe { bpf_seq_write(*(argument::<0>(&context) as *const *mut _), (&raw const sums).cast(), 32) };
    }
    0
}

/// The verifier allows no arithmetic on a typed pointer, so it is copied out as a plain word.
#[inline(always)]
pub fn as_word(typed: u64) -> u64 {
    read_kernel(&raw const typed as u64)
}

/// Each CPU's copies of all per-CPU variables lie at one distance from their addresses, which any per-CPU map tells.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn sum(count: u64) -> i64 {
    let map = (&raw const FAULT_HOOK_RUNS).cast_mut();
    let from_map = field!(count, count_parts).wrapping_sub(field!(as_word(map as u64), array_per_cpu));
    let mut sum = field!(count, count_common as i64);
    for cpu in 0..option!(cpus) {
        // SAFETY: the helper only reads the key.
        let in_map = as_word(unsafe { bpf_map_lookup_percpu_elem(map.cast(), (&raw const ZERO).cast(), cpu) } as u64);
        sum += i64::from(read_kernel::<i32>(in_map.wrapping_add(from_map)));
    }
    sum
}

static ZERO: u32 = 0;
