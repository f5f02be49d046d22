//! Recognises CPython in a file, by its symbols and whatever the file is called, and finds where it keeps its frames.

use std::ops::Range;

use alloctop_ebpf::python::{
    BYTES_DATA_OFFSET, Contents, LENGTH_OFFSET, MAX_TEXT_BYTES, OBJECT_BYTES, PythonLayout, STRING_STATE_OFFSET,
};

use crate::arch;
use crate::elf::{FrameEntries, Image, Symbols};

const RUNTIME: &str = "_PyRuntime";
const VERSION: &str = "Py_Version";
const EVALUATION_LOOP: &str = "_PyEval_EvalFrameDefault";
const IN_EVERY_VERSION: &str = "Py_GetVersion";
const NEW_IN_3_9: &str = "PyCMethod_New";
const NEW_IN_3_10: &str = "PyIter_Send";
const IN_DEBUG_BUILDS: &str = "_Py_ForgetReference";
const SYMBOLS: [&str; 7] =
    [RUNTIME, VERSION, EVALUATION_LOOP, IN_EVERY_VERSION, NEW_IN_3_9, NEW_IN_3_10, IN_DEBUG_BUILDS];

pub struct Interpreter {
    /// With `runtime` at its link-time address; or what kind of Python this is, if we cannot read it.
    pub layout: Result<PythonLayout, String>,
    evaluation_loop: Option<Range<u64>>,
}

impl Interpreter {
    /// Whether a symbol of this name may be needed.
    pub(crate) fn wants(name: &str) -> bool {
        SYMBOLS.contains(&name)
    }

    pub(crate) fn find(image: &Image, symbols: &mut Symbols) -> Option<Self> {
        symbols.add_section(".PyRuntime", RUNTIME);
        let is_python = symbols.has(RUNTIME) || symbols.has(IN_EVERY_VERSION);
        is_python
            .then(|| Self { layout: layout(image, symbols), evaluation_loop: symbols.get(EVALUATION_LOOP).cloned() })
    }

    /// The code of the evaluation loop in 3.9, which leaves no other sign of its calls on the stack. A stripped file
    /// has no name for the loop's cold part; it is the function into whose middle the loop jumps.
    pub(crate) fn evaluation_loop(&self, image: &Image) -> Option<Vec<Range<u64>>> {
        const LONGEST_LOOP: usize = 1 << 20;
        let hot = self.evaluation_loop.clone().filter(|_| self.layout.as_ref().is_ok_and(|it| it.minor == 9))?;
        let jumps = arch::jumps_out_of(image.get(hot.clone()).filter(|code| code.len() <= LONGEST_LOOP)?, hot.start);
        let mut frames = FrameEntries::default();
        let cold = jumps.into_iter().find_map(|to| frames.function(image, to).filter(|function| function.start != to));
        Some([hot].into_iter().chain(cold).collect())
    }

    pub fn has_mimalloc(&self) -> bool {
        self.layout.as_ref().is_ok_and(|layout| layout.minor >= 13)
    }

    /// How much Python maps at a time for its small objects.
    pub fn arena_bytes(&self) -> Option<u64> {
        self.layout
            .as_ref()
            .ok()
            .filter(|it| it.longer_header == 0)
            .map(|layout| if layout.minor == 9 { 256 << 10 } else { 1 << 20 })
    }
}

/// The contents of a string or bytes object that is part of the interpreter's file, as those of frozen modules are.
/// Their pages may never have been read in, and the kernel side cannot wait for that.
pub fn static_text<'a>(image: &'a Image, layout: &PythonLayout, part: u32, object: u64) -> Option<(&'a [u8], u32)> {
    let Contents { address, bytes, width } = layout.contents(part, object, &image.read(layout.body(object))?);
    Some((image.get(address..address.checked_add(bytes.min(MAX_TEXT_BYTES as u64))?)?, width as u32))
}

fn layout(image: &Image, symbols: &Symbols) -> Result<PythonLayout, String> {
    let has = |name| symbols.has(name);
    let runtime = symbols.get(RUNTIME).ok_or("a Python older than 3.9")?.start;
    let debug_word = |offset: u64| image.read::<u64>(runtime.wrapping_add(offset));
    let has_debug_offsets = debug_word(0) == Some(u64::from_le_bytes(*b"xdebugpy"));
    let version =
        if has_debug_offsets { debug_word(8) } else { symbols.get(VERSION).and_then(|it| image.read(it.start)) };
    let minor = match version {
        Some(version) if version >> 24 == 3 => u32::from((version >> 16) as u8),
        None if has(NEW_IN_3_10) => 10,
        None if has(NEW_IN_3_9) => 9,
        _ => return Err("a Python older than 3.9, or one without its symbols".into()),
    };
    let layout = match minor {
        // This symbol comes with Py_TRACE_REFS, which moves the fields of every object.
        9..=12 if has(IN_DEBUG_BUILDS) => return Err(format!("a debug build of Python 3.{minor}")),
        9..=12 => known_layout(minor),
        _ if has_debug_offsets => published_layout(minor, debug_word),
        _ => None,
    };
    layout.map(|layout| PythonLayout { runtime, ..layout }).ok_or_else(|| format!("Python 3.{minor}"))
}

