//! Recognises an allocator in a file, and plans the probes on it.

use std::ops::Range;

use alloctop_ebpf::probe::{Cookie, signature};

use super::binary::{Image, Symbols};
use crate::arch::{Needs, place_probe};

/// Name, signature, and how many arguments are read.
const FUNCTIONS: [(&str, u8, usize); 10] = [
    ("free", signature::FREE, 1),
    ("malloc", signature::MALLOC, 1),
    ("calloc", signature::CALLOC, 2),
    ("realloc", signature::REALLOC, 2),
    ("reallocarray", signature::REALLOCARRAY, 3),
    ("posix_memalign", signature::POSIX_MEMALIGN, 3),
    ("aligned_alloc", signature::MEMALIGN, 2),
    ("memalign", signature::MEMALIGN, 2),
    ("valloc", signature::MALLOC, 1),
    ("pvalloc", signature::MALLOC, 1),
];
const IN_ANY_LIBC: &str = "__libc_start_main";
/// Until glibc 2.32 the loader exports a stop-gap malloc of its own.
const IN_THE_LOADER: &str = "_rtld_global";
/// All of one source file of glibc's, which the linker keeps together.
const GLIBC_MALLOC_C: [&str; 6] = ["malloc", "free", "realloc", "calloc", "malloc_trim", "posix_memalign"];
/// About this much of that file comes before its first exported function.
const STATIC_CODE_BYTES: u64 = 20 << 10;
const MOST_OWN_CODE_BYTES: u64 = 64 << 10;

pub fn symbols() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.iter().map(|function| function.0).chain([IN_ANY_LIBC, IN_THE_LOADER]).chain(GLIBC_MALLOC_C)
}

pub enum Allocator {
    Libc {
        probes: Vec<Probe>,
        /// Where glibc's malloc lies, its static functions included, for telling its system calls by their stacks.
        code: Range<u64>,
    },
    /// Something else that defines malloc, and may be serving the process in libc's place.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub function: &'static str,
    pub file_offset: u64,
    pub cookie: Cookie,
}

impl Probe {
    pub fn has_return(&self) -> bool {
        self.cookie.signature != signature::FREE
    }
}

impl Allocator {
    pub fn find(image: &Image, symbols: &Symbols) -> Option<Self> {
        let has = |name| symbols.contains_key(name);
        if !has("malloc") || !has("free") || (has(IN_THE_LOADER) && !has(IN_ANY_LIBC)) {
            return None;
        }
        let code = own_code(symbols).map_or(0..0, |own| own.start.saturating_sub(STATIC_CODE_BYTES)..own.end);
        Some(
            plan(image, symbols).filter(|_| has(IN_ANY_LIBC)).map_or(Self::Other, |probes| Self::Libc { probes, code }),
        )
    }
}

fn plan(image: &Image, symbols: &Symbols) -> Option<Vec<Probe>> {
    let own_code = own_code(symbols);
    let mut probes: Vec<Probe> = Vec::new();
    let mut planned = Vec::new();
    for (function, signature, arguments) in FUNCTIONS {
        // Aliases share their code, and one probe serves both.
        let Some(code) = symbols.get(function).filter(|code| !planned.contains(&code.start)) else { continue };
        planned.push(code.start);
        image.segment_at(code.start).filter(|segment| segment.executable)?;
        let needs = Needs { arguments, return_probe: signature != signature::FREE };
        let placement = place_probe(image.get(code.clone())?, needs);
        let address = code.start + placement.offset;
        let own_code = own_code.clone().filter(|own| own.contains(&address)).unwrap_or(address..address);
        let cookie = Cookie {
            signature,
            stack_words: placement.stack_words,
            own_code_before: (address - own_code.start) as u32,
            own_code_length: (own_code.end - own_code.start) as u32,
        };
        probes.push(Probe { function, file_offset: image.file_offset(address)?, cookie });
    }
    Some(probes)
}

/// When a thread ends, glibc passes the blocks in its cache to `free` a second time, from outside any traced call.
fn own_code(symbols: &Symbols) -> Option<Range<u64>> {
    let functions: Option<Vec<_>> = GLIBC_MALLOC_C.iter().map(|name| symbols.get(name)).collect();
    let span = functions?.into_iter().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
    (span.end - span.start <= MOST_OWN_CODE_BYTES).then_some(span)
}
