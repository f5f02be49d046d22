//! An ELF file that a target has mapped, with the allocators and the runtime that were found in it.

use std::fs::File;
use std::sync::Arc;

use itertools::Itertools;

use crate::allocators::slabs::Instance;
use crate::allocators::{self, Allocators, Heaps};
use crate::bpf::Probe;
use crate::elf::{Image, Symbols};
use crate::os::access::Root;
use crate::runtimes::cpython::Interpreter;
use crate::runtimes::devices;

pub struct Binary {
    pub image: Arc<Image>,
    /// That of the first target that mapped it, under which its debug files are looked for.
    pub root: Option<Arc<Root>>,
    pub allocators: Option<Allocators>,
    pub heaps: Heaps,
    pub device_probes: Vec<Probe>,
    /// Where the loader writes the address of the `malloc` that this file is to use, its own or another.
    pub malloc_slot: Option<u64>,
    pub interpreter: Option<Interpreter>,
}

/// Code of one file in one address space.
#[derive(Clone)]
pub struct MappedCode {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    /// What is added to the file's own addresses here.
    pub bias: u64,
    pub binary: Arc<Binary>,
}

impl Binary {
    /// `None` unless it is an ELF file for this processor, and within the limits.
    pub fn read(file: File, path: String) -> Option<Self> {
        let image = Image::open(file, path)?;
        let mut symbols = Symbols::new(&image, allocators::may_be_local)?;
        // One pass serves all, since a library can have a million symbols.
        symbols.add(|name| allocators::wants(name) || Interpreter::wants(name) || devices::wants(name));
        let interpreter = Interpreter::find(&image, &mut symbols);
        let has_mimalloc = interpreter.as_ref().is_some_and(Interpreter::has_mimalloc);
        allocators::read_more(&mut symbols);
        let allocators = Allocators::find(&image, &symbols, has_mimalloc);
        let heaps = Heaps::find(&image, &symbols, allocators.as_ref(), has_mimalloc);
        let (malloc_slot, device_probes) = (symbols.slot_of("malloc"), devices::plan(&image, &symbols));
        image.release_pages();
        Some(Self { image: Arc::new(image), root: None, allocators, heaps, device_probes, malloc_slot, interpreter })
    }

    pub fn probes(&self) -> &[Probe] {
        self.allocators.as_ref().map_or(&[], |allocators| &allocators.probes)
    }

    pub(crate) fn has_libc(&self) -> bool {
        self.allocators.as_ref().is_some_and(|allocators| allocators.has_libc)
    }
}

/// The heaps of a process that has loaded these files, each with its bias.
pub fn heaps_of(files: &[(Arc<Binary>, u64)]) -> Vec<Instance> {
    const MAX_HEAPS: usize = 64;
    let loaded = files.iter().flat_map(|(file, bias)| file.heaps.instances.iter().map(|it| it.loaded(*bias)));
    loaded.unique_by(|it| (it.allocator, it.data.start)).take(MAX_HEAPS).collect()
}
