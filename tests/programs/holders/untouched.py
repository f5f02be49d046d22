"""Has pages that a careless reader would bring in or copy, with pointers to them where a reader will look."""
import ctypes
import mmap
import os
import sys
import tempfile

SIZE = 32 << 20
backing = tempfile.TemporaryFile()  # noqa: SIM115
backing.truncate(SIZE)
maps = [
    mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE),
    mmap.mmap(-1, SIZE),
    mmap.mmap(backing.fileno(), SIZE, flags=mmap.MAP_PRIVATE),
    mmap.mmap(backing.fileno(), SIZE),
    mmap.mmap(os.open("/dev/zero", os.O_RDWR), SIZE, flags=mmap.MAP_PRIVATE),
]
zeros = bytes(SIZE)
starts = [ctypes.addressof(ctypes.c_char.from_buffer(it)) for it in maps] + [id(zeros)]
bait = [None] * 600
slots = ctypes.c_void_p.from_address(id(bait) + 24).value
for n in range(len(bait)):
    ctypes.c_void_p.from_address(slots + 8 * n).value = starts[n % len(starts)] + (1 + n) * 32768
inherited = [f"{n:0200}" for n in range(50_000)]
done, told = os.pipe()
child = os.fork()
if child:
    os.read(done, 1)
    os.write(1, f"ready {child}\n".encode())
else:
    os.write(told, b"x")
os.read(sys.stdin.fileno(), 1)
os._exit(0)
