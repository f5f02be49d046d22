//! What each allocator's module provides.

use std::ops::Range;

use alloctop_core::model::Allocator;

use super::functions::{Function, OPERATORS, STANDARD, is_among};
use super::planner::Planner;
use crate::elf::Symbols;

pub trait Recognizer {
    fn allocator(&self) -> Allocator;

    /// Whether it needs a symbol of this name, besides the standard ones.
    fn wants(&self, name: &str) -> bool;

    /// Whether a variable of this name shows that a file has it, though the file exports nothing of it.
    fn is_marker(&self, _name: &str) -> bool {
        false
    }

    /// Whether the function of this name maps memory for it.
    fn maps_memory(&self, _name: &str) -> bool {
        false
    }

    /// For each build of it that the file has, the prefix of its names and the variable that its heap starts from.
    /// Without any, all of the file's variables are searched.
    fn roots(&self, _symbols: &Symbols) -> Vec<(String, Range<u64>)> {
        Vec::new()
    }

    /// Adds symbols whose names it can tell only from those that it wanted at first.
    fn read_more(&self, _symbols: &mut Symbols) {}

    /// Adds the entry points that it has under names of its own, and returns whether the file has those.
    fn add_own_names(&self, _symbols: &Symbols, _planner: &mut Planner) -> bool {
        false
    }

    /// Whether the `malloc` that the file defines is this allocator's.
    fn owns_malloc(&self, symbols: &Symbols) -> bool;

    /// Adds the entry points that it has under the standard names, if it owns `malloc`.
    fn add_standard_names(&self, planner: &mut Planner) {
        planner.add("", "", &[STANDARD, OPERATORS]);
    }
}

/// An allocator whose names all begin alike, and whose `malloc` is an alias of its own.
pub struct Prefixed {
    pub allocator: Allocator,
    /// The arguments of [`Planner::add`]. The first prefix is that of all its names.
    pub entries: &'static [(&'static str, &'static str, &'static [&'static [Function]])],
    pub markers: &'static [&'static str],
    /// How the names of the functions that map its memory begin.
    pub mappers: &'static [&'static str],
}

impl Prefixed {
    fn name(&self, function: &str) -> String {
        format!("{}{function}", self.entries[0].0)
    }
}

impl Recognizer for Prefixed {
    fn allocator(&self) -> Allocator {
        self.allocator
    }

    fn wants(&self, name: &str) -> bool {
        let has = |rest: &str, functions: &[&[Function]]| functions.iter().any(|it| is_among(it, rest));
        self.entries.iter().any(|(prefix, _, functions)| name.strip_prefix(prefix).is_some_and(|it| has(it, functions)))
    }

    fn is_marker(&self, name: &str) -> bool {
        self.markers.contains(&name)
    }

    fn maps_memory(&self, name: &str) -> bool {
        self.mappers.iter().any(|start| name.starts_with(start))
    }

    fn add_own_names(&self, symbols: &Symbols, planner: &mut Planner) -> bool {
        // The linker may have dropped what the file does not call.
        let allocates = ["malloc", "malloc_aligned", "zalloc"].iter().any(|name| symbols.has(&self.name(name)));
        let is_there = allocates && symbols.has(&self.name("free"));
        if is_there {
            self.entries.iter().for_each(|(prefix, leading, functions)| planner.add(prefix, leading, functions));
        }
        is_there
    }

    fn owns_malloc(&self, symbols: &Symbols) -> bool {
        symbols.get(&self.name("malloc")) == symbols.get("malloc")
    }
}
