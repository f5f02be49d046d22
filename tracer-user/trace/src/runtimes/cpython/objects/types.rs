//! Type objects, and what they say about the layout of their instances.

use std::ops::Range;
use std::rc::Rc;

use super::Python;
use crate::os::memory::LOWEST_ADDRESS;
use crate::runtimes::references::Label;

const NAME: u32 = 24;
const BASIC_SIZE: u32 = 32;
const ITEM_SIZE: u32 = 40;
pub(super) const FLAGS: u32 = 168;
const WEAK_LIST_OFFSET: u32 = 208;
const ITER: u32 = 216;
const ITER_NEXT: u32 = 224;
const MEMBERS: u32 = 240;
const BASE: u32 = 256;
pub(super) const DICT: u32 = 264;
const DICT_OFFSET: u32 = 288;

const HAS_INLINE_VALUES: u64 = 1 << 2;
const HAS_MANAGED_WEAK_LIST: u64 = 1 << 3;
const HAS_MANAGED_DICT: u64 = 1 << 4;
pub(super) const IS_ON_HEAP: u64 = 1 << 9;
const IS_READY: u64 = 1 << 12;
const IS_COLLECTED: u64 = 1 << 14;
pub(super) const IS_TUPLE: u64 = 1 << 26;
pub(super) const IS_STRING: u64 = 1 << 28;
const IS_TYPE: u64 = 1 << 31;

/// `T_OBJECT` and `T_OBJECT_EX`.
const OBJECT_MEMBERS: [u32; 2] = [6, 16];
const MAX_BASES: usize = 64;
const MAX_MEMBERS: usize = 1024;
const MAX_BASIC_BYTES: u64 = 1 << 20;
/// Classes that are made without end, and words that only look like types, must not make us grow without end.
const MAX_CACHED: usize = 1 << 16;

/// The built-in type whose layout an object begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Number,
    String,
    Bytes,
    ByteArray,
    Array,
    MemoryView,
    List,
    Tuple,
    Dict,
    Set,
    Deque,
    Module,
    Type,
    Function,
    Code,
    BuiltinFunction,
    Cell,
    Frame,
    Generator,
    Traceback,
    Exception,
    WeakReference,
    ThreadLocal,
    NumPyArray,
    Tensor,
    Other,
}

impl Kind {
    /// A class statement cannot give a type a name with a dot.
    fn of(name: &str, is_on_heap: bool) -> Option<Self> {
        (!is_on_heap || name.contains('.')).then_some(())?;
        Some(match name {
            "int" | "float" | "complex" => Self::Number,
            "str" => Self::String,
            "bytes" => Self::Bytes,
            "bytearray" => Self::ByteArray,
            "array.array" => Self::Array,
            "memoryview" => Self::MemoryView,
            "list" => Self::List,
            "tuple" => Self::Tuple,
            "dict" => Self::Dict,
            "set" | "frozenset" => Self::Set,
            "collections.deque" => Self::Deque,
            "module" => Self::Module,
            "type" => Self::Type,
            "function" => Self::Function,
            "code" => Self::Code,
            "builtin_function_or_method" => Self::BuiltinFunction,
            "cell" => Self::Cell,
            "frame" => Self::Frame,
            "generator" | "coroutine" | "async_generator" => Self::Generator,
            "traceback" => Self::Traceback,
            "BaseException" => Self::Exception,
            "weakref" | "weakproxy" | "weakcallableproxy" => Self::WeakReference,
            "weakref.ReferenceType" | "weakref.ProxyType" | "weakref.CallableProxyType" => Self::WeakReference,
            "_thread._local" => Self::ThreadLocal,
            "numpy.ndarray" => Self::NumPyArray,
            "torch._C.TensorBase" | "torch._C._TensorBase" => Self::Tensor,
            _ => return None,
        })
    }

