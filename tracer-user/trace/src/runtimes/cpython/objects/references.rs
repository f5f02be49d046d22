//! What an object of each kind refers to.

use super::types::{DictPlace, IS_ON_HEAP, Kind};
use super::{Object, Python, types};
use crate::runtimes::pytorch;
use crate::runtimes::references::{Builtin, Keys, Label, Reference};

const DEQUE_BLOCK_ITEMS: u64 = 64;
const MAX_DEQUE_BLOCKS: u64 = 1 << 22;
const MAX_ARGUMENTS: u64 = 1024;
const MAX_DIMENSIONS: u64 = 64;
/// Of an object of unknown layout and varying size, this much is looked through for pointers.
const MAX_UNKNOWN_BYTES: u64 = 1 << 20;
const MAX_LOOKS: usize = 4;
const MAX_SHORT_TABLE: u64 = 256 << 10;
const MAX_SHORT_TABLES: usize = 128;

/// What a user would ask of an object.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub length: Option<u64>,
    /// It may be a view of a larger buffer, and shows this much.
    pub viewed_bytes: Option<u64>,
}

impl Python<'_> {
    /// From its address on.
    pub(super) fn own_bytes(&self, object: &Object) -> u64 {
        let Object { class, size, .. } = object;
        let items = match class.kind {
            Kind::String => return class.basic_bytes.saturating_add(*size),
            Kind::Number if self.layout.minor >= 12 => size >> 3,
            Kind::Generator | Kind::Frame => 0,
            _ => (*size as i64).unsigned_abs(),
        };
        class.basic_bytes.saturating_add(items.saturating_mul(class.item_bytes))
    }

    /// For an object whose block is not known.
    pub fn least_bytes(&self, object: &Object) -> u64 {
        self.own_bytes(object).saturating_add(object.class.header_bytes)
    }

    /// Its shape, if it refers to nothing.
    #[inline]
    pub fn as_leaf(&self, object: &Object) -> Option<Shape> {
        let class = &object.class;
        (class.dict == DictPlace::None && class.members.is_empty() && class.unknown.is_empty()).then_some(())?;
        let length = match class.kind {
            Kind::Number => None,
            Kind::Bytes => Some(object.size),
            Kind::String if self.string_buffers(object.address).next().is_none() => Some(object.size),
            _ => return None,
        };
        Some(Shape { length, viewed_bytes: None })
    }

    /// The other encodings that a string has kept, and the characters of a subclass's instance.
    #[inline]
    fn string_buffers(&self, string: u64) -> impl Iterator<Item = u64> {
        let state = self.layout.string_flags(self.field(string, 32).unwrap_or(0));
        let (is_compact, is_ascii) = (state & 1 << 5 != 0, state & 1 << 6 != 0);
        let fields = [
            (self.layout.minor < 12).then_some(40),
            (!is_compact || !is_ascii).then_some(self.layout.ascii_characters + 8),
            (!is_compact).then_some(self.layout.wide_characters),
        ];
        fields.into_iter().flatten().filter_map(move |offset| self.memory.pointer(string, offset))
    }

    /// `keys` says what the keys are, if it is a dict.
    pub fn references(&mut self, object: &Object, keys: Keys, out: &mut Vec<Reference>) -> Shape {
        let (Object { address, class, .. }, memory) = (object, self.memory);
        let member = |&(offset, label)| Some(Reference::to(memory.pointer(*address, offset)?, label));
        out.extend(class.members.iter().filter_map(member));
        self.attributes(object, out);
        out.extend(
            class
                .unknown
                .iter()
                .map(|it| Reference::Words(address.wrapping_add(it.start)..address.wrapping_add(it.end))),
        );
        // These come last, since a frame's references are a step further.
        let mut shape = Shape::default();
        self.of_kind(object, keys, &mut shape, out);
        shape
    }

    /// The same of a short container, whose tables are then in the cache as they were while it had them. A table that has
    /// been freed is at once another's. `None` if the container has gone.
    pub fn present_references(&mut self, object: &Object, keys: Keys, out: &mut Vec<Reference>) -> Option<Shape> {
        let (first, mut fetched, mut shape) = (out.len(), Vec::new(), None);
        for _ in 0..MAX_LOOKS {
            out.truncate(first);
            self.memory.forget(object.address);
            let now = self.object(object.address).filter(|it| it.class.name == object.class.name)?;
            shape = Some(self.references(&now, keys, out));
            let table = |it: &Reference| match *it {
                Reference::Storage { address, bytes: bytes @ ..=MAX_SHORT_TABLE } => {
                    Some(address..address.saturating_add(bytes))
                }
                _ => None,
            };
            let tables: Vec<_> = out[first..].iter().filter_map(table).take(MAX_SHORT_TABLES).collect();
            if tables == fetched {
                break;
            }
            tables.iter().for_each(|table| self.memory.refresh(table.clone()));
            fetched = tables;
        }
        shape
    }

    fn of_kind(&mut self, object: &Object, keys: Keys, shape: &mut Shape, out: &mut Vec<Reference>) -> Option<()> {
        let (&Object { address, ref class, size, .. }, memory) = (object, self.memory);
        // A type says where its instances have something. The offsets here are those of a build with the GIL.
        let (at, first_field) = (|offset: u64| address.wrapping_add(offset), self.first_field());
        let layout = self.layout;
        let (own, field) =
            (|offset: u64| layout.body(at(offset)), |offset: u32| memory.field(layout.body(address), offset));
        let around = |skipped: u64| {
            let skipped = if (first_field..class.kind_bytes).contains(&skipped) { skipped } else { class.kind_bytes };
            [own(16)..at(skipped), at(skipped + 8)..at(class.kind_bytes)]
        };
        match class.kind {
            Kind::Number => {}
            Kind::Bytes => shape.length = Some(size),
            Kind::String => {
                shape.length = Some(size);
                out.extend(self.string_buffers(address).map(|address| Reference::Storage { address, bytes: size }));
            }
            Kind::ByteArray | Kind::Array => {
                shape.length = Some(size);
                let address = field(if class.kind == Kind::Array { 24 } else { 32 })?;
                out.push(Reference::Storage { address, bytes: size });
            }
            Kind::MemoryView => {
                shape.viewed_bytes = field(72);
                out.push(Reference::to(field(24)?, Label::Inside));
            }
            Kind::List => {
                let [count, start, room] = memory.words(own(16)).filter(|[count, _, room]| count <= room)?;
                shape.length = Some(count);
                out.push(Reference::Storage { address: start, bytes: room.saturating_mul(8) });
                out.push(Reference::elements(start, count, 8, Some((own(24), start))));
            }
            Kind::Tuple => {
                shape.length = Some(size);
                out.push(Reference::elements(self.first_item(address), size, 8, None));
            }
            Kind::Dict => {
                shape.length = Some(size).filter(|_| keys == Keys::Data);
                self.dict(address, keys, out);
            }
            Kind::Set => {
                let [used, mask, start] = memory.words(own(24))?;
                let count = mask.checked_add(1).filter(|count| count.is_power_of_two())?;
                shape.length = Some(used);
                let is_inline = start.wrapping_sub(address) < class.kind_bytes;
                out.extend(
                    (!is_inline).then_some(Reference::Storage { address: start, bytes: count.saturating_mul(16) }),
                );
                out.push(Reference::elements(start, count, 16, Some((own(40), start))));
            }
            Kind::Deque => {
                shape.length = Some(size);
                self.deque(object, out);
            }
            // Its dict is found as any object's is.
            Kind::Module => out.push(Reference::Words(own(24)..at(class.kind_bytes))),
            Kind::Type => {
                let end = if field(types::FLAGS)? & IS_ON_HEAP != 0 { class.kind_bytes } else { class.weak_list };
                let (dict, weak_list) = (layout.body(types::DICT.into()), class.weak_list.min(end));
                let parts = [first_field..dict, dict + 8..weak_list, weak_list + 8..end];
                out.extend(parts.map(|it| Reference::Internals(at(it.start)..at(it.end))));
            }
            Kind::Function => self.function(object, out)?,
            Kind::Code | Kind::BuiltinFunction => out.extend(around(class.weak_list).map(Reference::Internals)),
            Kind::Cell => out.push(Reference::to(size, Label::Content)),
            Kind::Frame => self.frame_object(address, class.kind_bytes, out)?,
            Kind::Generator => self.generator(address, class.kind_bytes, class.weak_list, out)?,
            Kind::Traceback => out.extend([size, field(24)?].map(|it| Reference::to(it, Label::Inside))),
            Kind::Exception => {
                let first = self.offsets.exception_traceback - layout.longer_header;
                let named = [
                    (24, Builtin::Args),
                    (first, Builtin::Traceback),
                    (first + 8, Builtin::Context),
                    (first + 16, Builtin::Cause),
                ];
                out.extend(
                    named
                        .into_iter()
                        .filter_map(|(offset, name)| Some(Reference::to(field(offset)?, Label::Builtin(name)))),
                );
                out.push(Reference::Internals(own(32)..own(first.into())));
            }
            Kind::WeakReference => out.push(Reference::to(field(24)?, Label::Hidden)),
            Kind::ThreadLocal => {
                let fields = around(class.weak_list).into_iter().flat_map(|part| part.step_by(8));
                let to = |address| Reference::Object { address, label: Label::Inside, keys: Keys::Threads };
                out.extend(fields.take(16).filter_map(|place| memory.word(place)).map(to));
            }
            Kind::NumPyArray => self.array(object, shape, out)?,
            Kind::Tensor => {
                // In older versions a flag comes before the pointer.
                let place = if size <= 1 { 24 } else { 16 };
                let tensor = field(place)?;
                out.push(Reference::Counted(tensor));
                out.push(Reference::Words(own(u64::from(place) + 8)..at(class.kind_bytes)));
                shape.viewed_bytes = pytorch::tensor_bytes(memory, tensor);
            }
            Kind::Other => {
                let end = self.own_bytes(object).min(MAX_UNKNOWN_BYTES);
                out.extend((class.item_bytes > 0).then(|| Reference::Words(at(class.basic_bytes & !7)..at(end))));
            }
        }
        Some(())
    }

    fn deque(&self, deque: &Object, out: &mut Vec<Reference>) -> Option<()> {
        const BLOCK_BYTES: u64 = (DEQUE_BLOCK_ITEMS + 2) * 8;
        let [mut block, _, mut index] = self.memory.words(self.layout.body(deque.address).wrapping_add(24))?;
        let mut left = deque.size;
        (index < DEQUE_BLOCK_ITEMS && left / DEQUE_BLOCK_ITEMS < MAX_DEQUE_BLOCKS).then_some(())?;
        // Since 3.11 it keeps some spare blocks.
        if self.layout.minor >= 11 {
            let spare = self.field(deque.address, 72)?.min(16);
            let blocks = (0..spare).filter_map(|index| self.pointer(deque.address, 80 + index as u32 * 8));
            out.extend(blocks.map(|address| Reference::Storage { address, bytes: BLOCK_BYTES }));
        }
        loop {
            let count = left.min(DEQUE_BLOCK_ITEMS - index);
            out.push(Reference::Storage { address: block, bytes: BLOCK_BYTES });
            out.push(Reference::elements(block.wrapping_add(8 + index * 8), count, 8, None));
            (left, index) = (Some(left - count).filter(|&left| left > 0)?, 0);
            block = self.memory.pointer(block, BLOCK_BYTES - 8)?;
        }
    }

    fn function(&self, function: &Object, out: &mut Vec<Reference>) -> Option<()> {
        let (Object { address, class, .. }, offsets) = (function, self.offsets);
        let [defaults, keywords, closure] =
            self.memory.words(address.wrapping_add(offsets.function_defaults.into()))?;
        let globals = if self.layout.minor == 9 { 24 } else { self.first_field() };
        let label = Label::Builtin(Builtin::Globals);
        out.push(Reference::Object { address: self.memory.field(*address, globals)?, label, keys: Keys::Globals });
        let named = u64::from(offsets.function_defaults)..u64::from(offsets.function_defaults) + 24;
        let is_internal = |offset: &u64| {
            ![globals, class.weak_list].contains(offset)
                && !named.contains(offset)
                && class.dict != DictPlace::At(*offset as i64)
        };
        let internals = (self.first_field()..class.kind_bytes.min(256))
            .step_by(8)
            .filter(is_internal)
            .map(|it| address.wrapping_add(it));
        out.extend(internals.map(|place| Reference::Internals(place..place.wrapping_add(8))));
        if keywords != 0 {
            self.keyword_defaults(keywords, out);
        }
        (defaults | closure != 0).then_some(())?;
        let code = self.memory.pointer(*address, offsets.function_code)?;
        let names = self.slot_names(code);
        let arguments = (self.memory.field(code, offsets.code_argument_count)? as u32 as usize).min(names.len());
        // Both belong to the last names of their kind.
        let tuples =
            [(defaults, &names[..arguments], Label::Default as fn(u64) -> Label), (closure, &names, Label::Closure)];
        for (tuple, names, label) in tuples.into_iter().filter(|(tuple, ..)| *tuple != 0) {
            let labels = names.iter().rev().map(|&name| label(name)).chain(std::iter::repeat(Label::Inside));
            out.extend(
                self.items(tuple, MAX_ARGUMENTS)
                    .into_iter()
                    .rev()
                    .zip(labels)
                    .map(|(it, label)| Reference::to(it, label)),
            );
            out.push(Reference::Storage { address: tuple, bytes: 0 });
        }
        Some(())
    }

    fn array(&self, array: &Object, shape: &mut Shape, out: &mut Vec<Reference>) -> Option<()> {
        const OWNS_DATA: u64 = 4;
        let body = self.layout.body(array.address);
        let [data, dimensions, sizes, _, base, dtype, flags] = self.memory.words(body.wrapping_add(16))?;
        let dimensions = Some(dimensions & 0xffff_ffff).filter(|&count| count <= MAX_DIMENSIONS)?;
        out.push(Reference::Storage { address: sizes, bytes: dimensions * 16 });
        out.extend([Reference::to(base, Label::Inside), Reference::to(dtype, Label::Hidden)]);
        let rest = body.wrapping_add(80)..array.address.wrapping_add(array.class.kind_bytes);
        out.push(Reference::Words(rest));
        let size = |index| self.memory.field(sizes, index * 8);
        let count = (0..dimensions).try_fold(1_u64, |count, index| count.checked_mul(size(index)?))?;
        // NumPy 1 has the width and the alignment where NumPy 2 has its flags.
        let [kind, first, second] = self.memory.words(self.layout.body(dtype).wrapping_add(24))?;
        let bytes = count.checked_mul(if first >> 32 != 0 { first & 0xffff_ffff } else { second })?;
        shape.length = (dimensions > 0).then(|| size(0)).flatten();
        if flags & OWNS_DATA == 0 {
            shape.viewed_bytes = Some(bytes);
            return Some(());
        }
        out.push(Reference::Storage { address: data, bytes });
        out.extend((kind as u8 == b'O').then_some(Reference::elements(data, count, 8, None)));
        Some(())
    }
}
