//! What each allocator's module provides.

use alloctop_core::model::Allocator;

use super::functions::{OPERATORS, STANDARD};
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
