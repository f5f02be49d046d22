"""Native memory under Python owners. Each line of input deletes a global, and gets the fall in the allocators' bytes."""
import ctypes
import gc
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch


class Statistics(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "arena a b c mapped d e in_use f g".split()]  # noqa: SIM905


def in_use():
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Statistics
    now = mallinfo2()
    return now.in_use + now.mapped + pa.total_allocated_bytes()


def graphs():
    layer = torch.nn.Linear(256, 256)
    return [layer(torch.randn(512, 256)).tanh().square().mean() for _ in range(20)]


arrays = [np.ones(100_000) for _ in range(20)]
array_views = [np.ones(100_000)[:5] for _ in range(21)]
rows = list(np.ones((100, 20_000)))
objects = np.array([bytes(10_000) + b"o" for _ in range(1000)], dtype=object)
tensors = [torch.ones(100_000) for _ in range(22)]
tensor_views = [torch.ones(100_000)[:5] for _ in range(23)]
from_numpy = [torch.from_numpy(np.ones(100_000)) for _ in range(24)]
losses = graphs()
model = torch.nn.Sequential(*[torch.nn.Linear(1000, 1000) for _ in range(3)])
frame = pd.DataFrame({"a": np.arange(1_000_000), "b": np.ones(1_000_000)})
batches = [pa.record_batch([pc.add(pa.array(np.arange(8000)), n)], names=["value"]) for n in range(1000)]
on_device = [torch.empty(1 << 20, device="meta") for _ in range(100)]
on_device += [tensor[:10] for tensor in on_device]
print("ready", flush=True)
for line in sys.stdin:
    before = in_use()
    del globals()[line.strip()]
    gc.collect()
    print("freed", before - in_use(), flush=True)
