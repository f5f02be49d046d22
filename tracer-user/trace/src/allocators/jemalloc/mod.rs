//! jemalloc. A build may put any prefix before its names, and one file may hold several builds.

pub mod heap;

use std::ops::Range;

use alloctop_core::model::Allocator;
use alloctop_ebpf::probe::signature::{FREE, MALLOC, REALLOC, RESIZE};

use super::functions::{Function, STANDARD, is_among};
use super::planner::Planner;
use super::recognizer::Recognizer;
use crate::elf::Symbols;

/// Only jemalloc has it, so what stands before it is the prefix of that build.
const MARKER: &str = "sdallocx";
/// The radix tree, from 5.3 on and before. A build's prefix is followed by one of these infixes, and then by that.
const ROOTS: [&str; 2] = ["arena_emap_global", "extents_rtree"];
const INFIXES: [&str; 2] = ["private_je_", "je_"];
const MAX_BUILDS: usize = 4;

/// With [`STANDARD`], after whatever prefix the build was given.
const FUNCTIONS: &[Function] = &[
    ("dallocx", FREE, "b"),
    ("sdallocx", FREE, "b"),
    ("mallocx", MALLOC, "s"),
    ("rallocx", REALLOC, "bs"),
    ("xallocx", RESIZE, "bs"),
];

pub struct Jemalloc;

impl Recognizer for Jemalloc {
    fn allocator(&self) -> Allocator {
        Allocator::Jemalloc
    }

    fn wants(&self, name: &str) -> bool {
        name.ends_with(MARKER) || is_among(FUNCTIONS, name)
    }

    fn is_marker(&self, name: &str) -> bool {
        ROOTS.iter().any(|root| name.ends_with(root))
    }

    fn maps_memory(&self, name: &str) -> bool {
        name.ends_with("je_pages_map") || name.ends_with("je_pages_commit")
    }

    fn roots(&self, symbols: &Symbols) -> Vec<(String, Range<u64>)> {
        let root = |name: &str| {
            let private = ROOTS.iter().find_map(|root| name.strip_suffix(root))?;
            let prefix = INFIXES.iter().find_map(|infix| private.strip_suffix(infix)).unwrap_or(private);
            Some((prefix.into(), symbols.get(name)?.clone()))
        };
        symbols.names().filter_map(root).take(MAX_BUILDS).collect()
    }

    fn read_more(&self, symbols: &mut Symbols) {
        let prefixes = prefixes(symbols);
        if prefixes.iter().any(|prefix| !prefix.is_empty()) {
            let is_entry = |name: &str| is_among(STANDARD, name) || is_among(FUNCTIONS, name);
            symbols.add(|name| prefixes.iter().filter_map(|prefix| name.strip_prefix(prefix)).any(is_entry));
        }
    }

    fn add_own_names(&self, symbols: &Symbols, planner: &mut Planner) -> bool {
        let mut builds = prefixes(symbols);
        // The linker may have dropped what the file does not call.
        builds.retain(|prefix| ["malloc", "mallocx"].iter().any(|name| symbols.has(&format!("{prefix}{name}"))));
        builds.iter().for_each(|prefix| planner.add(prefix, "", &[STANDARD, FUNCTIONS]));
        !builds.is_empty()
    }

    fn owns_malloc(&self, symbols: &Symbols) -> bool {
        symbols.has(MARKER)
    }
}

fn prefixes(symbols: &Symbols) -> Vec<String> {
    symbols.names().filter_map(|name| name.strip_suffix(MARKER)).take(MAX_BUILDS).map(String::from).collect()
}
