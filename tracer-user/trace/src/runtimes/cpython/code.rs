//! Names Python frames, from the texts of code objects that the eBPF side has sent.

use std::sync::Arc;

use alloctop_core::model::{Frame, FrameKind};
use alloctop_ebpf::python::{PythonFrame, Text, part};
use foldhash::{HashMap, HashSet};

use super::lines;

/// A program that compiles code without end must not make us grow without end.
const MAX_TEXT_BYTES: usize = 48 << 20;
/// Longer ones get only half of that, so that one process's damaged lengths do not crowd out everyone's names.
const USUAL_TEXT_BYTES: usize = 1024;
const MAX_NAME_CHARACTERS: usize = 4096;

/// One part of a code object.
pub struct PythonText {
    pub header: Text,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
struct Code {
    name: Option<Arc<str>>,
    file: Option<Arc<str>>,
    lines: Option<Box<[u8]>>,
    first_line: i32,
    minor: u32,
}

#[derive(Default)]
pub struct CodeObjects {
    by_hash: HashMap<u64, Code>,
    files: HashSet<Arc<str>>,
    text_bytes: usize,
}

impl CodeObjects {
    pub fn learn(&mut self, PythonText { header, bytes }: PythonText) {
        let Text { code, part, width, first_line, minor, .. } = header;
        let text_bytes = self.text_bytes + bytes.len() + size_of::<Code>();
        if text_bytes > if bytes.len() > USUAL_TEXT_BYTES { MAX_TEXT_BYTES / 2 } else { MAX_TEXT_BYTES } {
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

    /// `None` if its texts are missing, and `Some(None)` for a frame that is not to be shown.
    pub fn frame(&self, frame: &PythonFrame) -> Option<Option<Frame>> {
        let Code { name: Some(name), file: Some(file), lines, first_line, minor } = self.by_hash.get(&frame.code)?
        else {
            return None;
        };
        // From 3.13 on the interpreter puts a frame of its own under a class's `__init__`.
        let is_shim = **name == *"__init__" && name == file;
        Some((!is_shim).then(|| {
            let line = lines.as_ref().and_then(|lines| lines::line_at(*minor, lines, *first_line, frame.instruction));
            Frame { kind: FrameKind::Python, function: name.clone(), file: Some(file.clone()), line }
        }))
    }
}

/// Python keeps a string as one, two or four bytes for each character.
pub(super) fn decode(bytes: &[u8], width: u32) -> Option<Arc<str>> {
    let characters = bytes.chunks_exact([1, 2, 4].into_iter().find(|&known| known == width)? as usize);
    let points = characters.map(|bytes| bytes.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte)));
    let text =
        points.take(MAX_NAME_CHARACTERS).map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER));
    Some(text.collect::<String>().into())
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn a_flood_of_long_texts_leaves_room_for_usual_ones() {
        let mut codes = CodeObjects::default();
        let mut learn = |code, part, bytes: &[u8]| {
            let header = Text { code, part, width: 1, minor: 12, ..Text::zeroed() };
            codes.learn(PythonText { header, bytes: bytes.into() });
        };
        (3..3000).for_each(|code| learn(code, part::LINES, &[0; 32 << 10]));
        (0..part::COUNT).for_each(|part| learn(2, part, b"f"));
        let frame = codes.frame(&PythonFrame { code: 2, instruction: 0, anchor: 0 });
        assert!(codes.text_bytes <= MAX_TEXT_BYTES && frame.flatten().is_some());
    }
}
