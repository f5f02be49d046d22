//! Which allocators a process has, and which of them serves `malloc`.

use std::cmp::Reverse;
use std::fs::File;
use std::sync::Arc;

use alloctop_core::model::Allocator;
use itertools::Itertools;

use crate::binary::{Binary, MappedCode};
use crate::os::process::read_word;

/// A process can map one file after another without end.
const MAX_FILES: usize = 32;

/// Its files that have any, in the order in which the loader searches them.
#[derive(Clone, Default)]
pub struct AllocatorFiles {
    files: Vec<Arc<Binary>>,
    /// Some of its calls cannot be seen.
    pub is_incomplete: bool,
}

impl AllocatorFiles {
    pub fn allocators(&self) -> Vec<Allocator> {
        let files = self.files.iter().filter_map(|file| file.allocators.as_ref());
        // musl is its own loader, and so is mapped before the libraries that take its place.
        let files = files.sorted_by_key(|file| (!file.defines_malloc, file.families[0] == Allocator::Musl));
        files.flat_map(|file| &file.families).copied().unique().collect()
    }

    /// Returns whether the file is new; `None` if there is no room for it.
    pub fn insert(&mut self, binary: &Arc<Binary>) -> Option<bool> {
        if self.files.iter().any(|file| Arc::ptr_eq(file, binary)) {
            return Some(false);
        }
        (self.files.len() < MAX_FILES).then(|| self.files.push(binary.clone())).map(|()| true)
    }
}

/// For a process whose loading was not watched. The C library's own calls of `malloc` tell who serves it, unless they
/// go through the program. Else libraries that were loaded earlier lie higher, as a rule.
pub fn sort_by_precedence(thread: u32, mapped: &mut [MappedCode]) {
    let malloc = mapped.iter().filter(|code| code.binary.has_libc()).find_map(|libc| {
        let slot = libc.binary.malloc_slot?.wrapping_add(libc.bias);
        read_word(&File::open(format!("/proc/{thread}/mem")).ok()?, slot)
    });
    let serves = |code: &MappedCode| malloc.is_some_and(|malloc| (code.start..code.end).contains(&malloc));
    mapped.sort_by_key(|code| code.binary.allocators.as_ref().map(|_| (!serves(code), Reverse(code.start))));
}
