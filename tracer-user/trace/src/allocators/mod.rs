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
mod recognizer;
mod tcmalloc;

use std::ops::Range;
use std::sync::LazyLock;

use alloctop_core::model::Allocator;
use foldhash::HashSet;
use functions::{IN_ANY_LIBC, OPERATORS, STANDARD, is_among};
use planner::Planner;
use recognizer::Recognizer;

pub use crate::bpf::Probe;
use crate::elf::{Image, Symbols};

/// The first that claims a file's `malloc` owns it, so the C libraries come last.
const RECOGNIZERS: [&dyn Recognizer; 5] =
    [&jemalloc::Jemalloc, &tcmalloc::TCMALLOC, &mimalloc::MIMALLOC, &glibc::Glibc, &musl::Musl];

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

impl Allocators {
    /// An unknown `malloc` is as likely to be a profiler's that passes its calls on.
    pub(crate) fn replaces_glibc(&self) -> bool {
        self.defines_malloc && !matches!(self.families[0], Allocator::Glibc | Allocator::Unknown)
    }

    pub(crate) fn find(image: &Image, symbols: &mut Symbols) -> Option<Self> {
        RECOGNIZERS.iter().for_each(|recognizer| recognizer.read_more(symbols));
        let mut planner = Planner::new(image, symbols, None);
        let named: Vec<_> = RECOGNIZERS.into_iter().filter(|it| it.add_own_names(symbols, &mut planner)).collect();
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
