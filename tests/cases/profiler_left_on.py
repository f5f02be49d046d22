"""A training loop inside a PyTorch profiler that nobody stops, and that keeps every event.

--fixed profiles the first few steps only.
"""
import argparse
import os
import time

import torch
from torch import nn

STEPS_PER_SECOND = 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=25)
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))
    optimizer = torch.optim.Adam(model.parameters())
    inputs, labels = torch.randn(16, 32), torch.randint(0, 4, (16,))
    profiler = torch.profiler.profile(record_shapes=True, profile_memory=True, with_stack=True)
    profiler.start()
    print(f"ready pid={os.getpid()}", flush=True)
    start = time.monotonic()
    step = 0
    while time.monotonic() < start + args.seconds:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        step += 1
        if args.fixed and step == 5:
            profiler.stop()
        time.sleep(max(0.0, start + step / STEPS_PER_SECOND - time.monotonic()))
    # Stopping it now would take minutes and gigabytes.
    os._exit(0)


if __name__ == "__main__":
    main()
