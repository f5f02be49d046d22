//! glibc's malloc: how it is recognised and probed, and the walk over its [heap].

pub mod header;
pub mod heap;
pub(crate) mod tcache;

use std::ops::Range;

use alloctop_core::model::Allocator;
use alloctop_ebpf::probe::signature::{FREE, MALLOC, POSIX_MEMALIGN, REALLOC};

use super::functions::{Function, IN_ANY_LIBC};
use super::planner::Planner;
use super::recognizer::Recognizer;
use crate::bpf::Probe;
use crate::elf::{Image, Symbols};

const MARKER: &str = "malloc_trim";
/// The others, such as `reallocarray` and `free_sized`, always go on to one of these.
const FUNCTIONS: &[Function] = &[
    ("free", FREE, "b"),
    ("malloc", MALLOC, "s"),
    ("calloc", MALLOC, "cs"),
    ("realloc", REALLOC, "bs"),
    ("posix_memalign", POSIX_MEMALIGN, "b-s"),
    ("aligned_alloc", MALLOC, "-s"),
    ("memalign", MALLOC, "-s"),
    ("valloc", MALLOC, "s"),
    ("pvalloc", MALLOC, "s"),
];
/// All of one source file of glibc's, which the linker keeps together.
const MALLOC_C: [&str; 6] = ["malloc", "free", "realloc", "calloc", "malloc_trim", "posix_memalign"];
/// About this much of that file comes before its first exported function.
const STATIC_CODE_BYTES: u64 = 20 << 10;
const MAX_OWN_CODE_BYTES: u64 = 64 << 10;

pub(super) struct Glibc;

impl Recognizer for Glibc {
    fn allocator(&self) -> Allocator {
        Allocator::Glibc
    }

    fn wants(&self, name: &str) -> bool {
        name == MARKER
    }

    fn owns_malloc(&self, symbols: &Symbols) -> bool {
        symbols.has(IN_ANY_LIBC) && symbols.has(MARKER)
    }

    /// They get a [plan] of their own, since their probes mark the blocks that a census can see.
    fn add_standard_names(&self, _: &mut Planner) {}
}

pub(super) fn plan(image: &Image, symbols: &Symbols) -> Option<Vec<Probe>> {
    let mut planner = Planner::new(image, symbols, Some(own_code(symbols).unwrap_or_default()));
    planner.add("", "", &[FUNCTIONS]);
    planner.plan()
}

/// With its static functions.
pub(super) fn code(symbols: &Symbols) -> Range<u64> {
    own_code(symbols).map_or(0..0, |own| own.start.saturating_sub(STATIC_CODE_BYTES)..own.end)
}

/// When a thread ends, glibc passes the blocks in its cache to `free` a second time, from outside any traced call.
fn own_code(symbols: &Symbols) -> Option<Range<u64>> {
    let functions: Option<Vec<_>> = MALLOC_C.iter().map(|name| symbols.get(name)).collect();
    let span = functions?.into_iter().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
    (span.end - span.start <= MAX_OWN_CODE_BYTES).then_some(span)
}
