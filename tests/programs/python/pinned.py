"""Maps a stand-in for NVIDIA's device file, and piles up mappings such as CUDA makes of pinned host memory."""

import ctypes
import mmap
import time

PAGE, FIXED, START = 2 << 20, 0x100000, 1 << 36
libc = ctypes.CDLL(None)
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
libc.mmap.restype = ctypes.c_void_p
with open("/dev/nvidiactl", "w+b") as file:
    file.truncate(mmap.PAGESIZE)
    driver = mmap.mmap(file.fileno(), 0)
print("ready", flush=True)
for place in range(START, START + 1000 * PAGE, PAGE):
    flags = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS | FIXED
    assert libc.mmap(place, PAGE, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0) == place
    ctypes.memset(place, 1, PAGE)
    time.sleep(0.2)
