"""A slice of each batch from a DataLoader worker is kept, and with it the batch's shared memory.

--fixed keeps a clone of the slice.
"""
import argparse
import itertools
import os
import time

import torch
from torch.utils.data import DataLoader, TensorDataset

STEPS_PER_SECOND = 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=25)
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    loader = DataLoader(TensorDataset(torch.rand(256, 4096)), batch_size=32, num_workers=1, persistent_workers=True)
    batches = (batch for _ in itertools.count() for (batch,) in loader)  # culprit
    kept = []

    def step():
        kept.append(next(batches)[0, :16].clone() if args.fixed else next(batches)[0, :16])

    print(f"ready pid={os.getpid()}", flush=True)
    start = time.monotonic()
    for done in range(int(args.seconds * STEPS_PER_SECOND)):
        step()
        time.sleep(max(0.0, start + (done + 1) / STEPS_PER_SECOND - time.monotonic()))


if __name__ == "__main__":
    main()
