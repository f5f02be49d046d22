//! The few symbols of a file that alloctop looks for.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use object::LittleEndian as LE;
use object::elf::{Rela64, SHF_ALLOC, STT_FUNC, STT_OBJECT, Sym64};
use object::read::elf::{ElfFile64, Rela, SectionHeader, Sym};

use super::image::{Image, section_range};
use crate::arch;

/// Beyond what any allocator has, so that a file cannot make us keep its whole table.
const MAX_SYMBOLS: usize = 4096;
const MAX_NAME_BYTES: usize = 96;
const MAX_IMPORTS: usize = 16;
const MAX_SLOTS: usize = 1 << 20;

pub struct Symbols<'a> {
    elf: ElfFile64<'a, LE>,
    is_program: bool,
    /// The compiler may have inlined a local function into some of its callers, or changed its arguments. So only those
    /// that this accepts are taken.
    may_be_local: fn(&str) -> bool,
    accepts_local: bool,
    by_name: BTreeMap<String, Range<u64>>,
    slots: OnceCell<HashMap<u64, u64>>,
}

impl<'a> Symbols<'a> {
    /// It has none until they are [added](Self::add).
    pub fn new(image: &'a Image, may_be_local: fn(&str) -> bool) -> Option<Self> {
        let (elf, is_program) = (image.parse()?, image.is_program);
        Some(Self {
            elf,
            is_program,
            may_be_local,
            accepts_local: false,
            by_name: BTreeMap::new(),
            slots: OnceCell::new(),
        })
    }

    /// A library exports whatever matters here. A program may not, if something was linked into it statically.
    pub fn add(&mut self, is_wanted: impl Fn(&str) -> bool) {
        let is_static = self.elf.elf_dynamic_symbol_table().len() <= 1;
        let (accepts_local, may_be_local) = (self.accepts_local, self.may_be_local);
        let is_candidate = |it: &Sym64<LE>| accepts_local || is_static || !it.is_local();
        let is_sound = |it: &Sym64<LE>, name: &str| accepts_local || !it.is_local() || may_be_local(name);
        self.add_where(self.is_program || accepts_local, is_candidate, |it, name| {
            is_wanted(name) && is_sound(it, name)
        });
    }

    /// Adds those among all of its variables, and says whether there were any. Only the names of large ones are read,
    /// since a library can have a hundred megabytes of names.
    pub fn add_large_variables(&mut self, is_wanted: impl Fn(&str) -> bool) -> bool {
        const MIN_BYTES: u64 = 1024;
        let is_large = |it: &Sym64<LE>| it.st_type() == STT_OBJECT && it.st_size(LE) >= MIN_BYTES;
        self.add_where(true, is_large, |_, name| is_wanted(name))
    }

    /// From now on a local symbol is as good as any: the linker has made local what was compiled to be called.
    pub fn accept_local(&mut self) {
        self.accepts_local = true;
    }

    fn add_where(
        &mut self,
        with_symtab: bool,
        is_candidate: impl Fn(&Sym64<LE>) -> bool,
        is_wanted: impl Fn(&Sym64<LE>, &str) -> bool,
    ) -> bool {
        let (Self { elf, by_name, .. }, mut any) = (self, false);
        let is_defined = |it: &&Sym64<LE>| !it.is_undefined(LE) && matches!(it.st_type(), STT_FUNC | STT_OBJECT);
        let is_static = elf.elf_dynamic_symbol_table().len() <= 1;
        let tables = [Some(elf.elf_dynamic_symbol_table()), with_symtab.then(|| elf.elf_symbol_table())];
        for table in tables.into_iter().flatten() {
            let strings =
                elf.elf_section_table().section(table.string_section()).and_then(|it| it.data(LE, elf.data()));
            let strings = strings.unwrap_or_default();
            for symbol in table.iter().filter(is_defined).filter(|it| is_candidate(it)) {
                let Some(name) = short_name(strings, symbol.st_name(LE)).filter(|name| is_wanted(symbol, name)) else {
                    continue;
                };
                let start = symbol.st_value(LE);
                // Local symbols come first, and give way.
                if by_name.len() < MAX_SYMBOLS && (is_static || !by_name.contains_key(name)) {
                    by_name.insert(name.into(), start..start.saturating_add(symbol.st_size(LE)));
                }
                any = true;
            }
        }
        any
    }

