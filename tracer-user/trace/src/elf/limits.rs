//! Refuses an ELF file whose tables would take too long to go through. A sparse file can claim any size at no cost.

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHF_ALLOC, SHT_DYNSYM, SHT_NOTE, SHT_RELA, SHT_SYMTAB, SectionHeader64};
use object::read::elf::{ElfFile64, FileHeader, SectionHeader};

/// Of sections, and of segments. A linker leaves some tens.
const MAX_HEADERS: usize = 4096;
const MAX_SECTION_NAME_BYTES: u64 = 1 << 20;
/// Of symbols, relocations and notes together; and of unwind tables.
pub const MAX_TABLE_BYTES: u64 = 512 << 20;

pub fn parse(bytes: &[u8]) -> Option<ElfFile64<'_, LE>> {
    let header = FileHeader64::<LE>::parse(bytes).ok()?;
    let (segments, sections) = (header.program_headers(LE, bytes).ok()?, header.section_headers(LE, bytes).ok()?);
    (segments.len().max(sections.len()) <= MAX_HEADERS).then_some(())?;
    let names = header.shstrndx(LE, bytes).ok().and_then(|index| sections.get(index as usize));
    let is_read = |section: &&SectionHeader64<LE>| match section.sh_type(LE) {
        SHT_RELA => section.sh_flags(LE) & u64::from(SHF_ALLOC) != 0,
        kind => matches!(kind, SHT_SYMTAB | SHT_DYNSYM | SHT_NOTE),
    };
    let tables = sections.iter().filter(is_read).map(|section| section.sh_size(LE));
    // Without sections, notes are looked for in the segments.
    let notes = segments.iter().filter(|it| it.p_type.get(LE) == object::elf::PT_NOTE).map(|it| it.p_filesz.get(LE));
    let is_modest = tables.chain(notes).try_fold(0, u64::checked_add)? <= MAX_TABLE_BYTES;
    (is_modest && names.is_none_or(|names| names.sh_size(LE) <= MAX_SECTION_NAME_BYTES))
        .then(|| ElfFile64::parse(bytes).ok())?
}
