//! musl's malloc.

use alloctop_core::model::Allocator;

use super::functions::{IN_ANY_LIBC, STANDARD};
use super::planner::Planner;
use super::recognizer::Recognizer;
use crate::elf::Symbols;

/// In the shared library, and in a static program.
const MARKERS: [&str; 2] = ["__dls3", "__libc_malloc_impl"];

pub struct Musl;

impl Recognizer for Musl {
    fn allocator(&self) -> Allocator {
        Allocator::Musl
    }

    fn wants(&self, name: &str) -> bool {
        MARKERS.contains(&name)
    }

    fn owns_malloc(&self, symbols: &Symbols) -> bool {
        symbols.has(IN_ANY_LIBC) && MARKERS.iter().any(|name| symbols.has(name))
    }

    fn add_standard_names(&self, planner: &mut Planner) {
        planner.add("", "", &[STANDARD]);
    }
}
