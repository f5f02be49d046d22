// Prints, from a version's own headers, the offsets that alloctop reads in objects.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <stddef.h>
#include <structmember.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif

#define OFFSET(name, type, member) printf(#name ": %zu\n", offsetof(type, member))
#define AT(type, member, offset) _Static_assert(offsetof(type, member) == offset, #member)

// Of an object, whose header is longer in a free-threaded build.
#define FIELD(type, member, offset) AT(type, member, offset + sizeof(PyObject) - 16)

// These are the same in every version.
FIELD(PyTypeObject, tp_name, 24);
FIELD(PyTypeObject, tp_basicsize, 32);
FIELD(PyTypeObject, tp_itemsize, 40);
FIELD(PyTypeObject, tp_flags, 168);
FIELD(PyTypeObject, tp_weaklistoffset, 208);
FIELD(PyTypeObject, tp_members, 240);
FIELD(PyTypeObject, tp_base, 256);
FIELD(PyTypeObject, tp_dict, 264);
FIELD(PyTypeObject, tp_dictoffset, 288);
AT(PyMemberDef, offset, 16);
FIELD(PyListObject, ob_item, 24);
FIELD(PyListObject, allocated, 32);
FIELD(PyDictObject, ma_used, 16);
FIELD(PyDictObject, ma_keys, 32);
FIELD(PyDictObject, ma_values, 40);
FIELD(PySetObject, used, 24);
FIELD(PySetObject, mask, 32);
FIELD(PySetObject, table, 40);
FIELD(PyByteArrayObject, ob_alloc, 24);
FIELD(PyByteArrayObject, ob_bytes, 32);
FIELD(PyWeakReference, wr_callback, 24);
FIELD(PyMemoryViewObject, mbuf, 24);
FIELD(PyMemoryViewObject, view.len, 72);
FIELD(PyTracebackObject, tb_next, 16);
FIELD(PyBaseExceptionObject, args, 24);
#if PY_MINOR_VERSION >= 11
AT(PyDictKeysObject, dk_log2_index_bytes, 9);
AT(PyDictKeysObject, dk_kind, 10);
AT(PyDictKeysObject, dk_nentries, 24);
AT(PyDictKeysObject, dk_indices, 32);
FIELD(PyFrameObject, f_frame, 24);
#endif
#if PY_MINOR_VERSION >= 13
AT(PyDictValues, valid, 3);
AT(PyDictValues, values, 8);
#endif

int main(void) {
    OFFSET(type_cached_keys, PyHeapTypeObject, ht_cached_keys);
    OFFSET(type_qualname, PyHeapTypeObject, ht_qualname);
    OFFSET(function_code, PyFunctionObject, func_code);
    OFFSET(function_defaults, PyFunctionObject, func_defaults);
    OFFSET(exception_traceback, PyBaseExceptionObject, traceback);
    OFFSET(code_names, PyCodeObject, co_names);
    OFFSET(code_argument_count, PyCodeObject, co_argcount);
    OFFSET(code_stack_size, PyCodeObject, co_stacksize);
#if PY_MINOR_VERSION <= 11
    OFFSET(interpreter_modules, PyInterpreterState, modules);
#else
    OFFSET(interpreter_modules, PyInterpreterState, imports.modules);
#endif
#if PY_MINOR_VERSION <= 10
    OFFSET(code_locals, PyCodeObject, co_varnames);
    AT(PyCodeObject, co_freevars, offsetof(PyCodeObject, co_varnames) + 8);
    AT(PyCodeObject, co_cellvars, offsetof(PyCodeObject, co_varnames) + 16);
    OFFSET(frame_namespace, PyFrameObject, f_locals);
    OFFSET(frame_locals, PyFrameObject, f_localsplus);
#else
    OFFSET(code_locals, PyCodeObject, co_localsplusnames);
    OFFSET(frame_namespace, _PyInterpreterFrame, f_locals);
    OFFSET(frame_locals, _PyInterpreterFrame, localsplus);
    OFFSET(generator_frame, PyGenObject, gi_iframe);
    OFFSET(generator_state, PyGenObject, gi_frame_state);
    _Static_assert(FRAME_SUSPENDED < 0 && FRAME_EXECUTING == 0, "");
#endif
#if PY_MINOR_VERSION == 9
    OFFSET(frame_stack_top, PyFrameObject, f_stacktop);
#elif PY_MINOR_VERSION == 10
    OFFSET(frame_stack_top, PyFrameObject, f_stackdepth);
#elif PY_MINOR_VERSION <= 13
    OFFSET(frame_stack_top, _PyInterpreterFrame, stacktop);
#else
    OFFSET(frame_stack_top, _PyInterpreterFrame, stackpointer);
#endif
}
