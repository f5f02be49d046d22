// Prints, from a version's own headers, the offsets that alloctop reads.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define VALUE(name, value) printf(#name ": %zu\n", (size_t)(value))
#define OFFSET(name, type, member) VALUE(name, offsetof(type, member))

int main(void) {
    _Static_assert(offsetof(_PyRuntimeState, interpreters.main) == offsetof(_PyRuntimeState, interpreters.head) + 8, "");
    enum { HEADER = sizeof(PyObject) };
    _Static_assert(offsetof(PyASCIIObject, length) == HEADER && offsetof(PyASCIIObject, state) == HEADER + 16, "");
    _Static_assert(offsetof(PyVarObject, ob_size) == HEADER && offsetof(PyBytesObject, ob_sval) == HEADER + 16, "");
    VALUE(longer_header, HEADER - 16);
    PyASCIIObject string = {.state.kind = 1};
    VALUE(string_flags_shift, __builtin_ctz(*(unsigned *)&string.state) - 2);
#if defined(Py_GIL_DISABLED) && PY_MINOR_VERSION >= 14
    OFFSET(frame_copy, _PyInterpreterFrame, tlbc_index);
    OFFSET(code_copies, PyCodeObject, co_tlbc);
#endif
    VALUE(minor, PY_MINOR_VERSION);
    OFFSET(runtime_interpreters, _PyRuntimeState, interpreters.head);
    OFFSET(interpreter_next, PyInterpreterState, next);
    OFFSET(interpreter_collecting, PyInterpreterState, gc.collecting);
    OFFSET(thread_next, PyThreadState, next);
    OFFSET(thread_id, PyThreadState, thread_id);
    OFFSET(code_file, PyCodeObject, co_filename);
    OFFSET(code_first_line, PyCodeObject, co_firstlineno);
    VALUE(ascii_characters, sizeof(PyASCIIObject));
    VALUE(wide_characters, sizeof(PyCompactUnicodeObject));
#if PY_MINOR_VERSION <= 10
    OFFSET(interpreter_threads, PyInterpreterState, tstate_head);
    OFFSET(current_frame, PyThreadState, frame);
    OFFSET(frame_previous, PyFrameObject, f_back);
    OFFSET(frame_code, PyFrameObject, f_code);
    OFFSET(frame_instruction, PyFrameObject, f_lasti);
    OFFSET(code_name, PyCodeObject, co_name);
#else
    OFFSET(interpreter_threads, PyInterpreterState, threads.head);
    OFFSET(frame_previous, _PyInterpreterFrame, previous);
    OFFSET(code_name, PyCodeObject, co_qualname);
    OFFSET(code_instructions, PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION == 9
    OFFSET(code_lines, PyCodeObject, co_lnotab);
#else
    OFFSET(code_lines, PyCodeObject, co_linetable);
#endif
#if PY_MINOR_VERSION == 10
    OFFSET(thread_cframe, PyThreadState, cframe);
    OFFSET(cframe_previous, CFrame, previous);
#elif PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
    OFFSET(thread_cframe, PyThreadState, cframe);
    OFFSET(cframe_previous, _PyCFrame, previous);
    OFFSET(current_frame, _PyCFrame, current_frame);
    OFFSET(frame_code, _PyInterpreterFrame, f_code);
    OFFSET(frame_instruction, _PyInterpreterFrame, prev_instr);
#elif PY_MINOR_VERSION >= 13
    OFFSET(current_frame, PyThreadState, current_frame);
    OFFSET(frame_code, _PyInterpreterFrame, f_executable);
    OFFSET(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION <= 11
    OFFSET(gil_holder, _PyRuntimeState, ceval.gil.last_holder);
#else
    OFFSET(gil_holder, PyInterpreterState, _gil.last_holder);
    OFFSET(frame_entry, _PyInterpreterFrame, owner);
    _Static_assert(FRAME_OWNED_BY_FRAME_OBJECT == 2 && FRAME_OWNED_BY_CSTACK >= 3, "");
#endif
#if PY_MINOR_VERSION == 11
    OFFSET(frame_entry, _PyInterpreterFrame, is_entry);
#endif
}
