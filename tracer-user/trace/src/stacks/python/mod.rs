//! Gives each Python frame its location, and puts those among the native frames.

mod merge;
#[cfg(test)]
mod tests;

use alloctop_core::model::LocationId;
use alloctop_ebpf::python::PythonFrame;
use foldhash::HashMap;
pub use merge::{Located, merge};

use super::table::StackTable;
use crate::bpf::CopiedStack;
use crate::runtimes::cpython::CodeObjects;

const UNREADABLE: &str = "[Python frame that could not be read]";
/// Many can share a line, so the table's own limit does not bound them.
const MAX_INSTRUCTIONS: usize = 1 << 20;

#[derive(Default)]
pub struct Locator {
    pub codes: CodeObjects,
    /// `None` for a frame that is not to be shown.
    locations: HashMap<(u64, i64), Option<LocationId>>,
    located: Vec<Located>,
}

impl Locator {
    pub fn locate(&mut self, copy: &CopiedStack, table: &mut StackTable) -> &[Located] {
        self.located.clear();
        for frame in copy.python {
            let location = if frame.code == 0 { None } else { self.location(frame, table) };
            self.located.push(Located { location, anchor: frame.anchor });
        }
        &self.located
    }

    fn location(&mut self, frame: &PythonFrame, table: &mut StackTable) -> Option<LocationId> {
        if let Some(&known) = self.locations.get(&(frame.code, frame.instruction)) {
            return known;
        }
        if table.is_full() || self.locations.len() >= MAX_INSTRUCTIONS {
            return Some(table.cut(UNREADABLE));
        }
        let Some(named) = self.codes.frame(frame) else { return Some(table.cut(UNREADABLE)) };
        let location = named.map(|frame| table.named(frame));
        *self.locations.entry((frame.code, frame.instruction)).or_insert(location)
    }
}
