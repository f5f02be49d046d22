//! Reads the objects of a running CPython, and says what each refers to.
//!
//! The memory changes while it is read and may hold anything, so whatever does not make sense is passed over.

mod capacity;
mod code;
mod dicts;
mod frames;
mod layout;
mod references;
mod types;

use std::rc::Rc;

use alloctop_ebpf::python::{PythonLayout, part};
pub use dicts::is_main;
use foldhash::HashMap;
pub use frames::RunningFrame;
pub use layout::ObjectLayout;
pub use references::Shape;
pub use types::{Kind, Type};

use crate::os::memory::Memory;

/// No count is this high, and no address in a heap is this low.
const MAX_REFERENCES: u64 = 1 << 40;
const MAX_NAME_CHARACTERS: u64 = 200;
const MAX_PATH_CHARACTERS: u64 = 4096;

pub struct Python<'a> {
    memory: &'a Memory<'a>,
    layout: PythonLayout,
    offsets: ObjectLayout,
    /// `None` for an address that looked like a type's and is none.
    types: HashMap<u64, Option<Rc<Type>>>,
    /// Neighbours are mostly of one type.
    last_type: Option<Rc<Type>>,
    /// The names that [`Type::name`] numbers.
    pub type_names: alloctop_core::model::Numbered<String>,
}

/// A live object, as its header has it.
#[derive(Clone)]
pub struct Object {
    pub address: u64,
    pub class: Rc<Type>,
    /// `None` if it is immortal.
    pub references: Option<u32>,
    /// The word after the header, which in many types is a length.
    size: u64,
}

impl<'a> Python<'a> {
    pub fn new(memory: &'a Memory<'a>, layout: PythonLayout) -> Option<Self> {
        let offsets = ObjectLayout::of(&layout, |place| memory.field(layout.runtime, place))?;
        let (types, last_type, type_names) = Default::default();
        Some(Self { memory, layout, offsets, types, last_type, type_names })
    }

    /// A field that follows an object's header, by its offset in a build with the GIL.
    #[inline]
    fn field(&self, object: u64, offset: u32) -> Option<u64> {
        self.memory.field(self.layout.body(object), offset)
    }

    /// The same, unless it is null.
    #[inline]
    fn pointer(&self, object: u64, offset: u32) -> Option<u64> {
        self.memory.pointer(self.layout.body(object), offset)
    }

    /// Where an object's own fields begin.
    #[inline]
    fn first_field(&self) -> u64 {
        self.layout.body(16)
    }

    pub fn type_of(&self, object: u64) -> Option<u64> {
        self.field(object, 8)
    }

    /// The word after an object's header, which in a container is its length.
    pub fn length_of(&self, object: u64) -> Option<u64> {
        self.field(object, 16)
    }