/// For the versions that do not publish their offsets. A test checks these against each version's headers.
fn known_layout(minor: u32) -> Option<PythonLayout> {
    let version = (minor as usize).checked_sub(9).filter(|&index| index < 4)?;
    Some(PythonLayout {
        runtime: 0,
        minor,
        runtime_interpreters: [32, 32, 40, 40][version],
        interpreter_next: 0,
        interpreter_threads: [8, 8, 16, 72][version],
        interpreter_collecting: [816, 816, 848, 312][version],
        gil_holder: [360, 360, 368, 1048][version],
        thread_next: 8,
        thread_id: [176, 176, 152, 136][version],
        current_frame: [24, 24, 8, 0][version],
        thread_cframe: [0, 48, 56, 56][version],
        cframe_previous: [0, 8, 16, 8][version],
        frame_previous: [24, 24, 48, 8][version],
        frame_code: [32, 32, 32, 0][version],
        frame_instruction: [104, 96, 56, 56][version],
        frame_entry: [0, 0, 68, 70][version],
        code_name: [112, 112, 128, 128][version],
        code_file: [104, 104, 112, 112][version],
        code_lines: [120, 120, 136, 136][version],
        code_first_line: [40, 40, 72, 68][version],
        code_instructions: [0, 0, 184, 192][version],
        ascii_characters: [48, 48, 48, 40][version],
        wide_characters: [72, 72, 72, 56][version],
        ..PythonLayout::default()
    })
}

/// Reads `_Py_DebugOffsets`. The numbers here are where that structure keeps each offset, in 3.13 and in 3.14.
fn published_layout(minor: u32, word: impl Fn(u64) -> Option<u64>) -> Option<PythonLayout> {
    let version = (minor as usize).checked_sub(13).filter(|&index| index < 2)?;
    let offset = |places: [u64; 2]| u32::try_from(word(places[version])?).ok();
    let is_free_threaded = word(16)? != 0;
    let (longer_header, has_copies) = (if is_free_threaded { 16 } else { 0 }, is_free_threaded && minor >= 14);
    let layout = PythonLayout {
        runtime: 0,
        minor,
        runtime_interpreters: offset([40, 40])?,
        interpreter_next: offset([64, 64])?,
        interpreter_threads: offset([72, 72])?,
        interpreter_collecting: offset([80, 88])?.checked_add(offset([576, 656])?)?,
        gil_holder: offset([144, 152])?,
        thread_next: offset([168, 192])?,
        thread_id: offset([192, 216])?,
        current_frame: offset([184, 208])?,
        thread_cframe: 0,
        cframe_previous: 0,
        frame_previous: offset([232, 256])?,
        frame_code: offset([240, 264])?,
        frame_instruction: offset([248, 272])?,
        frame_entry: offset([264, 288])?,
        code_name: offset([296, 336])?,
        code_file: offset([280, 320])?,
        code_lines: offset([304, 344])?,
        code_first_line: offset([312, 352])?,
        code_instructions: offset([344, 384])?,
        ascii_characters: offset([560, 640])?,
        wide_characters: offset([560, 640])?.checked_add(16)?,
        longer_header,
        string_flags_shift: if has_copies { 6 } else { 0 },
        frame_copy: if has_copies { offset([0, 304])? } else { 0 },
        code_copies: if has_copies { offset([0, 392])? } else { 0 },
    };
    // What the kernel side takes for granted. A table that has moved fails this too.
    let objects_are_as_known = offset([528, 608])? == BYTES_DATA_OFFSET as u32 + longer_header
        && offset([544, 624])? == STRING_STATE_OFFSET as u32 + longer_header
        && offset([552, 632])? == LENGTH_OFFSET as u32 + longer_header;
    let is_last =
        |last: u32, others: &[u32]| (last as usize) < OBJECT_BYTES && others.iter().all(|&other| other < last);
    let fields_are_read = is_last(layout.code_lines, &[layout.code_name, layout.code_file, layout.code_first_line])
        && is_last(
            layout.frame_entry,
            &[layout.frame_previous, layout.frame_code, layout.frame_instruction, layout.frame_copy],
        );
    (objects_are_as_known && fields_are_read).then_some(layout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_offsets_are_taken_only_if_they_lie_in_what_is_read() {
        let mut taken = 0;
        alloctop_tests::for_each_case(5000, |random| {
            let mut words = [8; 73];
            for (place, offset) in [(16, 0), (264, 70), (304, 136), (528, 32), (544, 32), (552, 16)] {
                words[place / 8] = offset;
            }
            for _ in 0..random.usize(..8) {
                words[random.usize(..words.len())] = u64::MAX >> [0, 32, 56, 57, 60][random.usize(..5)];
            }
            let Some(it) = published_layout(13, |place| words.get(place as usize / 8).copied()) else { return };
            let fields =
                [it.frame_previous, it.frame_code, it.frame_instruction, it.code_name, it.code_file, it.code_lines];
            assert!(fields.iter().all(|&offset| (offset as usize) < OBJECT_BYTES), "{it:?}");
            taken += 1;
        });
        assert!(taken > 0);
    }
}