    /// Lets a section, if the file has it, stand for a symbol that may have been stripped.
    pub fn add_section(&mut self, section: &str, name: &str) {
        self.by_name.extend(section_range(&self.elf, section).map(|range| (name.into(), range)));
    }

    pub fn get(&self, name: &str) -> Option<&Range<u64>> {
        self.by_name.get(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// The file's own function that the loader puts in this slot, unless another file takes its place.
    pub fn in_slot(&self, slot: u64) -> Option<u64> {
        self.slots.get_or_init(|| slots(&self.elf).take(MAX_SLOTS).collect()).get(&slot).copied()
    }

    /// The slots through which it calls those functions of other files.
    pub fn import_slots(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<u64> {
        let table = self.elf.elf_dynamic_symbol_table();
        let strings =
            self.elf.elf_section_table().section(table.string_section()).and_then(|it| it.data(LE, self.elf.data()));
        let is_it = |it: &Sym64<LE>| {
            it.is_undefined(LE) && short_name(strings.unwrap_or_default(), it.st_name(LE)).is_some_and(&is_wanted)
        };
        // Few files have any, and relocations are many more than symbols.
        let slots = table.iter().any(is_it).then(|| relocations(&self.elf)).into_iter().flatten();
        slots.filter(|(_, symbol)| is_it(symbol)).map(|(slot, _)| slot).take(MAX_IMPORTS).collect()
    }

    /// The slot through which the file calls a function that another file may define in its place.
    pub fn slot_of(&self, name: &str) -> Option<u64> {
        let function = self.get(name)?;
        slots(&self.elf).find(|&(_, address)| address == function.start).map(|(slot, _)| slot)
    }
}

/// Looks no further than the longest name wanted, however long the file has made this one.
fn short_name(strings: &[u8], offset: u32) -> Option<&str> {
    let rest = strings.get(offset as usize..)?;
    std::ffi::CStr::from_bytes_until_nul(&rest[..rest.len().min(MAX_NAME_BYTES)]).ok()?.to_str().ok()
}

fn slots<'a>(elf: &'a ElfFile64<LE>) -> impl Iterator<Item = (u64, u64)> + 'a {
    relocations(elf).filter(|(_, symbol)| !symbol.is_undefined(LE)).map(|(slot, symbol)| (slot, symbol.st_value(LE)))
}

fn relocations<'a>(elf: &'a ElfFile64<LE>) -> impl Iterator<Item = (u64, &'a Sym64<LE>)> + 'a {
    let table = elf.elf_dynamic_symbol_table();
    let of_slots = dynamic_relocations(elf).filter(|entry| arch::SLOT_RELOCATIONS.contains(&entry.r_type(LE, false)));
    of_slots.filter_map(move |entry| Some((entry.r_offset(LE), table.symbol(entry.symbol(LE, false)?).ok()?)))
}

pub(super) fn dynamic_relocations<'a>(elf: &'a ElfFile64<LE>) -> impl Iterator<Item = &'a Rela64<LE>> + 'a {
    let table = elf.elf_dynamic_symbol_table();
    let loaded = elf.elf_section_table().iter().filter(|section| section.sh_flags(LE) & u64::from(SHF_ALLOC) != 0);
    let sections = loaded.filter_map(|section| section.rela(LE, elf.data()).ok()?);
    sections.filter(move |&(_, link)| link == table.section()).take(4).flat_map(|(entries, _)| entries)
}