    /// The main interpreter and the others.
    fn interpreters(&self) -> impl Iterator<Item = u64> + use<'a> {
        const MAX_INTERPRETERS: usize = 1024;
        let (memory, layout) = (self.memory, self.layout);
        let first = memory.pointer(layout.runtime, layout.runtime_interpreters);
        std::iter::successors(first, move |&it| memory.pointer(it, layout.interpreter_next)).take(MAX_INTERPRETERS)
    }

    /// `None` unless a live object is there.
    #[inline]
    pub fn object(&mut self, address: u64) -> Option<Object> {
        let (count, class, size) = self.header(address).filter(|&(count, ..)| count > 0)?;
        let is_immortal = self.layout.minor >= 12 && count as u32 >> 31 != 0;
        let references = (!is_immortal).then(|| count.try_into().unwrap_or(u32::MAX));
        Some(Object { address, class, references, size })
    }

    /// The object in a block, which may start with the collector's links and a managed dict. An error has the address
    /// of one that is dead.
    pub fn object_in(&mut self, start: u64, bytes: u64) -> Option<Result<Object, u64>> {
        [0, 16, 32].into_iter().find_map(|offset| {
            let (_, class, _) = self.header(start + offset)?;
            let fits = class.header_bytes == offset && offset.saturating_add(class.basic_bytes) <= bytes + 32;
            fits.then(|| self.object(start + offset).ok_or(start + offset))
        })
    }

    /// Whether the collector's list leads through it. A block may only have what is left of an earlier object.
    pub fn is_tracked(&self, object: &Object) -> bool {
        // A free-threaded build has no such list, and no pointer leads to what lies before an object.
        if self.layout.longer_header != 0 {
            return true;
        }
        let (links, untagged) = (object.address.wrapping_sub(16), |link: u64| link & !3);
        let next = self.memory.word(links).map(untagged);
        next.and_then(|next| self.memory.field(next, 8_u32)).map(untagged) == Some(links)
    }

    /// Whether it is a tuple of cells.
    pub fn is_closure(&mut self, object: &Object) -> bool {
        let first = (object.class.kind == Kind::Tuple && object.size > 0).then(|| self.first_item(object.address));
        first.and_then(|it| self.object(self.memory.word(it)?)).is_some_and(|it| it.class.kind == Kind::Cell)
    }

    #[inline]
    fn header(&mut self, address: u64) -> Option<(u64, Rc<Type>, u64)> {
        let (count, class, size) = if self.layout.longer_header == 0 {
            let mut words = [0_u64; 3];
            self.memory.read(address, bytemuck::cast_slice_mut(&mut words));
            // 3.14 has flags in the top bits.
            (words[0] & !(0xff << 48), words[1], words[2])
        } else {
            let mut words = [0_u64; 5];
            self.memory.read(address, bytemuck::cast_slice_mut(&mut words));
            (biased_count(words[1], words[2]), words[3], words[4])
        };
        if count >= MAX_REFERENCES || !(address | class).is_multiple_of(8) {
            return None;
        }
        if self.last_type.as_ref().is_none_or(|last| last.address != class) {
            self.last_type = Some(self.type_at(class)?);
        }
        Some((count, self.last_type.clone()?, size))
    }

    /// The text of a string that is a name in the program.
    pub fn name(&self, string: u64) -> Option<String> {
        self.text(string, MAX_NAME_CHARACTERS)
    }

    /// The same, if it is interned and could be written in a program. Keys that come from data are seldom interned.
    pub fn identifier(&self, string: u64) -> Option<String> {
        let is_interned = self.field(string, 32)? & 3 != 0;
        self.name(string).filter(|name| is_interned && name.chars().all(|it| it.is_alphanumeric() || it == '_'))
    }

    /// The ASCII string whose characters are at this address.
    pub fn string_with_text(&self, characters: u64) -> u64 {
        characters.wrapping_sub(self.layout.ascii_characters.into())
    }

    fn text(&self, string: u64, most: u64) -> Option<String> {
        let header: [u64; 5] = self.memory.words(self.layout.body(string))?;
        let is_string = self.field(header[1], types::FLAGS)? & types::IS_STRING != 0;
        let contents = self.layout.contents(part::NAME, string, &header);
        let mut bytes = vec![0; contents.bytes.min(most * contents.width) as usize];
        (is_string && self.memory.read(contents.address, &mut bytes)).then_some(())?;
        // With a damaged length it would go on past its end, into whatever follows.
        let text = crate::runtimes::cpython::code::decode(&bytes, contents.width as u32)?;
        (!text.contains('\0')).then(|| text.to_string())
    }

    /// The first items of a tuple.
    fn items(&self, tuple: u64, most: u64) -> Vec<u64> {
        let mut items = vec![0; self.length_of(tuple).unwrap_or(0).min(most) as usize];
        self.memory.read(self.first_item(tuple), bytemuck::cast_slice_mut(&mut items));
        items
    }

    /// Since 3.14 a tuple keeps its hash before its items.
    fn first_item(&self, tuple: u64) -> u64 {
        self.layout.body(tuple).wrapping_add(if self.layout.minor >= 14 { 32 } else { 24 })
    }
}

/// The references of a free-threaded build's object: its own thread's and the others'. One whose count is deferred lives
/// until the collector finds it unused, and passes for immortal.
#[inline]
fn biased_count(local: u64, shared: u64) -> u64 {
    const IS_DEFERRED: u64 = 1 << 30;
    const IMMORTAL: u64 = u32::MAX as u64;
    match local >> 32 {
        own if own == IMMORTAL || local & IS_DEFERRED != 0 => IMMORTAL,
        own => own.wrapping_add_signed(shared as i64 >> 2),
    }
}
