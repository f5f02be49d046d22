//! Names Python frames from the texts that the kernel side sent.

mod lines;
mod merge;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use alloctop_ebpf::python::{PythonFrame, Text, part};
use foldhash::HashMap;
pub use merge::{Located, merge};

use alloctop_core::model::{Frame, FrameKind, LocationId};

use super::table::StackTable;
use crate::capture::CopiedStack;
use crate::capture::news::PythonText;

const UNREADABLE: &str = "[Python frame that could not be read]";
/// A program that compiles code without end must not make us grow without end.
const MOST_TEXT_BYTES: usize = 48 << 20;
/// Longer ones get only half of that, so that one process's damaged lengths do not crowd out everyone's names.
const USUAL_TEXT_BYTES: usize = 1024;
/// Many can share a line, so the table's own limit does not bound them.
const MOST_INSTRUCTIONS: usize = 1 << 20;
const MOST_NAME_CHARACTERS: usize = 4096;

#[derive(Default)]
struct Code {
    name: Option<Arc<str>>,
    file: Option<Arc<str>>,
    lines: Option<Box<[u8]>>,
    first_line: i32,
    minor: u32,
}

#[derive(Default)]
pub struct Codes {
    by_hash: HashMap<u64, Code>,
    files: foldhash::HashSet<Arc<str>>,
    /// `None` for a frame that is not to be shown.
    locations: HashMap<(u64, i64), Option<LocationId>>,
    located: Vec<Located>,
    text_bytes: usize,
}

impl Codes {
    pub fn learn(&mut self, PythonText { header, bytes }: PythonText) {
        let Text { code, part, width, first_line, minor, .. } = header;
        let text_bytes = self.text_bytes + bytes.len() + size_of::<Code>();
        if text_bytes > if bytes.len() > USUAL_TEXT_BYTES { MOST_TEXT_BYTES / 2 } else { MOST_TEXT_BYTES } {
            return;
        }
        self.text_bytes = text_bytes;
        let code = self.by_hash.entry(code).or_default();
        (code.first_line, code.minor) = (first_line, minor);
        match part {
            part::NAME => code.name = decode(&bytes, width),
            part::FILE => {
                code.file = decode(&bytes, width).map(|file| self.files.get(&file).cloned().unwrap_or(file));
                self.files.extend(code.file.clone());
            }
            _ => code.lines = (width == 1).then(|| bytes.into()),
        }
    }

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
        if table.is_full() || self.locations.len() >= MOST_INSTRUCTIONS {
            return Some(table.cut(UNREADABLE));
        }
        let Some(Code { name: Some(name), file: Some(file), lines, first_line, minor }) = self.by_hash.get(&frame.code)
        else {
            return Some(table.cut(UNREADABLE));
        };
        // From 3.13 on the interpreter puts a frame of its own under a class's `__init__`.
        let is_shim = **name == *"__init__" && name == file;
        let location = (!is_shim).then(|| {
            let line = lines.as_ref().and_then(|lines| lines::line_at(*minor, lines, *first_line, frame.instruction));
            table.named(Frame { kind: FrameKind::Python, function: name.clone(), file: Some(file.clone()), line })
        });
        *self.locations.entry((frame.code, frame.instruction)).or_insert(location)
    }
}

/// Python keeps a string as one, two or four bytes for each character.
fn decode(bytes: &[u8], width: u32) -> Option<Arc<str>> {
    let characters = bytes.chunks_exact([1, 2, 4].into_iter().find(|&known| known == width)? as usize);
    let points = characters.map(|bytes| bytes.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte)));
    let text =
        points.take(MOST_NAME_CHARACTERS).map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER));
    Some(text.collect::<String>().into())
}
