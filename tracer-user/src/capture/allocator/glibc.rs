//! Plans the probes on glibc's malloc.

use std::ops::Range;

use alloctop_ebpf::probe::{Cookie, signature};

use super::{Probe, Program};
use crate::arch::{Needs, place_probe};
use crate::capture::binary::{Image, Symbols};

/// Name, signature, and how many arguments are read.
const FUNCTIONS: [(&str, u8, u8); 10] = [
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
/// All of one source file of glibc's, which the linker keeps together.
const MALLOC_C: [&str; 6] = ["malloc", "free", "realloc", "calloc", "malloc_trim", "posix_memalign"];
/// About this much of that file comes before its first exported function.
const STATIC_CODE_BYTES: u64 = 20 << 10;
const MOST_OWN_CODE_BYTES: u64 = 64 << 10;

pub fn plan(image: &Image, symbols: &Symbols) -> Option<Vec<Probe>> {
    let own_code = own_code(symbols);
    let mut probes: Vec<Probe> = Vec::new();
    let mut planned = Vec::new();
    for (function, signature, arguments) in FUNCTIONS {
        // Aliases share their code, and one probe serves both.
        let Some(code) = symbols.get(function).filter(|code| !planned.contains(&code.start)) else { continue };
        planned.push(code.start);
        let has_return = signature::has_return_probe(signature);
        let needs = Needs { arguments: (1 << arguments) - 1, may_move: false, return_probe: has_return };
        let placement = place_probe(image.code(code.clone())?, needs);
        let address = code.start + placement.offset;
        let own_code = own_code.clone().filter(|own| own.contains(&address)).unwrap_or(address..address);
        let cookie = Cookie {
            signature,
            stack_words: placement.stack_words,
            own_code_before: (address - own_code.start) as u32,
            own_code_length: (own_code.end - own_code.start) as u32,
        };
        let (function, file_offset, cookie) = (code.start, image.file_offset(address)?, cookie.pack());
        probes.push(Probe { function, address, file_offset, program: Program::Glibc, cookie, has_return });
    }
    Some(probes)
}

/// With its static functions.
pub fn code(symbols: &Symbols) -> Range<u64> {
    own_code(symbols).map_or(0..0, |own| own.start.saturating_sub(STATIC_CODE_BYTES)..own.end)
}

/// When a thread ends, glibc passes the blocks in its cache to `free` a second time, from outside any traced call.
fn own_code(symbols: &Symbols) -> Option<Range<u64>> {
    let functions: Option<Vec<_>> = MALLOC_C.iter().map(|name| symbols.get(name)).collect();
    let span = functions?.into_iter().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
    (span.end - span.start <= MOST_OWN_CODE_BYTES).then_some(span)
}
