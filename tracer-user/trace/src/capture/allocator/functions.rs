//! Each allocator's entry points.

use alloctop_ebpf::probe::signature::{
    COPY_TEXT, FREE, FREE_MANY, MALLOC, NEW, POSIX_MEMALIGN, REALLOC, REALLOC_OR_FREE, RESIZE,
};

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

/// With [`STANDARD`], after whatever prefix the build was given.
pub const JEMALLOC: &[Function] = &[
    ("dallocx", FREE, "b"),
    ("sdallocx", FREE, "b"),
    ("mallocx", MALLOC, "s"),
    ("rallocx", REALLOC, "bs"),
    ("xallocx", RESIZE, "bs"),
];

/// With [`STANDARD`], after `tc_`.
pub const TCMALLOC: &[Function] = &[
    ("delete", FREE, "b"),
    ("deletearray", FREE, "b"),
    ("delete_sized", FREE, "b"),
    ("deletearray_sized", FREE, "b"),
    ("delete_nothrow", FREE, "b"),
    ("deletearray_nothrow", FREE, "b"),
    ("delete_aligned", FREE, "b"),
    ("deletearray_aligned", FREE, "b"),
    ("delete_sized_aligned", FREE, "b"),
    ("deletearray_sized_aligned", FREE, "b"),
    ("delete_aligned_nothrow", FREE, "b"),
    ("deletearray_aligned_nothrow", FREE, "b"),
    ("malloc_skip_new_handler", MALLOC, "s"),
    ("new", NEW, "s"),
    ("newarray", NEW, "s"),
    ("new_nothrow", NEW, "s"),
    ("newarray_nothrow", NEW, "s"),
    ("new_aligned", NEW, "s"),
    ("newarray_aligned", NEW, "s"),
    ("new_aligned_nothrow", NEW, "s"),
    ("newarray_aligned_nothrow", NEW, "s"),
];

/// With [`STANDARD`], after `mi_`.
pub const MIMALLOC: &[Function] = &[
    ("free_size", FREE, "b"),
    ("free_aligned", FREE, "b"),
    ("free_size_aligned", FREE, "b"),
    ("heap_destroy", FREE_MANY, ""),
    ("expand", REALLOC, "bs"),
    ("new", NEW, "s"),
    ("new_n", NEW, "cs"),
    ("new_nothrow", NEW, "s"),
    ("new_aligned", NEW, "s"),
    ("new_aligned_nothrow", NEW, "s"),
    ("heap_alloc_new", NEW, "-s"),
    ("heap_alloc_new_n", NEW, "-cs"),
];

/// After `mi_`, and after `mi_heap_` with a heap before the other arguments.
pub const MIMALLOC_WITH_HEAPS: &[Function] = &[
    ("malloc", MALLOC, "s"),
    ("malloc_small", MALLOC, "s"),
    ("malloc_aligned", MALLOC, "s"),
    ("malloc_aligned_at", MALLOC, "s"),
    ("mallocn", MALLOC, "cs"),
    ("zalloc", MALLOC, "s"),
    ("zalloc_small", MALLOC, "s"),
    ("zalloc_aligned", MALLOC, "s"),
    ("zalloc_aligned_at", MALLOC, "s"),
    ("calloc", MALLOC, "cs"),
    ("calloc_aligned", MALLOC, "cs"),
    ("calloc_aligned_at", MALLOC, "cs"),
    ("realloc", REALLOC, "bs"),
    ("realloc_aligned", REALLOC, "bs"),
    ("realloc_aligned_at", REALLOC, "bs"),
    ("reallocn", REALLOC, "bcs"),
    ("reallocf", REALLOC_OR_FREE, "bs"),
    ("rezalloc", REALLOC, "bs"),
    ("rezalloc_aligned", REALLOC, "bs"),
    ("rezalloc_aligned_at", REALLOC, "bs"),
    ("recalloc", REALLOC, "bcs"),
    ("recalloc_aligned", REALLOC, "bcs"),
    ("recalloc_aligned_at", REALLOC, "bcs"),
    ("strdup", COPY_TEXT, ""),
    ("strndup", COPY_TEXT, ""),
];
