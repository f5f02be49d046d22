//! Recognises the allocators in a file by their symbols, whatever the file is called, and plans the probes on them.
//!
//! Each allocator is a module with a [`Recognizer`], and an entry in [`RECOGNIZERS`].

mod functions;
pub mod glibc;
mod jemalloc;
mod mimalloc;
mod musl;
mod planner;
pub(crate) mod pymalloc;
pub mod reader;
mod recognizer;
pub mod slabs;
mod tcmalloc;

use std::ops::Range;
use std::sync::LazyLock;

use alloctop_core::model::Allocator;
use foldhash::HashSet;
use functions::{IN_ANY_LIBC, OPERATORS, STANDARD, is_among};
use planner::Planner;
use recognizer::Recognizer;
use slabs::{Instance, Role};

pub use crate::bpf::Probe;
use crate::elf::{Image, Symbols};

/// The first that claims a file's `malloc` owns it, so the C libraries come last.
const RECOGNIZERS: [&dyn Recognizer; 5] =
    [&jemalloc::Jemalloc, &tcmalloc::TCMALLOC, &mimalloc::MIMALLOC, &glibc::Glibc, &musl::Musl];

/// So many of those keep [slabs].
const WITH_SLABS: usize = 3;

/// Until glibc 2.32 the loader exports a stop-gap malloc of its own.
const IN_THE_LOADER: &str = "_rtld_global";
const MMAP: &str = "mmap";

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

/// What a file has of the allocators that keep [slabs].
#[derive(Default)]
pub struct Heaps {
    pub instances: Vec<Instance>,
    /// The functions that map memory for them, as far as those have symbols.
    pub mappers: Vec<Range<u64>>,
}

/// glibc hides these in a static program, and the linker makes them local if that is position-independent.
pub(crate) fn may_be_local(name: &str) -> bool {
    is_among(STANDARD, name) || name == IN_ANY_LIBC || musl::Musl.wants(name)
}

/// Whether a symbol of this name may be needed.
pub(crate) fn wants(name: &str) -> bool {
    static COMMON: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        let functions = STANDARD.iter().chain(OPERATORS).map(|function| function.0);
        functions.chain([IN_ANY_LIBC, IN_THE_LOADER, MMAP]).collect()
    });
    COMMON.contains(name) || RECOGNIZERS.iter().any(|recognizer| recognizer.wants(name))
}

/// Adds the symbols that depend on others. If the file has an allocator that it does not export, its own names are among
/// the file's local symbols.
pub(crate) fn read_more(symbols: &mut Symbols) {
    if symbols.add_large_variables(|name| RECOGNIZERS.iter().any(|it| it.is_marker(name))) {
        let marked: Vec<_> = RECOGNIZERS.iter().filter(|it| symbols.names().any(|name| it.is_marker(name))).collect();
        symbols.accept_local();
        symbols.add(|name| marked.iter().any(|it| it.wants(name) || it.maps_memory(name)));
    }
    RECOGNIZERS.iter().for_each(|recognizer| recognizer.read_more(symbols));
}

impl Heaps {
    /// `is_python` if the file is an interpreter that has mimalloc, whatever its symbols say.
    pub(crate) fn find(image: &Image, symbols: &Symbols, probed: Option<&Allocators>, is_python: bool) -> Self {
        let data = image
            .segments
            .iter()
            .filter(|it| it.writable)
            .map(|it| it.address..it.address.saturating_add(it.memory_length));
        let data = data.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        let mut heaps = Self::default();
        for recognizer in &RECOGNIZERS[..WITH_SLABS] {
            let allocator = recognizer.allocator();
            let role = match probed {
                Some(it) if it.defines_malloc && it.families[0] == allocator => Role::Malloc,
                _ if is_python && allocator == Allocator::Mimalloc => Role::Python,
                Some(it) if it.families.contains(&allocator) => Role::Bundled,
                _ if symbols.names().any(|name| recognizer.is_marker(name)) => Role::Bundled,
                _ => continue,
            };
            let file = image.path.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default();
            let owner = match role {
                Role::Python => Some("Python".into()),
                _ if allocator.prefixes().iter().take(1).any(|own| file.starts_with(own)) => None,
                _ => Some(file.to_owned()),
            };
            let roots = Some(recognizer.roots(symbols)).filter(|roots| !roots.is_empty());
            let roots = roots.unwrap_or_else(|| vec![(String::new(), data.clone())]);
            let instance = |(prefix, data)| Instance { allocator, owner: owner.clone(), prefix, data, role };
            heaps.instances.extend(roots.into_iter().map(instance));
            let mappers = symbols.names().filter(|name| recognizer.maps_memory(name));
            heaps.mappers.extend(mappers.filter_map(|name| symbols.get(name).cloned()));
        }
        heaps
    }
}

impl Allocators {
    /// Python has its mimalloc inlined, so probes would see few of the calls.
    pub(crate) fn find(image: &Image, symbols: &Symbols, is_python: bool) -> Option<Self> {
        let mut planner = Planner::new(image, symbols, None);
        let probed = RECOGNIZERS.into_iter().filter(|it| !is_python || it.allocator() != Allocator::Mimalloc);
        let named: Vec<_> = probed.filter(|it| it.add_own_names(symbols, &mut planner)).collect();
        let has_libc = symbols.has(IN_ANY_LIBC);
        let defines_malloc = symbols.has("malloc") && symbols.has("free") && (has_libc || !symbols.has(IN_THE_LOADER));
        let owner = defines_malloc.then(|| {
            // Where there are no aliases, the standard names are wrappers.
            let owner = RECOGNIZERS.into_iter().find(|it| it.owns_malloc(symbols)).or(named.first().copied());
            // Any other malloc gets no probe, since nothing is known of what it may do.
            owner.inspect(|it| it.add_standard_names(&mut planner)).map_or(Allocator::Unknown, Recognizer::allocator)
        });
        let others = named.iter().map(|it| it.allocator()).filter(|&it| Some(it) != owner);
        let families: Vec<_> = owner.into_iter().chain(others).collect();

        let is_glibc = owner == Some(Allocator::Glibc);
        let plans = [if is_glibc { glibc::plan(image, symbols) } else { Some(Vec::new()) }, planner.plan()];
        (!families.is_empty()).then(|| Self {
            defines_malloc,
            has_libc,
            is_incomplete: owner == Some(Allocator::Unknown) || plans.iter().any(Option::is_none),
            probes: plans.into_iter().flatten().flatten().collect(),
            glibc_code: if is_glibc { glibc::code(symbols) } else { 0..0 },
            // tcmalloc takes the place of mmap too, and so makes the program's own calls of it.
            maps_for_itself: owner.is_some_and(|it| it != Allocator::Unknown)
                && !image.is_program
                && !has_libc
                && !symbols.has(MMAP),
            families,
        })
    }
}
