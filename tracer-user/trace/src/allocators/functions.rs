//! The entry points that allocators have in common.

use alloctop_ebpf::probe::signature::{FREE, MALLOC, NEW, POSIX_MEMALIGN, REALLOC, REALLOC_OR_FREE};

/// Only a C library, or a program that has one linked in, defines it.
pub const IN_ANY_LIBC: &str = "__libc_start_main";

/// A name, its signature, and a letter for each argument up to the last that is read: `b` for the block, `c` for a
/// count and `s` for a size.
pub type Function = (&'static str, u8, &'static str);

pub const STANDARD: &[Function] = &[
    ("free", FREE, "b"),
    ("cfree", FREE, "b"),
    ("free_sized", FREE, "b"),
    ("free_aligned_sized", FREE, "b"),
    ("malloc", MALLOC, "s"),
    ("calloc", MALLOC, "cs"),
    ("realloc", REALLOC, "bs"),
    ("reallocf", REALLOC_OR_FREE, "bs"),
    ("reallocarray", REALLOC, "bcs"),
    ("posix_memalign", POSIX_MEMALIGN, "b-s"),
    ("aligned_alloc", MALLOC, "-s"),
    ("memalign", MALLOC, "-s"),
    ("valloc", MALLOC, "s"),
    ("pvalloc", MALLOC, "s"),
];

/// C++'s `delete` and `new`. Even the forms that promise not to throw run the program's handler, which may.
pub const OPERATORS: &[Function] = &[
    ("_ZdlPv", FREE, "b"),
    ("_ZdaPv", FREE, "b"),
    ("_ZdlPvm", FREE, "b"),
    ("_ZdaPvm", FREE, "b"),
    ("_ZdlPvRKSt9nothrow_t", FREE, "b"),
    ("_ZdaPvRKSt9nothrow_t", FREE, "b"),
    ("_ZdlPvSt11align_val_t", FREE, "b"),
    ("_ZdaPvSt11align_val_t", FREE, "b"),
    ("_ZdlPvmSt11align_val_t", FREE, "b"),
    ("_ZdaPvmSt11align_val_t", FREE, "b"),
    ("_ZdlPvSt11align_val_tRKSt9nothrow_t", FREE, "b"),
    ("_ZdaPvSt11align_val_tRKSt9nothrow_t", FREE, "b"),
    ("_Znwm", NEW, "s"),
    ("_Znam", NEW, "s"),
    ("_ZnwmRKSt9nothrow_t", NEW, "s"),
    ("_ZnamRKSt9nothrow_t", NEW, "s"),
    ("_ZnwmSt11align_val_t", NEW, "s"),
    ("_ZnamSt11align_val_t", NEW, "s"),
    ("_ZnwmSt11align_val_tRKSt9nothrow_t", NEW, "s"),
    ("_ZnamSt11align_val_tRKSt9nothrow_t", NEW, "s"),
];

pub fn is_among(functions: &[Function], name: &str) -> bool {
    functions.iter().any(|function| function.0 == name)
}
