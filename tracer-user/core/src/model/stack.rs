//! Stacks as a tree of locations, so that a stack is one id and callers are stored once.

use std::sync::Arc;

use super::ids::{LocationId, ModuleId, StackId};
use super::table::{Id, Table};

/// An executable or a shared library.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    /// As the target sees it.
    pub path: String,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    /// It holds a Python interpreter.
    pub interpreter: bool,
}

impl Module {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or(&self.path)
    }
}

/// One call in a stack: an address in native code, a line of Python, or the mark of a cut.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    pub module: Option<ModuleId>,
    /// Inside the calling instruction: an offset in the module's file, else an address; 0 for Python and cuts.
    pub offset: u64,
    /// Innermost first, and several where calls were inlined. Empty while no name is known.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    pub function: Arc<str>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FrameKind {
    Native,
    Python,
    /// Frames are missing here; `function` says why, in square brackets.
    Cut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackNode {
    /// Always a lower id.
    pub caller: Option<StackId>,
    pub location: LocationId,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stacks {
    pub modules: Table<ModuleId, Module>,
    pub locations: Table<LocationId, Location>,
    pub nodes: Table<StackId, StackNode>,
}

impl Stacks {
    /// For each stack, whether it has a call at one of some locations.
    pub fn passing_through(&self, locations: impl IntoIterator<Item = LocationId>) -> Vec<bool> {
        let mut is_one = vec![false; self.locations.len()];
        for location in locations {
            is_one[location.index()] = true;
        }
        let mut passes = Vec::with_capacity(self.nodes.len());
        for node in self.nodes.rows() {
            passes.push(is_one[node.location.index()] || node.caller.is_some_and(|caller| passes[caller.index()]));
        }
        passes
    }

    /// The locations of a stack, innermost first.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::successors(Some(stack), |&id| self.nodes[id].caller).map(|id| self.nodes[id].location)
    }
}
