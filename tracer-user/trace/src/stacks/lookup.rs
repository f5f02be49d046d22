//! Looks addresses up in a file's debug information and symbol tables. It runs in a [sandbox](super::sandbox).

use std::cell::OnceCell;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use addr2line::Location;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::dwarf::{Dwarf, Elf};
use super::functions::Functions;
use crate::os::own_processes::trim_heap;

/// Templates make longer names, and nobody reads those to the end.
const MAX_NAME_BYTES: usize = 1024;
const MAX_INLINED: usize = 64;

/// How much of a file is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Depth {
    Lines,
    Functions,
    /// Undoing the mangling of a short name can take hours.
    Mangled,
}

/// It comes with the file, then its separate debug file if it has one, and then the supplement if there is one.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The same for each request about that file.
    pub file: usize,
    pub has_separate: bool,
    pub depth: Depth,
    pub addresses: Vec<u64>,
}

/// For each address its calls, innermost first.
pub type Response = Vec<Vec<Name>>;

#[derive(Serialize, Deserialize)]
pub struct Name {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Name {
    pub fn new(function: &str, place: Option<Location>) -> Self {
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
        let (file, line) = place.map_or((None, None), |place| (place.file, place.line));
        Self { function: cut(function), file: file.map(cut), line: line.filter(|&line| line != 0) }
    }
}

#[derive(Default)]
pub struct Lookups {
    tables: HashMap<usize, Tables>,
}

struct Tables {
    /// The file, its separate debug file, and the supplement.
    files: Vec<Elf>,
    /// Of the first two, once they are needed.
    functions: Vec<OnceCell<Option<Functions>>>,
    dwarf: Option<Dwarf>,
    depth: Depth,
}

impl Lookups {
    /// No request means that none is expected for a while.
    pub fn answer(&mut self, request: Option<Request>, files: Vec<File>) -> Response {
        let Some(request) = request else {
            self.tables.clear();
            trim_heap();
            return Vec::new();
        };
        let tables = self.tables.entry(request.file).or_insert_with(|| Tables::open(&request, files));
        let names = request.addresses.iter().map(|&address| tables.names(address).unwrap_or_default()).collect();
        tables.files.iter().for_each(Elf::release_pages);
        names
    }
}

impl Tables {
    fn open(&Request { has_separate, depth, .. }: &Request, files: Vec<File>) -> Self {
        let (files, own): (Vec<_>, _) = (files.into_iter().map_while(Elf::map).collect(), usize::from(has_separate));
        let dwarf = catch_panic(|| Dwarf::load(files.get(own).filter(|_| depth == Depth::Lines)?, files.get(own + 1)));
        Self { functions: (0..=own).map(|_| OnceCell::new()).collect(), files, dwarf, depth }
    }

    /// Damaged or unsupported debug information does not hide the symbol table.
    fn names(&self, address: u64) -> Option<Vec<Name>> {
        let mut calls = catch_panic(|| self.dwarf.as_ref()?.calls(address)).unwrap_or_default();
        let outermost = calls.pop().unwrap_or_default();
        let from_symbols =
            || (0..self.functions.len()).rev().find_map(|index| catch_panic(|| self.symbol(index, address)));
        let function = outermost.function.or_else(from_symbols)?;
        let inlined = calls.into_iter().filter_map(|call| Some((call.function?, call.source))).take(MAX_INLINED);
        Some(inlined.chain([(function, outermost.source)]).map(|(name, place)| Name::new(&name, place)).collect())
    }

    fn symbol(&self, index: usize, address: u64) -> Option<String> {
        let file = self.files.get(index)?;
        let name = self.functions[index].get_or_init(|| Functions::of(file)).as_ref()?.name(file, address)?;
        Some(if self.depth == Depth::Mangled { name } else { addr2line::demangle_auto(name.into(), None).into_owned() })
    }
}

/// Targets choose these files, and a parser's panic on one must cost only what that parser would have told.
pub fn catch_panic<T>(parse: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(parse)).ok()?
}
