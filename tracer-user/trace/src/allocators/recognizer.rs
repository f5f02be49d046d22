//! What each allocator's module provides.

use alloctop_core::model::Allocator;

use super::functions::{Function, OPERATORS, STANDARD};
use super::planner::Planner;
use crate::elf::Symbols;

pub trait Recognizer {
    fn allocator(&self) -> Allocator;

    /// Whether it needs a symbol of this name, besides the standard ones.
    fn wants(&self, name: &str) -> bool;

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
        name.starts_with(self.entries[0].0)
    }

    fn add_own_names(&self, symbols: &Symbols, planner: &mut Planner) -> bool {
        let is_there = symbols.has(&self.name("malloc")) && symbols.has(&self.name("free"));
        if is_there {
            self.entries.iter().for_each(|(prefix, leading, functions)| planner.add(prefix, leading, functions));
        }
        is_there
    }

    fn owns_malloc(&self, symbols: &Symbols) -> bool {
        symbols.get(&self.name("malloc")) == symbols.get("malloc")
    }
}
