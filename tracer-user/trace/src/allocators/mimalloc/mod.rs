//! mimalloc: how it is recognised and probed, and the read of its [heap].

pub mod heap;
mod page;
mod page_map;
mod segments;

use alloctop_core::model::Allocator;
use alloctop_ebpf::probe::signature::{COPY_TEXT, FREE, FREE_MANY, MALLOC, NEW, REALLOC, REALLOC_OR_FREE};

use super::functions::{Function, STANDARD};
use super::recognizer::Prefixed;

/// With [`STANDARD`], after `mi_`.
const FUNCTIONS: &[Function] = &[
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

/// After `mi_`, and after `mi_heap_` or `mi_theap_` with a heap before the other arguments.
const WITH_HEAPS: &[Function] = &[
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

pub const MIMALLOC: Prefixed = Prefixed {
    allocator: Allocator::Mimalloc,
    entries: &[
        ("mi_", "", &[STANDARD, FUNCTIONS, WITH_HEAPS]),
        ("mi_heap_", "-", &[WITH_HEAPS]),
        ("mi_theap_", "-", &[WITH_HEAPS]),
    ],
    markers: &["_mi_heap_empty", "_mi_theap_empty"],
    mappers: &["_mi_os_", "mi_os_", "_mi_prim_"],
};
