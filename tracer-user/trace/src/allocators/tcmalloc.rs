//! gperftools' tcmalloc.

use alloctop_core::model::Allocator;
use alloctop_ebpf::probe::signature::{FREE, MALLOC, NEW};

use super::functions::{Function, STANDARD};
use super::planner::Planner;
use super::recognizer::Recognizer;
use crate::elf::Symbols;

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

pub struct Tcmalloc;

impl Recognizer for Tcmalloc {
    fn allocator(&self) -> Allocator {
        Allocator::Tcmalloc
    }

    fn wants(&self, name: &str) -> bool {
        name.starts_with("tc_")
    }

    fn add_own_names(&self, symbols: &Symbols, planner: &mut Planner) -> bool {
        let is_there = symbols.has("tc_malloc") && symbols.has("tc_free");
        if is_there {
            planner.add("tc_", "", &[STANDARD, FUNCTIONS]);
        }
        is_there
    }

    fn owns_malloc(&self, symbols: &Symbols) -> bool {
        symbols.get("tc_malloc") == symbols.get("malloc")
    }
}
