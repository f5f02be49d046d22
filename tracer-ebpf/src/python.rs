//! Where CPython keeps what we read, and the records that carry it.

use bytemuck::{Pod, Zeroable};

pub const MAX_TEXT_BYTES: usize = 32 << 10;
/// The fields that we read lie within this many bytes of the start of a frame or a code object.
pub const OBJECT_BYTES: usize = 160;

/// One interpreter in one address space. Fields are byte offsets, named by structure and member.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct PythonLayout {
    /// The address of `_PyRuntime`.
    pub runtime: u64,
    /// The 12 of 3.12.
    pub minor: u32,
    /// The newest interpreter. The main one is in the next word.
    pub runtime_interpreters: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub interpreter_collecting: u32,
    /// In the runtime until 3.11, then in the interpreter.
    pub gil_holder: u32,
    pub thread_next: u32,
    pub thread_id: u32,
    /// In the cframe in 3.11 and 3.12, else in the thread state.
    pub current_frame: u32,
    /// 3.10 to 3.12 keep a chain of cframes on the C stack, one for each call of the evaluation loop.
    pub thread_cframe: u32,
    pub cframe_previous: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    /// `f_lasti` until 3.10, then a pointer.
    pub frame_instruction: u32,
    /// `is_entry` in 3.11, then `owner`.
    pub frame_entry: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_lines: u32,
    pub code_first_line: u32,
    pub code_instructions: u32,
    /// Where the characters of an ASCII string begin, and those of any other.
    pub ascii_characters: u32,
    pub wide_characters: u32,
    /// By how much the header of each object is longer, in a free-threaded build.
    pub longer_header: u32,
    /// How much further up a string has the flags that follow `interned`.
    pub string_flags_shift: u32,
    /// Free-threaded 3.14 has a copy of the instructions for each thread: a frame's index into its code's array of those.
    pub frame_copy: u32,
    pub code_copies: u32,
}

/// These are the same in every version that we read, but for [`PythonLayout::longer_header`].
pub const LENGTH_OFFSET: usize = 16;
pub const STRING_STATE_OFFSET: usize = 32;
pub const BYTES_DATA_OFFSET: u64 = 32;
/// Frames with this `owner` or a higher one lie on the C stack, and only mark a call of the evaluation loop.
pub const FIRST_MARKER_OWNER: u8 = 3;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct PythonFrame {
    /// A hash of the code object's name, file and line table, so that a reused address cannot mislead.
    /// 0 in a frame that only marks a call of the evaluation loop.
    pub code: u64,
    /// `f_lasti` until 3.10, then the instruction's offset in bytes.
    pub instruction: i64,
    /// In the outermost frame of a call of the evaluation loop, an address in that call's C frame; else 0.
    pub anchor: u64,
}

pub mod part {
    pub const NAME: u32 = 0;
    pub const FILE: u32 = 1;
    pub const LINES: u32 = 2;
    pub const COUNT: u32 = 3;
}

/// One part of a code object, sent when its hash is first seen. The bytes follow.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Text {
    pub kind: u32,
    pub process: u32,
    pub code: u64,
    /// The address of the string or bytes object.
    pub object: u64,
    pub part: u32,
    /// Bytes in a character; 0 if the object's pages were not in memory.
    pub width: u32,
    pub first_line: i32,
    pub minor: u32,
}

/// Where the contents of a string or bytes object lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contents {
    pub address: u64,
    pub bytes: u64,
    /// As in [`Text`].
    pub width: u64,
}

/// The words of a string or bytes object that [`PythonLayout::contents`] needs, from its [body](PythonLayout::body) on.
pub type ObjectHeader = [u64; 5];

impl PythonLayout {
    /// The address from which an object's type and all that follows have their usual offsets.
    #[inline(always)]
    pub fn body(&self, object: u64) -> u64 {
        object.wrapping_add(self.longer_header.into())
    }

    /// Those of a string, from the word that has them.
    #[inline(always)]
    pub fn string_flags(&self, state: u64) -> u64 {
        state >> (self.string_flags_shift & 63)
    }

    #[inline(always)]
    pub fn contents(&self, part: u32, object: u64, header: &ObjectHeader) -> Contents {
        const COMPACT: u64 = 1 << 5;
        const ASCII: u64 = 1 << 6;
        let (length, state) = (header[LENGTH_OFFSET / 8], self.string_flags(header[STRING_STATE_OFFSET / 8]));
        let (offset, width) = if part == part::LINES {
            (self.body(BYTES_DATA_OFFSET), 1)
        } else if state & COMPACT == 0 {
            (0, 0)
        } else {
            let offset = if state & ASCII == 0 { self.wide_characters } else { self.ascii_characters };
            (offset.into(), (state >> 2) & 7)
        };
        Contents { address: object.wrapping_add(offset), bytes: length.wrapping_mul(width), width }
    }
}