    pub fn is_container(self) -> bool {
        matches!(self, Self::List | Self::Dict | Self::Set | Self::Deque)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DictPlace {
    None,
    /// A negative offset counts from the end of the object.
    At(i64),
    Managed {
        has_inline_values: bool,
    },
}

#[derive(Debug)]
pub struct Type {
    pub address: u64,
    /// Its index in [`Python::type_names`].
    pub name: u16,
    pub kind: Kind,
    pub is_on_heap: bool,
    pub(super) is_iterator: bool,
    /// What lies before an instance's address.
    pub(super) header_bytes: u64,
    pub(super) basic_bytes: u64,
    pub(super) item_bytes: u64,
    /// The part of `basic_bytes` that is its kind's.
    pub(super) kind_bytes: u64,
    pub(super) dict: DictPlace,
    pub(super) weak_list: u64,
    /// Its members that are objects.
    pub(super) members: Vec<(u64, Label)>,
    /// The words of which nothing else tells.
    pub(super) unknown: Vec<Range<u64>>,
}

impl Python<'_> {
    pub(super) fn type_at(&mut self, address: u64) -> Option<Rc<Type>> {
        if address < LOWEST_ADDRESS {
            return None;
        }
        if let Some(known) = self.types.get(&address) {
            return known.clone();
        }
        let class = self.read_type(address).map(Rc::new);
        if self.types.len() >= MAX_CACHED {
            self.types.clear();
        }
        self.types.entry(address).or_insert(class).clone()
    }

    /// Every type is an instance of `type`, which is one of itself.
    fn is_type(&self, address: u64) -> bool {
        let of = |&object: &u64| self.type_of(object);
        let has = |class: u64, flag| self.field(class, FLAGS).is_some_and(|flags| flags & flag != 0);
        let metatypes = std::iter::successors(of(&address), of).take(8).take_while(|&it| has(it, IS_TYPE));
        has(address, IS_READY) && metatypes.into_iter().any(|it| of(&it) == Some(it))
    }

    fn read_type(&mut self, address: u64) -> Option<Type> {
        let (memory, minor) = (self.memory, self.layout.minor);
        self.is_type(address).then_some(())?;
        let field = |offset| self.field(address, offset);
        let (flags, basic_bytes, item_bytes) = (field(FLAGS)?, field(BASIC_SIZE)?, field(ITEM_SIZE)?);
        ((16..MAX_BASIC_BYTES).contains(&basic_bytes) && item_bytes < MAX_BASIC_BYTES).then_some(())?;
        let bases: Vec<_> =
            std::iter::successors(Some(address), |&it| self.pointer(it, BASE)).take(MAX_BASES).collect();
        let built_in = bases.iter().find_map(|&base| {
            let kind = Kind::of(&memory.name(self.field(base, NAME)?)?, self.field(base, FLAGS)? & IS_ON_HEAP != 0)?;
            Some((kind, self.field(base, BASIC_SIZE)?.min(basic_bytes)))
        });
        let (kind, kind_bytes) = built_in.unwrap_or((Kind::Other, self.first_field()));

        let has = |flag, since| minor >= since && flags & flag != 0;
        let dict = match field(DICT_OFFSET)? as i64 {
            _ if has(HAS_MANAGED_DICT, 11) => DictPlace::Managed { has_inline_values: has(HAS_INLINE_VALUES, 13) },
            0 => DictPlace::None,
            offset => DictPlace::At(offset),
        };
        let is_managed = has(HAS_MANAGED_DICT, 11) || has(HAS_MANAGED_WEAK_LIST, 12);
        let header_bytes =
            16 * (u64::from(has(IS_COLLECTED, 9) && self.layout.longer_header == 0) + u64::from(is_managed));
        let weak_list = field(WEAK_LIST_OFFSET)?;
        let is_free = |offset: u64| offset != weak_list && dict != DictPlace::At(offset as i64);
        let mut members: Vec<_> = bases.iter().flat_map(|&base| self.members(base)).collect();
        // The kinds whose own members are of no use in a path are read without them.
        let first = if matches!(kind, Kind::Other | Kind::Exception) { self.first_field() } else { kind_bytes };
        members.retain(|&(offset, _)| (first..basic_bytes).contains(&offset) && is_free(offset) && item_bytes == 0);
        members.sort_by_key(|&(offset, _)| offset);
        members.dedup_by_key(|(offset, _)| *offset);

        let mut unknown: Vec<Range<u64>> = Vec::new();
        let is_unknown = |offset: &u64| is_free(*offset) && members.binary_search_by_key(offset, |it| it.0).is_err();
        let end = if item_bytes == 0 || matches!(kind, Kind::Other | Kind::Type) { basic_bytes & !7 } else { 0 };
        for offset in (kind_bytes.next_multiple_of(8)..end).step_by(8).filter(is_unknown) {
            match unknown.last_mut() {
                Some(last) if last.end == offset => last.end += 8,
                _ => unknown.push(offset..offset + 8),
            }
        }
        let is_on_heap = flags & IS_ON_HEAP != 0;
        let name = self.type_name(address, is_on_heap).filter(|name| !name.contains(char::REPLACEMENT_CHARACTER))?;
        let is_iterator = field(ITER)? != 0 && field(ITER_NEXT)? != 0;
        let name = self.number_of_type(name);
        Some(Type {
            address,
            name,
            kind,
            is_on_heap,
            is_iterator,
            header_bytes,
            basic_bytes,
            item_bytes,
            kind_bytes,
            dict,
            weak_list,
            members,
            unknown,
        })
    }

    fn members(&self, class: u64) -> impl Iterator<Item = (u64, Label)> {
        let table = self.pointer(class, MEMBERS).into_iter();
        let rows = table.flat_map(|table| (0..MAX_MEMBERS as u64).map(move |index| table.wrapping_add(index * 40)));
        let rows = rows.map_while(|row| self.memory.words(row).filter(|&[name, _, _]| name != 0));
        rows.filter(|[_, kind, _]| OBJECT_MEMBERS.contains(&(*kind as u32)))
            .map(|[name, _, offset]| (offset, Label::Member(name)))
    }

    /// With its module, unless that goes without saying.
    fn type_name(&self, address: u64, is_on_heap: bool) -> Option<String> {
        let written = || self.memory.name(self.field(address, NAME)?);
        let module = is_on_heap.then(|| self.name(self.lookup(self.pointer(address, DICT)?, "__module__")?));
        let Some(module) = module.flatten() else { return written() };
        let name = self.name(self.memory.field(address, self.offsets.type_qualname)?)?;
        let name = name.rsplit("<locals>.").next()?;
        Some(if super::dicts::is_main(&module) || module == "builtins" {
            name.into()
        } else {
            format!("{module}.{name}")
        })
    }

    /// The number of the name of the type object at this address.
    pub fn class_name(&mut self, address: u64) -> Option<u16> {
        self.type_at(address).map(|class| class.name)
    }

    /// Types of one name count as one, and so do all that come after the numbers have run out.
    pub fn number_of_type(&mut self, name: String) -> u16 {
        const MAX_NAMES: usize = (u16::MAX / 2) as usize - 1;
        let is_listed = self.type_names.len() < MAX_NAMES || self.type_names.contains(&name);
        self.type_names.insert_full(if is_listed { name } else { "(other types)".into() }).0 as u16
    }
}
