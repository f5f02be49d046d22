//! What an object refers to, in terms that do not depend on its runtime.

use std::ops::Range;

/// One step of a path. The numbers are addresses of names in the target, which are read only if the step is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Label {
    /// No step: what is referred to is a part of the object.
    Inside,
    /// The same, for all that it leads to as well.
    Hidden,
    /// What a cell holds, which takes the cell's place.
    Content,
    Element,
    /// Stands for the rest of a path that repeats itself.
    Deeper,
    Module(u64),
    /// By the number of its name.
    Class(u16),
    /// Of a module or a class.
    Global(u64),
    Attribute(u64),
    /// A slot, or a member of a C structure. Its name is a C string.
    Member(u64),
    Builtin(Builtin),
    /// By its code object.
    Frame(u64),
    Local(u64),
    /// On a frame's stack of values, as the iterator of a loop is.
    Temporary,
    Closure(u64),
    Default(u64),
    /// The data of a loaded file, by the file's index and the symbol's.
    Symbol(u32, Option<u32>),
    ThreadLocal(u32, u32),
    Area(Area),
}

/// Attributes that have no member to name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Builtin {
    Args,
    Traceback,
    Context,
    Cause,
    Globals,
}

/// Roots without a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Area {
    MainStack,
    ThreadStacks,
    Operands,
    /// Below the stack pointer. Registers cannot be read, and what they hold was mostly saved there once.
    UsedStack,
    OtherMemory,
    Unreached,
}

/// What the keys of a dict are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Keys {
    #[default]
    Data,
    Attributes,
    Globals,
    /// Those of a thread-local object, with a dict of attributes for each.
    Threads,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reference {
    /// To a Python object.
    Object { address: u64, label: Label, keys: Keys },
    /// To the Python objects in a table, whose slots may be null. It is valid while `guard` holds its value.
    Elements { start: u64, count: u64, stride: u64, label: Label, guard: Option<(u64, u64)> },
    /// To a C++ object that counts its references.
    Counted(u64),
    /// A block that is the object's alone and needs no scan. `bytes` is its least size.
    Storage { address: u64, bytes: u64 },
    /// Words that may be pointers, and may be stale or borrowed.
    Words(Range<u64>),
    /// The part of a running frame's stack that changes from one instruction to the next, and is mostly stale.
    Operands(Range<u64>),
    /// Words in which every pointer is a reference, and of no interest to the user.
    Internals(Range<u64>),
    /// The references that follow are one step further.
    Enter(Label),
}

impl Reference {
    pub fn to(address: u64, label: Label) -> Self {
        Self::Object { address, label, keys: Keys::Data }
    }

    pub fn elements(start: u64, count: u64, stride: u64, guard: Option<(u64, u64)>) -> Self {
        Self::Elements { start, count, stride, label: Label::Element, guard }
    }
}
