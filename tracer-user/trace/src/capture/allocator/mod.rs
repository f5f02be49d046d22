//! Recognises the allocators in a file by their symbols, whatever the file is called, and plans the probes on them.

mod functions;
mod glibc;
mod planner;

use std::ops::Range;
use std::sync::LazyLock;

use alloctop_core::model::Allocator;
use foldhash::HashSet;
use functions::{JEMALLOC, MIMALLOC, MIMALLOC_WITH_HEAPS, OPERATORS, STANDARD, TCMALLOC};
use planner::Planner;

use super::binary::{Image, Symbols};

const IN_ANY_LIBC: &str = "__libc_start_main";
const IN_GLIBCS_MALLOC: &str = "malloc_trim";
/// In the shared library, and in a static program.
const IN_MUSL: [&str; 2] = ["__dls3", "__libc_malloc_impl"];
/// Until glibc 2.32 the loader exports a stop-gap malloc of its own.
const IN_THE_LOADER: &str = "_rtld_global";
const MMAP: &str = "mmap";
/// Only jemalloc has it, so what stands before it is the prefix of that build.
const ENDS_A_NAME_IN_JEMALLOC: &str = "sdallocx";
const MOST_JEMALLOCS: usize = 4;

/// Those of one file.
pub struct Allocators {
    /// The one whose `malloc` it defines comes first.
    pub families: Vec<Allocator>,
    pub defines_malloc: bool,
    /// The file is the C library, or a program that has it linked in.
    pub has_libc: bool,
    /// Some of them could not be probed.
    pub is_incomplete: bool,
    pub probes: Vec<Probe>,
    /// Where glibc's malloc lies, for telling its system calls by their stacks.
    pub glibc_code: Range<u64>,
    /// The file is a library that is nothing but an allocator, so whatever it maps is for that.
    pub maps_for_itself: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Probe {
    /// For an entry's probe, where the function starts. Like `address`, as the file was linked.
    pub function: u64,
    pub address: u64,
    pub file_offset: u64,
    pub shape: alloctop_ebpf::probe::Probe,
}

/// glibc hides these in a static program, and the linker makes them local if that is position-independent.
pub fn is_standard(name: &str) -> bool {
    STANDARD.iter().any(|function| function.0 == name) || name == IN_ANY_LIBC || IN_MUSL.contains(&name)
}

/// Whether a symbol of this name may be needed.
pub fn is_wanted(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        let functions = [STANDARD, OPERATORS, JEMALLOC].into_iter().flatten().map(|function| function.0);
        functions.chain([IN_ANY_LIBC, IN_GLIBCS_MALLOC, IN_THE_LOADER, MMAP]).chain(IN_MUSL).collect()
    });
    name.starts_with("mi_")
        || name.starts_with("tc_")
        || name.ends_with(ENDS_A_NAME_IN_JEMALLOC)
        || NAMES.contains(name)
}

/// Those of the jemallocs among these symbols. Every symbol that starts with one is needed too.
pub fn jemalloc_prefixes(symbols: &Symbols) -> Vec<String> {
    let prefixes = symbols.names().filter_map(|name| name.strip_suffix(ENDS_A_NAME_IN_JEMALLOC));
    prefixes.take(MOST_JEMALLOCS).map(String::from).collect()
}

impl Allocators {
    pub fn find(image: &Image, symbols: &Symbols) -> Option<Self> {
        let has = |name: &str| symbols.contains_key(name);
        let has_both = |prefix: &str, other: &str| has(&format!("{prefix}free")) && has(&format!("{prefix}{other}"));
        let mut planner = Planner::new(image, symbols, None);
        let mut families = Vec::new();
        for prefix in jemalloc_prefixes(symbols).iter().filter(|prefix| has_both(prefix, "mallocx")) {
            families.push(Allocator::Jemalloc);
            planner.add(prefix, "", &[STANDARD, JEMALLOC].concat());
        }
        if has_both("tc_", "malloc") {
            families.push(Allocator::Tcmalloc);
            planner.add("tc_", "", &[STANDARD, TCMALLOC].concat());
        }
        if has_both("mi_", "malloc") {
            families.push(Allocator::Mimalloc);
            planner.add("mi_", "", &[STANDARD, MIMALLOC, MIMALLOC_WITH_HEAPS].concat());
            planner.add("mi_heap_", "-", MIMALLOC_WITH_HEAPS);
        }
        let owner = owner_of_malloc(symbols, &families);
        match owner {
            Some(Allocator::Glibc | Allocator::Unknown) | None => {}
            Some(Allocator::Musl) => planner.add("", "", STANDARD),
            Some(_) => planner.add("", "", &[STANDARD, OPERATORS].concat()),
        }
        families.dedup();
        families.retain(|&family| Some(family) != owner);
        families.splice(..0, owner);

        let is_glibc = owner == Some(Allocator::Glibc);
        let plans = [if is_glibc { glibc::plan(image, symbols) } else { Some(Vec::new()) }, planner.plan()];
        let has_libc = has(IN_ANY_LIBC);
        (!families.is_empty()).then(|| Self {
            defines_malloc: owner.is_some(),
            has_libc,
            is_incomplete: owner == Some(Allocator::Unknown) || plans.iter().any(Option::is_none),
            probes: plans.into_iter().flatten().flatten().collect(),
            glibc_code: if is_glibc { glibc::code(symbols) } else { 0..0 },
            // tcmalloc takes the place of mmap too, and so makes the program's own calls of it.
            maps_for_itself: owner.is_some_and(|it| it != Allocator::Unknown)
                && !image.is_program
                && !has_libc
                && !has(MMAP),
            families,
        })
    }
}

fn owner_of_malloc(symbols: &Symbols, prefixed: &[Allocator]) -> Option<Allocator> {
    let has = |name: &str| symbols.contains_key(name);
    if !has("malloc") || !has("free") || (has(IN_THE_LOADER) && !has(IN_ANY_LIBC)) {
        return None;
    }
    let is_alias_of = |name| symbols.get(name) == symbols.get("malloc");
    Some(match () {
        () if has(ENDS_A_NAME_IN_JEMALLOC) => Allocator::Jemalloc,
        () if is_alias_of("tc_malloc") => Allocator::Tcmalloc,
        () if is_alias_of("mi_malloc") => Allocator::Mimalloc,
        () if has(IN_ANY_LIBC) && has(IN_GLIBCS_MALLOC) => Allocator::Glibc,
        () if has(IN_ANY_LIBC) && IN_MUSL.into_iter().any(has) => Allocator::Musl,
        // Where there are no aliases, the standard names are wrappers.
        () => prefixed.first().copied().unwrap_or(Allocator::Unknown),
    })
}
