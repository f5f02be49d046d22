//! Turns a copied stack into a stack id: unwinds it, merges the Python frames in, and has the addresses named.

mod code_map;
mod debug_files;
mod demangle;
mod dwarf;
mod functions;
mod lookup;
mod module;
mod perf_map;
mod python;
mod rules;
mod sandbox;
mod symbolizer;
mod symbols;
mod table;
mod unwind;

use std::sync::Arc;

use alloctop_core::model::{Location, LocationId, ModuleId, StackId, Update};
pub use code_map::CodeMap;
pub use demangle::demangle;
use foldhash::HashMap;
use module::Modules;
pub use perf_map::PerfMapFile;
use rules::Rule;
use symbols::{Query, Symbols};
use table::StackTable;
use unwind::{AddressInfo, Cut, NativeFrame};

use crate::binary::{Binary, MappedCode};
pub use crate::bpf::CopiedStack;
use crate::runtimes::cpython::PythonText;

pub struct StackResolver {
    modules: Modules,
    table: StackTable,
    symbols: Symbols,
    python: python::Locator,
    /// Addresses outside any file, which mean something only in one address space.
    generated: HashMap<(u64, u64), LocationId>,
    /// Buffers that every stack reuses.
    native: Vec<NativeFrame>,
    merged: Vec<LocationId>,
}

/// Stands in for a stack.
#[derive(Clone, Copy)]
pub enum Placeholder {
    /// There was no room or no time for it.
    NotTaken,
    /// The census found the blocks, and no window saw them.
    Unattributed,
    Unsampled,
    Merged,
}

/// Who made a system call, as far as its stack tells.
#[derive(Clone, Copy, Default)]
pub struct Caller {
    /// glibc's.
    pub malloc: bool,
    pub other_allocator: bool,
    /// The C library, for its own ends.
    pub libc: bool,
    /// If Python itself made the system call: the size of its arenas.
    pub python_arena_bytes: Option<u64>,
}

impl StackResolver {
    pub fn new() -> std::io::Result<Self> {
        let (modules, table, python, generated, native, merged) = Default::default();
        Ok(Self { modules, table, symbols: Symbols::start()?, python, generated, native, merged })
    }

    pub fn map(&mut self, code_map: &mut CodeMap, code: &MappedCode) -> ModuleId {
        let module = self.modules.id_of(&code.binary);
        code_map.insert(code, module);
        module
    }

    /// The files that a process has loaded, each with what is added to its addresses there.
    pub fn files_of(&self, code_map: &CodeMap) -> Vec<(Arc<Binary>, u64)> {
        code_map.modules().map(|(module, bias)| (self.modules.binary(module).clone(), bias)).collect()
    }

    pub(crate) fn learn(&mut self, text: PythonText) {
        self.python.codes.learn(text);
    }

    pub fn resolve(
        &mut self,
        code_map: &CodeMap,
        perf_map: &Arc<PerfMapFile>,
        copy: &CopiedStack,
    ) -> (StackId, Caller) {
        let Self { modules, table, symbols, generated, native, .. } = self;
        let cut = unwind::unwind(copy, native, |address| match code_map.find(address) {
            Some((module, address)) => modules.info(module, address, |binary, offset| {
                let location = table.add_location(Location { module: Some(module), offset, frames: Vec::new() });
                symbols.ask(location, Query::File { binary: binary.clone(), address });
                location
            }),
            // Generated code is the one source of addresses that need not end.
            None if table.is_full() => AddressInfo::without_tables(table.cut(Cut::NoTables.reason())),
            None => {
                AddressInfo::without_tables(*generated.entry((code_map.identity(), address)).or_insert_with(|| {
                    let location = table.add_location(Location { module: None, offset: address, frames: Vec::new() });
                    perf_map.try_open();
                    symbols.ask(location, Query::Generated { perf_map: perf_map.clone(), address });
                    location
                }))
            }
        });
        self.mark_guesses();
        self.merged.clear();
        let cut = cut.map(|cut| self.table.cut(cut.reason()));
        let frames = self.python.locate(copy, &mut self.table);
        python::merge(&self.native, cut, frames, &mut self.merged);
        if copy.sample.python_cut != 0 {
            self.merged.push(self.table.cut(Cut::PYTHON));
        }
        let module = self.native.get(1).and_then(|frame| frame.info.module).map(|module| self.modules.binary(module));
        let python = module.and_then(|binary| binary.interpreter.as_ref());
        let caller = Caller {
            // brk is three calls below malloc's own code, and mmap one.
            malloc: self.native.iter().take(4).any(|frame| frame.info.in_malloc),
            other_allocator: module.and_then(|it| it.allocators.as_ref()).is_some_and(|it| it.maps_for_itself)
                || self.native.iter().take(6).any(|frame| frame.info.maps_for_allocator),
            libc: module.is_some_and(|it| it.has_libc()),
            python_arena_bytes: python.and_then(|python| python.arena_bytes()),
        };
        (self.table.stack(&self.merged).unwrap_or_else(|| self.placeholder(Placeholder::Merged)), caller)
    }

    /// Puts a mark after each run of frames that had no unwind rule and yet led on to a caller.
    fn mark_guesses(&mut self) {
        let lacks_rule = |frame: &NativeFrame| matches!(frame.info.rule, Rule::Missing) && frame.stack.is_empty();
        for after in (1..self.native.len()).rev() {
            if lacks_rule(&self.native[after - 1]) && !lacks_rule(&self.native[after]) {
                let info = AddressInfo::without_tables(self.table.cut(Cut::GUESSED));
                self.native.insert(after, NativeFrame { info, stack: 0..0 });
            }
        }
    }

    pub fn placeholder(&mut self, kind: Placeholder) -> StackId {
        self.table.mark(match kind {
            Placeholder::NotTaken => "[no stack: alloctop fell behind]",
            Placeholder::Unattributed => "[no stack: allocated between windows]",
            Placeholder::Unsampled => "[no stack: no block of this size was sampled]",
            Placeholder::Merged => "[merged: too many distinct stacks]",
        })
    }

    pub fn is_merging(&self) -> bool {
        self.table.is_full()
    }

    /// What has gone wrong with naming since the last call.
    pub fn notices(&self) -> Vec<String> {
        self.symbols.notices()
    }

    /// Adds what is new since the last call. With `wait`, every name that has been asked for is among it.
    pub fn publish(&mut self, update: &mut Update, wait: bool) {
        self.modules.take_new(&mut update.modules);
        self.table.publish(self.symbols.answers(wait), update);
    }
}
