//! A file's global and thread-local variables, by address.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{PT_TLS, STT_OBJECT, STT_TLS};
use object::read::elf::{ProgramHeader, Rela, SectionHeader, Sym};

use super::image::Image;
use crate::arch;

const MAX_VARIABLES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Default)]
pub struct Variables {
    /// The globals in order of address, and then the thread-local ones in order of offset.
    all: Vec<Variable>,
    globals: usize,
    /// The size of each thread's block, with its padding.
    thread_bytes: u64,
    /// From the thread pointer to that block, if the file is the program.
    pub program_block: i64,
    /// Where the loader writes how to find that block. A program's needs none.
    pub thread_slot: Option<ThreadSlot>,
}

#[derive(Clone, Copy)]
pub enum ThreadSlot {
    /// The block's index in the thread's table of them.
    Index(u64),
    /// The distance from the thread pointer to this offset in the block.
    Distance { slot: u64, offset: u64 },
    /// A function, and then either such a distance or the address of such an index.
    Descriptor { slot: u64, offset: u64 },
}

struct Variable {
    range: Range<u64>,
    is_exported: bool,
    name: u32,
}

impl Variables {
    pub fn of(image: &Image) -> Self {
        let Some(elf) = image.parse() else { return Self::default() };
        let is_writable = |address: u64| {
            image.segments.iter().any(|it| it.writable && address.wrapping_sub(it.address) < it.memory_length)
        };
        let of_kind = |kind| {
            let tables = [(elf.elf_dynamic_symbol_table(), true), (elf.elf_symbol_table(), false)].into_iter();
            let symbols = tables.flat_map(|(table, is_exported)| table.iter().map(move |it| (it, is_exported)));
            let symbols = symbols.filter(|(it, _)| it.st_type() == kind && !it.is_undefined(LE) && it.st_size(LE) >= 8);
            let variables = symbols.map(|(it, is_exported)| {
                let range = it.st_value(LE)..it.st_value(LE).saturating_add(it.st_size(LE));
                Variable { range, is_exported, name: it.st_name(LE) }
            });
            let variables = variables.filter(|it| kind == STT_TLS || is_writable(it.range.start));
            let mut variables: Vec<_> = variables.take(MAX_VARIABLES).collect();
            variables.sort_by_key(|it| it.range.start);
            variables.dedup_by_key(|it| it.range.start);
            variables
        };
        let mut all = of_kind(STT_OBJECT);
        let globals = all.len();
        all.extend(of_kind(STT_TLS));
        let block = elf.elf_program_headers().iter().find(|header| header.p_type(LE) == PT_TLS);
        let thread_bytes = block.and_then(|it| it.p_memsz(LE).checked_next_multiple_of(it.p_align(LE))).unwrap_or(0);
        let thread_slot = super::symbols::dynamic_relocations(&elf).filter(|_| thread_bytes > 0).find_map(|entry| {
            let symbol = entry.symbol(LE, false).map(|index| elf.elf_dynamic_symbol_table().symbol(index));
            let symbol = symbol.transpose().ok().filter(|it| it.is_none_or(|it| !it.is_undefined(LE)))?;
            let offset = symbol.map_or(0, |it| it.st_value(LE)).wrapping_add_signed(entry.r_addend(LE));
            match entry.r_type(LE, false) {
                arch::THREAD_INDEX_RELOCATION => Some(ThreadSlot::Index(entry.r_offset(LE))),
                arch::THREAD_DISTANCE_RELOCATION => Some(ThreadSlot::Distance { slot: entry.r_offset(LE), offset }),
                arch::THREAD_DESCRIPTOR_RELOCATION => Some(ThreadSlot::Descriptor { slot: entry.r_offset(LE), offset }),
                _ => None,
            }
        });
        image.release_pages();
        let program_block = arch::program_block_offset(thread_bytes, block.map_or(0, |it| it.p_align(LE)));
        Self { all, globals, thread_bytes, program_block, thread_slot }
    }

    /// The index of the global at an address.
    pub fn global_at(&self, address: u64) -> Option<u32> {
        let index = self.all[..self.globals].partition_point(|it| it.range.start <= address).checked_sub(1)?;
        self.all[index].range.contains(&address).then_some(index as u32)
    }

    /// Each with its index, and its place in a thread's block.
    pub fn thread_local(&self) -> impl Iterator<Item = (u32, Range<u64>)> {
        let all = (0..).zip(&self.all).skip(self.globals);
        all.filter(|(_, it)| it.range.end <= self.thread_bytes).map(|(index, it)| (index, it.range.clone()))
    }

    /// As it is mangled.
    pub fn name(&self, image: &Image, index: u32) -> Option<String> {
        let (elf, variable) = (image.parse()?, self.all.get(index as usize)?);
        let table = if variable.is_exported { elf.elf_dynamic_symbol_table() } else { elf.elf_symbol_table() };
        let strings = elf.elf_section_table().section(table.string_section()).ok()?.data(LE, elf.data()).ok()?;
        let name = strings.get(variable.name as usize..)?.iter().take(MAX_NAME_BYTES).take_while(|&&byte| byte != 0);
        Some(String::from_utf8_lossy(&name.copied().collect::<Vec<_>>()).into_owned())
    }
}
