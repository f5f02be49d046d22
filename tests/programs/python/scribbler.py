"""Has a library damage this thread's frames and code objects, and allocate meanwhile: scribbler.py LIBRARY ROUNDS."""

import ctypes
import sys

library = ctypes.PyDLL(sys.argv[1])
ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_void_p


def areas_of(frame):
    code = frame.f_code
    lines = code.co_linetable if sys.version_info >= (3, 10) else code.co_lnotab
    # From 3.11 on, a frame object only points to the real frame.
    real = ctypes.c_size_t.from_address(id(frame) + 24).value if sys.version_info >= (3, 11) else id(frame)
    texts = [word for text in (code.co_name, code.co_filename, lines) for word in (id(text), 7)]
    return [real, 14, id(code), 19, *texts]


def scribble(depth):
    if depth:
        return list(map(scribble, [depth - 1])) if depth % 2 else scribble(depth - 1)
    areas = [ctypes.pythonapi.PyThreadState_Get(), 24]
    for above in range(4):
        areas += areas_of(sys._getframe(above))
    library.allocate_while_damaged((ctypes.c_size_t * len(areas))(*areas), len(areas) // 2, int(sys.argv[2]))


def sound_again():
    return bytearray(3_000_000)


print("ready", flush=True)
input()
scribble(5)
print("done", flush=True)
input()
kept = sound_again()
print("done", flush=True)
input()
