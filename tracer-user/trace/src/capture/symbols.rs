//! The few symbols of a file that capture looks for.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use object::LittleEndian as LE;
use object::elf::{SHF_ALLOC, STT_FUNC, STT_OBJECT, Sym64};
use object::read::elf::{ElfFile64, Rela, SectionHeader, Sym};

use super::{allocator, interpreter};
use crate::arch;

/// Beyond what any allocator has, so that a file cannot make us keep its whole table.
const MOST_SYMBOLS: usize = 4096;
const MOST_NAME_BYTES: usize = 96;
const MOST_SLOTS: usize = 1 << 20;

#[derive(Default)]
pub struct Symbols {
    by_name: BTreeMap<String, Range<u64>>,
    slots: HashMap<u64, u64>,
}

impl Symbols {
    /// A library exports whatever matters here. A program may not, if something was linked into it statically.
    pub fn find(elf: &ElfFile64<LE>, is_program: bool) -> Self {
        let mut symbols = Self::default();
        symbols.add(elf, is_program, |name| allocator::is_wanted(name) || interpreter::SYMBOLS.contains(&name));
        let prefixes = allocator::jemalloc_prefixes(&symbols);
        if prefixes.iter().any(|prefix| !prefix.is_empty()) {
            let is_prefixed =
                |name: &str| prefixes.iter().filter_map(|it| name.strip_prefix(it)).any(allocator::is_wanted);
            symbols.add(elf, is_program, is_prefixed);
        }
        if !prefixes.is_empty() || ["malloc", "tc_malloc", "mi_malloc"].iter().any(|it| symbols.contains_key(it)) {
            symbols.slots = slots(elf).take(MOST_SLOTS).collect();
        }
        symbols
    }

    fn add(&mut self, elf: &ElfFile64<LE>, is_program: bool, is_wanted: impl Fn(&str) -> bool) {
        let is_defined = |it: &&Sym64<LE>| !it.is_undefined(LE) && matches!(it.st_type(), STT_FUNC | STT_OBJECT);
        let is_static = elf.elf_dynamic_symbol_table().len() <= 1;
        let tables = [Some(elf.elf_dynamic_symbol_table()), is_program.then(|| elf.elf_symbol_table())];
        for table in tables.into_iter().flatten() {
            let strings =
                elf.elf_section_table().section(table.string_section()).and_then(|it| it.data(LE, elf.data()));
            let strings = strings.unwrap_or_default();
            for symbol in table.iter().filter(is_defined).filter(|it| is_static || !it.is_local()) {
                let Some(name) = short_name(strings, symbol.st_name(LE)).filter(|name| is_wanted(name)) else {
                    continue;
                };
                // The compiler may have inlined a local function into some of its callers, or changed its arguments.
                let is_sound = !symbol.is_local() || allocator::is_standard(name);
                let start = symbol.st_value(LE);
                // Local symbols come first, and give way.
                if is_sound && self.by_name.len() < MOST_SYMBOLS && (is_static || !self.contains_key(name)) {
                    self.insert(name, start..start.saturating_add(symbol.st_size(LE)));
                }
            }
        }
    }

    pub fn insert(&mut self, name: &str, addresses: Range<u64>) {
        self.by_name.insert(name.into(), addresses);
    }

    pub fn get(&self, name: &str) -> Option<&Range<u64>> {
        self.by_name.get(name)
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// The file's own function that the loader puts in this slot, unless another file takes its place.
    pub fn in_slot(&self, slot: u64) -> Option<u64> {
        self.slots.get(&slot).copied()
    }
}

/// Looks no further than the longest name wanted, however long the file has made this one.
fn short_name(strings: &[u8], offset: u32) -> Option<&str> {
    let rest = strings.get(offset as usize..)?;
    std::ffi::CStr::from_bytes_until_nul(&rest[..rest.len().min(MOST_NAME_BYTES)]).ok()?.to_str().ok()
}

fn slots<'a>(elf: &'a ElfFile64<LE>) -> impl Iterator<Item = (u64, u64)> + 'a {
    relocations(elf).filter(|(_, symbol)| !symbol.is_undefined(LE)).map(|(slot, symbol)| (slot, symbol.st_value(LE)))
}

/// The slot through which the file calls a function that another file may define in its place.
pub fn slot_of(elf: &ElfFile64<LE>, function: &Range<u64>) -> Option<u64> {
    slots(elf).find(|&(_, address)| address == function.start).map(|(slot, _)| slot)
}

fn relocations<'a>(elf: &'a ElfFile64<LE>) -> impl Iterator<Item = (u64, &'a Sym64<LE>)> + 'a {
    let table = elf.elf_dynamic_symbol_table();
    let loaded = elf.elf_section_table().iter().filter(|section| section.sh_flags(LE) & u64::from(SHF_ALLOC) != 0);
    let sections = loaded.filter_map(|section| section.rela(LE, elf.data()).ok()?);
    let dynamic = sections.filter(move |&(_, link)| link == table.section()).take(4).flat_map(|(entries, _)| entries);
    let of_slots = dynamic.filter(|entry| arch::SLOT_RELOCATIONS.contains(&entry.r_type(LE, false)));
    of_slots.filter_map(move |entry| Some((entry.r_offset(LE), table.symbol(entry.symbol(LE, false)?).ok()?)))
}
