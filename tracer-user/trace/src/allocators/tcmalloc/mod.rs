//! gperftools' tcmalloc: how it is recognised and probed, and the read of its [heap].

pub mod heap;

use alloctop_core::model::Allocator;
use alloctop_ebpf::probe::signature::{FREE, MALLOC, NEW};

use super::functions::{Function, STANDARD};
use super::recognizer::Prefixed;

/// With [`STANDARD`], after `tc_`.
const FUNCTIONS: &[Function] = &[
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

pub const TCMALLOC: Prefixed = Prefixed {
    allocator: Allocator::Tcmalloc,
    entries: &[("tc_", "", &[STANDARD, FUNCTIONS])],
    markers: &["_ZN8tcmalloc6Static9pageheap_E"],
    mappers: &[],
};
