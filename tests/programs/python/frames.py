"""Keeps one block of a size of its own in each kind of frame, and prints the stack that Python itself sees there."""
import asyncio
import ctypes
import gc
import json
import mmap
import multiprocessing
import os
import sys
import threading
import time

libc = ctypes.CDLL(None)  # its calls release the GIL
libc.malloc.restype = ctypes.c_void_p
kept = []


def tell(size, frame):
    stack = []
    while frame:
        code = frame.f_code
        stack.append([getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno])
        frame = frame.f_back
    os.write(1, b"stack %s\n" % json.dumps({"pid": os.getpid(), "size": size, "frames": stack}).encode())


def keep(size):
    # On one line, so that Python's own view of this frame is the one at the call.
    return kept.append(libc.malloc(size)), tell(size, sys._getframe())


def generator():
    yield keep(2_000_001)


async def coroutine():
    await asyncio.sleep(0)
    keep(2_000_002)


class Dataset:
    def __init__(self):
        keep(2_000_003)

    def __getitem__(self, index):
        return [keep(2_000_004) for _ in range(1)]


def données_数据(): keep(2_000_005)
def größe(): keep(2_000_006)
def 𠀀(): keep(2_000_007)


def compare(left, right):
    keep(2_000_008)
    return 0


def recurse(depth):
    return recurse(depth - 1) if depth else keep(2_000_009)


def recurse_through_c(depth):
    return sorted([depth - 1], key=recurse_through_c) if depth else keep(2_000_010)


def worker(size):
    time.sleep(0.1)  # the time that a worker needs to be probed, many times over
    keep(size)


def generated_code():
    """Each function is freed before the next, of the same shape, is made at its address."""
    for index in range(20):
        names = {"keep": keep}
        exec(compile("\n" * (index % 3) + f"def made_{index:02}(): keep({3_000_000 + index})", f"gen{index:02}.py", "exec"), names)
        names.pop(f"made_{index:02}")()


def small_objects():
    kept.append(None)
    for index in range(400_000):
        kept[-1] = (kept[-1], index)  # arenas


def garbage(cyclic):
    holder = [bytearray(40_000_001 + cyclic), mmap.mmap(-1, (2 + cyclic) << 22)]
    if cyclic:
        holder.append(holder)


def main():
    print("ready", flush=True)
    sys.stdin.readline()
    next(generator())
    asyncio.run(coroutine())
    Dataset()[0]
    données_数据(), größe(), 𠀀()
    libc.qsort((ctypes.c_int * 2)(), 2, 4, ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare))
    recurse(300)
    recurse_through_c(256)
    thread = threading.Thread(target=keep, args=(2_000_011,))
    thread.start(), thread.join()
    native = ctypes.c_ulong()
    libc.pthread_create(ctypes.byref(native), None, libc.malloc, ctypes.c_size_t(4_000_001))
    libc.pthread_join(native, None)
    for index, method in enumerate(["fork", "spawn", "forkserver"]):
        process = multiprocessing.get_context(method).Process(target=worker, args=(2_000_020 + index,))
        process.start(), process.join()
    generated_code()
    small_objects()
    gc.disable()
    garbage(False), garbage(True)
    time.sleep(0.3)  # the lifetime that the test looks for
    gc.collect()
    import imported  # noqa: F401
    print("done", flush=True)
    sys.stdin.readline()
    os._exit(0)


if __name__ == "__main__":
    main()
