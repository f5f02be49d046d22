"""Makes tensors on `cuda` or `meta` between two lines of input, and then says what their allocator counts.

The second argument is its trouble: `none`, `leak`, `cache` or `full`. The third is the tensors of a step.
"""

import contextlib
import json
import os
import select
import sys

import torch

MIB = 1 << 20
device, trouble, width = sys.argv[1], sys.argv[2], int(sys.argv[3])
if device == "meta":
    sys.path.append(os.path.join(os.path.dirname(__file__), "site-packages"))
    import reporting as allocator

    empty = allocator.empty
else:
    allocator = torch.cuda

    def empty(size):
        return torch.empty(size, dtype=torch.uint8, device="cuda")


weights = [empty(20 * MIB) for _ in range(10)]
kept = []


def step(number):
    activations = [empty(2 * MIB) for _ in range(width)]  # activations
    if trouble == "leak":
        kept.append(empty(2 * MIB))  # leak
    if trouble == "cache":
        activations.append(empty((20 + 2 * min(number, 150)) * MIB))
    if trouble == "full" and number == 10:
        with contextlib.suppress(torch.OutOfMemoryError):
            activations.append(empty(1 << 40))  # full


print("ready", flush=True)
input()
print("going", flush=True)
steps = 0
while not select.select([sys.stdin], [], [], 0.1)[0]:
    step(steps)
    steps += 1
input()
live, reserved, peak = allocator.memory_allocated(), allocator.memory_reserved(), allocator.max_memory_allocated()
print("truth", json.dumps({"live_bytes": live, "reserved_bytes": reserved, "peak_live_bytes": peak, "steps": steps}), flush=True)
input()
