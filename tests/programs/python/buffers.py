"""Uses OpenCL's memory after a line of input, and says what it has made.

With `calls` it makes, retains and releases buffers and SVM once. With `pool` it keeps a part of a pool's buffers. With
`cycle` it makes pooled arrays that a reference cycle keeps, until another line comes.
"""

import gc
import json
import select
import sys

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools

MIB = 1 << 20
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))


class Solver:
    def __init__(self, field):
        self.field = field


class Field:
    def __init__(self):
        self.values = cl.array.empty(queue, MIB, np.float32, allocator=pool)  # cycle
        self.solver = Solver(self)


print("ready", flush=True)
input()
truth = {}
if sys.argv[1] == "calls":
    buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, 3 * MIB) for _ in range(10)]  # buffers
    shared = [cl.SVMAllocation(context, 5 * MIB, 0, cl.svm_mem_flags.READ_WRITE) for _ in range(6)]  # shared
    retained = [cl.Buffer.from_int_ptr(buffer.int_ptr, retain=True) for buffer in buffers[:4]]
    del buffers[:7], shared[0]
    shared.pop().enqueue_release(queue).wait()
    truth = {"live_bytes": 7 * 3 * MIB + 4 * 5 * MIB, "peak_live_bytes": 60 * MIB}
elif sys.argv[1] == "pool":
    arrays = [cl.array.empty(queue, MIB, np.float32, allocator=pool) for _ in range(30)]
    del arrays[10:]
    truth = {"in_use": pool.active_blocks, "held": pool.held_blocks, "reserved_bytes": pool.managed_bytes}
else:
    gc.disable()
    while not select.select([sys.stdin], [], [], 0.2)[0]:
        Field()
    input()
print("truth", json.dumps(truth), flush=True)
input()
