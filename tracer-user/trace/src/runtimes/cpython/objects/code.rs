//! Code objects, and the names in them.

use alloctop_ebpf::python::{BYTES_DATA_OFFSET, MAX_TEXT_BYTES};

use super::{MAX_PATH_CHARACTERS, Python, types};
use crate::os::memory::LOWEST_ADDRESS;
use crate::runtimes::cpython::lines;

const MAX_NAMES: u64 = 1 << 16;

impl Python<'_> {
    /// The addresses of the names of a frame's slots. The free variables come last.
    pub fn slot_names(&self, code: u64) -> Vec<u64> {
        let tuples: &[u32] = if self.layout.minor >= 11 { &[0] } else { &[0, 16, 8] };
        let tuples = tuples.iter().filter_map(|offset| self.memory.pointer(code, self.offsets.code_locals + offset));
        tuples.flat_map(|tuple| self.names_of(tuple)).collect()
    }

    /// Those, and the globals and attributes that it uses.
    pub fn names_in(&self, code: u64) -> Vec<u64> {
        let mut names = self.slot_names(code);
        names.extend(self.memory.pointer(code, self.offsets.code_names).into_iter().flat_map(|it| self.names_of(it)));
        names
    }

    /// What is taken for a name may be shown, so a damaged pointer or length must not lead on to the job's data.
    fn names_of(&self, tuple: u64) -> impl Iterator<Item = u64> + use<> {
        let flags = self.type_of(tuple).and_then(|class| self.field(class, types::FLAGS));
        let most = if flags.is_some_and(|flags| flags & types::IS_TUPLE != 0) { MAX_NAMES } else { 0 };
        self.items(tuple, most).into_iter().take_while(|&it| it >= LOWEST_ADDRESS && it.is_multiple_of(8))
    }

    pub fn function_name(&self, code: u64) -> Option<String> {
        let name = self.name(self.memory.field(code, self.layout.code_name)?)?;
        name.rsplit("<locals>.").next().map(String::from)
    }

    /// The address of the name of its file, which the code of one module shares.
    pub fn file_string(&self, code: u64) -> Option<u64> {
        self.memory.pointer(code, self.layout.code_file)
    }

    pub fn file(&self, code: u64) -> Option<String> {
        self.text(self.file_string(code)?, MAX_PATH_CHARACTERS)
    }

    /// The lines that it has instructions for.
    pub fn lines(&self, code: u64) -> Option<Vec<u32>> {
        let table = self.memory.pointer(code, self.layout.code_lines)?;
        let mut bytes = vec![0; self.length_of(table)?.min(MAX_TEXT_BYTES as u64) as usize];
        self.memory.read(self.layout.body(table).wrapping_add(BYTES_DATA_OFFSET), &mut bytes).then_some(())?;
        Some(lines::all(self.layout.minor, &bytes, self.memory.field(code, self.layout.code_first_line)? as i32))
    }
}
