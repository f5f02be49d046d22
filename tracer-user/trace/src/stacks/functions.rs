//! The functions of a file's symbol tables, by address.

use object::LittleEndian as LE;
use object::elf::{STT_FUNC, STT_GNU_IFUNC};
use object::read::elf::Sym;

use super::dwarf::Elf;

/// It keeps no names, since a large library's take tens of megabytes.
pub struct Functions(Vec<Function>);

struct Function {
    start: u64,
    bytes: u32,
    /// Its index in the two tables, one after the other.
    index: u32,
}

impl Functions {
    pub fn of(file: &Elf) -> Option<Self> {
        let elf = file.parse()?;
        let symbols = (0..).zip(elf.elf_symbol_table().iter().chain(elf.elf_dynamic_symbol_table().iter()));
        let symbols =
            symbols.filter(|(_, it)| matches!(it.st_type(), STT_FUNC | STT_GNU_IFUNC) && !it.is_undefined(LE));
        let function = |(index, it): (u32, &object::elf::Sym64<LE>)| {
            Some(Function {
                start: it.st_value(LE),
                bytes: it.st_size(LE).try_into().ok().filter(|&bytes| bytes > 0)?,
                index,
            })
        };
        let mut all: Vec<_> = symbols.filter_map(function).collect();
        all.sort_unstable_by_key(|it| (it.start, it.index));
        all.shrink_to_fit();
        Some(Self(all))
    }

    /// As it is mangled. Of several names for one function, the public one has the fewest underscores before it.
    pub fn name(&self, file: &Elf, address: u64) -> Option<String> {
        const MAX_ALIASES: usize = 16;
        let (elf, before) = (file.parse()?, &self.0[..self.0.partition_point(|it| it.start <= address)]);
        let aliases = before.iter().rev().take_while(|it| it.start == before[before.len() - 1].start).take(MAX_ALIASES);
        let name = |it: &Function| {
            let (all, exported) = (elf.elf_symbol_table(), elf.elf_dynamic_symbol_table());
            let (table, index) =
                (it.index as usize).checked_sub(all.len()).map_or((all, it.index as usize), |index| (exported, index));
            table.symbols().get(index)?.name(LE, table.strings()).ok().filter(|name| !name.is_empty())
        };
        let names = aliases.filter(|it| address - it.start < it.bytes.into()).filter_map(name);
        let best = names.min_by_key(|name| (name.iter().take_while(|&&byte| byte == b'_').count(), name.len()))?;
        Some(String::from_utf8_lossy(best).into_owned())
    }
}
