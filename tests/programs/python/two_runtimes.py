"""Maps a second copy of the runtime, and allocates in itself and in a forked child. Each line on stdin is one step."""

import ctypes
import mmap
import os
import sys

kept: list[mmap.mmap] = []


def keep(size: int) -> None:
    # Unlike a call of malloc, this is seen even before a newborn child has its probes.
    kept.append(mmap.mmap(-1, size, mmap.MAP_PRIVATE))  # keeps


print("ready", flush=True)
for line in sys.stdin:
    step, *sizes = line.split()
    if step == "load":
        ctypes.CDLL(f"libpython3.{sys.version_info.minor}.so.1.0")
    elif step == "warm":
        kept.append(mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE))
    elif step == "keep":
        keep(int(sizes[0]))
    elif step == "fork":
        if os.fork() == 0:
            print("forked", flush=True)
            keep(int(input()))
            os._exit(0)
        os.wait()
    print("did", step, flush=True)
