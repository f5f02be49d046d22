//! Looks addresses up in a file's debug information and symbol tables. It runs in a [sandbox](super::sandbox).

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use addr2line::Location;
use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{Input, Symbolizer};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::dwarf::{Dwarf, Elf};
use crate::os::access::name_of;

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
    /// The file, and its separate debug file.
    files: Vec<File>,
    dwarf: Option<Dwarf>,
    symbolizer: Symbolizer,
}

impl Lookups {
    pub fn answer(&mut self, request: Request, files: Vec<File>) -> Response {
        let tables = self.tables.entry(request.file).or_insert_with(|| Tables::open(&request, files));
        request.addresses.iter().map(|&address| tables.names(address).unwrap_or_default()).collect()
    }
}

impl Tables {
    fn open(request: &Request, mut files: Vec<File>) -> Self {
        let supplement = (files.len() > 1 + usize::from(request.has_separate)).then(|| files.pop()).flatten();
        let dwarf = catch_panic(|| {
            let file = Elf::map(files.last().filter(|_| request.depth == Depth::Lines)?.try_clone().ok()?)?;
            Dwarf::load(&file, supplement.and_then(Elf::map).as_ref())
        });
        let symbolizer = Symbolizer::builder().enable_auto_reload(false);
        Self { files, dwarf, symbolizer: symbolizer.enable_demangling(request.depth != Depth::Mangled).build() }
    }

    /// Damaged or unsupported debug information does not hide the symbol table.
    fn names(&self, address: u64) -> Option<Vec<Name>> {
        let mut calls = catch_panic(|| self.dwarf.as_ref()?.calls(address)).unwrap_or_default();
        let outermost = calls.pop().unwrap_or_default();
        let from_symbols = || self.files.iter().rev().find_map(|file| catch_panic(|| self.symbol(file, address)));
        let function = outermost.function.or_else(from_symbols)?;
        let inlined = calls.into_iter().filter_map(|call| Some((call.function?, call.source))).take(MAX_INLINED);
        Some(inlined.chain([(function, outermost.source)]).map(|(name, place)| Name::new(&name, place)).collect())
    }

    /// blazesym is given no debug information to read, since it would open whatever path a debug link names.
    fn symbol(&self, file: &File, address: u64) -> Option<String> {
        let source = Source::Elf(source::Elf { debug_syms: false, ..source::Elf::new(name_of(file)) });
        Some(self.symbolizer.symbolize_single(&source, Input::VirtOffset(address)).ok()?.into_sym()?.name.into())
    }
}

/// Targets choose these files, and a parser's panic on one must cost only what that parser would have told.
pub fn catch_panic<T>(parse: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(parse)).ok()?
}
