//! Where each version of CPython keeps the fields of its objects. A test checks these against its headers.

use alloctop_ebpf::python::PythonLayout;

/// Byte offsets, named by structure and member. What a version does not have is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectLayout {
    pub interpreter_modules: u32,
    pub type_cached_keys: u32,
    pub type_qualname: u32,
    pub function_code: u32,
    /// The keyword defaults and the closure follow.
    pub function_defaults: u32,
    /// The context and the cause follow.
    pub exception_traceback: u32,
    pub code_names: u32,
    pub code_argument_count: u32,
    pub code_stack_size: u32,
    /// Until 3.10 the free variables and the cells follow; since then it has those too.
    pub code_locals: u32,
    pub frame_namespace: u32,
    pub frame_locals: u32,
    /// A pointer in 3.9 and 3.14, a depth in 3.10, and else an index into the locals.
    pub frame_stack_top: u32,
    pub generator_frame: u32,
    pub generator_state: u32,
}

impl ObjectLayout {
    /// `published` reads a word of `_Py_DebugOffsets`. The interpreter's state changes between patch releases.
    pub fn of(
        &PythonLayout { minor, longer_header, .. }: &PythonLayout,
        published: impl Fn(u64) -> Option<u64>,
    ) -> Option<Self> {
        let version = (minor as usize).checked_sub(9).filter(|&index| index < 6)?;
        let interpreter_modules = match minor {
            13 => published(88)?.try_into().ok()?,
            14 => published(96)?.try_into().ok()?,
            _ => [856, 856, 888, 944][version],
        };
        Some(Self {
            interpreter_modules,
            type_cached_keys: [864, 872, 872, 880, 880, 880][version] + longer_header,
            type_qualname: [856, 864, 864, 872, 872, 872][version] + longer_header,
            function_code: [16, 48, 48, 48, 48, 48][version] + longer_header,
            function_defaults: [32, 56, 56, 56, 56, 56][version] + longer_header,
            exception_traceback: [32, 32, 40, 40, 40, 40][version] + longer_header,
            code_names: [64, 64, 32, 32, 32, 32][version] + longer_header,
            code_argument_count: [16, 16, 56, 52, 52, 52][version] + longer_header,
            code_stack_size: [32, 32, 68, 64, 64, 64][version] + longer_header,
            code_locals: [72, 72, 96, 96, 96, 96][version] + longer_header,
            frame_namespace: [56, 56, 24, 40, 40, 40][version],
            frame_locals: [360, 352, 72, 72, 72, 80][version],
            frame_stack_top: [72, 80, 64, 64, 64, 64][version],
            generator_frame: [0, 0, 80, 72, 72, 72][version] + longer_header,
            generator_state: [0, 0, 75, 67, 67, 67][version] + longer_header,
        })
    }
}
