//! Dicts, the attributes of instances, and the modules.

use super::types::{DictPlace, Kind};
use super::{MAX_PATH_CHARACTERS, Object, Python};
use crate::runtimes::references::{Keys, Label, Reference};

const KEYS: u32 = 32;
const VALUES: u32 = 40;
const MODULE_DICT: u32 = 16;
/// An object with more attributes is used as a dict, and its keys are data.
const MAX_ATTRIBUTES: u64 = 1024;
const MAX_GLOBALS: u64 = 1 << 17;
/// A module's or a class's own entries come first.
const MAX_SEARCHED: usize = 64;

pub struct Module {
    /// Its key in `sys.modules`.
    pub name: u64,
    pub address: u64,
    pub dict: u64,
    pub is_main: bool,
    pub is_users: bool,
}

pub fn is_main(module: &str) -> bool {
    ["__main__", "__mp_main__"].contains(&module)
}

/// A `PyDictKeysObject`.
#[derive(Clone, Copy)]
struct Table {
    is_shared: bool,
    /// The first entry's key, which its value follows.
    first_key: u64,
    stride: u64,
    entries: u64,
    bytes: u64,
}

impl Python<'_> {
    fn table(&self, keys: u64) -> Option<Table> {
        let words: [u64; 5] = self.memory.words(keys)?;
        let (header, index_bytes, stride, usable, entries) = if self.layout.minor >= 11 {
            let [_, log_index_bytes, kind, ..] = words[1].to_le_bytes();
            (32, 1_u64.checked_shl(log_index_bytes.into())?, if kind == 0 { 24 } else { 16 }, words[2], words[3])
        } else {
            let width = [0xff, 0xffff, 0xffff_ffff].iter().fold(1, |width, &most| width << u8::from(words[1] > most));
            (40, words[1].checked_mul(width)?, 24, words[3], words[4])
        };
        (index_bytes < 1 << 40 && entries <= index_bytes && usable <= index_bytes).then(|| Table {
            is_shared: words[0] != 1,
            first_key: keys.wrapping_add(header + index_bytes + stride - 16),
            stride,
            entries,
            bytes: header + index_bytes + (entries + usable) * stride,
        })
    }

    /// Where the values of a split table start, and how many there can be.
    fn split_values(&self, values: u64, table: Table) -> Option<(u64, u64)> {
        if self.layout.minor < 13 {
            return Some((values, table.entries));
        }
        Some((values.wrapping_add(8), table.entries.min(self.memory.word(values)? & 0xff)))
    }

    /// Keys and values. `values` is null unless the table is split.
    fn entries(&self, table: Table, values: u64) -> impl Iterator<Item = (u64, u64)> {
        let split = if values == 0 { Some((0, table.entries)) } else { self.split_values(values, table) };
        let (first_value, count) = split.unwrap_or_default();
        let entries = (0..count.min(MAX_GLOBALS)).filter_map(move |index| {
            let [key, value] = self.memory.words(table.first_key.wrapping_add(index * table.stride))?;
            Some((key, if values == 0 { value } else { self.memory.field(first_value, index * 8)? }))
        });
        entries.filter(|&(_, value)| value != 0)
    }

    fn entries_of(&self, dict: u64) -> impl Iterator<Item = (u64, u64)> {
        let parts = self.memory.words(self.layout.body(dict).wrapping_add(KEYS.into()));
        let table = parts.and_then(|[keys, values]| Some((self.table(keys)?, values)));
        table.into_iter().flat_map(|(table, values)| self.entries(table, values))
    }

    pub(super) fn lookup(&self, dict: u64, name: &str) -> Option<u64> {
        let has_length = |key| self.length_of(key) == Some(name.len() as u64);
        let mut entries = self.entries_of(dict).take(MAX_SEARCHED);
        entries.find(|&(key, _)| has_length(key) && self.name(key).is_some_and(|it| it == name)).map(|(_, value)| value)
    }

    /// Those of every interpreter. There are none before it has started and once it is finalising.
    pub fn modules(&mut self) -> Vec<Module> {
        let lists = self.interpreters().filter_map(|it| self.memory.pointer(it, self.offsets.interpreter_modules));
        let entries: Vec<_> = lists.flat_map(|list| self.entries_of(list)).take(MAX_GLOBALS as usize).collect();
        let module = |(name, address)| {
            self.object(address).filter(|it| it.class.kind == Kind::Module)?;
            let dict = self.pointer(address, MODULE_DICT)?;
            let is_main = is_main(&self.name(name)?);
            let file = self.lookup(dict, "__file__").and_then(|file| self.text(file, MAX_PATH_CHARACTERS));
            let is_users = is_main || file.is_some_and(|file| alloctop_core::analysis::frames::is_users_python(&file));
            Some(Module { name, address, dict, is_main, is_users })
        };
        entries.into_iter().filter_map(module).collect()
    }

    pub(super) fn dict(&mut self, dict: u64, names: Keys, out: &mut Vec<Reference>) -> Option<()> {
        let [keys, values] = self.memory.words(self.layout.body(dict).wrapping_add(KEYS.into()))?;
        let table = self.table(keys)?;
        if values != 0 {
            // Since 3.13 they may lie in the instance, and are then read as its own.
            let is_embedded = self.layout.minor >= 13 && self.memory.word(values)?.to_le_bytes()[2] != 0;
            (!is_embedded).then_some(())?;
            out.push(Reference::Storage { address: values, bytes: table.entries * 8 });
        }
        if !table.is_shared {
            out.push(Reference::Storage { address: keys, bytes: table.bytes });
        }
        let Table { first_key, entries, stride, .. } = table;
        let guard = Some((self.layout.body(dict).wrapping_add(KEYS.into()), keys));
        // A split table's keys are its class's.
        let own_keys = Reference::Elements { start: first_key, count: entries, stride, label: Label::Hidden, guard };
        out.extend((values == 0).then_some(own_keys));
        let named =
            |label: fn(u64) -> Label| self.entries(table, values).map(move |(key, it)| Reference::to(it, label(key)));
        match names {
            Keys::Attributes if entries <= MAX_ATTRIBUTES => out.extend(named(Label::Attribute)),
            Keys::Globals if entries <= MAX_GLOBALS => out.extend(named(Label::Global)),
            Keys::Threads if entries <= MAX_GLOBALS => self.of_threads(table, out)?,
            _ if values == 0 => out.push(Reference::elements(first_key.wrapping_add(8), entries, stride, guard)),
            _ => {
                let (start, count) = self.split_values(values, table)?;
                out.push(Reference::elements(
                    start,
                    count,
                    8,
                    Some((self.layout.body(dict).wrapping_add(VALUES.into()), values)),
                ));
            }
        }
        Some(())
    }

    /// The object also has a dict of its arguments, whose keys are strings.
    fn of_threads(&mut self, table: Table, out: &mut Vec<Reference>) -> Option<()> {
        for (key, address) in self.entries(table, 0).collect::<Vec<_>>() {
            let is_thread = self.object(key)?.class.kind != Kind::String;
            let keys = if is_thread { Keys::Attributes } else { Keys::Data };
            out.push(Reference::Object { address, label: Label::Inside, keys });
        }
        Some(())
    }

    /// An instance's attributes, or its dict of them.
    pub(super) fn attributes(&self, object: &Object, out: &mut Vec<Reference>) -> Option<()> {
        let Object { address, class, .. } = object;
        let before = |bytes: u64| self.memory.word(address.wrapping_sub(bytes));
        let (dict, values) = match (class.dict, self.layout.minor) {
            (DictPlace::None, _) => return None,
            (DictPlace::At(offset), _) => {
                let from = if offset < 0 { self.own_bytes(object).checked_next_multiple_of(8)? } else { 0 };
                (self.memory.field(*address, from.wrapping_add_signed(offset))?, 0)
            }
            (DictPlace::Managed { .. }, 11) => (before(24)?, before(32)?),
            // One word holds either, and the values' address less one.
            (DictPlace::Managed { .. }, 12) => {
                before(24).map(|it| if it & 1 == 0 { (it, 0) } else { (0, it.wrapping_add(1)) })?
            }
            (DictPlace::Managed { has_inline_values }, _) => {
                let values = address.wrapping_add(class.basic_bytes);
                let are_valid = has_inline_values && self.memory.word(values)?.to_le_bytes()[3] != 0;
                (before(if self.layout.longer_header == 0 { 24 } else { 8 })?, if are_valid { values } else { 0 })
            }
        };
        let keys = if matches!(class.kind, Kind::Module | Kind::Type) { Keys::Globals } else { Keys::Attributes };
        out.push(Reference::Object { address: dict, label: Label::Inside, keys });
        if values != 0 {
            let table = self.table(self.memory.pointer(class.address, self.offsets.type_cached_keys)?)?;
            (table.entries <= MAX_ATTRIBUTES).then_some(())?;
            out.extend(
                (self.layout.minor < 13).then_some(Reference::Storage { address: values, bytes: table.entries * 8 }),
            );
            out.extend(self.entries(table, values).map(|(key, value)| Reference::to(value, Label::Attribute(key))));
        }
        Some(())
    }

    /// The names of the parameters are the keys.
    pub(super) fn keyword_defaults(&self, dict: u64, out: &mut Vec<Reference>) {
        out.extend(self.entries_of(dict).map(|(key, value)| Reference::to(value, Label::Default(key))));
        out.push(Reference::Storage { address: dict, bytes: 0 });
        let keys = self.pointer(dict, KEYS).filter(|&keys| self.table(keys).is_some_and(|it| !it.is_shared));
        out.extend(keys.map(|address| Reference::Storage { address, bytes: 0 }));
    }
}
