//! The files that a process has loaded: their data, which are roots, and the C++ types that they define.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;

use crate::binary::Binary;
use crate::elf::Variables;
use crate::os::memory::Memory;
use crate::survey::{Backing, Mapping};

/// The variables of each file that has been asked for them. The file is kept, so that no other takes its address.
#[derive(Default)]
pub struct VariableCache(RefCell<HashMap<usize, WithVariables>>);

type WithVariables = (Arc<Binary>, Rc<Variables>);

pub struct File {
    pub binary: Arc<Binary>,
    pub bias: u64,
}

/// A loaded segment.
pub struct Segment {
    pub range: Range<u64>,
    pub file: u32,
    pub is_writable: bool,
}

pub struct Files<'a> {
    /// The program comes first.
    pub all: Vec<File>,
    /// In order of address.
    pub segments: Vec<Segment>,
    variables: &'a VariableCache,
}

impl<'a> Files<'a> {
    /// Of the `loaded` files, each with its bias, those that are still mapped.
    pub fn new(loaded: &[(Arc<Binary>, u64)], mappings: &[Mapping], variables: &'a VariableCache) -> Self {
        let is_mapped = |(binary, bias): &&(Arc<Binary>, u64)| {
            let start = binary.image.segments.first().map_or(0, |first| first.address.wrapping_add(*bias));
            let mapping = mappings.get(mappings.partition_point(|it| it.range.end <= start));
            mapping.is_some_and(|it| it.range.contains(&start) && it.backing != Backing::Anonymous)
        };
        let distinct = loaded.iter().filter(is_mapped).unique_by(|(binary, bias)| (Arc::as_ptr(binary), *bias));
        let mut all: Vec<_> = distinct.map(|(binary, bias)| File { binary: binary.clone(), bias: *bias }).collect();
        // The C library can be run too.
        all.sort_by_key(|file| (!file.binary.image.is_program, file.binary.image.path.contains(".so")));
        let segments = (0..).zip(&all).flat_map(|(index, file)| {
            file.binary.image.segments.iter().map(move |it| {
                let start = it.address.wrapping_add(file.bias);
                Segment { range: start..start.saturating_add(it.memory_length), file: index, is_writable: it.writable }
            })
        });
        let segments = segments.sorted_by_key(|segment| segment.range.start).collect();
        Self { all, segments, variables }
    }

    /// The first that ends after an address.
    pub fn segments_from(&self, address: u64) -> &[Segment] {
        &self.segments[self.segments.partition_point(|it| it.range.end <= address)..]
    }

    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        self.segments_from(address).first().is_some_and(|it| it.range.start <= address)
    }

    pub fn variables(&self, file: u32) -> Rc<Variables> {
        let (binary, cache) = (&self.all[file as usize].binary, &mut *self.variables.0.borrow_mut());
        let known = cache.entry(Arc::as_ptr(binary) as usize);
        known.or_insert_with(|| (binary.clone(), Variables::of(&binary.image).into())).1.clone()
    }

    /// The mangled name of the C++ type that has this table of virtual functions. It comes from a file, and so is never
    /// the job's data.
    pub fn type_of(&self, memory: &Memory, table: u64) -> Option<String> {
        let in_file = |address: &u64| self.contains(*address);
        let [distance_to_top, info] = memory.words(table.checked_sub(16).filter(in_file)?)?;
        let name = memory.field(Some(info).filter(in_file).filter(|_| distance_to_top == 0)?, 8_u32)?;
        self.segments_from(name).first().filter(|it| it.range.start <= name && !it.is_writable)?;
        let name = memory.name(name)?.trim_start_matches('*').to_owned();
        let is_mangled = name.starts_with(|it: char| it.is_ascii_digit() || "NSZ".contains(it))
            && name.chars().all(|it| it.is_ascii_alphanumeric() || "_$".contains(it));
        is_mangled.then_some(name)
    }
}
